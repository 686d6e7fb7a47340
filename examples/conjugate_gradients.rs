//! Solves `A·x = b` by conjugate gradients with a Jacobi preconditioner.
//!
//! `cargo run --release --example conjugate_gradients -- [DEVICE] [FILE]`
//!
//! The file holds a symmetric positive definite matrix. On a GPU without `f64`, the iterations run
//! in `f32`, inside a refinement whose residual the CPU computes in `f64`.

use std::error::Error;

use tilewise::{
    Array, Context, Coo, Csr, DType, Device, Factor, MatmulOptions, Plan, SparseTensor, Tensor, io,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The norm of the residual to reach, relative to the norm of `b`.
const TOLERANCE: f64 = 1e-8;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let dtype = if context.supports(DType::F64) {
        DType::F64
    } else {
        DType::F32
    };
    let iterations = run(&context, arguments.next().as_deref(), dtype)?;
    println!(
        "solved in {iterations} iterations of {dtype} on {}",
        context.device().name
    );
    Ok(())
}

/// Solves for the `b` that makes `x` all ones, and returns the iterations.
pub(crate) fn run(context: &Context, file: Option<&str>, dtype: DType) -> Result<usize> {
    let a = file.map_or_else(|| laplacian(60), |file| Ok(io::read(file)?.into_sparse()?))?;
    let (host, order) = (Context::on(Device::Cpu)?, a.shape().0);
    let b = host.matmul(&a, &Tensor::filled([order], 1.0)?)?;
    let lowered = host.cast(&a, dtype)?;
    let mut plan = context.plan(&context.upload(&lowered)?, [order], MatmulOptions::new())?;
    let diagonal = context.upload(&host.diagonal(&lowered)?)?;

    let (mut x, mut iterations) = (host.zeros([order], DType::F64)?, 0);
    let goal = TOLERANCE * norm(&host, &b)?;
    for _ in 0..20 {
        let mut residual = host.sub(&b, &host.matmul(&a, &x)?)?;
        let size = norm(&host, &residual)?;
        if size <= goal {
            return Ok(iterations);
        }
        // Scaling the residual to a norm of one keeps it from overflowing or underflowing in `f32`.
        host.scale(&mut residual, 1.0 / size)?;
        let residual = context.upload(&host.cast(&residual, dtype)?)?;
        let tolerance = (goal / size).max(100.0 * dtype.epsilon());
        let (step, count) = solve(context, &mut plan, &diagonal, residual, tolerance)?;
        host.axpy(
            &mut x,
            size,
            &host.cast(&context.download(&step)?, DType::F64)?,
        )?;
        iterations += count;
    }
    Err("the refinement does not converge".into())
}

/// Iterates until the residual `r` has a norm below `tolerance`. Only that norm leaves the device.
fn solve(
    context: &Context,
    a: &mut Plan,
    diagonal: &Array,
    mut r: Array,
    tolerance: f64,
) -> Result<(Array, usize)> {
    let zeros = || context.zeros(diagonal.shape(), diagonal.dtype());
    let (mut x, mut z, mut q) = (zeros()?, zeros()?, zeros()?);
    let mut p = context.div(&r, diagonal)?;
    let mut rho = context.dot(&r, &p)?;
    for iteration in 1..=10 * diagonal.shape()[0] {
        a.run(&mut q, &p)?;
        let alpha = context.div(&rho, &context.dot(&p, &q)?)?;
        context.axpy(&mut x, Factor::of(&alpha), &p)?;
        context.axpy(&mut r, -Factor::of(&alpha), &q)?;
        match norm(context, &r)? {
            size if size < tolerance => return Ok((x, iteration)),
            size if size.is_nan() => break,
            _ => context.div_into(&mut z, &r, diagonal)?,
        }
        let previous = std::mem::replace(&mut rho, context.dot(&r, &z)?);
        context.axpby(&mut p, 1.0, &z, Factor::of(&context.div(&rho, &previous)?))?;
    }
    Err("no convergence; is the matrix symmetric and positive definite?".into())
}

fn norm(context: &Context, x: &Array) -> Result<f64> {
    Ok(context.item(&context.norm(x)?)?.re())
}

/// The five-point Laplacian on a square grid.
fn laplacian(side: usize) -> Result<Csr<f64>> {
    let order = side * side;
    let across = (0..order).filter(|i| i % side > 0).map(|i| (i, i - 1));
    let edges = across.chain((side..order).map(|i| (i, i - side)));
    let entries = edges.flat_map(|(i, j)| [(i, j, -1.0), (j, i, -1.0)]);
    Ok(Coo::from_triplets(
        (order, order),
        entries.chain((0..order).map(|i| (i, i, 4.0))),
    )?
    .to_csr()?)
}
