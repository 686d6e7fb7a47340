//! NumPy's `.npy`: a magic string, a Python dictionary that describes one array, and its bytes.

use std::io::{Read, Write};

use tilewise_core::{DType, Element, Shape};

use super::array::{Array, write_values};
use super::error::{ErrorKind, Result, fault, quote};
use super::matrix::Order;
use super::scalar::Scalar;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads its header so that the data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// The header of a plain numeric array takes a few hundred bytes at most.
const LONGEST_HEADER: u32 = 1 << 20;

/// The dictionary at the start of the file.
pub(super) struct Header {
    /// The byte order and the type, such as `<f8`.
    descr: String,
    order: Order,
    shape: Vec<usize>,
}

impl Header {
    /// Reads up to the first byte of the data.
    pub(super) fn read(input: &mut dyn Read) -> Result<Self> {
        let mut start = Vec::new();
        input.take(8).read_to_end(&mut start)?;
        let length_bytes = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([major, minor]) => {
                return Err(fault!(
                    Unsupported,
                    ".npy version {major}.{minor} is not supported"
                ));
            }
            Some(_) => return Err(fault!(CutShort, "it ends in its header")),
            None if start.starts_with(b"\x80") => return Err(ErrorKind::Pickled.into()),
            None => {
                return Err(fault!(
                    Malformed,
                    "not an .npy file; it starts with {}",
                    quote(&start)
                ));
            }
        };
        let mut length = [0; 4];
        input.read_exact(&mut length[..length_bytes])?;
        let length = u32::from_le_bytes(length);
        if length > LONGEST_HEADER {
            return Err(fault!(
                Malformed,
                "the header claims to be {length} bytes long"
            ));
        }
        let mut text = vec![0; length as usize];
        input.read_exact(&mut text)?;
        Self::parse(&String::from_utf8_lossy(&text))
    }

    fn parse(text: &str) -> Result<Self> {
        let field = |key| {
            let quoted = [format!("'{key}'"), format!("\"{key}\"")];
            let after = quoted.iter().find_map(|key| text.split_once(key))?.1;
            Some(after.trim_start().strip_prefix(':')?.trim_start())
        };
        let invalid = |key| fault!(Malformed, "the header has no valid `{key}`");
        let descr = field("descr").ok_or_else(|| invalid("descr"))?;
        if descr.starts_with('[') {
            return Err(fault!(
                Unsupported,
                "the array has named fields; save one of them"
            ));
        }
        let descr = between(descr, '\'', '\'').or_else(|| between(descr, '"', '"'));
        let order = match field("fortran_order") {
            Some(text) if text.starts_with("True") => Order::ColumnMajor,
            Some(text) if text.starts_with("False") => Order::RowMajor,
            _ => return Err(invalid("fortran_order")),
        };
        let shape = field("shape").and_then(|text| {
            let lengths = between(text, '(', ')')?.trim_end().split_terminator(',');
            // Python 2 wrote long integers with an L.
            lengths
                .map(|length| length.trim().trim_end_matches('L').parse().ok())
                .collect()
        });
        Ok(Self {
            descr: descr.ok_or_else(|| invalid("descr"))?.to_owned(),
            order,
            shape: shape.ok_or_else(|| invalid("shape"))?,
        })
    }

    /// The array, if it is one of numbers.
    pub(super) fn into_array(self) -> Result<Array> {
        let Self {
            descr,
            order,
            shape,
        } = self;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let scalar = Scalar::find(|scalar| scalar.npy == Some(code)).ok_or_else(|| match code {
            _ if code.starts_with('O') => ErrorKind::Pickled.into(),
            "V2" => fault!(
                Unsupported,
                ".npy cannot mark values as bfloat16; use .safetensors"
            ),
            _ => fault!(
                Unsupported,
                "the dtype {} is not supported",
                quote(descr.as_bytes())
            ),
        })?;
        let is_big_endian =
            descr.starts_with('>') || (cfg!(target_endian = "big") && !descr.starts_with('<'));
        Ok(Array {
            scalar,
            is_big_endian,
            order,
            shape: Shape::new(shape)?,
        })
    }
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.strip_prefix(open)?.split_once(close)?.0)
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
pub(super) fn write<T: Element>(
    output: &mut dyn Write,
    shape: &[usize],
    values: &[T],
) -> Result<()> {
    match Scalar::of(T::DTYPE) {
        Some(
            scalar @ Scalar {
                npy: Some(code), ..
            },
        ) => {
            write_header(output, code, shape)?;
            Ok(write_values(output, scalar, bytemuck::cast_slice(values))?)
        }
        _ => write_as_f32(output, shape, values),
    }
}

/// Writes a whole file of 16-bit floats, widened.
pub(super) fn write_as_f32<T: Element>(
    output: &mut dyn Write,
    shape: &[usize],
    values: &[T],
) -> Result<()> {
    debug_assert!(matches!(T::DTYPE, DType::F16 | DType::BF16));
    write_header(output, "f4", shape)?;
    write_each(output, values, |value| {
        (value.to_c64().re as f32).to_le_bytes()
    })
}

/// Writes the bytes that `encode` gives for each of `values`.
pub(super) fn write_each<T: Copy, const N: usize>(
    output: &mut dyn Write,
    values: &[T],
    encode: impl Fn(T) -> [u8; N],
) -> Result<()> {
    for chunk in values.chunks(8192) {
        let bytes: Vec<_> = chunk.iter().map(|&value| encode(value)).collect();
        output.write_all(bytes.as_flattened())?;
    }
    Ok(())
}
