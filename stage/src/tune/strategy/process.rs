//! Gaussian-process regression, with a mean of zero and a variance of one.

use alloc::vec::Vec;

/// The share of the variance that is the timings' noise.
const NOISE: f64 = 0.02;

/// What some observations imply.
pub(super) struct Process {
    /// The rows of L, where `L·Lᵀ` is the observations' covariance.
    factor: Vec<Vec<f64>>,
    /// `L⁻¹` times the observed values.
    whitened: Vec<f64>,
}

impl Process {
    /// Takes the values, and the correlation between each two of them.
    pub(super) fn fit(values: &[f64], correlation: impl Fn(usize, usize) -> f64) -> Self {
        let mut process = Self {
            factor: Vec::new(),
            whitened: Vec::new(),
        };
        for i in 0..values.len() {
            let mut row = process.solve((0..i).map(|j| correlation(i, j)));
            row.push(libm::sqrt((1.0 + NOISE - dot(&row, &row)).max(NOISE)));
            process.factor.push(row);
        }
        process.whitened = process.solve(values.iter().copied());
        process
    }

    /// The log-likelihood of the observations, up to an additive constant.
    pub(super) fn likelihood(&self) -> f64 {
        let diagonal = self.factor.iter().flat_map(|row| row.last());
        let volume: f64 = diagonal.map(|&pivot| libm::log(pivot)).sum();
        -0.5 * dot(&self.whitened, &self.whitened) - volume
    }

    /// The mean and the deviation of a value that has these correlations with the observations.
    pub(super) fn predict(&self, correlations: impl Iterator<Item = f64>) -> (f64, f64) {
        let weights = self.solve(correlations);
        let variance = (1.0 - dot(&weights, &weights)).max(1e-9);
        (dot(&weights, &self.whitened), libm::sqrt(variance))
    }

    /// `L⁻¹ · vector`, by forward substitution.
    fn solve(&self, vector: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut solution = Vec::with_capacity(self.factor.len() + 1);
        for (row, value) in self.factor.iter().zip(vector) {
            solution.push((value - dot(row, &solution)) / row[solution.len()]);
        }
        solution
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
