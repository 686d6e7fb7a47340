//! The operations of a solver's loop, on tensors of any shape and strides. Sums stay on the device,
//! where later operations take them as [`Coefficient`]s.

mod coefficient;
mod map;
mod reduce;

pub use coefficient::Coefficient;
use tilewise_core::DType;

use crate::runtime::Work;
use crate::shader::{Kernel, Shader};
use crate::tensor::{Operand, RawView, Walk};
use crate::{Error, Result};

const INVOCATIONS: usize = 128;
/// Quads that an invocation has in flight.
const UNROLL: usize = 4;

/// Two batches of matrices of one shape, which `pairs.glsl` walks together.
struct Pair {
    operands: [Operand; 2],
    batch: usize,
    /// Lines and depth.
    size: [usize; 2],
}

impl Pair {
    /// The pairs that make up two views of one shape: one, unless they have many unmergeable axes.
    fn cover(work: &mut Work<'_>, views: [RawView<'_>; 2]) -> Result<Vec<Self>> {
        for view in &views {
            work.device().type_code(view.dtype)?;
            view.address(work)?;
        }
        if views[0].layout.is_empty() {
            return Ok(Vec::new());
        }
        let mut walk = Walk::new(&views, views[0].layout.rank());
        let [lines, depth] = walk.take_matrix();
        let batch = walk.take_longest(usize::MAX);
        let size = [
            lines.size,
            Error::check_count("length of a row", depth.size)?,
        ];
        let operand =
            |view: usize| views[view].operand([batch, lines, depth].map(|axis| axis.strides[view]));
        let first = [operand(0)?, operand(1)?];
        let pair = |offsets: [isize; 2]| Self {
            operands: [0, 1].map(|view| first[view].advanced(offsets[view])),
            batch: batch.size,
            size,
        };
        Ok(walk.offsets().map(pair).collect())
    }

    /// The type that the kernel computes in.
    fn real(&self) -> DType {
        self.operands[0]
            .dtype
            .promote(self.operands[1].dtype)
            .accumulator()
    }

    fn kernel(&self, shader: &'static Shader, operation: usize) -> Result<Kernel> {
        let [y, x] = self.operands.map(|operand| operand.access(true));
        Ok(shader
            .kernel(INVOCATIONS)
            .summing(self.real())
            .with([y?, x?, operation, UNROLL]))
    }

    /// The workgroups that cover one matrix in a single turn.
    fn groups(&self) -> usize {
        (self.size[0] * self.size[1].div_ceil(4)).div_ceil(INVOCATIONS * UNROLL)
    }

    fn strides(&self) -> impl Iterator<Item = isize> {
        self.operands
            .into_iter()
            .flat_map(|operand| operand.strides())
    }
}
