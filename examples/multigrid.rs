//! Solves `A·x = b` by conjugate gradients, preconditioned by smoothed-aggregation multigrid.
//!
//! `cargo run --release --example multigrid -- [DEVICE] [FILE]`
//!
//! The file holds a symmetric positive definite matrix. The host groups each level's unknowns. The
//! products that build the next level, and the whole of each cycle, run on the device.

#[path = "shared/solver.rs"]
pub(crate) mod solver;

use solver::{Result, System};
use tilewise::{Array, Context, Csr, DType, MatmulOptions, Operand, Plan, Tensor};

/// The aggregate of an unknown that has none yet.
const FREE: u32 = u32::MAX;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let system = System::new(&context, arguments.next().as_deref())?;
    let iterations = run(&context, &system)?;
    println!(
        "solved in {iterations} iterations on {}",
        context.device().name
    );
    Ok(())
}

pub(crate) fn run(context: &Context, system: &System) -> Result<usize> {
    let a = context.upload(&system.a)?;
    let mut plan = context.prepare_left(&a)?;
    let mut levels = Level::new(context, &a)?;
    system.solve(context, &mut plan, &mut |z, r| levels.cycle(context, z, r))
}

/// A level, and through it all the coarser ones.
enum Level {
    /// The coarsest, whose unknowns do not depend on one another.
    Diagonal(Array),
    Coarsened(Box<Coarsened>),
}

struct Coarsened {
    a: Plan<'static>,
    /// What a sweep of Jacobi's method multiplies the residual by.
    weights: Array,
    restriction: Plan<'static>,
    prolongation: Plan<'static>,
    coarser: Level,
    /// Room for the residual, a correction, and the coarser level's right-hand side and solution.
    vectors: [Array; 4],
}

impl Level {
    fn new(context: &Context, a: &Array) -> Result<Self> {
        let (order, dtype) = (a.shape()[0], a.dtype());
        let on_host = context
            .cast(&context.download(a)?, DType::F64)?
            .into_csr()?;
        let (aggregates, count) = aggregate(&on_host);
        if count == order {
            return Ok(Self::Diagonal(context.diagonal(a)?));
        }
        let on_device = |x: &dyn Operand| context.upload(&context.cast(x, dtype)?);
        let weights = on_device(&jacobi_weights(&on_host)?)?;

        // T gives each unknown the value of its aggregate. One sweep smooths it into P = T − W·A·T.
        let offsets = (0..=order as u32).collect();
        let t = on_device(&Csr::new(
            (order, count),
            offsets,
            aggregates,
            vec![1.0; order],
        )?)?;
        let p = context.sub(&t, &context.scale_rows(&context.matmul(a, &t)?, &weights)?)?;
        let r = context.transpose(&p)?;
        let coarse = context.matmul(&r, &context.matmul(a, &p)?)?;

        let zeros = |len| context.zeros([len], dtype);
        Ok(Self::Coarsened(Box::new(Coarsened {
            a: context.prepare_left(a)?,
            weights,
            restriction: context.prepare_left(&r)?,
            prolongation: context.prepare_left(&p)?,
            coarser: Self::new(context, &coarse)?,
            vectors: [zeros(order)?, zeros(order)?, zeros(count)?, zeros(count)?],
        })))
    }

    /// A V-cycle from zero: a sweep, a correction from the coarser level, and another sweep.
    fn cycle(&mut self, context: &Context, x: &mut Array, b: &Array) -> Result<()> {
        let level = match self {
            Self::Diagonal(diagonal) => return Ok(context.div_into(x, b, diagonal)?),
            Self::Coarsened(level) => level,
        };
        let [residual, correction, coarse_b, coarse_x] = &mut level.vectors;
        let from_b = MatmulOptions::new().with_alpha(-1.0).with_bias(b);
        context.mul_into(x, &level.weights, b)?;

        level.a.run_with(residual, x, from_b)?;
        level.restriction.run(coarse_b, residual)?;
        level.coarser.cycle(context, coarse_x, coarse_b)?;
        let adding = MatmulOptions::new().with_beta(1.0);
        level.prolongation.run_with(x, coarse_x, adding)?;

        level.a.run_with(residual, x, from_b)?;
        context.mul_into(correction, &level.weights, residual)?;
        Ok(context.axpy(x, 1.0, correction)?)
    }
}

/// Each unknown's aggregate, and their number. An unknown whose neighbours are all free starts one
/// with them, and the others then join a neighbour's.
fn aggregate(a: &Csr<f64>) -> (Vec<u32>, usize) {
    let (order, mut count) = (a.shape().0, 0);
    let neighbours = |row| {
        a.row(row)
            .unwrap_or_default()
            .0
            .iter()
            .map(|&it| it as usize)
    };
    let mut seeds = vec![FREE; order];
    for row in 0..order {
        if seeds[row] == FREE && neighbours(row).all(|other| seeds[other] == FREE) {
            neighbours(row)
                .chain([row])
                .for_each(|other| seeds[other] = count);
            count += 1;
        }
    }
    let joined = |row| {
        let mut candidates = [row].into_iter().chain(neighbours(row)).map(|it| seeds[it]);
        candidates.find(|&seed| seed != FREE).unwrap_or(FREE)
    };
    ((0..order).map(joined).collect(), count as usize)
}

/// Weights that keep every eigenvalue of `W·A` below two, so that a sweep converges. The sum of a
/// row's magnitudes bounds them, by Gershgorin's theorem.
fn jacobi_weights(a: &Csr<f64>) -> Result<Tensor<f64>> {
    const DAMPING: f64 = 1.7;

    let magnitudes = |row| a.row(row).unwrap_or_default().1.iter().map(|it| it.abs());
    let weight = |[row]: [usize; 1]| DAMPING / magnitudes(row).sum::<f64>();
    Ok(Tensor::from_fn([a.shape().0], weight)?)
}
