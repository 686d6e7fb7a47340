//! Checks the kernels of the three `no_std` crates against plain loops, on WebAssembly's vectors.
//!
//! Every value is a small integer, so results are exact and are compared for equality.

#[path = "../../firmware/src/checks.rs"]
mod checks;

use std::error::Error;
use std::{array, panic};

use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut, Scalar, Serial, c32, c64, f16};
use tilewise_sparse::{Csr, KernelDispatcher, SparseOptions, SparseTensor};
use tilewise_stage::{GemmOptions, Method, PlanOptions, gemm, vector};

use self::checks::{BYTES, POOL, hash};

#[cfg(all(target_arch = "wasm32", not(target_feature = "simd128")))]
compile_error!("these checks are for the SIMD kernels; build with `-C target-feature=+simd128`");

type Outcome = Result<(), Box<dyn Error>>;

/// Sizes that leave a ragged tile on each side.
const M: usize = 37;
const N: usize = 43;
const K: usize = 131;

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    #[link_name = "print"]
    safe fn print_bytes(start: *const u8, len: usize);
}

fn print(line: &str) {
    print_bytes(line.as_ptr(), line.len());
}

/// The module's entry point. It panics at the first wrong result.
#[unsafe(no_mangle)]
pub extern "C" fn check() {
    panic::set_hook(Box::new(|panic| print(&panic.to_string())));
    let checks: [(_, fn() -> Outcome); _] = [
        ("gemm, spmv and spmm of any strides", unplanned),
        ("each dense method in f32", dense_methods::<f32>),
        ("each dense method in c32", dense_methods::<c32>),
        ("each sparse kernel in f32", sparse_kernels::<f32>),
        ("vector operations in f64", vectors::<f64>),
        ("vector operations in i32", vectors::<i32>),
    ];
    for (name, check) in checks {
        check().unwrap_or_else(|error| panic!("{name}: {error}"));
        print(&format!("ok: {name}"));
    }
}

fn unplanned() -> Outcome {
    fn pool<T: Element>() -> [T; POOL] {
        array::from_fn(|index| BYTES[index].cast())
    }
    checks::dense::<i8, i8>(&BYTES, 1000)?;
    checks::dense::<f16, f32>(&pool(), 300)?;
    checks::dense::<f32, f32>(&pool(), 1000)?;
    checks::dense::<f64, f64>(&pool(), 1000)?;
    checks::sparse::<i8, u32, i8>(&BYTES, 500)?;
    Ok(checks::sparse::<f32, u32, f32>(&pool(), 500)?)
}

/// Values of which about one in `spacing` is not zero.
fn values<T: Element>(len: usize, spacing: u32) -> Vec<T> {
    let part = |index| f64::from(hash(index) % 15) - 7.0;
    let value = |index| match hash(len + index) % spacing {
        0 => T::from_c64(c64::new(part(index), part(index + 1))),
        _ => T::ZERO,
    };
    (0..len).map(value).collect()
}

/// The product of row-major matrices with `K` terms in each sum.
fn product<T: Scalar>(a: &[T], b: &[T]) -> Vec<T> {
    let n = b.len() / K;
    let sum = |row: &[T], j| (0..K).fold(T::ZERO, |sum, p| sum.plus(row[p].times(b[p * n + j])));
    let sums = |row| (0..n).map(move |j| sum(row, j));
    a.chunks(K).flat_map(sums).collect()
}

fn dense_methods<T: Scalar>() -> Outcome {
    for &method in Method::ALL {
        let m = if method == Method::MatrixVector { 1 } else { M };
        let (a, b, mut c) = (values::<T>(m * K, 1), values(K * N, 1), vec![T::ONE; m * N]);
        gemm(
            MatrixViewMut::row_major(&mut c[..], m, N)?,
            MatrixView::row_major(&a[..], m, K)?,
            MatrixView::row_major(&b[..], K, N)?,
            &Epilogue::new(),
            GemmOptions::new().with_plan_options(&PlanOptions::new().with_method(method)),
        )?;
        assert!(c == product(&a, &b), "{method}");
    }
    Ok(())
}

fn sparse_kernels<T: Scalar>() -> Outcome {
    let (a, b, x) = (values::<T>(M * K, 4), values(K * N, 3), values(K, 1));
    let (left, right) = (
        MatrixView::row_major(&a[..], M, K)?,
        MatrixView::row_major(&b[..], K, N)?,
    );
    let (sparse_a, sparse_b) = (Csr::<T>::from_dense(left)?, Csr::<T>::from_dense(right)?);
    let (expected, plain) = (product(&a, &b), Epilogue::new());
    let forced = |kernel| SparseOptions::new().with_kernel(kernel);

    for kernel in KernelDispatcher::SPMV_KERNELS {
        let mut y = vec![T::ONE; M];
        KernelDispatcher::plan_spmv(&sparse_a, forced(kernel))?.run(&mut y, &x, &plain, &Serial)?;
        assert!(y == product(&a, &x), "SpMV by {kernel}");
    }
    for kernel in KernelDispatcher::SPMM_KERNELS {
        let mut c = vec![T::ONE; M * N];
        let view = MatrixViewMut::row_major(&mut c[..], M, N)?;
        KernelDispatcher::plan_spmm(&sparse_a, N, forced(kernel))?
            .run(view, right, &plain, &Serial)?;
        assert!(c == expected, "SpMM by {kernel}");
    }
    for kernel in KernelDispatcher::SPGEMM_KERNELS {
        let mut plan = KernelDispatcher::plan_spgemm(&sparse_a, &sparse_b, forced(kernel))?;
        assert!(
            plan.run(&Serial)?.to_dense()?.as_slice() == expected,
            "SpGEMM by {kernel}"
        );
    }
    let pattern = Csr::<T>::from_dense(MatrixView::row_major(&values(M * N, 5)[..], M, N)?)?;
    let sampled: Vec<T> = pattern
        .entries()
        .map(|(i, j, _)| expected[i * N + j])
        .collect();
    for kernel in KernelDispatcher::SDDMM_KERNELS {
        let mut c = vec![T::ONE; sampled.len()];
        let mut plan = KernelDispatcher::plan_sddmm(&pattern, K, forced(kernel))?;
        plan.run(&mut c, left, right, &plain, &Serial)?;
        assert!(c == sampled, "SDDMM by {kernel}");
    }
    Ok(())
}

fn vectors<T: Scalar>() -> Outcome {
    let (x, mut y, three) = (values::<T>(K, 1), values::<T>(K, 2), T::from_i64(3));
    assert!([vector::dot(&x, &y, &Serial)?] == *product(&x, &y), "dot");
    let expected: Vec<T> = x
        .iter()
        .zip(&y)
        .map(|(x, y)| y.plus(three.times(*x)))
        .collect();
    vector::axpy(&mut y, three, &x, &Serial)?;
    assert!(y == expected, "axpy");
    Ok(())
}
