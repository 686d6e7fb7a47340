//! What only products of `i8` have: zero points, requantisation, and the proof that nothing wraps.

use tilewise_core::{Channels, DType, Mnk, Requantization};

use super::epilogue::{RawEpilogue, zero_points};
use super::forms::{Form, Lines, Recipe, Workspace};
use super::problem::Problem;
use crate::runtime::Work;
use crate::shader::Address;
use crate::tensor::{Operand, RawView};
use crate::{Device, Error, Result};

/// The steps of `quantization.glsl` that a launch takes, and its table.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quantization {
    pub(super) steps: usize,
    pub(super) table: Address,
}

impl Quantization {
    /// For `problem`, which `is_transposed` if it has the factors of `epilogue` the other way round.
    pub(super) fn new(
        work: &mut Work<'_>,
        workspace: &mut Workspace<'_>,
        problem: &Problem,
        epilogue: &RawEpilogue<'_>,
        is_transposed: bool,
    ) -> Result<Self> {
        if !epilogue.is_quantized() {
            return Ok(Self::default());
        }
        let (mut zeros, lines) = (zero_points(epilogue), problem.lines());
        zeros.rotate_left(is_transposed.into());
        // One factor's zero point multiplies the sums of the other's lines.
        let wanted =
            [0, 1].map(|side| (lines[side], (zeros[1 - side] != 0).then_some(Recipe::Sums)));
        let sums = workspace.forms(work, wanted)?;
        let sums = sums.map(|form| form.as_ref().map_or(Address(0), Form::statistics));
        let strides =
            lines.map(|lines| usize::from(lines.matrices > 1) * lines.statistics_stride());

        let mut words: Vec<_> = sums.into_iter().flat_map(Address::words).collect();
        words.extend(strides.map(|stride| stride as u32));
        words.extend(zeros.map(i32::cast_unsigned));
        words.push(
            (zeros[0] * zeros[1])
                .cast_unsigned()
                .wrapping_mul(problem.size.k as u32),
        );
        if let Some(requantization) = epilogue.requantization() {
            words.extend(
                describe(requantization, is_transposed)?
                    .into_iter()
                    .map(i32::cast_unsigned),
            );
        }
        let steps = [
            zeros[0] != 0,
            zeros[1] != 0,
            epilogue.requantization().is_some(),
        ];
        Ok(Self {
            steps: (steps.iter()).rfold(0, |bits, &step| bits << 1 | usize::from(step)),
            table: work.table(&words)?,
        })
    }
}

/// The end of the shader's table, from the output's zero point on.
fn describe(requantization: Requantization<'_>, is_transposed: bool) -> Result<Vec<i32>> {
    let (mut strides, scales) = match &requantization.scales() {
        Channels::Uniform(scale) => ([0, 0], vec![*scale]),
        Channels::PerRow(scales) => ([1, 0], scales.to_vec()),
        Channels::PerColumn(scales) => ([0, 1], scales.to_vec()),
        other => return Err(Error::unknown_to_shaders(other)),
    };
    strides.rotate_left(is_transposed.into());
    let (least, most) = requantization.range().into_inner();
    let mut words = [requantization.zero_point(), least, most]
        .map(i32::from)
        .to_vec();
    words.extend(strides);
    words.extend(scales.into_iter().flat_map(|scale| {
        let (multiplier, shift, rounds_twice) = scale.parts(requantization.rounding());
        [multiplier, i32::from(shift) + 64 * i32::from(rounds_twice)]
    }));
    Ok(words)
}

impl Device {
    /// Whether a product of `i8` is sure to give the exact result, for the views C, A and B. The
    /// factors' type proves that for most. Whatever else counts is measured, which waits for the device.
    pub(crate) fn is_exact(
        &self,
        views: [RawView<'_>; 3],
        epilogue: RawEpilogue<'_>,
    ) -> Result<bool> {
        // Requantisation saturates by definition, so only what goes into it has to fit.
        let limit = match (epilogue.requantization(), views[0].dtype) {
            (None, DType::I8) => i8::MAX.into(),
            _ => f64::from(i32::MAX),
        };
        let zeros = zero_points(&epilogue).map(|zero| f64::from(zero.abs()));
        for problem in Problem::cover(&mut self.work(), views, epilogue)? {
            if problem.batch == 0 {
                continue;
            }
            let Mnk { m, n, k } = problem.size;
            let peak = |operand, size| self.peak(&problem, operand, size);
            let old = match problem.beta {
                0.0 => 0.0,
                beta if problem.c.dtype == DType::I8 && limit > 127.0 => 128.0 * beta.abs(),
                beta => peak(problem.c, [m, n])? * beta.abs(),
            };
            let addends = old + problem.bias.map_or(Ok(0.0), |bias| peak(bias, [m, n]))?;
            let fits = |a: f64, b: f64| {
                problem.alpha.abs() * k as f64 * (a + zeros[0]) * (b + zeros[1]) + addends <= limit
            };
            if !fits(128.0, 128.0) && !fits(peak(problem.a, [m, k])?, peak(problem.b, [n, k])?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The largest magnitude in an operand of `problem` that has this many lines and this depth.
    fn peak(&self, problem: &Problem, operand: Operand, [count, depth]: [usize; 2]) -> Result<f64> {
        let distinct = |size: usize, stride| if stride == 0 { size.min(1) } else { size };
        let lines = Lines {
            operand,
            matrices: distinct(problem.batch, operand.batch),
            count: distinct(count, operand.line),
            depth: distinct(depth, operand.depth),
        };
        let (mut work, wanted) = (
            self.work(),
            [(lines, Some(Recipe::Magnitudes)), (lines, None)],
        );
        let [form, _] = Workspace::default().forms(&mut work, wanted)?;
        self.recordings()
            .forbid("checking an integer product for overflow")?;
        work.queue()?;
        form.expect("it has a recipe")
            .largest_magnitude()
            .map(f64::from)
    }
}
