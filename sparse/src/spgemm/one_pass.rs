//! Light rows on one thread, summed without a count, which would take half as long again.
//!
//! The result gets room for a guess at its size. Threads could not share that room without knowing
//! where their rows start, and joining a piece from each costs more than the count.

use alloc::vec::Vec;

use tilewise_core::Scalar;
use tilewise_core::simd::{Kernel, Simd};

use super::accumulator::{Accumulator, is_short};
use super::bitmap::{Bitmap, Source};
use super::{Operands, Output, outlined};
use crate::memory::{reserve_exact, zeroed};
use crate::{Csr, Result, SparseIndex};

/// The whole product. Its number of multiplications must fit the index type.
pub(super) struct OnePass<'a, T, I> {
    pub operands: Operands<'a, T, I>,
    /// How many entries to make room for at first.
    pub room: usize,
}

/// Lengthens `array` to `len` and a quarter, so that both copies stay within twice the result.
#[cold]
fn grow<T: Copy + Default>(array: &mut Vec<T>, len: usize) -> Result<()> {
    let len = len + len / 4;
    reserve_exact(array, len - array.len())?;
    array.resize(len, T::default());
    Ok(())
}

/// Cuts `array` to `len`, and gives the spare room back unless it is too little to repay a move.
fn trim<T>(array: &mut Vec<T>, len: usize) {
    array.truncate(len);
    if array.capacity() - len > len / 2 {
        array.shrink_to_fit();
    }
}

impl<T: Scalar, I: SparseIndex> Kernel for OnePass<'_, T, I> {
    type Output = Result<Csr<T, I>>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Self::Output {
        let Self { operands, room } = self;
        let (rows, width) = (operands.views()[0].shape().0, operands.width());
        let (mut accumulator, mut bitmap) = (Accumulator::new(width)?, Bitmap::new(width)?);
        let mut offsets: Vec<I> = zeroed(rows + 1)?;
        let (mut all_cols, mut all_values, mut end) = (zeroed(room)?, zeroed(room)?, 0);
        for (row, offset) in offsets[1..].iter_mut().enumerate() {
            let row = operands.row(row);
            let span = end..end + accumulator.sum_row(row);
            (*offset, end) = (I::truncate(span.end), span.end);
            if end > all_cols.len() {
                grow(&mut all_values, end)?;
                grow(&mut all_cols, end)?;
            }
            let (cols, values) = (&mut all_cols[span.clone()], &mut all_values[span]);
            if is_short(cols.len(), width) {
                accumulator.take_short(simd, Output { cols, values });
            } else {
                outlined(
                    simd,
                    #[inline(always)]
                    || bitmap.list(Source::Rows(row), row.products(), cols),
                )?;
                accumulator.take(Output { cols, values });
            }
        }
        trim(&mut all_cols, end);
        trim(&mut all_values, end);
        Ok(Csr::trusted((rows, width), offsets, all_cols, all_values))
    }
}
