//! A [`DeviceSpmmPlan`](super::DeviceSpmmPlan) without its element type.

use std::sync::Arc;

use tilewise_core::{DType, Shape};

use super::Method;
use super::sliced::Move;
use crate::dense::RawEpilogue;
use crate::device::Kernels;
use crate::sparse::{OwnedCsr, Pattern, RawCsr};
use crate::tensor::RawView;
use crate::{DeviceSparseOptions, Error, Result};

pub(crate) struct RawSpmmPlan {
    pub(crate) pattern: Arc<Pattern>,
    pub(crate) dtype: DType,
    pub(crate) method: Method,
    /// `None` if the method's layout holds all the values.
    csr: Option<OwnedCsr>,
}

impl RawSpmmPlan {
    pub(crate) fn new(
        a: RawCsr<'_>,
        columns: usize,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        let (pattern, dtype) = (a.pattern.clone(), a.values.dtype);
        pattern.device().require(Kernels::Float, dtype)?;
        pattern.device().recordings().forbid("planning")?;
        let method = Method::planned(&pattern, columns, dtype, options)?;
        let csr = method
            .needs_csr()
            .then(|| OwnedCsr::allocate(&pattern, dtype))
            .transpose()?;
        let plan = Self {
            pattern,
            dtype,
            method,
            csr,
        };
        plan.take_values(a.values, Move::Fill).map(|()| plan)
    }

    pub(crate) fn set_values(&mut self, values: RawView<'_>) -> Result<()> {
        self.take_values(values, Move::Update)
    }

    fn take_values<'a>(&'a self, mut values: RawView<'a>, direction: Move) -> Result<()> {
        let (pattern, mut work) = (&self.pattern, self.pattern.device().work());
        Error::check_shape(Shape::vector(pattern.nnz()), values.shape())?;
        if let Some(csr) = &self.csr {
            work.copy(csr.raw().values, values)?;
            values = csr.raw().values;
        }
        self.method
            .fill(&mut work, RawCsr { pattern, values }, direction)?;
        work.queue()
    }

    /// Queues the product, for the views C and B.
    pub(crate) fn run(&self, views: [RawView<'_>; 2], epilogue: RawEpilogue<'_>) -> Result<()> {
        let values = self.csr.as_ref().map(|csr| csr.raw().values);
        self.method.queue(&self.pattern, values, views, epilogue)
    }

    /// A plan for the same matrix, with its latest values, and a dense factor of `columns`.
    pub(crate) fn replanned(
        &self,
        columns: usize,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        if let Some(csr) = &self.csr {
            return Self::new(csr.raw(), columns, options);
        }
        let (csr, mut work) = (
            OwnedCsr::allocate(&self.pattern, self.dtype)?,
            self.pattern.device().work(),
        );
        self.method.fill(&mut work, csr.raw(), Move::Recover)?;
        work.queue()?;
        Self::new(csr.raw(), columns, options)
    }
}
