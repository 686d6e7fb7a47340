//! What `segmented.comp` needs to cut the entries of a pattern into equal stretches.

use tilewise_core::DType;

use super::popular::Popular;
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::sparse::pattern::Pattern;
use crate::sparse::scan::scan;
use crate::sparse::{INVOCATIONS, largest_workgroup, resident_invocations};
use crate::{DeviceBuffer, Result};

/// The most lanes in a team, and the entries that they take at each turn.
pub(super) const LANES: usize = 32;
const TURN: usize = 4 * LANES;
const MOST_TURNS: usize = 32;
/// More shared memory than this would crowd out a second workgroup.
const MOST_CACHED_BYTES: usize = 48 << 10;

/// Numbered as in `marks.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Mark,
    Rank,
    Join,
    Narrow,
}

/// The form in which the kernel reads the columns.
pub(super) enum Indices {
    /// The pattern's own.
    Plain,
    /// In 16 bits, in the stretches where they fit.
    Narrow(DeviceBuffer<u32>),
    Popular(Popular),
}

pub(super) struct Segmented {
    /// The entries that a team takes.
    pub(super) stretch: usize,
    pub(super) invocations: usize,
    pub(super) marks: DeviceBuffer<u32>,
    /// The rows that have entries, unless all do.
    pub(super) rows: Option<DeviceBuffer<u32>>,
    /// For each stretch, the partial sums of the row that it starts in.
    pub(super) joins: DeviceBuffer<[u32; 4]>,
    pub(super) indices: Indices,
}

impl Segmented {
    /// With the type of a plan's values, it may copy the indices to a faster form.
    pub(super) fn new(pattern: &Pattern, planned: Option<DType>) -> Result<Self> {
        let (device, nnz, rows) = (pattern.device(), pattern.nnz(), pattern.shape.0);
        let limits = device.limits();
        let largest = largest_workgroup(device);
        let popular = match planned {
            Some(dtype) => {
                let exchanged = if limits.shuffles { 0 } else { largest };
                let slots = limits.shared_memory.min(MOST_CACHED_BYTES) / dtype.size() - exchanged;
                Popular::find(pattern, slots)?
            }
            None => None,
        };
        // A large workgroup keeps neighbouring rows on one compute unit, whose cache then has their
        // part of x. The sizes were measured on an H100.
        let all_turns = nnz.div_ceil(4 * resident_invocations(device)).max(1);
        let (invocations, turns) = match (all_turns, planned) {
            (..4, _) if popular.is_none() => (INVOCATIONS, all_turns),
            (_, None) => (largest.min(512), 4),
            // The teams fill the device a whole number of times.
            (_, Some(_)) => (largest, all_turns.div_ceil(all_turns.div_ceil(MOST_TURNS))),
        };
        let (stretch, empty_rows) = (turns * TURN, pattern.profile()?.empty_rows);
        let (words, stretches) = (nnz.div_ceil(32), nnz.div_ceil(stretch));
        let segmented = Self {
            stretch,
            invocations,
            marks: DeviceBuffer::new(device, 2 * words)?,
            rows: (empty_rows > 0)
                .then(|| DeviceBuffer::new(device, rows - empty_rows))
                .transpose()?,
            joins: DeviceBuffer::new(device, stretches)?,
            indices: match (popular, planned) {
                (Some(popular), _) => Indices::Popular(popular),
                (None, Some(_)) => Indices::Narrow(DeviceBuffer::new(
                    device,
                    stretches.next_multiple_of(32) + nnz,
                )?),
                (None, _) => Indices::Plain,
            },
        };

        let mut work = device.work();
        let marks = work.zero(segmented.marks.block())?;
        let [offsets, indices] = pattern.addresses(&mut work)?;
        let arrays = [offsets, indices, marks, segmented.rows_address(&mut work)?];
        let launch = |work: &mut Work<'_>, operation, count: usize, target| {
            let arguments = Arguments::new()
                .counts([operation as usize, count, nnz, stretch])
                .addresses(arrays)
                .addresses([target]);
            let groups = match operation {
                Operation::Narrow => count,
                _ => count.div_ceil(INVOCATIONS),
            };
            work.launch(&shader::SPARSE_MARKS.kernel(INVOCATIONS), groups, arguments)
        };
        launch(&mut work, Operation::Mark, rows, Address(0))?;
        scan(&mut work, marks.offset(words as isize, 4), words)?;
        if segmented.rows.is_some() {
            launch(&mut work, Operation::Rank, rows, Address(0))?;
        }
        let joins = work.address(segmented.joins.block())?;
        launch(&mut work, Operation::Join, stretches, joins)?;
        if let Indices::Narrow(narrow) = &segmented.indices {
            let narrow = work.address(narrow.block())?;
            launch(&mut work, Operation::Narrow, stretches, narrow)?;
        }
        work.queue_unrecorded().map(|()| segmented)
    }

    /// Null if no row is empty.
    pub(super) fn rows_address(&self, work: &mut Work<'_>) -> Result<Address> {
        self.rows
            .as_ref()
            .map_or(Ok(Address(0)), |rows| work.address(rows.block()))
    }
}
