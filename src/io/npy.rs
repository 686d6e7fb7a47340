//! NumPy's `.npy`: a magic string, a Python dictionary that describes one array, and its bytes.

use std::io::{self, Read, Write};

use npyz::{NpyHeader, WriteOptions, WriterBuilder};
use tilewise_core::{Element, Shape};

use super::array::{Array, write_values};
use super::error::{ErrorKind, Result, quote};
use super::matrix::Order;
use super::memory::Limit;
use super::scalar::Scalar;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The header of a plain numeric array takes a few hundred bytes at most.
const LONGEST_HEADER: u32 = 1 << 20;

/// Reads up to the first byte of the data.
pub(super) fn read_header(input: &mut dyn Read, limit: Limit) -> Result<NpyHeader> {
    let mut start = Vec::new();
    input.take(8).read_to_end(&mut start)?;
    let length_bytes = match start.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some(_) => 4,
        None if start.starts_with(b"\x80") => return Err(ErrorKind::Pickled.into()),
        None => bail!(
            Malformed,
            "not an .npy file; it starts with {}",
            quote(&start)
        ),
    };
    let mut length = [0; 4];
    input.read_exact(&mut length[..length_bytes])?;
    start.extend(&length[..length_bytes]);
    let length = u32::from_le_bytes(length);
    ensure!(
        length <= LONGEST_HEADER,
        Malformed,
        "the header claims to be {length} bytes long"
    );
    let mut text = vec![0; length as usize];
    input.read_exact(&mut text)?;
    screen(&mut text, limit)?;
    NpyHeader::from_reader(start.chain(&text[..])).map_err(|error| {
        // The rest of a syntax error is a drawing of where it lies.
        let cause = error.to_string();
        let cause = cause.split([':', '\n']).next().unwrap_or_default();
        fault!(Malformed, "the header is not valid: {cause}")
    })
}

/// Keeps from `npyz` what it cannot take: nested brackets, on which its time is exponential, a
/// shape whose volume overflows, and the L that Python 2 wrote after a long integer.
fn screen(text: &mut [u8], limit: Limit) -> Result<()> {
    ensure!(
        !text.contains(&b'['),
        Unsupported,
        "the array has named fields; save one of them"
    );
    let invalid = || fault!(Malformed, "the header has no valid `shape`");
    let mut parts = text.split_mut(|byte| b"{()".contains(byte));
    let shape = parts.nth(2).ok_or_else(invalid)?;
    shape
        .iter_mut()
        .filter(|byte| **byte == b'L')
        .for_each(|byte| *byte = b' ');
    let shape = str::from_utf8(shape).ok().filter(|_| parts.count() == 1);
    let mut volume = 1_u64;
    for length in shape.ok_or_else(invalid)?.trim().split_terminator(',') {
        let length: u64 = length.trim().parse().map_err(|_| invalid())?;
        volume = volume.saturating_mul(length.max(1));
    }
    if volume == u64::MAX {
        limit.admit(&[(volume, 1)])?;
    }
    Ok(())
}

/// The array that `header` describes, if it is one of numbers.
pub(super) fn array(header: &NpyHeader) -> Result<Array> {
    let descr = header.dtype().descr();
    let descr = descr.trim_matches('\'');
    let scalar = match (Scalar::find(|scalar| scalar.npy == descr.get(1..)), descr) {
        (Some(scalar), _) => scalar,
        _ if header.uses_pickled_array() => return Err(ErrorKind::Pickled.into()),
        (_, "<V2" | "|V2") => bail!(
            Unsupported,
            ".npy cannot mark values as bfloat16; use .safetensors"
        ),
        _ => bail!(Unsupported, "the dtype `{descr}` is not supported"),
    };
    let length = |&length: &u64| usize::try_from(length).unwrap_or(usize::MAX);
    Ok(Array {
        scalar,
        is_big_endian: descr.starts_with('>'),
        order: match header.order() {
            npyz::Order::C => Order::RowMajor,
            npyz::Order::Fortran => Order::ColumnMajor,
        },
        shape: Shape::new(header.shape().iter().map(length).collect::<Vec<_>>())?,
    })
}

/// Writes the header of a row-major, little-endian array with the type `code`.
pub(super) fn write_header(output: &mut dyn Write, code: &str, shape: &[usize]) -> Result<()> {
    let descr = format!("<{code}").parse().map_err(io::Error::other)?;
    let shape: Vec<_> = shape.iter().map(|&length| length as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(descr));
    options.shape(&shape).writer(output).write_header_only()?;
    Ok(())
}

/// Writes a whole file. NumPy has no bf16, so that is widened to f32.
pub(super) fn write<T: Element>(
    output: &mut dyn Write,
    shape: &[usize],
    values: &[T],
) -> Result<()> {
    let scalar = Scalar::of(T::DTYPE);
    let Some(code) = scalar.npy else {
        return write_as::<f32>(output, shape, &mut values.iter().map(|value| value.cast()));
    };
    write_header(output, code, shape)?;
    Ok(write_values(output, scalar, bytemuck::cast_slice(values))?)
}

/// Writes a whole file of values that are made on the way.
pub(super) fn write_as<T: Element>(
    output: &mut dyn Write,
    shape: &[usize],
    values: &mut dyn Iterator<Item = T>,
) -> Result<()> {
    let scalar = Scalar::of(T::DTYPE);
    write_header(output, scalar.npy.unwrap_or_default(), shape)?;
    loop {
        let chunk: Vec<T> = values.take(8192).collect();
        if chunk.is_empty() {
            return Ok(());
        }
        write_values(output, scalar, bytemuck::cast_slice(&chunk))?;
    }
}
