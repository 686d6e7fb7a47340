//! Products with a dense result.

use tilewise_core::{Channels, DType, Element, Epilogue, Scalar, TensorViewMut};

use super::bound::{Bound, Effort};
use super::extremes::magnitude;
use super::{Exact, Factor, Matrix, Memo, Result, chunks, largest};
use crate::SparseIndex;
use crate::lanes::is_plain;

/// How a product was computed in the course of checking it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Computed {
    pub(crate) method: &'static str,
    pub(crate) reason: &'static str,
}

const IN_ONE_PASS: Computed = Computed {
    method: "checked-matvec",
    reason: "one pass over the matrix both multiplies it and shows that no sum overflows",
};

const IN_CHUNKS: Computed = Computed {
    method: "chunked-sums",
    reason: "the sums are long enough to overflow, so parts of them are added in wider integers",
};

const WIDELY: Computed = Computed {
    method: "wide-sums",
    reason: "the operands are large enough to overflow, so each sum is taken in wider integers",
};

/// A limit on the magnitude of a product's sums, given the bounds of its factors.
fn largest_sum<A: Scalar>([a, b]: [Bound; 2], epilogue: &Epilogue<'_, A>) -> u128 {
    let [zero_a, zero_b] = epilogue.zero_points();
    a.centred(zero_a).times(b.centred(zero_b))
}

/// Whether the types alone show that a dense product of this `depth` is exact.
#[inline(always)]
pub(crate) fn cannot_overflow<T: Element, O: Element<Acc = T::Acc>>(
    depth: usize,
    epilogue: &Epilogue<'_, T::Acc>,
) -> bool {
    match T::DTYPE {
        DType::I8 => is_plain::<O>(epilogue) && depth <= chunks::deepest([0i32; 2]),
        dtype => !dtype.is_integer(),
    }
}

impl Exact<'_> {
    /// Checks that `c = epilogue(a·b)` is exact, for shapes that fit. `None` means that any kernel
    /// will give the exact result. Otherwise the check has already written the result to `c`.
    ///
    /// If the caller `insists` on a kernel, the check computes the product itself only where that
    /// kernel could be wrong.
    #[inline(always)]
    pub(crate) fn product<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
        self,
        c: TensorViewMut<'_, O>,
        factors: [Factor<'_, T, I>; 2],
        epilogue: &Epilogue<'_, T::Acc>,
        insists: bool,
    ) -> Result<Option<Computed>> {
        if const { T::DTYPE.is_integer() } {
            self.integer_product(c, factors, epilogue, insists)
        } else {
            Ok(None)
        }
    }

    fn integer_product<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
        self,
        mut c: TensorViewMut<'_, O>,
        factors: [Factor<'_, T, I>; 2],
        epilogue: &Epilogue<'_, T::Acc>,
        insists: bool,
    ) -> Result<Option<Computed>> {
        let shape = c.shape();
        epilogue.check(shape[shape.rank() - 2], shape[shape.rank() - 1])?;
        if shape.contains(&0) {
            return Ok(None);
        }
        let holds = self.room(&c, epilogue);
        let sums = |bounds| largest_sum(bounds, epilogue);
        let fits = |bounds| holds(sums(bounds));

        // Each step costs more than the last, and is taken only if those before it prove nothing.
        // Only `i8` is so much narrower than its sums that its type can prove anything.
        let is_narrow = const { size_of::<T>() < size_of::<T::Acc>() };
        let mut bounds = [factors[0].type_bound(0), factors[1].type_bound(1)];
        if is_narrow && fits(bounds) {
            return Ok(None);
        }
        let deep = match factors.map(|factor| factor.matrix) {
            [Matrix::Dense(a), Matrix::Dense(b)] if is_narrow => Some([a, b]).filter(|_| {
                a.shape()[a.shape().rank() - 1] > chunks::deepest(epilogue.zero_points())
            }),
            _ => None,
        };
        // Measuring two such operands would take longer than multiplying them, unless a plan
        // remembers one.
        if let Some(views) = deep
            && !insists
            && factors.iter().all(|factor| factor.memo.is_none())
        {
            return self
                .product_in_chunks(&mut c, views, epilogue)
                .map(|()| Some(IN_CHUNKS));
        }
        let cheap = usize::from(factors[1].cost() < factors[0].cost());
        let dear = 1 - cheap;
        let is_free = !insists && factors.iter().all(|factor| factor.memo.is_none());
        let pass = match is_free {
            true => self.matvec(&factors, dear, epilogue)?,
            false => None,
        };
        let measured = pass.as_ref().and_then(|pass| pass.bound);
        if let Some(pass) = pass {
            let is_exact = match measured {
                Some(bound) => {
                    bounds[dear] = bound;
                    bounds[cheap] = factors[cheap].bound(cheap, Effort::Peak, self)?;
                    fits(bounds)
                }
                // The sums fit their type, so only the epilogue can overflow.
                None => is_plain::<O>(epilogue) || holds(self.peak(&pass.sums)),
            };
            if is_exact {
                pass.write(c, epilogue, self)?;
                return Ok(Some(IN_ONE_PASS));
            }
        }
        if measured.is_none() {
            bounds[cheap] = factors[cheap].bound(cheap, Effort::Peak, self)?;
            if is_narrow && fits(bounds) {
                return Ok(None);
            }
            bounds[dear] = factors[dear].bound(dear, Effort::Peak, self)?;
        }
        // A sparse factor goes first: its line sums are the more likely to be far below the bound
        // that its largest magnitude gives.
        let is_sparse = |side: usize| matches!(factors[side].matrix, Matrix::Sparse(_));
        let first = if is_sparse(dear) { dear } else { cheap };
        for side in [first, 1 - first] {
            if fits(bounds) {
                return Ok(None);
            }
            bounds[side] = factors[side].bound(side, Effort::Lines, self)?;
        }
        if fits(bounds) {
            return Ok(None);
        }
        if let Some(views) = deep {
            return self
                .product_in_chunks(&mut c, views, epilogue)
                .map(|()| Some(IN_CHUNKS));
        }
        let matrices = factors.map(|factor| factor.matrix);
        self.wide_product(&mut c, matrices, epilogue, sums(bounds))?;
        Ok(Some(WIDELY))
    }

    /// Whether what is `known` of the left factor proves, without reading it, that any kernel gives the
    /// exact product with `b`.
    pub(crate) fn is_proven<T: Element, O: Element<Acc = T::Acc>>(
        self,
        c: &TensorViewMut<'_, O>,
        (known, b): (&Memo, Factor<'_, T>),
        epilogue: &Epilogue<'_, T::Acc>,
    ) -> Result<bool> {
        let Some(a) = known.closest(0) else {
            return Ok(false);
        };
        let holds = self.room(c, epilogue);
        let fits = |b| holds(largest_sum([a, b], epilogue));
        Ok(fits(b.type_bound(1))
            || fits(b.bound(1, Effort::Peak, self)?)
            || fits(b.bound(1, Effort::Lines, self)?))
    }

    /// The test of whether sums up to some magnitude still fit `c` after the epilogue.
    fn room<O: Element>(
        self,
        c: &TensorViewMut<'_, O>,
        epilogue: &Epilogue<'_, O::Acc>,
    ) -> impl Fn(u128) -> bool + use<O> {
        // Requantisation saturates by definition, so only what goes into it has to fit.
        let limit = match epilogue.requantization() {
            Some(_) => largest::<O::Acc>(),
            None => largest::<O>(),
        };
        let (alpha, addends) = (magnitude(epilogue.alpha()), self.addends(c, epilogue));
        move |sums| sums.saturating_mul(alpha).saturating_add(addends) <= limit
    }

    /// A limit on the magnitude of `beta·c + bias`.
    fn addends<O: Element>(
        self,
        c: &TensorViewMut<'_, O>,
        epilogue: &Epilogue<'_, O::Acc>,
    ) -> u128 {
        let old = match magnitude(epilogue.beta()) {
            0 => 0,
            beta => beta * self.dense_peak(c.view()),
        };
        old + match epilogue.bias() {
            None => 0,
            Some(Channels::PerRow(bias) | Channels::PerColumn(bias)) => self.peak(bias),
            Some(uniform) => magnitude(uniform.at(0, 0)),
        }
    }
}
