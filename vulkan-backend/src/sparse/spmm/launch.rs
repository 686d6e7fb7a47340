//! One launch of each kernel, with the constants that suit its operands.

use std::sync::Arc;

use tilewise_core::{DType, Layout};

use super::method::ENTRIES_PER_LANE;
use super::segmented::{Indices, LANES, Segmented};
use super::sliced::Sliced;
use crate::dense::RawEpilogue;
use crate::runtime::{Block, Groups, Work};
use crate::shader::{self, Address, Arguments, Kernel, Shader};
use crate::sparse::INVOCATIONS;
use crate::sparse::entries::gather;
use crate::tensor::{Operand, RawView};
use crate::{DeviceBuffer, Error, GemmOptions, Result};

/// From this mean length, it pays to read a row's entries four at a time.
const LONG_ROW: usize = 32;
const VERY_LONG_ROW: usize = 256;

/// The arguments of `product.glsl`.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    /// That of the sums, or of their parts.
    pub(super) dtype: DType,
    pub(super) value_type: DType,
    pub(super) count: usize,
    pub(super) tasks: Address,
    pub(super) indices: Address,
    pub(super) values: Address,
    pub(super) extra: Address,
    pub(super) rows: Address,
    pub(super) b: Operand,
    pub(super) c: Operand,
    pub(super) bias: Option<Operand>,
    pub(super) factors: [f64; 2],
    pub(super) activation: usize,
    /// The columns and the rows of B.
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) longest: usize,
    pub(super) narrow: bool,
    pub(super) mean_row: usize,
}

/// The distance between rows of unfinished sums.
pub(super) fn partial_pitch(columns: usize) -> usize {
    if columns == 1 {
        1
    } else {
        columns.next_multiple_of(4)
    }
}

/// The workgroup size for a matrix-vector kernel of `total` invocations. A large workgroup keeps
/// neighbouring rows on one compute unit, whose cache then has their part of x. It is used only if
/// there are still enough workgroups to fill the device.
fn spmv_invocations(work: &Work<'_>, total: usize) -> usize {
    const LARGE: usize = 512;
    let device = work.device().info();
    let fills_device = total >= 4 * LARGE * device.compute_units();
    if fills_device && device.limits().invocations >= LARGE {
        LARGE
    } else {
        INVOCATIONS
    }
}

impl Launch {
    pub(super) fn spmv(&self, work: &mut Work<'_>, listed: bool, lanes: usize) -> Result<()> {
        let invocations = spmv_invocations(work, self.count * lanes);
        let kernel = self
            .kernel(&shader::SPARSE_SPMV, invocations, true)?
            .shuffling(work.device().limits().shuffles);
        let kernel = kernel.with([listed.into(), self.narrow.into(), lanes, ENTRIES_PER_LANE]);
        work.launch_beside(
            &kernel,
            self.count.div_ceil(invocations / lanes),
            self.arguments(),
        )
    }

    pub(super) fn spmm(
        &self,
        work: &mut Work<'_>,
        listed: bool,
        height: usize,
        repairs: bool,
    ) -> Result<()> {
        // Measured on an H100, for a strip of 64 columns. Short rows want more rows in flight, and
        // long or uneven ones more entries.
        let (lanes, quads, unroll) = match (listed, self.mean_row) {
            _ if height > 1 => (
                8,
                if height * self.dtype.size() <= 16 {
                    2
                } else {
                    1
                },
                4,
            ),
            (_, VERY_LONG_ROW..) => (16, 1, 64 / self.dtype.size()),
            (true, _) | (_, 12..) => (16, 1, 4),
            _ => (8, 2, 2),
        };
        let wanted = self.n.div_ceil(4).next_power_of_two();
        let lanes = usize::min(lanes, wanted);
        let quads = usize::min(quads, wanted / lanes);
        let unroll = if wanted < 16 {
            unroll.clamp(4, 8)
        } else {
            unroll
        };
        let long_rows = self.mean_row >= LONG_ROW
            && height == 1
            && !self.narrow
            && unroll % 4 == 0
            && !self.value_type.is_complex();
        let kernel = self
            .kernel(&shader::SPARSE_SPMM, INVOCATIONS, false)?
            .with([
                listed.into(),
                self.narrow.into(),
                lanes,
                unroll,
                quads,
                height,
                repairs.into(),
                long_rows.into(),
            ]);
        let groups = self.count.div_ceil(INVOCATIONS / lanes) * self.n.div_ceil(4 * lanes * quads);
        let loads = INVOCATIONS * 4 * quads * self.mean_row.min(self.longest);
        work.launch_beside(
            &kernel,
            Groups::heavy(groups, [loads, Groups::LOAD]),
            self.arguments(),
        )
    }

    pub(super) fn segmented(
        &self,
        work: &mut Work<'_>,
        segmented: &Segmented,
        nnz: usize,
    ) -> Result<()> {
        let (indices, popular) = match &segmented.indices {
            Indices::Plain => (self.indices, None),
            Indices::Narrow(indices) => (work.address(indices.block())?, None),
            Indices::Popular(popular) => (
                work.address(popular.indices.block())?,
                Some(&popular.columns),
            ),
        };
        let (stretches, cached) = (segmented.joins.len(), popular.map_or(0, DeviceBuffer::len));
        let scratch = work.scratch(cached + 2 * stretches, self.dtype.size())?;
        if let Some(columns) = popular {
            gather(
                work,
                self.b.dtype,
                [scratch, self.b.address],
                self.b.line,
                columns,
            )?;
        }
        let launch = Self {
            count: nnz,
            longest: segmented.stretch,
            tasks: work.address(segmented.marks.block())?,
            rows: segmented.rows_address(work)?,
            extra: scratch.offset(cached as isize, self.dtype.size()),
            indices,
            ..*self
        };
        let is_narrow = matches!(segmented.indices, Indices::Narrow(_));
        let kernel = self
            .kernel(&shader::SPARSE_SEGMENTED, segmented.invocations, true)?
            .shuffling(work.device().limits().shuffles)
            .with([segmented.rows.is_some().into(), is_narrow.into(), cached]);
        let teams = segmented.invocations / LANES;
        let groups = Groups::heavy(
            stretches.div_ceil(teams),
            [teams, segmented.stretch, Groups::LOAD],
        );
        work.launch(&kernel, groups, launch.arguments())?;
        launch.finish(work, &segmented.joins)?;
        match segmented.rows {
            // The empty rows still get their epilogue.
            Some(_) => Self {
                longest: 0,
                ..*self
            }
            .spmv(work, false, 1),
            None => Ok(()),
        }
    }

    pub(super) fn sliced(&self, work: &mut Work<'_>, sliced: &Sliced) -> Result<()> {
        let [tasks, rows, indices, values] = sliced.addresses(work)?;
        let (count, invocations) = (sliced.tasks, spmv_invocations(work, sliced.tasks));
        let launch = Self {
            count,
            tasks,
            rows,
            indices,
            values,
            ..*self
        };
        let unroll = match sliced.side {
            // Eight doubles in flight take registers that short rows need for more invocations.
            1 if self.dtype == DType::F64 && sliced.diagonals == 0 && sliced.width <= 8 => 4,
            1 => sliced.width.next_power_of_two().clamp(4, 8),
            _ => 2,
        };
        let kernel = launch
            .kernel(&shader::SPARSE_SLICED, invocations, true)?
            .with([
                sliced.side,
                sliced.diagonals,
                unroll,
                sliced.is_sorted.into(),
            ]);
        work.launch_beside(&kernel, count.div_ceil(invocations), launch.arguments())
    }

    /// Once everything before it has run, adds up the partial sums of the `rows`.
    pub(super) fn finish(&self, work: &mut Work<'_>, rows: &DeviceBuffer<[u32; 4]>) -> Result<()> {
        let launch = Self {
            count: rows.len(),
            tasks: work.address(rows.block())?,
            ..*self
        };
        let invocations = Error::check_count(
            "size of the long rows' results",
            rows.len() * self.n.div_ceil(4),
        )?;
        let kernel = self
            .kernel(&shader::SPARSE_FINISH, INVOCATIONS, false)?
            .with([(self.n == 1).into()]);
        work.launch(
            &kernel,
            invocations.div_ceil(INVOCATIONS),
            launch.arguments(),
        )
    }

    /// Multiplies the matrix with its zeros, and then has the sparse kernel finish the sums.
    pub(super) fn dense(
        &self,
        work: &mut Work<'_>,
        values: &Arc<Block>,
        b: RawView<'_>,
    ) -> Result<()> {
        let (m, pitch) = (self.count, partial_pitch(self.n));
        let block = Block::array(work.device(), m * pitch, self.dtype.size())?;
        let rows = |columns, pitch: usize| Layout::strided([m, columns], [pitch as isize, 1], 0);
        let a = RawView::new(
            values,
            rows(self.k, self.k.next_multiple_of(4))?,
            self.dtype,
        );
        let sums = RawView::new(&block, rows(self.n, pitch)?, self.dtype);
        work.gemm([sums, a, b], RawEpilogue::new(), GemmOptions::new())?;
        work.barrier();
        Self {
            extra: sums.origin(),
            ..*self
        }
        .spmm(work, false, 1, true)
    }

    /// `shader` with the constants that all these kernels have. One that `takes_vector` reads single
    /// elements of B.
    fn kernel(
        &self,
        shader: &'static Shader,
        invocations: usize,
        takes_vector: bool,
    ) -> Result<Kernel> {
        let b = if takes_vector {
            self.b.vector_access()
        } else {
            self.b.gather_access(self.k)
        }?;
        let bias = self.bias.map_or(Ok(0), |bias| bias.access(true))?;
        let reads_c = self.factors[1] != 0.0;
        let kernel = shader.kernel(invocations).summing(self.dtype);
        Ok(kernel.with([
            b,
            self.c.access(true)?,
            bias,
            reads_c.into(),
            self.bias.is_some().into(),
            self.activation,
            shader::type_code(self.value_type)?,
        ]))
    }

    fn arguments(&self) -> Arguments {
        let dense = [self.b, self.c, self.bias.unwrap_or(self.c)];
        Arguments::new()
            .counts([self.count])
            .addresses([self.tasks, self.indices, self.values])
            .addresses(dense.map(|operand| operand.address))
            .addresses([self.extra])
            .reals(self.dtype, self.factors)
            .strides(
                dense
                    .iter()
                    .flat_map(|operand| [operand.line, operand.depth]),
            )
            .counts([self.n, self.k, self.longest])
            .addresses([self.rows])
    }
}
