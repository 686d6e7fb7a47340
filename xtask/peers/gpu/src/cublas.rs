//! Row-major products and vector operations through cuBLAS.

use std::ptr;

use anyhow::Result;
use libloading::Library;

use crate::cuda::{self, F32, Handle, Memory, call};
use crate::dense::Case;

/// `cublasComputeType_t`.
#[derive(Clone, Copy)]
pub enum Compute {
    F32 = 68,
    Tf32 = 77,
}

/// A row-major matrix, or a batch of them one after the other.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: Handle,
    pub dtype: i32,
    pub rows: usize,
    pub pitch: usize,
}

pub struct Cublas {
    library: Library,
    handle: Handle,
}

impl Cublas {
    pub fn new() -> Result<Self> {
        let (library, mut handle) = (cuda::load("cublas")?, ptr::null_mut());
        call!(library, cublasCreate_v2(&raw mut handle));
        Ok(Self { library, handle })
    }

    /// `x·y` for `f64` vectors, which the host waits for.
    pub fn dot(&self, x: &Memory<'_>, y: &Memory<'_>) -> Result<f64> {
        let (mut dot, len) = (0.0, (x.bytes / 8) as i32);
        call!(
            self.library,
            cublasDdot_v2(
                self.handle,
                len,
                x.address,
                1i32,
                y.address,
                1i32,
                &raw mut dot
            )
        );
        Ok(dot)
    }

    /// `y = alpha·x + beta·y` for `f64` vectors, in one pass.
    pub fn axpby(&self, y: &Memory<'_>, alpha: f64, x: &Memory<'_>, beta: f64) -> Result<()> {
        let (len, [x, y]) = ((x.bytes / 8) as i32, [x.address, y.address]);
        if beta == 1.0 {
            call!(
                self.library,
                cublasDaxpy_v2(self.handle, len, &alpha, x, 1i32, y, 1i32)
            );
        } else {
            call!(
                self.library,
                cublasDgeam(
                    self.handle,
                    0i32,
                    0i32,
                    len,
                    1i32,
                    &alpha,
                    x,
                    len,
                    &beta,
                    y,
                    len,
                    y,
                    len
                )
            );
        }
        Ok(())
    }

    /// cuBLAS is column-major, so it is asked for `Cᵀ = Bᵀ·Aᵀ`.
    pub fn gemm(&self, case: &Case, [c, a, b]: [Matrix; 3], compute: Compute) -> Result<()> {
        const DEFAULT_ALGORITHM: i32 = -1;
        let [m, n, k, batch] = [case.m, case.n, case.k, case.batch].map(|size| size as i32);
        let [ldc, lda, ldb] = [c, a, b].map(|matrix| matrix.pitch as i32);
        let [c_stride, a_stride, b_stride] =
            [c, a, b].map(|matrix| (matrix.rows * matrix.pitch) as i64);
        let [a_op, b_op] = case.transposed.map(i32::from);
        let (one, zero, compute) = (&1.0f32, &0.0f32, compute as i32);
        if batch > 1 {
            call!(
                self.library,
                cublasGemmStridedBatchedEx(
                    self.handle,
                    b_op,
                    a_op,
                    n,
                    m,
                    k,
                    one,
                    b.address,
                    b.dtype,
                    ldb,
                    b_stride,
                    a.address,
                    a.dtype,
                    lda,
                    a_stride,
                    zero,
                    c.address,
                    c.dtype,
                    ldc,
                    c_stride,
                    batch,
                    compute,
                    DEFAULT_ALGORITHM,
                )
            );
        } else if m == 1 && a.dtype == F32 && [a_op, b_op] == [0, 0] {
            call!(
                self.library,
                cublasSgemv_v2(
                    self.handle,
                    b_op,
                    n,
                    k,
                    one,
                    b.address,
                    ldb,
                    a.address,
                    1i32,
                    zero,
                    c.address,
                    1i32,
                )
            );
        } else {
            call!(
                self.library,
                cublasGemmEx(
                    self.handle,
                    b_op,
                    a_op,
                    n,
                    m,
                    k,
                    one,
                    b.address,
                    b.dtype,
                    ldb,
                    a.address,
                    a.dtype,
                    lda,
                    zero,
                    c.address,
                    c.dtype,
                    ldc,
                    compute,
                    DEFAULT_ALGORITHM,
                )
            );
        }
        Ok(())
    }
}
