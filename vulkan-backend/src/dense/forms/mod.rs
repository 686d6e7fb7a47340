//! What is derived from a factor before it is multiplied: a word for each line, and packed planes.

mod format;
mod kept;
mod passes;

use std::sync::Arc;

pub(super) use format::{Encoding, Format, Order, UNIT};
pub(crate) use kept::Kept;

use super::problem::Problem;
use crate::runtime::{Block, Work};
use crate::shader::Address;
use crate::tensor::Operand;
use crate::{Device, Error, Result};

/// A factor, as a batch of lines that run along k.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lines {
    pub(super) operand: Operand,
    pub(super) matrices: usize,
    pub(super) count: usize,
    pub(super) depth: usize,
}

impl Lines {
    /// The words from one matrix's statistics to the next one's.
    pub(super) fn statistics_stride(&self) -> usize {
        self.count.next_multiple_of(4)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Recipe {
    /// The sum of each line of integers.
    Sums,
    /// The largest magnitude in each line.
    Magnitudes,
    /// Packed planes, and the magnitudes if the encoding scales by them.
    Packed(Format),
}

/// What a recipe makes of a factor.
#[derive(Clone, Debug)]
pub(super) struct Form {
    lines: Lines,
    recipe: Recipe,
    statistics: Option<Arc<Block>>,
    /// Whether the statistics are those of another form, which has been made.
    is_measured: bool,
    planes: Option<Arc<Block>>,
}

impl Form {
    /// Room for a form. It takes the memory of an `old` one where that is enough.
    fn allocate(device: &Device, lines: Lines, recipe: Recipe, old: Option<&Self>) -> Result<Self> {
        let room = |count: usize, size: usize, old: Option<&Arc<Block>>| match old {
            Some(old) if old.buffer().size() >= count as u64 * size as u64 => Ok(old.clone()),
            _ => Block::array(device, count, size),
        };
        let (has_statistics, units) = match recipe {
            Recipe::Packed(format) => (
                format.encoding != Encoding::Same,
                Some(format.units(&lines)?),
            ),
            _ => (true, None),
        };
        let words = lines.matrices.saturating_mul(lines.statistics_stride());
        let statistics = has_statistics.then(|| {
            let words = Error::check_count("number of rows or columns", words)?;
            room(words, 4, old.and_then(|old| old.statistics.as_ref()))
        });
        let planes = units.map(|units| room(units, UNIT, old.and_then(|old| old.planes.as_ref())));
        Ok(Self {
            lines,
            recipe,
            statistics: statistics.transpose()?,
            is_measured: false,
            planes: planes.transpose()?,
        })
    }

    fn is(&self, lines: Lines, recipe: Recipe) -> bool {
        (self.lines, self.recipe) == (lines, recipe)
    }

    fn blocks(&self) -> impl Iterator<Item = &Arc<Block>> {
        self.statistics.iter().chain(&self.planes)
    }

    /// Where the word for each line is, or null if there are none.
    pub(super) fn statistics(&self) -> Address {
        self.statistics
            .as_ref()
            .map_or(Address(0), |block| block.address())
    }

    /// The first packed plane. Its strides are in units: for each matrix, panel and step.
    pub(super) fn packed(&self) -> Operand {
        let (Recipe::Packed(format), Some(planes)) = (self.recipe, &self.planes) else {
            unreachable!("only a packed form is asked for its planes");
        };
        let [matrix, panel, step, _] = format.strides(&self.lines);
        let matrix = if self.lines.operand.batch == 0 {
            0
        } else {
            matrix
        };
        let dtype = format.encoding.packed_type(self.lines.operand.dtype);
        let mut packed = Operand::rows(planes.address(), dtype, [matrix, panel]);
        packed.depth = step as isize;
        packed
    }

    /// The largest of the magnitudes of integers, which it waits for.
    pub(super) fn largest_magnitude(&self) -> Result<u32> {
        let words = self.lines.matrices * self.lines.statistics_stride();
        let block = self.statistics.clone().expect("magnitudes are statistics");
        let all = crate::DeviceBuffer::<u32>::from_block(block, words).to_vec()?;
        Ok(all.into_iter().max().unwrap_or(0))
    }
}

/// The memory that the parts of one product use in turn, so that it does not grow with their number.
#[derive(Default)]
pub(super) struct Workspace<'a> {
    /// The forms of a prepared factor.
    kept: Option<&'a mut Kept>,
    /// The packed forms of the last part's A and B.
    latest: [Option<Form>; 2],
    scratch: Option<Arc<Block>>,
}

impl<'a> Workspace<'a> {
    pub(super) fn new(kept: Option<&'a mut Kept>) -> Self {
        Self {
            kept,
            ..Self::default()
        }
    }

    /// `problem`, told which factors have their forms made only once.
    pub(super) fn marking_kept(&self, problem: Problem) -> Problem {
        let is_kept = |factor: Operand| self.kept.as_ref().is_some_and(|kept| kept.holds(&factor));
        Problem {
            is_kept: [problem.a, problem.b].map(is_kept),
            ..problem
        }
    }

    /// The wanted forms of A and of B, which are ready for the next launch.
    pub(super) fn forms(
        &mut self,
        work: &mut Work<'_>,
        wanted: [(Lines, Option<Recipe>); 2],
    ) -> Result<[Option<Form>; 2]> {
        let (mut forms, mut new) = ([None, None], Vec::new());
        for (side, (lines, recipe)) in wanted.into_iter().enumerate() {
            let Some(recipe) = recipe else { continue };
            let (device, latest) = (work.device(), &mut self.latest[side]);
            let kept = self.kept.as_mut().filter(|kept| kept.holds(&lines.operand));
            let form = match (kept, &*latest) {
                (Some(kept), _)
                    if lines.operand.format.is_none() || recipe == Recipe::Magnitudes =>
                {
                    kept.form(lines, recipe)?
                }
                (_, Some(latest)) if latest.is(lines, recipe) => latest.clone(),
                (kept, _) => {
                    // Statistics alone are read by the last part, so they must outlast the others.
                    let is_passing = matches!(recipe, Recipe::Packed(_));
                    let old = latest.as_ref().filter(|_| is_passing);
                    let mut form = Form::allocate(device, lines, recipe, old)?;
                    // The planes of quantised weights would be several times their size, and are not kept.
                    if let Some(kept) = kept {
                        form.statistics = kept.form(lines, Recipe::Magnitudes)?.statistics;
                        form.is_measured = true;
                    }
                    if is_passing {
                        *latest = Some(form.clone());
                    }
                    new.push(form.clone());
                    form
                }
            };
            form.blocks()
                .try_for_each(|block| work.address(block).map(drop))?;
            forms[side] = Some(form);
        }
        passes::make(work, &new)?;
        Ok(forms)
    }

    /// At least `bytes`, which the next call may give out again.
    pub(super) fn scratch(&mut self, work: &mut Work<'_>, bytes: usize) -> Result<Address> {
        let old = self
            .scratch
            .take()
            .filter(|old| old.buffer().size() >= bytes as u64);
        let block = old.map_or_else(|| Block::array(work.device(), bytes, 1), Ok)?;
        work.address(self.scratch.insert(block))
    }
}
