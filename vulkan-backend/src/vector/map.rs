//! Operations that overwrite `y` element by element. `x` is broadcast to its shape.

use tilewise_core::{DType, Element, Layout};

use super::coefficient::Factor;
use super::{Coefficient, Pair};
use crate::runtime::{Block, Work};
use crate::shader::{self, Address, Arguments};
use crate::tensor::RawView;
use crate::{Device, Result, TensorViewExpand, TensorViewExpandMut};

/// Numbered as in `map.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Fill,
    Cast,
    Scale,
    ScaleX,
    Axpby,
    Multiply,
    Divide,
}

macro_rules! arithmetic {
    ($($(#[$doc:meta])* $name:ident: $operation:ident, $alpha:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name<'y, 'x, T: Element>(
            &self,
            y: impl Into<TensorViewExpandMut<'y, T>>,
            x: impl Into<TensorViewExpand<'x, T>>,
        ) -> Result<()> {
            let factors = [Factor::new($alpha), Factor::ONE];
            self.map(Operation::$operation, y.into().raw(), x.into().raw(), factors)
        }
    )*};
}

/// Element-wise operations. Each fails if `x` does not broadcast to the shape of `y`, an operand is
/// on another device, or the device has no kernels for the type.
#[allow(
    clippy::missing_errors_doc,
    reason = "the block's documentation covers them"
)]
impl Device {
    /// `y = value`.
    pub fn fill<'y, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        value: T,
    ) -> Result<()> {
        let y = y.into();
        self.map(
            Operation::Fill,
            y.raw(),
            y.raw(),
            [Factor::new(value.to_f64()), Factor::ONE],
        )
    }

    /// `y = x`, rounded to the nearest value of another float type.
    pub fn cast<'y, 'x, T: Element, U: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, U>>,
        x: impl Into<TensorViewExpand<'x, T>>,
    ) -> Result<()> {
        self.map(
            Operation::Cast,
            y.into().raw(),
            x.into().raw(),
            [Factor::ONE; 2],
        )
    }

    /// `y = alpha · y`.
    pub fn scale<'y, 's, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        alpha: impl Into<Coefficient<'s, T::Acc>>,
    ) -> Result<()> {
        let y = y.into();
        self.map(
            Operation::Scale,
            y.raw(),
            y.raw(),
            [Factor::ONE, alpha.into().factor],
        )
    }

    /// `y = alpha · x + y`.
    pub fn axpy<'y, 'x, 's, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        alpha: impl Into<Coefficient<'s, T::Acc>>,
        x: impl Into<TensorViewExpand<'x, T>>,
    ) -> Result<()> {
        self.map(
            Operation::Axpby,
            y.into().raw(),
            x.into().raw(),
            [alpha.into().factor, Factor::ONE],
        )
    }

    /// `y = alpha · x + beta · y`. With `beta = 0`, the old values of `y` do not matter.
    pub fn axpby<'y, 'x, 's, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        alpha: impl Into<Coefficient<'s, T::Acc>>,
        x: impl Into<TensorViewExpand<'x, T>>,
        beta: impl Into<Coefficient<'s, T::Acc>>,
    ) -> Result<()> {
        let factors = [alpha.into().factor, beta.into().factor];
        let operation = if factors[1].is_zero() {
            Operation::ScaleX
        } else {
            Operation::Axpby
        };
        self.map(operation, y.into().raw(), x.into().raw(), factors)
    }

    arithmetic! {
        /// `y = y + x`.
        add: Axpby, 1.0;
        /// `y = y − x`.
        sub: Axpby, -1.0;
        /// `y = y · x`, element by element.
        mul: Multiply, 1.0;
        /// `y = y / x`, element by element.
        div: Divide, 1.0;
    }

    fn map(
        &self,
        operation: Operation,
        y: RawView<'_>,
        x: RawView<'_>,
        factors: [Factor<'_>; 2],
    ) -> Result<()> {
        let mut work = self.work();
        work.map(operation, y, x, factors)?;
        work.queue()
    }
}

impl Work<'_> {
    /// Scratch memory that holds `count` copies of `value`.
    pub(crate) fn filled_scratch(
        &mut self,
        count: usize,
        dtype: DType,
        value: f64,
    ) -> Result<Address> {
        let block = Block::array(self.device(), count, dtype.size())?;
        let view = RawView::new(&block, Layout::packed([count])?, dtype);
        self.map(Operation::Fill, view, view, [Factor::new(value); 2])
            .map(|()| view.origin())
    }

    fn map(
        &mut self,
        operation: Operation,
        y: RawView<'_>,
        mut x: RawView<'_>,
        [alpha, beta]: [Factor<'_>; 2],
    ) -> Result<()> {
        x.layout = x.layout.broadcast(y.shape())?;
        let scalars = [alpha.addresses(self)?, beta.addresses(self)?];
        let present = scalars
            .as_flattened()
            .iter()
            .rfold(0, |bits, scalar| bits << 1 | usize::from(scalar.0 != 0));
        self.barrier();
        for pair in Pair::cover(self, [y, x])? {
            let arguments = Arguments::new()
                .addresses(pair.operands.map(|operand| operand.address))
                .addresses(scalars.into_iter().flatten())
                .reals(pair.real(), [alpha.value, beta.value])
                .strides(pair.strides())
                .counts(pair.size);
            let kernel = pair
                .kernel(&shader::TENSOR_MAP, operation as usize)?
                .with([present]);
            self.launch_beside(&kernel, pair.batch * pair.groups(), arguments)?;
        }
        Ok(())
    }
}
