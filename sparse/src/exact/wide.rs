//! A product with a dense result, a row at a time, in integers that are wide enough for any sum.

use tilewise_core::{Element, Epilogue, ExactSum, Shape, Tensor, TensorViewMut};

use super::{Exact, Matrix, Result, largest, narrow, vectorized};
use crate::convert::as_csr;
use crate::{CsrCow, SparseIndex, memory};

/// A sum of products.
trait Total: Copy + Default {
    fn add(&mut self, x: i64, y: i64);
    fn value(self) -> i128;
}

/// Enough for nearly every product of `i32`, and it vectorises.
impl Total for i64 {
    #[inline(always)]
    fn add(&mut self, x: i64, y: i64) {
        *self = self.wrapping_add(x.wrapping_mul(y));
    }

    fn value(self) -> i128 {
        self.into()
    }
}

impl Total for ExactSum {
    #[inline(always)]
    fn add(&mut self, x: i64, y: i64) {
        self.add_product(x, y);
    }

    fn value(self) -> i128 {
        self.saturated()
    }
}

/// A factor whose rows are slices.
enum Rows<'a, T: Element, I: SparseIndex> {
    Dense(Tensor<T>),
    Sparse(CsrCow<'a, T, I>),
}

impl<'a, T: Element, I: SparseIndex> Rows<'a, T, I> {
    fn new(matrix: &'a Matrix<'_, T, I>, exact: Exact<'_>) -> Result<Self> {
        Ok(match matrix {
            Matrix::Sparse(view) => Self::Sparse(as_csr(*view, exact.memory_limit)?),
            Matrix::Dense(view) => {
                exact.check_room::<T>(view.layout().len())?;
                Self::Dense(Tensor::from_view(*view)?)
            }
        })
    }

    /// The first row of this factor's matrix for the `nth` product of a batch, with broadcasting.
    fn first_row(&self, batch: &[usize], mut nth: usize) -> usize {
        let Self::Dense(tensor) = self else {
            return 0;
        };
        let shape: Shape = tensor.shape();
        let (own, size) = shape.split_at(shape.rank() - 2);
        let (mut first, mut stride) = (0, size[0]);
        for (&own, &whole) in own.iter().rev().zip(batch.iter().rev()) {
            first += nth % whole % own * stride;
            (nth, stride) = (nth / whole, stride * own);
        }
        first
    }

    /// Calls `visit` with the column and the value of each entry of a row.
    #[inline(always)]
    fn for_each(&self, row: usize, mut visit: impl FnMut(usize, i64)) {
        match self {
            Self::Dense(tensor) => {
                let width = tensor.shape()[tensor.shape().rank() - 1];
                for (column, value) in tensor.as_slice()[row * width..][..width].iter().enumerate()
                {
                    visit(column, value.to_i64());
                }
            }
            Self::Sparse(csr) => {
                let (columns, values) = csr.row(row).unwrap_or_default();
                for (column, value) in columns.iter().zip(values) {
                    visit(column.index(), value.to_i64());
                }
            }
        }
    }
}

impl Exact<'_> {
    /// Writes `c = epilogue(a·b)` if all of it fits. No sum of `a·b` is larger than `bound`.
    pub(super) fn wide_product<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
        self,
        c: &mut TensorViewMut<'_, O>,
        [a, b]: [Matrix<'_, T, I>; 2],
        epilogue: &Epilogue<'_, T::Acc>,
        bound: u128,
    ) -> Result<()> {
        self.check_room::<O>(c.layout().len())?;
        let mut result = Tensor::<O>::from_view(c.view())?;
        let factors = [Rows::new(&a, self)?, Rows::new(&b, self)?];
        if bound <= largest::<i64>() {
            self.sum_rows::<i64, _, _, _>(&mut result, &factors, epilogue)?;
        } else {
            self.sum_rows::<ExactSum, _, _, _>(&mut result, &factors, epilogue)?;
        }
        Ok(c.copy_from(result.view())?)
    }

    fn sum_rows<S: Total, T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
        self,
        c: &mut Tensor<O>,
        [a, b]: &[Rows<'_, T, I>; 2],
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<()> {
        const BAND: usize = 16;
        let shape = c.shape();
        let (batch, size) = shape.split_at(shape.rank() - 2);
        let (m, n) = (size[0], size[1]);
        self.check_room::<S>(n)?;
        let bands = c.as_mut_slice().chunks_mut(n.saturating_mul(BAND));
        self.try_for_each(bands.enumerate(), |(nth, band)| {
            let mut sums = memory::collect(core::iter::repeat_n(S::default(), n))?;
            for (row, out) in (nth * BAND..).zip(band.chunks_mut(n)) {
                let (matrix, row) = (row / m, row % m);
                let [first_a, first_b] = [a, b].map(|factor| factor.first_row(batch, matrix));
                let zero_points = epilogue.zero_points().map(Element::to_i64);
                add_row(&mut sums, (a, first_a + row), (b, first_b), zero_points);
                for (column, (out, sum)) in out.iter_mut().zip(&mut sums).enumerate() {
                    let sum = core::mem::take(sum).value();
                    *out = narrow(epilogue.exactly(sum, out.to_i64(), row, column))?;
                }
            }
            Ok(())
        })
    }
}

/// Adds a row of A times the matrix of B that starts at its row `first`.
fn add_row<S: Total, T: Element, I: SparseIndex>(
    sums: &mut [S],
    (a, row): (&Rows<'_, T, I>, usize),
    (b, first): (&Rows<'_, T, I>, usize),
    [zero_a, zero_b]: [i64; 2],
) {
    vectorized(
        #[inline(always)]
        || {
            a.for_each(
                row,
                #[inline(always)]
                |inner, x| {
                    b.for_each(
                        first + inner,
                        #[inline(always)]
                        |column, y| sums[column].add(x - zero_a, y - zero_b),
                    );
                },
            );
        },
    );
}
