//! Which Python exception stands for each of tilewise's errors.

use pyo3::exceptions::{
    PyMemoryError, PyOverflowError, PyRuntimeError, PyTypeError, PyValueError, PyZeroDivisionError,
};
use pyo3::prelude::*;
use tilewise::dispatch::DispatchError;
use tilewise::sparse::SparseError;
use tilewise::stage::GemmError;
use tilewise::{Error, base, vulkan};

/// Runs `work` with the GIL released.
pub(crate) fn detached<R: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> tilewise::Result<R> + Send,
) -> PyResult<R> {
    py.detach(work).map_err(raised)
}

pub(crate) fn raised(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let exception = match &error {
        Error::Operator(cause) => of_operator(cause),
        _ => PyRuntimeError::new_err,
    };
    exception(error.to_string())
}

pyo3::import_exception!(numpy.linalg, LinAlgError);

type Exception = fn(String) -> PyErr;

fn of_operator(error: &DispatchError) -> Exception {
    match error {
        DispatchError::Core(cause) | DispatchError::Gemm(GemmError::Core(cause)) => of_core(cause),
        DispatchError::Sparse(cause) => of_sparse(cause),
        DispatchError::Overflow { .. } | DispatchError::OutOfRange { .. } => {
            PyOverflowError::new_err
        }
        DispatchError::DivisionByZero { .. } => PyZeroDivisionError::new_err,
        DispatchError::MixedTypes { .. } | DispatchError::SparseAndDense { .. } => {
            PyTypeError::new_err
        }
        DispatchError::Kernel(cause) => match cause.downcast_ref() {
            Some(vulkan::Error::OutOfMemory { .. }) => PyMemoryError::new_err,
            _ => PyRuntimeError::new_err,
        },
        _ => PyValueError::new_err,
    }
}

fn of_sparse(error: &SparseError) -> Exception {
    match error {
        SparseError::Core(cause) | SparseError::Gemm(GemmError::Core(cause)) => of_core(cause),
        SparseError::MemoryLimit { .. }
        | SparseError::OutOfMemory { .. }
        | SparseError::IndexOverflow {
            what: "entry count",
            ..
        } => PyMemoryError::new_err,
        SparseError::SumOverflow { .. } => PyOverflowError::new_err,
        SparseError::MissingPivot { .. }
        | SparseError::ZeroPivot { .. }
        | SparseError::NotPositive { .. } => LinAlgError::new_err,
        _ => PyValueError::new_err,
    }
}

fn of_core(error: &base::Error) -> Exception {
    match error {
        base::Error::OutOfMemory { .. } | base::Error::Overflow { .. } => PyMemoryError::new_err,
        base::Error::Undefined { .. } => PyTypeError::new_err,
        base::Error::Threads { .. } => PyRuntimeError::new_err,
        _ => PyValueError::new_err,
    }
}
