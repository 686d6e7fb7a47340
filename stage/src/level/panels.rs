//! Cutting a whole matrix into [`Panels`]: for `Packed`, or for the threads of one product to share.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use tilewise_core::{Element, Executor, MatrixView, Serial};

use super::loader::{Packer, PanelStage};
use super::{Role, Side, Source};
use crate::kernel::{Conversion, Kernels, LeastExponent, Panels, stored_terms};
use crate::{Stage, vector};

/// The panels of a matrix of this size, as [`fill`] leaves them in `elements`.
pub(crate) fn view<T: Element>(
    elements: &[T],
    [depth, columns]: [usize; 2],
    width: usize,
    least: LeastExponent,
) -> Panels<'_, T> {
    Panels {
        elements,
        stride: Panels::<T>::spacing(depth, width),
        width,
        depth,
        first_column: 0,
        columns,
        least,
    }
}

/// Copies a matrix that is not empty into aligned `elements`, on up to `threads` threads. The
/// columns that pad the last panel are left as they are.
pub(crate) fn fill<T: Element>(
    elements: &mut [T],
    (matrix, width): (MatrixView<'_, T>, usize),
    kernels: &Kernels<T>,
    (executor, threads): (&dyn Executor, usize),
) -> LeastExponent {
    let (depth, least) = (matrix.rows(), AtomicU8::new(LeastExponent::NONE.0));
    let (stride, panels) = (
        Panels::<T>::spacing(depth, width),
        matrix.columns().div_ceil(width),
    );
    let each = panels.div_ceil(threads);
    let parts = elements[..panels * stride].chunks_mut(each * stride);
    executor.for_each_pinned(parts.enumerate(), |(nth, part)| {
        let source = matrix.block(0..depth, nth * each * width..(nth + 1) * each * width);
        least.fetch_min(fill_part(part, source, width, kernels).0, Relaxed);
    });
    LeastExponent(least.into_inner())
}

fn fill_part<T: Element>(
    elements: &mut [T],
    matrix: MatrixView<'_, T>,
    width: usize,
    kernels: &Kernels<T>,
) -> LeastExponent {
    let depth = matrix.rows().div_ceil(stored_terms(T::DTYPE));
    let stride = Panels::<T>::spacing(matrix.rows(), width) / stored_terms(T::DTYPE);
    if const { stored_terms(T::DTYPE) * size_of::<T>() < size_of::<T::Acc>() } {
        // Packing would widen these elements.
        let mut stage = PanelStage {
            words: elements,
            stride,
            size: [depth, width],
        };
        for (nth, source) in matrix.column_chunks(width).enumerate() {
            let target = stage.tile_mut(0, nth).expect("each part has its panel");
            let target = target.block(0..depth, 0..source.columns());
            let copied = vector::strided::cast(target.into(), source.into(), &Serial);
            copied.expect("the sizes agree");
        }
        return LeastExponent::NONE;
    }
    let packer = Packer {
        kernels,
        side: Side {
            source: Source::Matrix(matrix),
            conversion: Conversion::NONE,
        },
        is_stored: true,
        looks_ahead: false,
    };
    let mut stage = PanelStage {
        words: bytemuck::cast_slice_mut(elements),
        stride,
        size: [depth, width],
    };
    packer.fill(&mut stage, Role::Rhs, width, 0..depth)
}
