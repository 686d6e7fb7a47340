//! The libraries that are written in Rust.

use anyhow::Result;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;
use tilewise_core::{Epilogue, MatrixView, MatrixViewMut, TensorView, TensorViewMut, ThreadPool};
use tilewise_stage::GemmOptions;

use crate::Multiply;
use crate::operands::{Operands, Real, Shape};

/// The one-call functions, with nothing planned or allocated beforehand.
pub fn tilewise<T: Real>(threads: usize) -> Result<Multiply<T>> {
    let pool = ThreadPool::new(threads)?;
    Ok(Box::new(move |Operands { shape, a, b, c }| {
        let Shape {
            m,
            n,
            k,
            batch,
            transposed_a,
            transposed_b,
        } = *shape;
        let (epilogue, options) = (Epilogue::new(), GemmOptions::new().with_executor(&pool));
        let run = || {
            if batch > 1 {
                let c = TensorViewMut::new(&mut c[..], [batch, m, n]).finish()?;
                let a = TensorView::new(&a[..], [batch, m, k]).finish()?;
                let b = TensorView::new(&b[..], [batch, k, n]).finish()?;
                return tilewise_stage::batched_gemm(c, a, b, &epilogue, options);
            }
            let a = if transposed_a {
                MatrixView::column_major(a, m, k)
            } else {
                MatrixView::row_major(a, m, k)
            };
            let b = if transposed_b {
                MatrixView::column_major(b, k, n)
            } else {
                MatrixView::row_major(b, k, n)
            };
            tilewise_stage::gemm(
                MatrixViewMut::row_major(c, m, n)?,
                a?,
                b?,
                &epilogue,
                options,
            )
        };
        run().expect("the shapes agree");
    }))
}

pub fn faer<T: Real>(threads: usize) -> Result<Multiply<T>> {
    on_rayon(threads, |shape, c, a, b, threads| {
        let Shape {
            m,
            n,
            k,
            transposed_a,
            transposed_b,
            ..
        } = shape;
        let view = |data, transposed, rows, columns| match transposed {
            true => MatRef::from_column_major_slice(data, rows, columns),
            false => MatRef::from_row_major_slice(data, rows, columns),
        };
        let (a, b) = (view(a, transposed_a, m, k), view(b, transposed_b, k, n));
        let par = if threads > 1 {
            Par::rayon(threads)
        } else {
            Par::Seq
        };
        let c = MatMut::from_row_major_slice_mut(c, m, n);
        faer::linalg::matmul::matmul(c, Accum::Replace, a, b, T::ONE, par);
    })
}

pub fn gemm<T: Real>(threads: usize) -> Result<Multiply<T>> {
    on_rayon(threads, |shape, c, a, b, threads| {
        let Shape { m, n, k, .. } = shape;
        let [[a_row, a_column], [b_row, b_column]] =
            shape.strides().map(|pair| pair.map(|x| x as isize));
        let par = if threads > 1 {
            gemm::Parallelism::Rayon(threads)
        } else {
            gemm::Parallelism::None
        };
        // SAFETY: the slices hold matrices of these sizes and strides.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                m, n, k,
                c.as_mut_ptr(), 1, n as isize, false,
                a.as_ptr(), a_column, a_row,
                b.as_ptr(), b_column, b_row,
                T::ZERO, T::ONE, false, false, false, par,
            );
        };
    })
}

/// Gives the threads to one product, or shares a batch among them.
pub fn on_rayon<T: Real>(
    threads: usize,
    multiply: impl Fn(Shape, &mut [T], &[T], &[T], usize) + Sync + 'static,
) -> Result<Multiply<T>> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .use_current_thread()
        .build_global()?;
    Ok(Box::new(move |Operands { shape, a, b, c }| {
        let Shape { m, n, k, batch, .. } = *shape;
        if batch == 1 {
            return multiply(*shape, c, a, b, threads);
        }
        (
            c.par_chunks_mut(m * n),
            a.par_chunks(m * k),
            b.par_chunks(k * n),
        )
            .into_par_iter()
            .for_each(|(c, a, b)| multiply(*shape, c, a, b, 1));
    }))
}
