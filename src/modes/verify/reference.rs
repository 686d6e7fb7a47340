//! The arithmetic of verification.

use std::collections::BTreeSet;

use tilewise_core::{Activation, Element, Epilogue, Error, c64, zeroed_vec};
use tilewise_sparse::dispatch::DispatchError;
use tilewise_sparse::dispatch::ops::ProductShape;

use super::Mismatch;
use super::rows::Rows;
use super::tolerance::{Sizes, Tolerance, product};

/// How many rows of each matrix are recomputed because the random vector points at them, and how
/// many are drawn at random: beside those, and where there is no random vector.
const SUSPECTS: usize = 4;
const SAMPLES_BESIDE: usize = 2;
const SAMPLES_ALONE: usize = 32;

/// GELU's slope is at most this, and the kernels' `Φ` is within `GELU_ERROR` of right.
const GELU_SLOPE: f64 = 1.13;
const GELU_ERROR: f64 = 2e-6;

/// The claim `c = mask ∘ activation(alpha·a·b + beta·old + bias)`.
pub(super) struct Reference<'a> {
    pub(super) a: Box<dyn Rows + 'a>,
    pub(super) b: Box<dyn Rows + 'a>,
    pub(super) c: Box<dyn Rows + 'a>,
    pub(super) old: Option<Box<dyn Rows + 'a>>,
    pub(super) bias: Option<Box<dyn Rows + 'a>>,
    pub(super) mask: Option<Box<dyn Rows + 'a>>,
    pub(super) shape: ProductShape,
    pub(super) alpha: c64,
    pub(super) beta: c64,
    pub(super) activation: Activation,
    pub(super) tolerance: Tolerance,
}

/// One recomputed entry.
#[derive(Clone, Copy, Default)]
struct Entry {
    expected: c64,
    found: c64,
    sizes: Sizes,
    /// Whether an input is infinite or NaN. A sum that merely overflows may not in another order.
    is_tainted: bool,
}

/// At least the magnitude, and cheaper.
fn size(value: c64) -> f64 {
    value.re.abs() + value.im.abs()
}

/// A product that, like the kernels', does not give a real infinity an imaginary NaN.
fn times(x: c64, y: c64) -> c64 {
    if x.im == 0.0 && y.im == 0.0 {
        c64::new(x.re * y.re, 0.0)
    } else {
        x * y
    }
}

impl Reference<'_> {
    /// Says how the claim was checked, or where it fails.
    pub(super) fn check(&self) -> Result<&'static str, DispatchError> {
        let ProductShape { batch, m, .. } = self.shape;
        let is_linear = self.activation == Activation::Identity && self.mask.is_none();
        let samples = if is_linear {
            SAMPLES_BESIDE
        } else {
            SAMPLES_ALONE
        };
        let in_full = m <= samples + SUSPECTS;
        if self.shape.result.contains(&0) {
            return Ok("the product is empty");
        }
        let mut random = fastrand::Rng::new();
        for matrix in 0..batch.element_count().unwrap_or(usize::MAX) {
            let mut rows: BTreeSet<_> = match in_full {
                true => (0..m).collect(),
                false => (0..samples).map(|_| random.usize(..m)).collect(),
            };
            if is_linear && !in_full {
                rows.extend(self.suspects(matrix, &mut random)?);
            }
            rows.into_iter()
                .try_for_each(|row| self.check_row(matrix, row))?;
        }
        Ok(match (in_full, is_linear) {
            (true, _) => "every entry was recomputed",
            (false, true) => "against a random vector, with the least fitting rows recomputed",
            (false, false) => "a sample of rows was recomputed",
        })
    }

    fn addends(&self) -> impl Iterator<Item = (c64, &dyn Rows)> {
        let addends = [
            (self.beta, self.old.as_deref()),
            (c64::ONE, self.bias.as_deref()),
        ];
        addends
            .into_iter()
            .filter_map(|(factor, rows)| Some((factor, rows? as _)))
    }

    /// The rows in which `c·x` is furthest from `a·(b·x)`, as a share of the terms' size.
    fn suspects(
        &self,
        matrix: usize,
        random: &mut fastrand::Rng,
    ) -> Result<Vec<usize>, DispatchError> {
        let ProductShape { m, k, n, .. } = self.shape;
        let mut x: Vec<f64> = zeroed_vec(n)?;
        x.fill_with(|| (1.0 + random.f64()) * if random.bool() { 1.0 } else { -1.0 });
        // One infinity in B would hide every row's error, so its column is left to the samples.
        for inner in 0..k {
            self.b.row(matrix, inner, &mut |column, value| {
                if !value.is_finite() {
                    x[column] = 0.0;
                }
            });
        }
        let project = |rows: &dyn Rows, row| {
            let (mut sum, mut terms) = (c64::ZERO, 0.0);
            rows.row(matrix, row, &mut |column, value| {
                if x[column] != 0.0 {
                    sum += value * x[column];
                    terms += size(value);
                }
            });
            (sum, terms)
        };
        let (mut bx, mut bx_terms): (Vec<c64>, Vec<f64>) = (zeroed_vec(k)?, zeroed_vec(k)?);
        for inner in 0..k {
            (bx[inner], bx_terms[inner]) = project(&*self.b, inner);
        }

        let mut worst: Vec<(f64, usize)> = Vec::new();
        for row in 0..m {
            let (mut expected, mut terms) = (c64::ZERO, 0.0);
            self.a.row(matrix, row, &mut |inner, value| {
                expected += self.alpha * value * bx[inner];
                terms += size(self.alpha * value) * bx_terms[inner];
            });
            for (factor, rows) in self.addends() {
                let (sum, more) = project(rows, row);
                (expected, terms) = (expected + factor * sum, terms + size(factor) * more);
            }
            if !expected.is_finite() || self.tolerance.may_overflow(terms) {
                continue;
            }
            let error = size(project(&*self.c, row).0 - expected) / terms.max(f64::MIN_POSITIVE);
            let error = if error.is_nan() { f64::INFINITY } else { error };
            worst.insert(
                worst.partition_point(|&(other, _)| other >= error),
                (error, row),
            );
            worst.truncate(SUSPECTS);
        }
        Ok(worst.into_iter().map(|(_, row)| row).collect())
    }

    fn check_row(&self, matrix: usize, row: usize) -> Result<(), DispatchError> {
        let mut entries = self.recompute(matrix, row)?;
        self.c.row(matrix, row, &mut |column, value| {
            entries[column].found = value;
        });
        let mut factors = self
            .mask
            .as_ref()
            .map(|_| zeroed_vec::<c64>(self.shape.n))
            .transpose()?;
        if let (Some(mask), Some(factors)) = (&self.mask, &mut factors) {
            // What lies outside the mask is zero, whatever the product is there.
            factors.fill(c64::new(f64::NAN, 0.0));
            mask.row(matrix, row, &mut |column, value| factors[column] = value);
        }
        for (column, entry) in entries.into_iter().enumerate() {
            let Entry { found, sizes, .. } = entry;
            let (expected, tolerance) = self.activate(entry.expected, self.tolerance.bound(sizes));
            let factor = factors.as_ref().map(|factors| factors[column]);
            let is_tainted = entry.is_tainted
                || !self.alpha.is_finite()
                || factor.is_some_and(|factor| !factor.is_finite());
            let (expected, tolerance) = match factor {
                None => (expected, tolerance),
                Some(factor) if factor.is_nan() && found == c64::ZERO => continue,
                Some(factor) => (
                    times(factor, expected),
                    product(size(factor), tolerance) + self.tolerance.bound(Sizes::default()),
                ),
            };
            let is_right = match expected.is_finite() {
                true => {
                    size(self.tolerance.difference(found, expected)) <= tolerance
                        || self.tolerance.may_overflow(sizes.terms.max(size(expected)))
                }
                false => !(is_tainted && found.is_finite()),
            };
            if !is_right {
                let matrix = (self.shape.batch.rank() > 0).then_some(matrix);
                let (found, expected) = (found.into(), expected.into());
                return Err(DispatchError::kernel(Mismatch {
                    matrix,
                    row,
                    column,
                    found,
                    expected,
                    tolerance,
                }));
            }
        }
        Ok(())
    }

    /// A row of `alpha·a·b + beta·old + bias`.
    fn recompute(&self, matrix: usize, row: usize) -> Result<Vec<Entry>, DispatchError> {
        let mut entries = Vec::new();
        let bytes = (self.shape.n as u64).saturating_mul(size_of::<Entry>() as u64);
        entries
            .try_reserve_exact(self.shape.n)
            .map_err(|_| Error::OutOfMemory { bytes })?;
        entries.resize(self.shape.n, Entry::default());
        let mut row_peak = 0.0f64;
        self.a.row(matrix, row, &mut |inner, left| {
            row_peak = row_peak.max(size(left));
            self.b.row(matrix, inner, &mut |column, right| {
                let Entry {
                    expected,
                    sizes,
                    is_tainted,
                    ..
                } = &mut entries[column];
                *is_tainted |= !(left.is_finite() && right.is_finite());
                *expected += times(left, right);
                sizes.terms += size(left) * size(right);
                sizes.factors += size(left) + size(right);
                sizes.peak = sizes.peak.max(size(right));
                sizes.count += 1;
            });
        });
        let scale = size(self.alpha);
        for Entry {
            expected, sizes, ..
        } in &mut entries
        {
            *expected = times(self.alpha, *expected);
            sizes.terms = product(sizes.terms, scale);
            sizes.factors = product(sizes.factors, scale);
            sizes.peak = product(sizes.peak, product(scale, row_peak));
        }
        for (factor, rows) in self.addends() {
            rows.row(matrix, row, &mut |column, value| {
                entries[column].is_tainted |= !(factor.is_finite() && value.is_finite());
                entries[column].expected += times(factor, value);
                entries[column].sizes.terms += size(factor) * size(value);
            });
        }
        Ok(entries)
    }

    /// An expected value and its tolerance, after the activation.
    fn activate(&self, sum: c64, tolerance: f64) -> (c64, f64) {
        let mut value = [self.tolerance.difference(sum, c64::ZERO).re];
        Epilogue::new()
            .with_activation(self.activation)
            .finish_row(&mut value, 0, 0);
        match self.activation {
            Activation::Identity => (sum, tolerance),
            Activation::Relu => (value[0].to_c64(), tolerance),
            _ => (
                value[0].to_c64(),
                GELU_SLOPE * tolerance + GELU_ERROR * size(sum),
            ),
        }
    }
}
