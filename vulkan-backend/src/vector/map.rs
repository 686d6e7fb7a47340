//! Element-wise operations. Each is one pass of `map.comp` or `complex.comp`, whose inputs are
//! broadcast to its output.

use tilewise_core::{DType, Element, Layout, Map, c64};

use super::coefficient::Factor;
use super::{Coefficient, INVOCATIONS, Matrices, UNROLL};
use crate::runtime::{Block, Work};
use crate::shader::{self, Address, Arguments};
use crate::tensor::{Operand, RawView};
use crate::{Device, Result, TensorViewExpand, TensorViewExpandMut};

/// What `map.comp` computes from its inputs `a` and `b`.
#[derive(Clone, Copy)]
pub(crate) enum Function<'a> {
    /// This value, from no input.
    Fill(c64),
    /// `a`, in the output's type.
    Cast,
    /// `alpha · a`.
    Scale(&'a Factor<'a>),
    /// `alpha · a + beta · b`.
    Linear([c64; 2]),
    /// The same, except that `b` does not matter if `beta` is zero.
    Axpby(&'a [Factor<'a>; 2]),
    /// A function that every backend has.
    Map(Map),
}

impl<'a> Function<'a> {
    /// The number by which the shader knows it.
    fn code(self, dtype: DType) -> Result<usize> {
        Ok(match self {
            Self::Fill(_) => 0,
            Self::Cast => 1,
            Self::Scale(_) => 2,
            Self::Linear(_) => 3,
            Self::Axpby(_) => 4,
            Self::Map(map) => match map {
                Map::Abs => 5,
                Map::Sqrt => 6,
                Map::Exp => 7,
                Map::Conj => 8,
                Map::Add => 9,
                Map::Sub => 10,
                Map::Mul => 11,
                Map::Div => 12,
                Map::Min => 13,
                Map::Max => 14,
                Map::Less => 15,
                Map::LessOrEqual => 16,
                Map::Equal => 17,
                Map::NotEqual => 18,
                Map::Select => 19,
                Map::Silu => 20,
                Map::GeluTanh => 21,
                _ => {
                    let operation = map.name();
                    return Err(tilewise_core::Error::Undefined { operation, dtype }.into());
                }
            },
        })
    }

    /// Alpha and beta.
    fn factors(self) -> [Factor<'a>; 2] {
        match self {
            Self::Fill(value) => [Factor::new(value), Factor::ONE],
            Self::Scale(alpha) => [*alpha, Factor::ONE],
            Self::Linear(numbers) => numbers.map(Factor::new),
            Self::Axpby(factors) => *factors,
            Self::Cast | Self::Map(_) => [Factor::ONE; 2],
        }
    }
}

macro_rules! in_place {
    ($($(#[$doc:meta])* $name:ident: $map:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name<'y, 'x, T: Element>(
            &self,
            y: impl Into<TensorViewExpandMut<'y, T>>,
            x: impl Into<TensorViewExpand<'x, T>>,
        ) -> Result<()> {
            let y = y.into();
            self.map_raw(y.raw(), Function::Map(Map::$map), &[y.raw(), x.into().raw()])
        }
    )*};
}

/// Element-wise operations. Each fails if an input does not broadcast to the shape of the output, an
/// operand is on another device, or the device has no kernels for the type.
#[allow(
    clippy::missing_errors_doc,
    reason = "the block's documentation covers them"
)]
impl Device {
    /// `out = map(inputs)`, in one pass. It also fails unless `map` takes that many inputs.
    pub fn map<'o, T: Element>(
        &self,
        out: impl Into<TensorViewExpandMut<'o, T>>,
        map: Map,
        inputs: &[TensorViewExpand<'_, T>],
    ) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().map(TensorViewExpand::raw).collect();
        self.map_raw(out.into().raw(), Function::Map(map), &inputs)
    }

    /// `y = value`.
    pub fn fill<'y, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        value: T,
    ) -> Result<()> {
        self.map_raw(y.into().raw(), Function::Fill(value.to_c64()), &[])
    }

    /// `y = x`, rounded to the nearest value of another float type. A real type drops an
    /// imaginary part.
    pub fn cast<'y, 'x, T: Element, U: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, U>>,
        x: impl Into<TensorViewExpand<'x, T>>,
    ) -> Result<()> {
        self.map_raw(y.into().raw(), Function::Cast, &[x.into().raw()])
    }

    /// `y = alpha · y`.
    pub fn scale<'y, 's, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        alpha: impl Into<Coefficient<'s, T::Acc>>,
    ) -> Result<()> {
        let y = y.into();
        self.map_raw(y.raw(), Function::Scale(&alpha.into().factor), &[y.raw()])
    }

    /// `y = alpha · x + y`.
    pub fn axpy<'y, 'x, 's, T: Element>(
        &self,
        y: impl Into<TensorViewExpandMut<'y, T>>,
        alpha: impl Into<Coefficient<'s, T::Acc>>,
        x: impl Into<TensorViewExpand<'x, T>>,
    ) -> Result<()> {
        let factors = [alpha.into().factor, Factor::ONE];
        self.axpby_raw(y.into().raw(), x.into().raw(), factors)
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
        self.axpby_raw(y.into().raw(), x.into().raw(), factors)
    }

    in_place! {
        /// `y = y + x`.
        add: Add;
        /// `y = y − x`.
        sub: Sub;
        /// `y = y · x`, element by element.
        mul: Mul;
        /// `y = y / x`, element by element.
        div: Div;
    }

    /// As [`axpby`](Self::axpby), for views of any float types.
    pub(crate) fn axpby_raw(
        &self,
        y: RawView<'_>,
        x: RawView<'_>,
        factors: [Factor<'_>; 2],
    ) -> Result<()> {
        let mut work = self.work();
        work.axpby(y, x, factors)?;
        work.queue()
    }

    /// `out = function(inputs)`. An input may be `out` itself, and must not otherwise overlap it.
    pub(crate) fn map_raw(
        &self,
        out: RawView<'_>,
        function: Function<'_>,
        inputs: &[RawView<'_>],
    ) -> Result<()> {
        let mut work = self.work();
        work.map(out, function, inputs)?;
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
        self.map(view, Function::Fill(value.into()), &[])
            .map(|()| view.origin())
    }

    /// `y = alpha · x + beta · y`, which does not read `y` if the host knows that `beta` is zero.
    pub(crate) fn axpby(
        &mut self,
        y: RawView<'_>,
        x: RawView<'_>,
        [alpha, beta]: [Factor<'_>; 2],
    ) -> Result<()> {
        if beta.is_zero() {
            self.map(y, Function::Scale(&alpha), &[x])
        } else {
            self.map(y, Function::Axpby(&[alpha, beta]), &[x, y])
        }
    }

    pub(crate) fn map(
        &mut self,
        out: RawView<'_>,
        function: Function<'_>,
        inputs: &[RawView<'_>],
    ) -> Result<()> {
        if let Function::Map(map) = function {
            map.check(inputs.len(), out.dtype)?;
        }
        // The output stands in for the inputs that the function does not have.
        let mut views = [out; 4];
        for (view, &input) in views[1..].iter_mut().zip(inputs) {
            let layout = input.layout.broadcast(out.shape())?;
            *view = RawView { layout, ..input };
        }
        let (code, [alpha, beta]) = (function.code(out.dtype)?, function.factors());
        let is_complex = views.iter().any(|view| view.dtype.is_complex());
        let (shader, numbers, scalars) = if is_complex {
            let parts = [alpha, beta].map(|factor| [factor.value.re, factor.value.im]);
            let scalars = vec![alpha.single_address(self)?, beta.single_address(self)?];
            (&shader::TENSOR_COMPLEX, parts.concat(), scalars)
        } else {
            let scalars = [alpha.addresses(self)?, beta.addresses(self)?].concat();
            (
                &shader::TENSOR_MAP,
                vec![alpha.value.re, beta.value.re],
                scalars,
            )
        };
        let present =
            (scalars.iter()).rfold(0, |bits, scalar| bits << 1 | usize::from(scalar.0 != 0));

        self.barrier();
        for matrices in Matrices::cover(self, views)? {
            let [first @ .., third] = matrices.operands;
            let arguments = Arguments::new()
                .counts([matrices.lines, matrices.depth])
                .strides(first.iter().flat_map(Operand::strides))
                .addresses(first.map(|operand| operand.address))
                .reals(matrices.real(), numbers.iter().copied());
            let arguments = match inputs.len() {
                3 => arguments
                    .addresses([third.address])
                    .strides(third.strides()),
                _ => arguments.addresses(scalars.iter().copied()),
            };
            let [out, a, b, c] = matrices.operands.map(|operand| operand.access(true));
            let kernel = matrices
                .kernel(shader, code)
                .with([inputs.len(), present])
                .with([out?, a?, b?, c?]);
            // Complex numbers are taken one by one.
            let tasks = match is_complex {
                true => matrices.lines * matrices.depth,
                false => matrices.quads(),
            };
            let groups = tasks.div_ceil(INVOCATIONS * UNROLL);
            self.launch_beside(&kernel, matrices.batch * groups, arguments)?;
        }
        Ok(())
    }
}
