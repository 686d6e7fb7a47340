//! What the product kernels share on the host: `product.glsl`'s constants and arguments, and the
//! adding up of slices.

use tilewise_core::{DType, Mnk};

use super::problem::Problem;
use super::{GemmKernel, GemmPlan, matvec, packed, tiled};
use crate::runtime::{Groups, Work};
use crate::shader::{self, Address, Arguments, Kernel, Shader};
use crate::tensor::Operand;
use crate::{Error, Result};

const FINISH_INVOCATIONS: usize = 128;
/// How many times as long most GPUs take in `f64`.
const DOUBLE_COST: usize = 16;

/// A problem, with k cut into slices that each have their own output.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) problem: Problem,
    slices: usize,
    slice_depth: usize,
    pub(super) magnitudes: Address,
    pub(super) is_careful: bool,
}

pub(super) fn product(work: &mut Work<'_>, problem: &Problem, plan: &GemmPlan) -> Result<()> {
    let problem = if plan.transposes {
        problem.transposed()
    } else {
        *problem
    };
    let (Mnk { m, n, k }, real) = (problem.size, problem.real());
    let whole = Launch {
        problem,
        slices: 1,
        slice_depth: plan.slice_depth,
        magnitudes: Address(0),
        is_careful: plan.is_careful,
    };
    let multiply = |work: &mut Work<'_>, launch: Launch| match plan.kernel() {
        GemmKernel::Tiled => {
            work.barrier();
            tiled::launch(work, &launch, &plan.tiling(), false)
        }
        GemmKernel::MatrixVector => matvec::launch(work, &launch, &plan.tiling()),
        GemmKernel::MatrixCores => packed::launch(work, launch, plan),
    };
    if problem.batch == 0 {
        return Ok(());
    } else if k > 0 && plan.slices() == 1 {
        return multiply(work, whole);
    }

    let (slices, row) = (k.div_ceil(plan.slice_depth), n.next_multiple_of(4));
    let matrices = problem.batch.saturating_mul(slices);
    Error::check_count(
        "size in bytes of the partial sums",
        (m * row).saturating_mul(matrices * real.size()),
    )?;
    let sums = Operand::rows(
        work.scratch(matrices * m * row, real.size())?,
        real,
        [m * row, row],
    );
    if slices > 0 {
        let plain = Problem {
            c: sums,
            bias: None,
            alpha: 1.0,
            beta: 0.0,
            activation: 0,
            ..problem
        };
        multiply(
            work,
            Launch {
                problem: plain,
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
    let kernel = finish.kernel(&shader::DENSE_FINISH, FINISH_INVOCATIONS, [0, 0])?;
    work.launch(
        &kernel,
        problem.batch * (m * row / 4).div_ceil(FINISH_INVOCATIONS),
        finish.arguments(),
    )
}

impl Launch {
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
        Arguments::new()
            .counts([self.slice_depth])
            .addresses(operands.map(|operand| operand.address))
            .addresses([self.magnitudes])
            .reals(self.problem.real(), [alpha, beta])
            .strides(operands.iter().flat_map(Operand::strides))
            .counts([size.m, size.n, size.k, self.slices])
    }

    /// The workgroups that cover the output with `block`s.
    pub(super) fn groups(&self, block: Mnk) -> Groups {
        let Problem { size, batch, .. } = self.problem;
        let blocks = size.m.div_ceil(block.m) * size.n.div_ceil(block.n);
        let cost = if self.problem.real() == DType::F64 {
            DOUBLE_COST
        } else {
            1
        };
        Groups::heavy(
            blocks.saturating_mul(batch * self.slices),
            [block.m, block.n.max(Groups::LOAD), self.slice_depth, cost],
        )
    }
}
