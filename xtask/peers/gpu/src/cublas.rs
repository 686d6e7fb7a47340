//! Row-major products and vector operations through cuBLAS.

use std::ptr;

use anyhow::Result;
use libloading::Library;
use tilewise_core::{DType, Element, with_dtype};

use crate::cases::Case;
use crate::cuda::{self, Handle, Memory, call, type_code};

/// A row-major matrix, or a batch of them one after the other.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: Handle,
    pub dtype: DType,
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

    /// cuBLAS is column-major, so it is asked for `Cᵀ = Bᵀ·Aᵀ`. It sums in the type of C, with TF32 off.
    pub fn gemm(&self, case: &Case, [c, a, b]: [Matrix; 3]) -> Result<()> {
        const DEFAULT_ALGORITHM: i32 = -1;
        let [m, n, k, batch] = [case.m, case.n, case.k, case.batch].map(|size| size as i32);
        let [ldc, lda, ldb] = [c, a, b].map(|matrix| matrix.pitch as i32);
        let [c_stride, a_stride, b_stride] =
            [c, a, b].map(|matrix| (matrix.rows * matrix.pitch) as i64);
        let [a_op, b_op] = case.transposed.map(i32::from);
        // Room for a number of any type, suitably aligned.
        let (mut one, zero) = ([0u128], &0u128);
        with_dtype!(c.dtype, T => bytemuck::cast_slice_mut(&mut one)[0] = <T as Element>::ONE);
        let (one, [c_type, a_type, b_type]) =
            (&one, [c, a, b].map(|matrix| type_code(matrix.dtype)));
        // `cublasComputeType_t`.
        let compute: i32 = match c.dtype {
            DType::F64 | DType::C64 => 70,
            DType::I32 => 72,
            _ => 68,
        };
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
                    b_type,
                    ldb,
                    b_stride,
                    a.address,
                    a_type,
                    lda,
                    a_stride,
                    zero,
                    c.address,
                    c_type,
                    ldc,
                    c_stride,
                    batch,
                    compute,
                    DEFAULT_ALGORITHM,
                )
            );
        } else if m == 1 && a.dtype == DType::F32 && [a_op, b_op] == [0, 0] {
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
                    b_type,
                    ldb,
                    a.address,
                    a_type,
                    lda,
                    zero,
                    c.address,
                    c_type,
                    ldc,
                    compute,
                    DEFAULT_ALGORITHM,
                )
            );
        }
        Ok(())
    }
}
