//! The context: a dispatcher with both backends and the modes registered.

mod builder;
mod check;
mod copies;
mod elementwise;
mod estimate;
mod handles;
mod normalize;
mod plan;
mod product;
mod runner;
mod select;
mod solve;
mod tuning;

use std::fmt;
use std::sync::Arc;

pub use builder::ContextBuilder;
pub use check::KernelCheck;
pub use elementwise::Factor;
pub use plan::{Plan, SparsePlan};
pub(crate) use runner::Run;
pub use solve::TriangularPlan;
use tilewise_core::{DType, Executor, ThreadPool};
use tilewise_sparse::dispatch::ops::CpuFallback;
use tilewise_sparse::dispatch::{
    Arguments, Choice, DispatchKey, DispatchKeySet, Dispatcher, Returns, Scope, TypedHandle,
};

use self::handles::Handles;
use self::select::{Placement, is_mixed};
use crate::modes::Settings;
use crate::{Autocast, Device, DeviceInfo, Result, Trace};

/// Runs products and other operators on the CPU or a GPU.
///
/// An operator with an operand on a GPU runs there, and any host operands are copied up for it. For
/// a product of host operands the context's [`Device`] decides, and the result comes back to the
/// host. To keep data on a GPU between calls, [`upload`](Self::upload) it.
///
/// A context is also an [`Executor`], which lends its threads to the lower layers' functions.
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
    pool: Arc<ThreadPool>,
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

    /// A builder, for setting the threads, the limits and the fallback's policy.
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

    /// Whether its [`device`](Self::device) multiplies dense `dtype` without falling back to the CPU.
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

    /// Whether calls pass through any mode.
    fn has_modes(&self) -> bool {
        !(self.included - DispatchKey::BACKEND_SELECT).is_empty()
    }

    /// The context for work of the library's own, which no mode or observer should see.
    fn without_modes(&self) -> Self {
        Self {
            included: DispatchKeySet::EMPTY,
            observer: None,
            ..self.clone()
        }
    }

    /// Calls an operator that runs where its operands are. `BackendSelect` has nothing to do for
    /// it, unless they are on several backends.
    #[inline]
    fn call<A: Arguments, R: Returns>(
        &self,
        operator: impl FnOnce(&Handles) -> &TypedHandle<A, R>,
        arguments: A::Borrowed<'_>,
    ) -> Result<R> {
        self.dispatch(
            self.included - DispatchKey::BACKEND_SELECT,
            operator,
            arguments,
        )
    }

    /// Calls a product, for which `BackendSelect` may also choose a device or a tuned kernel.
    #[inline]
    fn multiply<A: Arguments, R: Returns>(
        &self,
        operator: impl FnOnce(&Handles) -> &TypedHandle<A, R>,
        arguments: A::Borrowed<'_>,
    ) -> Result<R> {
        self.dispatch(self.included, operator, arguments)
    }

    #[inline]
    fn dispatch<A: Arguments, R: Returns>(
        &self,
        included: DispatchKeySet,
        operator: impl FnOnce(&Handles) -> &TypedHandle<A, R>,
        arguments: A::Borrowed<'_>,
    ) -> Result<R> {
        let mut keys = A::keys(&arguments) | included;
        if is_mixed(keys) {
            keys = keys | DispatchKey::BACKEND_SELECT;
        }
        Ok(operator(&self.shared.handles).redispatch(&self.scope(), keys, arguments)?)
    }

    /// Calls an operator that moves data, and so takes its operands wherever they are.
    fn transfer<A: Arguments, R: Returns>(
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
        let keys = (self.included - DispatchKey::BACKEND_SELECT) | key;
        Ok(operator(&self.shared.handles).redispatch(&self.scope(), keys, arguments)?)
    }
}

impl Executor for Context {
    fn threads(&self) -> usize {
        self.shared.pool.threads()
    }

    fn broadcast(&self, workers: usize, job: &(dyn Fn() + Sync)) {
        self.shared.pool.broadcast(workers, job);
    }

    fn pool(&self) -> Option<&ThreadPool> {
        Some(&self.shared.pool)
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
