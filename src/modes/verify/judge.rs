//! Which rows of a product are recomputed, and how, in any arithmetic.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Range;

use tilewise_core::Element;
use tilewise_sparse::dispatch::{DispatchError, Number};

use super::Mismatch;
use super::rows::{Rows, WHOLE};

/// How many rows of each matrix are recomputed. `SUSPECTS` are the rows that the random vector
/// shows to agree worst, and `SAMPLES_BESIDE` more are drawn at random. Where the random vector
/// cannot be used, `SAMPLES_ALONE` are drawn.
const SUSPECTS: usize = 4;
const SAMPLES_BESIDE: usize = 2;
const SAMPLES_ALONE: usize = 32;

/// The fewest and the most entries of a row that are recomputed at a time.
const WINDOW: [usize; 2] = [64, 1 << 17];

/// The reference arithmetic for floats or for integers.
pub(super) trait Arithmetic: Sized {
    /// The type that holds every operand's values.
    type Value: Element;
    /// The sum of one entry's terms.
    type Sum: Copy + Default;
    /// A row times the random vector.
    type Projection: Copy + Default;

    /// The entry of A (on side 0) or of B as it goes into the terms.
    fn centred(&self, value: Self::Value, _side: usize) -> Self::Value {
        value
    }

    fn add_term(sum: &mut Self::Sum, a: Self::Value, b: Self::Value);

    /// If the entry is wrong, what it should be and to within how much. `peak` is the largest
    /// magnitude in the row of A.
    fn fault(&self, entry: &Entry<Self>, place: [usize; 2], peak: f64) -> Option<(Number, f64)>;

    /// Adds `value` times the element of the random vector that `bits` stand for.
    fn project(into: &mut Self::Projection, value: Self::Value, bits: u64);

    /// Adds `factor · other`.
    fn add_scaled(into: &mut Self::Projection, factor: Self::Value, other: Self::Projection);

    /// How badly a row fits, from the projections of `a·b`, `old`, `bias` and `c`.
    fn misfit(&self, projections: [Self::Projection; 4]) -> f64;
}

/// All that is known of one position of the result. Whatever is absent is zero.
pub(super) struct Entry<A: Arithmetic> {
    pub(super) sum: A::Sum,
    pub(super) old: A::Value,
    pub(super) bias: A::Value,
    /// `None` if there is no mask.
    pub(super) mask: Option<A::Value>,
    pub(super) found: A::Value,
}

impl<A: Arithmetic> Default for Entry<A> {
    fn default() -> Self {
        Self {
            sum: A::Sum::default(),
            old: Element::ZERO,
            bias: Element::ZERO,
            mask: None,
            found: Element::ZERO,
        }
    }
}

/// The entries in some columns of a row.
enum Window<A: Arithmetic> {
    /// The first column, and an entry for it and each that follows.
    Dense(usize, Vec<Entry<A>>),
    Sparse(BTreeMap<usize, Entry<A>>),
}

impl<A: Arithmetic> Window<A> {
    fn at(&mut self, column: usize) -> &mut Entry<A> {
        match self {
            Self::Dense(first, entries) => &mut entries[column - *first],
            Self::Sparse(entries) => entries.entry(column).or_default(),
        }
    }

    fn entries(&self) -> Box<dyn Iterator<Item = (usize, &Entry<A>)> + '_> {
        match self {
            Self::Dense(first, entries) => Box::new((*first..).zip(entries)),
            Self::Sparse(entries) => Box::new(entries.iter().map(|(&at, entry)| (at, entry))),
        }
    }
}

/// One matrix of a [`Claim`](super::claim::Claim).
pub(super) struct Judge<'a, A: Arithmetic> {
    pub(super) arithmetic: &'a A,
    pub(super) a: Box<dyn Rows<A::Value> + 'a>,
    pub(super) b: Box<dyn Rows<A::Value> + 'a>,
    pub(super) c: Box<dyn Rows<A::Value> + 'a>,
    pub(super) old: Option<Box<dyn Rows<A::Value> + 'a>>,
    pub(super) bias: Option<Box<dyn Rows<A::Value> + 'a>>,
    pub(super) mask: Option<Box<dyn Rows<A::Value> + 'a>>,
    /// Its place in a batch.
    pub(super) matrix: Option<usize>,
    /// m, k and n.
    pub(super) size: [usize; 3],
    /// Whether multiplying both sides by a vector keeps the claim true.
    pub(super) is_linear: bool,
    pub(super) is_sparse: bool,
    pub(super) entries_of_b: usize,
    pub(super) memory_limit: usize,
}

impl<A: Arithmetic> Judge<'_, A> {
    /// Says how the matrix was checked, or where it is wrong.
    pub(super) fn check(&self) -> Result<&'static str, DispatchError> {
        let samples = match self.is_linear {
            true => SAMPLES_BESIDE,
            false => SAMPLES_ALONE,
        };
        if self.rows().nth(samples + SUSPECTS).is_none() {
            self.rows().try_for_each(|row| self.check_row(row))?;
            return Ok("every entry was recomputed");
        }
        let mut random = fastrand::Rng::new();
        let mut rows: BTreeSet<_> = match self.is_sparse {
            true => random
                .choose_multiple(self.rows(), samples)
                .into_iter()
                .collect(),
            false => (0..samples).map(|_| random.usize(..self.size[0])).collect(),
        };
        if self.is_linear {
            rows.extend(self.suspects(random.u64(..)));
        }
        rows.into_iter().try_for_each(|row| self.check_row(row))?;
        Ok(match self.is_linear {
            true => "against a random vector, with the least fitting rows recomputed",
            false => "a sample of rows was recomputed",
        })
    }

    /// The rows in which the result has entries, or might be expected to have some.
    fn rows(&self) -> impl Iterator<Item = usize> {
        let source = self.mask.as_ref().unwrap_or(&self.a);
        let next = |row| {
            source
                .next_row(row)
                .into_iter()
                .chain(self.c.next_row(row))
                .min()
        };
        successors(next(0), move |row| next(row + 1))
    }

    /// The rows in which `c·x` is furthest from `a·(b·x)`, for the random vector `x` of this seed.
    fn suspects(&self, seed: u64) -> Vec<usize> {
        // One infinity in B would hide every row's error, so its column is left out of the
        // projection and is checked only in the recomputed rows. So is any column that shares its
        // flag in `muted`.
        let mut muted = vec![false; self.size[2].min(1 << 14).next_power_of_two()];
        let flag = muted.len() - 1;
        let rows_of_b = || successors(self.b.next_row(0), |row| self.b.next_row(row + 1));
        for inner in rows_of_b() {
            self.b.visit(inner, WHOLE, &mut |column, value| {
                muted[column & flag] |= !value.is_finite();
            });
        }
        // Each element of the random vector is generated from its column's number, so the vector
        // takes no memory.
        let add = |sum: &mut A::Projection, column: usize, value| {
            if !muted[column & flag] {
                let mut random = fastrand::Rng::with_seed(seed.wrapping_add(column as u64));
                A::project(sum, value, random.u64(..));
            }
        };
        let project = |rows: Option<&dyn Rows<A::Value>>, row| {
            let mut sum = A::Projection::default();
            if let Some(rows) = rows {
                rows.visit(row, WHOLE, &mut |column, value| {
                    add(&mut sum, column, value);
                });
            }
            sum
        };
        let project_b = |inner| {
            let mut sum = A::Projection::default();
            self.b.visit(inner, WHOLE, &mut |column, value| {
                add(&mut sum, column, self.arithmetic.centred(value, 1));
            });
            sum
        };
        // The first elements of `b·x` are kept: no more than B has entries, and no more than fit
        // the memory limit. The rest are recomputed at each use.
        let room = self.memory_limit / 2 / size_of::<A::Projection>();
        let kept = self.size[1].min(self.entries_of_b).min(room);
        let bx: Vec<_> = (0..kept).map(project_b).collect();

        let mut worst: Vec<(f64, usize)> = Vec::new();
        for row in self.rows() {
            let mut abx = A::Projection::default();
            self.a.visit(row, WHOLE, &mut |inner, value| {
                let bx = bx.get(inner).copied().unwrap_or_else(|| project_b(inner));
                A::add_scaled(&mut abx, self.arithmetic.centred(value, 0), bx);
            });
            let others = [self.old.as_deref(), self.bias.as_deref(), Some(&*self.c)];
            let [old, bias, c] = others.map(|rows| project(rows, row));
            let misfit = self.arithmetic.misfit([abx, old, bias, c]);
            let place = worst.partition_point(|&(other, _)| other >= misfit);
            worst.insert(place, (misfit, row));
            worst.truncate(SUSPECTS);
        }
        worst.into_iter().map(|(_, row)| row).collect()
    }

    fn check_row(&self, row: usize) -> Result<(), DispatchError> {
        // A tree takes up to twice the bytes of its entries.
        let width = (self.memory_limit / 4 / size_of::<Entry<A>>()).clamp(WINDOW[0], WINDOW[1]);
        let (mut start, n) = (0, self.size[2]);
        while start < n {
            let end = self.c.skip(row, start, width).unwrap_or(n);
            let (window, peak) = self.recompute(row, start..end);
            for (column, entry) in window.entries() {
                let place = [row, column];
                if let Some((expected, tolerance)) = self.arithmetic.fault(entry, place, peak) {
                    return Err(DispatchError::kernel(Mismatch {
                        matrix: self.matrix,
                        row,
                        column,
                        found: entry.found.into(),
                        expected,
                        tolerance,
                    }));
                }
            }
            start = end;
        }
        Ok(())
    }

    /// Some columns of a row, and the largest magnitude in that row of A.
    fn recompute(&self, row: usize, columns: Range<usize>) -> (Window<A>, f64) {
        let mut window = match self.is_sparse {
            true => Window::<A>::Sparse(BTreeMap::new()),
            false => Window::Dense(
                columns.start,
                columns.clone().map(|_| Entry::default()).collect(),
            ),
        };
        let mut read = |rows: Option<&dyn Rows<A::Value>>, set: fn(&mut Entry<A>, A::Value)| {
            if let Some(rows) = rows {
                rows.visit(row, columns.clone(), &mut |at, value| {
                    set(window.at(at), value);
                });
            }
        };
        read(Some(&*self.c), |entry, value| entry.found = value);
        read(self.old.as_deref(), |entry, value| entry.old = value);
        read(self.bias.as_deref(), |entry, value| entry.bias = value);
        read(self.mask.as_deref(), |entry, value| {
            entry.mask = Some(value);
        });

        // What lies outside a mask is zero, whatever the product is there.
        let mut spans = Vec::new();
        match &self.mask {
            Some(mask) => mask.visit(row, columns, &mut |at, _| spans.push(at..at + 1)),
            None => spans.push(columns),
        }
        let mut peak = 0.0f64;
        self.a.visit(row, WHOLE, &mut |inner, left| {
            peak = peak.max(left.to_c64().l1_norm());
            let left = self.arithmetic.centred(left, 0);
            for span in &spans {
                self.b.visit(inner, span.clone(), &mut |column, right| {
                    let right = self.arithmetic.centred(right, 1);
                    A::add_term(&mut window.at(column).sum, left, right);
                });
            }
        });
        (window, peak)
    }
}
