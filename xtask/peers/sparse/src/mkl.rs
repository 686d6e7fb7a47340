//! MKL's inspector-executor routines, with 32-bit indices. `MKL_NUM_THREADS` sets its threads.

use std::ffi::c_void;
use std::path::Path;
use std::{ptr, slice};

use anyhow::{Result, ensure};
use libloading::Library;
use tilewise::Csr;

use crate::{Call, median, operands, solver};

const NOT_TRANSPOSED: i32 = 10;
const TRANSPOSED: i32 = 11;
const ROW_MAJOR: i32 = 101;
const EXPECTED_CALLS: i32 = 1_000_000;

#[repr(C)]
struct Description([i32; 3]);
const GENERAL: Description = Description([20, 42, 50]);

type Handle = *mut c_void;
type Index = *const u32;

/// Declares the routines, which are looked up once so that no timing includes that.
macro_rules! routines {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Mkl {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Mkl {
            pub fn open(object: &Path) -> Result<Self> {
                // SAFETY: MKL's initialisers are sound, it stays loaded for good, and the types are
                // those of `mkl_spblas.h` and `mkl_cblas.h`.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(object)?));
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }
    };
}

routines! {
    mkl_sparse_d_create_csr(*mut Handle, i32, i32, i32, Index, Index, Index, *const f64) -> i32;
    mkl_sparse_d_export_csr(Handle, *mut i32, *mut i32, *mut i32, *mut Index, *mut Index, *mut Index, *mut *const f64) -> i32;
    mkl_sparse_destroy(Handle) -> i32;
    mkl_sparse_set_mv_hint(Handle, i32, Description, i32) -> i32;
    mkl_sparse_set_mm_hint(Handle, i32, Description, i32, i32, i32) -> i32;
    mkl_sparse_optimize(Handle) -> i32;
    mkl_sparse_d_mv(i32, f64, Handle, Description, *const f64, f64, *mut f64) -> i32;
    mkl_sparse_d_mm(i32, f64, Handle, Description, i32, *const f64, i32, i32, f64, *mut f64, i32) -> i32;
    mkl_sparse_spmm(i32, Handle, Handle, *mut Handle) -> i32;
    mkl_sparse_order(Handle) -> i32;
    cblas_ddot(i32, *const f64, i32, *const f64, i32) -> f64;
    cblas_daxpy(i32, f64, *const f64, i32, *mut f64, i32);
    cblas_daxpby(i32, f64, *const f64, i32, f64, *mut f64, i32);
}

/// Calls a sparse routine, and fails unless it succeeds.
macro_rules! call {
    ($mkl:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: each caller's arrays have the sizes that it states, and outlive its handles.
        let status = unsafe { ($mkl.$name)($($argument),*) };
        ensure!(status == 0, "{} failed with status {status}", stringify!($name));
    }};
}

/// A matrix that MKL has made.
struct Matrix<'a>(&'a Mkl, Handle);

impl Drop for Matrix<'_> {
    fn drop(&mut self) {
        let destroy = || {
            call!(self.0, mkl_sparse_destroy(self.1));
            Ok(())
        };
        destroy().expect("MKL frees its own handles");
    }
}

impl Matrix<'_> {
    /// Lets MKL prepare for so many `calls` with `n` dense columns.
    fn analyse(&self, n: i32, calls: i32) -> Result<()> {
        let &Self(mkl, a) = self;
        match n {
            1 => call!(
                mkl,
                mkl_sparse_set_mv_hint(a, NOT_TRANSPOSED, GENERAL, calls)
            ),
            _ => call!(
                mkl,
                mkl_sparse_set_mm_hint(a, NOT_TRANSPOSED, GENERAL, ROW_MAJOR, n, calls)
            ),
        }
        call!(mkl, mkl_sparse_optimize(a));
        Ok(())
    }

    /// Overwrites `c` with the product. It and `b` have `n` columns, and the rows that the matrix
    /// calls for.
    fn multiply(&self, operation: i32, c: &mut [f64], b: &[f64], n: i32) -> Result<()> {
        let (&Self(mkl, a), b, c) = (self, b.as_ptr(), c.as_mut_ptr());
        match n {
            1 => call!(mkl, mkl_sparse_d_mv(operation, 1.0, a, GENERAL, b, 0.0, c)),
            _ => call!(
                mkl,
                mkl_sparse_d_mm(operation, 1.0, a, GENERAL, ROW_MAJOR, b, n, n, 0.0, c, n)
            ),
        }
        Ok(())
    }
}

impl solver::Library for Matrix<'_> {
    fn multiply(&mut self, y: &mut [f64], x: &[f64]) -> Result<()> {
        Matrix::multiply(self, NOT_TRANSPOSED, y, x, 1)
    }

    fn dot(&self, x: &[f64], y: &[f64]) -> Result<f64> {
        let len = x.len().min(y.len()) as i32;
        // SAFETY: both vectors have `len` elements.
        Ok(unsafe { (self.0.cblas_ddot)(len, x.as_ptr(), 1, y.as_ptr(), 1) })
    }

    fn axpby(&self, y: &mut [f64], alpha: f64, x: &[f64], beta: f64) -> Result<()> {
        let (len, x, y) = (x.len().min(y.len()) as i32, x.as_ptr(), y.as_mut_ptr());
        // SAFETY: both vectors have `len` elements.
        unsafe {
            match beta {
                1.0 => (self.0.cblas_daxpy)(len, alpha, x, 1, y, 1),
                _ => (self.0.cblas_daxpby)(len, alpha, x, 1, beta, y, 1),
            }
        }
        Ok(())
    }
}

impl Mkl {
    fn wrap<'a>(&'a self, a: &'a Csr<f64>) -> Result<Matrix<'a>> {
        let (mut handle, rows, cols) = (ptr::null_mut(), a.shape().0 as i32, a.shape().1 as i32);
        let (starts, ends) = (a.offsets().as_ptr(), a.offsets()[1..].as_ptr());
        let (indices, values) = (a.indices().as_ptr(), a.values().as_ptr());
        call!(
            self,
            mkl_sparse_d_create_csr(&mut handle, 0, rows, cols, starts, ends, indices, values)
        );
        Ok(Matrix(self, handle))
    }

    /// With no plan, each call wraps the arrays in a handle of its own.
    pub fn dense(&self, stored: &Csr<f64>, columns: usize, call: Call) -> Result<f64> {
        let (a, n) = (&*operands::applied(stored, call)?, columns as i32);
        let ([b, mut c], planned) = (operands::dense(a, columns)?, self.wrap(stored)?);
        if call == Call::Planned {
            planned.analyse(n, EXPECTED_CALLS)?;
        }
        let (seconds, ()) = median(|| match call {
            Call::Planned => planned.multiply(NOT_TRANSPOSED, &mut c, &b, n),
            Call::Once => self.wrap(stored)?.multiply(NOT_TRANSPOSED, &mut c, &b, n),
            Call::Transposed => self.wrap(stored)?.multiply(TRANSPOSED, &mut c, &b, n),
        })?;
        operands::verify_rows(&c, a, &b, columns)?;
        Ok(seconds)
    }

    pub fn solve(&self, a: &Csr<f64>, steps: usize) -> Result<f64> {
        let set_up = |is_planned| {
            let matrix = self.wrap(a)?;
            if is_planned {
                matrix.analyse(1, steps.try_into()?)?;
            }
            Ok(matrix)
        };
        Ok(solver::time(a, steps, set_up)?.0)
    }

    pub fn sparse(&self, a: &Csr<f64>) -> Result<f64> {
        let b = operands::partner(a)?;
        let (left, right) = (self.wrap(a)?, self.wrap(&b)?);
        let (seconds, c) = median(|| {
            let mut c = ptr::null_mut();
            call!(
                self,
                mkl_sparse_spmm(NOT_TRANSPOSED, left.1, right.1, &mut c)
            );
            call!(self, mkl_sparse_order(c));
            Ok(Matrix(self, c))
        })?;

        let [mut base, mut rows, mut cols] = [0; 3];
        let ([mut starts, mut ends, mut indices], mut values) = ([ptr::null(); 3], ptr::null());
        call!(
            self,
            mkl_sparse_d_export_csr(
                c.1,
                &mut base,
                &mut rows,
                &mut cols,
                &mut starts,
                &mut ends,
                &mut indices,
                &mut values
            )
        );
        // SAFETY: the arrays are those of `c`, which is alive: an end for each row, and the entries up to the last.
        unsafe {
            let offsets = [&[0], slice::from_raw_parts(ends, rows as usize)].concat();
            let nnz = offsets[rows as usize] as usize;
            let parts = (
                &offsets[..],
                slice::from_raw_parts(indices, nnz),
                slice::from_raw_parts(values, nnz),
            );
            operands::verify_sparse(parts, a, &b)?;
        }
        Ok(seconds)
    }
}
