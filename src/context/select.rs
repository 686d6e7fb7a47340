//! `BackendSelect`: where a call runs, and by which tuned choice.
//!
//! A call with an operand on a device runs there, and its host operands are copied up. For a
//! product of host operands, the context's [`Device`] decides.

use std::sync::Arc;

use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::ops::{self, Factors, In, Out, call_on};
use tilewise_sparse::dispatch::{
    Arguments, Array, BackendKeys, Call, Choice, DispatchError, DispatchKey, DispatchKeySet,
    Dispatcher, Kernel, MatmulOptions, Operand, Operator, Product, Returns, SemiringArguments,
    Side, Subject,
};

use super::estimate;
use super::runner::Run;
use crate::gpu::Gpu;
use crate::tune::{Cache, Target, with_tuned_choice};
use crate::{Device, DeviceInfo, DeviceKind};

type Result<T> = std::result::Result<T, DispatchError>;

const KEY: DispatchKey = DispatchKey::BACKEND_SELECT;
const ORIGIN: &str = "tilewise device option";

/// A context's devices, and its rule for choosing between them.
pub(super) struct Placement {
    pub(super) wanted: Device,
    pub(super) threads: usize,
    pub(super) cpu: DeviceInfo,
    pub(super) gpu: Gpu,
    pub(super) cache: Cache,
}

/// Whether operands with these keys are on more than one backend.
#[inline]
pub(super) fn is_mixed(keys: DispatchKeySet) -> bool {
    let others = |backend: BackendKeys| keys - DispatchKeySet::MODES - backend.both();
    keys.backend()
        .is_some_and(|backend| !others(backend).is_empty())
}

impl Placement {
    pub(super) fn register(self: &Arc<Self>, on: &Dispatcher) -> Result<()> {
        on.register_fallback(KEY, Kernel::fallthrough(), ORIGIN)?
            .keep();
        let gather = Kernel::boxed(|call, stack| match is_mixed(call.keys_below()) {
            true => ops::run_on(call.backend(), call, stack),
            false => call.redispatch_boxed(stack),
        });
        for name in ops::names_without(&[ops::TRANSFER, ops::PRODUCT, ops::PLAN]) {
            on.register_impl(name, KEY, gather.clone(), ORIGIN)?.keep();
        }
        self.serve(on, ops::MATMUL, Self::matmul)?;
        self.serve(on, ops::SPGEMM, Self::matmul)?;
        self.serve(on, ops::MATMUL_INTO, Self::matmul_into)?;
        self.serve(on, ops::SPGEMM_INTO, Self::matmul_into)?;
        self.serve(on, ops::SDDMM, |placement, call, arguments| {
            let reason = "a sampled product costs less than copying its operands";
            call_on::<(In, Factors), _>(placement.unweighed(call, reason), call, arguments)
        })?;
        self.serve(on, ops::SEMIRING_MATMUL, |placement, call, arguments| {
            let reason = "a product with a semiring or a mask stays with its operands";
            call_on::<SemiringArguments<'_>, _>(placement.unweighed(call, reason), call, arguments)
        })?;
        self.serve(on, ops::SOLVE, |placement, call, (x, a, b, triangle)| {
            ops::check_solve(x, a, b)?;
            if let Some(run) = Run::of(call, x, &Product::new(a, b, MatmulOptions::new())?) {
                return run.finish_solve(call, (x, a, b, triangle));
            }
            let backend = placement.unweighed(call, "a solve costs less than copying its operands");
            call_on::<(Out, In, In, Triangle), _>(backend, call, (x, a, b, triangle))
        })?;
        self.serve(on, ops::SOLVE_PLAN, |placement, call, arguments| {
            let backend = placement.unweighed(call, "a plan stays with its operand");
            call_on::<(In, Triangle), _>(backend, call, arguments)
        })?;
        self.serve(on, ops::MATMUL_PLAN, |placement, call, (side, product)| {
            let backend = placement.unweighed(call, "a plan stays with its operand");
            placement.tuned(call, backend, &product, true, |product| {
                call_on::<(Side, Factors), _>(backend, call, (side, *product))
            })
        })?;
        self.serve(on, ops::SPGEMM_PLAN, |placement, call, product| {
            let backend = placement.unweighed(call, "a plan stays with its operands");
            call_on::<Factors, _>(backend, call, product)
        })
    }

    fn serve<A: Arguments, R: Returns>(
        self: &Arc<Self>,
        on: &Dispatcher,
        operator: Operator<A, R>,
        kernel: impl Fn(&Self, &Call<'_>, A::Borrowed<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        let placement = self.clone();
        let kernel =
            move |call: &Call<'_>, arguments: A::Borrowed<'_>| kernel(&placement, call, arguments);
        operator.implement(on, KEY, ORIGIN, kernel)?.keep();
        Ok(())
    }

    pub(super) fn target(&self, backend: BackendKeys) -> Target {
        match backend {
            BackendKeys::CPU => Target::cpu(),
            _ => self.gpu.target(),
        }
    }

    pub(super) fn device(&self) -> &DeviceInfo {
        match self.wanted {
            Device::Cpu => &self.cpu,
            _ => self.gpu.open().unwrap_or(&self.cpu),
        }
    }

    pub(super) fn backend(&self) -> BackendKeys {
        backend_of(self.device())
    }

    /// Whether no GPU is insisted on, and no kernel has been tuned.
    #[inline]
    pub(super) fn is_default(&self) -> bool {
        !self.wanted.is_vulkan() && self.cache.is_empty()
    }

    fn matmul(&self, call: &Call<'_>, product: Product<'_>) -> Result<Array> {
        let run = |backend| {
            self.tuned(call, backend, &product, false, |product| {
                match self.is_streamed(call, backend, product) {
                    true => self.streamed(call, product),
                    false => call_on::<Factors, _>(backend, call, *product),
                }
            })
        };
        let (backend, is_a_guess) = self.choose(call, &product);
        match run(backend) {
            Err(error) if is_a_guess || self.is_left_to_cpu(&error) => {
                run(self.after_failure(call, &error))
            }
            outcome => outcome,
        }
    }

    fn matmul_into(
        &self,
        call: &Call<'_>,
        (c, product): (&mut dyn Operand, Product<'_>),
    ) -> Result<()> {
        if let Some(run) = Run::of(call, c, &product) {
            return run.finish(call, c, product);
        }
        let run = |backend, c: &mut dyn Operand| {
            let is_away = c.keys().backend() != Some(backend);
            let mut run = |product: &Product<'_>| {
                let arguments = (&mut *c as _, *product);
                match self.is_streamed(call, backend, product) {
                    true => ops::MATMUL_INTO.call_from(call, DispatchKey::VULKAN, arguments),
                    false => call_on::<(Out, Factors), _>(backend, call, arguments),
                }
            };
            // If a tuned run fails, the default runs next. But a failure while copying C back from
            // a device may have overwritten old values that the default needs, so such a product is
            // not tuned.
            match is_away && product.reads_output() {
                true => run(&product),
                false => self.tuned(call, backend, &product, false, run),
            }
        };
        let (backend, is_a_guess) = self.choose(call, &product);
        if !is_a_guess {
            return match run(backend, c) {
                Err(error) if self.is_left_to_cpu(&error) => {
                    run(self.after_failure(call, &error), c)
                }
                outcome => outcome,
            };
        }
        // A GPU that fails half-way may have written part of C, whose old values the CPU needs.
        let keys = c.keys();
        let old = product
            .reads_output()
            .then(|| ops::DOWNLOAD.call_from(call, keys, (&*c,)));
        let old = old.transpose()?;
        run(backend, c).or_else(|error| {
            if let Some(old) = old {
                ops::COPY.call_from(call, keys, (&mut *c, &old))?;
            }
            run(self.after_failure(call, &error), c)
        })
    }

    /// The backend for a product, and whether it is a GPU that `Device::Auto` picked.
    #[inline]
    fn choose(&self, call: &Call<'_>, product: &Product<'_>) -> (BackendKeys, bool) {
        if self.wanted != Device::Auto || call.backend() != BackendKeys::CPU {
            return (self.unweighed(call, ""), false);
        }
        match estimate::faster_gpu(&self.gpu, self.threads, product) {
            Ok(gpu) => (
                chosen(
                    call,
                    gpu,
                    "the product is large enough to repay copying to it",
                ),
                true,
            ),
            Err(reason) => (chosen(call, &self.cpu, reason), false),
        }
    }

    /// The backend of the operands if one is on a device, and otherwise the one that was asked for.
    /// `reason` says why [`Device::Auto`] means the CPU here.
    #[inline]
    fn unweighed(&self, call: &Call<'_>, reason: &str) -> BackendKeys {
        match (call.backend(), self.wanted) {
            (BackendKeys::CPU, Device::Auto) => chosen(call, &self.cpu, reason),
            (BackendKeys::CPU, _) => chosen(call, self.device(), "it was asked for"),
            (device, _) => device,
        }
    }

    /// Whether the CPU should take over after this error: the GPU could not build a pipeline, and
    /// the context's device is `Device::Auto`.
    fn is_left_to_cpu(&self, error: &DispatchError) -> bool {
        self.wanted == Device::Auto && Gpu::lacks_pipeline(error)
    }

    #[cold]
    fn after_failure(&self, call: &Call<'_>, error: &DispatchError) -> BackendKeys {
        chosen(call, &self.cpu, &format!("the GPU failed: {error}"))
    }

    #[inline]
    fn tuned<R>(
        &self,
        call: &Call<'_>,
        backend: BackendKeys,
        product: &Product<'_>,
        is_planned: bool,
        mut run: impl FnMut(&Product<'_>) -> Result<R>,
    ) -> Result<R> {
        if self.cache.is_empty() || ![BackendKeys::CPU, BackendKeys::VULKAN].contains(&backend) {
            return run(product);
        }
        let target = || self.target(backend);
        with_tuned_choice(
            &self.cache,
            &target,
            call.scope(),
            product,
            is_planned,
            &mut run,
        )
    }

    /// Whether the operands are dense floats, in host memory, and too large to upload whole. Vulkan's
    /// kernel then takes them as they are, and passes them through the device in blocks.
    #[inline]
    fn is_streamed(&self, call: &Call<'_>, backend: BackendKeys, product: &Product<'_>) -> bool {
        backend == BackendKeys::VULKAN
            && call.keys_below() == DispatchKey::CPU.into()
            && self.device().dtypes.contains(&product.dtype)
            && !product.dtype.is_integer()
            && product.weights_side().is_none()
            && estimate::bytes(product) > self.gpu.room() as f64
    }

    fn streamed(&self, call: &Call<'_>, product: &Product<'_>) -> Result<Array> {
        let zeros = (
            ops::shape_argument(&product.shape.result())?,
            product.output_dtype().name(),
        );
        let mut c = ops::ZEROS.call_from(call, DispatchKey::CPU, zeros)?;
        let mut product = *product;
        product.options = product.options.with_beta(0);
        ops::MATMUL_INTO.call_from(call, DispatchKey::VULKAN, (&mut *c, product))?;
        Ok(c)
    }
}

fn backend_of(device: &DeviceInfo) -> BackendKeys {
    match device.kind {
        DeviceKind::Cpu => BackendKeys::CPU,
        _ => BackendKeys::VULKAN,
    }
}

/// Tells the observer of the device, and gives its backend.
#[inline]
fn chosen(call: &Call<'_>, device: &DeviceInfo, reason: &str) -> BackendKeys {
    let choice = || {
        Choice::new(
            Subject::Device,
            device.device,
            format_args!("{}; {reason}", device.name),
        )
    };
    call.scope().report(choice);
    backend_of(device)
}
