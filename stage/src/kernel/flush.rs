//! Proving that instructions which flush subnormals to zero will meet none.

use tilewise_core::simd::{Kernel, Simd, WordVector};
use tilewise_core::{Element, MatrixView, bf16};

use super::Conversion;
use super::word::{Bf16Pair, Word, load_along, recast};

/// The bits of a `bf16` below its exponent.
const FRACTION_BITS: u32 = bf16::MANTISSA_DIGITS - 1;

/// The least exponent field among those elements of a `bf16` operand that are not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeastExponent(pub(crate) u8);

impl LeastExponent {
    /// That of an operand which has only zeros, or is of another type.
    pub(crate) const NONE: Self = Self(u8::MAX);

    /// Whether a product of these two operands could meet a subnormal.
    ///
    /// A normal `bf16` whose field is e is a multiple of 2^(e − 134). So every product, and hence
    /// every sum however it is rounded, is a multiple of 2^(e₁ + e₂ − 268). If that is at least
    /// 2⁻¹²⁶, the least normal `f32`, then nothing but zero lies below it.
    pub(crate) fn may_flush(self, other: Self) -> bool {
        self.0 == 0 || other.0 == 0 || u32::from(self.0) + u32::from(other.0) < 268 - 126
    }
}

/// Keeps the [`LeastExponent`] of the words that a loop reads anyway.
#[derive(Clone, Copy)]
pub(super) struct Watch<V>(V);

impl<V: WordVector> Watch<V> {
    #[inline(always)]
    pub(super) fn new(simd: V::Simd) -> Self {
        Self(V::splat(simd, -1))
    }

    /// Each half holds the least magnitude minus one, which wraps a zero to the greatest value.
    #[inline(always)]
    pub(super) fn see(&mut self, pairs: V) {
        let magnitudes = pairs & V::splat(pairs.simd(), 0x7fff_7fff);
        let below = magnitudes.sub_halves(V::splat(pairs.simd(), 0x0001_0001));
        self.0 = self.0.min_halves(below);
    }

    #[inline(always)]
    pub(super) fn least(self) -> LeastExponent {
        let (lanes, mut below) = (self.0.lanes(), u16::MAX);
        for &half in bytemuck::cast_slice::<_, u16>(&lanes[..V::LANES]) {
            below = below.min(half);
        }
        let field = (u32::from(below) + 1) >> FRACTION_BITS;
        LeastExponent(field.min(u8::MAX.into()) as u8)
    }
}

/// Finds the [`LeastExponent`] of a matrix of `bf16`.
pub(crate) struct Scan<'a, T: Element>(pub(crate) MatrixView<'a, T>);

impl<T: Element> Kernel for Scan<'_, T> {
    type Output = LeastExponent;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> LeastExponent {
        let lines = match self.0.strides()[1] {
            1 => self.0,
            _ => self.0.transposed(),
        };
        let lines = lines.as_slice().map_or(lines, MatrixView::row_vector);
        let (mut watch, step) = (Watch::new(simd), size_of::<S::I32>() / size_of::<bf16>());
        let none = &Conversion::NONE;
        for row in 0..lines.rows() {
            let whole = lines.row(row).unwrap_or_default().chunks_exact(step);
            let edge = whole.len() * step..lines.columns();
            for elements in whole {
                watch.see(recast::<_, S::I32>(Bf16Pair::along(simd, elements, none)));
            }
            for start in edge.step_by(step) {
                let pairs = load_along::<Bf16Pair, T, S>(simd, &lines, [row, start], none);
                watch.see(recast::<_, S::I32>(pairs));
            }
        }
        watch.least()
    }
}
