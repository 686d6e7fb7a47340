//! Writing archives as `numpy.savez` and `scipy.sparse.save_npz` do.

use std::io::Write;

use tilewise_core::{DType, Element, Shape};
use tilewise_sparse::{SparseTensor, SparseView};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::archive::Archive;
use crate::io::atomic::Output;
use crate::io::error::Result;
use crate::io::memory::volume;
use crate::io::npy;

/// Writes one uncompressed array. The other arrays of `old` stay if `joins`.
pub(in crate::io) fn write_dense<T: Element>(
    output: &mut Output,
    name: &str,
    shape: Shape,
    values: &[T],
    old: Option<Archive>,
    joins: bool,
) -> Result<()> {
    if let Some(old) = old.as_ref().filter(|_| joins) {
        let names = old.names();
        ensure!(
            names != [""],
            Unsupported,
            "the file is one sparse matrix, and takes no further array"
        );
        let is_whole =
            old.prefix(name).is_none() && (!old.has(name) || names.iter().any(|it| it == name));
        ensure!(
            is_whole,
            Unsupported,
            "`{name}` is a sparse matrix, or a part of one; choose another name"
        );
    }
    let file = format!("{name}.npy");
    let mut members = Members::new(output, None, old, &|other| joins && other != file)?;
    npy::write(members.start(name)?, &shape, values)?;
    members.finish()
}

/// Writes the compressed parts of a sparse array of `shape`. The rows of `matrix` number all its
/// axes but the last.
pub(in crate::io) fn write_sparse<T: Element>(
    output: &mut Output,
    shape: Shape,
    matrix: SparseView<T>,
    old: Option<Archive>,
) -> Result<()> {
    let (format, count) = (matrix.format(), matrix.values().len());
    let mut members = Members::new(output, Some(3), old, &|_| false)?;
    members.scalar("format", "S3", format.name().as_bytes())?;
    members.scalar("_is_array", "b1", &[1])?;
    members.integers(
        "shape",
        &[shape.rank()],
        shape.iter().map(|&len| len as i64),
    )?;
    let mut data_shape = vec![count];
    match (matrix, shape.rank()) {
        (SparseView::Csr(csr), 1 | 2) => members.compressed(csr.offsets(), csr.indices())?,
        (SparseView::Csc(csc), 2) => members.compressed(csc.offsets(), csc.indices())?,
        (SparseView::Bsr(bsr), 2) => {
            members.compressed(bsr.offsets(), bsr.indices())?;
            data_shape = vec![bsr.indices().len(), bsr.block().0, bsr.block().1];
        }
        (SparseView::Coo(coo), 2) => {
            members.indices("row", coo.row_indices())?;
            members.indices("col", coo.column_indices())?;
        }
        (SparseView::Coo(coo), rank @ 1..) => {
            let leading = (0..rank - 1).flat_map(|axis| {
                let (step, len) = (volume(&shape[axis + 1..rank - 1]), shape[axis] as u64);
                coo.row_indices()
                    .iter()
                    .map(move |&row| (u64::from(row) / step % len) as i64)
            });
            let last = coo.column_indices().iter().map(|&col| col.into());
            members.integers("coords", &[rank, count], leading.chain(last))?;
        }
        (SparseView::Dia(dia), 2) => {
            members.integers(
                "offsets",
                &[dia.offsets().len()],
                dia.offsets().iter().copied(),
            )?;
            data_shape = vec![dia.offsets().len(), shape[1]];
        }
        (_, 2) => bail!(Unsupported, "SciPy has no {format} format"),
        _ => bail!(
            Unsupported,
            "SciPy has no {format} format for the shape {shape}"
        ),
    }
    let (data, values) = (members.start("data")?, matrix.values());
    match T::DTYPE {
        // SciPy's sparse arrays cannot hold half precision.
        DType::F16 => {
            npy::write_as::<f32>(data, &data_shape, &mut values.iter().map(|it| it.cast()))?;
        }
        _ => npy::write(data, &data_shape, values)?,
    }
    members.finish()
}

struct Members<'a, 'b> {
    zip: ZipWriter<&'a mut Output<'b>>,
    options: SimpleFileOptions,
}

impl<'a, 'b> Members<'a, 'b> {
    /// Starts with the files of `old` that are no arrays, and the arrays that `stays` names.
    fn new(
        output: &'a mut Output<'b>,
        level: Option<i64>,
        old: Option<Archive>,
        stays: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut zip = ZipWriter::new(output);
        if let Some(Archive { zip: mut old, .. }) = old {
            zip.set_raw_comment(old.comment().into())?;
            for index in 0..old.len() {
                let file = old.by_index_raw(index)?;
                if file
                    .name()
                    .map_or(true, |name| !name.ends_with(".npy") || stays(&name))
                {
                    zip.raw_copy_file(file)?;
                }
            }
        }
        let method = level.map_or(CompressionMethod::Stored, |_| CompressionMethod::Deflated);
        let options = SimpleFileOptions::default().compression_method(method);
        let options = options.compression_level(level).large_file(true);
        Ok(Self { zip, options })
    }

    fn start(&mut self, name: &str) -> Result<&mut dyn Write> {
        self.zip.start_file(format!("{name}.npy"), self.options)?;
        Ok(&mut self.zip)
    }

    fn scalar(&mut self, name: &str, code: &str, bytes: &[u8]) -> Result<()> {
        let output = self.start(name)?;
        npy::write_header(output, code, &[])?;
        Ok(output.write_all(bytes)?)
    }

    /// SciPy's indices are signed, and 32 bits wide where that is enough.
    fn integers(
        &mut self,
        name: &str,
        shape: &[usize],
        mut values: impl Iterator<Item = i64> + Clone,
    ) -> Result<()> {
        match values.clone().all(|value| i32::try_from(value).is_ok()) {
            true => npy::write_as(
                self.start(name)?,
                shape,
                &mut values.map(|value| value as i32),
            ),
            false => npy::write_as(self.start(name)?, shape, &mut values),
        }
    }

    fn indices(&mut self, name: &str, indices: &[u32]) -> Result<()> {
        self.integers(
            name,
            &[indices.len()],
            indices.iter().map(|&index| index.into()),
        )
    }

    fn compressed(&mut self, offsets: &[u32], indices: &[u32]) -> Result<()> {
        self.indices("indptr", offsets)?;
        self.indices("indices", indices)
    }

    fn finish(self) -> Result<()> {
        Ok(self.zip.finish().map(drop)?)
    }
}
