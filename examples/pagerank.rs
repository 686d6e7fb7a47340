//! Ranks the vertices of a directed graph by power iteration.
//!
//! `cargo run --release --example pagerank -- [DEVICE] [FILE]`
//!
//! An entry (i, j) of the file's matrix is a link from i to j.

use std::error::Error;

use tilewise::sparse::generate;
use tilewise::{Context, Coo, Csr, Factor, MatmulOptions, SparseTensor, Tensor, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DAMPING: f32 = 0.85;
/// Each iteration multiplies the error by at most `DAMPING`, so this many take it below the
/// precision of `f32`.
const ITERATIONS: usize = 100;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let ranks = run(&context, arguments.next().as_deref())?;
    let mut ranking: Vec<_> = ranks.into_iter().enumerate().collect();
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (vertex, rank) in ranking.iter().take(5) {
        println!("vertex {vertex}: {rank:.6}");
    }
    Ok(())
}

pub(crate) fn run(context: &Context, file: Option<&str>) -> Result<Vec<f32>> {
    let links: Csr<f32> = match file {
        Some(file) => io::read(file)?.into_sparse()?,
        None => generate::rmat(12, 8, 1)?,
    };
    let order = links.shape().0;
    let degree = |vertex: usize| (links.offsets()[vertex + 1] - links.offsets()[vertex]) as f32;
    let steps = links
        .entries()
        .map(|(from, to, _)| (to, from, 1.0 / degree(from)));
    let walk: Coo<f32> = Coo::from_triplets((order, order), steps)?;

    let options = MatmulOptions::new().with_alpha(DAMPING);
    let mut follow_links = context.plan(&context.upload(&walk)?, [order], options)?;
    let even = || context.upload(&Tensor::filled([order], 1.0 / order as f32)?);
    let (uniform, mut ranks, mut next) = (even()?, even()?, even()?);
    for _ in 0..ITERATIONS {
        follow_links.run(&mut next, &ranks)?;
        // The rank that did not follow a link, because of the damping or because its vertex has no
        // links, is spread evenly over all vertices.
        let followed = context.sum(&next)?;
        context.axpy(&mut next, 1.0, &uniform)?;
        context.axpy(&mut next, -Factor::of(&followed), &uniform)?;
        std::mem::swap(&mut ranks, &mut next);
    }
    let ranks = context.download(&ranks)?.into_tensor()?.into_vec();
    check(&walk, &ranks).map(|()| ranks)
}

/// One more step, in plain loops, must change nothing.
fn check(walk: &Coo<f32>, ranks: &[f32]) -> Result<()> {
    let mut next = vec![0.0; ranks.len()];
    for (to, from, share) in walk.entries() {
        next[to] += f64::from(DAMPING * share * ranks[from]);
    }
    let jump = (1.0 - next.iter().sum::<f64>()) / ranks.len() as f64;
    let change: f64 = next
        .iter()
        .zip(ranks)
        .map(|(next, &rank)| (next + jump - f64::from(rank)).abs())
        .sum();
    if change < 1e-5 {
        Ok(())
    } else {
        Err(format!("the ranks still change by {change}").into())
    }
}
