//! The operators that keep a job on the device, as shares of the rate of a copy.

use anyhow::Result;
use tilewise_core::{Map, Reduction, Tensor};

use crate::timing::{race, timer};
use crate::{Bench, matrices, random};

pub fn run(bench: &Bench) -> Result<()> {
    println!("\n| Operator | µs | Share of the copy rate |\n|---|---|---|");
    reductions(bench)?;
    maps(bench)?;
    sparse(bench)
}

/// Times `operation`, which must read and write at least `words` of four bytes.
fn report(
    bench: &Bench,
    name: &str,
    words: usize,
    operation: impl FnOnce() -> tilewise_vulkan::Result<()>,
) -> Result<()> {
    if bench.wants(name) {
        let seconds = race(&[timer(bench.device.record(operation)?)])?[0];
        let share = 4.0 * words as f64 / seconds / bench.copy_rate;
        println!("| {name} | {:.0} | {:.0}% |", 1e6 * seconds, 100.0 * share);
    }
    Ok(())
}

fn reductions(bench: &Bench) -> Result<()> {
    let device = &bench.device;
    for [rows, columns] in [[1 << 23, 3], [1 << 19, 64], [8192, 4096], [4, 1 << 23]] {
        let shape = [(rows / bench.shrink).max(1), columns];
        let x = device.upload(&random::<f32>(&shape, 1)?)?;
        for axis in [0, 1] {
            let mut sums = device.allocate::<f32>([shape[1 - axis]])?;
            let name = format!("sum of {} along axis {axis}", x.shape());
            report(bench, &name, shape[0] * columns + shape[1 - axis], || {
                device.reduce(&mut sums, Reduction::Sum, &x, axis)
            })?;
        }
    }
    Ok(())
}

fn maps(bench: &Bench) -> Result<()> {
    let (device, [rows, columns]) = (&bench.device, [8192 / bench.shrink, 4096]);
    let x = device.upload(&random::<f32>(&[rows, columns], 1)?)?;
    let column = device.upload(&random::<f32>(&[rows, 1], 2)?)?;
    let indices = device.upload(&Tensor::from_fn([rows], |[row]| (77 * row % rows) as i32)?)?;
    let (mut out, words) = (device.allocate::<f32>([rows, columns])?, 2 * rows * columns);
    report(bench, "exp", words, || {
        device.map(&mut out, Map::Exp, &[x.view()])
    })?;
    report(bench, "division by a column", words, || {
        device.map(&mut out, Map::Div, &[x.view(), column.view()])
    })?;
    report(bench, "gather_rows", words, || {
        device.gather_rows(&mut out, &x, &indices)
    })
}

fn sparse(bench: &Bench) -> Result<()> {
    let host = matrices::make::<f32>("rmat", bench, false)?;
    let mut a = bench.device.upload_sparse(&host)?;
    let ((rows, columns), nnz) = (a.shape(), a.nnz());
    let ones = bench.device.upload(&Tensor::filled([rows], 1.0f32)?)?;
    report(bench, "row_sums", nnz + 2 * rows, || a.row_sums().map(drop))?;
    report(bench, "column_sums", 2 * nnz + columns, || {
        a.column_sums().map(drop)
    })?;
    report(bench, "scale_rows", 2 * nnz + 2 * rows, || {
        a.scale_rows(&ones)
    })
}
