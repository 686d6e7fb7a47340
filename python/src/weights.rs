//! Weights in host memory that are narrower than the `float32` that they stand for.

use std::path::PathBuf;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use tilewise::io::{self, ErrorKind, Reader};
use tilewise::{Array, Quantized, QuantizedView, WeightFormat, with_dtype};

use crate::arrays::{Elements, Type};
use crate::error::detached;
use crate::resident::Resident;

/// A matrix, rounded to the format with this name.
#[pyfunction]
pub(crate) fn quantized(matrix: &Bound<'_, PyAny>, format: &str) -> PyResult<Resident> {
    let names = || Vec::from_iter(WeightFormat::ALL.iter().map(|it| it.name())).join(", ");
    let found = WeightFormat::ALL
        .iter()
        .find(|known| known.name() == format);
    let format = *found.ok_or_else(|| {
        PyValueError::new_err(format!("format {format:?} is not one of {}", names()))
    })?;
    let values = Elements::of(matrix, &Type::of(numpy::dtype::<f32>(matrix.py()))?)?;
    let weights = detached(matrix.py(), || {
        Ok(Quantized::from_matrix(
            format,
            values.operand().dense()?.into_matrix()?,
        )?)
    });
    weights.map(|weights| Resident::new(Array::new(weights)))
}

/// A copy of an `int8` matrix of this `size`, with a scale for each row.
#[pyfunction]
pub(crate) fn per_channel<'py>(
    values: &Bound<'py, PyAny>,
    scales: &Bound<'py, PyAny>,
    size: [usize; 2],
) -> PyResult<Resident> {
    let py = values.py();
    let values = Elements::packed(values, &Type::of(numpy::dtype::<i8>(py))?)?;
    let scales = Elements::packed(scales, &Type::of(numpy::dtype::<f32>(py))?)?;
    let weights = detached(py, || {
        Ok(Quantized::from_view(QuantizedView::per_channel(
            values.slice(),
            scales.slice(),
            size,
        )?)?)
    });
    weights.map(|weights| Resident::new(Array::new(weights)))
}

/// The tensor at `FILE` or `FILE:NAME` as it is stored, and the name of its element type.
#[pyfunction]
pub(crate) fn read_gguf(py: Python<'_>, location: PathBuf) -> PyResult<(Resident, &'static str)> {
    let read = || -> Result<Array, io::Error> {
        let reader = Reader::open(location)?;
        match reader.summary().weight_format {
            Some(_) => reader.read_quantized().map(Array::new),
            None => with_dtype!(reader.dtype(), T => reader.read::<T>().map(Array::from)),
        }
    };
    let array = py.detach(read).map_err(|error| match error.kind() {
        ErrorKind::Io(cause) => std::io::Error::new(cause.kind(), error.to_string()).into(),
        ErrorKind::TooLarge { .. } => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    })?;
    let dtype = array.dtype().name();
    Ok((Resident::new(array), dtype))
}
