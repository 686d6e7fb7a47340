//! The element-wise functions, reductions and normalisations that every backend computes alike.

use core::fmt;

use crate::{DType, Error, Result, Shape};

/// A function that is applied element by element to one, two or three inputs.
///
/// The inputs and the output have one element type, and the arithmetic is done in its accumulator
/// type. A comparison gives one where it holds and zero elsewhere; only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Map {
    /// `|a|`. For a complex `a`, the result is complex with a zero imaginary part.
    Abs,
    /// `√a`, for real floats.
    Sqrt,
    /// `eᵃ`, for real floats.
    Exp,
    /// The complex conjugate of `a`; a real number is its own.
    Conj,
    /// `a + b`.
    Add,
    /// `a − b`.
    Sub,
    /// `a · b`.
    Mul,
    /// `a / b`. An integer quotient rounds toward zero.
    Div,
    /// The smaller of `a` and `b`, or NaN if either is NaN.
    Min,
    /// The larger of `a` and `b`, or NaN if either is NaN.
    Max,
    /// `a < b`.
    Less,
    /// `a ≤ b`.
    LessOrEqual,
    /// `a = b`.
    Equal,
    /// `a ≠ b`.
    NotEqual,
    /// `b` where `a` is not zero, and `c` where it is.
    Select,
    /// `a / (1 + e⁻ᵃ)`, for real floats.
    Silu,
    /// `a/2 · (1 + tanh(√(2/π) · (a + 0.044715·a³)))`, the usual approximation of GELU, for real floats.
    GeluTanh,
}

impl Map {
    /// Every function.
    pub const ALL: &[Self] = &[
        Self::Abs,
        Self::Sqrt,
        Self::Exp,
        Self::Conj,
        Self::Add,
        Self::Sub,
        Self::Mul,
        Self::Div,
        Self::Min,
        Self::Max,
        Self::Less,
        Self::LessOrEqual,
        Self::Equal,
        Self::NotEqual,
        Self::Select,
        Self::Silu,
        Self::GeluTanh,
    ];

    /// The name in lower case, such as `"less_or_equal"`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Abs => "abs",
            Self::Sqrt => "sqrt",
            Self::Exp => "exp",
            Self::Conj => "conj",
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Min => "min",
            Self::Max => "max",
            Self::Less => "less",
            Self::LessOrEqual => "less_or_equal",
            Self::Equal => "equal",
            Self::NotEqual => "not_equal",
            Self::Select => "select",
            Self::Silu => "silu",
            Self::GeluTanh => "gelu_tanh",
        }
    }

    /// How many inputs it takes.
    pub const fn inputs(self) -> usize {
        match self {
            Self::Abs | Self::Sqrt | Self::Exp | Self::Conj | Self::Silu | Self::GeluTanh => 1,
            Self::Select => 3,
            _ => 2,
        }
    }

    /// Checks that the function is defined for this many inputs of this type.
    ///
    /// # Errors
    ///
    /// If the function takes another number of inputs, needs a real float and `dtype` is not one,
    /// or would have to order complex numbers.
    pub const fn check(self, inputs: usize, dtype: DType) -> Result<()> {
        let operation = self.name();
        if inputs != self.inputs() {
            return Err(Error::InputCount {
                operation,
                expected: self.inputs(),
                found: inputs,
            });
        }
        let is_defined = match self {
            Self::Sqrt | Self::Exp | Self::Silu | Self::GeluTanh => {
                !dtype.is_complex() && !dtype.is_integer()
            }
            Self::Min | Self::Max | Self::Less | Self::LessOrEqual => !dtype.is_complex(),
            _ => true,
        };
        if is_defined {
            Ok(())
        } else {
            Err(Error::Undefined { operation, dtype })
        }
    }
}

impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A way to fold the elements along an axis into one, which has their accumulator type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum, which is zero if there are no elements.
    Sum,
    /// The smallest element, or NaN if one is NaN.
    Min,
    /// The largest element, or NaN if one is NaN.
    Max,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Self] = &[Self::Sum, Self::Min, Self::Max];

    /// The name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// Checks that the reduction is defined along an axis of `length` elements of this type.
    ///
    /// # Errors
    ///
    /// If a minimum or maximum would have no element, or complex ones.
    pub const fn check(self, length: usize, dtype: DType) -> Result<()> {
        let operation = self.name();
        match self {
            Self::Sum => Ok(()),
            _ if dtype.is_complex() => Err(Error::Undefined { operation, dtype }),
            _ if length == 0 => Err(Error::EmptyAxis { operation }),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A function of each row of real floats, where a row runs along the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Normalization {
    /// `eˣ / Σ eˣ`.
    Softmax,
    /// `Softmax` of the columns that a row may see, and zero in the others. The last row of a matrix
    /// sees them all, and each row before it sees one fewer.
    CausalSoftmax,
    /// `(x − mean) / √(variance + ε)`.
    Layer,
    /// `x / √(mean of x² + ε)`.
    Rms,
}

impl Normalization {
    /// Every normalisation.
    pub const ALL: &[Self] = &[Self::Softmax, Self::CausalSoftmax, Self::Layer, Self::Rms];

    /// The name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::CausalSoftmax => "causal_softmax",
            Self::Layer => "layer_norm",
            Self::Rms => "rms_norm",
        }
    }

    /// The rows and columns of each matrix in a tensor of this shape. A vector is one row.
    ///
    /// # Errors
    ///
    /// If the tensor has no axis or does not hold real floats, or a row would see no column.
    pub fn matrix_size(self, shape: Shape, dtype: DType) -> Result<[usize; 2]> {
        if dtype.is_complex() || dtype.is_integer() {
            let operation = self.name();
            return Err(Error::Undefined { operation, dtype });
        }
        let [rows, columns] = match *shape {
            [] => return Err(Error::NoSuchAxis { axis: 0, rank: 0 }),
            [columns] => [columns.min(1), columns],
            [.., rows, columns] => [rows, columns],
        };
        match self == Self::CausalSoftmax && rows > columns {
            true => Err(Error::CausalShape { rows, columns }),
            false => Ok([rows, columns]),
        }
    }
}

impl fmt::Display for Normalization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
