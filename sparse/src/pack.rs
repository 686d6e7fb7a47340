//! Copying a dense operand of any strides into the rows that the kernels read.

use tilewise_core::{AlignedVec, Element, Executor, MatrixView, MatrixViewMut};

use crate::Result;
use crate::memory::check_limit;
use crate::split::{Bands, share, with_rows};

/// Copies `source` into `buffer`, which may grow to `limit` bytes, as a row-major matrix.
pub(crate) fn pack<'a, T: Element>(
    source: MatrixView<'_, T>,
    buffer: &'a mut AlignedVec<T>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<MatrixView<'a, T>> {
    /// Strided rows are copied this many at a time, so that each cache line is read once.
    const TILE: usize = 16;

    let [rows, columns] = source.size();
    if buffer.len() < rows * columns {
        check_limit::<T>((rows * columns) as u64, limit)?;
        *buffer = AlignedVec::zeroed(rows * columns)?;
    }
    let packed = &mut buffer[..rows * columns];
    let work_before = |row| (row * columns / 4) as u64;
    let bands = Bands::new(rows, executor, &work_before);
    let output = MatrixViewMut::row_major(&mut *packed, rows, columns)?;
    share(executor, &mut with_rows(bands, output), &|(rows, band)| {
        for (top, mut tile) in rows.step_by(TILE).zip(band.row_chunks(TILE)) {
            let source = source.block(top..top + tile.rows(), 0..columns);
            if source.has_contiguous_rows() {
                for row in 0..tile.rows() {
                    tile.row_mut(row)
                        .unwrap_or_default()
                        .copy_from_slice(source.row(row).unwrap_or_default());
                }
                continue;
            }
            for column in 0..columns {
                for row in 0..source.rows() {
                    if let (Some(to), Some(from)) =
                        (tile.get_mut(row, column), source.get(row, column))
                    {
                        *to = from;
                    }
                }
            }
        }
    });
    Ok(MatrixView::row_major(&*packed, rows, columns)?)
}
