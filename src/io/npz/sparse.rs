//! A sparse array from its parts, as `scipy.sparse.save_npz`, pydata/sparse or `savez` saved them.
//!
//! They are saved as they were: indices may be unsorted or repeated, and a diagonal may be longer
//! or shorter than the matrix. So every format goes through coordinates.

use std::io::Read;

use bytemuck::Zeroable;
use tilewise_core::{DType, Shape, zeroed_vec};
use tilewise_sparse::Format;

use super::Npz;
use crate::io::archive::Archive;
use crate::io::array::Array;
use crate::io::entries::{self, Entries, Layout, grow, volume};
use crate::io::error::{Result, quote};
use crate::io::npy;
use crate::io::number::Number;
use crate::io::scalar::Packed;
use crate::io::summary::Summary;
use crate::memory::Limit;

/// The row and the column of each entry.
type Positions = (Vec<u32>, Vec<u32>);

/// The parts of one sparse array, of which the small ones have been read.
pub(super) struct SparseParts<'a> {
    archive: &'a mut Npz,
    /// What the name of each part starts with.
    prefix: String,
    format: Format,
    shape: Shape,
    data: Array,
}

impl<'a> SparseParts<'a> {
    /// The sparse array `name`. `csr` or `NAME:csr`, and the same with `csc`, says how to take
    /// parts that could be either.
    pub(super) fn find(archive: &'a mut Npz, name: &str) -> Result<Self> {
        let (start, end) = name.rsplit_once(':').unwrap_or(("", name));
        let (prefix, chosen) = match (archive.prefix(name), end, archive.prefix(start)) {
            (Some(prefix), ..) => (prefix, None),
            (_, "csr" | "csc", Some(prefix)) => (prefix, end.parse().ok()),
            _ => return Err(archive.no_such_array(name)),
        };
        let mut array = |part| npy::array(&archive.start(&format!("{prefix}{part}"))?.0);
        let (data, rank) = (array("data")?, volume(&array("shape")?.shape) as usize);
        if rank > Shape::MAX_RANK {
            return Err(tilewise_core::Error::RankTooHigh { rank }.into());
        }
        let mut parts = Self {
            archive,
            prefix,
            format: Format::Coo,
            shape: Shape::vector(0),
            data,
        };
        parts.shape = Shape::new(parts.integers("shape", rank)?)?;
        if parts.has("fill_value") {
            let fill = Number::Complex(parts.values("fill_value", 1, |it| Some(it.nearest()))?[0]);
            ensure!(
                fill.whole() == Some(0),
                "the `fill_value` is {fill}, but absent entries can only be 0; save the array dense"
            );
        }
        let file = format!("FILE:{}", name.escape_debug());
        let file = file.trim_end_matches(':');
        parts.format = match (parts.detect_format()?, chosen) {
            (Some(own), Some(chosen)) if own != chosen => {
                bail!("the parts are {own}, not {chosen}")
            }
            (Some(format), _) | (_, Some(format)) => format,
            (None, None) => bail!(
                "the parts could be CSR or CSC, since the matrix is square and has no `format`; choose with {file}:csr or {file}:csc"
            ),
        };
        Ok(parts)
    }

    fn part(&self, part: &str) -> String {
        format!("{}{part}", self.prefix)
    }

    fn has(&self, part: &str) -> bool {
        self.archive.has(&self.part(part))
    }

    fn array(&mut self, part: &str) -> Result<Array> {
        npy::array(&self.archive.start(&self.part(part))?.0)
    }

    /// The `count` values of a part, which `convert` must accept.
    fn values<V: Zeroable>(
        &mut self,
        part: &str,
        count: usize,
        convert: impl Fn(Number) -> Option<V>,
    ) -> Result<Vec<V>> {
        let (found, mut values) = (volume(&self.array(part)?.shape), Vec::new());
        if found != count as u64 {
            bail!("`{part}` has {found} values where {count} are needed");
        }
        self.archive.limit.admit(&[(found, size_of::<V>())])?;
        let take = |chunk: Packed| {
            grow(&mut values, chunk.numbers().len(), count)?;
            for number in chunk.numbers() {
                let invalid = || fault!("{number} in `{part}` is out of range");
                values.push(convert(number).ok_or_else(invalid)?);
            }
            Ok(())
        };
        let read = |array: Array, input: &mut dyn Read| array.chunks(input, take);
        self.archive.read_member(&self.part(part), read)?;
        Ok(values)
    }

    fn integers<I: TryFrom<i128> + Zeroable>(&mut self, part: &str, len: usize) -> Result<Vec<I>> {
        self.values(part, len, |number| number.whole()?.try_into().ok())
    }

    /// The format that is stated, or the only one that fits the parts.
    fn detect_format(&mut self) -> Result<Option<Format>> {
        let (shape, is_gcxs) = (self.shape, self.has("compressed_axes"));
        Ok(Some(match *shape {
            _ if self.has("format") => {
                // Bytes in most versions, UTF-32 in some; without the zeros both are ASCII.
                let (member, mut name) = (self.part("format"), Vec::new());
                let (_, input) = self.archive.start(&member)?;
                input.take(64).read_to_end(&mut name)?;
                name.retain(|&byte| byte != 0);
                let format = String::from_utf8_lossy(&name).parse();
                format.map_err(|_| fault!("unknown sparse format {}", quote(&name)))?
            }
            _ if !self.has("indptr") && self.has("offsets") => Format::Dia,
            _ if !self.has("indptr") => Format::Coo,
            // pydata/sparse's GCXS has only `indices` for a vector.
            [_] if is_gcxs => Format::Coo,
            [_, _] if is_gcxs => match self.integers::<i64>("compressed_axes", 1)?[0] {
                0 => Format::Csr,
                1 => Format::Csc,
                _ => bail!("`compressed_axes` is neither 0 nor 1"),
            },
            _ if is_gcxs => {
                bail!("`compressed_axes` is read for two axes only; save the array as COO")
            }
            _ if self.data.shape.rank() == 3 => Format::Bsr,
            [rows, cols] if rows == cols => return Ok(None),
            [_, cols] if self.array("indptr")?.shape == [cols.saturating_add(1)] => Format::Csc,
            _ => Format::Csr,
        }))
    }

    pub(super) fn summary(&self) -> Summary {
        let mut summary = self.data.summary();
        (summary.shape, summary.format) = (self.shape, Some(self.format));
        if let [_, height, width] = *self.data.shape {
            summary.block = Some((height, width));
        }
        summary
    }

    pub(super) fn read(mut self, dtype: DType) -> Result<Entries> {
        let (shape, data_shape, limit) = (self.shape, self.data.shape, self.archive.limit);
        entries::admit(&shape, volume(&data_shape), dtype, limit)?;
        let mut data = self.archive.read(&self.part("data"), dtype)?;
        let layout = std::mem::replace(&mut data.layout, Layout::Coordinates);
        let place = |index: &[usize]| layout.place(&data_shape, index);
        let (i, j) = (&mut data.rows, &mut data.cols);
        match (self.format, &shape[..], &data_shape[..]) {
            (Format::Coo, [_, ..], &[count]) => (*i, *j) = self.coordinates(count)?,
            (Format::Csr, &[len], &[count]) => (*i, *j) = self.expand(1, len, count)?,
            (Format::Csr, &[rows, cols], &[count]) => (*i, *j) = self.expand(rows, cols, count)?,
            (Format::Csc, &[rows, cols], &[count]) => (*j, *i) = self.expand(cols, rows, count)?,
            (Format::Bsr, &[rows, cols], &[count, height @ (1..), width @ (1..)]) => {
                if rows % height != 0 || cols % width != 0 {
                    bail!("{height}×{width} blocks do not tile {rows}×{cols}");
                }
                let (tops, lefts) = self.expand(rows / height, cols / width, count)?;
                data = gather(&data, tops.len() * height * width, &|nth| {
                    let (block, i, j) = (nth / width / height, nth / width % height, nth % width);
                    let (top, left) = (tops[block] as usize, lefts[block] as usize);
                    Some((top * height + i, left * width + j, place(&[block, i, j])))
                })?;
            }
            // Value j of the diagonal with offset k is the entry (j − k, j), if that is in the matrix.
            (Format::Dia, &[rows, cols], &[count, len]) => {
                let offsets: Vec<i64> = self.integers("offsets", count)?;
                data = gather(&data, count * len, &|nth| {
                    let (diagonal, col) = (nth / len, nth % len);
                    let row = usize::try_from(col as i128 - i128::from(offsets[diagonal])).ok()?;
                    (row < rows && col < cols).then(|| (row, col, place(&[diagonal, col])))
                })?;
            }
            (format, shape, data) => bail!("a {shape:?} {format} matrix cannot have {data:?} data"),
        }
        match self.data.scalar.name {
            "bool" => without_repeats(&data, limit),
            _ => Ok(data),
        }
    }

    /// SciPy saves two axes as `row` and `col`, and any other number as the rows of `coords`.
    fn coordinates(&mut self, count: usize) -> Result<Positions> {
        let (shape, rank) = (self.shape, self.shape.rank());
        if rank <= 2 && !self.has("coords") {
            let is_gcxs = rank == 1 && self.has("indices");
            let cols = self.integers(if is_gcxs { "indices" } else { "col" }, count)?;
            let rows = match rank {
                1 => zeroed_vec(count)?,
                _ => self.integers("row", count)?,
            };
            check_range(&cols, shape[rank - 1]).and(check_range(&rows, shape[0]))?;
            return Ok((rows, cols));
        }
        let (layout, found) = self.array("coords").map(|it| (it.layout, it.shape))?;
        if rank > 1 && found != [rank, count] {
            bail!("`coords` is {found}, but must be {rank}×{count}, with a row for each axis");
        }
        let all: Vec<u32> = self.integers("coords", rank.saturating_mul(count))?;
        let (mut rows, mut cols) = (zeroed_vec(count)?, zeroed_vec(count)?);
        let mut index = vec![0; rank];
        for entry in 0..count {
            for axis in 0..rank {
                let found = all[layout.place(&[rank, count], &[axis, entry])];
                index[axis] = check_range(&[found], shape[axis]).map(|()| found as usize)?;
            }
            rows[entry] = Layout::RowMajor.place(&shape, &index[..rank - 1]) as u32;
            cols[entry] = index[rank - 1] as u32;
        }
        Ok((rows, cols))
    }

    /// The position of each entry in `indptr` and `indices`. SciPy lets the arrays of indices and
    /// values, whose length is `stored`, run on past the last row.
    fn expand(&mut self, height: usize, width: usize, stored: usize) -> Result<Positions> {
        let offsets: Vec<u32> = self.integers("indptr", height.saturating_add(1))?;
        let mut cols = self.integers("indices", stored)?;
        let count = offsets[height] as usize;
        if offsets[0] != 0 || !offsets.is_sorted() || count > stored {
            bail!("`indptr` must rise from 0 to at most {stored}");
        }
        cols.truncate(count);
        check_range(&cols, width)?;
        let mut rows = zeroed_vec(count)?;
        for (span, row) in offsets.windows(2).zip(0..=u32::MAX) {
            rows[span[0] as usize..span[1] as usize].fill(row);
        }
        Ok((rows, cols))
    }
}

/// The row and the column of the nth entry, and the place of its value. `None` leaves it out.
type Locate<'a> = &'a dyn Fn(usize) -> Option<(usize, usize, usize)>;

/// Up to `count` entries with the values of `data`.
fn gather(data: &Entries, count: usize, locate: Locate) -> Result<Entries> {
    let mut all = data.derive(Layout::Coordinates, count)?;
    for (row, col, place) in (0..count).filter_map(locate) {
        all.push_position(row as u32, col as u32);
        all.push(data.values.get(place))?;
    }
    Ok(all)
}

/// Keeps one of the booleans at each position, which is true if any is.
fn without_repeats(data: &Entries, limit: Limit) -> Result<Entries> {
    let (count, mut order) = (data.len(), Vec::<((u32, u32), bool, u32)>::new());
    let each = 4 * size_of::<u32>() + data.layout.entry_bytes(data.dtype);
    limit.admit(&[(count as u64, each)])?;
    grow(&mut order, count, count)?;
    for (at, place) in data.positions().zip(0..) {
        let is_false = data.values.get(place as usize).whole() == Some(0);
        order.push((at, is_false, place));
    }
    order.sort_unstable();
    order.dedup_by_key(|(at, ..)| *at);
    gather(data, order.len(), &|nth| {
        let ((row, col), _, place) = order[nth];
        Some((row as usize, col as usize, place as usize))
    })
}

fn check_range(indices: &[u32], len: usize) -> Result<()> {
    match indices.iter().max().filter(|&&index| index as usize >= len) {
        Some(index) => bail!("the index {index} is outside an axis of length {len}"),
        None => Ok(()),
    }
}
