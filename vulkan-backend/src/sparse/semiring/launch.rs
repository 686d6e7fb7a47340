//! The two launches of `semiring.comp`: one for the short walks, and one for the long ones.

use std::sync::Arc;

use tilewise_sparse::semiring::Semiring::{MaxPlus, MaxTimes, MinPlus, PlusTimes};

use super::{Factor, Found, Problem, code};
use crate::runtime::{Groups, Work};
use crate::shader::{self, Address, Arguments};
use crate::sparse::scan::read_words;
use crate::sparse::{INVOCATIONS, Pattern, check_turns, team_size};
use crate::tensor::RawView;
use crate::{DeviceBuffer, DeviceClass, Error, Result};

/// A walk is long if it would give each lane of a small team more entries than this.
const ENTRIES_PER_LANE: usize = 64;

/// From this many dense columns on, each invocation walks alone, so that neighbours read adjacent
/// elements of B. Only a walk of more than `LONGEST_LONE_WALK` entries is then long.
const MANY_COLUMNS: usize = 8;
const LONGEST_LONE_WALK: usize = 2048;

/// The shader's address for an array that is not needed.
const ABSENT: Address = Address(0);

/// The right factor, and where the sums go.
#[expect(clippy::large_enum_variant, reason = "there is one, on the stack")]
pub(super) enum Target<'a> {
    Dense {
        c: RawView<'a>,
        b: RawView<'a>,
    },
    Sparse {
        found: &'a Found<'a>,
        /// The transpose of B.
        columns: &'a Factor,
    },
}

/// The dot products at `count` positions of a result that has `width` columns.
pub(super) struct Dots<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) target: Target<'a>,
    /// The mask in which each position is to be looked up.
    pub(super) mask: Option<&'a Arc<Pattern>>,
    pub(super) count: usize,
    pub(super) width: usize,
}

impl<'a> Dots<'a> {
    /// The work that finishes them, which the caller may add to and must queue. If an integer could
    /// overflow, this waits to see whether one does.
    pub(super) fn launched(&self) -> Result<Work<'a>> {
        let rows = self.problem.a.pattern()?;
        let (device, mut work) = (rows.device(), rows.device().work());
        if device.info().class() == DeviceClass::Software {
            check_turns(device, self.turns_of_longest_walk()?)?;
        }
        let may_overflow = self.problem.dtype.is_integer()
            && matches!(
                self.problem.semiring,
                PlusTimes | MinPlus | MaxPlus | MaxTimes
            );
        if may_overflow {
            device
                .recordings()
                .forbid("a product of integers that may overflow")?;
        }
        let lanes = match self.target {
            Target::Dense { .. } if self.width >= MANY_COLUMNS => None,
            Target::Dense { .. } => Some(team_size(rows.mean_row())),
            Target::Sparse { found, columns } => {
                work.zero(found.flags.block())?;
                Some(team_size(
                    rows.mean_row().min(columns.pattern()?.mean_row()),
                ))
            }
        };
        let longest = lanes.map_or(LONGEST_LONE_WALK, |lanes| lanes * ENTRIES_PER_LANE);
        let long_rows = rows.nnz() / (longest + 1);
        let most_long = long_rows.saturating_mul(self.width).min(self.count);
        let notes = DeviceBuffer::new(device, most_long + 2)?;
        work.zero(notes.block())?;
        let short = Some((lanes.unwrap_or(1), longest));
        self.launch(&mut work, &notes, self.count, short)?;

        // A dense result does not wait to count the long walks, but launches for as many as there can be.
        let mut long = most_long;
        if most_long > 0 && matches!(self.target, Target::Sparse { .. }) {
            [long] = read_words(work, &notes, 0, 1)?;
            work = device.work();
        }
        self.launch(&mut work, &notes, long, None)?;
        if !may_overflow {
            return Ok(work);
        }
        match read_words(work, &notes, 1, 1)? {
            [0] => Ok(device.work()),
            _ => Err(Error::Overflow {
                dtype: self.problem.dtype,
            }),
        }
    }

    fn turns_of_longest_walk(&self) -> Result<usize> {
        let longest = |lines: &Factor| Ok::<_, Error>(lines.pattern()?.profile()?.longest_row);
        let row = longest(self.problem.a)?;
        let Target::Sparse { columns, .. } = self.target else {
            return Ok(row.div_ceil(INVOCATIONS));
        };
        let column = longest(columns)?;
        let searching = 2 + row.max(column).max(1).ilog2() as usize;
        Ok(row.min(column).div_ceil(INVOCATIONS) * searching)
    }

    /// Launches `tasks` teams. `short` has their lanes and their longest walk; without it, each is
    /// a workgroup that takes one of the long walks in the shader's `notes`.
    fn launch(
        &self,
        work: &mut Work<'_>,
        notes: &DeviceBuffer<u32>,
        tasks: usize,
        short: Option<(usize, usize)>,
    ) -> Result<()> {
        if tasks == 0 {
            return Ok(());
        }
        let (problem, none) = (self.problem, [ABSENT; 2]);
        let (b, positions, outputs, strides) = match self.target {
            Target::Dense { c, b } => {
                let (c, b) = (c.matrix(work)?, b.matrix(work)?);
                let strides = [b.line, b.depth, c.line, c.depth];
                (
                    [ABSENT, ABSENT, b.address, ABSENT],
                    none,
                    [c.address, ABSENT],
                    strides,
                )
            }
            Target::Sparse { found, columns } => {
                let positions = found.positions.map(|pattern| pattern.coordinates(work));
                let positions = positions.transpose()?.unwrap_or(none);
                let outputs = [
                    work.address(&found.sums)?,
                    work.address(found.flags.block())?,
                ];
                (lines(work, columns)?, positions, outputs, [0; 4])
            }
        };
        let mask = self.mask.map(|mask| mask.addresses(work)).transpose()?;
        let operands = [
            &lines(work, problem.a)?[..],
            &b,
            &mask.unwrap_or(none),
            &positions,
        ];
        let operands: Vec<_> = operands
            .concat()
            .into_iter()
            .flat_map(Address::words)
            .collect();

        let (lanes, longest) = short.unwrap_or((INVOCATIONS, i32::MAX as usize));
        let arguments = Arguments::new()
            .counts([self.count])
            .addresses([work.table(&operands)?])
            .addresses(outputs)
            .addresses([work.address(notes.block())?])
            .strides(strides)
            .counts([self.width, code(problem.semiring)?, lanes, longest])
            .counts(
                [
                    short.is_none(),
                    problem.is_complemented,
                    problem.is_transposed,
                ]
                .map(usize::from),
            );
        let (is_dense, b_is_pattern) = match self.target {
            Target::Dense { .. } => (true, false),
            Target::Sparse { columns, .. } => (false, columns.values.is_none()),
        };
        let has_pattern = b_is_pattern || problem.a.values.is_none();
        let kernel = shader::SPARSE_SEMIRING
            .kernel(INVOCATIONS)
            .summing(problem.dtype);
        let groups = tasks.div_ceil(INVOCATIONS / lanes);
        let groups = Groups::heavy(groups, [INVOCATIONS, ENTRIES_PER_LANE, Groups::LOAD]);
        work.launch(
            &kernel.with([is_dense, has_pattern].map(usize::from)),
            groups,
            arguments,
        )
    }
}

/// The shader's `Lines` for the rows of a factor.
fn lines(work: &mut Work<'_>, factor: &Factor) -> Result<[Address; 4]> {
    let [offsets, indices] = factor.pattern()?.addresses(work)?;
    let Some(values) = &factor.values else {
        return Ok([offsets, indices, ABSENT, ABSENT]);
    };
    let sources = match factor.is_transposed {
        true => work.address(factor.stored.transposition()?.sources.block())?,
        false => ABSENT,
    };
    Ok([offsets, indices, work.address(values)?, sources])
}
