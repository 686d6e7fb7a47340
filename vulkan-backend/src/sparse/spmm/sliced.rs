//! The padded slices of `slice.glsl`, laid out on the device.

use std::sync::Arc;

use tilewise_core::DType;

use super::SpmmKernel;
use super::schedule::WINDOW;
use crate::runtime::{Block, Work};
use crate::shader::{self, Address, Arguments, Kernel};
use crate::sparse::pattern::Pattern;
use crate::sparse::planning::Refuse;
use crate::sparse::scan::{read_words, scan};
use crate::sparse::{INVOCATIONS, RawCsr, largest_workgroup};
use crate::tensor::{Axis, check_stride};
use crate::{DeviceBuffer, Result};

/// The rows in a slice.
const HEIGHT: usize = 32;

/// Which way values move, numbered as in `pad.comp`.
#[derive(Clone, Copy)]
pub(super) enum Move {
    /// Into new slices, with their indices.
    Fill,
    Update,
    /// Back to CSR.
    Recover,
}

pub(super) struct Sliced {
    /// Rows of blocks, one to an invocation.
    pub(super) tasks: usize,
    pub(super) side: usize,
    /// If not zero, `indices` has the offsets of this many diagonals.
    pub(super) diagonals: usize,
    /// The mean number of blocks in a padded row.
    pub(super) width: usize,
    /// Whether any row is out of its place.
    pub(super) is_sorted: bool,
    slices: DeviceBuffer<[u32; 4]>,
    places: DeviceBuffer<u16>,
    indices: DeviceBuffer<u32>,
    values: Arc<Block>,
}

impl Sliced {
    pub(super) fn diagonals(pattern: &Pattern, dtype: DType) -> Result<Self> {
        let (kernel, device, rows) = (SpmmKernel::Diagonal, pattern.device(), pattern.shape.0);
        let offsets = pattern.profile()?.diagonals.as_deref();
        let offsets =
            offsets.ok_or_else(|| kernel.refusal("the matrix has more than 512 diagonals"))?;
        kernel.require(!offsets.is_empty(), "the matrix has no diagonals")?;
        let slots =
            kernel.check_storage(rows.next_multiple_of(HEIGHT) * offsets.len(), pattern.nnz())?;
        Ok(Self {
            tasks: rows,
            side: 1,
            diagonals: offsets.len(),
            width: offsets.len(),
            is_sorted: false,
            slices: DeviceBuffer::new(device, 0)?,
            places: DeviceBuffer::new(device, 0)?,
            indices: DeviceBuffer::from_slice(device, bytemuck::cast_slice(offsets))?,
            values: Block::array(device, slots, dtype.size())?,
        })
    }

    /// Slices of blocks whose `side` divides the shape, for the rows of blocks that have at most
    /// `longest` entries. `check` may refuse their number of slots before they are allocated.
    pub(super) fn blocks(
        pattern: &Pattern,
        dtype: DType,
        [side, longest]: [usize; 2],
        check: impl FnOnce(usize) -> Result<usize>,
    ) -> Result<Self> {
        let (device, tasks) = (pattern.device(), pattern.shape.0 / side);
        let (count, mut work) = (tasks.div_ceil(HEIGHT), device.work());
        let (slices, places) = (
            DeviceBuffer::new(device, count)?,
            DeviceBuffer::new(device, tasks)?,
        );
        let sizes = DeviceBuffer::<u32>::new(device, 3 * count + 1)?;
        let [offsets, indices] = pattern.addresses(&mut work)?;
        let addresses = [
            offsets,
            indices,
            work.address(slices.block())?,
            work.address(places.block())?,
            work.address(sizes.block())?,
        ];
        let [measure, link] = [0, 1].map(|operation| {
            Arguments::new()
                .counts([operation, tasks, longest])
                .addresses(addresses)
        });
        // Counting blocks waits for memory, so it gets as many invocations as can sort a window.
        let invocations = if side > 1 {
            largest_workgroup(device).min(WINDOW / 2)
        } else {
            INVOCATIONS
        };
        let kernel = shader::SPARSE_SLICES.kernel(invocations).with([side]);
        work.launch(&kernel, tasks.div_ceil(WINDOW), measure)?;
        scan(&mut work, addresses[4], sizes.len())?;
        work.launch(&kernel, count.div_ceil(invocations), link)?;
        work.expect([pad(dtype, side, 0)]);
        let [widths, with_indices, all] = read_words(work, &sizes, count, count)?;

        let slots = check(widths.saturating_mul(HEIGHT * side * side))?;
        Ok(Self {
            tasks,
            side,
            diagonals: 0,
            width: widths.div_ceil(count.max(1)),
            is_sorted: all > with_indices,
            slices,
            places,
            indices: DeviceBuffer::new(device, (with_indices - widths) * HEIGHT)?,
            values: Block::array(device, slots, dtype.size())?,
        })
    }

    /// The addresses of the slices, the places, the indices and the values.
    pub(super) fn addresses(&self, work: &mut Work<'_>) -> Result<[Address; 4]> {
        Ok([
            work.address(self.slices.block())?,
            work.address(self.places.block())?,
            work.address(self.indices.block())?,
            work.address(&self.values)?,
        ])
    }

    /// Moves values between the slices and `csr`, whose values may have any stride.
    pub(super) fn move_values(
        &self,
        work: &mut Work<'_>,
        csr: RawCsr<'_>,
        direction: Move,
    ) -> Result<()> {
        let (dtype, [stride]) = (csr.values.dtype, Axis::of(&[csr.values], 0).strides);
        let arguments = Arguments::new()
            .counts([direction as usize, self.tasks])
            .strides([check_stride(stride, dtype)?])
            .addresses(csr.addresses(work)?)
            .addresses(self.addresses(work)?);
        work.launch(
            &pad(dtype, self.side, self.diagonals),
            self.tasks.div_ceil(INVOCATIONS),
            arguments,
        )
    }
}

fn pad(dtype: DType, side: usize, diagonals: usize) -> Kernel {
    shader::SPARSE_PAD
        .kernel(INVOCATIONS)
        .summing(dtype)
        .with([side, diagonals])
}
