//! faer, and the threads that share a batch for it and for the BLAS libraries.

use anyhow::{Result, bail};
use bytemuck::{cast_slice, cast_slice_mut};
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;
use tilewise::base::{c32, c64};
use tilewise::{DType, Element};

use crate::Prepare;
use crate::operands::Operands;
use crate::shape::Shape;

pub fn open<T: Element>(threads: usize) -> Result<Prepare<T>> {
    let multiply = match T::DTYPE {
        DType::F32 => multiply_as::<T, f32>,
        DType::F64 => multiply_as::<T, f64>,
        DType::C32 => multiply_as::<T, c32>,
        DType::C64 => multiply_as::<T, c64>,
        other => bail!("faer has no {other}"),
    };
    on_rayon(threads, multiply)
}

/// `U` is `T`, under the bounds that faer needs.
fn multiply_as<T: Element, U: Element + ComplexField>(
    shape: Shape,
    c: &mut [T::Acc],
    a: &[T],
    b: &[T],
    threads: usize,
) {
    multiply::<U>(
        shape,
        cast_slice_mut(c),
        cast_slice(a),
        cast_slice(b),
        threads,
    );
}

fn multiply<T: Element + ComplexField>(
    shape: Shape,
    c: &mut [T],
    a: &[T],
    b: &[T],
    threads: usize,
) {
    let Shape {
        m,
        n,
        k,
        transposed,
        ..
    } = shape;
    let view = |data, transposed, rows, columns| match transposed {
        true => MatRef::from_column_major_slice(data, rows, columns),
        false => MatRef::from_row_major_slice(data, rows, columns),
    };
    let (a, b) = (view(a, transposed[0], m, k), view(b, transposed[1], k, n));
    let par = if threads > 1 {
        Par::rayon(threads)
    } else {
        Par::Seq
    };
    let c = MatMut::from_row_major_slice_mut(c, m, n);
    faer::linalg::matmul::matmul(c, Accum::Replace, a, b, T::ONE, par);
}

/// Gives the threads to one product, or shares a batch among them.
pub fn on_rayon<T: Element>(
    threads: usize,
    multiply: impl Fn(Shape, &mut [T::Acc], &[T], &[T], usize) + Copy + Sync + 'static,
) -> Result<Prepare<T>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
    pool.use_current_thread().build_global()?;
    Ok(Box::new(move |Operands { shape, a, b, c }| {
        let Shape { m, n, k, batch, .. } = shape;
        Some(Box::new(move |copy| {
            if batch == 1 {
                return multiply(shape, c, a, b[copy], threads);
            }
            let products = (
                c.par_chunks_mut(m * n),
                a.par_chunks(m * k),
                b[copy].par_chunks(k * n),
            );
            (products.into_par_iter()).for_each(|(c, a, b)| multiply(shape, c, a, b, 1));
        }))
    }))
}
