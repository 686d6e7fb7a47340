//! Times one job of the examples through a `Context`, and prints its median seconds and its answer.
//!
//! `graphs.py` runs it, and times the same job in the peers.
#![expect(dead_code, reason = "each example has a `main`")]

#[path = "../../../../examples/graphs.rs"]
mod graphs;
#[path = "../../../../examples/multigrid.rs"]
mod multigrid;

use std::time::{Duration, Instant};

use multigrid::solver::{Result, System};
use tilewise::sparse::generate;
use tilewise::{Context, Csr, Device, Triangle, io};

/// How many solves share one analysis.
const SOLVES: usize = 100;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [job, file, last] = &arguments[..] else {
        return Err(
            "expected `generate FILE NAME`, `JOB FILE THREADS` or `JOB FILE vulkan`".into(),
        );
    };
    if job == "generate" {
        return Ok(io::write(file, &generated(last)?)?);
    }
    let context = &match last.parse() {
        Ok(threads) => (Context::builder()
            .with_device(Device::Cpu)
            .with_threads(threads))
        .build()?,
        Err(_) => Context::on(last.parse()?)?,
    };
    match job.as_str() {
        "solves" => solves(context, &io::read(file)?.into_sparse()?),
        "multigrid" => {
            let system = System::new(context, Some(file))?;
            time(|| Ok(multigrid::run(context, &system)? as f64))
        }
        _ => graph_job(context, job, &io::read(file)?.into_sparse()?),
    }
}

fn generated(name: &str) -> Result<Csr<f64>> {
    let (structure, size) = name.split_once('-').ok_or("the name has no size")?;
    Ok(match (structure, size.parse()?) {
        ("stencil", side) => generate::stencil(side, 1)?,
        ("fem", side) => generate::fem(side, 1)?,
        ("rmat", scale) => generate::rmat(scale.try_into()?, 16, 1)?,
        ("uniform", order) => generate::uniform((order, order), 16, 1)?,
        _ => return Err(format!("there is no structure called {structure}").into()),
    })
}

fn graph_job(context: &Context, job: &str, edges: &Csr<f32>) -> Result<()> {
    let graph = graphs::Graph::new(context, edges)?;
    let total = |x: Vec<f32>| {
        x.into_iter()
            .filter(|it| it.is_finite())
            .map(f64::from)
            .sum()
    };
    time(|| match job {
        "search" => {
            let levels = graph.search()?.into_iter().enumerate();
            Ok(levels
                .map(|(hops, level)| (hops * level.stored()) as f64)
                .sum())
        }
        "distances" => graph.distances().map(total),
        "components" => graph.components().map(total),
        "triangles" => Ok(graph.triangles()? as f64),
        _ => Err(format!("there is no job called {job}").into()),
    })
}

fn solves(context: &Context, l: &Csr<f64>) -> Result<()> {
    let (mut x, b) = (vec![0.0; l.shape().0], vec![1.0; l.shape().0]);
    time(|| {
        let mut plan = context.plan_triangular(l, Triangle::Lower)?;
        (0..SOLVES).try_for_each(|_| plan.run(&mut x, &b))?;
        Ok(x.iter().sum())
    })
}

/// Repeats `job` for a third of a second, after one run in which a GPU builds its pipelines.
fn time(mut job: impl FnMut() -> Result<f64>) -> Result<()> {
    let (mut samples, mut answer) = (Vec::new(), job()?);
    while samples.iter().sum::<Duration>() < Duration::from_secs(1) / 3 {
        let start = Instant::now();
        answer = job()?;
        samples.push(start.elapsed());
    }
    samples.sort();
    println!(
        "{:e} {answer}",
        samples[(samples.len() - 1) / 2].as_secs_f64()
    );
    Ok(())
}
