//! Checking a product's operands, and launching the parts of its [`Method`].

use tilewise_core::Shape;

use super::launch::{Launch, partial_pitch};
use super::method::{MAX_LANES, Method, RowLayout, mean_lanes};
use crate::dense::{RawEpilogue, activation_code, check_epilogue};
use crate::runtime::Work;
use crate::shader::Address;
use crate::sparse::pattern::Pattern;
use crate::tensor::{RawView, check_stride};
use crate::{Error, Result};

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
    /// Queues `C = epilogue(A·B)`, given the views C and B, and the CSR values of A unless the layout
    /// holds them all.
    pub(crate) fn queue(
        &self,
        pattern: &Pattern,
        values: Option<RawView<'_>>,
        [c, b]: [RawView<'_>; 2],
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
        check_epilogue(&epilogue, c.dtype, [m, n])?;
        let (epilogue, mut work) = (
            epilogue.replacing_bias(bias.transpose()?),
            pattern.device().work(),
        );
        if c.dtype.is_complex() {
            let spare = &mut None;
            let b = work.parts_along_rows(b, spare)?;
            work.through_parts(c, epilogue, |work, c, epilogue| {
                self.launch(work, pattern, values, [c, b], epilogue)
            })?;
        } else {
            self.launch(&mut work, pattern, values, [c, b], epilogue)?;
        }
        work.queue()
    }

    /// Adds the product for real matrices C and B, and a bias of C's shape.
    fn launch(
        &self,
        work: &mut Work<'_>,
        pattern: &Pattern,
        values: Option<RawView<'_>>,
        [c, b]: [RawView<'_>; 2],
        epilogue: RawEpilogue<'_>,
    ) -> Result<()> {
        let ((m, k), n) = (
            pattern.shape,
            Error::check_count("size of a matrix", c.shape()[1])?,
        );
        check_stride(partial_pitch(n) as isize, c.dtype)?;
        let partial_sums = self.schedule.as_ref().map_or(0, |lists| lists.partial_sums);
        let [offsets, indices] = pattern.addresses(work)?;
        let launch = Launch {
            dtype: c.dtype,
            value_type: values.map_or(c.dtype, |values| values.dtype),
            count: m,
            tasks: offsets,
            indices: self
                .narrow_indices
                .as_ref()
                .map_or(Ok(indices), |narrow| work.address(narrow.block()))?,
            values: values.map_or(Ok(Address(0)), |values| values.address(work))?,
            extra: work.scratch(partial_sums * partial_pitch(n), c.dtype.size())?,
            rows: Address(0),
            b: work.by_rows(b)?,
            c: c.matrix(work)?,
            bias: epilogue.bias().map(|bias| bias.matrix(work)).transpose()?,
            factors: [epilogue.alpha().re, epilogue.beta().re],
            activation: activation_code(&epilogue)?,
            n,
            k,
            longest: pattern.nnz(),
            narrow: self.narrow_indices.is_some(),
            mean_row: pattern.mean_row(),
        };
        if !c.layout.is_empty() {
            work.barrier();
            self.launch_parts(work, pattern, launch, b)?;
        }
        Ok(())
    }

    /// The parts write different rows, so they run together. The longest segments start first.
    fn launch_parts(
        &self,
        work: &mut Work<'_>,
        pattern: &Pattern,
        launch: Launch,
        b: RawView<'_>,
    ) -> Result<()> {
        if let Some(schedule) = &self.schedule {
            let listed = Launch {
                count: schedule.segments.len(),
                tasks: work.address(schedule.segments.block())?,
                ..launch
            };
            match (self.columns, &self.layout) {
                (1, RowLayout::Listed) => listed.spmv(work, true, mean_lanes(pattern)),
                (1, _) => listed.spmv(work, true, MAX_LANES),
                _ => listed.spmm(work, true, 1, false),
            }?;
        }
        match &self.layout {
            RowLayout::Listed => {}
            &RowLayout::Whole { longest, height } => {
                let rows = Launch {
                    count: launch.count / height,
                    longest,
                    ..launch
                };
                match self.columns {
                    1 => rows.spmv(work, false, mean_lanes(pattern)),
                    _ => rows.spmm(work, false, height, false),
                }?;
            }
            RowLayout::Segmented(segmented) => launch.segmented(work, segmented, pattern.nnz())?,
            RowLayout::Sliced(sliced) => launch.sliced(work, sliced)?,
            RowLayout::Dense(values) => launch.dense(work, values, b)?,
        }
        self.schedule
            .as_ref()
            .map_or(Ok(()), |schedule| launch.finish(work, &schedule.long_rows))
    }
}
