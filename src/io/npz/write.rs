//! Writing archives as `numpy.savez` and `scipy.sparse.save_npz` do.

use std::io::{Seek, Write};
use std::path::Path;

use tilewise_core::{DType, Element, Shape};
use tilewise_sparse::{SparseTensor, SparseView};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::scipy::FORMATS;
use super::{Archive, member};
use crate::io::error::{Result, fault};
use crate::io::npy;
use crate::io::source::Source;

/// Writes one uncompressed array, after all the others of the archive at `keep`.
pub(in crate::io) fn write_dense<T: Element>(
    output: impl Write + Seek,
    name: &str,
    shape: Shape,
    values: &[T],
    keep: Option<&Path>,
) -> Result<()> {
    let mut archive = Output::new(output, CompressionMethod::Stored);
    if let Some(path) = keep {
        archive.copy_others(path, name)?;
    }
    npy::write(archive.start(name)?, &shape, values)?;
    archive.finish()
}

/// Writes the compressed parts of a sparse array.
pub(in crate::io) fn write_sparse<T: Element>(
    output: impl Write + Seek,
    matrix: SparseView<T>,
) -> Result<()> {
    let format = matrix.format();
    let known = FORMATS.iter().find(|&&(_, known)| known == format);
    let (name, _) = known.ok_or_else(|| fault!(Unsupported, "SciPy has no {format} format"))?;
    let (rows, cols) = matrix.shape();

    let mut archive = Output::new(output, CompressionMethod::Deflated);
    archive.scalar("format", "S3", name.as_bytes())?;
    archive.scalar("_is_array", "b1", &[1])?;
    archive.integers("shape", &[rows as i64, cols as i64])?;
    let mut data_shape = vec![matrix.values().len()];
    match matrix {
        SparseView::Csr(csr) => archive.compressed(csr.offsets(), csr.indices())?,
        SparseView::Csc(csc) => archive.compressed(csc.offsets(), csc.indices())?,
        SparseView::Bsr(bsr) => {
            archive.compressed(bsr.offsets(), bsr.indices())?;
            data_shape = vec![bsr.indices().len(), bsr.block().0, bsr.block().1];
        }
        SparseView::Coo(coo) => {
            archive.integers("row", coo.row_indices())?;
            archive.integers("col", coo.column_indices())?;
        }
        SparseView::Dia(dia) => {
            archive.integers("offsets", dia.offsets())?;
            data_shape = vec![dia.offsets().len(), cols];
        }
        _ => unreachable!("`FORMATS` lists only the formats above"),
    }
    // SciPy's sparse arrays cannot hold half precision.
    let write = if T::DTYPE == DType::F16 {
        npy::write_as_f32
    } else {
        npy::write
    };
    write(archive.start("data")?, &data_shape, matrix.values())?;
    archive.finish()
}

struct Output<W: Write + Seek> {
    zip: ZipWriter<W>,
    options: SimpleFileOptions,
}

impl<W: Write + Seek> Output<W> {
    fn new(output: W, method: CompressionMethod) -> Self {
        let level = (method == CompressionMethod::Deflated).then_some(3);
        let options = SimpleFileOptions::default().compression_method(method);
        Self {
            zip: ZipWriter::new(output),
            options: options.compression_level(level).large_file(true),
        }
    }

    fn copy_others(&mut self, path: &Path, name: &str) -> Result<()> {
        let mut old = Archive::new(Source::open(path, None)?)?;
        if old.is_sparse_matrix() {
            return Err(fault!(
                Unsupported,
                "the file is one sparse matrix, and takes no further array"
            ));
        }
        let replaced = old.zip.index_for_name(&member(name));
        for index in (0..old.zip.len()).filter(|&index| Some(index) != replaced) {
            self.zip.raw_copy_file(old.zip.by_index_raw(index)?)?;
        }
        Ok(())
    }

    fn start(&mut self, name: &str) -> Result<&mut dyn Write> {
        self.zip.start_file(member(name), self.options)?;
        Ok(&mut self.zip)
    }

    fn scalar(&mut self, name: &str, code: &str, bytes: &[u8]) -> Result<()> {
        let output = self.start(name)?;
        npy::write_header(output, code, &[])?;
        Ok(output.write_all(bytes)?)
    }

    /// SciPy's indices are signed, and 32 bits wide where that is enough.
    fn integers<I: Copy + Into<i64>>(&mut self, name: &str, values: &[I]) -> Result<()> {
        let output = self.start(name)?;
        if values
            .iter()
            .all(|&value| i32::try_from(value.into()).is_ok())
        {
            npy::write_header(output, "i4", &[values.len()])?;
            npy::write_each(output, values, |value| (value.into() as i32).to_le_bytes())
        } else {
            npy::write_header(output, "i8", &[values.len()])?;
            npy::write_each(output, values, |value| value.into().to_le_bytes())
        }
    }

    fn compressed(&mut self, offsets: &[u32], indices: &[u32]) -> Result<()> {
        self.integers("indptr", offsets)?;
        self.integers("indices", indices)
    }

    fn finish(self) -> Result<()> {
        self.zip.finish()?;
        Ok(())
    }
}
