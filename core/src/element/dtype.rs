//! Element types as run-time values.

use core::fmt;
use core::str::FromStr;

/// Names an [`Element`](crate::Element) type at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE half precision.
    F16,
    /// The upper 16 bits of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// A complex pair of `f32`.
    C32,
    /// A complex pair of `f64`.
    C64,
    /// A signed byte.
    I8,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
}

impl DType {
    /// Every element type.
    pub const ALL: &[Self] = &[
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::C32,
        Self::C64,
        Self::I8,
        Self::I32,
        Self::I64,
    ];

    /// The Rust name, such as `"f32"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::C32 => "c32",
            Self::C64 => "c64",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::I64 => "i64",
        }
    }

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::C32 | Self::I64 => 8,
            Self::C64 => 16,
        }
    }

    /// The type in which products of this type are summed.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            Self::I8 => Self::I32,
            other => other,
        }
    }

    /// Whether values have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// Whether values are whole numbers.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I32 | Self::I64)
    }

    /// The gap between 1 and the next larger value, or 0 for integers, whose arithmetic is exact.
    pub const fn epsilon(self) -> f64 {
        match self {
            Self::F16 => 1.0 / 1024.0,
            Self::BF16 => 1.0 / 128.0,
            Self::F32 | Self::C32 => f32::EPSILON as f64,
            Self::F64 | Self::C64 => f64::EPSILON,
            Self::I8 | Self::I32 | Self::I64 => 0.0,
        }
    }

    /// The narrowest type that holds every value of both types exactly. No type does so for `i64`
    /// and a float type, so that pair gives `f64` or `c64`, which hold integers exactly up to 2⁵³.
    pub fn promote(self, other: Self) -> Self {
        use DType::{BF16, C32, C64, F16, F32, F64, I8, I32, I64};
        match (self.min(other), self.max(other)) {
            (a, b) if a == b => a,
            (a, I8) => a,
            (I8 | I32, wider) => wider,
            (C32 | C64, I32 | I64) | (F64, C32) => C64,
            (_, I32 | I64) => F64,
            (F16, BF16) => F32,
            (_, wider) => wider,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The text does not name a [`DType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of f16, bf16, f32, f64, c32, c64, i8, i32 and i64")]
#[non_exhaustive]
pub struct ParseDTypeError;

impl FromStr for DType {
    type Err = ParseDTypeError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = Self::ALL.iter().copied();
        all.find(|dtype| dtype.name() == name)
            .ok_or(ParseDTypeError)
    }
}

/// Evaluates an expression with a type name bound to the element type that a [`DType`] names.
///
/// ```
/// use tilewise_core::{DType, with_dtype};
///
/// assert_eq!(with_dtype!(DType::C32, T => size_of::<T>()), 8);
/// ```
#[macro_export]
macro_rules! with_dtype {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_dtype!(@arms $dtype, $T, $body,
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64,
            C32 $crate::c32, C64 $crate::c64, I8 i8, I32 i32, I64 i64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => unreachable!("this macro is defined beside `DType` and lists all of its variants"),
        }
    };
}
