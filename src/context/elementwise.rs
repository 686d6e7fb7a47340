//! Vector operations, element-wise functions and reductions.

use tilewise_core::{Map, Reduction};
use tilewise_sparse::dispatch::{Array, DispatchError, Number, Operand};

use super::Context;
use crate::Result;

/// A factor of a vector operation: a number, or a number times a tensor of one element.
///
/// A tensor stays on its device, so a solver can scale by the result of [`Context::dot`] without
/// waiting for it. A number converts with `into`.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    number: Number,
    tensor: Option<&'a dyn Operand>,
}

impl<T: Into<Number>> From<T> for Factor<'_> {
    fn from(number: T) -> Self {
        Self {
            number: number.into(),
            tensor: None,
        }
    }
}

impl<'a> Factor<'a> {
    /// The one element of `tensor`.
    pub fn of(tensor: &'a dyn Operand) -> Self {
        Self {
            number: Number::ONE,
            tensor: Some(tensor),
        }
    }
}

impl std::ops::Neg for Factor<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            number: -self.number,
            ..self
        }
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($input:ident),*) = $function:ident $(, $into:ident)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, $($input: &dyn Operand),*) -> Result<Array> {
            self.map(Map::$function, &[$($input),*])
        }

        $(
            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") into a dense `c`, to whose shape the operands broadcast.")]
            pub fn $into(&self, c: &mut dyn Operand, a: &dyn Operand, b: &dyn Operand) -> Result<()> {
                self.map_into(c, Map::$function, &[a, b])
            }
        )?
    )*};
}

/// Vector operations, element-wise functions and reductions. Each fails if its operands do not fit
/// one another in shape or type, an integer result does not fit its type, or memory runs out.
#[expect(
    clippy::missing_errors_doc,
    reason = "the block's documentation says it once"
)]
impl Context {
    /// `x = alpha·x`, for every stored element.
    pub fn scale<'a>(&self, x: &mut dyn Operand, alpha: impl Into<Factor<'a>>) -> Result<()> {
        let alpha = alpha.into();
        self.call(|op| &op.scale, (x as _, alpha.number, alpha.tensor))
    }

    /// `y = alpha·x + y`.
    pub fn axpy<'a>(
        &self,
        y: &mut dyn Operand,
        alpha: impl Into<Factor<'a>>,
        x: &dyn Operand,
    ) -> Result<()> {
        self.axpby(y, alpha, x, Number::ONE)
    }

    /// `y = alpha·x + beta·y`.
    pub fn axpby<'a>(
        &self,
        y: &mut dyn Operand,
        alpha: impl Into<Factor<'a>>,
        x: &dyn Operand,
        beta: impl Into<Factor<'a>>,
    ) -> Result<()> {
        let (alpha, beta) = (alpha.into(), beta.into());
        self.call(
            |op| &op.axpby,
            (
                y as _,
                x,
                alpha.number,
                beta.number,
                alpha.tensor,
                beta.tensor,
            ),
        )
    }

    /// Applies `function` to each element of dense `inputs` of one type, which broadcast to one
    /// another. The methods below name its usual cases.
    pub fn map(&self, function: Map, inputs: &[&dyn Operand]) -> Result<Array> {
        let (a, b, c) = spread(function, inputs)?;
        self.call(|op| &op.map, (function, a, b, c))
    }

    /// [`map`](Self::map) into a dense `out`, to whose shape the inputs broadcast.
    pub fn map_into(
        &self,
        out: &mut dyn Operand,
        function: Map,
        inputs: &[&dyn Operand],
    ) -> Result<()> {
        let (a, b, c) = spread(function, inputs)?;
        self.call(|op| &op.map_into, (out as _, function, a, b, c))
    }

    functions! {
        /// `a + b`, for two dense operands or two sparse ones.
        add(a, b) = Add, add_into;
        /// `a − b`, for two dense operands or two sparse ones.
        sub(a, b) = Sub, sub_into;
        /// The element-wise product of two dense operands or two sparse ones.
        mul(a, b) = Mul, mul_into;
        /// The element-wise quotient.
        div(a, b) = Div, div_into;
        /// The magnitude of each element.
        abs(x) = Abs;
        /// The square root of each element.
        sqrt(x) = Sqrt;
        /// The exponential of each element.
        exp(x) = Exp;
        /// `x / (1 + e⁻ˣ)` of each element.
        silu(x) = Silu;
        /// GELU of each element, by the approximation with tanh that GPT-2 uses.
        gelu_tanh(x) = GeluTanh;
        /// The smaller of each pair of elements.
        min(a, b) = Min;
        /// The larger of each pair of elements.
        max(a, b) = Max;
        /// One where `a < b`, and zero elsewhere.
        less(a, b) = Less;
        /// One where `a ≤ b`, and zero elsewhere.
        less_or_equal(a, b) = LessOrEqual;
        /// One where `a = b`, and zero elsewhere.
        equal(a, b) = Equal;
        /// One where `a ≠ b`, and zero elsewhere.
        not_equal(a, b) = NotEqual;
        /// `a` where `condition` is not zero, and `b` where it is.
        select(condition, a, b) = Select;
    }

    /// One where `a > b`, and zero elsewhere.
    pub fn greater(&self, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
        self.less(b, a)
    }

    /// One where `a ≥ b`, and zero elsewhere.
    pub fn greater_or_equal(&self, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
        self.less_or_equal(b, a)
    }

    /// A dense or sparse matrix with each row multiplied by its element of `factors`.
    pub fn scale_rows(&self, x: &dyn Operand, factors: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.scale_along, (x, 0, factors))
    }

    /// A dense or sparse matrix with each column multiplied by its element of `factors`.
    pub fn scale_columns(&self, x: &dyn Operand, factors: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.scale_along, (x, 1, factors))
    }

    /// `Σ conj(x)·y`, as a tensor of rank 0 on the operands' device. [`item`](Self::item) reads it.
    pub fn dot(&self, x: &dyn Operand, y: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.dot, (x, y))
    }

    /// `√Σ |x|²`, as a tensor of rank 0 on the device of `x`.
    pub fn norm(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.norm, (x,))
    }

    /// `Σ x`, as a tensor of rank 0 on the device of `x`.
    pub fn sum(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.sum, (x,))
    }

    /// The sums along an axis of a dense or sparse operand, in the accumulator type and without
    /// that axis. So axis 1 gives the sum of each row of a matrix.
    pub fn sum_along(&self, x: &dyn Operand, axis: usize) -> Result<Array> {
        self.reduce(Reduction::Sum, x, axis)
    }

    /// Like [`sum_along`](Self::sum_along), for the minima of a dense operand.
    pub fn min_along(&self, x: &dyn Operand, axis: usize) -> Result<Array> {
        self.reduce(Reduction::Min, x, axis)
    }

    /// Like [`sum_along`](Self::sum_along), for the maxima of a dense operand.
    pub fn max_along(&self, x: &dyn Operand, axis: usize) -> Result<Array> {
        self.reduce(Reduction::Max, x, axis)
    }

    fn reduce(&self, reduction: Reduction, x: &dyn Operand, axis: usize) -> Result<Array> {
        let axis =
            i64::try_from(axis).map_err(|_| DispatchError::wrong_operand("an axis", axis))?;
        self.call(|op| &op.reduce, (reduction, x, axis))
    }
}

type Inputs<'a> = (
    &'a dyn Operand,
    Option<&'a dyn Operand>,
    Option<&'a dyn Operand>,
);

/// The inputs as the operator takes them.
fn spread<'a>(function: Map, inputs: &[&'a dyn Operand]) -> Result<Inputs<'a>> {
    let (expected, found) = (function.inputs(), inputs.len());
    if expected != found {
        let operation = function.name();
        return Err(tilewise_core::Error::InputCount {
            operation,
            expected,
            found,
        }
        .into());
    }
    Ok((inputs[0], inputs.get(1).copied(), inputs.get(2).copied()))
}
