//! Applying an element-wise rule to runs of an accumulator type.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use tilewise_core::simd::{Isa, Kernel, MAX_LANES, Simd, Vector, VectorOf};
use tilewise_core::{Element, Map, Scalar};

use super::arithmetic::Arithmetic;

/// `2·√(2/π)`.
const GELU_SLOPE: f64 = core::f64::consts::FRAC_2_SQRT_PI * core::f64::consts::SQRT_2;

/// A function of the inputs `a`, `b` and `c`, and of the factors `alpha` and `beta`.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    Map(Map),
    /// `alpha · a`
    Scale,
    /// `alpha · b + a`
    Axpy,
    /// `alpha · b + beta · a`
    Axpby,
}

impl Rule {
    /// The rule for `alpha · x + beta · y`, which does not read `y` if `beta` is zero.
    #[inline]
    pub(crate) fn axpby<A: Scalar>(beta: A) -> Self {
        if beta == A::ZERO {
            Self::Scale
        } else {
            Self::Axpby
        }
    }

    #[inline]
    pub(crate) fn inputs(self) -> usize {
        match self {
            Self::Map(function) => function.inputs(),
            Self::Scale => 1,
            Self::Axpy | Self::Axpby => 2,
        }
    }
}

/// The arguments of [`apply`].
pub(crate) struct Run {
    pub(crate) rule: Rule,
    /// The address of `alpha` and `beta`. It is not read if the rule is a [`Map`].
    pub(crate) factors: *const u8,
    pub(crate) out: *mut u8,
    /// All three must be readable, even those that the rule ignores. Each either equals `out` or
    /// does not overlap it.
    pub(crate) inputs: [*const u8; 3],
    pub(crate) length: usize,
}

/// # Safety
///
/// The run's addresses must be those of elements of type `A`, as its fields describe them.
#[inline(never)]
pub(super) unsafe fn apply<A: Arithmetic>(run: &Run) {
    Isa::detect().run(Apply::<A>(run, PhantomData));
}

/// Invariant: the run is as [`apply`] needs it.
struct Apply<'a, A>(&'a Run, PhantomData<A>);

impl<A: Arithmetic> Kernel for Apply<'_, A> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let lanes = VectorOf::<A, S>::LANES;
        let whole = self.0.length / lanes * lanes;
        if whole < self.0.length {
            self.apply_to_rest(simd, whole);
        }

        // Each arm is a loop of its own, so that the rule is chosen once.
        macro_rules! each_vector {
            (|$($input:ident),*| $result:expr) => {{
                let (out, [$($input,)* ..]) = (self.0.out.cast::<A>(), self.0.inputs);
                let mut start = 0;
                while start < whole {
                    // SAFETY: the invariant.
                    unsafe {
                        $(let $input = VectorOf::<A, S>::read(simd, $input.cast::<A>().add(start));)*
                        $result.write(out.add(start));
                    }
                    start += lanes;
                }
            }};
        }
        // The compiler turns a rule that is applied to every lane back into vector instructions.
        macro_rules! each {
            (|$($input:ident),*| $result:expr) => {
                each_vector!(|$($input),*| {
                    $(let $input = $input.lanes();)*
                    let mut results = [A::ZERO; MAX_LANES];
                    repeat!(lane < lanes => {
                        $(let $input = $input[lane];)*
                        results[lane] = $result;
                    });
                    VectorOf::<A, S>::read(simd, results.as_ptr())
                })
            };
        }
        let truth = |holds: bool| if holds { A::ONE } else { A::ZERO };
        // SAFETY: the invariant, since only rules that have factors call it.
        let factors = || unsafe { self.0.factors.cast::<[A; 2]>().read() };
        match self.0.rule {
            Rule::Scale => {
                let [alpha, _] = factors();
                each!(|a| alpha.times(a));
            }
            Rule::Axpy => {
                let [alpha, _] = factors();
                each!(|a, b| alpha.times(b).plus(a));
            }
            Rule::Axpby => {
                let [alpha, beta] = factors();
                each!(|a, b| alpha.times(b).plus(beta.times(a)));
            }
            Rule::Map(Map::Add) => each_vector!(|a, b| a + b),
            Rule::Map(Map::Sub) => each_vector!(|a, b| a - b),
            Rule::Map(Map::Mul) => each!(|a, b| a.times(b)),
            Rule::Map(Map::Div) => each!(|a, b| a.over(b)),
            Rule::Map(Map::Abs) => each!(|a| a.absolute()),
            Rule::Map(Map::Conj) => each!(|a| Element::conj(a)),
            Rule::Map(Map::Equal) => each!(|a, b| truth(a == b)),
            Rule::Map(Map::NotEqual) => each!(|a, b| truth(a != b)),
            Rule::Map(Map::Select) => each!(|a, b, c| if a != A::ZERO { b } else { c }),
            Rule::Map(Map::Sqrt) if const { A::IS_REAL_FLOAT } => {
                each_vector!(|a| A::roots::<S>(a));
            }
            Rule::Map(Map::Exp) if const { A::IS_REAL_FLOAT } => each!(|a| a.exponential()),
            Rule::Map(Map::Silu | Map::GeluTanh) if const { A::IS_REAL_FLOAT } => {
                // (1 + tanh(u)) / 2 = 1 / (1 + e⁻²ᵘ), so the two differ only in their exponents.
                let is_silu = matches!(self.0.rule, Rule::Map(Map::Silu));
                let [linear, cubic] = [GELU_SLOPE, 0.044_715 * GELU_SLOPE].map(A::from_f64);
                each!(|a| a.gated(match is_silu {
                    true => a,
                    false => a.times(linear.plus(cubic.times(a).times(a))),
                }));
            }
            Rule::Map(Map::Min) if const { A::IS_ORDERED } => each!(|a, b| a.smaller(b)),
            Rule::Map(Map::Max) if const { A::IS_ORDERED } => each!(|a, b| a.larger(b)),
            Rule::Map(Map::Less) if const { A::IS_ORDERED } => each!(|a, b| truth(a.is_less(b))),
            Rule::Map(Map::LessOrEqual) if const { A::IS_ORDERED } => {
                each!(|a, b| truth(a.is_less(b) | (a == b)));
            }
            Rule::Map(_) => unreachable!("`Map::check` has refused it"),
        }
    }
}

impl<A: Arithmetic> Apply<'_, A> {
    /// Pads the elements from `start` on to a vector, so that no rule needs a second loop for them.
    #[inline(always)]
    fn apply_to_rest<S: Simd>(&self, simd: S, start: usize) {
        let count = self.0.length - start;
        let mut room = [MaybeUninit::<A>::uninit(); 3 * MAX_LANES];
        let first = room.as_mut_ptr().cast::<A>();
        let padded = [
            first,
            first.wrapping_add(MAX_LANES),
            first.wrapping_add(2 * MAX_LANES),
        ];
        // SAFETY: the invariant, and each copy has room for a vector.
        unsafe {
            for (copy, input) in padded.into_iter().zip(self.0.inputs) {
                VectorOf::<A, S>::read_partial(simd, input.cast::<A>().add(start), count)
                    .write(copy);
            }
            apply::<A>(&Run {
                out: padded[0].cast(),
                inputs: [padded[0].cast(), padded[1].cast(), padded[2].cast()],
                length: VectorOf::<A, S>::LANES,
                ..*self.0
            });
            VectorOf::<A, S>::read(simd, padded[0])
                .write_partial(self.0.out.cast::<A>().add(start), count);
        }
    }
}
