//! Complex products, as one real product that any kernel can compute at its own rate.

use tilewise_core::{Layout, Map, c64};

use super::GemmPlan;
use super::epilogue::RawEpilogue;
use super::problem::{align, as_matrices};
use crate::Result;
use crate::runtime::Work;
use crate::tensor::{RawTensor, RawView};
use crate::vector::{Factor, Function};

/// Adds a real product of the views C, A and B.
pub(super) type Multiply<'m> =
    dyn FnMut(&mut Work<'_>, [RawView<'_>; 3], RawEpilogue<'_>) -> Result<GemmPlan> + 'm;

/// A product of batches of matrices, whose bias has the shape of C.
#[derive(Clone, Copy)]
struct Complex<'a> {
    c: RawView<'a>,
    a: RawView<'a>,
    b: RawView<'a>,
    epilogue: RawEpilogue<'a>,
}

/// Adds the product of the complex views C, A and B, in whichever way copies least.
pub(super) fn product(
    work: &mut Work<'_>,
    [c, a, b]: [RawView<'_>; 3],
    epilogue: RawEpilogue<'_>,
    multiply: &mut Multiply<'_>,
) -> Result<GemmPlan> {
    let [c_layout, a_layout, b_layout] = align([c.layout, a.layout, b.layout])?;
    let bias = epilogue.bias().map(|bias| {
        let ranks = [a.layout.rank(), b.layout.rank()];
        as_matrices(bias.layout.broadcast(c.shape())?, ranks).map(|layout| bias.with_layout(layout))
    });
    let product = Complex {
        c: c.with_layout(c_layout),
        a: a.with_layout(without_repeats(a_layout)?),
        b: b.with_layout(without_repeats(b_layout)?),
        epilogue: epilogue.replacing_bias(bias.transpose()?),
    };
    let costs = [product, product.transposed()].map(|product| product.cost_of_expanding());
    if product.cost_by_parts() < costs[0].min(costs[1]) {
        product.by_parts(work, multiply)
    } else if costs[0] <= costs[1] {
        product.expanding(work, multiply)
    } else {
        product.transposed().expanding(work, multiply)
    }
}

/// A batch in which each broadcast axis has shrunk to one matrix.
fn without_repeats(layout: Layout) -> Result<Layout> {
    let is_repeated = |&axis: &usize| layout.strides()[axis] == 0 && layout.shape()[axis] > 1;
    let mut repeated = (0..layout.rank() - 2).filter(is_repeated);
    Ok(repeated.try_fold(layout, |layout, axis| layout.sliced(axis, 0..1))?)
}

/// The elements that a copy of `view` reads and writes, if it is `needed`.
fn copying(view: RawView<'_>, needed: bool) -> f64 {
    if needed {
        2.0 * view.layout.len() as f64
    } else {
        0.0
    }
}

/// i, or −i for a left factor that is conjugated.
fn imaginary_unit(a: RawView<'_>) -> c64 {
    if a.is_conjugated { -c64::I } else { c64::I }
}

impl Complex<'_> {
    fn transposed(self) -> Self {
        Self {
            c: self.c.transposed(),
            a: self.b.transposed(),
            b: self.a.transposed(),
            epilogue: self
                .epilogue
                .replacing_bias(self.epilogue.bias().map(RawView::transposed)),
        }
    }

    fn cost_of_expanding(&self) -> f64 {
        copying(self.a, self.a.parts().is_none())
            + 2.0 * copying(self.b, true)
            + copying(self.c, real_epilogue(self.c, self.epilogue).is_none())
    }

    /// The 1m method. The parts of A and of C lie along their rows, and each row of B is followed by
    /// i times itself, since (x + iy)·b = x·b + y·(i·b).
    fn expanding(self, work: &mut Work<'_>, multiply: &mut Multiply<'_>) -> Result<GemmPlan> {
        let (expanded, spare) = (with_rows_doubled(work, self.b)?, &mut None);
        let [even, odd] = alternate_rows(expanded.view())?;
        work.copy(even, self.b)?;
        work.map(
            odd,
            Function::Scale(&Factor::new(imaginary_unit(self.a))),
            &[self.b],
        )?;
        let a = work.parts_along_rows(
            RawView {
                is_conjugated: false,
                ..self.a
            },
            spare,
        )?;
        work.through_parts(self.c, self.epilogue, |work, c, epilogue| {
            multiply(work, [c, a, parts_of(&expanded)], epilogue)
        })
    }

    fn cost_by_parts(&self) -> f64 {
        copying(self.a, self.a.transposed().parts().is_none())
            + copying(self.b, self.b.parts().is_none() || self.b.is_conjugated)
            + 3.0 * copying(self.c, true)
    }

    /// The parts of A make rows of their own, so each row of C comes as two: x·B and y·B, of which it
    /// is the first plus i times the second.
    fn by_parts(self, work: &mut Work<'_>, multiply: &mut Multiply<'_>) -> Result<GemmPlan> {
        let (sums, [spare_a, spare_b]) = (with_rows_doubled(work, self.c)?, &mut [None, None]);
        let stored = RawView {
            is_conjugated: false,
            ..self.a
        };
        let a = work
            .parts_along_rows(stored.transposed(), spare_a)?
            .transposed();
        let b = work.parts_along_rows(self.b, spare_b)?;
        let plan = multiply(work, [parts_of(&sums), a, b], RawEpilogue::new())?;

        let rows = alternate_rows(sums.view())?;
        let join = Function::Linear([c64::ONE, imaginary_unit(self.a)]);
        if self.epilogue.is_linear()
            && [self.epilogue.alpha(), self.epilogue.beta()] == [c64::ONE, c64::ZERO]
        {
            return work.map(self.c, join, &rows).map(|()| plan);
        }
        work.map(rows[0], join, &rows)?;
        work.apply(self.epilogue, self.c, rows[0]).map(|()| plan)
    }
}

/// Room for matrices like those of `view`, with twice the rows.
fn with_rows_doubled(work: &Work<'_>, view: RawView<'_>) -> Result<RawTensor> {
    let mut shape = view.shape().to_vec();
    shape[view.layout.rank() - 2] *= 2;
    RawTensor::padded(work.device(), &shape, view.dtype)
}

/// The even rows and the odd ones.
fn alternate_rows(view: RawView<'_>) -> Result<[RawView<'_>; 2]> {
    let axis = view.layout.rank() - 2;
    let rows = view.shape()[axis];
    let from = |first: usize| {
        view.layout
            .sliced(axis, first.min(rows)..rows)?
            .stepped(axis, 2)
    };
    Ok([view.with_layout(from(0)?), view.with_layout(from(1)?)])
}

fn parts_of(tensor: &RawTensor) -> RawView<'_> {
    tensor
        .view()
        .parts()
        .expect("a row of a new tensor has no gaps")
}

/// The parts of `c`, and an epilogue that does to them what `epilogue` does to `c`, if there are such.
fn real_epilogue<'a>(
    c: RawView<'a>,
    epilogue: RawEpilogue<'a>,
) -> Option<(RawView<'a>, RawEpilogue<'a>)> {
    let bias = match epilogue.bias() {
        Some(bias) => Some(bias.parts().filter(|_| !bias.is_conjugated)?),
        None => None,
    };
    let is_real = epilogue.alpha().im == 0.0 && epilogue.beta().im == 0.0;
    Some((
        c.parts().filter(|_| is_real)?,
        epilogue.replacing_bias(bias),
    ))
}

impl Work<'_> {
    /// The parts of complex matrices, in a copy that `spare` keeps alive if their rows have gaps or are
    /// conjugated.
    pub(crate) fn parts_along_rows<'a>(
        &mut self,
        view: RawView<'a>,
        spare: &'a mut Option<RawTensor>,
    ) -> Result<RawView<'a>> {
        match view.parts().filter(|_| !view.is_conjugated) {
            Some(parts) => Ok(parts),
            None => Ok(parts_of(spare.insert(self.padded_copy(view)?))),
        }
    }

    /// Applies a complex `epilogue`, whose bias has the shape of `c`, to sums whose parts `multiply`
    /// writes with a real one.
    pub(crate) fn through_parts<R>(
        &mut self,
        c: RawView<'_>,
        epilogue: RawEpilogue<'_>,
        multiply: impl FnOnce(&mut Self, RawView<'_>, RawEpilogue<'_>) -> Result<R>,
    ) -> Result<R> {
        if let Some((parts, epilogue)) = real_epilogue(c, epilogue) {
            return multiply(self, parts, epilogue);
        }
        let sums = RawTensor::padded(self.device(), &c.shape(), c.dtype)?;
        let result = multiply(self, parts_of(&sums), RawEpilogue::new())?;
        self.apply(epilogue, c, sums.view()).map(|()| result)
    }

    fn apply(
        &mut self,
        epilogue: RawEpilogue<'_>,
        c: RawView<'_>,
        sums: RawView<'_>,
    ) -> Result<()> {
        self.axpby(
            c,
            sums,
            [epilogue.alpha(), epilogue.beta()].map(Factor::new),
        )?;
        let add = |bias| self.map(c, Function::Map(Map::Add), &[c, bias]);
        epilogue.bias().map_or(Ok(()), add)
    }
}
