//! Factors that need not leave the device.

use std::marker::PhantomData;
use std::ops::Neg;

use tilewise_core::{Map, Scalar, Shape, c64};

use super::Function;
use crate::runtime::Work;
use crate::shader::Address;
use crate::tensor::{RawTensor, RawView};
use crate::{DeviceTensor, Error, Result, TensorViewExpand};

/// A factor in a vector operation: a number, which may be multiplied by one scalar on the device
/// and divided by another.
///
/// Numbers and one-element tensors convert to it. A conjugate-gradient step's `r·r / p·Ap` is
/// `Coefficient::ratio(&rr, &pap)`.
#[derive(Clone, Copy, Debug)]
pub struct Coefficient<'a, A> {
    pub(super) factor: Factor<'a>,
    scalar: PhantomData<A>,
}

/// A [`Coefficient`] without its type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Factor<'a> {
    pub(super) value: c64,
    times: Option<RawView<'a>>,
    over: Option<RawView<'a>>,
}

impl<'a> Factor<'a> {
    pub(crate) const ONE: Self = Self::new(c64::ONE);

    pub(crate) const fn new(value: c64) -> Self {
        Self {
            value,
            times: None,
            over: None,
        }
    }

    /// This number times the one element of `scalar`, if there is one.
    pub(crate) fn times(self, scalar: Option<RawView<'a>>) -> Self {
        Self {
            times: scalar,
            ..self
        }
    }

    pub(super) fn is_zero(&self) -> bool {
        self.value == c64::ZERO && self.times.is_none() && self.over.is_none()
    }

    /// The addresses of the numerator and the denominator, or null for one that is absent.
    pub(super) fn addresses(&self, work: &mut Work<'_>) -> Result<[Address; 2]> {
        let mut address = |scalar: Option<RawView<'_>>| {
            scalar.map_or(Ok(Address(0)), |scalar| scalar_address(scalar, work))
        };
        Ok([address(self.times)?, address(self.over)?])
    }

    /// The address of one scalar that stands for both, or null if there are none. `complex.comp` has
    /// no room for more, so a quotient or a conjugate is computed first.
    pub(super) fn single_address(&self, work: &mut Work<'_>) -> Result<Address> {
        let [times, _] = self.addresses(work)?;
        let Some(scalar) = self.over.or(self.times.filter(|x| x.is_conjugated)) else {
            return Ok(times);
        };
        let bare = |x: RawView<'a>| x.layout.reshaped([]).map(|layout| x.with_layout(layout));
        let result = RawTensor::packed(work.device(), &[], scalar.dtype)?;
        let result = result.view();
        match self.times {
            Some(times) => work.map(result, Function::Cast, &[bare(times)?]),
            None => work.map(result, Function::Fill(c64::ONE), &[]),
        }?;
        if let Some(over) = self.over {
            work.map(result, Function::Map(Map::Div), &[result, bare(over)?])?;
        }
        result.address(work)
    }
}

/// Where the one element of `scalar` is.
pub(super) fn scalar_address(scalar: RawView<'_>, work: &mut Work<'_>) -> Result<Address> {
    if scalar.layout.len() != 1 {
        Error::check_shape(Shape::default(), scalar.shape())?;
    }
    scalar.address(work)
}

impl<'a, A: Scalar> Coefficient<'a, A> {
    /// The quotient of two one-element tensors, as they are when the operation runs.
    pub fn ratio(
        numerator: impl Into<TensorViewExpand<'a, A>>,
        denominator: impl Into<TensorViewExpand<'a, A>>,
    ) -> Self {
        Self::from(numerator.into()).over(denominator)
    }

    /// The reciprocal of a one-element tensor.
    pub fn reciprocal(denominator: impl Into<TensorViewExpand<'a, A>>) -> Self {
        Self::from(A::ONE).over(denominator)
    }

    /// This factor times a number.
    #[must_use]
    pub fn times(mut self, number: A) -> Self {
        self.factor.value *= number.to_c64();
        self
    }

    fn over(mut self, denominator: impl Into<TensorViewExpand<'a, A>>) -> Self {
        self.factor.over = Some(denominator.into().into_raw());
        self
    }
}

impl<A: Scalar> From<A> for Coefficient<'_, A> {
    fn from(number: A) -> Self {
        Self {
            factor: Factor::new(number.to_c64()),
            scalar: PhantomData,
        }
    }
}

impl<'a, A: Scalar> From<TensorViewExpand<'a, A>> for Coefficient<'a, A> {
    fn from(scalar: TensorViewExpand<'a, A>) -> Self {
        Self {
            factor: Factor {
                times: Some(scalar.into_raw()),
                ..Factor::ONE
            },
            scalar: PhantomData,
        }
    }
}

impl<'a, A: Scalar> From<&'a DeviceTensor<A>> for Coefficient<'a, A> {
    fn from(scalar: &'a DeviceTensor<A>) -> Self {
        scalar.view().into()
    }
}

impl<A> Neg for Coefficient<'_, A> {
    type Output = Self;

    fn neg(mut self) -> Self {
        self.factor.value = -self.factor.value;
        self
    }
}
