//! A sparse array from its parts, as `scipy.sparse.save_npz`, pydata/sparse or `savez` saved them.
//!
//! They are saved as they were: indices may be unsorted or repeated, and a diagonal may be longer
//! or shorter than the matrix. So every format goes through triplets.

use std::io::Read;

use tilewise_core::{Element, Shape};
use tilewise_sparse::Format;

use super::archive::Archive;
use crate::io::array::Array;
use crate::io::error::{Result, quote};
use crate::io::job::{Job, Summary};
use crate::io::matrix::{Matrix, Order};
use crate::io::memory::{grow, volume};
use crate::io::triplets::{self, Triplets};

/// The parts of one sparse array, of which the small ones have been read.
pub(in crate::io) struct SparseParts {
    /// What the name of each part starts with.
    prefix: String,
    format: Format,
    shape: Shape,
    data: Array,
}

impl SparseParts {
    /// The sparse array `name`, if there is one. `csr` or `NAME:csr`, and the same with `csc`,
    /// says how to take parts that could be either.
    pub(in crate::io) fn find(archive: &mut Archive, name: &str) -> Result<Option<Self>> {
        let (start, end) = name.rsplit_once(':').unwrap_or(("", name));
        let (prefix, chosen) = match (archive.prefix(name), end, archive.prefix(start)) {
            (Some(prefix), ..) => (prefix, None),
            (_, "csr" | "csc", Some(prefix)) => (prefix, end.parse().ok()),
            _ => return Ok(None),
        };
        let part = |part| format!("{prefix}{part}");
        let rank =
            usize::try_from(volume(&archive.describe(&part("shape"))?.shape)).unwrap_or(usize::MAX);
        if rank > Shape::MAX_RANK {
            return Err(tilewise_core::Error::RankTooHigh { rank }.into());
        }
        if archive.has(&part("fill_value")) {
            let fill = archive.number(&part("fill_value"))?;
            ensure!(
                fill.whole() == Some(0),
                Unsupported,
                "the `fill_value` is {fill}, but absent entries can only be 0; save the array dense"
            );
        }
        let mut parts = Self {
            format: Format::Coo,
            shape: Shape::new(archive.integers(&part("shape"), rank)?)?,
            data: archive.describe(&part("data"))?,
            prefix,
        };
        parts.format = match (parts.detect_format(archive)?, chosen) {
            (Some(found), Some(chosen)) if found != chosen => {
                bail!(Malformed, "the parts are {found}, not {chosen}")
            }
            (Some(format), _) | (_, Some(format)) => format,
            (None, None) => {
                let file = format!("FILE:{}", name.escape_debug());
                let file = file.trim_end_matches(':');
                bail!(
                    Unsupported,
                    "the parts could be CSR or CSC, since the matrix is square and has no `format`; choose with {file}:csr or {file}:csc"
                )
            }
        };
        Ok(Some(parts))
    }

    fn part(&self, part: &str) -> String {
        format!("{}{part}", self.prefix)
    }

    /// The format that is stated, or the only one that fits the parts.
    fn detect_format(&self, archive: &mut Archive) -> Result<Option<Format>> {
        let has = |part| archive.has(&self.part(part));
        Ok(Some(match *self.shape {
            _ if has("format") => {
                // Bytes in most versions, UTF-32 in some; without the zeros both are ASCII.
                let mut name = Vec::new();
                archive.read(&self.part("format"), |_, input| {
                    Ok(input.take(64).read_to_end(&mut name)?)
                })?;
                name.retain(|&byte| byte != 0);
                let format = String::from_utf8_lossy(&name).parse();
                format.map_err(|_| fault!(Unsupported, "unknown sparse format {}", quote(&name)))?
            }
            _ if !has("indptr") && has("offsets") => Format::Dia,
            _ if !has("indptr") => Format::Coo,
            // pydata/sparse's GCXS has only `indices` for a vector.
            [_] if has("compressed_axes") => Format::Coo,
            [_, _] if has("compressed_axes") => {
                match archive.number(&self.part("compressed_axes"))?.whole() {
                    Some(0) => Format::Csr,
                    Some(1) => Format::Csc,
                    _ => bail!(Malformed, "`compressed_axes` is neither 0 nor 1"),
                }
            }
            _ if has("compressed_axes") => bail!(
                Unsupported,
                "`compressed_axes` is read for two axes only; save the array as COO"
            ),
            _ if self.data.shape.rank() == 3 => Format::Bsr,
            [rows, cols] if rows == cols => return Ok(None),
            [_, cols]
                if *archive.describe(&self.part("indptr"))?.shape == [cols.saturating_add(1)] =>
            {
                Format::Csc
            }
            _ => Format::Csr,
        }))
    }

    pub(in crate::io) fn summary(&self) -> Summary {
        let mut summary = self.data.summary();
        (summary.shape, summary.format) = (self.shape, Some(self.format));
        if let [_, height, width] = *self.data.shape {
            summary.block = Some((height, width));
        }
        summary
    }

    pub(in crate::io) fn read<T: Element>(
        &self,
        archive: &mut Archive,
        job: &mut Job,
    ) -> Result<Matrix<T>> {
        let count = volume(&self.data.shape);
        // The largest index array, in 32-bit words, which is held beside the triplets.
        let words = match (self.format, &self.shape[..], &self.data.shape[..]) {
            (Format::Coo, axes, _) => count.saturating_mul(axes.len() as u64),
            (Format::Dia, _, &[diagonals, _]) => (diagonals as u64).saturating_mul(2),
            (Format::Csc, &[_, cols], _) => cols as u64,
            (Format::Bsr, &[rows, _], &[_, height, _]) => (rows / height.max(1)) as u64,
            (_, &[rows, _], _) => rows as u64,
            _ => 0,
        };
        job.limit
            .admit(&[(words, size_of::<u32>()), (count, size_of::<T>())])?;
        triplets::admit::<T>(&self.shape, count, job.limit)?;
        let values = archive.read(&self.part("data"), |_, input| {
            self.data.read::<T>(input, job)
        })?;
        let mut values = values.into_vec();
        let (rows, cols) = match (self.format, &self.shape[..], &self.data.shape[..]) {
            (Format::Coo, [_, ..], &[count]) => self.coordinates(archive, count)?,
            (Format::Csr, &[rows, cols], &[count]) => self.expand(archive, (rows, cols), count)?,
            (Format::Csr, &[len], &[count]) => self.expand(archive, (1, len), count)?,
            (Format::Csc, &[rows, cols], &[count]) => {
                let (cols, rows) = self.expand(archive, (cols, rows), count)?;
                (rows, cols)
            }
            (Format::Bsr, &[rows, cols], &[count, height @ (1..), width @ (1..)]) => {
                self.blocks(archive, (rows, cols), count, (height, width))?
            }
            (Format::Dia, &[rows, cols], &[count, len]) => {
                let offsets = archive.integers(&self.part("offsets"), count)?;
                diagonals(&offsets, (rows, cols), len, &mut values)?
            }
            (format, shape, data) => bail!(
                Malformed,
                "a {shape:?} {format} matrix cannot have {data:?} data"
            ),
        };
        values.truncate(rows.len());
        let mut entries = Triplets { rows, cols, values };
        if self.data.scalar.is_bool() {
            entries = entries.merged(job.limit, |a, b| Ok(if a == T::ZERO { b } else { a }))?;
        }
        entries.into_matrix(self.shape, job)
    }

    /// SciPy saves two axes as `row` and `col`, and any other number as the rows of `coords`. The
    /// axes before the last are numbered together.
    fn coordinates(&self, archive: &mut Archive, count: usize) -> Result<Positions> {
        let (rank, coords) = (self.shape.len(), self.part("coords"));
        let mut order = Order::RowMajor;
        let all: Vec<u32> = match rank {
            _ if rank > 2 || archive.has(&coords) => {
                order = archive.describe(&coords)?.order;
                archive.integers(&coords, rank.saturating_mul(count))?
            }
            1 if archive.has(&self.part("indices")) => {
                archive.integers(&self.part("indices"), count)?
            }
            1 => archive.integers(&self.part("col"), count)?,
            _ => {
                let rows = archive.integers(&self.part("row"), count)?;
                let cols = archive.integers(&self.part("col"), count)?;
                check_range(&rows, self.shape[0]).and(check_range(&cols, self.shape[1]))?;
                return Ok((rows, cols));
            }
        };
        let (mut rows, mut cols) = with_room(count)?;
        for entry in 0..count {
            let (mut row, mut col) = (0, 0);
            for (axis, &len) in self.shape.iter().enumerate() {
                let place = match order {
                    Order::RowMajor => axis * count + entry,
                    Order::ColumnMajor => entry * rank + axis,
                };
                check_range(&all[place..=place], len)?;
                (row, col) = (
                    row * self.shape[axis.saturating_sub(1)] as u32 + col,
                    all[place],
                );
            }
            rows.push(row);
            cols.push(col);
        }
        Ok((rows, cols))
    }

    /// The position of each entry in `indptr` and `indices`. SciPy lets the arrays of indices and
    /// values, whose length is `stored`, run on past the last row.
    fn expand(
        &self,
        archive: &mut Archive,
        shape: (usize, usize),
        stored: usize,
    ) -> Result<Positions> {
        let offsets: Vec<u32> =
            archive.integers(&self.part("indptr"), shape.0.saturating_add(1))?;
        let mut cols: Vec<u32> = archive.integers(&self.part("indices"), stored)?;
        let count = offsets[shape.0] as usize;
        let rises = offsets[0] == 0 && offsets.is_sorted() && count <= stored;
        ensure!(
            rises,
            Malformed,
            "`indptr` must rise from 0 to at most {stored}"
        );
        cols.truncate(count);
        check_range(&cols, shape.1)?;
        let mut rows = Vec::new();
        grow(&mut rows, count, count)?;
        for (&end, row) in offsets[1..].iter().zip(0..) {
            rows.resize(end as usize, row);
        }
        Ok((rows, cols))
    }

    fn blocks(
        &self,
        archive: &mut Archive,
        (rows, cols): (usize, usize),
        count: usize,
        (height, width): (usize, usize),
    ) -> Result<Positions> {
        ensure!(
            rows % height == 0 && cols % width == 0,
            Malformed,
            "{height}×{width} blocks do not tile {rows}×{cols}"
        );
        let (tops, lefts) = self.expand(archive, (rows / height, cols / width), count)?;
        let (mut rows, mut cols) = with_room(tops.len() * height * width)?;
        let (height, width) = (height as u32, width as u32);
        for (top, left) in tops.into_iter().zip(lefts) {
            rows.extend((0..height * width).map(|place| top * height + place / width));
            cols.extend((0..height * width).map(|place| left * width + place % width));
        }
        Ok((rows, cols))
    }
}

/// The row and the column of each entry.
type Positions = (Vec<u32>, Vec<u32>);

fn with_room(count: usize) -> Result<Positions> {
    let (mut rows, mut cols) = Positions::default();
    grow(&mut rows, count, count).and(grow(&mut cols, count, count))?;
    Ok((rows, cols))
}

/// Value `j` of the diagonal with offset `k` is the entry (j − k, j). Those outside the matrix are
/// taken out of `values`.
fn diagonals<T>(
    offsets: &[i64],
    (height, width): (usize, usize),
    len: usize,
    values: &mut Vec<T>,
) -> Result<Positions> {
    let (mut rows, mut cols) = with_room(values.len())?;
    let mut place = 0;
    values.retain(|_| {
        let col = place % len;
        let row = (col as i64).saturating_sub(offsets[place / len]);
        place += 1;
        let is_inside = col < width && (0..height as i64).contains(&row);
        rows.extend(is_inside.then_some(row as u32));
        cols.extend(is_inside.then_some(col as u32));
        is_inside
    });
    Ok((rows, cols))
}

fn check_range(indices: &[u32], len: usize) -> Result<()> {
    match indices.iter().max().filter(|&&index| index as usize >= len) {
        Some(index) => bail!(
            Malformed,
            "the index {index} is outside an axis of length {len}"
        ),
        None => Ok(()),
    }
}
