//! Products of batches and of vectors, by the rules of NumPy's `matmul`.

use tilewise_core::{
    Element, Epilogue, Executor, MatrixView, Mnk, Shape, TensorView, TensorViewMut,
};

use super::problem::Problem;
use super::{GemmOptions, Job, run_once};
use crate::error::Result;
use crate::kernel::Conversion;
use crate::level::batch::Runner;
use crate::level::{EpilogueOf, Product, Side, Source};
use crate::{GemmError, LoadStageFamily};

/// A vector, a matrix or a batch of matrices, perhaps conjugated. A [`TensorView`] converts with
/// [`Into`].
#[derive(Clone, Copy, Debug)]
pub struct BatchOperand<'a, T: Element> {
    view: TensorView<'a, T>,
    conjugate: bool,
}

impl<'a, T: Element> From<TensorView<'a, T>> for BatchOperand<'a, T> {
    fn from(view: TensorView<'a, T>) -> Self {
        Self {
            view,
            conjugate: false,
        }
    }
}

#[cfg(feature = "alloc")]
impl<'a, T: Element> From<&'a tilewise_core::Tensor<T>> for BatchOperand<'a, T> {
    fn from(tensor: &'a tilewise_core::Tensor<T>) -> Self {
        tensor.view().into()
    }
}

impl<T: Element> BatchOperand<'_, T> {
    /// Its complex conjugate. Real operands stay as they are.
    #[must_use]
    pub fn conjugated(self) -> Self {
        Self {
            conjugate: T::DTYPE.is_complex() && !self.conjugate,
            ..self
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
    let job = BatchJob::new(c, [a.into(), b.into()], epilogue)?;
    run_once(job.folded(epilogue), epilogue, options)
}

/// The shape of the output of [`batched_gemm`].
///
/// # Errors
///
/// If an operand is a scalar, the inner sizes differ, or the batches do not broadcast.
pub fn product_shape(a: Shape, b: Shape) -> Result<Shape> {
    let (batch, Mnk { m, n, .. }) = split(a, b)?;
    let sides = [(a.rank() > 1).then_some(m), (b.rank() > 1).then_some(n)];
    extended(batch, sides.into_iter().flatten())
}

/// The shape of the batch, and the size of each of its products.
fn split(a: Shape, b: Shape) -> Result<(Shape, Mnk)> {
    let mismatch = GemmError::Operands { a, b };
    let (a_batch, m, k): (&[usize], _, _) = match *a {
        [] => return Err(mismatch),
        [k] => (&[], 1, k),
        [ref batch @ .., m, k] => (batch, m, k),
    };
    let (b_batch, n): (&[usize], _) = match *b {
        [depth] if depth == k => (&[], 1),
        [ref batch @ .., depth, n] if depth == k => (batch, n),
        _ => return Err(mismatch),
    };
    let batch = Shape::new(a_batch)?.broadcast_with(Shape::new(b_batch)?);
    Ok((batch.map_err(|_| mismatch)?, Mnk::new(m, n, k)))
}

/// A batch's shape, which came from an operand's, with up to two more axes.
fn extended(batch: Shape, more: impl IntoIterator<Item = usize>) -> Result<Shape> {
    let (mut sizes, mut rank) = ([0; Shape::MAX_RANK], 0);
    for size in batch.iter().copied().chain(more) {
        sizes[rank] = size;
        rank += 1;
    }
    Ok(Shape::new(&sizes[..rank])?)
}

/// Three batches of matrices with the same leading axes.
pub(super) struct BatchJob<'a, T: Element, O: Element> {
    c: TensorViewMut<'a, O>,
    a: TensorView<'a, T>,
    b: TensorView<'a, T>,
    conversions: [Conversion<T::Acc>; 2],
}

impl<'a, T: Element, O: Element<Acc = T::Acc>> BatchJob<'a, T, O> {
    pub(super) fn new(
        c: TensorViewMut<'a, O>,
        [a, b]: [BatchOperand<'a, T>; 2],
        epilogue: &EpilogueOf<'_, T>,
    ) -> Result<Self> {
        let expected = product_shape(a.view.shape(), b.view.shape())?;
        if c.shape() != expected {
            return Err(GemmError::Output {
                expected,
                found: c.shape(),
            });
        }
        let (batch, Mnk { m, n, k }) = split(a.view.shape(), b.view.shape())?;
        epilogue.check(m, n)?;
        let [a_zero, b_zero] = epilogue.zero_points();
        let columns = if b.view.shape().rank() == 1 {
            b.view.reshaped([k, 1])?
        } else {
            b.view
        };
        Ok(Self {
            c: c.reshaped(extended(batch, [m, n])?)?,
            a: a.view.broadcast(extended(batch, [m, k])?)?,
            b: columns.broadcast(extended(batch, [k, n])?)?,
            conversions: [
                Conversion {
                    conjugate: a.conjugate,
                    zero_point: a_zero,
                },
                Conversion {
                    conjugate: b.conjugate,
                    zero_point: b_zero,
                },
            ],
        })
    }

    /// The size of each product.
    pub(super) fn size(&self) -> Mnk {
        let (c, a) = (self.c.shape(), self.a.shape());
        Mnk::new(c[c.rank() - 2], c[c.rank() - 1], a[a.rank() - 1])
    }

    fn count(&self) -> usize {
        let shape = self.c.shape();
        shape[..shape.rank() - 2]
            .iter()
            .fold(1, |count, &size| size.saturating_mul(count))
    }

    /// One tall product, if all share one B and the strides allow: B is then packed only once.
    pub(super) fn folded(self, epilogue: &EpilogueOf<'_, T>) -> Self {
        let (Mnk { m, n, k }, shape) = (self.size(), self.b.shape());
        let rows = self.count().saturating_mul(m);
        let mut steps = shape.iter().zip(self.b.strides()).take(shape.rank() - 2);
        let shared = steps.all(|(&size, &stride)| size == 1 || stride == 0);
        // An epilogue with a value for each row of a matrix does not fit the taller one.
        if rows <= m || !shared || epilogue.check(rows, n).is_err() {
            return self;
        }
        let b = self.b.into_matrices().next();
        match (
            self.c.view().reshaped([rows, n]),
            self.a.reshaped([rows, k]),
            b,
        ) {
            (Ok(_), Ok(a), Some(b)) => {
                let c = self
                    .c
                    .reshaped([rows, n])
                    .expect("its view has just been reshaped so");
                Self {
                    c,
                    a,
                    b: b.into(),
                    ..self
                }
            }
            _ => self,
        }
    }
}

fn sides<'a, T: Element>(
    [a, b]: [MatrixView<'a, T>; 2],
    conversions: [Conversion<T::Acc>; 2],
) -> [Side<'a, T>; 2] {
    [
        Side {
            source: Source::Matrix(a.transposed()),
            conversion: conversions[0],
        },
        Side {
            source: Source::Matrix(b),
            conversion: conversions[1],
        },
    ]
}

impl<T: Element, O: Element<Acc = T::Acc>> Job<T, O> for BatchJob<'_, T, O> {
    fn problem(&mut self) -> Problem {
        let (size, batch) = (self.size(), self.count());
        let operands = self.a.into_matrices().zip(self.b.into_matrices());
        let Some((c, (a, b))) = self.c.view_mut().into_matrices().zip(operands).next() else {
            return Problem {
                batch,
                ..Problem::row_major::<T, O>(size)
            };
        };
        let [a, b] = sides([a, b], self.conversions);
        Problem {
            batch,
            ..Problem::of(
                &Product {
                    c,
                    a,
                    b,
                    origin: [0, 0],
                },
                size.k,
            )
        }
    }

    fn run<F: LoadStageFamily>(
        self,
        runner: &Runner<'_, T, O, F>,
        workspace: &mut [u8],
        executor: &dyn Executor,
    ) {
        let Self {
            c,
            a,
            b,
            conversions,
        } = self;
        if c.shape().contains(&0) {
            return;
        }
        runner.batch(
            (c, a, b),
            |(c, a, b)| {
                let [a, b] = sides([a, b], conversions);
                Product {
                    c,
                    a,
                    b,
                    origin: [0, 0],
                }
            },
            workspace,
            executor,
        );
    }
}
