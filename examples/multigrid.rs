//! The coarse operator `R·A·P` of algebraic multigrid, again and again as `A`'s values change.
//!
//! `cargo run --release --example multigrid -- [DEVICE] [FILE]`
//!
//! The patterns of both products are worked out once. The file holds a square matrix.

use std::error::Error;

use tilewise::sparse::generate;
use tilewise::{Context, Coo, Csr, SparseTensor, Tensor, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The fine unknowns that one coarse unknown stands for.
const AGGREGATE: usize = 4;
const STEPS: usize = 5;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    println!(
        "the coarse operator is {}",
        run(&context, arguments.next().as_deref())?
    );
    Ok(())
}

pub(crate) fn run(context: &Context, file: Option<&str>) -> Result<String> {
    let mut fine: Csr<f32> = match file {
        Some(file) => io::read(file)?.into_sparse()?,
        None => generate::stencil(20, 1)?,
    };
    let (order, coarse) = (fine.shape().0, fine.shape().0.div_ceil(AGGREGATE));
    let aggregates = (0..order).map(|i| (i, i / AGGREGATE, 1.0f32));
    let prolongation: Coo<f32> = Coo::from_triplets((order, coarse), aggregates)?;
    let p = context.upload(&prolongation.to_csr()?)?;
    let r = context.upload(&prolongation.transposed().to_csr()?)?;
    let mut a = context.upload(&fine)?;

    let mut ap = context.plan_sparse(&a, &p)?;
    let mut rap = context.plan_sparse(&r, ap.result())?;

    let mut rng = fastrand::Rng::with_seed(1);
    let x = context.upload(&Tensor::from_fn([coarse], |_| rng.f32() - 0.5)?)?;
    for step in 0..STEPS {
        // The values change and the pattern stays, as in a time step or a step of Newton's method.
        fine.values_mut()
            .iter_mut()
            .for_each(|value| *value *= 0.5 + rng.f32());
        context.upload_into(&mut a, &fine)?;
        let product = rap.run(&r, ap.run(&a, &p)?)?;

        // Check: the product must act on a vector as its three factors do in turn.
        let expected = context.matmul(&r, &context.matmul(&a, &context.matmul(&p, &x)?)?)?;
        let error = context.sub(&context.matmul(product, &x)?, &expected)?;
        let share =
            context.item(&context.div(&context.norm(&error)?, &context.norm(&expected)?)?)?;
        if !(0.0..1e-4).contains(&share.re()) {
            return Err(format!("step {step} is off by a share of {}", share.re()).into());
        }
    }
    Ok(format!(
        "{:?}, with {} entries",
        rap.result(),
        rap.result().stored()
    ))
}
