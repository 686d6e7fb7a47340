//! Transposing a pattern on the device, by the radix sort of `transpose.comp`.

use std::sync::Arc;

use super::INVOCATIONS;
use super::pattern::Pattern;
use super::scan::scan;
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::{DeviceBuffer, Result};

/// How many values a digit has, and how many entries one invocation takes. Since the two are equal,
/// the counts take as much memory as one more array of indices.
const RADIX: usize = 16;
const RUN: usize = 16;

/// Numbered as in the shader.
#[derive(Clone, Copy)]
enum Operation {
    Count,
    Move,
    Offsets,
    Entries,
}

/// The transpose of a pattern.
pub(super) struct Transposition {
    pub(super) pattern: Arc<Pattern>,
    /// Where each of its entries comes from.
    pub(super) sources: DeviceBuffer<u32>,
}

/// The entries of a pattern, on their way to the order of their columns.
struct Sort {
    nnz: usize,
    sorted_bits: u32,
    coordinates: [Address; 2],
    order: Address,
    counts: Address,
}

impl Transposition {
    pub(super) fn new(pattern: &Pattern) -> Result<Self> {
        let ((rows, columns), nnz, device) = (pattern.shape, pattern.nnz(), pattern.device());
        let words = |count| DeviceBuffer::<u32>::new(device, count);
        let (offsets, indices, sources) = (words(columns + 1)?, words(nnz)?, words(nnz)?);
        let (runs, mut work) = (nnz.div_ceil(RUN), device.work());
        let mut sort = Sort {
            nnz,
            sorted_bits: 0,
            coordinates: pattern.coordinates(&mut work)?,
            order: work.scratch(nnz, 4)?,
            counts: work.scratch(RADIX * runs, 4)?,
        };
        let (mut next_order, null) = (work.scratch(nnz, 4)?, Address(0));
        while sort.sorted_bits < columns.next_power_of_two().ilog2() {
            sort.launch(&mut work, Operation::Count, runs, [null; 2])?;
            scan(&mut work, sort.counts, RADIX * runs)?;
            sort.launch(&mut work, Operation::Move, runs, [next_order, null])?;
            std::mem::swap(&mut sort.order, &mut next_order);
            sort.sorted_bits += RADIX.ilog2();
        }
        let targets = [work.address(offsets.block())?, null];
        sort.launch(&mut work, Operation::Offsets, columns + 1, targets)?;
        let targets = [
            work.address(indices.block())?,
            work.address(sources.block())?,
        ];
        sort.launch(&mut work, Operation::Entries, nnz, targets)?;
        work.queue_unrecorded()?;
        let pattern = Pattern::new((columns, rows), offsets, indices.into()).into();
        Ok(Self { pattern, sources })
    }
}

impl Sort {
    fn launch(
        &self,
        work: &mut Work<'_>,
        operation: Operation,
        count: usize,
        targets: [Address; 2],
    ) -> Result<()> {
        let kernel = shader::SPARSE_TRANSPOSE.kernel(INVOCATIONS);
        let arguments = Arguments::new()
            .counts([count, self.nnz])
            .word(self.sorted_bits)
            .addresses(self.coordinates)
            .addresses([self.order, self.counts])
            .addresses(targets);
        let kernel = kernel.with([operation as usize, RADIX, RUN]);
        work.launch(&kernel, count.div_ceil(INVOCATIONS), arguments)
    }
}
