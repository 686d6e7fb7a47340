//! The context: a dispatcher with both backends and the modes registered.

mod builder;
mod operators;
mod plan;
mod product;
mod select;
mod tuning;

use std::fmt;
use std::sync::Arc;

pub use builder::ContextBuilder;
pub use operators::Factor;
pub use plan::{Plan, SparsePlan};
pub use product::MatmulOptions;
use tilewise_core::DType;
use tilewise_sparse::dispatch::ops::CpuFallback;
use tilewise_sparse::dispatch::{
    Arguments, Choice, DispatchKey, DispatchKeySet, Dispatcher, Returns, Scope, TypedHandle,
};

use self::operators::Handles;
use self::select::Placement;
use crate::modes::Settings;
use crate::{Autocast, Device, DeviceInfo, Result, Trace};

/// Runs products and other operators on the CPU or a GPU.
///
/// An operator runs where its operands are. For a product of operands in host memory the context's
/// [`Device`] decides, and the result comes back to the host. To keep data on a GPU between calls,
/// [`upload`](Self::upload) it.
///
/// Clones, and the contexts that methods such as [`verified`](Self::verified) derive, are cheap.
/// They share the threads, the device and the [`dispatcher`](Self::dispatcher).
#[derive(Clone)]
pub struct Context {
    shared: Arc<Shared>,
    included: DispatchKeySet,
    settings: Settings,
    observer: Option<Arc<dyn Fn(Choice) + Send + Sync>>,
}

struct Shared {
    dispatcher: Dispatcher,
    handles: Handles,
    placement: Arc<Placement>,
    fallback: CpuFallback,
}

impl Context {
    /// A context for [`Device::Auto`], with a thread for each core.
    ///
    /// # Errors
    /// If the threads cannot be started.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// A context for `device`, with a thread for each core.
    ///
    /// # Errors
    /// If there is no such device, or the threads cannot be started.
    pub fn on(device: Device) -> Result<Self> {
        Self::builder().with_device(device).build()
    }

    /// The way to set threads, limits and the fallback's policy.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The device that [`upload`](Self::upload) copies to. For [`Device::Auto`] this starts Vulkan.
    pub fn device(&self) -> &DeviceInfo {
        self.shared.placement.device()
    }

    /// The Vulkan device behind [`device`](Self::device), unless that is the CPU. Build your own
    /// [shaders](crate::vulkan::CustomKernel) on it: each dense array that is there is a
    /// [`DeviceTensor`](crate::vulkan::DeviceTensor), and each such tensor is an operand.
    #[cfg(feature = "vulkan")]
    pub fn vulkan(&self) -> Option<&crate::vulkan::Device> {
        let placement = &self.shared.placement;
        (placement.wanted != Device::Cpu).then(|| placement.gpu.device().ok())?
    }

    /// The CPU, with this context's threads and memory limit.
    pub fn cpu(&self) -> &DeviceInfo {
        &self.shared.placement.cpu
    }

    /// Whether its [`device`](Self::device) multiplies `dtype` without falling back to the CPU.
    pub fn supports(&self, dtype: DType) -> bool {
        self.device().dtypes.contains(&dtype)
    }

    /// How many calls on a GPU's operands have run on the CPU, for want of a kernel.
    pub fn fallbacks(&self) -> usize {
        self.shared.fallback.count()
    }

    /// The registry behind every call, in which to add or override operators, backends and modes.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.shared.dispatcher
    }

    /// A context that records every call in `trace`.
    #[must_use]
    pub fn traced(&self, trace: &Trace) -> Self {
        let mut context = self.including(DispatchKey::TRACE);
        context.settings.trace = Some(trace.clone());
        context
    }

    /// A context that checks every product, in about the time it takes to read the operands a few
    /// times. A wrong one gives [`Error::Verification`](crate::Error::Verification).
    #[must_use]
    pub fn verified(&self) -> Self {
        self.including(DispatchKey::VERIFY)
    }

    /// A context that runs `f32` products at a lower precision.
    #[must_use]
    pub fn autocast(&self, to: Autocast) -> Self {
        let mut context = self.including(DispatchKey::AUTOCAST);
        context.settings.autocast = Some(to);
        context
    }

    /// A context whose calls also pass through a mode of your own.
    #[must_use]
    pub fn including(&self, mode: DispatchKey) -> Self {
        Self {
            included: self.included | mode,
            ..self.clone()
        }
    }

    /// A context that tells `observer` which device and kernel each call chose, and why.
    #[must_use]
    pub fn observed(&self, observer: impl Fn(Choice) + Send + Sync + 'static) -> Self {
        let earlier = self.observer.clone();
        let all = move |choice: Choice| {
            earlier.iter().for_each(|earlier| earlier(choice.clone()));
            observer(choice);
        };
        Self {
            observer: Some(Arc::new(all)),
            ..self.clone()
        }
    }

    /// This context's modes and observers, for calls through a handle.
    pub fn scope(&self) -> Scope<'_> {
        let scope = Scope::new()
            .including(self.included)
            .with_settings(&self.settings);
        self.observer
            .as_deref()
            .map_or(scope, |observer| scope.observed_by(observer))
    }

    fn call<A: Arguments, R: Returns>(
        &self,
        operator: impl FnOnce(&Handles) -> &TypedHandle<A, R>,
        arguments: A::Borrowed<'_>,
    ) -> Result<R> {
        Ok(operator(&self.shared.handles).call(&self.scope(), arguments)?)
    }

    /// Calls an operator that has no operand to say which backend it is for.
    fn call_on<A: Arguments, R: Returns>(
        &self,
        key: DispatchKey,
        operator: impl FnOnce(&Handles) -> &TypedHandle<A, R>,
        arguments: A::Borrowed<'_>,
    ) -> Result<R> {
        Ok(operator(&self.shared.handles).redispatch(
            &self.scope(),
            self.included | key,
            arguments,
        )?)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self
            .included
            .iter()
            .map(|key| self.dispatcher().key_name(key))
            .collect();
        f.debug_struct("Context")
            .field("device", &self.shared.placement.wanted)
            .field("included", &keys)
            .finish_non_exhaustive()
    }
}
