//! A sparse matrix times a dense vector or matrix.

mod choose;
mod launch;
mod layouts;
mod method;
mod schedule;

use std::fmt;

pub(super) use choose::Kernel;
pub(super) use method::Method;
use tilewise_core::Scalar;

use super::planning::Kernels;
use super::{DeviceCsr, DeviceSparseOptions};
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
        let (c, b, mut work) = (c.into(), b.into(), self.work());
        let method = a
            .pattern
            .method_in_place(b.shape().get(1).copied().unwrap_or(1))?;
        method.run(
            &mut work,
            &a.pattern,
            [c.raw(), a.values().raw(), b.raw()],
            epilogue.raw(),
        )?;
        work.queue().map(|()| method.choice.kernel.name())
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
        self.method.choice.kernel.name()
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
        let (a, mut work) = (&self.matrix, self.matrix.device().work());
        self.method.run(
            &mut work,
            &a.pattern,
            [c.into().raw(), a.values().raw(), b.into().raw()],
            epilogue.raw(),
        )?;
        work.queue()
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
