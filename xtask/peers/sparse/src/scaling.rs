//! How tilewise's time and memory grow with ten times the work.

use std::fs;

use anyhow::{Context, Result};
use tilewise::base::Serial;
use tilewise::sparse::{KernelDispatcher, SparseOptions, generate};
use tilewise::{Csr, SparseTensor};

use crate::ours::Ours;
use crate::{Call, generated};

/// A matrix of each structure for SpMV and SpMM, and then for SpGEMM, whose result must fit memory.
/// Each comes with one of about ten times the work.
const PAIRS: [[[&str; 2]; 2]; 5] = [
    [["stencil-100", "stencil-215"]; 2],
    [["fem-24", "fem-51"]; 2],
    [["rmat-18", "rmat-21"], ["rmat-14", "rmat-16"]],
    [
        ["uniform-262144", "uniform-2621440"],
        ["uniform-78000", "uniform-780000"],
    ],
    [
        ["pruned-2048", "pruned-6476"],
        ["pruned-2048", "pruned-4412"],
    ],
];

/// The columns of the wide matrices, which have eight entries in each row.
const WIDTH: usize = 100_000_000;

/// Prints a row for each product and pair: nanoseconds for each multiplication, and for SpGEMM the
/// peak memory over the result's.
pub fn run() -> Result<()> {
    println!(
        "| Product | Matrix | Multiplications | ns each | Peak over result |\n|---|---|---|---|---|"
    );
    for [dense, sparse] in PAIRS {
        for name in dense {
            with_dense(name, &generated(name)?, &[1, 16])?;
        }
        for name in sparse {
            let a = generated(name)?;
            with_sparse(name, &a, &a)?;
        }
    }
    for rows in [100_000, 1_000_000] {
        let (name, wide) = (
            format!("wide-{rows}"),
            generate::uniform((rows, WIDTH), 8, 1)?,
        );
        with_dense(&name, &wide, &[1])?;
        with_sparse(&name, &generate::uniform((rows, rows), 8, 2)?, &wide)?;
    }
    Ok(())
}

fn with_dense(name: &str, a: &Csr<f64>, widths: &[usize]) -> Result<()> {
    for &width in widths {
        let seconds = Ours::new(1, None)?.dense(a, width, Call::Planned)?.seconds;
        let work = a.nnz() * width;
        let each = 1e9 * seconds / work as f64;
        println!("| {width} columns | {name} | {work} | {each:.2} | |");
    }
    Ok(())
}

fn with_sparse(name: &str, a: &Csr<f64>, b: &Csr<f64>) -> Result<()> {
    let plan = || KernelDispatcher::plan_spgemm(a, b, SparseOptions::new());
    let (peak, c) = peak_bytes(|| Ok(plan()?.into_product(&Serial)?))?;
    let bytes = size_of_val(c.offsets()) + size_of_val(c.indices()) + size_of_val(c.values());
    drop(c);
    let (seconds, work) = (
        Ours::new(1, None)?.sparse(a, b)?.seconds,
        plan()?.products(),
    );
    let (each, share) = (1e9 * seconds / work as f64, peak as f64 / bytes as f64);
    println!("| sparse | {name} | {work} | {each:.2} | {share:.2} |");
    Ok(())
}

/// How far the resident memory rose while `run` ran, by Linux's count.
fn peak_bytes<R>(run: impl FnOnce() -> Result<R>) -> Result<(u64, R)> {
    let high_water = || -> Result<u64> {
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kilobytes = line.and_then(|line| line.split_whitespace().next());
        Ok(kilobytes.context("no peak is reported")?.parse::<u64>()? << 10)
    };
    // This resets the mark to what is resident now.
    fs::write("/proc/self/clear_refs", "5")?;
    let before = high_water()?;
    let result = run()?;
    Ok((high_water()? - before, result))
}
