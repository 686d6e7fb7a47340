//! Reading what `scipy.sparse.save_npz` writes.
//!
//! SciPy saves its arrays as they are: indices may be unsorted or repeated, and a diagonal may be
//! longer or shorter than the matrix. So every format goes through triplets.

use std::io::Read;

use tilewise_core::{Element, Shape, zeroed_vec};
use tilewise_sparse::Format;

use super::Archive;
use crate::io::array::Array;
use crate::io::error::{Result, fault, quote};
use crate::io::matrix::{Matrix, Order};
use crate::io::memory::{grow, volume};
use crate::io::reader::{Job, Summary};
use crate::io::triplets::{self, Triplets};

/// SciPy's name for each format that it saves.
pub(super) const FORMATS: [(&str, Format); 5] = [
    ("csr", Format::Csr),
    ("csc", Format::Csc),
    ("coo", Format::Coo),
    ("bsr", Format::Bsr),
    ("dia", Format::Dia),
];

/// The description of a saved sparse array.
pub(super) struct SciPy {
    format: Format,
    shape: Shape,
    data: Array,
}

impl SciPy {
    pub(super) fn open(archive: &mut Archive) -> Result<Self> {
        // Bytes in most versions, UTF-32 in some; without the zeros both are ASCII.
        let mut name = Vec::new();
        archive.read("format", |_, input| {
            Ok(input.take(64).read_to_end(&mut name)?)
        })?;
        name.retain(|&byte| byte != 0);
        let known = FORMATS.iter().find(|(known, _)| known.as_bytes() == name);
        let &(_, format) =
            known.ok_or_else(|| fault!(Unsupported, "unknown sparse format {}", quote(&name)))?;
        let rank = usize::try_from(volume(&archive.describe("shape")?.shape)).unwrap_or(usize::MAX);
        if rank > Shape::MAX_RANK {
            return Err(tilewise_core::Error::RankTooHigh { rank }.into());
        }
        Ok(Self {
            format,
            shape: Shape::new(archive.integers("shape", rank)?)?,
            data: archive.describe("data")?,
        })
    }

    pub(super) fn summary(&self) -> Summary {
        let format = (self.shape.len() == 2).then_some(self.format);
        Summary {
            shape: self.shape,
            format,
            ..Summary::from(&self.data)
        }
    }

    pub(super) fn read<T: Element>(
        &self,
        archive: &mut Archive,
        job: &mut Job,
    ) -> Result<Matrix<T>> {
        let count = volume(&self.data.shape);
        triplets::admit::<T>(&self.shape, count, job.limit)?;
        // The index arrays that can be larger than the triplets.
        match (self.format, &self.shape[..]) {
            (Format::Coo, axes @ [_, _, _, ..]) => job
                .limit
                .admit(&[(count, 2 * axes.len() * size_of::<u32>())])?,
            (Format::Dia, _) => job.limit.admit(&[(
                self.data.shape.first().map_or(0, |&count| count as u64),
                size_of::<i64>(),
            )])?,
            (Format::Csc, &[_, cols]) => job.limit.admit(&[(cols as u64, size_of::<u32>())])?,
            _ => {}
        }
        let values = archive
            .read("data", |_, input| self.data.read(input, job))?
            .into_vec();
        let entries = match (self.format, &self.shape[..], &self.data.shape[..]) {
            (Format::Coo, [_, ..], [_]) => self.coordinates(archive, values)?,
            (Format::Csr, &[rows, cols], [_]) => compressed(archive, (rows, cols), values)?,
            (Format::Csr, &[len], [_]) => compressed(archive, (1, len), values)?.transposed(),
            (Format::Csc, &[rows, cols], [_]) => {
                compressed(archive, (cols, rows), values)?.transposed()
            }
            (Format::Bsr, &[rows, cols], &[_, height @ (1..), width @ (1..)]) => {
                blocks(archive, (rows, cols), (height, width), &values)?
            }
            (Format::Dia, &[rows, cols], &[count, len]) => {
                diagonals(archive, (rows, cols), (count, len), &values)?
            }
            (format, shape, data) => {
                return Err(fault!(
                    Malformed,
                    "a {shape:?} {format} matrix cannot have {data:?} data"
                ));
            }
        };
        entries.into_matrix(self.shape, job)
    }

    /// Two axes are saved as `row` and `col`, any other number as the rows of `coords`.
    fn coordinates<T>(&self, archive: &mut Archive, values: Vec<T>) -> Result<Triplets<T>> {
        let (rank, count) = (self.shape.len(), values.len());
        if volume(&self.shape[..rank - 1]) > u32::MAX.into() {
            return Err(fault!(
                Unsupported,
                "shape {} is beyond the 32-bit indices of a file's matrix",
                self.shape
            ));
        }
        let mut axes: Vec<Vec<u32>> = if archive.has("coords") {
            let (across, along) = match archive.describe("coords")?.order {
                Order::RowMajor => (count, 1),
                Order::ColumnMajor => (1, rank),
            };
            let all: Vec<u32> = archive.integers("coords", rank.saturating_mul(count))?;
            let axis = |axis| {
                let mut indices = Vec::new();
                grow(&mut indices, count, count)?;
                indices.extend((0..count).map(|entry| all[axis * across + entry * along]));
                Ok(indices)
            };
            (0..rank).map(axis).collect::<Result<_>>()?
        } else if rank == 1 {
            vec![archive.integers("col", count)?]
        } else if rank == 2 {
            vec![
                archive.integers("row", count)?,
                archive.integers("col", count)?,
            ]
        } else {
            return Err(fault!(Malformed, "the array `coords` is missing"));
        };
        for (indices, &len) in axes.iter().zip(self.shape.iter()) {
            check_range(indices, len)?;
        }
        if rank == 1 {
            axes.push(zeroed_vec(count)?);
        }
        let (cols, mut rows) = (axes.remove(axes.len() - 1), axes.remove(0));
        // The axes before the last are numbered together.
        for (indices, &len) in axes.iter().zip(&self.shape[1..]) {
            rows.iter_mut()
                .zip(indices)
                .for_each(|(row, index)| *row = *row * len as u32 + index);
        }
        Ok(Triplets { rows, cols, values })
    }
}

fn compressed<T>(
    archive: &mut Archive,
    shape: (usize, usize),
    mut values: Vec<T>,
) -> Result<Triplets<T>> {
    let (rows, cols) = expand_offsets(archive, shape, values.len())?;
    values.truncate(cols.len());
    Ok(Triplets { rows, cols, values })
}

/// The row and the column of each entry in `indptr` and `indices`. SciPy lets the arrays of
/// indices and values, whose length is `stored`, run on past the last row.
fn expand_offsets(
    archive: &mut Archive,
    shape: (usize, usize),
    stored: usize,
) -> Result<(Vec<u32>, Vec<u32>)> {
    let offsets: Vec<u32> = archive.integers("indptr", shape.0.saturating_add(1))?;
    let mut cols: Vec<u32> = archive.integers("indices", stored)?;
    let count = offsets[shape.0] as usize;
    if offsets[0] != 0 || !offsets.is_sorted() || count > stored {
        return Err(fault!(
            Malformed,
            "`indptr` must rise from 0 to at most {stored}"
        ));
    }
    cols.truncate(count);
    check_range(&cols, shape.1)?;
    let mut rows = Vec::new();
    grow(&mut rows, count, count)?;
    (0..)
        .zip(&offsets[1..])
        .for_each(|(row, &end)| rows.resize(end as usize, row));
    Ok((rows, cols))
}

fn blocks<T: Element>(
    archive: &mut Archive,
    (rows, cols): (usize, usize),
    (height, width): (usize, usize),
    values: &[T],
) -> Result<Triplets<T>> {
    if rows % height != 0 || cols % width != 0 {
        return Err(fault!(
            Malformed,
            "{height}×{width} blocks do not tile {rows}×{cols}"
        ));
    }
    let blocks = values.chunks_exact(height.saturating_mul(width));
    let (block_rows, block_cols) =
        expand_offsets(archive, (rows / height, cols / width), blocks.len())?;
    let (height, width) = (height as u32, width as u32);
    let mut entries = Triplets::default();
    entries.reserve(values.len())?;
    for ((block_row, block_col), block) in block_rows.into_iter().zip(block_cols).zip(blocks) {
        for (place, &value) in (0..).zip(block) {
            entries.push(
                block_row * height + place / width,
                block_col * width + place % width,
                value,
            );
        }
    }
    Ok(entries)
}

/// Value `j` of the diagonal with offset `k` is the entry (j − k, j), if that is in the matrix.
fn diagonals<T: Element>(
    archive: &mut Archive,
    (rows, cols): (usize, usize),
    (count, len): (usize, usize),
    values: &[T],
) -> Result<Triplets<T>> {
    let offsets: Vec<i64> = archive.integers("offsets", count)?;
    let mut entries = Triplets::default();
    entries.reserve(values.len())?;
    for (offset, diagonal) in offsets.into_iter().zip(values.chunks(len.max(1))) {
        for (col, &value) in (0..cols as i64).zip(diagonal) {
            let row = col.saturating_sub(offset);
            if (0..rows as i64).contains(&row) {
                entries.push(row as u32, col as u32, value);
            }
        }
    }
    Ok(entries)
}

fn check_range(indices: &[u32], len: usize) -> Result<()> {
    match indices.iter().max().filter(|&&index| index as usize >= len) {
        Some(index) => Err(fault!(
            Malformed,
            "the index {index} is outside an axis of length {len}"
        )),
        None => Ok(()),
    }
}
