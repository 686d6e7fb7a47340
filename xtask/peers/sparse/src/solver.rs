//! A whole job: conjugate gradients from a matrix in CSR, with the library's set-up counted.

use anyhow::{Result, ensure};
use tilewise::base::{AlignedVec, Serial};
use tilewise::sparse::ops;
use tilewise::{Csr, SparseTensor};

use crate::{median, operands};

/// Up to this many steps, a library is also timed with no plan, and the faster way counts.
const FEW_STEPS: usize = 100;

/// What the solver needs of a library that has been given the matrix.
pub trait Library {
    fn multiply(&mut self, y: &mut [f64], x: &[f64]) -> Result<()>;

    fn dot(&self, x: &[f64], y: &[f64]) -> Result<f64>;

    /// `y = alpha · x + beta · y`.
    fn axpby(&self, y: &mut [f64], alpha: f64, x: &[f64], beta: f64) -> Result<()>;
}

/// The Laplacian of the undirected graph of `a`, plus the identity. Its rows and columns are scaled
/// by up to 1,000, so that 2,000 steps do not drive the residual down into the subnormal numbers.
pub fn laplacian(a: &Csr<f64>) -> Result<Csr<f64>> {
    let (weights, order) = (a.map(f64::abs)?, a.shape().0);
    let weights = ops::add(&weights, &weights.view().transposed(), &Serial)?;
    let ones = vec![1.0; order];
    let mut degrees = operands::sparse_times(weights.view(), &ones);
    degrees.iter_mut().for_each(|degree| *degree += 1.0);
    let diagonal: Csr<f64> = ops::diags(a.shape(), &[(0, &degrees)])?;
    let plain = ops::sub(&diagonal, &weights, &Serial)?;

    let scales: Vec<_> = operands::random(order)?
        .iter()
        .map(|draw| 1000f64.powf(draw.abs()))
        .collect();
    let scaled = plain
        .entries()
        .map(|(row, col, value)| value * (scales[row] * scales[col]));
    let values: Vec<_> = scaled.collect();
    Ok(plain.with_values(values)?)
}

/// The seconds of a job, and whether it was faster with a plan. `set_up` is told whether to make one.
pub fn time<L: Library>(
    a: &Csr<f64>,
    steps: usize,
    set_up: impl Fn(bool) -> Result<L>,
) -> Result<(f64, bool)> {
    let b = operands::random(a.shape().0)?;
    let mut fastest = (f64::INFINITY, false);
    for is_planned in [true, false] {
        if is_planned || steps <= FEW_STEPS {
            let (seconds, [x, r]) = median(|| solve(&mut set_up(is_planned)?, &b, steps))?;
            verify(a, &b, &x, &r)?;
            if seconds < fastest.0 {
                fastest = (seconds, is_planned);
            }
        }
    }
    Ok(fastest)
}

/// The solution after so many steps from zero, and its residual.
fn solve(
    library: &mut impl Library,
    b: &AlignedVec<f64>,
    steps: usize,
) -> Result<[AlignedVec<f64>; 2]> {
    let zeros = || AlignedVec::zeroed(b.len());
    let (mut x, mut q, mut r, mut p) = (zeros()?, zeros()?, b.clone(), b.clone());
    let mut rho = library.dot(&r, &r)?;
    for _ in 0..steps {
        library.multiply(&mut q, &p)?;
        let alpha = rho / library.dot(&p, &q)?;
        library.axpby(&mut x, alpha, &p, 1.0)?;
        library.axpby(&mut r, -alpha, &q, 1.0)?;
        let previous = std::mem::replace(&mut rho, library.dot(&r, &r)?);
        library.axpby(&mut p, 1.0, &r, rho / previous)?;
    }
    Ok([x, r])
}

/// The residual that the steps carried is the true one only if every product was right. The energy
/// ½·xᵀAx − bᵀx, which is −½·xᵀ(b + r), must also have fallen from zero.
fn verify(a: &Csr<f64>, b: &[f64], x: &[f64], r: &[f64]) -> Result<()> {
    let product = operands::sparse_times(a.view(), x);
    let is_true = (0..b.len()).all(|row| (b[row] - product[row] - r[row]).abs() <= 1e-6);
    let gain: f64 = (0..b.len()).map(|row| x[row] * (b[row] + r[row])).sum();
    ensure!(is_true && gain > 0.0, "the result is wrong");
    Ok(())
}
