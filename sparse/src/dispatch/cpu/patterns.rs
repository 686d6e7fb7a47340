//! Patterns: taking one from a matrix, and multiplying by one. Most kernels need values, and are given ones.

use tilewise_core::simd::Isa;
use tilewise_core::{DType, Element, Shape};
use tilewise_stage::vector;

use super::mixed::{self, Job, on_vectors};
use super::{CpuBackend, Plain, Registrar, Result};
use crate::convert::{as_csr, transposed_pattern};
use crate::dispatch::host_operands::TypedPattern;
use crate::dispatch::{Array, HostView, Operand, ops};
use crate::memory::zeroed_on;
use crate::spmv::SpmvCall;
use crate::{Csr, CsrView, PatternCow, SparseView};

/// The kernels for one element type.
pub(super) struct Table {
    take: for<'a> fn(&CpuBackend, Plain<'a>) -> Result<PatternCow<'a>>,
    to_ones: fn(&dyn Operand) -> Result<Array>,
    pub(super) multiply: mixed::Multiply,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            take: take::<T>,
            to_ones: |x| {
                let ones = x.to_ones::<T>()?.map(Array::of_sparse);
                ones.ok_or_else(|| x.is_not("a sparse", T::DTYPE))
            },
            multiply: multiply::<T>,
        }
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::PATTERN, |cpu, _, (x,)| cpu.copy_pattern(x))
}

impl CpuBackend {
    /// The positions of a matrix's entries by rows, which are borrowed if they are stored so.
    pub(super) fn pattern<'a>(&self, x: &'a dyn Operand) -> Result<PatternCow<'a>> {
        match x.host().and_then(HostView::pattern) {
            Some((pattern, false)) => Ok(pattern.into()),
            Some((pattern, true)) => {
                Ok(transposed_pattern(pattern, self.executor(), self.memory_limit)?.into())
            }
            None => (self.table(x.dtype())?.patterns.take)(self, self.plain(x)?),
        }
    }

    /// A copy of [`pattern`](Self::pattern), as an operand of the type of `x`.
    pub(super) fn copy_pattern(&self, x: &dyn Operand) -> Result<Array> {
        let pattern = self.pattern(x)?;
        self.check_room(Shape::vector(pattern.nnz()), DType::I32)?;
        Ok(Array::new(TypedPattern(pattern.into_owned()?, x.dtype())))
    }

    /// A pattern as a matrix that stores its ones.
    pub(super) fn to_ones(&self, x: &dyn Operand) -> Result<Array> {
        for dtype in [DType::I32, x.dtype()] {
            self.check_room(Shape::vector(x.stored()), dtype)?;
        }
        (self.table(x.dtype())?.patterns.to_ones)(x)
    }
}

/// The pattern of a matrix that has values.
fn take<'a, T: Element>(cpu: &CpuBackend, x: Plain<'a>) -> Result<PatternCow<'a>> {
    let matrix: Csr<T> = match x {
        x if !x.is_sparse() => cpu.compact().sparsify(x.dense::<T>()?.into_matrix()?)?,
        Plain::Same(x) => {
            return Ok(as_csr(x.sparse::<T>()?, cpu.memory_limit)?
                .into_pattern_and_values()
                .0);
        }
        Plain::Copy(copy) => match copy.downcast() {
            Ok(matrix) => matrix,
            Err(other) => as_csr(other.sparse()?, cpu.memory_limit)?.into_owned()?,
        },
    };
    Ok(matrix.into_pattern_and_values().0.into())
}

/// A pattern times a dense factor. Making values would take longer than a product with a vector does,
/// so that has a kernel of its own.
fn multiply<T: Element>(job: &Job<'_>, c: &mut dyn Operand, matrix: &HostView<'_>) -> Result<()> {
    let (pattern, is_transposed) = matrix.pattern().expect("only a pattern is passed here");
    let cpu = job.cpu;
    if const { !T::DTYPE.is_integer() } && job.is_plain_spmv() && !is_transposed {
        let (shape, isa) = (pattern.shape(), Isa::detect());
        let outcome = job.for_each::<T, true>(c, None, &mut |c, x, epilogue| {
            on_vectors(c, x, |y, x| {
                let call = SpmvCall::new(y, shape, x, epilogue, isa, cpu.executor())?;
                job.report(call.run_pattern(pattern).selected());
                Ok(())
            })
        });
        return outcome.map(drop);
    }
    cpu.check_room(Shape::vector(pattern.nnz()), T::DTYPE)?;
    let mut values = zeroed_on(pattern.nnz(), cpu.executor())?;
    vector::fill(&mut values, T::ONE, cpu.executor());
    let mut matrix = HostView::from(SparseView::Csr(CsrView::on(pattern, &values)));
    if is_transposed {
        matrix.transpose_sparse();
    }
    (cpu.products(T::DTYPE)?.mixed)(job, c, &matrix)
}
