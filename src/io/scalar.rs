//! The numeric types of binary files.

use std::io::{self, Write};

use bytemuck::{Pod, pod_read_unaligned};
use safetensors::Dtype;
use tilewise_core::{DType, Element, bf16, c32, c64, f16};

use super::number::Number;

/// A type that a binary file can store.
pub(super) struct Scalar {
    /// As NumPy and PyTorch print it.
    pub(super) name: &'static str,
    pub(super) size: usize,
    /// The code in an `.npy` header, without the byte order.
    pub(super) npy: Option<&'static str>,
    pub(super) safetensors: Option<Dtype>,
    /// The element type to read into when the caller has no preference.
    pub(super) dtype: DType,
    decode: Decode,
}

/// Gives the value of bytes in this machine's order.
type Decode = fn(&[u8]) -> Number;

/// The element types come first, so the first row with a `dtype` has that type's own bits.
#[rustfmt::skip]
static SCALARS: [Scalar; 20] = {
    use Dtype::*;
    const fn row(name: &'static str, size: usize, npy: Option<&'static str>, safetensors: Option<Dtype>, dtype: DType, decode: Decode) -> Scalar {
        Scalar { name, size, npy, safetensors, dtype, decode }
    }
    [
        row("int8",            1,  Some("i1"),  Some(I8),          DType::I8,   element::<i8>),
        row("int32",           4,  Some("i4"),  Some(I32),         DType::I32,  element::<i32>),
        row("int64",           8,  Some("i8"),  Some(I64),         DType::I64,  element::<i64>),
        row("float16",         2,  Some("f2"),  Some(F16),         DType::F16,  element::<f16>),
        row("bfloat16",        2,  None,        Some(BF16),        DType::BF16, element::<bf16>),
        row("float32",         4,  Some("f4"),  Some(F32),         DType::F32,  element::<f32>),
        row("float64",         8,  Some("f8"),  Some(F64),         DType::F64,  element::<f64>),
        row("complex64",       8,  Some("c8"),  Some(C64),         DType::C32,  element::<c32>),
        row("complex128",      16, Some("c16"), None,              DType::C64,  element::<c64>),
        row("bool",            1,  Some("b1"),  Some(BOOL),        DType::F64,  |it| Number::Integer((it[0] != 0).into())),
        row("int16",           2,  Some("i2"),  Some(I16),         DType::F64,  integer::<i16>),
        row("uint8",           1,  Some("u1"),  Some(U8),          DType::F64,  integer::<u8>),
        row("uint16",          2,  Some("u2"),  Some(U16),         DType::F64,  integer::<u16>),
        row("uint32",          4,  Some("u4"),  Some(U32),         DType::F64,  integer::<u32>),
        row("uint64",          8,  Some("u8"),  Some(U64),         DType::F64,  integer::<u64>),
        row("float8_e4m3fn",   1,  None,        Some(F8_E4M3),     DType::F16,  |it| byte_float(it[0], 3, 7, it[0] & 0x7F == 0x7F)),
        row("float8_e5m2",     1,  None,        Some(F8_E5M2),     DType::F16,  |it| Number::of(f16::from_bits(u16::from(it[0]) << 8))),
        row("float8_e4m3fnuz", 1,  None,        Some(F8_E4M3FNUZ), DType::F16,  |it| byte_float(it[0], 3, 8, it[0] == 0x80)),
        row("float8_e5m2fnuz", 1,  None,        Some(F8_E5M2FNUZ), DType::F16,  |it| byte_float(it[0], 2, 16, it[0] == 0x80)),
        row("float8_e8m0fnu",  1,  None,        Some(F8_E8M0),     DType::BF16, |it| byte_exponent(it[0])),
    ]
};

impl Scalar {
    pub(super) fn find(wanted: impl Fn(&&Self) -> bool) -> Option<&'static Self> {
        SCALARS.iter().find(wanted)
    }

    pub(super) fn of(dtype: DType) -> &'static Self {
        Self::find(|scalar| scalar.dtype == dtype).expect("the table has every element type")
    }

    /// The value of bytes that are all zero. Its variant tells what kind of number the type holds.
    pub(super) fn zero(&self) -> Number {
        (self.decode)(&[0; size_of::<c64>()][..self.size])
    }

    /// Turns values of one byte order into the other.
    pub(super) fn swap_bytes(&self, bytes: &mut [u8]) {
        let part = self.size >> u8::from(self.dtype.is_complex());
        bytes.chunks_exact_mut(part).for_each(<[u8]>::reverse);
    }
}

/// Values of any type, as bytes in this machine's order.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub(super) scalar: &'static Scalar,
    pub(super) bytes: &'a [u8],
}

impl<'a> Packed<'a> {
    pub(super) fn new<T: Element>(values: &'a [T]) -> Self {
        let (scalar, bytes) = (Scalar::of(T::DTYPE), bytemuck::cast_slice(values));
        Self { scalar, bytes }
    }

    pub(super) fn get(self, place: usize) -> Number {
        (self.scalar.decode)(&self.bytes[place * self.scalar.size..][..self.scalar.size])
    }

    pub(super) fn numbers(self) -> impl ExactSizeIterator<Item = Number> {
        let values = self.bytes.chunks_exact(self.scalar.size);
        values.map(self.scalar.decode)
    }

    pub(super) fn write_little_endian(self, output: &mut dyn Write) -> io::Result<()> {
        if cfg!(target_endian = "little") {
            return output.write_all(self.bytes);
        }
        self.bytes.chunks(1 << 16).try_for_each(|chunk| {
            let mut chunk = chunk.to_vec();
            self.scalar.swap_bytes(&mut chunk);
            output.write_all(&chunk)
        })
    }
}

fn element<T: Element>(bytes: &[u8]) -> Number {
    Number::of(pod_read_unaligned::<T>(bytes))
}

fn integer<I: Pod + Into<i128>>(bytes: &[u8]) -> Number {
    Number::Integer(pod_read_unaligned::<I>(bytes).into())
}

/// The value of a sign bit, an exponent with this `bias`, and `bits` bits of fraction.
fn byte_float(byte: u8, bits: u32, bias: i32, is_nan: bool) -> Number {
    // The same fields in an f32, whose fraction has 23 bits and whose bias is 127.
    let single =
        f32::from_bits(u32::from(byte & 0x80) << 24 | u32::from(byte & 0x7F) << (23 - bits));
    let value = f64::from(single) * power_of_two(127 - bias);
    Number::Real(if is_nan { f64::NAN } else { value })
}

/// The value of an 8-bit exponent with no sign and no fraction.
fn byte_exponent(byte: u8) -> Number {
    let power = power_of_two(i32::from(byte) - 127);
    Number::Real(if byte == u8::MAX { f64::NAN } else { power })
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + f64::MAX_EXP - 1) as u64) << (f64::MANTISSA_DIGITS - 1))
}
