//! This crate's kernels for the operators of the [dispatcher](tilewise_sparse::dispatch).

mod dense;
mod dense_plan;
mod elementwise;
mod mixed;
mod operands;
mod patterns;
mod semiring;
mod sparse;
mod transfer;
mod triangular;

use std::fmt;
use std::sync::{Arc, OnceLock};

use tilewise_core::{DType, Element, c64};
use tilewise_sparse::dispatch::{
    Algorithm, Arguments, BackendKeys, Call, DispatchError, DispatchKey, DispatchKeySet,
    Dispatcher, Number, Operator, Product, Returns,
};

use crate::dense::RawEpilogue;
use crate::tensor::RawView;
use crate::{Device, DeviceSparseOptions, Error};

type Result<T> = std::result::Result<T, DispatchError>;

const DENSE: DispatchKeySet = DispatchKeySet::of(DispatchKey::VULKAN);
const SPARSE: DispatchKeySet = DispatchKeySet::of(DispatchKey::SPARSE_VULKAN);
const BOTH: DispatchKeySet = BackendKeys::VULKAN.both();

/// Registers a device's kernels with a dispatcher. Its tensors, their views and its sparse
/// matrices are then operands of the library's operators.
///
/// A call that the device has no kernel for, such as a product of `i64`, goes to the fallback of
/// the Vulkan keys, which is usually a [`CpuFallback`](tilewise_sparse::dispatch::ops::CpuFallback).
///
/// ```
/// use tilewise_sparse::dispatch::{Dispatcher, Scope, ops};
/// use tilewise_vulkan::{Device, VulkanBackend};
///
/// let Ok(device) = Device::new() else {
///     return Ok(()); // There is no Vulkan driver.
/// };
/// let dispatcher = Dispatcher::new();
/// ops::define(&dispatcher)?;
/// VulkanBackend::new(device.clone()).register(&dispatcher)?;
///
/// let x = device.zeros::<f32>([100])?;
/// let norm = ops::NORM.handle(&dispatcher)?.call(&Scope::new(), (&x.view().sliced(0, 0..10)?,))?;
/// assert_eq!(norm.item()?.re(), 0.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct VulkanBackend {
    open: Box<dyn Fn() -> std::result::Result<Device, String> + Send + Sync>,
    device: OnceLock<std::result::Result<Device, String>>,
    memory_limit: u64,
}

impl VulkanBackend {
    /// A backend on this device.
    pub fn new(device: Device) -> Self {
        Self::opening(move || Ok(device.clone()))
    }

    /// A backend whose device is opened by `open` when a kernel first runs. If `open` returns an
    /// error, every kernel fails with that message.
    pub fn opening(
        open: impl Fn() -> std::result::Result<Device, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            open: Box::new(open),
            device: OnceLock::new(),
            memory_limit: u64::MAX,
        }
    }

    /// Refuses to download an operand of more than this many bytes.
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            memory_limit: bytes,
            ..self
        }
    }

    /// Registers the kernels on both Vulkan keys, permanently.
    ///
    /// # Errors
    /// If one of the library's names has a schema that `ops::define` did not give it.
    pub fn register(self, dispatcher: &Dispatcher) -> Result<()> {
        let add = &Registrar {
            dispatcher,
            backend: Arc::new(self),
        };
        transfer::register(add)?;
        elementwise::register(add)?;
        dense::register(add)?;
        patterns::register(add)?;
        semiring::register(add)?;
        sparse::register(add)?;
        triangular::register(add)
    }

    fn device(&self) -> Result<&Device> {
        let opened = self.device.get_or_init(&self.open).as_ref();
        opened.map_err(|reason| DispatchError::kernel(reason.as_str()))
    }
}

impl fmt::Debug for VulkanBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VulkanBackend")
            .field("device", &self.device.get())
            .field("memory_limit", &self.memory_limit)
            .finish_non_exhaustive()
    }
}

struct Registrar<'a> {
    dispatcher: &'a Dispatcher,
    backend: Arc<VulkanBackend>,
}

type Function<A, R> = for<'a> fn(&Device, &Call<'_>, <A as Arguments>::Borrowed<'a>) -> Result<R>;
type Condition<A> = for<'a> fn(&Device, &<A as Arguments>::Borrowed<'a>) -> bool;

impl Registrar<'_> {
    fn on<A: Arguments, R: Returns>(
        &self,
        keys: DispatchKeySet,
        operator: Operator<A, R>,
        kernel: Function<A, R>,
    ) -> Result<()> {
        self.where_able(keys, operator, |_, _| true, kernel)
    }

    /// Registers a kernel that leaves to the fallback the calls that it is not `able` to serve.
    fn where_able<A: Arguments, R: Returns>(
        &self,
        keys: DispatchKeySet,
        operator: Operator<A, R>,
        able: Condition<A>,
        kernel: Function<A, R>,
    ) -> Result<()> {
        let backend = self.backend.clone();
        let kernel = operator.kernel(move |call, arguments| {
            let device = backend.device()?;
            match able(device, &arguments) {
                true => kernel(device, call, arguments),
                false => call.fall_back::<A, R>(arguments),
            }
        });
        self.dispatcher
            .register_for_good(operator.name(), keys, &kernel, ORIGIN)
    }
}

const ORIGIN: &str = "tilewise Vulkan";

fn sparse_options(algorithm: Algorithm<'_>) -> Result<DeviceSparseOptions<'_>> {
    let options = DeviceSparseOptions::new();
    Ok(algorithm
        .name()?
        .map_or(options, |name| options.with_kernel(name)))
}

/// A coefficient for operands of `dtype`, if the type of their sums holds it.
fn number_for(dtype: DType, number: Number) -> Result<c64> {
    match dtype {
        DType::C32 | DType::C64 => number.to(),
        DType::I8 | DType::I32 => number.to().map(i32::to_c64),
        _ => number.to().map(f64::to_c64),
    }
}

/// The product's epilogue with this `bias`.
fn raw_epilogue<'a>(product: &Product<'a>, bias: Option<RawView<'a>>) -> Result<RawEpilogue<'a>> {
    let (own, number) = (&product.options.epilogue, |number| {
        number_for(product.dtype, number)
    });
    Ok(own.replacing(number(own.alpha())?, number(own.beta())?, bias))
}

impl From<Error> for DispatchError {
    fn from(error: Error) -> Self {
        match error {
            Error::Core(error) => error.into(),
            Error::Sparse(error) => error.into(),
            Error::Overflow { dtype } => Self::overflow_in(dtype),
            other => Self::kernel(other),
        }
    }
}

/// Evaluates an expression with a type name bound to the type in which the device sums `dtype`,
/// which must be a real float.
macro_rules! with_sums {
    ($dtype:expr, $A:ident => $body:expr) => {
        if $dtype == tilewise_core::DType::F64 {
            type $A = f64;
            $body
        } else {
            type $A = f32;
            $body
        }
    };
}
use with_sums;
