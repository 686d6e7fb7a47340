//! The inputs, and the checks of the results against a random vector.
//!
//! A matrix's file has its rows, columns and entries as `u64`, then its CSR offsets and indices as
//! `u32`, then its values as `f64`, all in the machine's byte order.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tilewise::base::{AlignedVec, MatrixView, Serial, zeroed_vec};
use tilewise::sparse::ops;
use tilewise::{Csr, CsrView, SparseTensor};

use crate::Call;

pub fn write(a: &Csr<f64>, path: &Path) -> Result<()> {
    let sizes = [a.shape().0, a.shape().1, a.nnz()].map(|size| size as u64);
    let parts = [
        cast_slice(&sizes),
        cast_slice(a.offsets()),
        cast_slice(a.indices()),
        cast_slice(a.values()),
    ];
    let mut file = File::create(path)?;
    Ok(parts.iter().try_for_each(|part| file.write_all(part))?)
}

pub fn read(path: &Path) -> Result<Csr<f64>> {
    fn array<T: Pod>(mut file: &File, len: usize) -> Result<Vec<T>> {
        let mut array = zeroed_vec(len)?;
        file.read_exact(cast_slice_mut(&mut array))?;
        Ok(array)
    }
    let file = File::open(path)?;
    let sizes = array::<u64>(&file, 3)?;
    let [rows, cols, nnz] = [0, 1, 2].map(|field| sizes[field] as usize);
    Ok(Csr::new(
        (rows, cols),
        array(&file, rows + 1)?,
        array(&file, nnz)?,
        array(&file, nnz)?,
    )?)
}

/// Aligned and on huge pages, for every library alike.
pub fn random(len: usize) -> Result<AlignedVec<f64>> {
    let (mut values, mut rng) = (
        AlignedVec::zeroed(len)?,
        fastrand::Rng::with_seed(len as u64),
    );
    values.fill_with(|| f64::from(rng.i32(..)) / f64::from(i32::MAX));
    Ok(values)
}

/// The matrix that a call multiplies by, for sizing its operands and checking its result.
pub fn applied(a: &Csr<f64>, call: Call) -> Result<Cow<'_, Csr<f64>>> {
    Ok(match call {
        Call::Transposed => Cow::Owned(ops::transpose(a, &Serial)?),
        Call::Planned | Call::Once => Cow::Borrowed(a),
    })
}

/// B and C of a product with `columns` dense columns. C holds rubbish.
pub fn dense(a: &Csr<f64>, columns: usize) -> Result<[AlignedVec<f64>; 2]> {
    Ok([
        random(a.shape().1 * columns)?,
        random(a.shape().0 * columns)?,
    ])
}

/// What `a` is multiplied by: itself, or its transpose if it is not square.
pub fn partner(a: &Csr<f64>) -> Result<Csr<f64>> {
    Ok(if a.shape().0 == a.shape().1 {
        a.clone()
    } else {
        ops::transpose(a, &Serial)?
    })
}

pub fn sparse_times(a: CsrView<'_, f64>, x: &[f64]) -> Vec<f64> {
    let rows = (0..a.shape().0).filter_map(|row| a.row(row));
    rows.map(|(cols, values)| {
        cols.iter()
            .zip(values)
            .map(|(&col, value)| value * x[col as usize])
            .sum()
    })
    .collect()
}

fn dense_times(a: MatrixView<'_, f64>, x: &[f64]) -> Vec<f64> {
    let element = |row, col| a.get(row, col).unwrap_or(f64::NAN);
    (0..a.rows())
        .map(|row| (0..x.len()).map(|col| element(row, col) * x[col]).sum())
        .collect()
}

fn compare(found: &[f64], expected: &[f64]) -> Result<()> {
    let scale = expected
        .iter()
        .fold(0.0, |scale, value| value.abs().max(scale));
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() <= 1e-11 * scale;
    ensure!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_close),
        "the result is wrong"
    );
    Ok(())
}

pub fn verify_dense(c: MatrixView<'_, f64>, a: &Csr<f64>, b: MatrixView<'_, f64>) -> Result<()> {
    let x = random(b.columns())?;
    compare(
        &dense_times(c, &x),
        &sparse_times(a.view(), &dense_times(b, &x)),
    )
}

pub fn verify_rows(c: &[f64], a: &Csr<f64>, b: &[f64], columns: usize) -> Result<()> {
    let (rows, depth) = a.shape();
    verify_dense(
        MatrixView::row_major(c, rows, columns)?,
        a,
        MatrixView::row_major(b, depth, columns)?,
    )
}

/// The constructor refuses a result that is not sorted.
pub fn verify_sparse(
    (offsets, indices, values): (&[u32], &[u32], &[f64]),
    a: &Csr<f64>,
    b: &Csr<f64>,
) -> Result<()> {
    let c = CsrView::new((a.shape().0, b.shape().1), offsets, indices, values)?;
    let x = random(b.shape().1)?;
    compare(
        &sparse_times(c, &x),
        &sparse_times(a.view(), &sparse_times(b.view(), &x)),
    )
}

/// Checks every 97th entry. `left` and `right` have `depth` elements for each row and column.
pub fn verify_sampled(c: &Csr<f64>, left: &[f64], right: &[f64], depth: usize) -> Result<()> {
    let dot = |row: usize, col: usize| {
        (0..depth)
            .map(|k| left[row * depth + k] * right[col * depth + k])
            .sum::<f64>()
    };
    let samples = c
        .entries()
        .step_by(97)
        .map(|(row, col, value)| (value, dot(row, col)));
    let (found, expected): (Vec<_>, Vec<_>) = samples.unzip();
    compare(&found, &expected)
}
