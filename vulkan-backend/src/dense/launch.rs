//! What the product kernels share on the host: `product.glsl`'s constants and arguments, and the
//! adding up of slices and of rounds of them.

use tilewise_core::{DType, Mnk};

use super::cores::{Scheme, fused};
use super::forms::Workspace;
use super::integer::Quantization;
use super::problem::Problem;
use super::{GemmKernel, GemmPlan, RawEpilogue, matvec, tiled, weights};
use crate::runtime::{Groups, Work};
use crate::shader::{self, Address, Arguments, Kernel, Shader};
use crate::tensor::{Operand, check_stride};
use crate::{DeviceInfo, Error, Precision, Result};

const FINISH_INVOCATIONS: usize = 128;
/// With up to this many slices, one invocation adds up each quad of results. With more,
/// `FINISH_LANES` invocations share the quad.
const FEW_SLICES: usize = 64;
const FINISH_LANES: usize = 16;

/// A problem, with k cut into slices that each have their own output.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) problem: Problem,
    pub(super) slices: usize,
    pub(super) slice_depth: usize,
    /// The magnitudes of A's rows and of B's columns, or else one table.
    pub(super) extras: [Address; 2],
    pub(super) is_careful: bool,
}

pub(super) fn product(
    work: &mut Work<'_>,
    workspace: &mut Workspace<'_>,
    problem: &Problem,
    epilogue: &RawEpilogue<'_>,
    plan: &GemmPlan,
) -> Result<()> {
    let mut problem = if plan.transposes {
        problem.transposed()
    } else {
        *problem
    };
    if problem.batch == 0 {
        return Ok(());
    }
    problem.quantization = Quantization::new(work, workspace, &problem, epilogue, plan.transposes)?;
    let partial_sums = match plan.slices_at_once {
        1 => Operand::rows(Address(0), problem.real(), [0, 0]),
        slices => scratch_outputs(work, &problem, slices)?,
    };
    let (k, depth) = (problem.size.k, plan.slices_at_once * plan.slice_depth);
    if k <= depth {
        return round(work, workspace, problem, plan, partial_sums);
    }

    // The rounds add up in C, unless its type is too narrow to hold their sums.
    let is_in_place = problem.c.dtype == problem.real();
    let totals = if is_in_place {
        problem.c
    } else {
        scratch_outputs(work, &problem, 1)?
    };
    for start in (0..k).step_by(depth) {
        let mut part = problem.depth_range(start, depth.min(k - start));
        let is_last = start + depth >= k;
        if start > 0 {
            (part.beta, part.bias) = (1.0, None);
        } else if !is_in_place {
            part.beta = 0.0;
        }
        if !is_last {
            (part.c, part.activation) = (totals, 0);
            // The zero points' terms are for the whole of k, and so are added once.
            part.quantization = Quantization::default();
        } else if !is_in_place {
            (part.beta, part.bias) = (problem.beta, Some(totals));
        }
        round(work, workspace, part, plan, partial_sums)?;
    }
    Ok(())
}

/// Room for `count` matrices of sums for each of the problem's outputs.
fn scratch_outputs(work: &mut Work<'_>, problem: &Problem, count: usize) -> Result<Operand> {
    let (Mnk { m, n, .. }, real) = (problem.size, problem.real());
    let (row, matrices) = (n.next_multiple_of(4), problem.batch.saturating_mul(count));
    let (sums, matrix_stride) = (
        matrices.saturating_mul(m * row),
        if matrices > 1 { m * row } else { 0 },
    );
    check_stride(matrix_stride as isize, real)?;
    if count > 1 {
        // `finish.comp` finds them by 32-bit offsets.
        Error::check_count(
            "size in bytes of the partial sums",
            sums.saturating_mul(real.size()),
        )?;
    }
    let address = work.scratch(sums, real.size())?;
    Ok(Operand::rows(address, real, [matrix_stride, row]))
}

/// Multiplies all the slices of `problem` at once. If there are several, they write to `sums`, and
/// a second launch adds those up.
fn round(
    work: &mut Work<'_>,
    workspace: &mut Workspace<'_>,
    problem: Problem,
    plan: &GemmPlan,
    sums: Operand,
) -> Result<()> {
    let (Mnk { m, n, k }, tiling) = (problem.size, &plan.tiling());
    let whole = Launch {
        slice_depth: plan.slice_depth,
        is_careful: plan.is_careful,
        ..Launch::whole(problem)
    };
    let mut multiply = |work: &mut Work<'_>, launch: Launch| match plan.kernel() {
        GemmKernel::Tiled => tiled::launch(work, workspace, launch, tiling),
        GemmKernel::MatrixVector if weights::takes(&problem) => {
            weights::launch(work, &launch, tiling)
        }
        GemmKernel::MatrixVector => matvec::launch(work, &launch, tiling),
        GemmKernel::MatrixCores if plan.precision() == Precision::Int8 => {
            fused::launch(work, &launch, tiling)
        }
        GemmKernel::MatrixCores => {
            let scheme = Scheme::of(work.device().info(), problem.dtype(), plan.precision());
            scheme
                .expect("the plan was made with it")
                .launch(work, workspace, launch, tiling)
        }
    };
    let slices = k.div_ceil(plan.slice_depth);
    if slices == 1 {
        return multiply(work, whole);
    }
    if slices > 0 {
        multiply(
            work,
            Launch {
                problem: problem.plain(sums),
                slices,
                ..whole
            },
        )?;
    }
    let finish = Launch {
        problem: Problem {
            a: sums,
            size: Mnk::new(m, n, slices),
            ..problem
        },
        ..whole
    };
    let lanes = if slices > FEW_SLICES { FINISH_LANES } else { 1 };
    let kernel = finish.kernel(&shader::DENSE_FINISH, FINISH_INVOCATIONS, [0, 0])?;
    work.launch(
        &kernel.with([lanes]),
        problem.batch * (m * n.div_ceil(4)).div_ceil(FINISH_INVOCATIONS / lanes),
        finish.arguments(),
    )
}

impl Launch {
    /// All of k in one slice.
    pub(super) fn whole(problem: Problem) -> Self {
        let launch = Self {
            problem,
            slices: 1,
            slice_depth: problem.size.k,
            extras: [Address(0); 2],
            is_careful: false,
        };
        launch.with_table(problem.quantization.table)
    }

    pub(super) fn with_table(self, table: Address) -> Self {
        Self {
            extras: [table, Address(0)],
            ..self
        }
    }

    /// `shader` with the constants that all product kernels have, given how it reads A and B.
    pub(super) fn kernel(
        &self,
        shader: &'static Shader,
        invocations: usize,
        [a, b]: [usize; 2],
    ) -> Result<Kernel> {
        let Problem {
            c,
            bias,
            beta,
            activation,
            ..
        } = self.problem;
        let bias_access = bias.map_or(Ok(0), |bias| bias.access(true))?;
        let kernel = shader.kernel(invocations).summing(self.problem.real());
        Ok(kernel.with([
            a,
            b,
            c.access(true)?,
            bias_access,
            (beta != 0.0).into(),
            bias.is_some().into(),
            activation,
            self.problem.quantization.steps,
        ]))
    }

    pub(super) fn arguments(&self) -> Arguments {
        let Problem {
            a,
            b,
            c,
            bias,
            alpha,
            beta,
            size,
            ..
        } = self.problem;
        let operands = [a, b, c, bias.unwrap_or(c)];
        let extras = if self.problem.real() == DType::F64 {
            1
        } else {
            2
        };
        Arguments::new()
            .counts([self.slice_depth])
            .addresses(operands.map(|operand| operand.address))
            .reals(self.problem.real(), [alpha, beta])
            .strides(operands.iter().flat_map(Operand::strides))
            .counts([size.m, size.n, size.k, self.slices])
            .addresses(self.extras.into_iter().take(extras))
    }

    /// The workgroups that cover the output with `block`s.
    pub(super) fn groups(&self, device: &DeviceInfo, block: Mnk) -> Groups {
        let depth = match self.problem.a.dtype {
            DType::F64 => self.slice_depth * device.double_cost(),
            DType::I8 => self.slice_depth.div_ceil(2),
            _ => self.slice_depth,
        };
        Groups::heavy(
            self.problem.blocks(block).saturating_mul(self.slices),
            [block.m, block.n.max(Groups::LOAD), depth],
        )
    }
}
