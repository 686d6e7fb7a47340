//! A triangle's analysis and the solves that share it, in `f64`, with the matrix already on the device.

use anyhow::Result;
use tilewise::{Coo, Csr, SparseTensor, Tensor, Triangle};

use crate::cusparse::Cusparse;
use crate::matrices::{self, times_vector};
use crate::timing::Ratios;
use crate::{Bench, random};

const SOLVES: usize = 100;

pub fn run(bench: &Bench) -> Result<()> {
    let mut ratios = Ratios::default();
    println!("| Triangle | Analysis, µs | With {SOLVES} solves, µs | cuSPARSE, µs | Ratio |");
    // A dense triangle has as many levels as rows.
    let make = |name: &str| match name {
        "pruned" | "shuffled" => Ok(None),
        _ => lower(&matrices::make(name, bench, false)?).map(Some),
    };
    for (name, lower) in matrices::each(bench, make)? {
        if let Some(lower) = lower {
            let (analysis, seconds) = time(bench, &lower)?;
            let ratio = ratios.note("solves", seconds[0], seconds.get(1).copied());
            let [analysis, ours] = [analysis, seconds[0]].map(|seconds| 1e6 * seconds);
            println!("| {name} | {analysis:.0} | {ours:.0} | {ratio} |");
        }
    }
    ratios.print();
    Ok(())
}

/// What lies below the diagonal of `a`, and a diagonal that outweighs it.
fn lower(a: &Csr<f64>) -> Result<Csr<f64>> {
    let below = || a.entries().filter(|(row, column, _)| column < row);
    let mut pivots = vec![1.0; a.shape().0];
    below().for_each(|(row, _, value)| pivots[row] += value.abs());
    let diagonal = pivots
        .into_iter()
        .enumerate()
        .map(|(row, pivot)| (row, row, pivot));
    Ok(Coo::from_triplets(a.shape(), below().chain(diagonal))?.to_csr()?)
}

/// The seconds of our analysis, and of the whole job for us and for cuSPARSE.
fn time(bench: &Bench, lower: &Csr<f64>) -> Result<(f64, Vec<f64>)> {
    let (context, order) = (&bench.context, lower.shape().0);
    let expected = random::<f64>(&[order], 1)?.into_vec();
    let b = Tensor::from_vec(times_vector(lower, |row| expected[row]), [order])?;
    let ours = |solves: usize| {
        let (lower, b) = (context.upload(lower)?, context.upload(&b)?);
        let mut x = context.zeros([order], tilewise::DType::F64)?;
        let ((), seconds) = bench.timed(|| {
            let mut plan = context.plan_triangular(&lower, Triangle::Lower)?;
            (0..solves).try_for_each(|_| plan.run(&mut x, &b))
        })?;
        anyhow::Ok((context.to_vec::<f64>(&x)?, seconds))
    };
    bench.verify("our solve", &ours(1)?.0, &expected)?;
    let mut seconds = vec![ours(SOLVES)?.1];

    if let Some(cuda) = &bench.cuda {
        let peer = Cusparse::<f64>::new(cuda)?;
        let (lower, b) = (peer.upload(lower)?, cuda.upload(b.as_slice())?);
        let x = cuda.zeros(b.bytes)?;
        let vectors = [&x, &b].map(|vector| vector.rows([order, 1]));
        peer.solve(vectors, &lower, 1)?;
        bench.verify("cuSPARSE's solve", &x.download::<f64>(order)?, &expected)?;
        seconds.push(
            bench
                .timed(|| Ok(peer.solve(vectors, &lower, SOLVES)))
                .and_then(|(done, seconds)| done.map(|()| seconds))?,
        );
    }
    Ok((ours(0)?.1, seconds))
}
