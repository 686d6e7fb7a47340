//! Formats whose entries do not come by rows: each product is added to its row's sum.

use tilewise_core::simd::Simd;
use tilewise_core::{Element, Scalar};

use super::{Input, RowSums};
use crate::lanes::centred;
use crate::{Entries, SparseIndex, SparseTensor, SparseView};

impl<T: Element> Input<'_, T> {
    #[inline(always)]
    fn add_product(&self, sum: &mut T::Acc, value: T, col: usize) {
        let [a_zero, x_zero] = self.zero_points;
        *sum = sum.plus(centred(value, a_zero).times(centred(self.x[col], x_zero)));
    }
}

/// The kernel of last resort, for any format and zero points.
impl<T: Element, I: SparseIndex> RowSums<T> for SparseView<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        (self.nnz() / self.shape().0.max(1) + 2) as u64 * row as u64
    }

    #[inline(always)]
    fn sum_rows<S: Simd>(&self, _: S, first: usize, input: Input<'_, T>, sums: &mut [T::Acc]) {
        by_entries(*self, first, input, sums);
    }
}

fn by_entries<T: Element, I: SparseIndex>(
    a: SparseView<'_, T, I>,
    first: usize,
    input: Input<'_, T>,
    sums: &mut [T::Acc],
) {
    sums.fill(T::Acc::ZERO);
    for (row, col, value) in Entries::new(a, first..first + sums.len()) {
        input.add_product(&mut sums[row - first], value, col);
    }
}

/// Passes over the columns once for each thread, which keeps to its own band of rows.
#[cfg(feature = "alloc")]
pub(super) fn by_columns<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    product: super::Product<'_, T, O>,
    a: crate::CscView<'_, T, I>,
) -> crate::Result<()> {
    use crate::split::{column_bands, with_parts};

    let super::Product {
        y,
        input,
        epilogue,
        executor,
        ..
    } = product;
    let columns = a.transposed();
    let scatter = |sums: &mut [T::Acc]| {
        let bands = column_bands(columns, executor, |row| row as u64);
        executor.for_each(with_parts(bands, sums), |(rows, sums)| {
            sums.fill(T::Acc::ZERO);
            for col in 0..input.x.len() {
                let span = columns.span_within(col, rows.clone());
                for (row, &value) in columns.indices()[span.clone()]
                    .iter()
                    .zip(&columns.values()[span])
                {
                    input.add_product(&mut sums[row.index() - rows.start], value, col);
                }
            }
        });
    };
    if crate::lanes::is_plain::<O>(epilogue) {
        scatter(bytemuck::cast_slice_mut(y));
    } else {
        let mut sums = crate::memory::zeroed(y.len())?;
        scatter(&mut sums);
        epilogue.transposed().write_row(y, &mut sums, 0, 0);
    }
    Ok(())
}
