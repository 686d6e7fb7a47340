//! The epilogue as the CPU's kernels apply it.

use super::{Activation, Channels, EpilogueBase, Requantization};
use crate::{DType, Element, Result, Scalar};

/// An [`EpilogueBase`] for sums of the type `A`, whose bias is in host memory.
pub type Epilogue<'a, A> = EpilogueBase<'a, A, Channels<'a, A>>;

impl<'a, A: Scalar> Epilogue<'a, A> {
    /// Adds a bias.
    #[must_use]
    pub const fn with_bias(self, bias: Channels<'a, A>) -> Self {
        self.replacing_bias(Some(bias))
    }

    /// What kernels subtract from each element of A and of B before multiplying.
    #[inline(always)]
    pub fn zero_points(&self) -> [A; 2] {
        // Only `i32` sums can have zero points. Returning constant zeros for the other types lets
        // the compiler remove the subtraction from their kernels.
        match A::DTYPE {
            DType::I32 => bytemuck::cast(self.zero_points.map(i32::from)),
            _ => [A::ZERO; 2],
        }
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
    /// If the bias or the scales have another length, or a step is not defined for `A`.
    #[inline]
    pub fn check(&self, rows: usize, columns: usize) -> Result<()> {
        self.check_sums(A::DTYPE)?;
        if let Some(bias) = &self.bias {
            bias.check("bias", rows, columns)?;
        }
        match &self.requantization {
            Some(requantization) => requantization.check(rows, columns),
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

    /// What [`write`](Self::write) would make of an integer sum and the output's `old` value if
    /// nothing wrapped. Arithmetic saturates at the ends of `i128`, so a result that is too large
    /// for an `i64` stays too large, and keeps its sign.
    ///
    /// # Panics
    ///
    /// If the position is outside the size that [`check`](Self::check) accepts.
    #[inline]
    pub fn exactly(&self, sum: i128, old: i64, row: usize, column: usize) -> i128 {
        let wide = |value: A| i128::from(value.to_i64());
        let bias = self.bias.map_or(0, |bias| wide(bias.at(row, column)));
        let addends = wide(self.beta) * i128::from(old) + bias;
        let value = sum.saturating_mul(wide(self.alpha)).saturating_add(addends);
        let value = match self.activation {
            Activation::Relu => value.max(0),
            Activation::Identity | Activation::Gelu => value,
        };
        match &self.requantization {
            Some(requantization) => requantization.apply_wide(value, row, column),
            None => value,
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
