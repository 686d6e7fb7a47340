//! An array that stays on a device, and views of it.

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use tilewise::dispatch::DispatchError;
use tilewise::{Array, ArrayView, DType};

use crate::arrays::Type;
use crate::error::raised;
use crate::process::OfProcess;

/// A view that keeps its array alive. An [`ArrayView`] borrows, so this holds the steps that make
/// one.
#[derive(Clone, Debug)]
#[pyclass(frozen, from_py_object, module = "tilewise._tilewise")]
pub(crate) struct Resident {
    array: Arc<OfProcess<Array>>,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Slice(usize, Range<usize>, isize),
    Select(usize, usize),
    /// A new axis of one element.
    Insert(usize),
    /// Reverses the order of the axes.
    Transpose,
    /// Another type for a pattern's ones.
    Retype(DType),
}

impl Resident {
    pub(crate) fn new(array: Array) -> Self {
        Self {
            array: Arc::new(OfProcess::new(array)),
            steps: Vec::new(),
        }
    }

    pub(crate) fn view(&self) -> Result<ArrayView<'_>, DispatchError> {
        (self.steps.iter()).try_fold(self.array.view(), |view, step| match *step {
            Step::Slice(axis, ref range, step) => {
                view.sliced(axis, range.clone())?.stepped(axis, step)
            }
            Step::Select(axis, index) => view.select(axis, index),
            Step::Insert(axis) => {
                let shape = view.shape();
                let (before, after) = shape.split_at(axis.min(shape.rank()));
                view.reshaped([before, &[1], after].concat())
            }
            Step::Transpose if view.shape().rank() <= 2 => Ok(view.transposed()),
            Step::Transpose => view.permuted(Vec::from_iter((0..view.shape().rank()).rev())),
            Step::Retype(dtype) => Ok(view.retyped(dtype)),
        })
    }

    fn then(&self, step: Step) -> PyResult<Self> {
        let mut next = self.clone();
        next.steps.push(step);
        next.view().map_err(raised)?;
        Ok(next)
    }
}

#[pymethods]
impl Resident {
    #[getter]
    fn shape(&self) -> PyResult<Vec<usize>> {
        Ok(self.view().map_err(raised)?.shape().to_vec())
    }

    #[getter]
    fn is_sparse(&self) -> bool {
        self.array.is_sparse()
    }

    /// How the array is stored, if that is in a way that NumPy and SciPy have no type for.
    #[getter]
    fn format(&self) -> Option<&'static str> {
        match self.array.weight_format() {
            Some(format) => Some(format.name()),
            None if self.array.is_pattern() => Some("pattern"),
            None => (self.array.dtype() == DType::BF16).then_some(DType::BF16.name()),
        }
    }

    /// Every `step`-th element of `start..stop` along an axis; a negative step runs from the last.
    fn sliced(&self, axis: usize, start: usize, stop: usize, step: isize) -> PyResult<Self> {
        self.then(Step::Slice(axis, start..stop, step))
    }

    fn selected(&self, axis: usize, index: usize) -> PyResult<Self> {
        self.then(Step::Select(axis, index))
    }

    fn with_new_axis(&self, axis: usize) -> PyResult<Self> {
        self.then(Step::Insert(axis))
    }

    fn transposed(&self) -> PyResult<Self> {
        self.then(Step::Transpose)
    }

    fn retyped(&self, dtype: Type<'_>) -> PyResult<Self> {
        self.then(Step::Retype(dtype.dtype))
    }
}
