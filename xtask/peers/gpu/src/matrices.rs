//! The sparse workloads.

use std::thread;

use anyhow::Result;
use tilewise::io::Reader;
use tilewise_sparse::{Coo, Csr, SparseTensor, generate};

use crate::Bench;
use crate::cuda::Real;

const GENERATED: [&str; 9] = [
    "stencil",
    "fem",
    "rmat",
    "shuffled",
    "uniform",
    "pruned",
    "usroads",
    "email-Enron",
    "bayer10",
];

/// The wanted matrices of the generated set. One that is `to_square` is made smaller if its square
/// would otherwise have more than 200 million entries.
pub fn generated<T: Real>(bench: &Bench, to_square: bool) -> Result<Vec<(&'static str, Csr<T>)>> {
    each(bench, |name| make(name, bench, to_square))
}

/// What `make` gives for each wanted name of the generated set, each on a thread of its own.
pub fn each<M: Send>(
    bench: &Bench,
    make: impl Fn(&str) -> Result<M> + Sync,
) -> Result<Vec<(&'static str, M)>> {
    thread::scope(|scope| {
        let (names, make) = (
            GENERATED.into_iter().filter(|name| bench.wants(name)),
            &make,
        );
        let makers: Vec<_> = names
            .map(|name| (name, scope.spawn(move || make(name))))
            .collect();
        makers
            .into_iter()
            .map(|(name, maker)| Ok((name, maker.join().expect("a generator panicked")?)))
            .collect()
    })
}

/// One matrix of [`generated`].
pub fn make<T: Real>(name: &str, bench: &Bench, to_square: bool) -> Result<Csr<T>> {
    let choose = |full: usize, smaller: usize| if to_square { smaller } else { full };
    let (shrink, halvings) = (bench.shrink, 2 * bench.shrink.ilog2() as usize);
    Ok(match name {
        "stencil" => generate::stencil(160usize.div_ceil(shrink), 1)?,
        "fem" => generate::fem(48usize.div_ceil(shrink), 1)?,
        "rmat" => generate::rmat((choose(20, 16) - halvings) as u32, 16, 1)?,
        "shuffled" => shuffled(&make("rmat", bench, to_square)?)?,
        "uniform" => {
            let order = 1 << (choose(20, 19) - halvings);
            generate::uniform((order, order), 16, 1)?
        }
        "pruned" => generate::pruned((8192 / shrink, 8192 / shrink), 0.9, 1)?,
        "email-Enron" => generate::tiled(
            &read(name, bench)?,
            choose(16_000_000, 2_000_000) >> halvings,
        )?,
        _ => generate::tiled(&read(name, bench)?, 16_000_000 >> halvings)?,
    })
}

/// The pattern of a real matrix, with random values.
pub fn read<T: Real>(name: &str, bench: &Bench) -> Result<Csr<T>> {
    let file = Reader::open(bench.matrices.join(format!("{name}.mtx.gz")))?;
    let pattern = file.read::<tilewise::c64>()?.into_sparse()?;
    let values = crate::random::<T>(&[pattern.nnz()], 1)?;
    Ok(pattern.with_values(values.into_vec())?)
}

/// The same graph, with its vertices numbered at random.
fn shuffled<T: Real>(graph: &Csr<T>) -> Result<Csr<T>> {
    let mut numbers: Vec<_> = (0..graph.shape().0).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    let edges = graph
        .entries()
        .map(|(from, to, weight)| (numbers[from], numbers[to], weight));
    Ok(Coo::from_triplets(graph.shape(), edges)?.to_csr()?)
}

/// `a·x` in `f64`.
pub fn times_vector<T: Real>(a: &Csr<T>, x: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut y = vec![0.0; a.shape().0];
    a.entries()
        .for_each(|(row, column, value)| y[row] += value.to_f64() * x(column));
    y
}
