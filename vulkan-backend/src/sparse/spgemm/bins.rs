//! The bins that rows are sorted into, and the lists of their tasks.

use std::ops::Range;

use tilewise_core::DType;

use super::SpgemmKernel;
use crate::runtime::{Groups, Work};
use crate::shader::{self, Address, Arguments};
use crate::sparse::pattern::Pattern;
use crate::sparse::{INVOCATIONS, NONE};
use crate::{Device, DeviceBuffer, DeviceClass, Error, Result};

/// Light rows, by the rows of B that they merge: up to 4, 8, 16 and 32.
pub(super) const MERGED: Range<usize> = 0..4;
/// Rows by their products or entries, up to [`PRODUCTS`] or [`ENTRIES`].
pub(super) const SIZED: Range<usize> = 4..8;
/// The bin of rows that are too large for the sized bins. When rows are binned by entries, a task
/// is one chunk of such a row.
pub(super) const LARGE: usize = 8;
/// Large rows that may span more than 65,536 columns.
pub(super) const WIDE: usize = 9;
/// When rows are binned by entries, the chunks of the rows that add up very many rows of B.
pub(super) const DEEP: usize = WIDE;
/// The bin of rows that are too heavy for one workgroup. A task is a piece of such a row: a range
/// of its columns.
pub(super) const CUT: usize = 10;
pub(super) const BINS: usize = 11;

/// The flags that follow the bins' tallies, and the words of both together.
pub(super) const HAS_LONG_ROW: usize = BINS;
const HAS_OVERFLOWED: usize = BINS + 1;
pub(super) const TALLIES: usize = BINS + 2;

pub(super) const PRODUCTS: [usize; 4] = [16, 64, 256, 1024];
/// The last is the size of a chunk.
pub(super) const ENTRIES: [usize; 5] = [16, 64, 256, 512, 512];

/// What bounds the work of one invocation.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// The most entries in a row of A that is not cut into segments.
    pub(super) longest_row: usize,
    /// The greatest weight of a row of C that is not cut into pieces. Its weight is its number of
    /// products plus the number of columns that it spans.
    pub(super) heaviest: usize,
}

impl Bounds {
    pub(super) fn of(device: &Device) -> Self {
        // lavapipe silently ends an invocation's loops after 65,535 iterations in all.
        let (longest_row, heaviest) = match device.info().class() {
            DeviceClass::Software => (1024, 1 << 20),
            _ => (16_384, 1 << 22),
        };
        Self {
            longest_row,
            heaviest,
        }
    }
}

/// The products that one invocation may merge, and a sixteenth of the rows of B that one team may
/// add up. Each such step waits for memory, which only a product with many other rows hides. The
/// shader sets a floor under both.
pub(super) fn patience(a: &Pattern) -> usize {
    a.nnz() / 8192
}

/// The arguments of `spgemm.glsl`. Each matrix is its offsets, indices and values.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub(super) dtype: DType,
    pub(super) matrices: [[Address; 3]; 3],
    pub(super) factors: [f64; 2],
    pub(super) rows: usize,
    /// A word for each row.
    pub(super) shares: Address,
    /// Two words for each piece.
    pub(super) pieces: Address,
    /// [`Bounds::heaviest`], if a row of these factors could weigh more.
    pub(super) heaviest: Option<usize>,
    pub(super) patience: usize,
    /// Those of B and C.
    pub(super) columns: usize,
}

impl Operands {
    fn arguments(&self, count: usize, tasks: Address, extra: Address) -> Arguments {
        Arguments::new()
            .counts([count])
            .addresses([tasks])
            .addresses(self.matrices.into_iter().flatten())
            .reals(self.dtype, self.factors)
            .addresses([self.shares, extra])
            .word(self.heaviest.map_or(NONE, |weight| weight as u32))
            .counts([self.patience])
    }
}

/// What rows are sorted by.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Products(SpgemmKernel),
    Entries,
}

impl Order {
    /// Counts the tasks of each bin into `tallies`, or with `tasks`, lists them from there on.
    pub(super) fn sort(
        self,
        work: &mut Work<'_>,
        operands: &Operands,
        tallies: Address,
        tasks: Option<Address>,
    ) -> Result<()> {
        let limits = (0..SIZED.len()).map(|bin| match self {
            Self::Products(SpgemmKernel::Binned) => PRODUCTS[bin],
            Self::Products(SpgemmKernel::Windowed) => 0,
            Self::Entries => ENTRIES[bin],
        });
        let kernel = shader::SPARSE_BINS
            .kernel(INVOCATIONS)
            .with([tasks.is_some().into(), matches!(self, Self::Entries).into()])
            .with(limits)
            .with([ENTRIES[SIZED.len()], Bounds::of(work.device()).longest_row])
            .with([(operands.heaviest.is_none() && operands.columns <= 1 << 16).into()]);
        let arguments = operands.arguments(operands.rows, tasks.unwrap_or_default(), tallies);
        work.launch(&kernel, operands.rows.div_ceil(INVOCATIONS), arguments)
    }
}

/// The tasks of all bins, one bin after another.
pub(super) struct Tasks {
    list: DeviceBuffer<[u32; 2]>,
    pub(super) counts: [usize; BINS],
}

impl Tasks {
    /// Lists the tasks whose `tallies` have been read back.
    pub(super) fn list(
        work: &mut Work<'_>,
        operands: &Operands,
        order: Order,
        tallies: &[u32],
    ) -> Result<Self> {
        let counts: [usize; BINS] = std::array::from_fn(|bin| tallies[bin] as usize);
        let total = match tallies[HAS_OVERFLOWED] {
            0 => counts.into_iter().fold(0, usize::saturating_add),
            _ => u32::MAX as usize,
        };
        let total = Error::check_count("number of pieces of rows", total)?;
        let list = DeviceBuffer::new(work.device(), total)?;
        if total > 0 {
            let starts: [u32; BINS] = std::array::from_fn(|bin| tallies[..bin].iter().sum());
            let (cursors, tasks) = (work.table(&starts)?, work.address(list.block())?);
            order.sort(work, operands, cursors, Some(tasks))?;
        }
        Ok(Self { list, counts })
    }

    /// Runs `kernel` on the tasks of `bin`, beside the launches since the last barrier. A workgroup
    /// takes `teams` of them.
    pub(super) fn launch(
        &self,
        work: &mut Work<'_>,
        operands: &Operands,
        bin: usize,
        (kernel, teams): (shader::Kernel, usize),
    ) -> Result<()> {
        /// The products that a large row is taken to have, in bounding a submission.
        const LARGE_ROW: usize = 1 << 16;

        let (count, first) = (self.counts[bin], self.counts[..bin].iter().sum::<usize>());
        let tasks = work.address(self.list.block())?.offset(first as isize, 8);
        let loads = match bin {
            LARGE | WIDE => LARGE_ROW,
            CUT => Bounds::of(work.device()).heaviest,
            _ => 0,
        };
        work.launch_beside(
            &kernel,
            Groups::heavy(count.div_ceil(teams), [loads, Groups::LOAD]),
            operands.arguments(count, tasks, operands.pieces),
        )
    }
}
