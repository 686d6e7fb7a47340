//! Element-wise functions and reductions, on tensors of any shape and strides. Sums stay on the
//! device, where later operations take them as [`Coefficient`]s.

mod coefficient;
mod complex;
mod map;
mod normalize;
mod reduce;

pub use coefficient::Coefficient;
pub(crate) use coefficient::Factor;
pub(crate) use map::Function;
pub(crate) use reduce::Fold;
use tilewise_core::DType;

use crate::device::Kernels;
use crate::runtime::Work;
use crate::shader::{Kernel, Shader};
use crate::tensor::{Operand, RawView, Walk};
use crate::{Error, Result};

const INVOCATIONS: usize = 128;
/// Quads that an invocation has in flight.
const UNROLL: usize = 4;

/// `N` batches of matrices of one shape, which `quads.glsl` walks together.
#[derive(Clone, Copy)]
struct Matrices<const N: usize> {
    operands: [Operand; N],
    batch: usize,
    lines: usize,
    depth: usize,
}

impl<const N: usize> Matrices<N> {
    /// The batches that make up views of one shape: one, unless they have many unmergeable axes.
    fn cover(work: &mut Work<'_>, views: [RawView<'_>; N]) -> Result<Vec<Self>> {
        work.admit(&views)?;
        if views[0].layout.is_empty() {
            return Ok(Vec::new());
        }
        let mut walk = Walk::new(&views, views[0].layout.rank());
        let [lines, depth] = walk.take_matrix();
        let batch = walk.take_longest(usize::MAX);
        Error::check_count("length of a row", depth.size)?;
        let operands = Operand::walking(&views, [batch, lines, depth])?;
        let matrices = |offsets: [isize; N]| Self {
            operands: std::array::from_fn(|view| operands[view].advanced(offsets[view])),
            batch: batch.size,
            lines: lines.size,
            depth: depth.size,
        };
        Ok(walk.offsets().map(matrices).collect())
    }

    /// The type that a kernel computes in.
    fn real(&self) -> DType {
        let dtypes = self.operands.iter().map(|operand| operand.dtype);
        dtypes.fold(DType::F32, DType::promote)
    }

    /// `shader` with the constants of `quads.glsl`.
    fn kernel(&self, shader: &'static Shader, operation: usize) -> Kernel {
        let kernel = shader.kernel(INVOCATIONS).summing(self.real());
        kernel.with([operation, UNROLL])
    }

    /// The quads in one matrix.
    fn quads(&self) -> usize {
        self.lines * self.depth.div_ceil(4)
    }
}

impl Work<'_> {
    /// Keeps the views for this work, if they are on its device and of types that it computes with.
    fn admit(&mut self, views: &[RawView<'_>]) -> Result<()> {
        views.iter().try_for_each(|view| {
            self.device().require(Kernels::Float, view.dtype)?;
            view.address(self).map(drop)
        })
    }
}
