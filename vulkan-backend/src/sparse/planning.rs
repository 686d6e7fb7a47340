//! The `KernelDispatcher`'s plans for a device.

use tilewise_core::{Element, Scalar};
use tilewise_sparse::KernelDispatcher;
use tilewise_sparse::selection::{KernelSet, Selected};

use super::{DeviceCsr, DeviceSddmmPlan, DeviceSpgemmPlan, DeviceSpmmPlan, sddmm, spgemm, spmm};
use crate::{Error, Result};

/// How a [`DevicePlanner`] plans.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DeviceSparseOptions<'a> {
    kernel: Option<&'a str>,
    pub(super) expected_runs: u64,
}

impl Default for DeviceSparseOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> DeviceSparseOptions<'a> {
    /// An automatic choice, for a plan that will run many times.
    pub const fn new() -> Self {
        Self {
            kernel: None,
            expected_runs: u64::MAX,
        }
    }

    /// Forces a kernel. [`DevicePlanner`]'s constants list the names.
    pub const fn with_kernel(self, name: &'a str) -> Self {
        Self {
            kernel: Some(name),
            ..self
        }
    }

    /// Says how often the plan will run. A matrix is converted to a faster layout only if that many
    /// runs repay the conversion.
    pub const fn with_expected_runs(self, expected_runs: u64) -> Self {
        Self {
            expected_runs,
            ..self
        }
    }

    /// The forced kernel, if there is one.
    pub(super) fn forced<K: KernelSet>(&self) -> Result<Option<Selected<K>>> {
        Ok(self.kernel.map(K::named).transpose()?)
    }
}

/// The ways in which a kernel turns a matrix down.
pub(super) trait Refuse: KernelSet {
    fn refusal(self, reason: &str) -> Error {
        Error::UnsupportedKernel {
            kernel: self.name(),
            reason: reason.into(),
        }
    }

    /// Fails with `reason` unless `condition` holds.
    fn require(self, condition: bool, reason: &str) -> Result<()> {
        if condition {
            Ok(())
        } else {
            Err(self.refusal(reason))
        }
    }

    /// Refuses a layout of `slots` that is out of all proportion to a matrix of `nnz` entries.
    fn check_storage(self, slots: usize, nnz: usize) -> Result<usize> {
        const ALWAYS_ALLOWED: usize = 1 << 24;
        const MAX_BLOW_UP: usize = 32;
        self.require(
            slots <= nnz.saturating_mul(MAX_BLOW_UP).max(ALWAYS_ALLOWED),
            "its layout would be nearly all padding",
        )?;
        Error::check_count("number of padded entries", slots)
    }
}

impl<K: KernelSet> Refuse for K {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for tilewise_sparse::KernelDispatcher {}
}

/// Lets the [`KernelDispatcher`] plan for matrices on a device. A plan prints its choice and the
/// reason for it. Planning may wait for the device.
///
/// ```no_run
/// use tilewise_sparse::{Csr, KernelDispatcher, generate};
/// use tilewise_vulkan::{Device, DeviceEpilogue, DevicePlanner, DeviceSparseOptions};
///
/// let device = Device::new()?;
/// let a: Csr<f32> = generate::stencil(40, 1)?;
/// let plan = KernelDispatcher::plan_device_spmv(&device.upload_sparse(&a)?, DeviceSparseOptions::new())?;
/// assert_eq!(plan.kernel(), "diagonal");
///
/// let (x, mut y) = (device.zeros([64_000])?, device.allocate([64_000])?);
/// plan.run(&mut y, &x, &DeviceEpilogue::new())?;
/// # Ok::<(), tilewise_vulkan::Error>(())
/// ```
pub trait DevicePlanner: sealed::Sealed {
    /// The kernels that SpMV and SpMM can be forced to use. `segmented`, `ell` and `diagonal` take
    /// one column. Complex matrices have `rows` and `binned`, and with more columns `block`.
    const DEVICE_SPMM_KERNELS: &[&str] = spmm::SpmmKernel::NAMES;
    /// The kernels that SDDMM can be forced to use.
    const DEVICE_SDDMM_KERNELS: &[&str] = sddmm::SddmmKernel::NAMES;
    /// The kernels that SpGEMM can be forced to use.
    const DEVICE_SPGEMM_KERNELS: &[&str] = spgemm::SpgemmKernel::NAMES;

    /// Plans `y = a · x` for dense vectors.
    ///
    /// # Errors
    /// If the forced kernel is unknown or unfit for `a`, or there is no room.
    fn plan_device_spmv<T: Element>(
        a: &DeviceCsr<T>,
        options: DeviceSparseOptions<'_>,
    ) -> Result<DeviceSpmmPlan<T>> {
        DeviceSpmmPlan::new(a, 1, options)
    }

    /// Plans `C = a · B` for dense matrices of `columns` columns.
    ///
    /// # Errors
    /// As for [`plan_device_spmv`](Self::plan_device_spmv).
    fn plan_device_spmm<T: Element>(
        a: &DeviceCsr<T>,
        columns: usize,
        options: DeviceSparseOptions<'_>,
    ) -> Result<DeviceSpmmPlan<T>> {
        DeviceSpmmPlan::new(a, columns, options)
    }

    /// Plans the product of two dense matrices, sampled at the positions of `pattern`.
    ///
    /// # Errors
    /// As for [`plan_device_spmv`](Self::plan_device_spmv).
    fn plan_device_sddmm<T: Scalar>(
        pattern: &DeviceCsr<T>,
        options: DeviceSparseOptions<'_>,
    ) -> Result<DeviceSddmmPlan> {
        DeviceSddmmPlan::new(&pattern.pattern, options)
    }

    /// Finds the pattern of `a · b`, on the device.
    ///
    /// # Errors
    /// If the shapes do not fit, the result has 2³¹ entries, and as for
    /// [`plan_device_spmv`](Self::plan_device_spmv).
    fn plan_device_spgemm<T: Scalar>(
        a: &DeviceCsr<T>,
        b: &DeviceCsr<T>,
        options: DeviceSparseOptions<'_>,
    ) -> Result<DeviceSpgemmPlan> {
        DeviceSpgemmPlan::lasting([&a.pattern, &b.pattern], options)
    }
}

impl DevicePlanner for KernelDispatcher {}
