//! Products of batches and of vectors, by the rules of NumPy's `matmul`.
#![allow(unsafe_code)]

use core::ptr::NonNull;

use tilewise_core::{
    Element, Epilogue, Layout, MatrixView, MatrixViewMut, Mnk, ProductShape, Shape, TensorView,
    TensorViewMut,
};

use super::driver::run_once;
use super::operand::sides;
use super::{GemmOptions, Operand};
use crate::error::Result;
use crate::family::Family;
use crate::kernel::Output;
use crate::level::batch::{BATCH_AXES, Batch, BatchAxis};
use crate::level::{EpilogueOf, Product};
use crate::{GemmError, LoadStageFamily};

/// A vector, a matrix or a batch of matrices, perhaps conjugated. A [`TensorView`], an [`Operand`]
/// or a `Packed` matrix converts with [`Into`].
#[derive(Clone, Copy, Debug)]
pub struct BatchOperand<'a, T: Element>(Form<'a, T>);

#[derive(Clone, Copy, Debug)]
enum Form<'a, T: Element> {
    Tensor {
        view: TensorView<'a, T>,
        conjugate: bool,
    },
    /// One matrix, which serves the whole batch.
    Matrix(Operand<'a, T>),
}

impl<'a, T: Element> From<TensorView<'a, T>> for BatchOperand<'a, T> {
    fn from(view: TensorView<'a, T>) -> Self {
        Self(Form::Tensor {
            view,
            conjugate: false,
        })
    }
}

impl<'a, T: Element> From<Operand<'a, T>> for BatchOperand<'a, T> {
    fn from(operand: Operand<'a, T>) -> Self {
        Self(Form::Matrix(operand))
    }
}

#[cfg(feature = "alloc")]
impl<'a, T: Element> From<&'a super::Packed<T>> for BatchOperand<'a, T> {
    fn from(packed: &'a super::Packed<T>) -> Self {
        Operand::from(packed).into()
    }
}

#[cfg(feature = "alloc")]
impl<'a, T: Element> From<&'a tilewise_core::Tensor<T>> for BatchOperand<'a, T> {
    fn from(tensor: &'a tilewise_core::Tensor<T>) -> Self {
        tensor.view().into()
    }
}

impl<'a, T: Element> BatchOperand<'a, T> {
    /// Its complex conjugate. Real operands stay as they are.
    #[must_use]
    pub fn conjugated(self) -> Self {
        Self(match self.0 {
            Form::Tensor { view, conjugate } => Form::Tensor {
                view,
                conjugate: !conjugate,
            },
            Form::Matrix(operand) => Form::Matrix(operand.conjugated()),
        })
    }

    /// The tensor's layout. A single matrix gives a packed layout, of which only the shape is used.
    fn layout(&self) -> Result<Layout> {
        match &self.0 {
            Form::Tensor { view, .. } => Ok(*view.layout()),
            Form::Matrix(operand) => Ok(Layout::packed(operand.size())?),
        }
    }

    /// The first matrix of the batch. The caller promises that a tensor has a matrix of this size
    /// and these strides at its origin.
    unsafe fn first(&self, size: [usize; 2], strides: [isize; 2]) -> Operand<'a, T> {
        match self.0 {
            Form::Tensor {
                ref view,
                conjugate,
            } => {
                // SAFETY: the caller's promise.
                let matrix = Operand::from(unsafe {
                    let origin = NonNull::new_unchecked(view.as_ptr().cast_mut());
                    MatrixView::from_raw_parts(origin, size, strides)
                });
                if conjugate {
                    matrix.conjugated()
                } else {
                    matrix
                }
            }
            Form::Matrix(operand) => operand,
        }
    }
}

/// `C = epilogue(A·B)` for each matrix of a batch, as [`gemm`](crate::gemm) computes it.
///
/// The last two axes are the matrices', and the axes before them broadcast. A vector counts as one
/// row on the left and as one column on the right, and C lacks that axis. Every matrix gets the
/// same epilogue.
///
/// # Errors
///
/// As for [`gemm`](crate::gemm); C must have the [`product_shape`].
pub fn batched_gemm<'a, T: Element, O: Element<Acc = T::Acc>, F: LoadStageFamily>(
    c: TensorViewMut<'_, O>,
    a: impl Into<BatchOperand<'a, T>>,
    b: impl Into<BatchOperand<'a, T>>,
    epilogue: &Epilogue<'_, T::Acc>,
    options: GemmOptions<'_, F>,
) -> Result<()> {
    let mut setting = options.setting;
    with_batch(c, [a.into(), b.into()], epilogue, &mut |batch| {
        run_once(batch, epilogue, &Family::of::<F>(), setting.reborrow())
    })
}

/// Checks that the parts of a batch fit one another, and calls `run` on it unless it has no matrix.
#[inline(never)]
pub(super) fn with_batch<T: Element, O: Element<Acc = T::Acc>>(
    mut c: TensorViewMut<'_, O>,
    [a, b]: [BatchOperand<'_, T>; 2],
    epilogue: &EpilogueOf<'_, T>,
    run: &mut dyn FnMut(Batch<'_, T>) -> Result<()>,
) -> Result<()> {
    let sizes = [size_of::<O>(), size_of::<T>(), size_of::<T>()];
    let mut geometry = Geometry::new([*c.layout(), a.layout()?, b.layout()?], sizes)?;
    let Mnk { m, n, k } = geometry.size;
    epilogue.check(m, n)?;
    if geometry.axes().iter().any(|axis| axis.size == 0) {
        return Ok(());
    }
    // The matrices are stacked only if the epilogue has no value for each row, since such values
    // would not cover a taller matrix.
    if matches!(a.0, Form::Tensor { .. }) && epilogue.check(m + 1, n).is_ok() {
        geometry.fold(sizes);
    }
    let (m, [c_strides, a_strides, b_strides]) = (geometry.size.m, geometry.strides);
    // SAFETY: the geometry names the elements of the views, each of C once, and `c` is consumed.
    run(unsafe {
        let origin = NonNull::new_unchecked(c.as_mut_ptr());
        let c = Output::new(MatrixViewMut::from_raw_parts(origin, [m, n], c_strides));
        let operands = [a.first([m, k], a_strides), b.first([k, n], b_strides)];
        Batch::new(
            Product::new(c, sides([m, n], operands, epilogue)?),
            geometry.axes(),
        )
    })
}

/// The shape of the output of [`batched_gemm`].
///
/// # Errors
///
/// If an operand is a scalar, the inner sizes differ, or the batches do not broadcast.
pub fn product_shape(a: Shape, b: Shape) -> Result<Shape> {
    Ok(shape_of(a, b)?.result())
}

fn shape_of(a: Shape, b: Shape) -> Result<ProductShape> {
    ProductShape::of(a, b).map_err(|_| GemmError::Operands { a, b })
}

/// Where the matrices of C, A and B lie.
struct Geometry {
    size: Mnk,
    /// The row and column strides of C, A and B, in elements.
    strides: [[isize; 2]; 3],
    /// The batch axes. Only the first `rank` of them are in use.
    axes: [BatchAxis; BATCH_AXES],
    rank: usize,
}

impl Geometry {
    /// `sizes` holds the bytes in an element of C, of A and of B.
    fn new([c, a, b]: [Layout; 3], sizes: [usize; 3]) -> Result<Self> {
        let shape = shape_of(a.shape(), b.shape())?;
        let (expected, found) = (shape.result(), c.shape());
        if found != expected {
            return Err(GemmError::Output { expected, found });
        }
        let (batch, size @ Mnk { k, .. }) = (shape.batch, shape.size);
        let b = if b.rank() == 1 {
            b.reshaped([k, 1])?
        } else {
            b
        };
        let [c_shape, a_shape, b_shape] = shape.as_matrices();
        let layouts = [
            c.reshaped(c_shape)?,
            a.broadcast(a_shape)?,
            b.broadcast(b_shape)?,
        ];
        let rank = batch.rank();
        let mut geometry = Self {
            size,
            strides: [[0; 2]; 3],
            axes: [BatchAxis::default(); BATCH_AXES],
            rank,
        };
        for (nth, layout) in layouts.iter().enumerate() {
            let strides = layout.strides();
            geometry.strides[nth] = [strides[rank], strides[rank + 1]];
            for ((axis, &size), stride) in geometry.axes.iter_mut().zip(&*batch).zip(strides) {
                axis.size = size;
                // An axis of one element may have any stride, which could overflow in bytes.
                if size > 1 && !layout.is_empty() {
                    axis.strides[nth] = stride * sizes[nth] as isize;
                }
            }
        }
        Ok(geometry)
    }

    fn axes(&self) -> &[BatchAxis] {
        &self.axes[..self.rank]
    }

    /// Stacks the matrices that share one B into a taller one, as far as the strides allow: B is
    /// then packed only once.
    fn fold(&mut self, sizes: [usize; 3]) {
        while let Some(&BatchAxis { size, strides }) = self.axes().last() {
            let m = self.size.m;
            // The strides of a row of C and of A, if the axis were to continue their rows.
            let steps = [0, 1].map(|nth| strides[nth] / sizes[nth] as isize);
            let continues =
                |nth: usize| self.strides[nth][0].checked_mul(m as isize) == Some(steps[nth]);
            if size > 1 {
                if strides[2] != 0 || (m != 1 && !(continues(0) && continues(1))) {
                    return;
                }
                if m == 1 {
                    [self.strides[0][0], self.strides[1][0]] = steps;
                }
            }
            (self.size.m, self.rank) = (m * size, self.rank - 1);
        }
    }
}
