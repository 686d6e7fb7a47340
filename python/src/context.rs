//! The operators that Python calls.

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tilewise::{
    Array, DType, Executor, Format, Map, MatmulOptions, Normalization, Operand, Semiring, Triangle,
};

use crate::arrays::{Output, Type, exported};
use crate::error::{detached, raised};
use crate::operand::Lent;
use crate::process::OfProcess;
use crate::resident::Resident;

/// A [`tilewise::Context`]. Each method converts host operands to the type that it is given.
#[derive(Debug)]
#[pyclass(frozen, module = "tilewise._tilewise")]
pub(crate) struct Context(pub(crate) OfProcess<tilewise::Context>);

#[pymethods]
impl Context {
    /// Zero `threads` means one for each core.
    #[new]
    fn new(py: Python<'_>, device: &str, threads: usize) -> PyResult<Self> {
        let unknown = |error| PyValueError::new_err(format!("device {device:?}: {error}"));
        let builder = tilewise::Context::builder().with_device(device.parse().map_err(unknown)?);
        let context = detached(py, || builder.with_threads(threads).build())?;
        Ok(Self(OfProcess::new(context)))
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    /// The most bytes that a result may take.
    #[getter]
    fn memory(&self) -> u64 {
        self.0.cpu().memory
    }

    fn matmul_into<'py>(
        &self,
        out: &Bound<'py, PyUntypedArray>,
        a: &Bound<'py, PyAny>,
        b: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        precision: &str,
    ) -> PyResult<()> {
        let (mut c, options) = (Output::of(out)?, options(precision)?);
        // Beside a dense factor of `float32`, one of `float16` is not widened.
        let arrays = [a, b].map(|x| x.cast::<PyUntypedArray>().ok());
        let may_be_narrow = dtype.dtype == DType::F32 && arrays.iter().all(Option::is_some);
        let lend = |x, array: Option<&Bound<'py, PyUntypedArray>>| {
            let own = array.filter(|_| may_be_narrow).map(|array| array.dtype());
            match own.filter(|own| own.char() == b'e' && own.is_native_byteorder() != Some(false)) {
                Some(half) => Lent::of(x, &Type::of(half)?),
                None => Lent::of(x, &dtype),
            }
        };
        let (a, b, context) = (lend(a, arrays[0])?, lend(b, arrays[1])?, &*self.0);
        detached(out.py(), || {
            context.matmul_into(
                &mut *c.operand(),
                &*a.checked(context)?,
                &*b.checked(context)?,
                options,
            )
        })
    }

    /// The CSR arrays of a product of sparse matrices, or of the `top_n` entries of its rows.
    fn sparse_product<'py>(
        &self,
        a: &Bound<'py, PyAny>,
        b: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        precision: &str,
        top_n: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = options(precision)?;
        let c = self.with_pair([a, b], &dtype, |context, a, b| match top_n {
            Some(n) => context.top_n(a, b, n),
            None => context.matmul_with(a, b, options),
        })?;
        exported(a.py(), c)
    }

    /// A product over a semiring. `mask` is lent in `dtype` too, beside whether it is complemented.
    fn semiring_product<'py>(
        &self,
        a: &Bound<'py, PyAny>,
        b: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        semiring: &str,
        mask: Option<(Bound<'py, PyAny>, bool)>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let options = MatmulOptions::new().with_semiring(semiring_named(semiring)?);
        let (mask, is_complemented) = mask.unzip();
        let mask = mask.map(|mask| Lent::of(&mask, &dtype)).transpose()?;
        let c = self.with_pair([a, b], &dtype, |context, a, b| {
            let mask = mask.as_ref().map(|it| it.checked(context)).transpose()?;
            let options = match (mask.as_deref(), is_complemented) {
                (Some(mask), Some(true)) => options.with_complemented_mask(mask),
                (Some(mask), _) => options.with_mask(mask),
                (None, _) => options,
            };
            context.matmul_with(a, b, options)
        })?;
        returned_like(a, c)
    }

    fn solve_triangular<'py>(
        &self,
        a: &Bound<'py, PyAny>,
        b: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        is_lower: bool,
        has_unit_diagonal: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let triangle = Triangle::new(is_lower, has_unit_diagonal);
        let x = self.with_pair([a, b], &dtype, |it, a, b| {
            it.solve_triangular(a, b, triangle)
        })?;
        returned_like(a, x)
    }

    /// The CSR arrays of IC(0) if `is_cholesky`, and otherwise of ILU(0).
    fn incomplete_factors<'py>(
        &self,
        a: &Bound<'py, PyAny>,
        dtype: Type<'py>,
        is_cholesky: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let lent = Lent::of(a, &dtype)?;
        let factors = detached(a.py(), || match lent.checked(&*self.0)? {
            a if is_cholesky => self.0.ic0(&*a),
            a => self.0.ilu0(&*a),
        })?;
        exported(a.py(), factors)
    }

    /// The CSR arrays of a copy of a sparse matrix, sorted and without duplicates.
    fn to_csr<'py>(&self, x: &Bound<'py, PyAny>, dtype: Type<'py>) -> PyResult<Bound<'py, PyAny>> {
        let lent = Lent::of(x, &dtype)?;
        let csr = detached(x.py(), || {
            self.0.to_sparse(&*lent.checked(&*self.0)?, Format::Csr)
        })?;
        exported(x.py(), csr)
    }

    /// A copy on the context's device. A resident operand is converted there.
    fn upload<'py>(&self, x: &Bound<'py, PyAny>, dtype: Type<'py>) -> PyResult<Resident> {
        let (lent, dtype) = (Lent::of(x, &dtype)?, dtype.dtype);
        let copy = detached(x.py(), || match &lent {
            Lent::Resident(x) => self.0.cast(&x.view()?, dtype),
            _ => self.0.upload(&*lent.checked(&*self.0)?),
        });
        copy.map(Resident::new)
    }

    /// The pattern of a matrix, which a host operand puts on the context's device.
    fn pattern<'py>(&self, x: &Bound<'py, PyAny>, dtype: Type<'py>) -> PyResult<Resident> {
        let lent = Lent::of(x, &dtype)?;
        let pattern = detached(x.py(), || {
            let pattern = self.0.to_pattern(&*lent.checked(&*self.0)?)?;
            match lent {
                Lent::Resident(_) => Ok(pattern),
                _ => self.0.upload(&pattern),
            }
        });
        pattern.map(Resident::new)
    }

    /// A copy on the context's device of an array that `home` holds, stored as that is.
    fn adopt(&self, py: Python<'_>, x: &Resident, home: &Self) -> PyResult<Resident> {
        detached(py, || self.0.upload(&home.0.download(&x.view()?)?)).map(Resident::new)
    }

    /// A dense array as NumPy's, or the CSR arrays of a sparse one.
    fn download<'py>(&self, py: Python<'py>, x: &Resident) -> PyResult<Bound<'py, PyAny>> {
        exported(py, detached(py, || self.0.download(&x.view()?))?)
    }

    /// A product of resident operands, in the wider of their types.
    fn matmul(
        &self,
        py: Python<'_>,
        a: &Resident,
        b: &Resident,
        precision: &str,
    ) -> PyResult<Resident> {
        let options = options(precision)?;
        let product = || -> tilewise::Result<Array> {
            let (a, b) = (a.view()?, b.view()?);
            match self.0.matmul_with(&a, &b, options)? {
                c if c.dtype() == a.dtype() || a.dtype() != b.dtype() => Ok(c),
                sums => self.0.cast(&sums, a.dtype()),
            }
        };
        detached(py, product).map(Resident::new)
    }

    /// An element-wise function, by its name, of resident operands.
    fn map(&self, py: Python<'_>, function: &str, inputs: Vec<Resident>) -> PyResult<Resident> {
        let found = Map::ALL.iter().find(|known| known.name() == function);
        let function = *found.ok_or_else(|| PyValueError::new_err(function.to_owned()))?;
        let result = detached(py, || {
            let views: Vec<_> = inputs
                .iter()
                .map(Resident::view)
                .collect::<Result<_, _>>()?;
            let inputs: Vec<_> = views.iter().map(|view| view as &dyn Operand).collect();
            self.0.map(function, &inputs)
        });
        result.map(Resident::new)
    }

    /// A function of each row, by its name.
    fn normalize(
        &self,
        py: Python<'_>,
        function: &str,
        x: &Resident,
        epsilon: f64,
    ) -> PyResult<Resident> {
        let found = Normalization::ALL
            .iter()
            .find(|known| known.name() == function);
        let function = *found.ok_or_else(|| PyValueError::new_err(function.to_owned()))?;
        detached(py, || self.0.normalize(function, &x.view()?, epsilon)).map(Resident::new)
    }

    /// A copy of `x`, dense or sparse, times the one element of `factor`.
    fn scaled(&self, py: Python<'_>, x: &Resident, factor: &Resident) -> PyResult<Resident> {
        let result = detached(py, || {
            let mut copy = self.0.duplicate(&x.view()?)?;
            self.0
                .scale(&mut *copy, tilewise::Factor::of(&factor.view()?))?;
            Ok(copy)
        });
        result.map(Resident::new)
    }
}

impl Context {
    /// Checks two operands and calls `work` on them, with the GIL released.
    fn with_pair<'py, R: Send>(
        &self,
        [a, b]: [&Bound<'py, PyAny>; 2],
        dtype: &Type<'py>,
        work: impl FnOnce(&tilewise::Context, &dyn Operand, &dyn Operand) -> tilewise::Result<R> + Send,
    ) -> PyResult<R> {
        let (py, a, b) = (a.py(), Lent::of(a, dtype)?, Lent::of(b, dtype)?);
        detached(py, || {
            work(&self.0, &*a.checked(&*self.0)?, &*b.checked(&*self.0)?)
        })
    }
}

/// A result that stays on its device if `operand` does, and is otherwise exported.
fn returned_like<'py>(operand: &Bound<'py, PyAny>, result: Array) -> PyResult<Bound<'py, PyAny>> {
    match operand.is_instance_of::<Resident>() {
        true => Ok(Bound::new(operand.py(), Resident::new(result))?.into_any()),
        false => exported(operand.py(), result),
    }
}

fn semiring_named(name: &str) -> PyResult<Semiring> {
    let found = Semiring::ALL.iter().find(|known| known.name() == name);
    found.copied().ok_or_else(|| {
        let names: Vec<_> = Semiring::ALL.iter().map(|known| known.name()).collect();
        PyValueError::new_err(format!(
            "semiring {name:?} is not one of {}",
            names.join(", ")
        ))
    })
}

fn options(precision: &str) -> PyResult<MatmulOptions<'static>> {
    Ok(MatmulOptions::new().with_precision(precision.parse().map_err(raised)?))
}
