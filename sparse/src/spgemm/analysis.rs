//! Choosing a kernel for a sparse product, and how each run goes, from the patterns alone.

use alloc::vec::Vec;
use core::fmt;

use tilewise_core::Executor;

use super::bitmap::Masks;
use super::count::{Finder, Strategy};
use super::forecast::Forecast;
use super::{Patterns, batch, block, dense};
use crate::assemble::accumulate;
use crate::memory::zeroed;
use crate::options::area;
use crate::selection::{KernelSet, Selected, kernel_set};
use crate::split::{Bands, Outcome, with_parts};
use crate::structure::repeated_rows;
use crate::{PatternView, Result, SparseIndex, SparseOptions};

kernel_set! {
    SpgemmKernel of "SpGEMM" {
        Adaptive = "adaptive",
        Accumulator = "accumulator",
        Hash = "hash",
        Merge = "merge",
        Block = "block",
        Diagonal = "diagonal",
        Dense = "dense",
    }
}

/// What is known of a product before it runs.
#[derive(Clone, Debug)]
pub(super) struct Analysis {
    pub forecast: Forecast,
    pub selected: Selected<SpgemmKernel>,
    pub options: SparseOptions<'static>,
    /// How many values fit the memory limit.
    room: u64,
    /// See [`Strategy::follows`].
    follows: Vec<bool>,
    /// See [`Strategy::longest_row`].
    longest_row: usize,
}

/// Whether `copies` dense accumulators are affordable. They are if each is narrow, or if together
/// they hold no more values than the matrices have entries, and fit the `room` for values.
fn affords_accumulators(forecast: &Forecast, copies: usize, room: u64) -> bool {
    const ALWAYS_AFFORDABLE: usize = 1 << 14;
    /// An accumulator's stamps are cleared every 65,535 rows, which would cost too much for a wider
    /// accumulator.
    const WIDEST: usize = 1 << 24;

    let width = forecast.b.shape.1;
    width <= ALWAYS_AFFORDABLE
        || (width <= WIDEST && area((copies, width)) <= forecast.size().min(room))
}

fn choose(forecast: &Forecast, room: u64) -> Selected<SpgemmKernel> {
    let Forecast { a, b, products, .. } = forecast;
    let is_full = forecast.nnz as f64 >= 0.7 * area((a.shape.0, b.shape.1)) as f64;
    if is_full
        && b.density() >= 0.13
        && a.nnz / 8 >= a.shape.1
        && b.shape.1 >= 8
        && *products >= 1 << 12
        && dense::storage(forecast) <= room
    {
        SpgemmKernel::Dense.because(
            "so few of B's positions are empty that skipping them costs more than it saves",
        )
    } else if forecast.runs_on >= 0.6 && *products <= 1024 * a.shape.0 as u64 {
        SpgemmKernel::Diagonal.because(
            "the diagonals run on from row to row, so most rows need no search for their columns",
        )
    } else if a.repeated_rows >= 0.3
        && *products >= 8 * a.nnz as u64
        && affords_accumulators(forecast, 4 * block::HEIGHT, room)
    {
        SpgemmKernel::Block
            .because("neighbouring rows have the same columns, and multiply as dense blocks")
    } else if affords_accumulators(forecast, 1, room) {
        SpgemmKernel::Adaptive
            .because("short rows are merged, and the others summed in a dense accumulator")
    } else {
        SpgemmKernel::Adaptive
            .because("short rows are merged, and the others hashed, since the result is very wide")
    }
}

impl Analysis {
    /// Analyses a product whose values take `value_bytes` each. A row of A with more than
    /// `longest_row` entries is summed in blocks.
    pub(super) fn new<I: SparseIndex>(
        patterns: Patterns<'_, I>,
        (value_bytes, longest_row): (usize, usize),
        options: &SparseOptions<'_>,
    ) -> Result<Self> {
        let (forecast, room) = (
            Forecast::new(patterns, options.executor)?,
            options.room(value_bytes),
        );
        let selected = options.select(|| choose(&forecast, room))?;
        let storage = match selected.kernel {
            _ if options.is_automatic() => 0,
            SpgemmKernel::Accumulator => patterns.width() as u64,
            SpgemmKernel::Block => area((block::HEIGHT, patterns.width())),
            SpgemmKernel::Dense => dense::storage(&forecast),
            _ => 0,
        };
        options.check_storage(selected.name(), (storage, value_bytes), forecast.size())?;
        let follows = match selected.kernel {
            SpgemmKernel::Block => repeated_rows(patterns.b(), 0)?,
            SpgemmKernel::Diagonal => repeated_rows(patterns.b(), 1)?,
            _ => Vec::new(),
        };
        let options = SparseOptions::new()
            .with_isa(options.isa)
            .with_memory_limit(options.memory_limit);
        Ok(Self {
            forecast,
            selected,
            options,
            room,
            follows,
            longest_row,
        })
    }

    /// The work of the rows of the product above `row`.
    pub(super) fn work_before<I: SparseIndex>(&self, a: PatternView<'_, I>, row: usize) -> u64 {
        let products = self.forecast.products_before(a.offsets()[row].index());
        products
            .saturating_add(a.work_before(row))
            .saturating_mul(4)
    }

    /// Whether a run on `threads` threads is fastest in [batches](super::batch). They keep a
    /// number for each column, which takes about half the room of an accumulator.
    pub(super) fn suits_batches(&self, threads: usize) -> bool {
        matches!(
            self.selected.kernel,
            SpgemmKernel::Adaptive | SpgemmKernel::Accumulator
        ) && self.forecast.has_short_rows()
            && self.forecast.b.shape.1 <= batch::MAX_WIDTH
            && affords_accumulators(&self.forecast, threads.div_ceil(2), self.room)
    }

    /// The strategy for a run on `threads` threads.
    pub(super) fn strategy<'a, I: SparseIndex>(
        &'a self,
        patterns: Patterns<'a, I>,
        threads: usize,
        finds_columns: bool,
    ) -> Result<Strategy<'a, I>> {
        let (forecast, kernel, memory_limit) = (
            &self.forecast,
            self.selected.kernel,
            self.options.memory_limit,
        );
        let has_accumulator = match kernel {
            SpgemmKernel::Hash | SpgemmKernel::Merge => false,
            SpgemmKernel::Adaptive | SpgemmKernel::Diagonal => {
                affords_accumulators(forecast, threads, self.room)
            }
            SpgemmKernel::Accumulator | SpgemmKernel::Block | SpgemmKernel::Dense => true,
        };
        let repays_masks = forecast.entries_per_word >= 1.5
            && forecast.products >= 8 * forecast.b.nnz as u64
            && forecast.b.nnz as u64 <= self.options.room(size_of::<u64>());
        let masks = (has_accumulator && repays_masks && finds_columns)
            .then(|| Masks::new(patterns.b()))
            .transpose()?;
        Ok(Strategy {
            patterns,
            kernel,
            has_accumulator,
            masks,
            follows: &self.follows,
            longest_row: self.longest_row,
            memory_limit,
            isa: self.options.isa,
        })
    }
}

/// The symbolic pass: the result's offsets and its number of entries.
pub(super) fn count<I: SparseIndex>(
    strategy: &Strategy<'_, I>,
    finders: &mut (dyn Iterator<Item = &mut Finder<I>> + Send),
    bands: Bands<'_>,
    executor: &dyn Executor,
) -> Result<(Vec<I>, u64)> {
    let (mut offsets, outcome) = (
        zeroed(strategy.patterns.a().shape().0 + 1)?,
        Outcome::default(),
    );
    executor.for_each_with(
        finders,
        with_parts(bands, &mut offsets[1..]),
        |finder, (rows, lengths)| {
            if outcome.result().is_ok() {
                outcome.record(finder.count(strategy, rows, lengths));
            }
        },
    );
    let nnz = accumulate(&mut offsets);
    outcome.result().map(|()| (offsets, nnz))
}

impl fmt::Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (
            selected,
            Forecast {
                a,
                b,
                products,
                nnz,
                runs_on,
                ..
            },
        ) = (&self.selected, &self.forecast);
        write!(
            f,
            "{selected}\n  A: {a}\n  B: {b}\n  {products} products for about {nnz} entries"
        )?;
        if *runs_on > 0.0 {
            write!(
                f,
                ", with diagonals that run on in {:.0}% of the rows",
                100.0 * runs_on
            )?;
        }
        Ok(())
    }
}
