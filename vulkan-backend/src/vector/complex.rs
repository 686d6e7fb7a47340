//! Reductions of complex numbers, which `reduce.comp` takes as their parts, one after another.

use tilewise_core::{Layout, Reduction, c64};

use super::{Fold, Function};
use crate::Result;
use crate::runtime::Work;
use crate::tensor::{RawTensor, RawView, part_type};

/// The parts of complex numbers that lie without gaps, in `shape`.
fn parts<'a>(x: RawView<'a>, shape: &[usize]) -> Result<RawView<'a>> {
    let packed = Layout::packed(shape)?;
    let layout = Layout::strided(shape, packed.strides(), x.layout.offset().wrapping_mul(2))?;
    Ok(RawView::new(x.block, layout, part_type(x.dtype)))
}

impl Work<'_> {
    /// `x`, if it is stored as it is and without gaps, or else a copy that `spare` keeps alive.
    fn without_gaps<'a>(
        &mut self,
        x: RawView<'a>,
        spare: &'a mut Option<RawTensor>,
    ) -> Result<RawView<'a>> {
        if x.layout.is_contiguous() && !x.is_conjugated {
            return Ok(x);
        }
        let copy = spare
            .insert(RawTensor::packed(self.device(), &x.shape(), x.dtype)?)
            .view();
        self.copy(copy, x).map(|()| copy)
    }

    /// Adds the complex counterpart of a real `fold` over all elements.
    pub(super) fn complex_total(
        &mut self,
        result: RawView<'_>,
        fold: Fold,
        [x, y]: [RawView<'_>; 2],
    ) -> Result<()> {
        self.admit(&[x, y])?;
        let ([spare_x, spare_y], len) = (&mut [None, None], [2 * x.layout.len()]);
        let x = parts(self.without_gaps(x, spare_x)?, &len)?;
        let (fold, y) = match fold {
            Fold::Dot => (
                Fold::ComplexDot,
                parts(self.without_gaps(y, spare_y)?, &len)?,
            ),
            Fold::Sum => (Fold::ComplexSum, x),
            Fold::AbsSum => (Fold::ModulusSum, x),
            other => (other, x),
        };
        if let Fold::ModulusSum | Fold::Squares = fold {
            // These write the real part alone.
            self.map(result, Function::Fill(c64::ZERO), &[])?;
        }
        self.total(parts(result, &[2])?, fold, [x, y])
    }

    /// Adds the sums along an axis of `x`, which is not empty.
    pub(super) fn complex_sums(
        &mut self,
        out: RawView<'_>,
        x: RawView<'_>,
        axis: usize,
    ) -> Result<()> {
        let (shape, spare) = (x.shape(), &mut None);
        let [outer, inner] =
            [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product::<usize>());
        let x = parts(
            self.without_gaps(x, spare)?,
            &[outer, shape[axis], 2 * inner],
        )?;
        let sums = RawTensor::packed(self.device(), &out.shape(), out.dtype)?;
        self.reduce(
            parts(sums.view(), &[outer, 2 * inner])?,
            Reduction::Sum,
            x,
            1,
        )?;
        self.copy(out, sums.view())
    }
}
