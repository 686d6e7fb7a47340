//! The operators other than products, as methods.

use tilewise_core::DType;
use tilewise_sparse::Format;
use tilewise_sparse::dispatch::ops::{self, In, MatmulArguments, MatmulIntoArguments, Out, Str};
use tilewise_sparse::dispatch::{Array, DispatchError, Dispatcher, Number, Operand, TypedHandle};

use super::Context;
use crate::Result;

macro_rules! handles {
    ($($field:ident = $operator:ident: $arguments:ty => $returns:ty;)*) => {
        /// A handle on each operator that the context calls.
        pub(super) struct Handles {
            $(pub(super) $field: TypedHandle<$arguments, $returns>,)*
        }

        impl Handles {
            pub(super) fn new(dispatcher: &Dispatcher) -> Result<Self, DispatchError> {
                Ok(Self { $($field: ops::$operator.handle(dispatcher)?,)* })
            }
        }
    };
}

handles! {
    upload = UPLOAD: (In,) => Array;
    upload_into = UPLOAD_INTO: (Out, In) => ();
    download = DOWNLOAD: (In,) => Array;
    download_into = DOWNLOAD_INTO: (Out, In) => ();
    synchronize = SYNCHRONIZE: () => ();
    matmul = MATMUL: MatmulArguments => Array;
    matmul_into = MATMUL_INTO: MatmulIntoArguments => ();
    matmul_plan = MATMUL_PLAN: ops::PlanArguments => Array;
    spgemm_plan = SPGEMM_PLAN: (In, In, Option<Str>) => Array;
    spgemm_into = SPGEMM_INTO: (Out, In, In) => ();
    sddmm = SDDMM: (In, In, In) => Array;
    zeros = ZEROS: (Vec<i64>, Str) => Array;
    fill = FILL: (Out, Number) => ();
    copy = COPY: (Out, In) => ();
    cast = CAST: (In, Str) => Array;
    transpose = TRANSPOSE: (In,) => Array;
    convert = CONVERT: (In, Str) => Array;
    diagonal = DIAGONAL: (In,) => Array;
    scale = SCALE: (Out, Number, Option<In>) => ();
    axpby = AXPBY: (Out, In, Number, Number, Option<In>, Option<In>) => ();
    add = ADD: (In, In) => Array;
    sub = SUB: (In, In) => Array;
    mul = MUL: (In, In) => Array;
    div = DIV: (In, In) => Array;
    add_into = ADD_INTO: (Out, In, In) => ();
    sub_into = SUB_INTO: (Out, In, In) => ();
    mul_into = MUL_INTO: (Out, In, In) => ();
    div_into = DIV_INTO: (Out, In, In) => ();
    dot = DOT: (In, In) => Array;
    norm = NORM: (In,) => Array;
    sum = SUM: (In,) => Array;
}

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
            number: Number::complex(-self.number.re(), -self.number.im()),
            ..self
        }
    }
}

/// Moving, making and converting operands. Each method fails if its operands do not fit one another
/// in shape, type or device, or if memory runs out.
#[expect(
    clippy::missing_errors_doc,
    reason = "the block's documentation says it once"
)]
impl Context {
    /// A copy of a host operand on the context's [`device`](Self::device), which may be the CPU.
    pub fn upload(&self, x: &dyn Operand) -> Result<Array> {
        self.call_on(
            self.shared.placement.backend().key_for(x),
            |op| &op.upload,
            (x,),
        )
    }

    /// Overwrites `to`, wherever it is, with a host operand of the same shape, type and pattern.
    pub fn upload_into(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        self.call(|op| &op.upload_into, (to as _, x))
    }

    /// A copy in host memory. [`Array::into_tensor`] and [`Array::into_csr`] give it its Rust type.
    pub fn download(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.download, (x,))
    }

    /// Overwrites the host operand `to` with one of the same shape, type and pattern.
    pub fn download_into(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        self.call(|op| &op.download_into, (to as _, x))
    }

    /// The only element of a tensor on any device, such as the result of [`dot`](Self::dot).
    pub fn item(&self, x: &dyn Operand) -> Result<Number> {
        Ok(if x.host().is_some() {
            x.item()?
        } else {
            self.download(x)?.item()?
        })
    }

    /// Waits until the GPU has finished. Reading a result waits by itself; timing does not.
    pub fn synchronize(&self) -> Result<()> {
        if !self.shared.placement.gpu.is_open() {
            return Ok(());
        }
        self.call_on(
            self.shared.placement.backend().dense(),
            |op| &op.synchronize,
            (),
        )
    }

    /// A dense tensor of zeros on the context's [`device`](Self::device).
    pub fn zeros(&self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Array> {
        let arguments = (ops::shape_argument(shape.as_ref())?, dtype.name());
        self.call_on(
            self.shared.placement.backend().dense(),
            |op| &op.zeros,
            arguments,
        )
    }

    /// Sets every stored element.
    pub fn fill(&self, x: &mut dyn Operand, value: impl Into<Number>) -> Result<()> {
        self.call(|op| &op.fill, (x as _, value.into()))
    }

    /// Overwrites `to` with an operand of the same shape and pattern, converting dense elements.
    pub fn copy(&self, to: &mut dyn Operand, x: &dyn Operand) -> Result<()> {
        self.call(|op| &op.copy, (to as _, x))
    }

    /// A copy with each element converted to the nearest of `dtype`.
    pub fn cast(&self, x: &dyn Operand, dtype: DType) -> Result<Array> {
        self.call(|op| &op.cast, (x, dtype.name()))
    }

    /// A copy with the last two axes swapped. A host view's `transposed` does that without a copy.
    pub fn transpose(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.transpose, (x,))
    }

    /// A dense copy.
    pub fn to_dense(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.convert, (x, "dense"))
    }

    /// A copy of a matrix in a sparse format. A dense one loses its zeros.
    pub fn to_sparse(&self, x: &dyn Operand, format: Format) -> Result<Array> {
        self.call(|op| &op.convert, (x, format.name()))
    }

    /// The main diagonal of a matrix, as a dense vector.
    pub fn diagonal(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.diagonal, (x,))
    }
}

macro_rules! elementwise {
    ($($name:ident, $into:ident: $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $name(&self, a: &dyn Operand, b: &dyn Operand) -> Result<Array> {
            self.call(|op| &op.$name, (a, b))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") into a dense `c`, to whose shape the operands broadcast.")]
        pub fn $into(&self, c: &mut dyn Operand, a: &dyn Operand, b: &dyn Operand) -> Result<()> {
            self.call(|op| &op.$into, (c as _, a, b))
        }
    )*};
}

/// Vector and element-wise operations. Each fails if its operands do not fit one another in shape,
/// type or device, or if memory runs out.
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

    elementwise! {
        add, add_into: "`a + b`, for two dense operands that broadcast or two sparse ones.";
        sub, sub_into: "`a − b`, for two dense operands that broadcast or two sparse ones.";
        mul, mul_into: "The element-wise product of two dense operands that broadcast, or of two sparse ones.";
        div, div_into: "The element-wise quotient of two dense operands that broadcast.";
    }

    /// `Σ conj(x)·y`, as a tensor of rank 0 beside the operands. [`item`](Self::item) reads it.
    pub fn dot(&self, x: &dyn Operand, y: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.dot, (x, y))
    }

    /// `√Σ |x|²`, as a tensor of rank 0 beside `x`.
    pub fn norm(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.norm, (x,))
    }

    /// `Σ x`, as a tensor of rank 0 beside `x`.
    pub fn sum(&self, x: &dyn Operand) -> Result<Array> {
        self.call(|op| &op.sum, (x,))
    }
}
