//! Sparse times sparse, wholly on the device. The host reads back only the sizes to allocate.

mod bins;
mod direct;
mod kernels;
mod product;
mod segments;

use std::fmt;
use std::sync::Arc;

use tilewise_core::Scalar;

use tilewise_sparse::selection::{KernelSet, Selected};

use self::bins::{CUT, LARGE, MERGED, SIZED, WIDE};
use self::direct::Listing;
use self::product::Multiplication;
use super::pattern::Pattern;
use super::{DeviceCsr, DeviceSparseOptions};
use crate::{Device, Error, Result};

/// How the result's pattern is found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SpgemmKernel {
    Binned,
    Windowed,
}

impl KernelSet for SpgemmKernel {
    const PRODUCT: &str = "SpGEMM";
    const ALL: &[Self] = &[Self::Binned, Self::Windowed];
    const NAMES: &[&str] = &["binned", "windowed"];
}

impl Device {
    /// `a · b`, with sorted indices. It waits for the result's size, and queues its values.
    ///
    /// # Errors
    /// If the shapes do not fit, an operand is on another device, or the result has 2³¹ entries or
    /// does not fit the device.
    pub fn spgemm<T: Scalar>(&self, a: &DeviceCsr<T>, b: &DeviceCsr<T>) -> Result<DeviceCsr<T>> {
        if a.device() != self {
            return Err(Error::WrongDevice);
        }
        DeviceSpgemmPlan::once(a, b, DeviceSparseOptions::new()).map(|(c, _)| c)
    }
}

/// The pattern of a sparse product. It serves any matrices that share the factors' patterns, and
/// its runs do not wait.
pub struct DeviceSpgemmPlan {
    choice: Selected<SpgemmKernel>,
    product: Multiplication,
    factors: [Arc<Pattern>; 2],
}

impl DeviceSpgemmPlan {
    /// A plan for any number of runs.
    pub(super) fn lasting(
        factors: [&Arc<Pattern>; 2],
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        Self::new(factors, options, Listing::InAdvance)
    }

    /// `a · b`, by a plan that saves a pass by finishing the pattern with the values.
    pub(crate) fn once<T: Scalar>(
        a: &DeviceCsr<T>,
        b: &DeviceCsr<T>,
        options: DeviceSparseOptions<'_>,
    ) -> Result<(DeviceCsr<T>, Self)> {
        let plan = Self::new([&a.pattern, &b.pattern], options, Listing::WithValues)?;
        Ok((plan.run(a, b)?, plan))
    }

    fn new(
        [a, b]: [&Arc<Pattern>; 2],
        options: DeviceSparseOptions<'_>,
        listing: Listing,
    ) -> Result<Self> {
        if a.shape.1 != b.shape.0 {
            return Err(tilewise_core::Error::Product {
                a: a.dense_shape(),
                b: b.dense_shape(),
            }
            .into());
        }
        a.device().recordings().forbid("planning")?;
        let automatic = SpgemmKernel::Binned
            .because("short rows are merged, light ones hashed, and heavy ones marked in bitmaps");
        let choice = options.forced()?.unwrap_or(automatic);
        Ok(Self {
            product: Multiplication::new([a, b], choice.kernel, listing)?,
            choice,
            factors: [a.clone(), b.clone()],
        })
    }

    /// The result's pattern, which a [`lasting`](Self::lasting) plan has listed in full.
    pub(super) fn pattern(&self) -> &Arc<Pattern> {
        self.product.pattern()
    }

    /// The result's numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.product.pattern().shape
    }

    /// The result's number of entries.
    pub fn nnz(&self) -> usize {
        self.product.pattern().nnz()
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.choice.kernel.name()
    }

    /// Why it was chosen.
    pub fn reason(&self) -> &'static str {
        self.choice.reason
    }

    /// Queues `a · b` into a new matrix.
    ///
    /// # Errors
    /// Unless the factors share the patterns that the plan was made for, and there is room.
    pub fn run<T: Scalar>(&self, a: &DeviceCsr<T>, b: &DeviceCsr<T>) -> Result<DeviceCsr<T>> {
        let mut c = DeviceCsr::allocate(self.product.pattern())?;
        self.run_into(&mut c, a, b, T::ONE, T::ZERO).map(|()| c)
    }

    /// Queues `C = alpha · A·B + beta · C`, for a C that [`run`](Self::run) has returned.
    ///
    /// # Errors
    /// Unless all three share the patterns that the plan was made for.
    pub fn run_into<T: Scalar>(
        &self,
        c: &mut DeviceCsr<T>,
        a: &DeviceCsr<T>,
        b: &DeviceCsr<T>,
        alpha: T,
        beta: T,
    ) -> Result<()> {
        c.raw().require_real()?;
        c.check_pattern(self.product.pattern())?;
        a.check_pattern(&self.factors[0])?;
        b.check_pattern(&self.factors[1])?;
        let mut work = a.device().work();
        let values = [
            a.values_address(&mut work)?,
            b.values_address(&mut work)?,
            c.values_address(&mut work)?,
        ];
        self.product
            .accumulate(&mut work, T::DTYPE, values, [alpha.to_f64(), beta.to_f64()])?;
        work.queue()
    }
}

impl fmt::Display for DeviceSpgemmPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.product.tasks();
        let [merged, hashed] = [MERGED, SIZED].map(|bins| tasks[bins].iter().sum::<usize>());
        write!(
            f,
            "{}; {merged} rows merged, {hashed} hashed, {} windowed",
            self.choice,
            tasks[LARGE] + tasks[WIDE]
        )?;
        if tasks[CUT] > 0 {
            write!(f, "; heavy rows in {} pieces", tasks[CUT])?;
        }
        write!(f, "; {} entries", self.nnz())
    }
}

impl fmt::Debug for DeviceSpgemmPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
