//! A dense product, sampled at the positions of a pattern.

use std::fmt;
use std::sync::Arc;

use tilewise_core::{Layout, Scalar, Shape};

use tilewise_sparse::selection::{KernelSet, Selected};

use super::entries::{Entries, Operation};
use super::pattern::Pattern;
use super::planning::Refuse;
use super::{DeviceCsr, DeviceSparseOptions, INVOCATIONS};
use crate::dense::RawEpilogue;
use crate::runtime::{Block, Groups, Work};
use crate::shader::{self, Address, Arguments};
use crate::tensor::RawView;
use crate::{Device, Error, GemmOptions, Result, TensorViewExpand};

/// Above this share of positions, computing all of them is quicker.
const DENSE_FROM: f64 = 0.2;
/// Lanes that share an entry: 128 bytes of `f32`.
const MAX_LANES: usize = 8;
/// Entries that a team of lanes has in flight.
const RUN: usize = 4;
const MAX_UNROLLED_TURNS: usize = 8;
/// A longer k is cut into slices of this length, which bounds the work of an invocation.
const DEEPEST: usize = 1 << 17;
/// The length of k that the lanes sum before starting again from zero. Even a sum of 4·10⁷ terms,
/// which has 306 slices, then takes each term through fewer than 1,024 additions.
const BLOCK: usize = 512 * MAX_LANES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SddmmKernel {
    Dots,
    Dense,
}

impl KernelSet for SddmmKernel {
    const PRODUCT: &str = "SDDMM";
    const ALL: &[Self] = &[Self::Dots, Self::Dense];
    const NAMES: &[&str] = &["dots", "dense"];
}

/// A way to compute the entries of a dense product that one pattern picks.
pub struct DeviceSddmmPlan {
    pattern: Arc<Pattern>,
    choice: Selected<SddmmKernel>,
}

impl Device {
    /// Queues `C = alpha · A·B + beta · C` at the stored positions of C. With `beta = 0`, the old
    /// values are never read.
    ///
    /// # Errors
    /// If the shapes do not fit, an operand is on another device, or there is no room.
    pub fn sddmm<'a, 'b, T: Scalar>(
        &self,
        c: &mut DeviceCsr<T>,
        a: impl Into<TensorViewExpand<'a, T>>,
        b: impl Into<TensorViewExpand<'b, T>>,
        alpha: T,
        beta: T,
    ) -> Result<()> {
        if c.device() != self {
            return Err(Error::WrongDevice);
        }
        DeviceSddmmPlan::new(&c.pattern, DeviceSparseOptions::new())?.run(c, a, b, alpha, beta)
    }
}

impl DeviceSddmmPlan {
    pub(super) fn new(pattern: &Arc<Pattern>, options: DeviceSparseOptions<'_>) -> Result<Self> {
        let area = pattern
            .shape
            .0
            .saturating_mul(pattern.shape.1.next_multiple_of(4));
        let fits = SddmmKernel::Dense.check_storage(area, pattern.nnz());
        let choice =
            options
                .forced()?
                .unwrap_or(if pattern.density() >= DENSE_FROM && fits.is_ok() {
                    SddmmKernel::Dense.because("the pattern has a fifth or more of all positions")
                } else {
                    SddmmKernel::Dots.because("even runs of entries suit rows of any length")
                });
        if choice.kernel == SddmmKernel::Dense {
            fits?;
        }
        pattern.entry_rows()?;
        Ok(Self {
            pattern: pattern.clone(),
            choice,
        })
    }

    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.choice.kernel.name()
    }

    /// Why it was chosen.
    pub fn reason(&self) -> &'static str {
        self.choice.reason
    }

    /// As [`Device::sddmm`].
    ///
    /// # Errors
    /// As for [`Device::sddmm`], and unless `c` shares the pattern that the plan was made for.
    pub fn run<'a, 'b, T: Scalar>(
        &self,
        c: &mut DeviceCsr<T>,
        a: impl Into<TensorViewExpand<'a, T>>,
        b: impl Into<TensorViewExpand<'b, T>>,
        alpha: T,
        beta: T,
    ) -> Result<()> {
        c.raw().require_real()?;
        c.check_pattern(&self.pattern)?;
        let mut work = self.pattern.device().work();
        let values = c.values_address(&mut work)?;
        self.launch(
            &mut work,
            values,
            [a.into().raw(), b.into().raw()],
            [alpha.to_f64(), beta.to_f64()],
        )?;
        work.queue()
    }

    fn launch(
        &self,
        work: &mut Work<'_>,
        values: Address,
        [a, b]: [RawView<'_>; 2],
        factors: [f64; 2],
    ) -> Result<()> {
        let (&[m, k], &[depth, n]) = (&*a.shape(), &*b.shape()) else {
            return Err(tilewise_core::Error::Product {
                a: a.shape(),
                b: b.shape(),
            }
            .into());
        };
        if k != depth {
            return Err(tilewise_core::Error::Product {
                a: a.shape(),
                b: b.shape(),
            }
            .into());
        }
        Error::check_shape(Shape::matrix(m, n), self.pattern.dense_shape())?;
        let (dtype, nnz, coordinates) =
            (a.dtype, self.pattern.nnz(), self.pattern.coordinates(work)?);

        if self.choice.kernel == SddmmKernel::Dense {
            let pitch = n.next_multiple_of(4);
            let block = Block::array(work.device(), m * pitch, dtype.size())?;
            let all = RawView::new(
                &block,
                Layout::strided([m, n], [pitch as isize, 1], 0)?,
                dtype,
            );
            work.gemm([all, a, b], RawEpilogue::new(), GemmOptions::new())?;
            let sample = Entries {
                target: values,
                source: all.origin(),
                words: coordinates,
                factors,
                size: pitch as isize,
                ..Entries::new(nnz, dtype)
            };
            return sample.launch(work, Operation::Sample);
        }

        (0..k.max(1)).step_by(DEEPEST).try_for_each(|first| {
            let depth = DEEPEST.min(k - first);
            let slices = [
                RawView {
                    layout: a.layout.slice([0, first], [m, depth])?,
                    ..a
                },
                RawView {
                    layout: b.layout.slice([first, 0], [depth, n])?,
                    ..b
                },
            ];
            let beta = if first == 0 { factors[1] } else { 1.0 };
            self.launch_entries(work, coordinates, values, slices, [factors[0], beta])
        })
    }

    fn launch_entries(
        &self,
        work: &mut Work<'_>,
        coordinates: [Address; 2],
        values: Address,
        [a, b]: [RawView<'_>; 2],
        factors: [f64; 2],
    ) -> Result<()> {
        let (dtype, nnz) = (a.dtype, self.pattern.nnz());
        let ((m, n), k) = (self.pattern.shape, a.shape()[1]);
        let (left, right) = (
            work.by_rows(a)?,
            work.by_rows(RawView {
                layout: b.layout.transposed(),
                ..b
            })?,
        );
        let lanes = k.div_ceil(4).next_power_of_two().min(MAX_LANES);
        let is_whole = left.is_wide(true) && right.is_wide(true) && k % (4 * lanes) == 0;
        let turns = Some(k / (4 * lanes))
            .filter(|&turns| is_whole && turns <= MAX_UNROLLED_TURNS)
            .unwrap_or(0);
        let kernel = shader::SPARSE_SDDMM
            .kernel(INVOCATIONS)
            .summing(dtype)
            .with([
                left.gather_access(m)?,
                right.gather_access(n)?,
                lanes,
                RUN,
                turns,
                if k > BLOCK { BLOCK } else { 0 },
            ]);
        let arguments = Arguments::new()
            .counts([nnz])
            .addresses([
                coordinates[0],
                coordinates[1],
                values,
                left.address,
                right.address,
            ])
            .reals(dtype, factors)
            .strides(left.strides().into_iter().chain(right.strides()))
            .counts([k, m.saturating_sub(1)]);
        let entries = INVOCATIONS / lanes * RUN;
        work.launch(
            &kernel,
            Groups::heavy(nnz.div_ceil(entries), [entries, k, Groups::LOAD]),
            arguments,
        )
    }
}

impl fmt::Display for DeviceSddmmPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.choice.fmt(f)
    }
}

impl fmt::Debug for DeviceSddmmPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
