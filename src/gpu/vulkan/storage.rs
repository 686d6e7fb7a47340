//! Device tensors and matrices as operands.

use std::any::Any;

use tilewise_core::{DType, Element, Scalar, Shape};
use tilewise_sparse::dispatch::ops::Side;
use tilewise_sparse::dispatch::{Array, DispatchError, DispatchKey, DispatchKeySet, Operand};
use tilewise_vulkan::{
    DeviceCsr, DeviceSpgemmPlan, DeviceSpmmPlan, DeviceTensor, TensorViewExpand,
};

use super::{OrKernelError, Result, Vulkan, with_float};

/// Sparse kernels compute in `f32` or `f64`, so 16-bit values are kept widened.
pub(super) struct Sparse<A: Scalar> {
    pub(super) csr: DeviceCsr<A>,
    pub(super) dtype: DType,
    pub(super) plan: Option<Remembered<A>>,
}

#[expect(clippy::large_enum_variant, reason = "there is one for a whole matrix")]
pub(super) enum Remembered<A: Scalar> {
    /// How to multiply by a dense factor; on the right, as the transpose.
    Factor(Side, DeviceSpmmPlan<A>),
    /// How this matrix was computed.
    Product(DeviceSpgemmPlan),
}

/// A sparse matrix of a type that the device has no kernels for. Every call on it falls back, so it
/// waits in host memory.
pub(super) struct Parked(pub(super) Array);

/// A new tensor, whose every element `write` sets.
pub(super) fn written<T: Element>(
    device: &Vulkan,
    shape: impl AsRef<[usize]>,
    write: impl FnOnce(&mut DeviceTensor<T>) -> tilewise_vulkan::Result<()>,
) -> Result<Array> {
    let mut tensor = device.allocate(shape).or_kernel_error()?;
    write(&mut tensor).or_kernel_error()?;
    Ok(Array::new(tensor))
}

impl<A: Scalar> Sparse<A> {
    pub(super) fn array(csr: DeviceCsr<A>, dtype: DType, plan: Option<Remembered<A>>) -> Array {
        Array::new(Self { csr, dtype, plan })
    }

    /// Passes changed values on to the plan, which has a copy of its own.
    pub(super) fn refresh(&mut self) -> Result<()> {
        let refreshed = match &mut self.plan {
            Some(Remembered::Factor(Side::Left, plan)) => plan.set_values(self.csr.values()),
            Some(Remembered::Factor(Side::Right, plan)) => self
                .csr
                .transposed()
                .and_then(|transpose| plan.set_values(transpose.values())),
            _ => Ok(()),
        };
        refreshed.or_kernel_error()
    }
}

pub(super) fn dense<T: Element>(x: &dyn Operand) -> Result<&DeviceTensor<T>> {
    x.downcast_ref().ok_or_else(|| misfit("dense", T::DTYPE, x))
}

pub(super) fn dense_mut<T: Element>(x: &mut dyn Operand) -> Result<&mut DeviceTensor<T>> {
    dense::<T>(x)?;
    Ok(x.downcast_mut().expect("the type was just checked"))
}

pub(super) fn sparse<A: Scalar>(x: &dyn Operand) -> Result<&Sparse<A>> {
    x.downcast_ref()
        .ok_or_else(|| misfit("sparse", A::DTYPE, x))
}

pub(super) fn sparse_mut<A: Scalar>(x: &mut dyn Operand) -> Result<&mut Sparse<A>> {
    sparse::<A>(x)?;
    Ok(x.downcast_mut().expect("the type was just checked"))
}

/// A dense operand in the type `A`; `spare` keeps a copy alive if one is needed.
pub(super) fn widened<'a, A: Scalar>(
    device: &Vulkan,
    x: &'a dyn Operand,
    spare: &'a mut Option<DeviceTensor<A>>,
) -> Result<TensorViewExpand<'a, A>> {
    if x.dtype() == A::DTYPE {
        return Ok(dense(x)?.view());
    }
    let copy = spare.insert(device.allocate(x.shape()).or_kernel_error()?);
    with_float!(x.dtype(), T => device.cast(&mut *copy, dense::<T>(x)?).or_kernel_error())?;
    Ok(copy.view())
}

#[cold]
fn misfit(layout: &str, dtype: DType, found: &dyn Operand) -> DispatchError {
    DispatchError::wrong_operand(
        format_args!("a {layout} {dtype} operand on Vulkan"),
        format_args!("{found:?}"),
    )
}

macro_rules! operands {
    ($([$($generics:tt)*] $type:ty, |$this:ident| $facts:expr;)*) => {$(
        impl<$($generics)*> $type {
            /// The type, the shape and the number of stored elements.
            fn facts(&self) -> (DType, Shape, usize) {
                let $this = self;
                $facts
            }
        }

        impl<$($generics)*> Operand for $type {
            fn keys(&self) -> DispatchKeySet {
                DispatchKey::SPARSE_VULKAN.into()
            }
            fn dtype(&self) -> DType {
                self.facts().0
            }
            fn shape(&self) -> Shape {
                self.facts().1
            }
            fn stored(&self) -> usize {
                self.facts().2
            }
            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
            fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
                Some(self)
            }
        }
    )*};
}

operands! {

    [A: Scalar] Sparse<A>, |x| (x.dtype, Shape::matrix(x.csr.shape().0, x.csr.shape().1), x.csr.nnz());
    [] Parked, |x| (x.0.dtype(), x.0.shape(), x.0.stored());
}
