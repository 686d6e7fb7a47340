//! A product that a backend has made ready to run many times.

use core::{any::Any, fmt};

use tilewise_core::{DType, Shape, WeightFormat};

use super::{Product, Result};
use crate::dispatch::{BackendKeys, Choice, DispatchKey, DispatchKeySet, Operand, Scope, Subject};

/// What a backend's plan operator returns. It prints what it chose and why.
///
/// The plan of a triangular solve is a product too: its left factor is the triangle's inverse.
pub trait Prepared: fmt::Display + Send + Sync {
    /// The backend that runs it.
    fn backend(&self) -> BackendKeys;

    /// The name of the algorithm that the latest run took, or that the first will.
    fn kernel(&self) -> &'static str;

    /// Writes `product` to `c`, which has been checked to fit it. The operands are on this backend.
    /// Where the plan keeps a factor, the product has only its [`Outline`].
    ///
    /// The product's algorithm is the one that the caller forced when making the plan. If it is
    /// `Automatic`, any algorithm that the plan was made with came from the tuner, and the default
    /// replaces it for a product that it cannot run.
    ///
    /// # Errors
    /// If the backend fails, or the operands are not what the plan was made for.
    fn run(&mut self, scope: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()>;

    /// Takes new values for the factor that the plan keeps, if it keeps one. `x` has that factor's
    /// shape and type, and is on this backend or in host memory.
    ///
    /// # Errors
    /// If the pattern differs. The plan then keeps its old values.
    fn update(&mut self, _scope: &Scope<'_>, _x: &dyn Operand) -> Result<()> {
        Ok(())
    }
}

impl dyn Prepared {
    /// The algorithm and the reason for it.
    pub fn choice(&self) -> Choice {
        Choice::new(Subject::Kernel, self.kernel(), self)
    }
}

impl fmt::Debug for dyn Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An operand with a type and a shape, but no data. It stands for the factor that a plan has not
/// been given yet, or that the plan keeps in a form of its own. It is never moved to a device.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    is_sparse: bool,
    dtype: DType,
    format: Option<WeightFormat>,
    shape: Shape,
}

impl Outline {
    /// A dense operand.
    pub fn dense(dtype: DType, shape: Shape) -> Self {
        Self {
            is_sparse: false,
            dtype,
            format: None,
            shape,
        }
    }

    /// An operand like `x`.
    pub fn of(x: &dyn Operand) -> Self {
        Self {
            is_sparse: x.is_sparse(),
            format: x.weight_format(),
            ..Self::dense(x.dtype(), x.shape())
        }
    }
}

impl Operand for Outline {
    fn keys(&self) -> DispatchKeySet {
        match self.is_sparse {
            true => DispatchKey::SPARSE_CPU.into(),
            false => DispatchKey::CPU.into(),
        }
    }
    fn dtype(&self) -> DType {
        self.dtype
    }
    fn shape(&self) -> Shape {
        self.shape
    }
    fn weight_format(&self) -> Option<WeightFormat> {
        self.format
    }
    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
