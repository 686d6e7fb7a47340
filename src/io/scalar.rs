//! The numeric types of binary files.

use safetensors::Dtype;
use tilewise_core::{DType, bf16, c64, f16};

use super::number::Number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
    /// An 8-bit float with this many bits of fraction.
    Byte(u32, Specials),
    /// An 8-bit exponent alone.
    PowerOfTwo,
    Complex,
}

/// What an 8-bit float gives up for values that are not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    /// Its greatest exponent, as in IEEE 754.
    Exponent,
    /// Its greatest magnitude, for NaN.
    Magnitude,
    /// Its negative zero, for NaN. The bias is then one higher.
    NegativeZero,
}

/// A type that a binary file can store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scalar {
    class: Class,
    pub(super) size: usize,
    /// As NumPy and PyTorch print it.
    pub(super) name: &'static str,
    /// The code in an `.npy` header, without the byte order.
    pub(super) npy: Option<&'static str>,
    pub(super) safetensors: Option<Dtype>,
    /// The element type with the same bits.
    pub(super) element: Option<DType>,
}

#[rustfmt::skip]
const SCALARS: [Scalar; 20] = {
    use {Class::*, Dtype::*, Specials::*};
    const fn row(class: Class, size: usize, name: &'static str, npy: Option<&'static str>, safetensors: Option<Dtype>, element: Option<DType>) -> Scalar {
        Scalar { class, size, name, npy, safetensors, element }
    }
    [
        row(Bool,                  1,  "bool",            Some("b1"),  Some(BOOL),        None),
        row(Signed,                1,  "int8",            Some("i1"),  Some(I8),          Some(DType::I8)),
        row(Signed,                2,  "int16",           Some("i2"),  Some(I16),         None),
        row(Signed,                4,  "int32",           Some("i4"),  Some(I32),         Some(DType::I32)),
        row(Signed,                8,  "int64",           Some("i8"),  Some(I64),         Some(DType::I64)),
        row(Unsigned,              1,  "uint8",           Some("u1"),  Some(U8),          None),
        row(Unsigned,              2,  "uint16",          Some("u2"),  Some(U16),         None),
        row(Unsigned,              4,  "uint32",          Some("u4"),  Some(U32),         None),
        row(Unsigned,              8,  "uint64",          Some("u8"),  Some(U64),         None),
        row(Byte(3, Magnitude),    1,  "float8_e4m3fn",   None,        Some(F8_E4M3),     None),
        row(Byte(2, Exponent),     1,  "float8_e5m2",     None,        Some(F8_E5M2),     None),
        row(Byte(3, NegativeZero), 1,  "float8_e4m3fnuz", None,        Some(F8_E4M3FNUZ), None),
        row(Byte(2, NegativeZero), 1,  "float8_e5m2fnuz", None,        Some(F8_E5M2FNUZ), None),
        row(PowerOfTwo,            1,  "float8_e8m0fnu",  None,        Some(F8_E8M0),     None),
        row(Float,                 2,  "float16",         Some("f2"),  Some(F16),         Some(DType::F16)),
        row(BrainFloat,            2,  "bfloat16",        None,        Some(BF16),        Some(DType::BF16)),
        row(Float,                 4,  "float32",         Some("f4"),  Some(F32),         Some(DType::F32)),
        row(Float,                 8,  "float64",         Some("f8"),  Some(F64),         Some(DType::F64)),
        row(Complex,               8,  "complex64",       Some("c8"),  Some(C64),         Some(DType::C32)),
        row(Complex,               16, "complex128",      Some("c16"), None,              Some(DType::C64)),
    ]
};

impl Scalar {
    pub(super) fn find(wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        SCALARS.into_iter().find(wanted)
    }

    pub(super) fn of(dtype: DType) -> Self {
        Self::find(|scalar| scalar.element == Some(dtype))
            .expect("the table has every element type")
    }

    pub(super) fn is_bool(self) -> bool {
        self.class == Class::Bool
    }

    pub(super) fn is_integer(self) -> bool {
        matches!(self.class, Class::Bool | Class::Signed | Class::Unsigned)
    }

    /// The element type to read into when the caller has no preference.
    pub(super) fn dtype(self) -> DType {
        match self.class {
            Class::Byte(..) => DType::F16,
            Class::PowerOfTwo => DType::BF16,
            _ => self.element.unwrap_or(DType::F64),
        }
    }

    /// Turns values of one byte order into the other.
    pub(super) fn swap_bytes(self, bytes: &mut [u8]) {
        let part = self.size >> u8::from(self.class == Class::Complex);
        bytes.chunks_exact_mut(part).for_each(<[u8]>::reverse);
    }

    /// Appends the values in `bytes`, which are in this machine's byte order.
    pub(super) fn decode(self, bytes: &[u8], numbers: &mut Vec<Number>) {
        fn each<S: bytemuck::Pod>(bytes: &[u8], to: &mut Vec<Number>, widen: impl Fn(S) -> Number) {
            let stored = bytes
                .chunks_exact(size_of::<S>())
                .map(bytemuck::pod_read_unaligned);
            to.extend(stored.map(widen));
        }
        fn integer(value: impl Into<i128>) -> Number {
            Number::Integer(value.into())
        }
        fn real(value: impl Into<f64>) -> Number {
            Number::Real(value.into())
        }
        fn complex<S: Into<f64>>([re, im]: [S; 2]) -> Number {
            Number::Complex(c64::new(re.into(), im.into()))
        }
        match (self.class, self.size) {
            (Class::Bool, _) => each(bytes, numbers, |byte: u8| integer(byte != 0)),
            (Class::Signed, 1) => each::<i8>(bytes, numbers, integer),
            (Class::Signed, 2) => each::<i16>(bytes, numbers, integer),
            (Class::Signed, 4) => each::<i32>(bytes, numbers, integer),
            (Class::Signed, _) => each::<i64>(bytes, numbers, integer),
            (Class::Unsigned, 1) => each::<u8>(bytes, numbers, integer),
            (Class::Unsigned, 2) => each::<u16>(bytes, numbers, integer),
            (Class::Unsigned, 4) => each::<u32>(bytes, numbers, integer),
            (Class::Unsigned, _) => each::<u64>(bytes, numbers, integer),
            (Class::Byte(fraction, specials), _) => {
                let values: [_; 256] =
                    std::array::from_fn(|byte| byte_float(byte as u8, fraction, specials));
                each(bytes, numbers, |byte: u8| real(values[usize::from(byte)]));
            }
            (Class::PowerOfTwo, _) => each(bytes, numbers, |byte: u8| match byte {
                u8::MAX => real(f64::NAN),
                _ => real(2_f64.powi(i32::from(byte) - 127)),
            }),
            (Class::BrainFloat, _) => each::<bf16>(bytes, numbers, real),
            (Class::Float, 2) => each::<f16>(bytes, numbers, real),
            (Class::Float, 4) => each::<f32>(bytes, numbers, real),
            (Class::Float, _) => each::<f64>(bytes, numbers, real),
            (Class::Complex, 8) => each(bytes, numbers, complex::<f32>),
            (Class::Complex, _) => each(bytes, numbers, complex::<f64>),
        }
    }
}

/// The value of a sign bit, an exponent and `bits` bits of fraction.
fn byte_float(byte: u8, bits: u32, specials: Specials) -> f64 {
    let (exponent, fraction) = (i32::from(byte & 0x7F) >> bits, byte % (1 << bits));
    let bias = (0x3F >> bits) + i32::from(specials == Specials::NegativeZero);
    let magnitude = match specials {
        Specials::Exponent if exponent == 0x7F >> bits && fraction == 0 => f64::INFINITY,
        Specials::Exponent if exponent == 0x7F >> bits => f64::NAN,
        Specials::Magnitude if byte & 0x7F == 0x7F => f64::NAN,
        Specials::NegativeZero if byte == 0x80 => f64::NAN,
        _ => {
            let significand = u8::from(exponent > 0) << bits | fraction;
            f64::from(significand) * 2_f64.powi(exponent.max(1) - bias - bits as i32)
        }
    };
    if byte < 0x80 { magnitude } else { -magnitude }
}
