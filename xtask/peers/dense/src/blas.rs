//! OpenBLAS and MKL, through CBLAS. The environment sets their threads.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::path::Path;

use anyhow::{Result, bail};
use libloading::Library;
use tilewise::{DType, Element};

use crate::shape::Shape;
use crate::{Prepare, faer};

const ROW_MAJOR: c_int = 101;
const PLAIN: c_int = 111;
const TRANSPOSED: c_int = 112;

/// `S` is how the routine takes alpha and beta: as reals, or as pointers to complex numbers.
#[rustfmt::skip]
type Gemm<S> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, S, In, c_int, In, c_int, S, Out, c_int,
);
type Gemv<S> =
    unsafe extern "C" fn(c_int, c_int, c_int, c_int, S, In, c_int, In, c_int, S, Out, c_int);
type In = *const c_void;
type Out = *mut c_void;

/// A routine whose signature depends on the element type.
type Routine = unsafe extern "C" fn();

/// A batch is shared among `threads`, and one row times a matrix goes to GEMV if the type has one.
pub fn open<T: Element>(object: &Path, prefix: &str, threads: usize) -> Result<Prepare<T>> {
    let (gemm, gemv) = match T::DTYPE {
        DType::F32 => ("sgemm", Some("sgemv")),
        DType::F64 => ("dgemm", Some("dgemv")),
        DType::C32 => ("cgemm", Some("cgemv")),
        DType::C64 => ("zgemm", Some("zgemv")),
        DType::BF16 => ("gemm_bf16bf16f32", None),
        DType::F16 => ("gemm_f16f16f32", None),
        other => bail!("CBLAS has no {other}"),
    };
    // SAFETY: the object is a BLAS with 32-bit integers, which stays loaded.
    let library = Box::leak(Box::new(unsafe { Library::new(object)? }));
    // SAFETY: each routine is given its own signature before it is called.
    let find = |name| unsafe {
        library
            .get::<Routine>(format!("{prefix}cblas_{name}").as_bytes())
            .map(|routine| *routine)
    };
    let routines = (find(gemm)?, gemv.map(find).transpose()?);
    faer::on_rayon(
        threads,
        move |shape, c: &mut [T::Acc], a: &[T], b: &[T], _| {
            let matrices = (c.as_mut_ptr().cast(), a.as_ptr().cast(), b.as_ptr().cast());
            let scalars = [T::Acc::ONE, T::Acc::ZERO];
            // SAFETY: the slices hold matrices of this shape, and the scalars suit the routines.
            unsafe {
                match T::Acc::DTYPE {
                    DType::F32 => call(routines, shape, matrices, [1f32, 0.0]),
                    DType::F64 => call(routines, shape, matrices, [1f64, 0.0]),
                    _ => call(routines, shape, matrices, scalars.each_ref()),
                }
            }
        },
    )
}

unsafe fn call<S>(
    (gemm, gemv): (Routine, Option<Routine>),
    shape: Shape,
    (c, a, b): (Out, In, In),
    [one, zero]: [S; 2],
) {
    let [m, n, k] = [shape.m, shape.n, shape.k].map(|side| side as c_int);
    let (a_mode, lda) = if shape.transposed[0] {
        (TRANSPOSED, m)
    } else {
        (PLAIN, k)
    };
    let (b_mode, ldb) = if shape.transposed[1] {
        (TRANSPOSED, k)
    } else {
        (PLAIN, n)
    };
    // SAFETY: the caller's promise.
    unsafe {
        let gemm = transmute::<Routine, Gemm<S>>(gemm);
        match (
            m,
            transmute::<Option<Routine>, Option<Gemv<S>>>(gemv),
            b_mode,
        ) {
            (1, Some(gemv), PLAIN) => {
                gemv(ROW_MAJOR, TRANSPOSED, k, n, one, b, ldb, a, 1, zero, c, 1)
            }
            (1, Some(gemv), _) => gemv(ROW_MAJOR, PLAIN, n, k, one, b, ldb, a, 1, zero, c, 1),
            _ => gemm(
                ROW_MAJOR, a_mode, b_mode, m, n, k, one, a, lda, b, ldb, zero, c, n,
            ),
        }
    }
}
