//! A sparse matrix times a dense vector or matrix.

mod choose;
mod launch;
mod layouts;
mod method;
mod schedule;

use std::fmt;
use std::sync::Arc;

pub(super) use choose::SpmmKernel;
pub(super) use method::Method;
use tilewise_core::Scalar;
use tilewise_sparse::selection::KernelSet;

use super::{DeviceCsr, DeviceSparseOptions, RawCsr};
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
        let method = a
            .raw()
            .multiply([c.into().raw(), b.into().raw()], raw_epilogue(epilogue))?;
        Ok(method.name())
    }
}

impl RawCsr<'_> {
    /// As [`Device::spmm`], for the views C and B.
    pub(crate) fn multiply(
        self,
        [c, b]: [RawView<'_>; 2],
        epilogue: RawEpilogue<'_>,
    ) -> Result<Arc<Method>> {
        let method = self
            .pattern
            .method_in_place(b.shape().get(1).copied().unwrap_or(1))?;
        self.multiply_by(&method, [c, b], epilogue).map(|()| method)
    }

    fn multiply_by(
        self,
        method: &Method,
        [c, b]: [RawView<'_>; 2],
        epilogue: RawEpilogue<'_>,
    ) -> Result<()> {
        let mut work = self.pattern.device().work();
        method.run(&mut work, self.pattern, [c, self.values, b], epilogue)?;
        work.queue()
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
    matrix: DeviceCsr<T>,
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
        let mut plan = Self {
            matrix: DeviceCsr::allocate(&a.pattern)?,
            method,
        };
        plan.set_values(a.values()).map(|()| plan)
    }

    /// The sparse matrix's numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.matrix.shape()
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

    /// The bytes of the matrix, as it is laid out, that a run reads.
    pub fn matrix_bytes(&self) -> usize {
        self.method.matrix_bytes(&self.matrix.pattern, T::DTYPE)
    }

    /// Replaces the values, which come in the order of [`DeviceCsr::values`], without planning again.
    ///
    /// # Errors
    /// If there is not one value for each entry, or they are on another device.
    pub fn set_values<'a>(&mut self, values: impl Into<TensorViewExpand<'a, T>>) -> Result<()> {
        let (own, values, mut work) = (
            self.matrix.values(),
            values.into(),
            self.matrix.device().work(),
        );
        Error::check_shape(own.shape(), values.shape())?;
        work.copy(own.raw(), values.raw())?;
        self.method.lay_out_values(&mut work, own.raw())?;
        work.queue()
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
        self.matrix.raw().multiply_by(&self.method, views, epilogue)
    }

    /// The plan's own copy of the matrix.
    pub(crate) fn matrix(&self) -> &DeviceCsr<T> {
        &self.matrix
    }
}

impl<T: Scalar> fmt::Display for DeviceSpmmPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.method.fmt(f)
    }
}

impl<T: Scalar> fmt::Debug for DeviceSpmmPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.matrix)
    }
}
