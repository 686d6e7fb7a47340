//! Sparse times sparse against cuSPARSE. Both sides start from nothing, draw on memory that is kept
//! from the run before, and are timed by the host's clock.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use tilewise::Csr;
use tilewise::sparse::ops;
use tilewise_core::Serial;

use crate::cusparse::{self, Cusparse, Pool};
use crate::matrices::{self, times_vector};
use crate::timing::{Ratios, Timer, fastest, race};
use crate::{Bench, random};

/// The squares of the generated set.
pub fn run_large(bench: &Bench) -> Result<()> {
    run(bench, matrices::generated(bench, true)?)
}

/// The squares of the real matrices.
pub fn run_small(bench: &Bench) -> Result<()> {
    let mut matrices = Vec::new();
    for file in fs::read_dir(&bench.matrices)? {
        let file = file?.file_name().to_string_lossy().into_owned();
        if let Some(name) = file
            .strip_suffix(".mtx.gz")
            .filter(|name| bench.wants(name))
        {
            matrices.push((name.to_owned(), matrices::read(name, bench)?));
        }
    }
    matrices.sort_by(|one, other| one.0.cmp(&other.0));
    run(bench, matrices)
}

fn run(bench: &Bench, matrices: Vec<(impl AsRef<str>, Csr<f32>)>) -> Result<()> {
    let cusparse = bench.cuda.as_ref().map(Cusparse::new).transpose()?;
    let mut ratios = Ratios::default();
    println!("| Matrix | Entries of the result | µs | cuSPARSE µs | Ratio |");
    for (name, a) in matrices {
        let (name, (rows, columns)) = (name.as_ref(), a.shape());
        let transposed = (rows != columns)
            .then(|| ops::transpose(&a, &Serial))
            .transpose()?;
        let (nnz, seconds) = multiply(
            bench,
            cusparse.as_ref(),
            name,
            [&a, transposed.as_ref().unwrap_or(&a)],
        )?;
        let ratio = ratios.note("SpGEMM", seconds[0], fastest(&seconds[1..]));
        println!("| {name} | {nnz} | {:.0} | {ratio} |", 1e6 * seconds[0]);
        bench.device.trim()?;
    }
    ratios.print();
    Ok(())
}

/// The product's number of entries, and our seconds followed by the peer's.
fn multiply(
    bench: &Bench,
    cusparse: Option<&Cusparse<'_, f32>>,
    name: &str,
    [a, b]: [&Csr<f32>; 2],
) -> Result<(usize, Vec<f64>)> {
    let context = &bench.context;
    let (left, right) = (context.upload(a)?, context.upload(b)?);
    let (c, x) = (
        context.matmul(&left, &right)?,
        random::<f32>(&[b.shape().1], 2)?,
    );
    let inner = times_vector(b, |row| x.as_slice()[row].into());
    let found = context.to_vec::<f32>(&context.matmul(&c, &x)?)?;
    bench.verify(
        &format!("the square of {name}"),
        &found,
        &times_vector(a, |row| inner[row]),
    )?;
    let nnz = { c }.stored();
    ensure!(nnz <= 200_000_000, "the square of {name} has {nnz} entries");

    let (pool, factors);
    let mut timers: Vec<Timer<'_>> = vec![Box::new(|_| {
        Ok(bench.timed(|| context.matmul(&left, &right))?.1)
    })];
    if let Some(cusparse) = cusparse {
        (pool, factors) = (Pool::default(), [cusparse.upload(a)?, cusparse.upload(b)?]);
        let (pool, factors) = (&pool, factors.each_ref());
        let multiply = move |algorithm| {
            let (clock, found) = (Instant::now(), cusparse.spgemm(factors, algorithm, pool)?);
            ensure!(found == nnz, "cuSPARSE finds {found} entries, and we {nnz}");
            Ok(clock.elapsed().as_secs_f64())
        };
        // Some take seconds, so only the fastest goes on to the race. The first run allocates.
        let trial = |algorithm| {
            let seconds = multiply(algorithm).and_then(|_| multiply(algorithm));
            Some((
                seconds
                    .inspect_err(|error| eprintln!("{name}: {error}"))
                    .ok()?,
                algorithm,
            ))
        };
        let trials = cusparse::SPGEMM_ALGORITHMS.into_iter().filter_map(trial);
        if let Some((_, algorithm)) = trials.min_by(|one, other| one.0.total_cmp(&other.0)) {
            timers.push(Box::new(move |_| multiply(algorithm)));
        }
    }
    let seconds = race(&timers)?;
    drop(timers);
    Ok((nnz, seconds))
}
