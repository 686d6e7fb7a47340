//! Packing `i8` as pairs of `i16`, two steps along k in each `i32`.
//!
//! One instruction then does two multiplications a lane, and an `i16` has room for the value less
//! its zero point, so the sums need no correction afterwards.

use tilewise_core::simd::Simd;
use tilewise_core::{Element, MatrixView, MatrixViewMut};

use super::{Conversion, Pack};

/// The side of the square buffer in which an operand is transposed.
const SIDE: usize = 16;

/// Packs a job whose `T` is `i8`.
#[inline(always)]
pub(super) fn pack<S: Simd, T: Element>(simd: S, job: Pack<'_, T>) {
    let (Ok(mut target), Ok(source)) = (job.target.downcast(), job.source.downcast()) else {
        unreachable!("only `i8` is packed in pairs");
    };
    let zero_point = job.conversion.zero_point.cast();
    let by_rows = source.strides()[1] == 1;
    if by_rows == (target.strides()[1] == 1) || S::REGISTERS < 16 {
        return pair_up(target, source, zero_point);
    }
    let [rows, columns] = target.size();
    let mut block = [0; SIDE * SIDE];
    for column in (0..columns).step_by(SIDE) {
        for row in (0..rows).step_by(SIDE) {
            let target = target
                .view_mut()
                .block(row..row + SIDE, column..column + SIDE);
            let mut pairs = MatrixViewMut::row_major(&mut block, SIDE, SIDE).expect("it is square");
            if !by_rows {
                pairs = pairs.transposed();
            }
            let mut pairs = pairs.block(0..target.rows(), 0..target.columns());
            let source = source.block(2 * row..2 * (row + SIDE), column..column + SIDE);
            pair_up(pairs.view_mut(), source, zero_point);
            let turn = Pack::<i32> {
                target,
                source: pairs.view(),
                conversion: Conversion::NONE,
            };
            turn.copy(simd);
        }
    }
}

/// Makes row `r` of `target` from rows `2r` and `2r + 1` of `source`. A missing row adds nothing.
#[inline(always)]
fn pair_up(mut target: MatrixViewMut<'_, i32>, source: MatrixView<'_, i8>, zero_point: i32) {
    let [rows, columns] = target.size();
    let mut whole_rows = source.rows() / 2;
    if source.strides()[1] == 1 && target.strides()[1] == 1 {
        for row in 0..whole_rows {
            let lows = source.row(2 * row).unwrap_or_default();
            let highs = source.row(2 * row + 1).unwrap_or_default();
            let targets = target.row_mut(row).unwrap_or_default();
            for ((target, &low), &high) in targets.iter_mut().zip(lows).zip(highs) {
                *target = pair(low.into(), high.into(), zero_point);
            }
        }
    } else if source.strides()[0] == 1 && target.strides()[0] == 1 {
        let (mut target, source) = (target.view_mut().transposed(), source.transposed());
        for column in 0..columns {
            let (values, _) = source.row(column).unwrap_or_default().as_chunks();
            let targets = target.row_mut(column).unwrap_or_default();
            for (target, &[low, high]) in targets.iter_mut().zip(values) {
                *target = pair(low.into(), high.into(), zero_point);
            }
        }
    } else {
        whole_rows = 0;
    }
    if whole_rows < rows {
        pair_up_each(target, source, whole_rows, zero_point);
    }
}

/// [`pair_up`] for the rows from `first` on, in any layout.
#[inline(never)]
fn pair_up_each(
    mut target: MatrixViewMut<'_, i32>,
    source: MatrixView<'_, i8>,
    first: usize,
    zero_point: i32,
) {
    for row in first..target.rows() {
        for column in 0..target.columns() {
            let value = |row| source.get(row, column).map_or(zero_point, i32::from);
            if let Some(target) = target.get_mut(row, column) {
                *target = pair(value(2 * row), value(2 * row + 1), zero_point);
            }
        }
    }
}

#[inline(always)]
fn pair(low: i32, high: i32, zero_point: i32) -> i32 {
    (low - zero_point) & 0xffff | (high - zero_point) << 16
}
