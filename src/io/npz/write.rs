//! Writing archives as `numpy.savez` and `scipy.sparse.save_npz` do.

use std::io::Write;

use tilewise_core::DType;
use tilewise_sparse::Format;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::Npz;
use crate::io::archive::Archive;
use crate::io::atomic::Output;
use crate::io::entries::volume;
use crate::io::error::Result;
use crate::io::npy;
use crate::io::stored::{Pattern, Stored};

/// How hard the parts of a sparse array are compressed.
const PARTS_LEVEL: Option<i64> = Some(3);

type Zip<'a, 'b> = ZipWriter<&'a mut Output<'b>>;

/// Writes the dense array `name`, or the parts of a sparse one. The files of `old` that are no
/// arrays stay, and so do its other arrays if the new one `joins` them.
pub(in crate::io) fn write(
    output: &mut Output,
    name: &str,
    matrix: &Stored,
    old: Option<Npz>,
    joins: bool,
) -> Result<()> {
    let mut zip = ZipWriter::new(output);
    if let Some(mut old) = old {
        let names = old.names();
        if joins && names == [""] {
            bail!("the file is one sparse matrix, and takes no further array");
        }
        let is_part = old.has(name) && !names.iter().any(|it| it == name);
        if joins && (is_part || old.prefix(name).is_some()) {
            bail!("`{name}` is a sparse matrix, or a part of one; choose another name");
        }
        let stays = |file: &str| {
            file.strip_suffix(".npy")
                .is_none_or(|it| joins && it != name)
        };
        zip.set_raw_comment(old.zip.comment().into())?;
        for index in 0..old.zip.len() {
            let file = old.zip.by_index_raw(index)?;
            if file.name().map_or(true, |name| stays(&name)) {
                zip.raw_copy_file(file)?;
            }
        }
    }
    match matrix.pattern {
        Pattern::Dense => npy::write(start(&mut zip, name, None)?, &matrix.shape, matrix.values)?,
        _ => write_parts(&mut zip, matrix)?,
    }
    Ok(zip.finish().map(drop)?)
}

fn write_parts(zip: &mut Zip, matrix: &Stored) -> Result<()> {
    let (shape, values) = (matrix.shape, matrix.values);
    let (rank, count) = (shape.rank(), values.numbers().len());
    let indices = |zip: &mut Zip, name, indices: &[u32]| {
        integers(zip, name, &[indices.len()], &|nth| indices[nth].into())
    };
    let (format, data_shape) = match matrix.pattern {
        Pattern::Compressed(format, offsets, lanes, (height, width)) => {
            indices(zip, "indptr", offsets).and_then(|()| indices(zip, "indices", lanes))?;
            let axes = if format == Format::Bsr { 3 } else { 1 };
            (format, [lanes.len(), height, width][..axes].to_vec())
        }
        Pattern::Coo(rows, cols) if rank == 2 => {
            indices(zip, "row", rows).and_then(|()| indices(zip, "col", cols))?;
            (Format::Coo, vec![count])
        }
        Pattern::Coo(rows, cols) => {
            let index = |axis, entry: usize| match shape.get(axis + 1..rank - 1) {
                Some(later) => (u64::from(rows[entry]) / volume(later) % shape[axis] as u64) as i64,
                None => cols[entry].into(),
            };
            let index = |nth| index(nth / count, nth % count);
            integers(zip, "coords", &[rank, count], &index)?;
            (Format::Coo, vec![count])
        }
        Pattern::Dia(offsets) => {
            integers(zip, "offsets", &[offsets.len()], &|nth| offsets[nth])?;
            (Format::Dia, vec![offsets.len(), shape[1]])
        }
        Pattern::Dense => unreachable!("a dense array has no parts"),
    };
    integers(zip, "shape", &[rank], &|axis| shape[axis] as i64)?;
    for (name, code, value) in [("format", "S3", format.name()), ("_is_array", "b1", "\x01")] {
        let output = start(zip, name, PARTS_LEVEL)?;
        npy::write_header(output, code, &[])?;
        output.write_all(value.as_bytes())?;
    }
    let data = start(zip, "data", PARTS_LEVEL)?;
    match values.scalar.dtype {
        // SciPy's sparse arrays cannot hold half precision.
        DType::F16 => npy::write_as_f32(data, &data_shape, values),
        _ => npy::write(data, &data_shape, values),
    }
}

/// SciPy's indices are signed, and 32 bits wide where that is enough.
fn integers(zip: &mut Zip, name: &str, shape: &[usize], get: &dyn Fn(usize) -> i64) -> Result<()> {
    let output = start(zip, name, PARTS_LEVEL)?;
    match (0..volume(shape) as usize).all(|nth| i32::try_from(get(nth)).is_ok()) {
        true => npy::write_each(output, shape, &|nth| get(nth) as i32),
        false => npy::write_each(output, shape, get),
    }
}

/// Starts the array `name`, compressed if there is a `level`.
fn start<'a>(zip: &'a mut Zip, name: &str, level: Option<i64>) -> Result<&'a mut dyn Write> {
    let method = level.map_or(CompressionMethod::Stored, |_| CompressionMethod::Deflated);
    let options = SimpleFileOptions::default().compression_method(method);
    let options = options.compression_level(level).large_file(true);
    zip.start_file(format!("{name}.npy"), options)?;
    Ok(zip)
}
