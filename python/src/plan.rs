//! A matrix that is prepared for many products.

use std::sync::{Mutex, MutexGuard, PoisonError};

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use tilewise::base::Serial;
use tilewise::{ArrayView, MatmulOptions, Operand};

use crate::arrays::{Output, Type};
use crate::context::Context;
use crate::error::detached;
use crate::operand::Lent;
use crate::process::OfProcess;

/// A [`tilewise::Plan`], which has its own copy of the matrix. Threads take turns to run it.
#[derive(Debug)]
#[pyclass(frozen, module = "tilewise._tilewise")]
pub(crate) struct Plan {
    plan: OfProcess<Mutex<tilewise::Plan<'static>>>,
    is_transposed: bool,
}

#[pymethods]
impl Plan {
    /// Prepares `a`, or its transpose, for dense factors like one of this `shape`.
    #[new]
    fn new<'py>(
        context: &Context,
        a: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        is_transposed: bool,
        shape: Vec<usize>,
    ) -> PyResult<Self> {
        let lent = Lent::of(a, &dtype)?;
        let plan = detached(a.py(), || {
            let a = lent.checked(&*context.0)?;
            context
                .0
                .plan(&oriented(&*a, is_transposed), shape, MatmulOptions::new())
        })?;
        Ok(Self {
            plan: OfProcess::new(Mutex::new(plan)),
            is_transposed,
        })
    }

    fn run<'py>(
        &self,
        out: &Bound<'py, PyUntypedArray>,
        x: &Bound<'py, PyAny>,
        dtype: Type<'py>,
    ) -> PyResult<()> {
        let (mut c, x) = (Output::of(out)?, Lent::of(x, &dtype)?);
        detached(out.py(), || {
            self.lock().run(&mut *c.operand(), &*x.checked(&Serial)?)
        })
    }

    /// Takes the values of a matrix with the same pattern.
    fn update<'py>(&self, a: &Bound<'py, PyAny>, dtype: Type<'py>) -> PyResult<()> {
        let lent = Lent::of(a, &dtype)?;
        detached(a.py(), || {
            self.lock()
                .update(&oriented(&*lent.checked(&Serial)?, self.is_transposed))
        })
    }
}

impl Plan {
    fn lock(&self) -> MutexGuard<'_, tilewise::Plan<'static>> {
        self.plan.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn oriented(a: &dyn Operand, is_transposed: bool) -> ArrayView<'_> {
    match is_transposed {
        true => a.view().transposed(),
        false => a.view(),
    }
}
