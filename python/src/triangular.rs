//! A triangle that is prepared for many solves.

use std::sync::{Mutex, PoisonError};

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use tilewise::Triangle;
use tilewise::base::Serial;

use crate::arrays::{Output, Type};
use crate::context::Context;
use crate::error::detached;
use crate::operand::Lent;
use crate::process::OfProcess;

/// A [`tilewise::TriangularPlan`], which has its own copy of the entries. Threads take turns to run it.
#[derive(Debug)]
#[pyclass(frozen, module = "tilewise._tilewise")]
pub(crate) struct TriangularPlan(OfProcess<Mutex<tilewise::TriangularPlan>>);

#[pymethods]
impl TriangularPlan {
    /// Prepares one triangle of `a`, or the transpose of that triangle.
    #[new]
    fn new<'py>(
        context: &Context,
        a: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        is_lower: bool,
        has_unit_diagonal: bool,
        is_transposed: bool,
    ) -> PyResult<Self> {
        let (lent, triangle) = (
            Lent::of(a, &dtype)?,
            Triangle::new(is_lower, has_unit_diagonal),
        );
        let plan = detached(a.py(), || {
            let a = lent.checked(&*context.0)?;
            match is_transposed {
                true => (context.0).plan_triangular(&a.view().transposed(), triangle.transposed()),
                false => context.0.plan_triangular(&*a, triangle),
            }
        })?;
        Ok(Self(OfProcess::new(Mutex::new(plan))))
    }

    fn run<'py>(
        &self,
        out: &Bound<'py, PyUntypedArray>,
        b: &Bound<'py, PyAny>,
        dtype: Type<'py>,
    ) -> PyResult<()> {
        let (mut x, b) = (Output::of(out)?, Lent::of(b, &dtype)?);
        detached(out.py(), || {
            let mut plan = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            plan.run(&mut *x.operand(), &*b.checked(&Serial)?)
        })
    }
}
