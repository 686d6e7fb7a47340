//! An operand that was cut into panels beforehand, and a row vector times it.

use core::ops::Range;
use core::slice;

use tilewise_core::simd::{Simd, Vector, VectorOf, prefetch};
use tilewise_core::{DType, Element, MatrixView};

use super::micro::dot_pairs;
use super::tile::widest;
use super::{CACHE_LINE, Conversion};

/// How many strips a vector is multiplied by at once. Memory serves several streams faster than
/// one.
pub(crate) const STRIPS: usize = 4;

/// How far ahead of its use a panel is fetched, in bytes.
pub(crate) const PANEL_AHEAD: usize = 2048;

/// Some columns of a matrix whose panels lie one after another, each of them row by row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels<'a, T> {
    /// Whole panels; the last is padded with zeros.
    pub(crate) elements: &'a [T],
    /// The rows of each panel.
    pub(crate) depth: usize,
    /// The columns of each panel: those of the widest micro-kernel that the CPU can run.
    pub(crate) width: usize,
    pub(crate) first_column: usize,
    pub(crate) columns: usize,
}

impl<'a, T: Element> Panels<'a, T> {
    /// The given rows, from `column` to the end of its panel or of the columns.
    #[inline]
    pub(crate) fn piece(&self, rows: Range<usize>, column: usize) -> MatrixView<'a, T> {
        let (panel, left) = self.panel_of(column);
        let panel = MatrixView::row_major(panel, self.depth, self.width);
        let panel = panel.expect("it has that many elements");
        panel.block(rows, left..left + self.columns - column)
    }

    /// The panel that holds a column, and the column's place in it.
    #[inline]
    pub(crate) fn panel_of(&self, column: usize) -> (&'a [T], usize) {
        let (position, length) = (self.first_column + column, self.depth * self.width);
        let start = position / self.width * length;
        (&self.elements[start..start + length], position % self.width)
    }

    /// The address of a block of `width` columns, which must lie within one panel.
    #[inline(never)]
    fn strip(&self, rows: Range<usize>, column: usize, width: usize) -> *const T {
        let (panel, left) = self.panel_of(column);
        assert!(left + width <= self.width && rows.end <= self.depth);
        panel[rows.start * self.width + left..].as_ptr()
    }

    /// The same panels, if their elements are of type `U`.
    #[inline]
    pub(crate) fn downcast<U: Element>(self) -> Option<Panels<'a, U>> {
        (T::DTYPE == U::DTYPE).then(|| Panels {
            elements: bytemuck::cast_slice(self.elements),
            depth: self.depth,
            width: self.width,
            first_column: self.first_column,
            columns: self.columns,
        })
    }

    /// Adds `factors` times the rows from `top` on to `sums`, which covers whole strips. A strip is
    /// as wide as this instruction set's widest micro-kernel, and so it divides a panel.
    #[inline(always)]
    pub(super) fn add_rows<S: Simd>(
        &self,
        simd: S,
        sums: &mut [T::Acc],
        factors: &[T::Acc],
        top: usize,
        conversion: Conversion<T::Acc>,
    ) {
        let strip = const { widest::<T::Acc, S>() * VectorOf::<T::Acc, S>::LANES };
        let mut column = 0;
        while column < sums.len() {
            let (sums, origin) = (&mut sums[column..], [top, column]);
            column += if const { S::REGISTERS >= 16 } && sums.len() >= STRIPS * strip {
                self.add_strips::<S, STRIPS>(simd, sums, factors, origin, conversion)
            } else {
                self.add_strips::<S, 1>(simd, sums, factors, origin, conversion)
            };
        }
    }

    /// Sums `N` strips in registers, and returns how many columns they cover.
    #[inline(always)]
    fn add_strips<S: Simd, const N: usize>(
        &self,
        simd: S,
        sums: &mut [T::Acc],
        factors: &[T::Acc],
        [top, left]: [usize; 2],
        conversion: Conversion<T::Acc>,
    ) -> usize {
        let (vectors, lanes) = const { (widest::<T::Acc, S>(), VectorOf::<T::Acc, S>::LANES) };
        let mut starts = [self.elements.as_ptr(); N];
        let (strip, bottom) = (vectors * lanes, top + factors.len());
        repeat!(nth < N => starts[nth] = self.strip(top..bottom, left + nth * strip, strip));
        let lines = (strip * size_of::<T>()).div_ceil(CACHE_LINE);
        let mut partial = [[VectorOf::<T::Acc, S>::zero(simd); 3]; N];
        let mut offset = 0;
        for &factor in factors {
            repeat!(nth < N => {
                let (row, sums) = (starts[nth].wrapping_add(offset), &mut partial[nth]);
                let ahead = row.wrapping_byte_add(PANEL_AHEAD / N);
                repeat!(line < lines => prefetch(ahead.wrapping_byte_add(line * CACHE_LINE)));
                repeat!(vector < vectors => {
                    // SAFETY: it is a vector of the strip, in one of the rows that were asked for.
                    let values = unsafe { slice::from_raw_parts(row.add(vector * lanes), lanes) };
                    sums[vector] = add_product::<T, S>(sums[vector], conversion.load(simd, values), factor);
                });
            });
            offset += self.width;
        }
        let sums = &mut sums[..N * strip];
        repeat!(nth < N * vectors => {
            let sums = &mut sums[nth * lanes..];
            (partial[nth / vectors][nth % vectors] + Vector::load(simd, sums)).store(sums);
        });
        sums.len()
    }
}

/// `sums + factor · values`. An `i8` less its zero point fits 16 bits, and multiplying those is at
/// least twice as fast as multiplying whole lanes.
#[inline(always)]
fn add_product<T: Element, S: Simd>(
    sums: VectorOf<T::Acc, S>,
    values: VectorOf<T::Acc, S>,
    factor: T::Acc,
) -> VectorOf<T::Acc, S> {
    if const { matches!(T::DTYPE, DType::I8) } {
        let low_half = T::Acc::from_i64(factor.to_i64() & 0xffff);
        return sums + dot_pairs::<T::Acc, S>(values, Vector::splat(sums.simd(), low_half));
    }
    values.scaled_add(factor, sums)
}
