//! Test matrices with the structures that matter in practice.
//!
//! Values are uniform in [-1, 1) (whole numbers in [-127, 127] for integer types), and the same seed gives the same
//! matrix on every machine.
#![allow(
    clippy::missing_errors_doc,
    reason = "each fails only if the matrix does not fit its index type or memory"
)]

use alloc::vec::Vec;

use fastrand::Rng;
use tilewise_core::{Element, Scalar, Serial};

use crate::convert::from_ordered;
use crate::index::{check_fits, check_shape};
use crate::memory::{push, with_capacity};
use crate::number::random;
use crate::{Csr, Result, SparseIndex, SparseTensor, ops};

/// Builds a matrix from each row's columns, which `columns` pushes in any order, with repeats.
fn by_rows<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    expected_nnz: usize,
    rng: &mut Rng,
    mut columns: impl FnMut(usize, &mut Rng, &mut Vec<usize>),
) -> Result<Csr<T, I>> {
    check_shape::<I>(shape)?;
    let mut offsets = with_capacity(shape.0.saturating_add(1))?;
    let (mut indices, mut values) = (with_capacity(expected_nnz)?, with_capacity(expected_nnz)?);
    let mut cols = Vec::new();
    offsets.push(I::truncate(0));
    for row in 0..shape.0 {
        cols.clear();
        columns(row, rng, &mut cols);
        cols.sort_unstable();
        cols.dedup();
        for &col in &cols {
            push(&mut indices, I::truncate(col))?;
            push(&mut values, random(rng))?;
        }
        check_fits::<I>("entry count", indices.len() as u64)?;
        offsets.push(I::truncate(indices.len()));
    }
    Ok(Csr::trusted(shape, offsets, indices, values))
}

/// The points of a cubic grid within one step of `point` along every axis, each with how many axes it differs on.
fn neighbours(point: usize, side: usize) -> impl Iterator<Item = (usize, usize)> {
    let near = move |at: usize| {
        (at.saturating_sub(1)..(at + 2).min(side)).map(move |to| (to, usize::from(to != at)))
    };
    let (x, y, z) = (point % side, point / side % side, point / side / side);
    near(z).flat_map(move |(z, dz)| {
        near(y).flat_map(move |(y, dy)| {
            near(x).map(move |(x, dx)| ((z * side + y) * side + x, dx + dy + dz))
        })
    })
}

/// The 7-point stencil on a cubic grid: order `side`³, seven diagonals.
pub fn stencil<T: Element, I: SparseIndex>(side: usize, seed: u64) -> Result<Csr<T, I>> {
    let order = side.saturating_pow(3);
    by_rows(
        (order, order),
        order.saturating_mul(7),
        &mut Rng::with_seed(seed),
        |row, _, cols| {
            cols.extend(
                neighbours(row, side)
                    .filter(|&(_, axes)| axes <= 1)
                    .map(|(point, _)| point),
            );
        },
    )
}

/// A finite-element pattern: the 27-point stencil on a cubic grid with three unknowns a point, so 3×3 blocks.
pub fn fem<T: Element, I: SparseIndex>(side: usize, seed: u64) -> Result<Csr<T, I>> {
    let order = side.saturating_pow(3).saturating_mul(3);
    by_rows(
        (order, order),
        order.saturating_mul(81),
        &mut Rng::with_seed(seed),
        |row, _, cols| {
            cols.extend(neighbours(row / 3, side).flat_map(|(point, _)| 3 * point..3 * point + 3));
        },
    )
}

/// A power-law graph of 2^`scale` vertices: R-MAT with the weights (0.57, 0.19, 0.19, 0.05). It draws
/// `edges_per_row` edges for each vertex and keeps repeated ones once.
pub fn rmat<T: Element, I: SparseIndex>(
    scale: u32,
    edges_per_row: usize,
    seed: u64,
) -> Result<Csr<T, I>> {
    let order = 2usize.saturating_pow(scale);
    check_shape::<I>((order, order))?;
    let mut rng = Rng::with_seed(seed);
    let count = order.saturating_mul(edges_per_row);
    let mut edges = with_capacity(count)?;
    edges.extend((0..count).map(|_| {
        let (row, col) = (0..scale).fold((0, 0), |(row, col), _| {
            let draw = rng.u32(0..100);
            (
                2 * row + usize::from(draw >= 76),
                2 * col + usize::from(matches!(draw, 57..76 | 95..)),
            )
        });
        (I::truncate(row), I::truncate(col))
    }));
    edges.sort_unstable();
    edges.dedup();
    from_ordered(
        (order, order),
        edges.len(),
        edges
            .iter()
            .map(|(row, col)| (row.index(), col.index(), random(&mut rng))),
    )
}

/// A matrix with `per_row` columns drawn at random for each row. Repeated ones are kept once.
pub fn uniform<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    per_row: usize,
    seed: u64,
) -> Result<Csr<T, I>> {
    let per_row = per_row.min(shape.1);
    by_rows(
        shape,
        shape.0.saturating_mul(per_row),
        &mut Rng::with_seed(seed),
        |_, rng, cols| {
            cols.extend((0..per_row).map(|_| rng.u64(0..shape.1 as u64) as usize));
        },
    )
}

/// A pruned weight matrix: each position is empty with the probability `sparsity`.
pub fn pruned<T: Element, I: SparseIndex>(
    shape: (usize, usize),
    sparsity: f64,
    seed: u64,
) -> Result<Csr<T, I>> {
    let expected = shape.0 as f64 * shape.1 as f64 * (1.01 - sparsity).clamp(0.0, 1.0);
    by_rows(
        shape,
        expected as usize,
        &mut Rng::with_seed(seed),
        |_, rng, cols| {
            cols.extend((0..shape.1).filter(|_| rng.f64() >= sparsity));
        },
    )
}

/// `matrix` repeated along the diagonal until the result has at least `min_nnz` entries.
pub fn tiled<T: Scalar, I: SparseIndex>(
    matrix: &dyn SparseTensor<T, I>,
    min_nnz: usize,
) -> Result<Csr<T, I>> {
    let copies = if matrix.nnz() == 0 {
        1
    } else {
        min_nnz.div_ceil(matrix.nnz()).max(1)
    };
    ops::kron(&ops::identity(copies)?, matrix, &Serial)
}
