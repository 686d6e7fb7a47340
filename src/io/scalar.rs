//! The numeric types of binary files.

use tilewise_core::{DType, bf16, c64, f16};

use super::number::Number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
    Complex,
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
    pub(super) safetensors: Option<&'static str>,
    /// The element type with the same bits.
    pub(super) element: Option<DType>,
}

#[rustfmt::skip]
const SCALARS: [Scalar; 15] = {
    use Class::*;
    [
        Scalar::new(Bool,       1,  "bool",       Some("b1"),  Some("BOOL"), None),
        Scalar::new(Signed,     1,  "int8",       Some("i1"),  Some("I8"),   Some(DType::I8)),
        Scalar::new(Signed,     2,  "int16",      Some("i2"),  Some("I16"),  None),
        Scalar::new(Signed,     4,  "int32",      Some("i4"),  Some("I32"),  Some(DType::I32)),
        Scalar::new(Signed,     8,  "int64",      Some("i8"),  Some("I64"),  None),
        Scalar::new(Unsigned,   1,  "uint8",      Some("u1"),  Some("U8"),   None),
        Scalar::new(Unsigned,   2,  "uint16",     Some("u2"),  Some("U16"),  None),
        Scalar::new(Unsigned,   4,  "uint32",     Some("u4"),  Some("U32"),  None),
        Scalar::new(Unsigned,   8,  "uint64",     Some("u8"),  Some("U64"),  None),
        Scalar::new(Float,      2,  "float16",    Some("f2"),  Some("F16"),  Some(DType::F16)),
        Scalar::new(BrainFloat, 2,  "bfloat16",   None,        Some("BF16"), Some(DType::BF16)),
        Scalar::new(Float,      4,  "float32",    Some("f4"),  Some("F32"),  Some(DType::F32)),
        Scalar::new(Float,      8,  "float64",    Some("f8"),  Some("F64"),  Some(DType::F64)),
        Scalar::new(Complex,    8,  "complex64",  Some("c8"),  Some("C64"),  Some(DType::C32)),
        Scalar::new(Complex,    16, "complex128", Some("c16"), None,         Some(DType::C64)),
    ]
};

impl Scalar {
    const fn new(
        class: Class,
        size: usize,
        name: &'static str,
        npy: Option<&'static str>,
        safetensors: Option<&'static str>,
        element: Option<DType>,
    ) -> Self {
        Self {
            class,
            size,
            name,
            npy,
            safetensors,
            element,
        }
    }

    pub(super) fn find(wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        SCALARS.into_iter().find(wanted)
    }

    pub(super) fn of(dtype: DType) -> Option<Self> {
        Self::find(|scalar| scalar.element == Some(dtype))
    }

    /// The element type to read into when the caller has no preference.
    pub(super) fn dtype(self) -> DType {
        self.element.unwrap_or(DType::F64)
    }

    /// Turns values of one byte order into the other.
    pub(super) fn swap_bytes(self, bytes: &mut [u8]) {
        let part = if self.class == Class::Complex {
            self.size / 2
        } else {
            self.size
        };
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
            (Class::BrainFloat, _) => each::<bf16>(bytes, numbers, real),
            (Class::Float, 2) => each::<f16>(bytes, numbers, real),
            (Class::Float, 4) => each::<f32>(bytes, numbers, real),
            (Class::Float, _) => each::<f64>(bytes, numbers, real),
            (Class::Complex, 8) => each(bytes, numbers, complex::<f32>),
            (Class::Complex, _) => each(bytes, numbers, complex::<f64>),
        }
    }
}
