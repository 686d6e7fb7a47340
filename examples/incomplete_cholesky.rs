//! Solves `A·x = b` by conjugate gradients, preconditioned by the incomplete Cholesky factors of A.
//!
//! `cargo run --release --example incomplete_cholesky -- [DEVICE] [FILE]`
//!
//! The file holds a symmetric positive definite matrix. The CPU factorises it once, and both
//! triangular solves of each iteration run on the device.

#[path = "shared/solver.rs"]
mod solver;

use solver::{Result, System};
use tilewise::{Context, Triangle};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let iterations = run(&context, arguments.next().as_deref())?;
    println!(
        "solved in {iterations} iterations on {}",
        context.device().name
    );
    Ok(())
}

pub(crate) fn run(context: &Context, file: Option<&str>) -> Result<usize> {
    let system = System::new(context, file)?;
    let l = context.upload(&context.ic0(&system.a)?)?;
    let mut forward = context.plan_triangular(&l, Triangle::Lower)?;
    let mut backward = context.plan_triangular(&l.view().transposed(), Triangle::Upper)?;

    let mut a = context.prepare_left(&context.upload(&system.a)?)?;
    let mut y = context.zeros([l.shape()[0]], l.dtype())?;
    system.solve(context, &mut a, &mut |z, r| {
        forward.run(&mut y, r)?;
        Ok(backward.run(z, &y)?)
    })
}
