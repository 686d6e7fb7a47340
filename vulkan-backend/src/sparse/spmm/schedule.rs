//! Listing the rows of a CSR matrix on the device. Long rows are cut into segments, whose partial
//! sums a second launch adds up.

use crate::shader::{self, Address, Arguments};
use crate::sparse::INVOCATIONS;
use crate::sparse::pattern::Pattern;
use crate::sparse::scan::{read_words, scan};
use crate::{DeviceBuffer, Error, Result};

/// Segments are sorted by length only within windows of this many, so that neighbouring segments
/// still share rows of B.
pub(super) const WINDOW: usize = 1024;

/// Numbered as in `schedule.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Count,
    List,
    Sort,
}

/// Which rows are listed: those whose group of `height` rows has `fewest` entries or more.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub(super) height: usize,
    pub(super) fewest: usize,
}

/// Lists of segments, in the form of `segment.glsl`.
pub(super) struct Schedule {
    pub(super) segments: DeviceBuffer<[u32; 4]>,
    /// A row, and the range of its partial sums.
    pub(super) long_rows: DeviceBuffer<[u32; 4]>,
    pub(super) partial_sums: usize,
}

impl Schedule {
    /// Lists rows in segments of `usual` entries as a rule. `None` if no row is long enough.
    pub(super) fn new(
        pattern: &Pattern,
        Listed { height, fewest }: Listed,
        usual: usize,
    ) -> Result<Option<Self>> {
        let (device, rows) = (pattern.device(), pattern.shape.0);
        if rows == 0 || pattern.profile()?.longest_row * height < fewest {
            return Ok(None);
        }
        let kernel = |operation| {
            shader::SPARSE_SCHEDULE
                .kernel(INVOCATIONS)
                .with([operation as usize])
        };
        let arguments = |count, addresses: [Address; 4]| {
            Arguments::new()
                .counts([count, height, fewest, usual])
                .addresses(addresses)
        };

        let (groups, mut work) = (rows.div_ceil(INVOCATIONS), device.work());
        let totals = DeviceBuffer::<u32>::new(device, 3 * groups + 1)?;
        let mut addresses = [
            work.address(pattern.offsets.block())?,
            work.address(totals.block())?,
            Address(0),
            Address(0),
        ];
        work.launch(
            &kernel(Operation::Count),
            groups,
            arguments(rows, addresses),
        )?;
        scan(&mut work, addresses[1], totals.len())?;
        work.expect([Operation::List, Operation::Sort].map(kernel));
        let [segments, with_long_rows, all] = read_words(work, &totals, groups, groups)?;

        let schedule = Self {
            segments: DeviceBuffer::new(
                device,
                Error::check_count("number of segments", segments)?,
            )?,
            long_rows: DeviceBuffer::new(device, with_long_rows - segments)?,
            partial_sums: all - with_long_rows,
        };
        let mut work = device.work();
        addresses[2] = work.address(schedule.segments.block())?;
        addresses[3] = work.address(schedule.long_rows.block())?;
        work.launch(&kernel(Operation::List), groups, arguments(rows, addresses))?;
        work.launch(
            &kernel(Operation::Sort),
            segments.div_ceil(WINDOW),
            arguments(segments, addresses),
        )?;
        work.queue_unrecorded().map(|()| Some(schedule))
    }
}
