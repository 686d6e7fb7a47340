//! A chosen kernel with its arrays on the device: all of a plan but the values in CSR order.

use std::fmt;
use std::sync::Arc;

use tilewise_core::DType;
use tilewise_sparse::selection::{KernelSet, Selected};

use super::choose::{self, SpmmKernel};
use super::schedule::{Listed, Schedule};
use super::segmented::{Indices, Segmented};
use super::sliced::{Move, Sliced};
use crate::chain::LONGEST_CHAIN;
use crate::runtime::{Block, Work};
use crate::sparse::entries::{Entries, Operation};
use crate::sparse::pattern::Pattern;
use crate::sparse::planning::Refuse;
use crate::sparse::profile::Profile;
use crate::sparse::{OwnedCsr, RawCsr, resident_invocations};
use crate::vector::Function;
use crate::{DeviceBuffer, DeviceSparseOptions, Error, Result};

/// The most lanes that share a row of a matrix-vector product.
pub(super) const MAX_LANES: usize = 32;
/// Entries that each of those lanes should have, which is how many it keeps in flight.
pub(super) const ENTRIES_PER_LANE: usize = 4;

/// Every row is computed either by the `layout` or by the `schedule`.
pub(crate) struct Method {
    pub(in crate::sparse) choice: Selected<SpmmKernel>,
    pub(crate) columns: usize,
    pub(super) layout: RowLayout,
    pub(super) schedule: Option<Schedule>,
    /// The CSR indices in 16 bits.
    pub(super) narrow_indices: Option<DeviceBuffer<u16>>,
    profile: Profile,
}

/// How a kernel finds the rows that are not listed.
pub(super) enum RowLayout {
    /// There are none.
    Listed,
    /// Those of up to `longest` entries, straight from the offsets, in groups of `height`.
    Whole {
        longest: usize,
        height: usize,
    },
    Segmented(Segmented),
    Sliced(Sliced),
    /// With zeros for absent entries, in rows of whole quads.
    Dense(Arc<Block>),
}

/// What a plan knows, and a single product does not. A plan may make copies.
#[derive(Clone, Copy)]
struct Planned {
    /// That of the sums, in which a padded layout holds its values.
    dtype: DType,
    is_forced: bool,
}

/// The entries in a segment: few enough that the segments fill the device and end together.
fn segment_length(pattern: &Pattern, columns: usize) -> usize {
    let share =
        pattern.nnz() * columns.div_ceil(4).clamp(1, 16) / resident_invocations(pattern.device());
    match columns {
        1 => 2048,
        _ => (2 * share)
            .next_power_of_two()
            .clamp(64, (2 * pattern.mean_row()).clamp(256, 2048)),
    }
}

/// The lanes for a row of the mean length in a matrix-vector product.
pub(super) fn mean_lanes(pattern: &Pattern) -> usize {
    let entries = pattern.nnz().div_ceil(pattern.shape.0.max(1));
    entries
        .div_ceil(ENTRIES_PER_LANE)
        .next_power_of_two()
        .min(MAX_LANES)
}

impl Method {
    /// A method that takes the CSR matrix as it is.
    pub(in crate::sparse) fn in_place(
        pattern: &Pattern,
        columns: usize,
        dtype: DType,
    ) -> Result<Self> {
        Self::new(
            pattern,
            columns,
            None,
            choose::in_place(pattern.profile()?, columns, dtype),
        )
    }

    /// A method that may copy the matrix, and whose values have yet to be [filled](Self::fill) in.
    pub(super) fn planned(
        pattern: &Pattern,
        columns: usize,
        dtype: DType,
        options: DeviceSparseOptions<'_>,
    ) -> Result<Self> {
        let forced = options.forced()?;
        let planned = Planned {
            dtype: dtype.accumulator(),
            is_forced: forced.is_some(),
        };
        let with = |choice| Self::new(pattern, columns, Some(planned), choice);
        if let Some(forced) = forced {
            let reads_csr = match forced.kernel {
                SpmmKernel::Block => columns != 1,
                kernel => matches!(kernel, SpmmKernel::Rows | SpmmKernel::Binned),
            };
            forced
                .kernel
                .require(reads_csr || !dtype.is_complex(), "it takes real values")?;
            return with(forced);
        } else if options.expected_runs < choose::RUNS_TO_REPAY {
            return Self::in_place(pattern, columns, dtype);
        }
        let (profile, invocations) = (pattern.profile()?, resident_invocations(pattern.device()));
        match with(choose::planned(profile, columns, dtype, invocations)) {
            // The profile is partly sampled, and a layout may still turn out not to fit.
            Err(Error::UnsupportedKernel { .. } | Error::TooLarge { .. }) => {
                with(choose::in_place(profile, columns, dtype))
            }
            method => method,
        }
    }

    fn new(
        pattern: &Pattern,
        columns: usize,
        planned: Option<Planned>,
        choice: Selected<SpmmKernel>,
    ) -> Result<Self> {
        let (profile, segment) = (pattern.profile()?, segment_length(pattern, columns));
        let (layout, listed) = RowLayout::new(pattern, columns, planned, choice)?;
        let schedule = listed.map_or(Ok(None), |listed| Schedule::new(pattern, listed, segment))?;
        let reads_csr = matches!(layout, RowLayout::Listed | RowLayout::Whole { .. });
        let narrows =
            planned.is_some() && columns == 1 && reads_csr && pattern.shape.1 <= 1 << u16::BITS;
        Ok(Self {
            choice,
            columns,
            layout,
            schedule,
            narrow_indices: narrows.then(|| narrow_indices(pattern)).transpose()?,
            profile: profile.clone(),
        })
    }

    /// Whether a run reads any values in CSR order, or the layout holds them all.
    pub(super) fn needs_csr(&self) -> bool {
        !matches!(self.layout, RowLayout::Sliced(_)) || self.schedule.is_some()
    }

    /// Gives the layout, if it has values of its own, those of `csr`.
    pub(super) fn fill(&self, work: &mut Work<'_>, csr: RawCsr<'_>, direction: Move) -> Result<()> {
        let sums = csr.values.dtype.accumulator();
        if csr.values.dtype != sums
            && matches!(self.layout, RowLayout::Sliced(_) | RowLayout::Dense(_))
        {
            let wide = OwnedCsr::allocate(csr.pattern, sums)?;
            let wide = wide.raw();
            return match direction {
                Move::Recover => {
                    self.fill(work, wide, direction)?;
                    work.map(csr.values, Function::Cast, &[wide.values])
                }
                _ => {
                    work.map(wide.values, Function::Cast, &[csr.values])?;
                    self.fill(work, wide, direction)
                }
            };
        }
        match &self.layout {
            RowLayout::Sliced(sliced) => sliced.move_values(work, csr, direction),
            RowLayout::Dense(values) => {
                let (pattern, (rows, columns)) = (csr.pattern, csr.pattern.shape);
                let entries = Entries {
                    target: work.zero(values)?,
                    source: csr.values.address(work)?,
                    words: pattern.addresses(work)?,
                    size: columns.next_multiple_of(4) as isize,
                    rows,
                    ..Entries::new(pattern.nnz(), csr.values.dtype)
                };
                entries.launch(work, Operation::Spread)
            }
            _ => Ok(()),
        }
    }
}

impl RowLayout {
    /// The layout for a kernel, and the rows that it leaves to a schedule.
    fn new(
        pattern: &Pattern,
        columns: usize,
        planned: Option<Planned>,
        choice: Selected<SpmmKernel>,
    ) -> Result<(Self, Option<Listed>)> {
        let (kernel, profile) = (choice.kernel, pattern.profile()?);
        let copying = || planned.ok_or_else(|| kernel.refusal("it needs a plan"));
        let longer = |height, entries: usize| {
            Some(Listed {
                height,
                fewest: entries + 1,
            })
        };
        let whole = |height, longest: usize| {
            (
                Self::Whole { longest, height },
                longer(height, longest * height),
            )
        };
        let grouped = |height: usize| {
            whole(
                height,
                (segment_length(pattern, columns) * height).min(LONGEST_CHAIN),
            )
        };
        Ok(match kernel {
            SpmmKernel::Binned => (
                Self::Listed,
                Some(Listed {
                    height: 1,
                    fewest: 0,
                }),
            ),
            SpmmKernel::Rows if columns == 1 => whole(1, 64 * mean_lanes(pattern)),
            SpmmKernel::Rows => grouped(1),
            SpmmKernel::Block if columns != 1 => grouped(profile.height),
            SpmmKernel::Dense => {
                let (rows, pitch) = (pattern.shape.0, pattern.shape.1.next_multiple_of(4));
                kernel.require(
                    profile.longest_row <= choose::LONGEST_DENSE_ROW,
                    "a row has more than 65,536 entries",
                )?;
                let slots = kernel.check_storage(rows.saturating_mul(pitch), pattern.nnz())?;
                (
                    Self::Dense(Block::array(
                        pattern.device(),
                        slots,
                        copying()?.dtype.size(),
                    )?),
                    None,
                )
            }
            _ if columns != 1 => return Err(kernel.refusal("it takes one dense column")),
            SpmmKernel::Segmented => (
                Self::Segmented(Segmented::new(pattern, planned.map(|plan| plan.dtype))?),
                None,
            ),
            SpmmKernel::Diagonal => (
                Self::Sliced(Sliced::diagonals(pattern, copying()?.dtype)?),
                None,
            ),
            SpmmKernel::Block | SpmmKernel::Ell => {
                let side = if kernel == SpmmKernel::Block {
                    profile.side
                } else {
                    1
                };
                let longest = choose::longest_in_slice(profile, side);
                let Planned { dtype, is_forced } = copying()?;
                let check = |slots: usize| {
                    let is_lean = choose::is_lean(slots, pattern.nnz());
                    kernel.require(
                        is_lean || is_forced,
                        "its layout would take too much memory",
                    )?;
                    kernel.check_storage(slots, pattern.nnz())
                };
                (
                    Self::Sliced(Sliced::blocks(pattern, dtype, [side, longest], check)?),
                    longer(side, longest),
                )
            }
        })
    }
}

fn narrow_indices(pattern: &Pattern) -> Result<DeviceBuffer<u16>> {
    let (narrow, mut work) = (
        DeviceBuffer::new(pattern.device(), pattern.nnz())?,
        pattern.device().work(),
    );
    let entries = Entries {
        target: work.address(narrow.block())?,
        words: [work.address(pattern.indices.block())?; 2],
        ..Entries::new(pattern.nnz().div_ceil(2), DType::F32)
    };
    entries.launch(&mut work, Operation::Narrow)?;
    work.queue().map(|()| narrow)
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (product, Selected { kernel, reason, .. }) =
            (if self.columns == 1 { "SpMV" } else { "SpMM" }, self.choice);
        write!(f, "{product} by the {} kernel: {reason}", kernel.name())?;
        if self.narrow_indices.is_some() {
            write!(f, "; 16-bit indices")?;
        }
        if let RowLayout::Segmented(Segmented {
            indices: Indices::Popular(popular),
            ..
        }) = &self.layout
        {
            let (count, percent) = (popular.columns.len(), 100.0 * popular.share);
            write!(
                f,
                "; {count} columns with {percent:.0}% of the entries are cached"
            )?;
        }
        if let Some(schedule) = self
            .schedule
            .as_ref()
            .filter(|lists| lists.partial_sums > 0)
        {
            let (rows, segments) = (schedule.long_rows.len(), schedule.partial_sums);
            write!(f, "; {rows} long rows in {segments} segments")?;
        }
        write!(f, "\n{}", self.profile)
    }
}
