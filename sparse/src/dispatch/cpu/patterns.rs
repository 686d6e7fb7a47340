//! Patterns: taking one from a matrix, and multiplying by one. Most kernels need values, and are given ones.

use alloc::vec::Vec;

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
use crate::{Csr, CsrView, Pattern, PatternCow, PatternView, SparseView};

/// The kernels for one element type.
pub(super) struct Table {
    /// The pattern of a plain matrix.
    take: for<'a> fn(&CpuBackend, &'a dyn Operand) -> Result<PatternCow<'a>>,
    /// The matrix of ones on a pattern, or its transpose.
    with_ones: fn(&CpuBackend, Pattern, bool) -> Result<Array>,
    pub(super) multiply: mixed::Multiply,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            take: |cpu, x| {
                if x.is_sparse() {
                    let matrix = as_csr(x.sparse::<T>()?, cpu.memory_limit)?;
                    return Ok(matrix.into_pattern_and_values().0);
                }
                let matrix: Csr<T> = cpu.compact().sparsify(x.dense::<T>()?.into_matrix()?)?;
                Ok(matrix.into_pattern_and_values().0.into())
            },
            with_ones: |cpu, pattern, is_transposed| {
                let values = ones::<T>(cpu, pattern.nnz())?;
                let matrix = pattern.with_values(values)?;
                Ok(match is_transposed {
                    true => Array::new(matrix.transposed()),
                    false => Array::new(matrix),
                })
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
            None => {
                let take = self.table(x.dtype())?.patterns.take;
                match self.plain(x)? {
                    Plain::Same(x) => take(self, x),
                    Plain::Copy(copy) => Ok(take(self, &copy)?.into_owned()?.into()),
                }
            }
        }
    }

    /// A copy of [`pattern`](Self::pattern), as an operand of the type of `x`.
    pub(super) fn copy_pattern(&self, x: &dyn Operand) -> Result<Array> {
        let copy = self.owned(self.pattern(x)?)?;
        Ok(Array::new(TypedPattern(copy, x.dtype())))
    }

    /// A pattern as a matrix that stores its ones: in CSR, or in CSC if it is transposed.
    pub(super) fn with_ones(
        &self,
        (pattern, is_transposed): (PatternView<'_>, bool),
        dtype: DType,
    ) -> Result<Array> {
        let copy = self.owned(pattern.into())?;
        (self.table(dtype)?.patterns.with_ones)(self, copy, is_transposed)
    }

    fn owned(&self, pattern: PatternCow<'_>) -> Result<Pattern> {
        self.check_room(Shape::vector(pattern.nnz()), DType::I32)?;
        Ok(pattern.into_owned()?)
    }
}

fn ones<T: Element>(cpu: &CpuBackend, count: usize) -> Result<Vec<T>> {
    cpu.check_room(Shape::vector(count), T::DTYPE)?;
    let mut values = zeroed_on(count, cpu.executor())?;
    vector::fill(&mut values, T::ONE, cpu.executor());
    Ok(values)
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
    let values = ones::<T>(cpu, pattern.nnz())?;
    let mut matrix = HostView::from(SparseView::Csr(CsrView::on(pattern, &values)));
    if is_transposed {
        matrix.transpose_sparse();
    }
    (cpu.products(T::DTYPE)?.mixed)(job, c, &matrix)
}
