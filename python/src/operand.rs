//! What Python passes as an operand.

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tilewise::sparse::{BsrView, CooView, DiaView, SparseError, SparseIndex};
use tilewise::{Csc, CscView, Csr, CsrView, DType, Element, Executor, Format, Operand, with_dtype};

use crate::arrays::{Elements, Type};
use crate::resident::Resident;

/// An operand whose memory has been borrowed, but whose indices are not yet checked.
pub(crate) enum Lent {
    Dense(Elements),
    Sparse(Box<Sparse>),
    Resident(Resident),
}

/// The arrays of one of SciPy's formats.
pub(crate) struct Sparse {
    format: Format,
    shape: (usize, usize),
    /// CSR's, CSC's or BSR's offsets and indices, COO's rows and columns, or DIA's offsets twice.
    indices: [Elements; 2],
    values: Elements,
}

impl Lent {
    /// Takes a NumPy array, a [`Resident`], or a tuple of a sparse format's name, its shape and its
    /// three arrays. Values of another type than `wanted` are converted, unless they are resident.
    pub(crate) fn of<'py>(x: &Bound<'py, PyAny>, wanted: &Type<'py>) -> PyResult<Self> {
        if let Ok(resident) = x.cast::<Resident>() {
            return Ok(Self::Resident(resident.get().clone()));
        }
        let Ok(parts) = x.cast::<PyTuple>() else {
            return Elements::of(x, wanted).map(Self::Dense);
        };
        type Indices<'py> = Bound<'py, PyUntypedArray>;
        let (name, shape, first, second, values): (Bound<'_, PyAny>, _, Indices, Indices, _) =
            parts.extract()?;
        let name: &str = name.extract()?;
        let format = *(Format::ALL.iter().find(|format| format.name() == name))
            .ok_or_else(|| PyValueError::new_err(format!("there is no format {name}")))?;
        if [&first, &second]
            .iter()
            .any(|it| !b"iu".contains(&it.dtype().kind()))
        {
            return Err(PyValueError::new_err("sparse indices must be integers"));
        }
        let (py, narrow) = (x.py(), numpy::dtype::<i32>(x.py()));
        let is_narrow = format != Format::Dia
            && [&first, &second]
                .iter()
                .all(|it| it.dtype().is_equiv_to(&narrow));
        let index = Type::of(if is_narrow {
            narrow
        } else {
            numpy::dtype::<i64>(py)
        })?;
        let indices = [
            Elements::packed(&first, &index)?,
            Elements::packed(&second, &index)?,
        ];
        Ok(Self::Sparse(Box::new(Sparse {
            format,
            shape,
            indices,
            values: Elements::packed(&values, wanted)?,
        })))
    }

    /// Checks the operand. Only a CSR or CSC matrix with unsorted or repeated indices is copied.
    pub(crate) fn checked(
        &self,
        executor: &dyn Executor,
    ) -> tilewise::Result<Box<dyn Operand + '_>> {
        Ok(match self {
            Self::Dense(elements) => elements.operand(),
            Self::Resident(resident) => Box::new(resident.view()?),
            Self::Sparse(sparse) => with_dtype!(sparse.values.dtype, T => {
                // A negative index reads as a huge one, which the check refuses.
                match sparse.indices[0].dtype {
                    DType::I32 => sparse.checked::<T, i32, u32>(executor),
                    _ => sparse.checked::<T, i64, u64>(executor),
                }?
            }),
        })
    }
}

impl Sparse {
    fn checked<T: Element, Signed: Element, I: SparseIndex>(
        &self,
        executor: &dyn Executor,
    ) -> Result<Box<dyn Operand + '_>, SparseError> {
        let [first, second]: [&[I]; 2] =
            (self.indices.each_ref()).map(|array| bytemuck::cast_slice(array.slice::<Signed>()));
        let (shape, values) = (self.shape, self.values.slice::<T>());
        let block = match *self.values.shape() {
            [_, rows, columns] => (rows, columns),
            _ => (1, 1),
        };
        // SciPy lets the arrays of a compressed format run on past the last offset.
        let count = first.last().map_or(0, |last| last.index());
        let used_indices = second.get(..count).unwrap_or(second);
        let used_values = values.get(..count.saturating_mul(block.0 * block.1));
        let used = (first, used_indices, used_values.unwrap_or(values));
        let copies =
            || -> Result<_, SparseError> { Ok((copy(used.0)?, copy(used.1)?, copy(used.2)?)) };
        let view: Result<Box<dyn Operand>, _> =
            match self.format {
                Format::Csr => CsrView::new_on(shape, used.0, used.1, used.2, executor)
                    .map(|it| Box::new(it) as _),
                Format::Csc => CscView::new_on(shape, used.0, used.1, used.2, executor)
                    .map(|it| Box::new(it) as _),
                Format::Bsr => {
                    BsrView::new(shape, block, used.0, used.1, used.2).map(|it| Box::new(it) as _)
                }
                Format::Dia => DiaView::<T>::new(shape, self.indices[0].slice(), values)
                    .map(|it| Box::new(it) as _),
                _ => CooView::new(shape, first, second, values).map(|it| Box::new(it) as _),
            };
        let is_untidy = matches!(
            view,
            Err(SparseError::Unsorted { .. } | SparseError::Duplicate { .. })
        );
        match self.format {
            Format::Csr if is_untidy => {
                let (offsets, indices, values) = copies()?;
                Ok(Box::new(Csr::from_unsorted(
                    shape, offsets, indices, values,
                )?))
            }
            Format::Csc if is_untidy => {
                let (offsets, indices, values) = copies()?;
                Ok(Box::new(Csc::from_unsorted(
                    shape, offsets, indices, values,
                )?))
            }
            _ => view,
        }
    }
}

fn copy<E: bytemuck::Pod>(items: &[E]) -> Result<Vec<E>, SparseError> {
    let mut copy = tilewise::base::zeroed_vec(items.len())?;
    copy.copy_from_slice(items);
    Ok(copy)
}
