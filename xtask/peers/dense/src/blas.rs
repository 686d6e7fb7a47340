//! OpenBLAS and MKL, through CBLAS. The environment sets their threads.

use std::ffi::c_int;
use std::path::Path;

use anyhow::Result;
use libloading::Library;

use crate::operands::{Real, Shape};
use crate::{Multiply, crates};

const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);
#[rustfmt::skip]
type Gemv<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);

/// A batch is shared among `threads`, and one row times a matrix goes to GEMV.
pub fn open<T: Real>(object: &Path, prefix: &str, threads: usize) -> Result<Multiply<T>> {
    let name = |routine| {
        format!(
            "{prefix}cblas_{}{routine}",
            if size_of::<T>() == 4 { 's' } else { 'd' }
        )
    };
    // SAFETY: the object is a BLAS with 32-bit integers, which stays loaded.
    let (gemm, gemv) = unsafe {
        let library = Box::leak(Box::new(Library::new(object)?));
        (
            *library.get::<Gemm<T>>(name("gemm").as_bytes())?,
            *library.get::<Gemv<T>>(name("gemv").as_bytes())?,
        )
    };
    crates::on_rayon(threads, move |shape, c, a, b, _| {
        let Shape {
            transposed_a,
            transposed_b,
            ..
        } = shape;
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|side| side as c_int);
        let (a_mode, lda) = if transposed_a {
            (TRANSPOSED, m)
        } else {
            (PLAIN, k)
        };
        let (b_mode, ldb) = if transposed_b {
            (TRANSPOSED, k)
        } else {
            (PLAIN, n)
        };
        let (c, a, b, one, zero) = (c.as_mut_ptr(), a.as_ptr(), b.as_ptr(), T::ONE, T::ZERO);
        // SAFETY: the slices hold matrices of these sizes and strides.
        unsafe {
            match (m, transposed_b) {
                (1, false) => gemv(ROW_MAJOR, TRANSPOSED, k, n, one, b, ldb, a, 1, zero, c, 1),
                (1, true) => gemv(ROW_MAJOR, PLAIN, n, k, one, b, ldb, a, 1, zero, c, 1),
                _ => gemm(
                    ROW_MAJOR, a_mode, b_mode, m, n, k, one, a, lda, b, ldb, zero, c, n,
                ),
            }
        }
    })
}
