//! `BackendSelect`: where a product of operands in host memory runs.

use std::sync::Arc;

use tilewise_core::DType;
use tilewise_sparse::dispatch::ops::{self, ProductShape, run_on};
use tilewise_sparse::dispatch::{
    BackendKeys, Call, Choice, DispatchError, DispatchKey, Dispatcher, Kernel, Operand, Stack,
    Subject,
};

use crate::gpu::Gpu;
use crate::tune::{Cache, Target, with_tuned_kernel};
use crate::{Device, DeviceInfo, DeviceKind};

// From `cargo xtask bench gpu` on an H100 in a Xeon virtual machine. They only have to tell a tenth of
// a second from a second.
/// Opening the device and building the first pipeline.
const START_UP_SECONDS: f64 = 0.6;
/// A small product, there and back.
const LAUNCH_SECONDS: f64 = 8e-5;
/// Two factors up and a result down, by one host thread and by eight.
const TRANSFER_BYTES_PER_SECOND: [f64; 2] = [5e9, 1.9e10];
/// `f32` multiplications a second.
const DISCRETE_RATE: f64 = 2.4e13;

/// The same on one Zen 3 core.
const CORE_RATE: f64 = 4e10;

// The rest are estimates.
const INTEGRATED_RATE: f64 = 4e11;
/// How much slower a multiplication is in a sparse product, on either.
const SPARSE_PENALTY: f64 = 8.0;
/// How much slower most GPUs are in `f64`.
const DOUBLE_PENALTY: f64 = 32.0;

/// A context's devices, and its rule for choosing between them.
pub(super) struct Placement {
    pub(super) wanted: Device,
    pub(super) threads: usize,
    pub(super) cpu: DeviceInfo,
    pub(super) gpu: Gpu,
    pub(super) cache: Cache,
}

impl Placement {
    pub(super) fn register(self: &Arc<Self>, on: &Dispatcher) -> Result<(), DispatchError> {
        let (key, origin) = (DispatchKey::BACKEND_SELECT, "tilewise device option");
        on.register_fallback(key, Kernel::fallthrough(), origin)?
            .keep();
        let placement = self.clone();
        let select = Kernel::boxed(move |call, stack| placement.select(call, stack));
        for name in [
            ops::MATMUL.name(),
            ops::MATMUL_INTO.name(),
            ops::SDDMM.name(),
        ] {
            on.register_impl(name, key, select.clone(), origin)?.keep();
        }
        let placement = self.clone();
        let stay = Kernel::boxed(move |call, stack| placement.stay(call, stack));
        on.register_impl(ops::MATMUL_PLAN.name(), key, stay, origin)?
            .keep();
        Ok(())
    }

    pub(super) fn target(&self, device: &DeviceInfo) -> Target {
        match device.kind {
            DeviceKind::Cpu => Target::cpu(),
            _ => self.gpu.target(),
        }
    }

    /// Runs a call where its operands are.
    fn stay(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        let device = match call.keys_below().backend() {
            Some(BackendKeys::CPU) => &self.cpu,
            Some(BackendKeys::VULKAN) => self.device(),
            _ => return call.redispatch_boxed(stack),
        };
        with_tuned_kernel(
            &self.cache,
            || self.target(device),
            call,
            stack,
            |stack| call.redispatch_boxed(stack),
        )
    }

    pub(super) fn device(&self) -> &DeviceInfo {
        match self.wanted {
            Device::Cpu => &self.cpu,
            _ => self.gpu.open().unwrap_or(&self.cpu),
        }
    }

    pub(super) fn backend(&self) -> BackendKeys {
        match self.device().kind {
            DeviceKind::Cpu => BackendKeys::CPU,
            _ => BackendKeys::VULKAN,
        }
    }

    fn select(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        if call.keys_below().backend() != Some(BackendKeys::CPU) {
            return self.stay(call, stack);
        }
        let (device, reason) = match self.wanted {
            Device::Auto => self.weigh(call, stack)?,
            _ => (self.device(), "it was asked for"),
        };
        let explanation = format_args!("{}; {reason}", device.name);
        call.scope()
            .report(|| Choice::new(Subject::Device, device.device, explanation));
        match device.kind {
            DeviceKind::Cpu => self.stay(call, stack),
            _ => with_tuned_kernel(
                &self.cache,
                || self.target(device),
                call,
                stack,
                |stack| self.run_on_gpu(call, stack),
            ),
        }
    }

    fn run_on_gpu(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        if let (Some(a), Some(b)) = (call.tensor(stack, "a"), call.tensor(stack, "b")) {
            let bytes = Work::of(a, b)?.bytes;
            if self.gpu.stream(call, stack, bytes)? {
                return Ok(());
            }
        }
        run_on(BackendKeys::VULKAN, call, stack)
    }

    /// Starts Vulkan only if the best of GPUs would win.
    fn weigh(
        &self,
        call: &Call<'_>,
        stack: &Stack<'_>,
    ) -> Result<(&DeviceInfo, &str), DispatchError> {
        let cpu = |reason| Ok((&self.cpu, reason));
        let tensor = |name| call.tensor(stack, name);
        let (Some(a), Some(b), None) = (tensor("a"), tensor("b"), tensor("mask")) else {
            return cpu("a sampled product costs less than copying its operands");
        };
        if a.is_sparse() && b.is_sparse() {
            return cpu("a sparse result costs about as much to copy back as to compute");
        }
        if call.text(stack, "kernel").is_some() {
            return cpu("a kernel was named, but no device");
        }
        let work = Work::of(a, b)?;
        let start_up = if self.gpu.is_open() {
            0.0
        } else {
            START_UP_SECONDS
        };
        if work.on_cpu(self.threads) <= start_up + work.on_gpu(DISCRETE_RATE, self.threads) {
            return cpu("the product is too small to repay starting a GPU and copying to it");
        }
        let gpu = match self.gpu.open() {
            Ok(gpu) => gpu,
            Err(reason) => return cpu(reason),
        };
        let rate = if gpu.kind == DeviceKind::Discrete {
            DISCRETE_RATE
        } else {
            INTEGRATED_RATE
        };
        if !gpu.dtypes.contains(&a.dtype()) {
            cpu("the GPU has no kernel for this element type")
        } else if (a.is_sparse() || b.is_sparse()) && work.bytes > gpu.memory as f64 / 2.0 {
            cpu("the product would take over half of the GPU's memory")
        } else if work.on_cpu(self.threads) <= work.on_gpu(rate, self.threads) {
            cpu("the GPU is too slow to repay copying to it")
        } else {
            Ok((gpu, "the product is large enough to repay copying to it"))
        }
    }
}

/// What a product costs.
struct Work {
    /// Counted in dense real ones.
    multiplications: f64,
    is_double: bool,
    bytes: f64,
}

impl Work {
    fn of(a: &dyn Operand, b: &dyn Operand) -> Result<Self, DispatchError> {
        let (shape, dtype) = (ProductShape::of(a.shape(), b.shape())?, a.dtype());
        let parts = if dtype.is_complex() { 4.0 } else { 1.0 };
        let penalty = if a.is_sparse() || b.is_sparse() {
            SPARSE_PENALTY
        } else {
            1.0
        };
        let factors = a.stored_bytes() as f64 + b.stored_bytes() as f64;
        let results: f64 = shape.result.iter().map(|&size| size as f64).product();
        Ok(Self {
            multiplications: shape.multiplications(a, b) * parts * penalty,
            is_double: matches!(dtype, DType::F64 | DType::C64),
            bytes: factors + results * dtype.accumulator().size() as f64,
        })
    }

    fn on_cpu(&self, threads: usize) -> f64 {
        let penalty = if self.is_double { 2.0 } else { 1.0 };
        self.multiplications * penalty / (CORE_RATE * threads as f64)
    }

    fn on_gpu(&self, rate: f64, threads: usize) -> f64 {
        let [alone, together] = TRANSFER_BYTES_PER_SECOND;
        let penalty = if self.is_double { DOUBLE_PENALTY } else { 1.0 };
        LAUNCH_SECONDS
            + self.bytes / together.min(alone * threads as f64)
            + self.multiplications * penalty / rate
    }
}
