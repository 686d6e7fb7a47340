//! Whether a GPU would finish a product of host operands sooner than the CPU, copies included.

use tilewise_core::{DType, Mnk};
use tilewise_sparse::dispatch::{Algorithm, Product};

use crate::DeviceInfo;
use crate::gpu::Gpu;

// These figures are from `cargo xtask bench gpu` on an H100 in a Xeon virtual machine. They can be
// rough: they only have to tell a tenth of a second from a second.
/// Opening the device and building the first pipeline.
const START_UP_SECONDS: f64 = 0.6;
/// The time of a small product, including the copies to the GPU and back.
const LAUNCH_SECONDS: f64 = 8e-5;
/// The rate of uploading two factors and downloading a result, with one host thread and with eight.
const TRANSFER_BYTES_PER_SECOND: [f64; 2] = [5e9, 1.9e10];
/// `f32` multiplications a second, on about the best of GPUs. Each device says what it is taken to do.
const BEST_RATE: f64 = 2.4e13;

/// The same on one Zen 3 core.
const CORE_RATE: f64 = 4e10;

// The rest are estimates.
/// How much slower a multiplication is in a sparse product, on either.
const SPARSE_PENALTY: f64 = 8.0;
/// How much slower most GPUs are in `f64`.
const DOUBLE_PENALTY: f64 = 32.0;

const TOO_SMALL: &str = "the product is too small to repay starting a GPU and copying to it";

/// The GPU if it would be faster, and otherwise the reason why not. Vulkan is started only if a
/// discrete GPU, the fastest kind, would be faster.
#[inline]
pub(super) fn faster_gpu<'a>(
    gpu: &'a Gpu,
    threads: usize,
    product: &Product<'_>,
) -> Result<&'a DeviceInfo, &'a str> {
    match is_tiny(product) {
        true => Err(TOO_SMALL),
        false => weigh(gpu, threads, product),
    }
}

/// Whether one core finishes the product in much less time than a launch on a GPU takes, so that no
/// estimate is needed.
#[inline]
pub(super) fn is_tiny(product: &Product<'_>) -> bool {
    const FEW: usize = (LAUNCH_SECONDS * CORE_RATE / 64.0) as usize;
    let Mnk { m, n, k } = product.shape.size;
    let sizes = [m, n, k].into_iter();
    sizes.fold(product.shape.count(), usize::saturating_mul) < FEW
}

fn weigh<'a>(
    gpu: &'a Gpu,
    threads: usize,
    product: &Product<'_>,
) -> Result<&'a DeviceInfo, &'a str> {
    if product.has_sparse_result() {
        return Err("a sparse result costs about as much to copy back as to compute");
    }
    if product.options.algorithm != Algorithm::Automatic {
        return Err("a kernel was named, but no device");
    }
    let work = Work::of(product);
    let start_up = if gpu.is_open() { 0.0 } else { START_UP_SECONDS };
    if work.on_cpu(threads) <= start_up + work.on_gpu(BEST_RATE, threads) {
        return Err(TOO_SMALL);
    }
    let rate = gpu.rate()?;
    if work.on_cpu(threads) <= start_up + work.on_gpu(rate, threads) {
        return Err("the GPU is too slow to repay starting it and copying to it");
    }
    let gpu = gpu.open()?;
    let is_sparse = product.sparse_side().is_some();
    if !gpu.dtypes.contains(&product.dtype) || is_sparse && product.dtype.is_integer() {
        Err("the GPU has no kernel for this element type")
    } else if is_sparse && work.bytes > gpu.memory as f64 / 2.0 {
        Err("the product would take over half of the GPU's memory")
    } else {
        Ok(gpu)
    }
}

/// The bytes of a product's factors and of its dense result.
pub(super) fn bytes(product: &Product<'_>) -> f64 {
    let results: f64 = product
        .shape
        .result()
        .iter()
        .map(|&size| size as f64)
        .product();
    let factors = product.a.stored_bytes() as f64 + product.b.stored_bytes() as f64;
    factors + results * product.dtype.accumulator().size() as f64
}

/// What a product costs.
struct Work {
    /// The work, converted to the equivalent number of dense real multiplications.
    multiplications: f64,
    is_double: bool,
    bytes: f64,
}

impl Work {
    fn of(product: &Product<'_>) -> Self {
        let weight = match product.dtype {
            DType::C32 | DType::C64 => 4.0,
            // Either processor multiplies four bytes in the time of one `f32`.
            DType::I8 => 0.25,
            _ => 1.0,
        };
        let penalty = product.sparse_side().map_or(1.0, |_| SPARSE_PENALTY);
        Self {
            multiplications: product.multiplications() * weight * penalty,
            is_double: matches!(product.dtype, DType::F64 | DType::C64),
            bytes: bytes(product),
        }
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
