//! A sparse matrix times a dense vector or matrix.

mod choose;
mod launch;
mod method;
mod plan;
mod popular;
mod run;
mod schedule;
mod segmented;
mod sliced;

use std::fmt;
use std::marker::PhantomData;

pub(crate) use choose::RUNS_TO_REPAY;
pub(super) use choose::SpmmKernel;
pub(crate) use method::Method;
pub(crate) use plan::RawSpmmPlan;
use tilewise_core::Element;
use tilewise_sparse::selection::KernelSet;

use super::{DeviceCsr, DeviceSparseOptions};
use crate::dense::raw_epilogue;
use crate::device::Kernels;
use crate::{Device, DeviceEpilogue, Error, Result, TensorViewExpand, TensorViewExpandMut};

impl Device {
    /// Queues `C = activation(alpha · A·B + beta · C + bias)`, for two dense vectors or two dense
    /// matrices, and returns the kernel's name. It takes `a` as it is: a [plan](crate::DevicePlanner)
    /// can be faster. For dense times sparse, multiply the transposes.
    ///
    /// # Errors
    /// If the type is no float, the shapes do not fit, an operand is on another device, or there is
    /// no room.
    pub fn spmm<'c, 'b, T: Element>(
        &self,
        c: impl Into<TensorViewExpandMut<'c, T::Acc>>,
        a: &DeviceCsr<T>,
        b: impl Into<TensorViewExpand<'b, T>>,
        epilogue: &DeviceEpilogue<'_, T::Acc>,
    ) -> Result<&'static str> {
        if a.device() != self {
            return Err(Error::WrongDevice);
        }
        self.require(Kernels::Float, T::DTYPE)?;
        let (c, b) = (c.into(), b.into());
        let (csr, views) = (a.raw(), [c.raw(), b.raw()]);
        let method = csr
            .pattern
            .method_in_place(views[1].shape().get(1).copied().unwrap_or(1), T::DTYPE)?;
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
pub struct DeviceSpmmPlan<T: Element> {
    raw: RawSpmmPlan,
    element: PhantomData<T>,
}

impl<T: Element> DeviceSpmmPlan<T> {
    pub(super) fn new(
        a: &DeviceCsr<T>,
        columns: usize,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        Ok(Self {
            raw: RawSpmmPlan::new(a.raw(), columns, options)?,
            element: PhantomData,
        })
    }

    /// The sparse matrix's numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.raw.pattern.shape
    }

    /// The columns of the dense factor.
    pub fn columns(&self) -> usize {
        self.raw.method.columns
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.raw.method.name()
    }

    /// Why it was chosen.
    pub fn reason(&self) -> &'static str {
        self.raw.method.choice.reason
    }

    /// Replaces the values, which come in the order of [`DeviceCsr::values`], without planning again.
    ///
    /// # Errors
    /// If there is not one value for each entry, or they are on another device.
    pub fn set_values<'a>(&mut self, values: impl Into<TensorViewExpand<'a, T>>) -> Result<()> {
        self.raw.set_values(values.into().raw())
    }

    /// As [`Device::spmm`].
    ///
    /// # Errors
    /// As for [`Device::spmm`], and if `b` has another width than the plan's.
    pub fn run<'c, 'b>(
        &self,
        c: impl Into<TensorViewExpandMut<'c, T::Acc>>,
        b: impl Into<TensorViewExpand<'b, T>>,
        epilogue: &DeviceEpilogue<'_, T::Acc>,
    ) -> Result<()> {
        self.raw
            .run([c.into().raw(), b.into().raw()], raw_epilogue(epilogue))
    }
}

impl<T: Element> fmt::Display for DeviceSpmmPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.method.fmt(f)
    }
}

impl<T: Element> fmt::Debug for DeviceSpmmPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {:?}: {self}", T::DTYPE, self.raw.pattern.device())
    }
}
