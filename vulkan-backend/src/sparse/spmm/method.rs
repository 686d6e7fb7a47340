//! A chosen kernel with its arrays on the device: all of a plan but the matrix.

use std::fmt;
use std::sync::Arc;

use tilewise_core::DType;
use tilewise_sparse::selection::{KernelSet, Selected};
use tilewise_sparse::{Csr, Structure};

use super::choose::{self, SpmmKernel};
use super::layouts::{self, Padded, PaddedShape};
use super::schedule::{Schedule, lanes_for};
use crate::chain::LONGEST_CHAIN;
use crate::runtime::{Block, Work};
use crate::sparse::entries::{Entries, Operation, scatter};
use crate::sparse::pattern::Pattern;
use crate::sparse::planning::Refuse;
use crate::tensor::RawView;
use crate::{Device, DeviceBuffer, DeviceSparseOptions, Result};

/// The invocations that one compute unit holds at once.
const INVOCATIONS_PER_UNIT: usize = 2048;

/// Every row is computed by one of three parts: `whole_rows`, `padded` or `schedule`.
pub(crate) struct Method {
    pub(in crate::sparse) choice: Selected<SpmmKernel>,
    pub(super) columns: usize,
    pub(super) whole_rows: Option<WholeRows>,
    pub(super) padded: Option<DevicePadded>,
    pub(super) schedule: Schedule,
    /// The CSR indices in 16 bits.
    pub(super) narrow_indices: Option<DeviceBuffer<u16>>,
    structure: Option<Structure>,
}

/// The rows of up to `longest` entries, straight from the offsets, in groups of `height`.
#[derive(Clone, Copy)]
pub(super) struct WholeRows {
    pub(super) longest: usize,
    pub(super) height: usize,
}

/// A [`Padded`] layout on the device, with its values.
pub(super) struct DevicePadded {
    pub(super) shape: PaddedShape,
    pub(super) values: Arc<Block>,
    pub(super) slices: DeviceBuffer<[u32; 4]>,
    pub(super) indices: DeviceBuffer<u32>,
    pub(super) places: DeviceBuffer<u16>,
    slots: DeviceBuffer<u32>,
    slot_count: usize,
}

/// The entries in a segment: few enough that the segments fill the device and end together.
fn segment_length(pattern: &Pattern, columns: usize) -> usize {
    let lanes = pattern.device().info().compute_units() * INVOCATIONS_PER_UNIT;
    let mean_row = pattern.nnz() / pattern.shape.0.max(1);
    let share = pattern.nnz() * columns.div_ceil(4).clamp(1, 16) / lanes;
    match columns {
        1 => 2048,
        _ => (2 * share)
            .next_power_of_two()
            .clamp(64, (2 * mean_row).clamp(256, 2048)),
    }
}

impl Method {
    /// A method that takes the CSR matrix as it is, chosen from its offsets alone.
    pub(in crate::sparse) fn in_place(pattern: &Pattern, columns: usize) -> Result<Self> {
        let (offsets, rows) = (pattern.host_offsets()?, pattern.shape.0.max(1) as f64);
        let mean = pattern.nnz() as f64 / rows;
        let squares: f64 = offsets
            .windows(2)
            .map(|span| (f64::from(span[1] - span[0]) - mean).powi(2))
            .sum();
        Self::on_csr(
            pattern,
            columns,
            choose::in_place(mean, (squares / rows).sqrt()),
            1,
        )
    }

    pub(super) fn planned(
        pattern: &Pattern,
        columns: usize,
        dtype: DType,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        let (forced, device) = (options.forced()?, pattern.device());
        if forced.is_none() && options.expected_runs < choose::RUNS_TO_REPAY {
            return Self::in_place(pattern, columns);
        }
        let csr = pattern.to_host()?;
        let structure = Structure::of(&csr)?;
        let choice = forced.unwrap_or_else(|| {
            choose::planned(
                &structure,
                columns,
                device.info().compute_units() * INVOCATIONS_PER_UNIT,
            )
        });
        let mut method = match Self::with_kernel(pattern, &csr, &structure, columns, dtype, choice)
        {
            // The statistics are partly sampled, and a layout may still turn out not to fit.
            Err(crate::Error::UnsupportedKernel { .. } | crate::Error::TooLarge { .. })
                if forced.is_none() =>
            {
                Self::in_place(pattern, columns)
            }
            method => method,
        }?;
        let reads_csr = method.padded.is_none() || method.schedule.entries > 0;
        if columns == 1 && reads_csr && pattern.shape.1 <= 1 << u16::BITS {
            let narrow: Vec<_> = csr.indices().iter().map(|&column| column as u16).collect();
            method.narrow_indices = Some(DeviceBuffer::from_slice(device, &narrow)?);
        }
        Ok(Self {
            structure: Some(structure),
            ..method
        })
    }

    fn with_kernel(
        pattern: &Pattern,
        csr: &Csr<i8>,
        structure: &Structure,
        columns: usize,
        dtype: DType,
        choice: Selected<SpmmKernel>,
    ) -> Result<Self> {
        let (kernel, side) = (choice.kernel, structure.block.0);
        let padded = match kernel {
            SpmmKernel::Rows | SpmmKernel::Binned => {
                return Self::on_csr(pattern, columns, choice, 1);
            }
            SpmmKernel::Block if columns != 1 => {
                kernel.require(
                    layouts::rows_repeat(csr, side),
                    "the rows of a block have different columns",
                )?;
                return Self::on_csr(pattern, columns, choice, side);
            }
            SpmmKernel::Dense => {
                kernel.require(
                    structure.longest_row <= choose::LONGEST_DENSE_ROW,
                    "a row has more than 65,536 entries",
                )?;
                layouts::dense(csr)?
            }
            SpmmKernel::Ell | SpmmKernel::Diagonal if columns != 1 => {
                return Err(kernel.refusal("it takes one dense column"));
            }
            SpmmKernel::Diagonal => layouts::diagonals(csr)?,
            SpmmKernel::Block | SpmmKernel::Ell => {
                let side = if kernel == SpmmKernel::Block { side } else { 1 };
                let longest = ((2.0 * structure.mean_row() / side as f64) as usize).clamp(64, 256);
                layouts::sliced(kernel, csr, side, longest)?
            }
        };
        let (device, left_out) = (pattern.device(), &mut padded.left_out.iter().copied());
        Ok(Self {
            choice,
            columns,
            whole_rows: None,
            schedule: Schedule::new(
                device,
                csr.offsets(),
                left_out,
                segment_length(pattern, columns),
                columns,
            )?,
            padded: Some(DevicePadded::new(
                device,
                &padded,
                dtype,
                kernel == SpmmKernel::Dense,
            )?),
            narrow_indices: None,
            structure: None,
        })
    }

    fn on_csr(
        pattern: &Pattern,
        columns: usize,
        choice: Selected<SpmmKernel>,
        height: usize,
    ) -> Result<Self> {
        let (offsets, segment) = (pattern.host_offsets()?, segment_length(pattern, columns));
        let longest = if columns == 1 {
            64 * mean_lanes(pattern)
        } else {
            (segment * height).min(LONGEST_CHAIN)
        };
        let whole_rows =
            (choice.kernel != SpmmKernel::Binned).then_some(WholeRows { longest, height });
        let is_listed = |&row: &usize| {
            whole_rows.is_none() || (offsets[row + 1] - offsets[row]) as usize > longest
        };
        let schedule = Schedule::new(
            pattern.device(),
            offsets,
            &mut (0..pattern.shape.0).filter(is_listed),
            segment,
            columns,
        )?;
        Ok(Self {
            choice,
            columns,
            whole_rows,
            padded: None,
            schedule,
            narrow_indices: None,
            structure: None,
        })
    }

    /// Brings the padded layout, if there is one, up to date with the CSR `values`.
    pub(super) fn lay_out_values(&self, work: &mut Work<'_>, values: RawView<'_>) -> Result<()> {
        let Some(padded) = &self.padded else {
            return Ok(());
        };
        let addresses = [work.address(&padded.values)?, values.address(work)?];
        scatter(work, values.dtype, addresses, &padded.slots)
    }

    pub(super) fn matrix_bytes(&self, pattern: &Pattern, dtype: DType) -> usize {
        let entry = dtype.size() + if self.narrow_indices.is_some() { 2 } else { 4 };
        let lists = 16 * (self.schedule.segments.len() + self.schedule.long_rows.len());
        lists
            + match &self.padded {
                None => entry * pattern.nnz() + self.whole_rows.map_or(0, |_| 4 * pattern.shape.0),
                Some(DevicePadded {
                    slot_count,
                    slices,
                    indices,
                    places,
                    ..
                }) => {
                    entry * self.schedule.entries
                        + slot_count * dtype.size()
                        + 16 * slices.len()
                        + 4 * indices.len()
                        + 2 * places.len()
                }
            }
    }
}

/// The lanes for a row of the mean length in a matrix-vector product.
pub(super) fn mean_lanes(pattern: &Pattern) -> usize {
    lanes_for(pattern.nnz().div_ceil(pattern.shape.0.max(1)))
}

impl DevicePadded {
    /// The padding is `zeros`, or else marked as absent.
    fn new(device: &Device, padded: &Padded, dtype: DType, zeros: bool) -> Result<Self> {
        let (values, mut work) = (
            Block::array(device, padded.slot_count, dtype.size())?,
            device.work(),
        );
        let target = work.zero(&values)?;
        if !zeros {
            Entries {
                target,
                ..Entries::new(padded.slot_count, dtype)
            }
            .launch(&mut work, Operation::MarkAbsent)?;
        }
        work.queue()?;
        Ok(Self {
            shape: padded.shape,
            values,
            slices: DeviceBuffer::from_slice(device, &padded.slices)?,
            indices: DeviceBuffer::from_slice(device, &padded.indices)?,
            places: DeviceBuffer::from_slice(device, &padded.places)?,
            slots: DeviceBuffer::from_slice(device, &padded.slots)?,
            slot_count: padded.slot_count,
        })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (product, Selected { kernel, reason, .. }) =
            (if self.columns == 1 { "SpMV" } else { "SpMM" }, self.choice);
        write!(f, "{product} by the {} kernel: {reason}", kernel.name())?;
        if self.narrow_indices.is_some() {
            write!(f, "; 16-bit indices")?;
        }
        if !self.schedule.long_rows.is_empty() {
            write!(
                f,
                "; {} long rows in {} segments",
                self.schedule.long_rows.len(),
                self.schedule.partial_sums
            )?;
        }
        self.structure
            .iter()
            .try_for_each(|structure| write!(f, "\n{structure}"))
    }
}
