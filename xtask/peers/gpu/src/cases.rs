//! The dense workloads, and how their results are checked.

use std::{fmt, thread};

use anyhow::Result;
use tilewise_core::{DType, Element, Tensor, TensorView, c64};

#[derive(Clone, Copy)]
pub struct Case {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    /// Whether A and B are stored transposed.
    pub transposed: [bool; 2],
}

impl Case {
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            batch: 1,
            transposed: [false; 2],
        }
    }

    pub fn square(side: usize) -> Self {
        Self::new(side, side, side)
    }

    pub fn shrunk(self, divisor: usize) -> Self {
        let [m, n, k, batch] =
            [self.m, self.n, self.k, self.batch].map(|size| size.div_ceil(divisor));
        Self {
            m,
            n,
            k,
            batch,
            ..self
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.batch > 1 {
            write!(f, "{} of ", self.batch)?;
        }
        let [a, b] = [(self.transposed[0], " Aᵀ"), (self.transposed[1], " Bᵀ")]
            .map(|(is, mark)| if is { mark } else { "" });
        write!(f, "{}×{}×{}{a}{b}", self.m, self.n, self.k)
    }
}

pub fn all() -> Vec<Case> {
    let mut cases = [1024, 2048, 4096, 8192].map(Case::square).to_vec();
    let odd = [
        (1023, 1025, 1027),
        (128, 3072, 768),
        (256, 256, 65536),
        (32, 32, 1_000_000),
        (200_000, 16, 16),
    ];
    cases.extend(odd.map(|(m, n, k)| Case::new(m, n, k)));
    cases.push(Case {
        batch: 512,
        ..Case::square(64)
    });
    cases.push(Case {
        batch: 32,
        ..Case::new(1024, 1024, 64)
    });
    let flipped = |transposed| Case {
        transposed,
        ..Case::square(2048)
    };
    cases.extend([[true, false], [false, true], [true, true]].map(flipped));
    for transposed in [[false; 2], [false, true]] {
        cases.extend([1, 2, 4, 8, 16, 32].map(|rows| Case {
            transposed,
            ..Case::new(rows, 4096, 4096)
        }));
    }
    cases
}

/// Stored factors, and their product with a random vector, which checks every element of a result.
pub struct Inputs<T: Element> {
    pub stored: [Tensor<T>; 2],
    pub probe: Vec<c64>,
    pub expected: Vec<c64>,
}

/// Has `fill` write `values` on all cores, given the index at which each part starts.
fn in_parts<T: Send>(values: &mut [T], fill: impl Fn(usize, &mut [T]) + Sync) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (share, fill) = (values.len().div_ceil(cores).max(1), &fill);
    thread::scope(|scope| {
        for (nth, part) in values.chunks_mut(share).enumerate() {
            scope.spawn(move || fill(nth * share, part));
        }
    });
}

/// Each part is spread evenly over (−1, 1), or over the range of `i8`.
fn random<T: Element>(shape: &[usize], seed: u64) -> Result<Tensor<T>> {
    let (mut tensor, reach) = (
        Tensor::zeros(shape)?,
        if T::DTYPE == DType::I8 { 127.0 } else { 0.999 },
    );
    in_parts(tensor.as_mut_slice(), |start, values| {
        let mut random = fastrand::Rng::with_seed(seed << 48 | start as u64);
        let mut part = || reach * (2.0 * random.f64() - 1.0);
        values.fill_with(|| T::from_c64(c64::new(part(), part())));
    });
    Ok(tensor)
}

/// Each row of a batch of matrices times its matrix's vector, or times the only one. The sums are
/// Kahan's, so that they err less than a product of `f64` does.
fn times_vectors<T: Element>(matrices: TensorView<'_, T>, vectors: &[c64]) -> Vec<c64> {
    let [batch, rows, columns] = [0, 1, 2].map(|axis| matrices.shape()[axis]);
    let mut products = vec![c64::ZERO; batch * rows];
    in_parts(&mut products, |start, sums| {
        for (at, sum) in (start..).zip(sums) {
            let row = matrices
                .select(0, at / rows)
                .and_then(|matrix| matrix.select(0, at % rows));
            let vector = &vectors[at / rows * columns % vectors.len()..];
            let mut lost = c64::ZERO;
            for (a, x) in row.expect("the row exists").iter().zip(vector) {
                let term = a.to_c64() * x - lost;
                (lost, *sum) = ((*sum + term) - *sum - term, *sum + term);
            }
        }
    });
    products
}

impl<T: Element> Inputs<T> {
    pub fn new(case: &Case) -> Result<Self> {
        let store = |side: usize, rows, columns| match case.transposed[side] {
            true => random::<T>(&[case.batch, columns, rows], side as u64),
            false => random::<T>(&[case.batch, rows, columns], side as u64),
        };
        let probe = random::<f64>(&[case.n], 2)?.cast()?.into_vec();
        let mut inputs = Self {
            stored: [store(0, case.m, case.k)?, store(1, case.k, case.n)?],
            probe,
            expected: Vec::new(),
        };
        let [a, b] = inputs.factors(case);
        inputs.expected = times_vectors(a, &times_vectors(b, &inputs.probe));
        Ok(inputs)
    }

    pub fn factors(&self, case: &Case) -> [TensorView<'_, T>; 2] {
        [0, 1].map(|side| match case.transposed[side] {
            true => self.stored[side].view().transposed(),
            false => self.stored[side].view(),
        })
    }

    /// `‖found − expected‖ / ‖expected‖`, for the product of a batch of results with the probe.
    pub fn error(&self, results: TensorView<'_, T::Acc>) -> f64 {
        let found = times_vectors(results, &self.probe);
        let squares: f64 = found
            .iter()
            .zip(&self.expected)
            .map(|(found, expected)| (found - expected).norm_sqr())
            .sum();
        (squares / self.expected.iter().map(c64::norm_sqr).sum::<f64>()).sqrt()
    }
}
