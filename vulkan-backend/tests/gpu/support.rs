//! The device under test, random operands, and the reference product.

use std::io::Write;
use std::sync::OnceLock;

use tilewise_core::{Element, Tensor, TensorView};
use tilewise_sparse::dispatch::{Dispatcher, ops};
use tilewise_vulkan::{Device, DeviceTensor, Limits, VulkanBackend};

/// Says that the running test, or a part of it, cannot run. It writes past the harness's capture.
pub(crate) fn skip(reason: &str) {
    let thread = std::thread::current();
    let _ = writeln!(
        std::io::stderr(),
        "SKIPPED: {}: {reason}",
        thread.name().unwrap_or("a test")
    );
}

/// A device for one test alone, within the limits under test and whatever `lower` makes of them.
pub(crate) fn own_device(lower: impl FnOnce(&mut Limits)) -> Option<Device> {
    let devices = tilewise_vulkan::devices()
        .inspect_err(|error| skip(&error.to_string()))
        .ok()?;
    let mut limits = match std::env::var("TILEWISE_TEST_LIMITS").as_deref() {
        Ok("minimum") => Limits::MINIMUM,
        Ok(other) => panic!("TILEWISE_TEST_LIMITS is `{other}`, not `minimum`"),
        Err(_) => devices[0].limits(),
    };
    // These two choose which kernels exist, and those kernels have to keep to the other limits too.
    (limits.f64, limits.matrix_cores) = (true, true);
    // Reading uncached memory is slow, and has a test of its own.
    limits.cached_memory = true;
    lower(&mut limits);
    if let Ok(lanes) = std::env::var("TILEWISE_TEST_SUBGROUP") {
        assert_eq!(devices[0].subgroup_size().to_string(), lanes);
    }
    Some(devices[0].open_within(limits).unwrap())
}

/// The device that most tests share, with its pipelines.
pub(crate) fn device() -> Option<&'static Device> {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    if DEVICE.get().is_none() {
        let _ = DEVICE.set(own_device(|_| ())?);
    }
    DEVICE.get()
}

/// The shared device, if it `has` what is `needed`.
pub(crate) fn device_with(needed: &str, has: fn(Limits) -> bool) -> Option<&'static Device> {
    let found = Some(device()?).filter(|device| has(device.limits()));
    if found.is_none() {
        skip(&format!("the device has no {needed}"));
    }
    found
}

pub(crate) fn matrix_cores() -> Option<&'static Device> {
    device_with("matrix cores", |limits| limits.matrix_cores)
}

/// Values spread evenly over (−1, 1).
pub(crate) fn random<T: Element>(shape: impl AsRef<[usize]>, seed: u64) -> Tensor<T> {
    let (mut tensor, mut random) = (
        Tensor::zeros(shape).unwrap(),
        fastrand::Rng::with_seed(seed),
    );
    tensor
        .as_mut_slice()
        .fill_with(|| T::from_f64(2.0 * random.f64() - 1.0));
    tensor
}

/// An output in which any element that is not written shows.
pub(crate) fn poisoned<T: Element>(device: &Device, shape: impl AsRef<[usize]>) -> DeviceTensor<T> {
    device
        .upload(&Tensor::filled(shape, T::from_f64(f64::NAN)).unwrap())
        .unwrap()
}

pub(crate) fn widened<T: Element>(view: TensorView<'_, T>) -> Vec<f64> {
    view.iter().map(T::to_f64).collect()
}

/// A value in `f64`, and the sum of its terms' magnitudes, which bounds its rounding error.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sum {
    pub(crate) value: f64,
    pub(crate) size: f64,
    pub(crate) terms: usize,
}

impl Sum {
    pub(crate) fn plus(self, term: f64) -> Self {
        Self {
            value: self.value + term,
            size: self.size + term.abs(),
            terms: self.terms + 1,
        }
    }

    pub(crate) fn times(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            size: self.size * factor.abs(),
            terms: self.terms + 1,
        }
    }
}

/// The product of two batches of matrices with the same batch axes, in row-major order.
pub(crate) fn product<T: Element>(a: TensorView<'_, T>, b: TensorView<'_, T>) -> Vec<Sum> {
    let rank = a.shape().rank();
    let (m, k, n) = (
        a.shape()[rank - 2],
        a.shape()[rank - 1],
        b.shape()[rank - 1],
    );
    let batch: usize = a.shape()[..rank - 2].iter().product();
    let (a, b) = (widened(a), widened(b.transposed()));
    let element = |index: usize| {
        let (row, column) = (index / n, index / n / m * n + index % n);
        a[row * k..][..k]
            .iter()
            .zip(&b[column * k..][..k])
            .fold(Sum::default(), |sum, (a, b)| sum.plus(a * b))
    };
    (0..batch * m * n).map(element).collect()
}

/// Asserts the same non-finite values, and finite ones within `bound`.
#[track_caller]
pub(crate) fn assert_within(
    found: &[f64],
    expected: &[Sum],
    bound: impl Fn(usize, &Sum) -> f64,
    what: &str,
) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (&found, sum)) in found.iter().zip(expected).enumerate() {
        let agrees = match sum.value {
            value if value.is_nan() => found.is_nan(),
            value if value.is_infinite() => found == value,
            // Terms this large may overflow `f32` at any point of the sum.
            _ if sum.size > f64::from(f32::MAX) && !found.is_finite() => true,
            value => (found - value).abs() <= bound(index, sum),
        };
        assert!(agrees, "{what}: element {index} is {found:e}, not {sum:?}");
    }
}

/// Asserts agreement within the rounding of sums in `O`'s accumulator, and of the result to `O`.
/// Errors of random sign grow as the root of the number of terms; where terms do not cancel, their
/// errors may not either.
#[track_caller]
pub(crate) fn assert_close<O: Element>(found: TensorView<'_, O>, expected: &[Sum], what: &str) {
    let (summing, storing) = (O::DTYPE.accumulator().epsilon(), O::DTYPE.epsilon());
    let smallest = if O::DTYPE == tilewise_core::DType::F16 {
        6e-8
    } else {
        f64::from(f32::MIN_POSITIVE)
    };
    let bound = |_, sum: &Sum| {
        (4.0 + (sum.terms as f64).sqrt()) * summing * sum.size
            + (storing + 0.5 * summing * sum.terms as f64) * sum.value.abs()
            + smallest * sum.terms as f64
    };
    assert_within(&widened(found), expected, bound, what);
}

/// It has no CPU kernels, so nothing can fall back.
pub(crate) fn dispatcher(device: &Device) -> Dispatcher {
    let dispatcher = Dispatcher::new();
    ops::define(&dispatcher).unwrap();
    VulkanBackend::new(device.clone())
        .register(&dispatcher)
        .unwrap();
    dispatcher
}
