//! The matrices of a timed product, and the check of its result.

use anyhow::{Result, ensure};
use tilewise_core::{AlignedVec, Scalar};

/// `f32` or `f64`.
pub trait Real: Scalar + faer::traits::ComplexField {}

impl Real for f32 {}
impl Real for f64 {}

#[derive(Clone, Copy, clap::Args)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    #[arg(long, default_value_t = 1)]
    pub batch: usize,
    /// A is column-major
    #[arg(long)]
    pub transposed_a: bool,
    /// B is column-major
    #[arg(long)]
    pub transposed_b: bool,
}

impl Shape {
    /// The row and column strides of A and of B.
    pub fn strides(self) -> [[usize; 2]; 2] {
        let Self { m, n, k, .. } = self;
        [
            if self.transposed_a { [1, m] } else { [k, 1] },
            if self.transposed_b { [1, k] } else { [n, 1] },
        ]
    }
}

/// Batches of A, B and a row-major C, each starting on a cache line.
pub struct Operands<T: Real> {
    pub shape: Shape,
    pub a: AlignedVec<T>,
    pub b: AlignedVec<T>,
    pub c: AlignedVec<T>,
}

impl<T: Real> Operands<T> {
    pub fn random(shape: Shape) -> Result<Self> {
        let Shape { m, n, k, batch, .. } = shape;
        let mut random = fastrand::Rng::with_seed(1);
        let mut filled = |length: usize, scale: f64| -> Result<_> {
            let mut values = AlignedVec::zeroed(batch * length)?;
            values.fill_with(|| T::from_f64(scale * (random.f64() - 0.5)));
            Ok(values)
        };
        Ok(Self {
            shape,
            a: filled(m * k, 1.0)?,
            b: filled(k * n, 1.0)?,
            c: filled(m * n, f64::NAN)?,
        })
    }

    /// Each C with its A and B.
    pub fn matrices(&mut self) -> impl Iterator<Item = (&mut [T], &[T], &[T])> {
        let Shape { m, n, k, .. } = self.shape;
        let operands = self.a.chunks(m * k).zip(self.b.chunks(k * n));
        self.c
            .chunks_mut(m * n)
            .zip(operands)
            .map(|(c, (a, b))| (c, a, b))
    }

    /// Compares `C·x` with `A·(B·x)` for a random `x`, in which every element of C counts.
    pub fn verify(&mut self) -> Result<()> {
        let (Shape { m, n, k, .. }, [a_strides, b_strides]) = (self.shape, self.shape.strides());
        let x: Vec<f64> = (0..n).map(|_| fastrand::f64() - 0.5).collect();
        let apply =
            |matrix: &[T], rows: usize, [down, across]: [usize; 2], x: &[f64]| -> Vec<f64> {
                let term = |row: usize, column: usize| {
                    matrix[row * down + column * across].to_f64() * x[column]
                };
                (0..rows)
                    .map(|row| (0..x.len()).map(|column| term(row, column)).sum())
                    .collect()
            };
        let bound = T::DTYPE.epsilon() * (n + k) as f64 * (n as f64).sqrt();
        for (c, a, b) in self.matrices() {
            let expected = apply(a, m, a_strides, &apply(b, k, b_strides, &x));
            for (found, expected) in apply(c, m, [n, 1], &x).into_iter().zip(expected) {
                ensure!(
                    (found - expected).abs() <= bound,
                    "wrong result: {found} for {expected}"
                );
            }
        }
        Ok(())
    }
}
