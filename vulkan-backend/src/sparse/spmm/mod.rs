//! A sparse matrix times a dense vector or matrix.

mod choose;
mod launch;
mod method;
mod popular;
mod run;
mod schedule;
mod segmented;
mod sliced;

use std::fmt;
use std::sync::Arc;

pub(crate) use choose::RUNS_TO_REPAY;
pub(super) use choose::SpmmKernel;
pub(super) use method::Method;
use tilewise_core::{Scalar, Shape};
use tilewise_sparse::selection::KernelSet;

use self::sliced::Move;
use super::{DeviceCsr, DeviceSparseOptions, Pattern, RawCsr};
use crate::dense::{RawEpilogue, raw_epilogue};
use crate::tensor::RawView;
use crate::{Device, DeviceEpilogue, Error, Result, TensorViewExpand, TensorViewExpandMut};

impl Device {
    /// Queues `C = activation(alpha · A·B + beta · C + bias)`, for two dense vectors or two dense
    /// matrices, and returns the kernel's name. It takes `a` as it is: a [plan](crate::DevicePlanner)
    /// can be faster. For dense times sparse, multiply the transposes.
    ///
    /// # Errors
    /// If the shapes do not fit, an operand is on another device, or there is no room.
    pub fn spmm<'c, 'b, T: Scalar>(
        &self,
        c: impl Into<TensorViewExpandMut<'c, T>>,
        a: &DeviceCsr<T>,
        b: impl Into<TensorViewExpand<'b, T>>,
        epilogue: &DeviceEpilogue<'_, T>,
    ) -> Result<&'static str> {
        if a.device() != self {
            return Err(Error::WrongDevice);
        }
        let (c, b) = (c.into(), b.into());
        let (csr, views) = (a.raw(), [c.raw(), b.raw()]);
        let method = csr
            .pattern
            .method_in_place(views[1].shape().get(1).copied().unwrap_or(1))?;
        method.queue(csr.pattern, Some(csr.values), views, raw_epilogue(epilogue))?;
        Ok(method.name())
    }
}

impl Method {
    /// The kernel's name.
    pub(crate) fn name(&self) -> &'static str {
        self.choice.kernel.name()
    }
}

/// A sparse matrix, laid out for products with dense factors of one width.
///
/// It has its own copy of the values, and new ones go in through [`set_values`](Self::set_values).
pub struct DeviceSpmmPlan<T: Scalar> {
    pattern: Arc<Pattern>,
    /// `None` if the method's layout holds all the values.
    csr: Option<DeviceCsr<T>>,
    method: Method,
}

impl<T: Scalar> DeviceSpmmPlan<T> {
    pub(super) fn new(
        a: &DeviceCsr<T>,
        columns: usize,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        a.device().recordings().forbid("planning")?;
        let method = Method::planned(&a.pattern, columns, T::DTYPE, options)?;
        let csr = method.needs_csr().then(|| DeviceCsr::allocate(&a.pattern));
        let plan = Self {
            pattern: a.pattern.clone(),
            csr: csr.transpose()?,
            method,
        };
        plan.take_values(a.raw().values, Move::Fill).map(|()| plan)
    }

    fn take_values<'a>(&'a self, mut values: RawView<'a>, direction: Move) -> Result<()> {
        Error::check_shape(Shape::vector(self.pattern.nnz()), values.shape())?;
        let mut work = self.pattern.device().work();
        if let Some(csr) = &self.csr {
            work.copy(csr.raw().values, values)?;
            values = csr.raw().values;
        }
        self.method.fill(
            &mut work,
            RawCsr {
                pattern: &self.pattern,
                values,
            },
            direction,
        )?;
        work.queue()
    }

    /// The sparse matrix's numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.pattern.shape
    }

    /// The columns of the dense factor.
    pub fn columns(&self) -> usize {
        self.method.columns
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.method.name()
    }

    /// Why it was chosen.
    pub fn reason(&self) -> &'static str {
        self.method.choice.reason
    }

    /// Replaces the values, which come in the order of [`DeviceCsr::values`], without planning again.
    ///
    /// # Errors
    /// If there is not one value for each entry, or they are on another device.
    pub fn set_values<'a>(&mut self, values: impl Into<TensorViewExpand<'a, T>>) -> Result<()> {
        self.take_values(values.into().raw(), Move::Update)
    }

    /// As [`Device::spmm`].
    ///
    /// # Errors
    /// As for [`Device::spmm`], and if `b` has another width than the plan's.
    pub fn run<'c, 'b>(
        &self,
        c: impl Into<TensorViewExpandMut<'c, T>>,
        b: impl Into<TensorViewExpand<'b, T>>,
        epilogue: &DeviceEpilogue<'_, T>,
    ) -> Result<()> {
        self.run_raw([c.into().raw(), b.into().raw()], raw_epilogue(epilogue))
    }

    /// As [`run`](Self::run), for the views C and B.
    pub(crate) fn run_raw(&self, views: [RawView<'_>; 2], epilogue: RawEpilogue<'_>) -> Result<()> {
        let values = self.csr.as_ref().map(|csr| csr.raw().values);
        self.method.queue(&self.pattern, values, views, epilogue)
    }

    pub(crate) fn pattern(&self) -> &Arc<Pattern> {
        &self.pattern
    }

    /// A plan for the same matrix, with its latest values, and a dense factor of `columns`.
    pub(crate) fn replanned(
        &self,
        columns: usize,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        if let Some(csr) = &self.csr {
            return Self::new(csr, columns, options);
        }
        let (csr, mut work) = (
            DeviceCsr::allocate(&self.pattern)?,
            self.pattern.device().work(),
        );
        self.method.fill(&mut work, csr.raw(), Move::Recover)?;
        work.queue()?;
        Self::new(&csr, columns, options)
    }
}

impl<T: Scalar> fmt::Display for DeviceSpmmPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.method.fmt(f)
    }
}

impl<T: Scalar> fmt::Debug for DeviceSpmmPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {:?}: {self}", T::DTYPE, self.pattern.device())
    }
}
