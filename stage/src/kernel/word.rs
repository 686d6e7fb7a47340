//! What one lane of a packed operand holds, and how two such lanes are multiplied.
//!
//! A lane is as wide as a sum. Where the elements are narrower, an instruction can multiply several
//! of them and add all the products to one sum, so a lane holds several steps along k: a *word*.
//! Packing, the micro-kernel and the thin products are each written once over [`Word`].

use core::mem::transmute_copy;
use core::slice;

use tilewise_core::simd::{MAX_LANES, Simd, Vector, VectorOf, WordVector};
use tilewise_core::{DType, Element, MatrixView, Scalar};

use super::Conversion;

/// A vector of the words of `T`s, which has the type of their sums.
pub(super) type Words<T, S> = VectorOf<<T as Element>::Acc, S>;

/// The most steps along k in any word.
pub(super) const MOST_TERMS: usize = 4;

/// The bits of the upper half of a lane.
pub(super) const UPPER_HALF: i32 = -1 << 16;

/// The steps along k in a word of elements that are not widened, as `Packed` keeps them.
pub(crate) const fn stored_terms(dtype: DType) -> usize {
    match dtype {
        DType::I8 => Quad::TERMS,
        DType::BF16 => Bf16Pair::TERMS,
        _ => Single::TERMS,
    }
}

/// A way to put elements into lanes, with the instruction that multiplies them.
pub(super) trait Word: 'static {
    /// The steps along k in one word.
    const TERMS: usize;

    /// Makes a vector from `LANES · TERMS` elements that follow one another along k.
    fn along<T: Element, S: Simd>(
        simd: S,
        elements: &[T],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S>;

    /// Makes a vector from `LANES` elements of each of the first `TERMS` rows, which are
    /// consecutive steps along k.
    fn across<T: Element, S: Simd>(
        simd: S,
        rows: [&[T]; MOST_TERMS],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S>;

    /// Adds to each of the sums the products of the terms in its lane of `left` and of `right`.
    ///
    /// # Safety
    ///
    /// The CPU must have the extension that multiplies these words, if they need one.
    unsafe fn add_products<A: Scalar, S: Simd>(
        sums: VectorOf<A, S>,
        left: VectorOf<A, S>,
        right: VectorOf<A, S>,
    ) -> VectorOf<A, S>;
}

/// One element, widened to the type of the sums.
pub(super) struct Single;

impl Word for Single {
    const TERMS: usize = 1;

    #[inline(always)]
    fn along<T: Element, S: Simd>(
        simd: S,
        elements: &[T],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        conversion.load(simd, elements)
    }

    #[inline(always)]
    fn across<T: Element, S: Simd>(
        simd: S,
        rows: [&[T]; MOST_TERMS],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        conversion.load(simd, rows[0])
    }

    #[inline(always)]
    unsafe fn add_products<A: Scalar, S: Simd>(
        sums: VectorOf<A, S>,
        left: VectorOf<A, S>,
        right: VectorOf<A, S>,
    ) -> VectorOf<A, S> {
        left.mul_add(right, sums)
    }
}

/// Two `i8`, widened to `i16`, which every instruction set can multiply. An `i16` has room for the
/// value less its zero point, so the sums need no correction.
pub(super) struct WidePair;

impl WidePair {
    /// The words whose terms are the lanes of `first` and `second`, less the zero point.
    #[inline(always)]
    pub(super) fn join<V: WordVector>(first: V, second: V, zero_point: i32) -> V {
        let lower = V::splat(first.simd(), !UPPER_HALF);
        Self::centre(join_halves(first & lower, second & lower), zero_point)
    }

    /// Subtracts the zero point from both terms of each word.
    #[inline(always)]
    pub(super) fn centre<V: WordVector>(words: V, zero_point: i32) -> V {
        let twice = bytemuck::cast([zero_point as i16; 2]);
        words.sub_halves(V::splat(words.simd(), twice))
    }
}

impl Word for WidePair {
    const TERMS: usize = 2;

    #[inline(always)]
    fn along<T: Element, S: Simd>(
        simd: S,
        elements: &[T],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        let words = S::I32::load_bytes_as_halves(simd, bytemuck::cast_slice(elements));
        recast(Self::centre(words, conversion.integer_zero()))
    }

    #[inline(always)]
    fn across<T: Element, S: Simd>(
        simd: S,
        rows: [&[T]; MOST_TERMS],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        let first = simd.load_i8(bytemuck::cast_slice(rows[0]));
        let second = simd.load_i8(bytemuck::cast_slice(rows[1]));
        recast(Self::join(first, second, conversion.integer_zero()))
    }

    #[inline(always)]
    unsafe fn add_products<A: Scalar, S: Simd>(
        sums: VectorOf<A, S>,
        left: VectorOf<A, S>,
        right: VectorOf<A, S>,
    ) -> VectorOf<A, S> {
        recast(recast::<_, S::I32>(sums).add_half_products(recast(left), recast(right)))
    }
}

/// Four `i8` as they are, for VNNI, NEON's dot products and AMX.
///
/// A byte has no room for a zero point, with one exception: subtracting −128 gives the unsigned
/// byte that VNNI wants on its left. Loading flips the bits that are set in the zero point, which
/// for zero and for −128 is to subtract it.
pub(super) struct Quad;

impl Quad {
    /// Four vectors of [`read_across`] side by side, which is safe where it is for each.
    #[inline(always)]
    pub(super) unsafe fn read_across_four<T: Element, S: Simd>(
        simd: S,
        corner: *const T,
        stride: isize,
        conversion: &Conversion<T::Acc>,
    ) -> [Words<T, S>; 4] {
        let mut rows: [&[i8]; 4] = [&[]; 4];
        repeat!(nth < 4 => {
            let start = corner.wrapping_offset(nth as isize * stride);
            // SAFETY: the caller's promise.
            rows[nth] = unsafe { slice::from_raw_parts(start.cast(), size_of::<S::I32>()) };
        });
        let words = S::I32::load_bytes_across_four(simd, rows);
        let mut converted = [Vector::zero(simd); 4];
        repeat!(nth < 4 => converted[nth] = Self::convert::<_, S>(words[nth], conversion));
        converted
    }

    #[inline(always)]
    fn convert<A: Scalar, S: Simd>(words: S::I32, conversion: &Conversion<A>) -> VectorOf<A, S> {
        let flips = bytemuck::cast([conversion.integer_zero() as i8; 4]);
        recast(words ^ Vector::splat(words.simd(), flips))
    }
}

impl Word for Quad {
    const TERMS: usize = 4;

    #[inline(always)]
    fn along<T: Element, S: Simd>(
        simd: S,
        elements: &[T],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        Self::convert::<_, S>(load_bits(simd, elements), conversion)
    }

    #[inline(always)]
    fn across<T: Element, S: Simd>(
        simd: S,
        [a, b, c, d]: [&[T]; MOST_TERMS],
        conversion: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        use bytemuck::cast_slice as bytes;

        let words = S::I32::load_bytes_across(simd, [bytes(a), bytes(b), bytes(c), bytes(d)]);
        Self::convert::<_, S>(words, conversion)
    }

    #[inline(always)]
    unsafe fn add_products<A: Scalar, S: Simd>(
        sums: VectorOf<A, S>,
        left: VectorOf<A, S>,
        right: VectorOf<A, S>,
    ) -> VectorOf<A, S> {
        // SAFETY: the caller's promise.
        recast(unsafe { recast::<_, S::I32>(sums).add_byte_products(recast(left), recast(right)) })
    }
}

/// Two `bf16` as they are, for AVX-512 BF16 and AMX. Both flush subnormals to zero; see
/// [`LeastExponent`](super::LeastExponent).
pub(super) struct Bf16Pair;

impl Word for Bf16Pair {
    const TERMS: usize = 2;

    #[inline(always)]
    fn along<T: Element, S: Simd>(simd: S, elements: &[T], _: &Conversion<T::Acc>) -> Words<T, S> {
        recast(load_bits(simd, elements))
    }

    #[inline(always)]
    fn across<T: Element, S: Simd>(
        simd: S,
        rows: [&[T]; MOST_TERMS],
        _: &Conversion<T::Acc>,
    ) -> Words<T, S> {
        let first = S::I32::load_halves(simd, bytemuck::cast_slice(rows[0]));
        let second = S::I32::load_halves(simd, bytemuck::cast_slice(rows[1]));
        recast(join_halves(first, second))
    }

    #[inline(always)]
    unsafe fn add_products<A: Scalar, S: Simd>(
        sums: VectorOf<A, S>,
        left: VectorOf<A, S>,
        right: VectorOf<A, S>,
    ) -> VectorOf<A, S> {
        // SAFETY: the caller's promise.
        recast(unsafe { recast::<_, S::I32>(sums).add_bf16_products(recast(left), recast(right)) })
    }
}

/// Joins lanes of sixteen bits into words in which `first` comes first in memory.
#[inline(always)]
fn join_halves<V: WordVector>(first: V, second: V) -> V {
    if cfg!(target_endian = "little") {
        first ^ second.shift_left(16)
    } else {
        second ^ first.shift_left(16)
    }
}

/// A vector's worth of bytes, from an address of any alignment. Panics if there are fewer.
#[inline(always)]
fn load_bits<T: Element, S: Simd>(_: S, elements: &[T]) -> S::I32 {
    let elements = &elements[..size_of::<S::I32>() / size_of::<T>()];
    // SAFETY: the slice has that many bytes, any bits are a vector, and the token proves that the
    // CPU has such vectors.
    unsafe { elements.as_ptr().cast::<S::I32>().read_unaligned() }
}

/// The same bits, as another of the instruction set's vectors.
#[inline(always)]
pub(super) fn recast<V: Vector, W: Vector<Simd = V::Simd>>(vector: V) -> W {
    assert!(size_of::<V>() == size_of::<W>());
    // SAFETY: the sizes are equal, and any bits are a vector.
    unsafe { transmute_copy(&vector) }
}

/// The elements of a vector of words that overhangs its matrix, with a filler for those it lacks.
pub(super) struct Padded<T>([T; MOST_TERMS * MAX_LANES]);

impl<T: Element> Padded<T> {
    /// Copies a block of any strides: one row for [`along`](Self::along), or up to `MOST_TERMS`
    /// rows for [`across`](Self::across). The filler is the element that `conversion` makes zero.
    #[inline(never)]
    pub(super) fn new(block: MatrixView<'_, T>, conversion: &Conversion<T::Acc>) -> Self {
        let mut copy = [T::narrow(conversion.zero_point); MOST_TERMS * MAX_LANES];
        for row in 0..block.rows() {
            let target = &mut copy[row * MAX_LANES..][..block.columns()];
            match block.row(row) {
                Some(source) => target.copy_from_slice(source),
                None => {
                    for (column, target) in target.iter_mut().enumerate() {
                        *target = block.get(row, column).unwrap_or_default();
                    }
                }
            }
        }
        Self(copy)
    }

    #[inline(always)]
    pub(super) fn along(&self) -> &[T] {
        &self.0
    }

    #[inline(always)]
    pub(super) fn across(&self) -> [&[T]; MOST_TERMS] {
        let (rows, _) = self.0.as_chunks::<MAX_LANES>();
        [&rows[0], &rows[1], &rows[2], &rows[3]]
    }
}

/// [`Word::along`] for the elements of a matrix's row from `start` on. The row may have any stride,
/// and may end within the vector.
#[inline(always)]
pub(super) fn load_along<W: Word, T: Element, S: Simd>(
    simd: S,
    matrix: &MatrixView<'_, T>,
    [row, start]: [usize; 2],
    conversion: &Conversion<T::Acc>,
) -> Words<T, S> {
    let length = W::TERMS * Words::<T, S>::LANES;
    match matrix.row(row).and_then(|row| row.get(start..)) {
        Some(rest) if rest.len() >= length => W::along(simd, rest, conversion),
        Some(rest) => load_rest::<W, T, S>(simd, rest, conversion),
        None => {
            let block = matrix.block(row..row + 1, start..start + length);
            W::along(simd, Padded::new(block, conversion).along(), conversion)
        }
    }
}

/// [`Word::along`] for at most a vector's worth of elements. The terms that it lacks are zero.
#[inline(always)]
pub(super) fn load_rest<W: Word, T: Element, S: Simd>(
    simd: S,
    rest: &[T],
    conversion: &Conversion<T::Acc>,
) -> Words<T, S> {
    if const { size_of::<T>() == size_of::<T::Acc>() }
        && (!T::DTYPE.is_integer() || conversion.is_none())
    {
        conversion.load_partial(simd, rest)
    } else if const { W::TERMS > 1 && W::TERMS == stored_terms(T::DTYPE) } && conversion.is_none() {
        recast(S::I32::load_leading_bytes(simd, bytemuck::cast_slice(rest)))
    } else if const { has_masked_edges::<T, S>() } {
        let padded = masked(simd, rest, conversion);
        W::along(simd, bytemuck::cast_slice::<i32, T>(&padded), conversion)
    } else {
        let padded = Padded::new(MatrixView::row_vector(rest), conversion);
        W::along(simd, padded.along(), conversion)
    }
}

/// Whether the elements are narrow, and one instruction loads any number of them, as in AVX-512.
pub(super) const fn has_masked_edges<T: Element, S: Simd>() -> bool {
    size_of::<T>() < size_of::<T::Acc>() && size_of::<S::I32>() == 4 * MAX_LANES
}

/// As [`Padded`], for at most a vector's bytes of one row, where [`has_masked_edges`].
#[inline(always)]
pub(super) fn masked<T: Element, S: Simd>(
    simd: S,
    elements: &[T],
    conversion: &Conversion<T::Acc>,
) -> [i32; MAX_LANES] {
    let bytes: &[u8] = bytemuck::cast_slice(elements);
    let loaded = S::I32::load_leading_bytes(simd, bytes);
    if conversion.is_none() {
        return loaded.lanes();
    }
    let filler = [conversion.integer_zero() as u8; 4 * MAX_LANES];
    let covered = S::I32::load_leading_bytes(simd, &filler[..bytes.len()]);
    (loaded ^ covered ^ S::I32::load_leading_bytes(simd, &filler)).lanes()
}

/// [`Word::across`] for the block whose corner is at this row and column. The matrix must have
/// contiguous rows, and may end within the block.
#[inline(always)]
pub(super) fn load_across<W: Word, T: Element, S: Simd>(
    simd: S,
    matrix: &MatrixView<'_, T>,
    [top, left]: [usize; 2],
    conversion: &Conversion<T::Acc>,
) -> Words<T, S> {
    let lanes = Words::<T, S>::LANES;
    assert!(matrix.has_contiguous_rows());
    if top + W::TERMS <= matrix.rows() && left + lanes <= matrix.columns() {
        let stride = matrix.strides()[0];
        // SAFETY: the block lies within the matrix, whose rows are contiguous.
        return unsafe {
            let corner = matrix.as_ptr().offset(top as isize * stride).add(left);
            read_across::<W, T, S>(simd, corner, stride, conversion)
        };
    }
    let block = matrix.block(top..top + W::TERMS, left..left + lanes);
    if const { has_masked_edges::<T, S>() } {
        let mut rows = [[0; MAX_LANES]; MOST_TERMS];
        repeat!(nth < W::TERMS => rows[nth] = masked(simd, block.row(nth).unwrap_or(&[]), conversion));
        let [a, b, c, d] = &rows;
        let elements = bytemuck::cast_slice::<i32, T>;
        let rows = [elements(a), elements(b), elements(c), elements(d)];
        return W::across(simd, rows, conversion);
    }
    W::across(simd, Padded::new(block, conversion).across(), conversion)
}

/// [`Word::across`] for rows that start at `corner` and lie `stride` apart.
///
/// # Safety
///
/// There must be `TERMS` such rows of `LANES` elements.
#[inline(always)]
pub(super) unsafe fn read_across<W: Word, T: Element, S: Simd>(
    simd: S,
    corner: *const T,
    stride: isize,
    conversion: &Conversion<T::Acc>,
) -> Words<T, S> {
    let mut rows: [&[T]; MOST_TERMS] = [&[]; MOST_TERMS];
    repeat!(nth < W::TERMS => {
        let start = corner.wrapping_offset(nth as isize * stride);
        // SAFETY: the caller's promise.
        rows[nth] = unsafe { slice::from_raw_parts(start, Words::<T, S>::LANES) };
    });
    W::across(simd, rows, conversion)
}
