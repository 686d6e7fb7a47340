//! NumPy's `.npy`: a magic string, a Python dictionary that describes one array, and its bytes.
//!
//! The crates that read the dictionary do so with `pest`, which needs a C compiler to build.

use std::io::{Read, Write};

use tilewise_core::{Element, Shape};

use super::array::Array;
use super::entries::{Layout, volume};
use super::error::{Result, quote};
use super::scalar::{Packed, Scalar};
use super::source::Source;
use super::summary::Opened;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads its header so that the data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// The header of a plain numeric array takes a few hundred bytes at most.
const LONGEST_HEADER: u32 = 1 << 20;
const PICKLED: &str =
    "the array is pickled, and unpickling can run any code; save it with a numeric dtype";

pub(super) fn open(mut file: Source) -> Result<Opened> {
    let (array, limit) = (array(&read_header(&mut file)?)?, file.limit);
    let summary = array.summary();
    Ok((
        summary,
        Box::new(move |dtype| array.read(&mut file, dtype, limit)),
    ))
}

/// Reads up to the first byte of the data, and returns the dictionary.
pub(super) fn read_header(input: &mut dyn Read) -> Result<String> {
    let mut start = Vec::new();
    input.take(8).read_to_end(&mut start)?;
    let length_bytes = match start.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([major @ (0 | 4..), _]) => bail!(".npy version {major} is not known"),
        Some(_) => 4,
        None if start.starts_with(b"\x80") => bail!("{PICKLED}"),
        None => bail!("not an .npy file; it starts with {}", quote(&start)),
    };
    let mut length = [0; 4];
    input.read_exact(&mut length[..length_bytes])?;
    let length = u32::from_le_bytes(length);
    if length > LONGEST_HEADER {
        bail!("the header claims to be {length} bytes long");
    }
    let mut text = vec![0; length as usize];
    input.read_exact(&mut text)?;
    Ok(String::from_utf8_lossy(&text).replace('"', "'"))
}

/// The array that `header` describes, if it is one of numbers.
pub(super) fn array(header: &str) -> Result<Array> {
    let field = |key| {
        let after = header.split_once(&format!("'{key}'"))?.1;
        Some(after.trim_start().strip_prefix(':')?.trim_start())
    };
    let between = |key, open, close| Some(field(key)?.strip_prefix(open)?.split_once(close)?.0);
    let invalid = |key| fault!("the header has no valid `{key}`");
    if field("descr").is_some_and(|descr| descr.starts_with('[')) {
        bail!("the array has named fields; save one of them");
    }
    let descr = between("descr", '\'', '\'').ok_or_else(|| invalid("descr"))?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let scalar = Scalar::find(|scalar| scalar.npy == Some(code)).ok_or_else(|| match code {
        _ if code.starts_with('O') => fault!("{PICKLED}"),
        "V2" => fault!(".npy has no bfloat16; use .safetensors"),
        _ => fault!("the dtype {} is not supported", quote(descr.as_bytes())),
    })?;
    let layout = match field("fortran_order") {
        Some(text) if text.starts_with("True") => Layout::ColumnMajor,
        Some(text) if text.starts_with("False") => Layout::RowMajor,
        _ => return Err(invalid("fortran_order")),
    };
    let lengths = between("shape", '(', ')').ok_or_else(|| invalid("shape"))?;
    // Python 2 wrote an L after a long integer.
    let length = |text: &str| text.trim().trim_end_matches('L').parse().ok();
    let shape: Option<Vec<_>> = lengths.trim().split_terminator(',').map(length).collect();
    Ok(Array {
        scalar,
        is_big_endian: descr.starts_with('>'),
        layout,
        shape: Shape::new(shape.ok_or_else(|| invalid("shape"))?)?,
    })
}

/// Writes the header of a row-major, little-endian array with the type `code`.
pub(super) fn write_header(output: &mut dyn Write, code: &str, shape: &[usize]) -> Result<()> {
    let lengths: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let text = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({lengths})}}");
    let prefix = MAGIC.len() + 4;
    let length = (prefix + text.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    output.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    Ok(writeln!(output, "{text:width$}", width = length - 1)?)
}

/// Writes a whole file. NumPy has no bf16, so that is widened to f32.
pub(super) fn write(output: &mut dyn Write, shape: &[usize], values: Packed) -> Result<()> {
    let Some(code) = values.scalar.npy else {
        return write_as_f32(output, shape, values);
    };
    write_header(output, code, shape)?;
    Ok(values.write_little_endian(output)?)
}

pub(super) fn write_as_f32(output: &mut dyn Write, shape: &[usize], values: Packed) -> Result<()> {
    write_each(output, shape, &|nth| values.get(nth).nearest().re as f32)
}

/// Writes a whole file of the values that `get` makes.
pub(super) fn write_each<T: Element>(
    output: &mut dyn Write,
    shape: &[usize],
    get: &dyn Fn(usize) -> T,
) -> Result<()> {
    write_header(output, Scalar::of(T::DTYPE).npy.unwrap_or_default(), shape)?;
    let mut values = (0..volume(shape) as usize).map(get);
    while values.len() > 0 {
        let chunk: Vec<T> = values.by_ref().take(8192).collect();
        Packed::new(&chunk).write_little_endian(output)?;
    }
    Ok(())
}
