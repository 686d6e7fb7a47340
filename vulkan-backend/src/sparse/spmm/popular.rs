//! The columns that most entries lie in, whose elements of x a workgroup keeps in shared memory.
//!
//! A gather that misses the first cache moves a whole sector from the second, and that bounds SpMV
//! on a large graph. In a power-law graph, half of the entries lie in a few thousand columns.

use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::sparse::INVOCATIONS;
use crate::sparse::pattern::Pattern;
use crate::{DeviceBuffer, Result};

/// As in `popular.comp`.
const CLASSES: usize = 128;
const RUN: usize = 32;

/// Enough runs of entries that the last of 12,000 popular columns is met a dozen times.
const SAMPLED_RUNS: usize = 1 << 15;
/// The share of the entries that must lie in popular columns.
const LEAST_SHARE: f64 = 0.33;

/// Numbered as in the shader.
#[derive(Clone, Copy)]
enum Operation {
    Sample,
    Tally,
    Choose,
    Renumber,
}

pub(super) struct Popular {
    pub(super) columns: DeviceBuffer<u32>,
    /// The pattern's indices, with places in `columns` for the popular ones.
    pub(super) indices: DeviceBuffer<u32>,
    /// The sampled share of the entries that lie in them.
    pub(super) share: f64,
}

impl Popular {
    /// The most popular columns, if `slots` of them hold a good share of the entries.
    pub(super) fn find(pattern: &Pattern, slots: usize) -> Result<Option<Self>> {
        let (device, nnz, width) = (pattern.device(), pattern.nnz(), pattern.shape.1);
        // The cache holds a short x by itself, and a very long one has too many columns to count.
        if width < 8 * slots || width > nnz / 2 {
            return Ok(None);
        }
        let (numbers, tallies) = (
            DeviceBuffer::<u32>::new(device, width)?,
            DeviceBuffer::<u32>::new(device, 2 * CLASSES)?,
        );
        let launch = |work: &mut Work<'_>,
                      operation,
                      count: usize,
                      parameter,
                      [tallies, target]: [Address; 2]| {
            let arguments = Arguments::new()
                .counts([operation as usize, count, parameter, slots])
                .addresses([
                    work.address(pattern.indices.block())?,
                    work.address(numbers.block())?,
                    tallies,
                    target,
                ]);
            work.launch(
                &shader::SPARSE_POPULAR.kernel(INVOCATIONS),
                count.div_ceil(INVOCATIONS),
                arguments,
            )
        };

        let (runs, mut work) = (SAMPLED_RUNS.min(nnz / RUN), device.work());
        work.zero(numbers.block())?;
        let counted = [work.zero(tallies.block())?, Address(0)];
        launch(
            &mut work,
            Operation::Sample,
            runs * RUN,
            nnz / runs,
            counted,
        )?;
        launch(&mut work, Operation::Tally, width, 0, counted)?;
        work.queue()?;
        let (lowest, above, entries) = fill_slots(&tallies.to_vec()?, slots);
        let share = entries / (runs * RUN) as f64;
        if share < LEAST_SHARE {
            return Ok(None);
        }

        let (columns, indices) = (
            DeviceBuffer::new(device, slots)?,
            DeviceBuffer::new(device, nnz)?,
        );
        let mut work = device.work();
        let chosen = [work.table(&[0, above as u32])?, work.zero(columns.block())?];
        launch(&mut work, Operation::Choose, width, lowest, chosen)?;
        let renumbered = [Address(0), work.address(indices.block())?];
        launch(&mut work, Operation::Renumber, nnz, 0, renumbered)?;
        work.queue().map(|()| {
            Some(Self {
                columns,
                indices,
                share,
            })
        })
    }
}

/// Gives `slots` to the classes of columns, from the most popular down. Returns the last class to get
/// any, the columns in the classes above it, and the sampled entries in all the chosen columns.
fn fill_slots(tallies: &[u32], slots: usize) -> (usize, usize, f64) {
    /// A column that was sampled once is not known to be popular.
    const LOWEST: usize = 2;
    let (mut class, mut above, mut entries) = (CLASSES - 1, 0, 0.0);
    loop {
        let columns = tallies[class] as usize;
        let taken = columns.min(slots - above);
        entries += f64::from(tallies[CLASSES + class]) * taken as f64 / columns.max(1) as f64;
        if above + taken == slots || class == LOWEST {
            return (class, above, entries);
        }
        (class, above) = (class - 1, above + taken);
    }
}
