//! Products over a semiring or under a mask. Every position of the result is a dot product.
//!
//! A sparse result is computed at a list of positions, and then compacted to those that have a term.
//! The kernels differ in that list: `dots` takes the mask's entries, or else every position, and
//! `symbolic` takes the pattern of the ordinary product. For a vector, they pull and push.

mod launch;

use std::sync::Arc;

use tilewise_core::DType;
use tilewise_sparse::selection::{KernelSet, Selected};
use tilewise_sparse::semiring::Semiring;

use self::launch::{Dots, Target};
use super::pattern::Pattern;
use super::planning::Refuse;
use super::scan::{read_words, scan};
use super::{DeviceSparseOptions, DeviceSpgemmPlan, INVOCATIONS, OwnedCsr, RawCsr};
use crate::runtime::Block;
use crate::shader::{self, Address, Arguments};
use crate::tensor::RawView;
use crate::{DeviceBuffer, Error, Result};

/// Trying this many positions is taken to cost no more than the waits of a symbolic product.
const FEW_POSITIONS: usize = 1 << 20;

/// Finding the pattern is taken to cost this many positions for each term.
const POSITIONS_PER_TERM: usize = 8;

/// Which positions of a sparse result are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SemiringKernel {
    Dots,
    Symbolic,
}

impl KernelSet for SemiringKernel {
    const PRODUCT: &str = "SpGEMM over a semiring";
    const ALL: &[Self] = &[Self::Dots, Self::Symbolic];
    const NAMES: &[&str] = &["dots", "symbolic"];
}

/// The only kernel for a dense result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RowsKernel;

impl KernelSet for RowsKernel {
    const PRODUCT: &str = "SpMM over a semiring";
    const ALL: &[Self] = &[Self];
    const NAMES: &[&str] = &["rows"];
}

/// A sparse matrix or its transpose. No value is moved to transpose it.
#[derive(Clone)]
pub(crate) struct Factor {
    stored: Arc<Pattern>,
    /// Without them, each entry counts as one.
    values: Option<Arc<Block>>,
    is_transposed: bool,
}

impl Factor {
    pub(crate) fn matrix(stored: RawCsr<'_>, is_transposed: bool) -> Self {
        Self {
            values: Some(stored.values.block.clone()),
            ..Self::ones(stored.pattern.clone(), is_transposed)
        }
    }

    pub(crate) fn ones(stored: Arc<Pattern>, is_transposed: bool) -> Self {
        Self {
            stored,
            values: None,
            is_transposed,
        }
    }

    fn transposed(&self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            ..self.clone()
        }
    }

    /// Its pattern by rows.
    fn pattern(&self) -> Result<&Arc<Pattern>> {
        self.stored.transposed_if(self.is_transposed)
    }
}

/// All of a product but its right factor. The shapes have been checked to fit one another, and the
/// values of both factors are of `dtype`, which is `f32`, `f64` or `i32`.
pub(crate) struct Problem<'a> {
    pub(crate) a: &'a Factor,
    pub(crate) dtype: DType,
    pub(crate) semiring: Semiring,
    pub(crate) mask: Option<&'a Arc<Pattern>>,
    pub(crate) is_complemented: bool,
    /// Whether this is the `Cᵀ = Bᵀ·Aᵀ` of the caller's product, so that `a` gives each term's second factor.
    pub(crate) is_transposed: bool,
    pub(crate) options: DeviceSparseOptions<'a>,
}

impl Problem<'_> {
    /// Queues the product with the dense matrix `b` into `c`.
    pub(crate) fn times_dense(
        &self,
        c: RawView<'_>,
        b: RawView<'_>,
    ) -> Result<Selected<RowsKernel>> {
        let automatic = RowsKernel.because("the other factor is dense");
        let choice = self.options.forced()?.unwrap_or(automatic);
        let dots = Dots {
            problem: self,
            target: Target::Dense { c, b },
            mask: self.mask,
            count: Error::check_count("number of results", c.layout.len())?,
            width: c.shape()[1],
        };
        dots.launched()?.queue().map(|()| choice)
    }

    /// The product with a sparse `b`. It waits for the result's size.
    pub(crate) fn times_sparse(&self, b: &Factor) -> Result<(OwnedCsr, Selected<SemiringKernel>)> {
        let (rows, columns) = (self.a.pattern()?, &b.transposed());
        let (device, shape) = (rows.device(), (rows.shape.0, columns.pattern()?.shape.0));
        device
            .recordings()
            .forbid("a product with a sparse result")?;
        let wanted = self.mask.filter(|_| !self.is_complemented);

        let area = shape.0.saturating_mul(shape.1);
        let mean_row_of_b = b.stored.nnz().div_ceil(rows.shape.1.max(1));
        let terms = rows.nnz().saturating_mul(mean_row_of_b);
        let automatic = match wanted {
            Some(_) => SemiringKernel::Dots.because("the mask lists the positions"),
            None if area <= terms.saturating_mul(POSITIONS_PER_TERM).max(FEW_POSITIONS) => {
                SemiringKernel::Dots
                    .because("trying every position costs less than finding the pattern")
            }
            None => SemiringKernel::Symbolic.because("few of the positions can have a term"),
        };
        let choice = self.options.forced()?.unwrap_or(automatic);
        let (positions, mask) = match (choice.kernel, wanted) {
            (SemiringKernel::Dots, Some(wanted)) => (Some(wanted.clone()), None),
            (SemiringKernel::Dots, None) => (None, self.mask),
            (SemiringKernel::Symbolic, _) => {
                let options = DeviceSparseOptions::new();
                let plan = DeviceSpgemmPlan::lasting([rows, b.pattern()?], options)?;
                (Some(plan.pattern().clone()), self.mask)
            }
        };
        let count = match &positions {
            Some(positions) => positions.nnz(),
            None => choice.kernel.check_storage(area, terms)?,
        };

        let found = Found {
            positions: positions.as_deref(),
            sums: Block::array(device, count, self.dtype.size())?,
            flags: DeviceBuffer::new(device, count + 1)?,
        };
        let dots = Dots {
            problem: self,
            target: Target::Sparse {
                found: &found,
                columns,
            },
            mask,
            count,
            width: shape.1,
        };
        let mut work = dots.launched()?;
        let flags = work.address(found.flags.block())?;
        scan(&mut work, flags, count + 1)?;
        let [nnz] = read_words(work, &found.flags, count, 1)?;
        Ok((found.compacted(shape, nnz, self.dtype)?, choice))
    }
}

/// What the dot products of a sparse result have found.
struct Found<'a> {
    /// The positions that were tried, or `None` for all.
    positions: Option<&'a Pattern>,
    sums: Arc<Block>,
    /// One for each position that has a term, and a spare word at the end.
    flags: DeviceBuffer<u32>,
}

impl Found<'_> {
    /// The matrix of the `nnz` positions that have a term, once the flags have been scanned.
    fn compacted(&self, shape: (usize, usize), nnz: usize, dtype: DType) -> Result<OwnedCsr> {
        let (device, count) = (self.flags.device(), self.flags.len() - 1);
        let pattern = Arc::new(Pattern::new(
            shape,
            DeviceBuffer::new(device, shape.0 + 1)?,
            DeviceBuffer::new(device, nnz)?.into(),
        ));
        let (c, mut work) = (OwnedCsr::allocate(&pattern, dtype)?, device.work());
        let old = self.positions.map(|old| old.addresses(&mut work));
        let arguments = Arguments::new()
            .counts([count, shape.0, shape.1])
            .addresses([work.address(self.flags.block())?, work.address(&self.sums)?])
            .addresses(old.transpose()?.unwrap_or([Address(0); 2]))
            .addresses(c.raw().addresses(&mut work)?)
            .counts([self.positions.is_some().into()]);
        let kernel = shader::SPARSE_COMPACT.kernel(INVOCATIONS).summing(dtype);
        let groups = count.max(shape.0 + 1).div_ceil(INVOCATIONS);
        work.launch(&kernel, groups, arguments)?;
        work.queue().map(|()| c)
    }
}

/// The number by which `semiring.glsl` knows a semiring.
fn code(semiring: Semiring) -> Result<usize> {
    use Semiring::{MaxMin, MaxPlus, MaxTimes, MinPlus, MinSecond, OrAnd, PlusPair, PlusTimes};
    let known = [
        PlusTimes, PlusPair, MinPlus, MaxPlus, MaxTimes, MaxMin, MinSecond, OrAnd,
    ];
    let code = known.iter().position(|&known| known == semiring);
    code.ok_or_else(|| SemiringKernel::Dots.refusal("shaders do not know this semiring"))
}
