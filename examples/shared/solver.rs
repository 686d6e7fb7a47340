//! Conjugate gradients with any preconditioner, for the examples that build one.

use std::error::Error;

use tilewise::sparse::generate;
use tilewise::{Array, Context, Csr, DType, Device, Factor, Plan, SparseTensor, Tensor, io};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Overwrites its first argument with an approximation of `A⁻¹` times its second.
pub(crate) type Preconditioner<'a> = dyn FnMut(&mut Array, &Array) -> Result<()> + 'a;

/// A symmetric positive definite system, in host memory.
pub(crate) struct System {
    host: Context,
    pub(crate) a: Array,
    b: Array,
}

impl System {
    /// The file's matrix, or else a Laplacian, in `f64` if the context's device has that.
    pub(crate) fn new(context: &Context, file: Option<&str>) -> Result<Self> {
        let a = file.map_or_else(|| laplacian(16), |file| Ok(io::read(file)?.into_sparse()?))?;
        let dtype = match context.supports(DType::F64) {
            true => DType::F64,
            false => DType::F32,
        };
        let host = Context::on(Device::Cpu)?;
        // A constant solution would be too easy: one cycle of multigrid finds it.
        let solution = Tensor::from_fn([a.shape().1], |[i]| 1.0 + (i as f64).sin())?;
        let b = host.matmul(&a, &solution)?;
        let (a, b) = (host.cast(&a, dtype)?, host.cast(&b, dtype)?);
        Ok(Self { host, a, b })
    }

    /// Solves with `a`, a plan for the matrix, and returns the iterations. Only the residual's norm
    /// leaves the device, until the host checks the solution.
    pub(crate) fn solve(
        &self,
        context: &Context,
        a: &mut Plan,
        precondition: &mut Preconditioner<'_>,
    ) -> Result<usize> {
        let norm = |context: &Context, x: &Array| context.to_f64(&context.norm(x)?);
        let tolerance = (1000.0 * self.b.dtype().epsilon()).max(1e-8);
        let goal = tolerance * norm(&self.host, &self.b)?;

        let zeros = || context.zeros(self.b.shape(), self.b.dtype());
        let (mut x, mut p, mut z, mut q) = (zeros()?, zeros()?, zeros()?, zeros()?);
        let (mut r, mut iterations) = (context.upload(&self.b)?, 0);
        precondition(&mut p, &r)?;
        let mut rho = context.dot(&r, &p)?;
        while iterations < 10 * self.b.stored() {
            iterations += 1;
            a.run(&mut q, &p)?;
            let alpha = context.div(&rho, &context.dot(&p, &q)?)?;
            context.axpy(&mut x, Factor::of(&alpha), &p)?;
            context.axpy(&mut r, -Factor::of(&alpha), &q)?;
            match norm(context, &r)? {
                size if size > goal => precondition(&mut z, &r)?,
                _ => break,
            }
            let previous = std::mem::replace(&mut rho, context.dot(&r, &z)?);
            context.axpby(&mut p, 1.0, &z, Factor::of(&context.div(&rho, &previous)?))?;
        }

        // Rounding lets the residual of the iteration drift from the true one, so that may be larger.
        let (host, x) = (&self.host, context.download(&x)?);
        match norm(host, &host.sub(&self.b, &host.matmul(&self.a, &x)?)?)? <= 10.0 * goal {
            true => Ok(iterations),
            false => Err("no convergence; is the matrix symmetric and positive definite?".into()),
        }
    }
}

/// The seven-point Laplacian on a cubic grid.
pub(crate) fn laplacian(side: usize) -> Result<Csr<f64>> {
    let grid: Csr<f64> = generate::stencil(side, 1)?;
    let values = grid
        .entries()
        .map(|(i, j, _)| if i == j { 6.0 } else { -1.0 });
    Ok(grid.pattern().clone().with_values(values.collect())?)
}
