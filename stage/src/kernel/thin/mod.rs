//! A few rows times a large matrix, the *weights*, which are read once and where they lie.
//!
//! Packing the weights would take longer than multiplying them, so these kernels
//! [decode](decode::Decoder) them in registers, and use each decoded vector for all the rows. The
//! rows, or *factors*, are small, and are converted beforehand.

mod by_rows;
pub(super) mod decode;
mod factors;
mod in_registers;

use core::ops::Range;

use tilewise_core::simd::{Simd, Vector};
use tilewise_core::{Element, MatrixView};

use self::by_rows::ByRows;
use self::decode::Decoder;
use self::factors::{Convert, Factors};
use self::in_registers::{InRegisters, Streams};
use super::tile::is_slow;
use super::{Conversion, Panels, enter};

/// The weights, and the order in which to read them, which is one in which they are contiguous.
#[derive(Clone, Copy)]
pub(crate) enum Traversal<'a, T: Element> {
    Rows(MatrixView<'a, T>),
    Columns(MatrixView<'a, T>),
    Panels(Panels<'a, T>),
}

/// The few rows of a thin product.
#[derive(Clone, Copy)]
pub(crate) enum FewRows<'a, T: Element> {
    /// Of the weights' type.
    Stored(MatrixView<'a, T>, Conversion<T::Acc>),
    /// Of `f32`, beside weights of 16 bits.
    Wide(MatrixView<'a, T::Acc>),
}

impl<T: Element> FewRows<'_, T> {
    /// The given steps along k, which may overhang.
    #[inline]
    pub(crate) fn steps(self, steps: Range<usize>) -> Self {
        match self {
            Self::Stored(rows, conversion) => {
                Self::Stored(rows.block(0..usize::MAX, steps), conversion)
            }
            Self::Wide(rows) => Self::Wide(rows.block(0..usize::MAX, steps)),
        }
    }
}

/// `sums += factors · weights`.
pub(crate) struct ThinProduct<'a, T: Element> {
    /// A row for each row of factors, `stride` apart. Each has room for a whole number of vectors.
    pub(crate) sums: &'a mut [T::Acc],
    pub(crate) stride: usize,
    pub(crate) factors: FewRows<'a, T>,
    /// Room for as many elements as `factors` has, with each row rounded up to [`DEPTH_UNIT`].
    pub(crate) room: &'a mut [T::Acc],
    pub(crate) weights: Traversal<'a, T>,
    /// That of the weights.
    pub(crate) conversion: Conversion<T::Acc>,
    /// Where the weights of the next such product start, if they are worth prefetching.
    pub(crate) next: Option<*const T>,
}

/// A number of steps along k that fills whole vectors of words on every instruction set.
pub(crate) const DEPTH_UNIT: usize = if cfg!(target_os = "none") { 16 } else { 64 };

/// A product whose factors are ready, as the kernels take it.
struct Job<'a, T: Element> {
    sums: &'a mut [T::Acc],
    stride: usize,
    factors: Factors<'a, T::Acc>,
    conversion: Conversion<T::Acc>,
    next: Option<*const T>,
}

/// # Safety
///
/// The CPU must have `S`, and any extension that `D` multiplies with.
pub(super) unsafe fn multiply<S: Simd, T: Element, D: Decoder>(product: ThinProduct<'_, T>) {
    let factors = match product.factors {
        FewRows::Stored(rows, conversion) => {
            let convert =
                Convert::<T, D>::new(rows, [conversion, product.conversion], product.room);
            // SAFETY: the caller's promise.
            unsafe { enter::<S, _>(convert.correcting(product.sums, product.stride)) }
        }
        FewRows::Wide(rows) if const { size_of::<T>() == 2 } => {
            Factors::dealt::<D>(rows, product.room, S::F32::LANES)
        }
        FewRows::Wide(_) => unreachable!("only weights of 16 bits are mixed with others"),
    };
    let job = Job {
        sums: product.sums,
        stride: product.stride,
        factors,
        conversion: product.conversion,
        next: product.next,
    };
    // SAFETY: the caller's promise.
    unsafe {
        match product.weights {
            Traversal::Rows(weights) if const { S::REGISTERS == 16 } && job.factors.rows == 1 => {
                enter::<S, _>(ByRows::<T, D, true>::new(job, weights));
            }
            Traversal::Rows(weights) => enter::<S, _>(ByRows::<T, D, false>::new(job, weights)),
            Traversal::Columns(weights) => {
                in_registers::<S, T, D, false>(job, Streams::of_columns(weights));
            }
            Traversal::Panels(panels) if cfg!(feature = "alloc") => {
                in_registers::<S, T, D, true>(job, Streams::of_panels::<S>(panels));
            }
            Traversal::Panels(_) => unreachable!("packing needs a heap"),
        }
    }
}

/// Cuts the rows into the fewest groups that fit the registers, evenly, and runs the kernel of that
/// height. It is safe where [`multiply`] is.
#[inline(always)]
unsafe fn in_registers<S: Simd, T: Element, D: Decoder, const PANELS: bool>(
    job: Job<'_, T>,
    streams: Streams<'_, T>,
) {
    macro_rules! run {
        ($rows:literal x $streams:literal) => {
            // SAFETY: the caller's promise.
            unsafe {
                enter::<S, _>(InRegisters::<T, D, PANELS, $rows, $streams>::new(
                    job, streams,
                ))
            }
        };
    }
    let rows = job.factors.rows;
    if const { S::REGISTERS < 16 } {
        run!(1 x 1);
    } else if rows == 1 {
        run!(1 x 8);
    } else if const { T::DTYPE.is_complex() || is_slow::<T::Acc, D::Word, S>() } || rows == 2 {
        run!(2 x 4);
    } else if const { S::REGISTERS < 32 } {
        match rows.div_ceil(rows.div_ceil(4)) {
            3 => run!(3 x 2),
            _ => run!(4 x 2),
        }
    } else {
        match rows.div_ceil(rows.div_ceil(4)) {
            3 => run!(3 x 4),
            _ => run!(4 x 4),
        }
    }
}
