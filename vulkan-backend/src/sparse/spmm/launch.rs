//! Queueing a [`Method`]'s kernels.

use tilewise_core::{DType, Layout, Shape};

use super::method::{DevicePadded, Method, WholeRows, mean_lanes};
use super::schedule::ENTRIES_PER_LANE;
use crate::dense::{RawEpilogue, activation_code};
use crate::runtime::{Block, Groups, Work};
use crate::shader::{self, Address, Arguments, Kernel, Shader};
use crate::sparse::INVOCATIONS;
use crate::sparse::pattern::Pattern;
use crate::tensor::{Operand, RawView, check_stride};
use crate::{Error, GemmOptions, Result};

/// From this mean length, it pays to read a row's entries four at a time.
const LONG_ROW: usize = 32;
const VERY_LONG_ROW: usize = 256;

/// The arguments of `product.glsl`.
#[derive(Clone, Copy)]
struct Launch {
    dtype: DType,
    count: usize,
    tasks: Address,
    indices: Address,
    values: Address,
    extra: Address,
    b: Operand,
    c: Operand,
    bias: Option<Operand>,
    factors: [f64; 2],
    activation: usize,
    /// The columns and the rows of B.
    n: usize,
    k: usize,
    longest: usize,
    narrow: bool,
    mean_row: usize,
}

/// A vector as a matrix of one column.
fn as_matrix(view: RawView<'_>) -> Result<RawView<'_>> {
    let layout = if view.layout.rank() == 1 {
        view.layout.reshaped([view.shape()[0], 1])?
    } else {
        view.layout
    };
    Ok(RawView { layout, ..view })
}

impl Method {
    /// Adds `C = epilogue(A·B)`, given C, the CSR values of A, and B.
    pub(in crate::sparse) fn run(
        &self,
        work: &mut Work<'_>,
        pattern: &Pattern,
        [c, values, b]: [RawView<'_>; 3],
        epilogue: RawEpilogue<'_>,
    ) -> Result<()> {
        let ((m, k), n) = (
            pattern.shape,
            Error::check_count("size of a matrix", self.columns)?,
        );
        let expected = match *b.shape() {
            [rows] if rows == k => Shape::new([m])?,
            [rows, columns] if rows == k => Shape::matrix(m, columns),
            _ => {
                return Err(tilewise_core::Error::Product {
                    a: pattern.dense_shape(),
                    b: b.shape(),
                }
                .into());
            }
        };
        Error::check_shape(expected, c.shape())?;
        let bias = epilogue.bias().map(|bias| {
            as_matrix(RawView {
                layout: bias.layout.broadcast(expected)?,
                ..bias
            })
        });
        let (c, b) = (as_matrix(c)?, as_matrix(b)?);
        Error::check_shape(Shape::matrix(k, n), b.shape())?;
        check_stride(partial_pitch(n) as isize, values.dtype)?;

        let [offsets, indices] = pattern.addresses(work)?;
        let launch = Launch {
            dtype: values.dtype,
            count: m,
            tasks: offsets,
            indices: self
                .narrow_indices
                .as_ref()
                .map_or(Ok(indices), |narrow| work.address(narrow.block()))?,
            values: values.address(work)?,
            extra: work.scratch(
                self.schedule.partial_sums * partial_pitch(n),
                values.dtype.size(),
            )?,
            b: work.by_rows(b)?,
            c: c.matrix(work)?,
            bias: bias.map(|bias| bias?.matrix(work)).transpose()?,
            factors: [epilogue.alpha(), epilogue.beta()],
            activation: activation_code(&epilogue)?,
            n,
            k,
            longest: pattern.nnz(),
            narrow: self.narrow_indices.is_some(),
            mean_row: pattern.nnz() / m.max(1),
        };
        if c.layout.is_empty() {
            return Ok(());
        }
        work.barrier();
        self.launch_parts(work, pattern, launch, b)
    }

    /// The parts write different rows, so they run together. The longest segments start first.
    fn launch_parts(
        &self,
        work: &mut Work<'_>,
        pattern: &Pattern,
        launch: Launch,
        b: RawView<'_>,
    ) -> Result<()> {
        let segments = work.address(self.schedule.segments.block())?;
        for (range, lanes) in &self.schedule.bins {
            let bin = Launch {
                count: range.len(),
                tasks: segments.offset(range.start as isize, 16),
                ..launch
            };
            if launch.n == 1 {
                bin.spmv(work, true, *lanes)
            } else {
                bin.spmm(work, true, 1, false)
            }?;
        }
        if let Some(WholeRows { longest, height }) = self.whole_rows {
            let rows = Launch {
                count: launch.count / height,
                longest,
                ..launch
            };
            if launch.n == 1 {
                rows.spmv(work, false, mean_lanes(pattern))
            } else {
                rows.spmm(work, false, height, false)
            }?;
        }
        match &self.padded {
            Some(padded) if self.choice.kernel == super::SpmmKernel::Dense => {
                launch.dense(work, padded, b)?;
            }
            Some(padded) => launch.sliced(work, padded)?,
            None => {}
        }
        let long_rows = &self.schedule.long_rows;
        let finish = Launch {
            count: long_rows.len(),
            tasks: work.address(long_rows.block())?,
            ..launch
        };
        let invocations = Error::check_count(
            "size of the long rows' results",
            finish.count * launch.n.div_ceil(4),
        )?;
        work.launch(
            &finish.kernel(&shader::SPARSE_FINISH, INVOCATIONS, false)?,
            invocations.div_ceil(INVOCATIONS),
            finish.arguments(),
        )
    }
}

/// The distance between rows of unfinished sums.
fn partial_pitch(columns: usize) -> usize {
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
    fn spmv(&self, work: &mut Work<'_>, listed: bool, lanes: usize) -> Result<()> {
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

    fn spmm(&self, work: &mut Work<'_>, listed: bool, height: usize, repairs: bool) -> Result<()> {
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
        let long_rows = self.mean_row >= LONG_ROW && height == 1 && !self.narrow && unroll % 4 == 0;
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

    fn sliced(&self, work: &mut Work<'_>, padded: &DevicePadded) -> Result<()> {
        let (shape, invocations) = (padded.shape, spmv_invocations(work, padded.shape.tasks));
        let launch = Self {
            count: shape.tasks,
            tasks: work.address(padded.slices.block())?,
            indices: work.address(padded.indices.block())?,
            values: work.address(&padded.values)?,
            extra: work.address(padded.places.block())?,
            ..*self
        };
        let unroll = if shape.side > 1 {
            2
        } else {
            shape.width.next_power_of_two().clamp(4, 8)
        };
        let kernel = launch
            .kernel(&shader::SPARSE_SLICED, invocations, true)?
            .with([shape.side, shape.diagonals, shape.window, unroll]);
        work.launch_beside(
            &kernel,
            shape.tasks.div_ceil(invocations),
            launch.arguments(),
        )
    }

    /// Multiplies the matrix with its zeros, and then has the sparse kernel finish the sums.
    fn dense(&self, work: &mut Work<'_>, padded: &DevicePadded, b: RawView<'_>) -> Result<()> {
        let (m, pitch) = (self.count, partial_pitch(self.n));
        let block = Block::array(work.device(), m * pitch, self.dtype.size())?;
        let rows = |columns, pitch: usize| Layout::strided([m, columns], [pitch as isize, 1], 0);
        let a = RawView::new(
            &padded.values,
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
    }
}
