//! What happens to a product's sums on their way into the output.

mod activation;
mod channels;
mod requantization;

pub use activation::Activation;
pub use channels::Channels;
pub use requantization::{FixedScale, Requantization};

use crate::{DType, Element, Error, Result, Scalar};

/// Everything in `C = requantize(activation(alpha · A·B + beta · C + bias))` but the product.
///
/// `A` is the accumulator type. The default overwrites C with the plain product; with `beta = 0`,
/// C is never read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epilogue<'a, A> {
    alpha: A,
    beta: A,
    bias: Option<Channels<'a, A>>,
    activation: Activation,
    zero_points: [A; 2],
    requantization: Option<Requantization<'a>>,
}

impl<A: Scalar> Default for Epilogue<'_, A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, A: Scalar> Epilogue<'a, A> {
    /// `C = A·B`.
    pub const fn new() -> Self {
        Self {
            alpha: A::ONE,
            beta: A::ZERO,
            bias: None,
            activation: Activation::Identity,
            zero_points: [A::ZERO; 2],
            requantization: None,
        }
    }

    /// Scales the product.
    #[must_use]
    pub const fn with_alpha(self, alpha: A) -> Self {
        Self { alpha, ..self }
    }

    /// Scales the output's old values and adds them.
    #[must_use]
    pub const fn with_beta(self, beta: A) -> Self {
        Self { beta, ..self }
    }

    /// Adds a bias.
    #[must_use]
    pub const fn with_bias(self, bias: Channels<'a, A>) -> Self {
        Self {
            bias: Some(bias),
            ..self
        }
    }

    /// Applies an activation after the bias.
    #[must_use]
    pub const fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The factor on the product.
    pub const fn alpha(&self) -> A {
        self.alpha
    }

    /// The factor on the output's old values.
    pub const fn beta(&self) -> A {
        self.beta
    }

    /// The bias, if there is one.
    pub const fn bias(&self) -> Option<Channels<'a, A>> {
        self.bias
    }

    /// The activation.
    pub const fn activation(&self) -> Activation {
        self.activation
    }

    /// What kernels subtract from each element of A and of B before multiplying.
    #[inline(always)]
    pub fn zero_points(&self) -> [A; 2] {
        // Only integer sums can have any; saying so lets float kernels drop the subtraction.
        if A::DTYPE.is_integer() {
            self.zero_points
        } else {
            [A::ZERO; 2]
        }
    }

    /// The requantisation, if there is one.
    pub const fn requantization(&self) -> Option<Requantization<'a>> {
        self.requantization
    }

    /// Whether this is no more than `C = alpha · A·B + beta · C`.
    #[inline]
    pub fn is_linear(&self) -> bool {
        self.bias.is_none()
            && self.activation == Activation::Identity
            && self.requantization.is_none()
            && self.zero_points() == [A::ZERO; 2]
    }

    /// The epilogue of the transposed product, `Cᵀ = Bᵀ·Aᵀ`.
    #[must_use]
    #[inline]
    pub fn transposed(self) -> Self {
        Self {
            bias: self.bias.map(Channels::transposed),
            zero_points: [self.zero_points[1], self.zero_points[0]],
            requantization: self.requantization.map(|old| Requantization {
                scales: old.scales.transposed(),
                ..old
            }),
            ..self
        }
    }

    /// Checks that this epilogue suits an output of the given size.
    ///
    /// # Errors
    ///
    /// If the bias or the scales have another length, or the activation is not defined for `A`.
    #[inline]
    pub fn check(&self, rows: usize, columns: usize) -> Result<()> {
        let (activation, dtype) = (self.activation, A::DTYPE);
        let defined = match activation {
            Activation::Identity => true,
            Activation::Relu => !dtype.is_complex(),
            Activation::Gelu => matches!(dtype, DType::F32 | DType::F64),
        };
        if !defined {
            return Err(Error::Activation { activation, dtype });
        }
        if let Some(bias) = &self.bias {
            bias.check("bias", rows, columns)?;
        }
        match &self.requantization {
            Some(requantization) => requantization.scales.check("requantisation", rows, columns),
            None => Ok(()),
        }
    }

    /// Writes the element at (`row`, `column`) from its sum of products.
    ///
    /// # Panics
    ///
    /// If the position is outside the size that [`check`](Self::check) accepts.
    #[inline(always)]
    pub fn write<O: Element<Acc = A>>(&self, out: &mut O, sum: A, row: usize, column: usize) {
        let mut value = [self.scale(sum, out)];
        self.finish_row(&mut value, row, column);
        *out = O::narrow(value[0]);
    }

    /// Writes consecutive elements of a row, starting at `column`, from their sums, which it
    /// uses as scratch. Each step is a loop of its own, so that it vectorises.
    ///
    /// # Panics
    ///
    /// If the elements are outside the size that [`check`](Self::check) accepts.
    #[inline(always)]
    pub fn write_row<O>(&self, out: &mut [O], sums: &mut [A], row: usize, column: usize)
    where
        O: Element<Acc = A>,
    {
        for (sum, out) in sums.iter_mut().zip(&*out) {
            *sum = self.scale(*sum, out);
        }
        self.finish_row(sums, row, column);
        for (out, &sum) in out.iter_mut().zip(&*sums) {
            *out = O::narrow(sum);
        }
    }

    /// Applies the steps after `alpha` and `beta` (bias, activation, requantisation), in place,
    /// to consecutive elements of a row.
    ///
    /// # Panics
    ///
    /// If the elements are outside the size that [`check`](Self::check) accepts.
    #[inline(always)]
    pub fn finish_row(&self, values: &mut [A], row: usize, column: usize) {
        match self.bias {
            None => {}
            Some(Channels::PerColumn(bias)) => {
                let bias = &bias[column..][..values.len()];
                for (value, &bias) in values.iter_mut().zip(bias) {
                    *value = value.plus(bias);
                }
            }
            Some(bias) => {
                let bias = bias.at(row, column);
                for value in &mut *values {
                    *value = value.plus(bias);
                }
            }
        }
        match self.activation {
            Activation::Identity => {}
            Activation::Relu => {
                for value in &mut *values {
                    *value = value.relu();
                }
            }
            Activation::Gelu => {
                for value in &mut *values {
                    *value = value.gelu();
                }
            }
        }
        if let (DType::I32, Some(requantization)) = (A::DTYPE, &self.requantization) {
            for (offset, value) in bytemuck::cast_slice_mut(values).iter_mut().enumerate() {
                *value = requantization.apply(*value, row, column + offset);
            }
        }
    }

    /// `alpha · sum + beta · old`. Factors of one are skipped: a complex multiplication by one
    /// would turn an infinite part into NaN.
    #[inline(always)]
    fn scale<O: Element<Acc = A>>(&self, sum: A, old: &O) -> A {
        let by = |factor: A, value: A| {
            if A::DTYPE.is_complex() && factor == A::ONE {
                value
            } else {
                factor.times(value)
            }
        };
        if self.beta == A::ZERO {
            by(self.alpha, sum)
        } else {
            by(self.alpha, sum).plus(by(self.beta, old.widen()))
        }
    }
}

impl<'a> Epilogue<'a, i32> {
    /// Multiplies `A − a` by `B − b`. Entries absent from a sparse operand still contribute nothing.
    #[must_use]
    pub const fn with_zero_points(self, a: i8, b: i8) -> Self {
        Self {
            zero_points: [a as i32, b as i32],
            ..self
        }
    }

    /// Requantises the result, after the activation.
    #[must_use]
    pub const fn with_requantization(self, requantization: Requantization<'a>) -> Self {
        Self {
            requantization: Some(requantization),
            ..self
        }
    }
}
