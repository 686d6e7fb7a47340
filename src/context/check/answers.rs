//! Operands of whole numbers, and what plain arithmetic makes of them.

use tilewise_core::{DType, c64};

/// A matrix whose entries are whole numbers, so that its sums and products are exact in any order.
#[derive(Clone)]
pub(super) struct Matrix {
    pub(super) shape: [usize; 2],
    /// In row-major order.
    pub(super) values: Vec<c64>,
}

impl Matrix {
    pub(super) fn from_fn(shape: [usize; 2], mut entry: impl FnMut(usize, usize) -> c64) -> Self {
        let [rows, columns] = shape;
        let values = (0..rows * columns).map(|at| entry(at / columns, at % columns));
        Self {
            shape,
            values: values.collect(),
        }
    }

    /// With no zeros, and no part above `largest`. The values depend on the arguments alone.
    pub(super) fn random(shape: [usize; 2], dtype: DType, largest: i32) -> Self {
        let mut random = fastrand::Rng::with_seed((shape[0] * 1000 + shape[1]) as u64);
        let mut part = || f64::from(random.i32(1..=largest) * if random.bool() { 1 } else { -1 });
        Self::from_fn(shape, |_, _| {
            c64::new(part(), if dtype.is_complex() { part() } else { 0.0 })
        })
    }

    /// Keeps a band of full 4 × 4 blocks, which every sparse kernel takes. Its width varies, so
    /// that rows of many lengths occur.
    pub(super) fn banded(&self) -> Self {
        let is_kept = |i: usize, j: usize| (i / 4).abs_diff(j / 4) <= i / 4 % 8;
        Self::from_fn(self.shape, |i, j| self.at(i, j) * f64::from(is_kept(i, j)))
    }

    pub(super) fn at(&self, row: usize, column: usize) -> c64 {
        self.values[row * self.shape[1] + column]
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let [rows, depth] = self.shape;
        Self::from_fn([rows, other.shape[1]], |i, j| {
            (0..depth).map(|p| self.at(i, p) * other.at(p, j)).sum()
        })
    }

    /// Says how `found` differs, unless each of its values rounds to this matrix's. Matrix cores
    /// need not add even whole numbers exactly.
    pub(super) fn compare(&self, found: &[c64]) -> Result<(), String> {
        let count = self.values.len();
        if found.len() != count {
            return Err(format!(
                "the result has {} entries, not {count}",
                found.len()
            ));
        }
        let is_right = |&at: &usize| (found[at] - self.values[at]).norm_sqr() < 0.25;
        let mut wrong = (0..count).filter(|at| !is_right(at));
        let Some(first) = wrong.next() else {
            return Ok(());
        };
        let [found, expected] = [found[first], self.values[first]].map(|z| match z.im == 0.0 {
            true => z.re.to_string(),
            false => z.to_string(),
        });
        Err(format!(
            "row {}, column {} is {found}, but should be {expected}; {} of {count} entries differ",
            first / self.shape[1],
            first % self.shape[1],
            1 + wrong.count(),
        ))
    }
}

/// The largest entry of a left factor. It has so many bits that a kernel which computes in a
/// narrower type gets a wrong answer, and so few that 200 terms of four times it add up exactly.
pub(super) fn largest(dtype: DType) -> i32 {
    match dtype {
        DType::F64 | DType::C64 | DType::I64 => 1 << 30,
        DType::F32 | DType::C32 | DType::I32 => 4095,
        _ => 127,
    }
}
