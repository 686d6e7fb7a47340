//! faer and sprs.

use anyhow::Result;
use faer::sparse::linalg::matmul::{sparse_dense_matmul, sparse_sparse_matmul};
use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{ArrayView2, ArrayViewMut2};
use sprs::smmp::{self, ThreadingStrategy};
use sprs::{CsMatViewI, prod};
use tilewise::Csr;
use tilewise::base::{MatrixView, Serial};
use tilewise::sparse::ops;

use crate::{Call, median, operands};

fn faer_transposed(a: &Csr<f64>) -> SparseColMatRef<'_, u32, f64> {
    let (rows, cols) = a.shape();
    SparseColMatRef::new(
        SymbolicSparseColMatRef::new_checked(cols, rows, a.offsets(), None, a.indices()),
        a.values(),
    )
}

fn parallelism(threads: usize) -> Par {
    if threads == 1 {
        Par::Seq
    } else {
        Par::rayon(threads)
    }
}

/// faer goes a column at a time, so it gets column-major operands. In place of a plan for a vector,
/// it may have the matrix in CSC.
pub fn faer_dense(stored: &Csr<f64>, columns: usize, call: Call, threads: usize) -> Result<f64> {
    let (a, par) = (&*operands::applied(stored, call)?, parallelism(threads));
    let ((rows, depth), [b, mut c]) = (a.shape(), operands::dense(a, columns)?);
    let transpose = (columns == 1 && call != Call::Once)
        .then(|| ops::transpose(a, &Serial))
        .transpose()?;
    let by_rows = (call != Call::Transposed).then_some(a);
    let mut fastest = f64::INFINITY;
    for (by_rows, matrix) in [(true, by_rows), (false, transpose.as_ref())] {
        let Some(matrix) = matrix.map(faer_transposed) else {
            continue;
        };
        let (seconds, ()) = median(|| {
            let b = MatRef::from_column_major_slice(&b, depth, columns);
            let c = MatMut::from_column_major_slice_mut(&mut c, rows, columns);
            match by_rows {
                true => sparse_dense_matmul(c, Accum::Replace, matrix.transpose(), b, 1.0, par),
                false => sparse_dense_matmul(c, Accum::Replace, matrix, b, 1.0, par),
            }
            Ok(())
        })?;
        let c = MatrixView::column_major(&c, rows, columns)?;
        operands::verify_dense(c, a, MatrixView::column_major(&b, depth, columns)?)?;
        fastest = fastest.min(seconds);
    }
    Ok(fastest)
}

/// `Bᵀ·Aᵀ` in CSC is `A·B` in CSR.
pub fn faer_sparse(a: &Csr<f64>, threads: usize) -> Result<f64> {
    let b = operands::partner(a)?;
    let (left, right) = (faer_transposed(&b), faer_transposed(a));
    let (seconds, c) = median(|| {
        Ok(sparse_sparse_matmul(
            left,
            right,
            1.0,
            parallelism(threads),
        )?)
    })?;
    operands::verify_sparse((c.col_ptr(), c.row_idx(), c.val()), a, &b)?;
    Ok(seconds)
}

fn sprs_view(a: &Csr<f64>) -> CsMatViewI<'_, f64, u32> {
    CsMatViewI::new(a.shape(), a.offsets(), a.indices(), a.values())
}

pub fn sprs_dense(stored: &Csr<f64>, columns: usize, call: Call) -> Result<f64> {
    let a = &*operands::applied(stored, call)?;
    let ((rows, depth), matrix) = (a.shape(), sprs_view(stored));
    let [b, mut c] = operands::dense(a, columns)?;
    let (seconds, ()) = median(|| {
        c.fill(0.0);
        if call == Call::Transposed {
            prod::mul_acc_mat_vec_csc(matrix.transpose_view(), &b[..], &mut c[..]);
        } else if columns == 1 {
            prod::mul_acc_mat_vec_csr(matrix, &b[..], &mut c[..]);
        } else {
            let b = ArrayView2::from_shape((depth, columns), &b)?;
            prod::csr_mulacc_dense_rowmaj(
                matrix,
                b,
                ArrayViewMut2::from_shape((rows, columns), &mut c)?,
            );
        }
        Ok(())
    })?;
    operands::verify_rows(&c, a, &b, columns)?;
    Ok(seconds)
}

pub fn sprs_sparse(a: &Csr<f64>, threads: usize) -> Result<f64> {
    let b = operands::partner(a)?;
    let (left, right) = (sprs_view(a), sprs_view(&b));
    smmp::set_thread_threading_strategy(ThreadingStrategy::Fixed(threads));
    let (seconds, c) = median(|| Ok(smmp::mul_csr_csr(left, right)))?;
    let (offsets, indices, values) = c.into_raw_storage();
    operands::verify_sparse((&offsets, &indices, &values), a, &b)?;
    Ok(seconds)
}
