//! A forecast of a product: its exact number of multiplications, and other estimates from a sample
//! of its rows.

use alloc::vec::Vec;

use tilewise_core::Executor;

use super::bitmap::word_count;
use super::hash::Table;
use super::{Patterns, diagonal};
use crate::memory::zeroed;
use crate::split::{Bands, share, with_parts};
use crate::structure::{Outline, is_shifted, sample_rows};
use crate::{Result, SparseIndex};

/// The work is recorded at no more than this many points.
const CHECKPOINTS: usize = 2048;
/// Sampled rows are counted exactly until they have taken this share of the products.
const COUNTED_SHARE: u64 = 256;

#[derive(Clone, Debug)]
pub(super) struct Forecast {
    pub a: Outline,
    pub b: Outline,
    /// The number of multiplications.
    pub products: u64,
    /// About how many entries the result has.
    pub nnz: u64,
    /// The share of the rows whose diagonals run on from the row above.
    pub runs_on: f64,
    /// How many of B's entries share a word of a bitmap, in the rows that are used.
    pub entries_per_word: f64,
    /// The products before every 2^`shift`-th entry of A.
    checkpoints: Vec<u64>,
    shift: u32,
}

impl Forecast {
    pub(super) fn new<I: SparseIndex>(
        patterns: Patterns<'_, I>,
        executor: &dyn Executor,
    ) -> Result<Self> {
        let (a, b) = (patterns.a(), patterns.b());
        let stride = a
            .indices()
            .len()
            .div_ceil(CHECKPOINTS)
            .next_power_of_two()
            .max(16);
        let mut checkpoints: Vec<u64> = zeroed(a.nnz().div_ceil(stride) + 1)?;
        let work_before = |checkpoint: usize| (checkpoint * stride) as u64;
        let bands = Bands::new(checkpoints.len() - 1, executor, &work_before);
        share(
            executor,
            &mut with_parts(bands, &mut checkpoints[1..]),
            &|(numbers, counts)| {
                for (start, count) in numbers.map(|number| number * stride).zip(counts) {
                    let entries = patterns.entries(start..a.nnz().min(start + stride));
                    *count = entries.spans().map(|span| span.len() as u64).sum();
                }
            },
        );
        let products = checkpoints.iter_mut().fold(0, |before, count| {
            *count += before;
            *count
        });

        let (mut table, mut budget) = (Table::default(), products / COUNTED_SHARE + 64);
        let (mut samples, mut running_on, mut entries, mut words) = (0, 0, 0, 0);
        let (mut sampled_products, mut sampled_nnz) = (0.0, 0.0);
        for index in sample_rows(a) {
            let row = patterns.row(index);
            samples += 1;
            running_on += usize::from(diagonal::runs_on(a, index, |inner| is_shifted(b, inner, 1)));
            let cols = b.lane(row.cols()[row.cols().len() / 2].index());
            let cols = &cols[..cols.len().min(256)];
            (entries, words) = (entries + cols.len(), words + word_count(cols));

            // Rows are sampled in proportion to their length, and this weight undoes that bias.
            let weight = 1.0 / row.cols().len() as f64;
            if row.cols().len() as u64 <= budget
                && let own = row.products()
                && own as u64 <= budget
            {
                budget -= own as u64;
                sampled_products += weight * own as f64;
                sampled_nnz += weight * table.count(row, own)? as f64;
            }
        }
        // The estimate is capped by the entries that products at random positions would make. That
        // is the only estimate if the sampled rows were too large to count.
        let positions = (a.shape().0 as f64 * b.shape().1 as f64).max(1.0);
        let at_random = -positions * libm::expm1(-(products as f64) / positions);
        let distinct = if sampled_products > 0.0 {
            sampled_nnz / sampled_products
        } else {
            1.0
        };
        Ok(Self {
            a: Outline::of(a),
            b: Outline::of(b),
            products,
            nnz: libm::round(at_random.min(distinct * products as f64)) as u64,
            runs_on: running_on as f64 / f64::from(samples.max(1)),
            entries_per_word: entries as f64 / words.max(1) as f64,
            checkpoints,
            shift: stride.ilog2(),
        })
    }

    /// About how many products A's entries before `position` make.
    pub(super) fn products_before(&self, position: usize) -> u64 {
        self.checkpoints[position.div_ceil(1 << self.shift)]
    }

    /// Whether the rows have so few products that many of them fit a batch.
    pub(super) fn has_short_rows(&self) -> bool {
        self.products <= 64 * self.a.shape.0 as u64
    }

    /// The entries of the operands and of the result together.
    pub(super) fn size(&self) -> u64 {
        (self.a.nnz + self.b.nnz) as u64 + self.nnz
    }
}
