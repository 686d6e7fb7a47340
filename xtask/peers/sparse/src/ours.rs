//! tilewise.

use std::time::Instant;

use anyhow::Result;
use tilewise_core::{Epilogue, Executor, MatrixView, MatrixViewMut, ThreadPool};
use tilewise_sparse::{Csr, KernelDispatcher, SparseError, SparseOptions};

use crate::{Product, median, operands};

/// Prints the product's seconds, the plan's and the kernel, or infinity if a forced kernel is unfit.
pub fn time(a: &Csr<f64>, product: Product, threads: usize, kernel: Option<&str>) -> Result<()> {
    let options = kernel.map_or(SparseOptions::new(), |name| {
        SparseOptions::new().with_kernel(name)
    });
    match measure(a, product, &ThreadPool::new(threads)?, options) {
        Ok((seconds, planning, kernel)) => println!("{seconds:e} {planning:e} {kernel}"),
        Err(error) if matches!(error.downcast_ref(), Some(SparseError::UnfitKernel { .. })) => {
            println!("inf")
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn timed<P>(plan: impl FnOnce() -> Result<P, SparseError>) -> Result<(P, f64)> {
    let start = Instant::now();
    Ok((plan()?, start.elapsed().as_secs_f64()))
}

/// The product's seconds, the plan's, and the kernel.
pub fn measure(
    a: &Csr<f64>,
    product: Product,
    pool: &ThreadPool,
    options: SparseOptions<'_>,
) -> Result<(f64, f64, &'static str)> {
    let ((rows, cols), plain) = (a.shape(), &Epilogue::new());
    match product {
        Product::Dense(1) => {
            let [x, mut y] = operands::dense(a, 1)?;
            let (plan, planning) = timed(|| KernelDispatcher::plan_spmv(a, options))?;
            let (seconds, ()) = median(|| Ok(plan.run(&mut y, &x, plain, pool)?))?;
            operands::verify_rows(&y, a, &x, 1)?;
            Ok((seconds, planning, plan.kernel()))
        }
        Product::Dense(columns) => {
            let [b, mut c] = operands::dense(a, columns)?;
            let (mut plan, planning) = timed(|| KernelDispatcher::plan_spmm(a, columns, options))?;
            let view = MatrixView::row_major(&b, cols, columns)?;
            let (seconds, ()) = median(|| {
                Ok(plan.run(
                    MatrixViewMut::row_major(&mut c, rows, columns)?,
                    view,
                    plain,
                    pool,
                )?)
            })?;
            operands::verify_rows(&c, a, &b, columns)?;
            Ok((seconds, planning, plan.kernel()))
        }
        Product::Sampled(depth) => {
            let ([right, left], mut c) = (operands::dense(a, depth)?, a.clone());
            let (mut plan, planning) = timed(|| KernelDispatcher::plan_sddmm(a, depth, options))?;
            let views = (
                MatrixView::row_major(&left, rows, depth)?,
                MatrixView::column_major(&right, depth, cols)?,
            );
            let (seconds, ()) =
                median(|| Ok(plan.run(c.values_mut(), views.0, views.1, plain, pool)?))?;
            operands::verify_sampled(&c, &left, &right, depth)?;
            Ok((seconds, planning, plan.kernel()))
        }
        Product::Sparse => {
            let b = operands::partner(a)?;
            let (plan, planning) = timed(|| KernelDispatcher::plan_spgemm(a, &b, options))?;
            Ok((spgemm(a, &b, pool, options)?, planning, plan.kernel()))
        }
    }
}

/// The seconds of `a · b`, with its planning.
pub fn spgemm(
    a: &Csr<f64>,
    b: &Csr<f64>,
    executor: &dyn Executor,
    options: SparseOptions<'_>,
) -> Result<f64> {
    let (seconds, c) =
        median(|| Ok(KernelDispatcher::plan_spgemm(a, b, options)?.into_product(executor)?))?;
    operands::verify_sparse((c.offsets(), c.indices(), c.values()), a, b)?;
    Ok(seconds)
}
