//! A product of any two patterns, as one or more [`Direct`] ones.

use std::sync::Arc;

use tilewise_core::DType;

use super::bins::{BINS, Bounds};
use super::direct::{Direct, Listing};
use super::{SpgemmKernel, segments};
use crate::Result;
use crate::runtime::Work;
use crate::shader::Address;
use crate::sparse::pattern::Pattern;

pub(super) enum Multiplication {
    Direct(Box<Direct>),
    /// A team walks a row of A entry by entry, so very long rows are cut into rows of their own:
    /// `A = S·A'`, where S is all ones and adds the segments up, and `C = S·(A'·B)`.
    Segmented {
        segments: Box<Self>,
        sum: Box<Self>,
    },
}

impl Multiplication {
    pub(super) fn new(
        factors: [&Arc<Pattern>; 2],
        kernel: SpgemmKernel,
        listing: Listing,
    ) -> Result<Self> {
        match Direct::new(factors, kernel, listing)? {
            Some(direct) => Ok(Self::Direct(direct.into())),
            None => Self::segmented(factors, kernel, listing),
        }
    }

    fn segmented(
        [a, b]: [&Arc<Pattern>; 2],
        kernel: SpgemmKernel,
        listing: Listing,
    ) -> Result<Self> {
        let length = Bounds::of(a.device()).longest_row.min(2048);
        let [ones, segments] = segments::factor(a, length)?;
        let segments = Self::new([&segments.into(), b], kernel, Listing::InAdvance)?;
        let sum = Self::new([&ones.into(), segments.pattern()], kernel, listing)?;
        Ok(Self::Segmented {
            segments: segments.into(),
            sum: sum.into(),
        })
    }

    pub(super) fn pattern(&self) -> &Arc<Pattern> {
        match self {
            Self::Direct(direct) => &direct.patterns[2],
            Self::Segmented { sum, .. } => sum.pattern(),
        }
    }

    /// The tasks in each bin of the symbolic pass.
    pub(super) fn tasks(&self) -> [usize; BINS] {
        match self {
            Self::Direct(direct) => direct.by_products.counts,
            Self::Segmented { segments, .. } => segments.tasks(),
        }
    }

    /// Adds the numeric pass, given where the values of A, B and C are, and alpha and beta.
    pub(super) fn accumulate(
        &self,
        work: &mut Work<'_>,
        dtype: DType,
        [a, b, c]: [Address; 3],
        factors: [f64; 2],
    ) -> Result<()> {
        match self {
            Self::Direct(direct) => direct.accumulate(work, dtype, [a, b, c], factors),
            Self::Segmented { segments, sum } => {
                let (count, nnz) = (segments.pattern().shape.0, segments.pattern().nnz());
                let (ones, partial) = (
                    work.filled_scratch(count, dtype, 1.0)?,
                    work.scratch(nnz, dtype.size())?,
                );
                segments.accumulate(work, dtype, [a, b, partial], [1.0, 0.0])?;
                sum.accumulate(work, dtype, [ones, partial, c], factors)
            }
        }
    }
}
