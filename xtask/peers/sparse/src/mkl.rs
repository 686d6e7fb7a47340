//! MKL's inspector-executor routines, with 32-bit indices. `MKL_NUM_THREADS` sets its threads.

use std::ffi::c_void;
use std::path::Path;
use std::{ptr, slice};

use anyhow::{Result, ensure};
use libloading::Library;
use tilewise_sparse::Csr;

use crate::{median, operands};

const NOT_TRANSPOSED: i32 = 10;
const ROW_MAJOR: i32 = 101;
const EXPECTED_CALLS: i32 = 1_000_000;

#[repr(C)]
struct Description([i32; 3]);
const GENERAL: Description = Description([20, 42, 50]);

type Handle = *mut c_void;

/// Calls a routine whose parameters have the types given, and fails unless it succeeds.
macro_rules! call {
    ($mkl:expr, $name:literal, $($argument:expr => $type:ty),*) => {{
        // SAFETY: the types are those of `mkl_spblas.h`, and each caller's arrays outlive its handles.
        let status = unsafe { $mkl.0.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes())?($($argument),*) };
        ensure!(status == 0, "{} failed with status {status}", $name);
    }};
}

pub struct Mkl(&'static Library);

/// A matrix that MKL has made.
struct Matrix<'a>(&'a Mkl, Handle);

impl Drop for Matrix<'_> {
    fn drop(&mut self) {
        let destroy = || {
            call!(self.0, "mkl_sparse_destroy", self.1 => Handle);
            Ok(())
        };
        destroy().expect("MKL frees its own handles");
    }
}

impl Mkl {
    pub fn open(object: &Path) -> Result<Self> {
        // SAFETY: MKL's initialisers are sound, and it stays loaded for its threads' sake.
        Ok(Self(Box::leak(Box::new(unsafe { Library::new(object) }?))))
    }

    fn wrap<'a>(&'a self, a: &'a Csr<f64>) -> Result<Matrix<'a>> {
        let (mut handle, (rows, cols)) = (ptr::null_mut(), a.shape());
        call!(self, "mkl_sparse_d_create_csr", &mut handle => *mut Handle, 0 => i32, rows as i32 => i32, cols as i32 => i32,
            a.offsets().as_ptr() => *const u32, a.offsets()[1..].as_ptr() => *const u32,
            a.indices().as_ptr() => *const u32, a.values().as_ptr() => *const f64);
        Ok(Matrix(self, handle))
    }

    /// The analysis is not timed. Neither is looking up the routine.
    pub fn dense(&self, a: &Csr<f64>, columns: usize) -> Result<f64> {
        type Mv =
            unsafe extern "C" fn(i32, f64, Handle, Description, *const f64, f64, *mut f64) -> i32;
        type Mm = unsafe extern "C" fn(
            i32,
            f64,
            Handle,
            Description,
            i32,
            *const f64,
            i32,
            i32,
            f64,
            *mut f64,
            i32,
        ) -> i32;

        let (matrix, n) = (self.wrap(a)?, columns as i32);
        if columns == 1 {
            call!(self, "mkl_sparse_set_mv_hint", matrix.1 => Handle, NOT_TRANSPOSED => i32, GENERAL => Description,
                EXPECTED_CALLS => i32);
        } else {
            call!(self, "mkl_sparse_set_mm_hint", matrix.1 => Handle, NOT_TRANSPOSED => i32, GENERAL => Description,
                ROW_MAJOR => i32, n => i32, EXPECTED_CALLS => i32);
        }
        call!(self, "mkl_sparse_optimize", matrix.1 => Handle);
        // SAFETY: the types are those of `mkl_spblas.h`.
        let (mv, mm) = unsafe {
            (
                self.0.get::<Mv>(b"mkl_sparse_d_mv")?,
                self.0.get::<Mm>(b"mkl_sparse_d_mm")?,
            )
        };
        let [b, mut c] = operands::dense(a, columns)?;
        let (seconds, ()) = median(|| {
            let (b, c) = (b.as_ptr(), c.as_mut_ptr());
            // SAFETY: B and C have the sizes that the matrix and `n` call for.
            let status = unsafe {
                match columns {
                    1 => mv(NOT_TRANSPOSED, 1.0, matrix.1, GENERAL, b, 0.0, c),
                    _ => mm(
                        NOT_TRANSPOSED,
                        1.0,
                        matrix.1,
                        GENERAL,
                        ROW_MAJOR,
                        b,
                        n,
                        n,
                        0.0,
                        c,
                        n,
                    ),
                }
            };
            ensure!(status == 0, "the product failed with status {status}");
            Ok(())
        })?;
        operands::verify_rows(&c, a, &b, columns)?;
        Ok(seconds)
    }

    pub fn sparse(&self, a: &Csr<f64>) -> Result<f64> {
        let b = operands::partner(a)?;
        let (left, right) = (self.wrap(a)?, self.wrap(&b)?);
        let (seconds, c) = median(|| {
            let mut c = ptr::null_mut();
            call!(self, "mkl_sparse_spmm", NOT_TRANSPOSED => i32, left.1 => Handle, right.1 => Handle, &mut c => *mut Handle);
            call!(self, "mkl_sparse_order", c => Handle);
            Ok(Matrix(self, c))
        })?;

        let [mut base, mut rows, mut cols] = [0; 3];
        let ([mut starts, mut ends, mut indices], mut values) = ([ptr::null(); 3], ptr::null());
        call!(self, "mkl_sparse_d_export_csr", c.1 => Handle, &mut base => *mut i32, &mut rows => *mut i32, &mut cols => *mut i32,
            &mut starts => *mut *const u32, &mut ends => *mut *const u32, &mut indices => *mut *const u32,
            &mut values => *mut *const f64);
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
