//! Small vector helpers that the products' kernels share.
#![allow(unsafe_code)]

#[cfg(feature = "alloc")]
use tilewise_core::MatrixView;
use tilewise_core::simd::{IS_MICROCONTROLLER, Isa, Kernel, Simd, Vector, VectorOf, prefetch};
use tilewise_core::{DType, Element, Epilogue, Scalar};

use crate::SparseIndex;

/// The vector in which products of `T` are summed.
pub(crate) type Sums<T, S> = VectorOf<<T as Element>::Acc, S>;

/// How many sums are collected on the stack before the epilogue is applied to them.
pub(crate) const WINDOW: usize = if cfg!(target_os = "none") { 64 } else { 1024 };

pub(crate) const CACHE_LINE: usize = 64;

/// Whether `T` gets the variants of a kernel that only make it faster. Each takes time to compile,
/// and room in flash.
pub(crate) const fn is_tuned<T: Element>() -> bool {
    !IS_MICROCONTROLLER && matches!(T::DTYPE, DType::F32 | DType::F64)
}

/// Asks for the cache lines of `len` elements, if the first starts one.
#[inline(always)]
pub(crate) fn prefetch_all<E>(first: *const E, len: usize) {
    for line in 0..(len * size_of::<E>()).div_ceil(CACHE_LINE) {
        prefetch(first.wrapping_byte_add(line * CACHE_LINE));
    }
}

/// Plain loops, which the compiler vectorises for each instruction set that runs them. Mark the
/// closure `#[inline(always)]`.
struct Loops<F>(F);

impl<R, F: FnOnce() -> R> Kernel for Loops<F> {
    type Output = R;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> R {
        self.0()
    }
}

/// Runs [`Loops`] with this CPU's widest vectors.
#[inline(always)]
pub(crate) fn vectorized<R>(loops: impl FnOnce() -> R) -> R {
    Isa::detect().run(Loops(loops))
}

/// Runs [`Loops`] on `isa` with vectors of at most 256 bits, which saves compiling them once more.
#[cfg(feature = "alloc")]
#[inline(always)]
pub(crate) fn vectorized_on<R>(isa: Isa, loops: impl FnOnce() -> R) -> R {
    isa.run_narrow(Loops(loops))
}

/// The size of the instruction set's vectors.
#[cfg(feature = "alloc")]
pub(crate) fn vector_bytes(isa: Isa) -> usize {
    struct Measure;

    impl Kernel for Measure {
        type Output = usize;

        fn run<S: Simd>(self, _: S) -> usize {
            S::F32::LANES * size_of::<f32>()
        }
    }

    isa.run(Measure)
}

/// The least range that holds all of `indices`.
#[cfg(feature = "alloc")]
pub(crate) fn extent<I: SparseIndex>(indices: &[I]) -> core::ops::Range<usize> {
    let Some(&first) = indices.first() else {
        return 0..0;
    };
    let widen = |(least, most): (I, I), &index: &I| (least.min(index), most.max(index));
    let (least, most) = vectorized(
        #[inline(always)]
        || indices.iter().fold((first, first), widen),
    );
    least.index()..most.index() + 1
}

/// Whether the sums themselves are the output, so that kernels can write them in place.
pub(crate) fn is_plain<O: Element>(epilogue: &Epilogue<'_, O::Acc>) -> bool {
    O::DTYPE == O::Acc::DTYPE
        && epilogue.alpha() == O::Acc::ONE
        && epilogue.beta() == O::Acc::ZERO
        && epilogue.is_linear()
}

/// `value` in the accumulator type, less its zero point. Only integers have one.
#[inline(always)]
pub(crate) fn centred<T: Element>(value: T, zero_point: T::Acc) -> T::Acc {
    if const { T::DTYPE.is_integer() } {
        value.widen().minus(zero_point)
    } else {
        value.widen()
    }
}

/// [`centred`] for a vector.
#[inline(always)]
pub(crate) fn centred_lanes<V: Vector>(values: V, zero_point: V::Lane) -> V {
    if const { V::Lane::DTYPE.is_integer() } {
        values - V::splat(values.simd(), zero_point)
    } else {
        values
    }
}

/// The index at a `place` that is known when compiling. Loops over indices are limited by their
/// number of loads, so two of 32 bits are read in one.
#[inline(always)]
pub(crate) fn index_at<I: SparseIndex>(indices: &[I], place: usize) -> Option<usize> {
    if const { I::BITS == 32 && usize::BITS == 64 && cfg!(target_endian = "little") }
        && let Some(pair) = indices.get(place & !1..(place & !1) + 2)
    {
        let both: u64 = bytemuck::pod_read_unaligned(bytemuck::cast_slice(pair));
        return Some((both >> (place % 2 * 32)) as u32 as usize);
    }
    indices.get(place).map(|index| index.index())
}

/// `x[col]` for as many of `cols` as fill a vector, and zero in any other lanes.
///
/// Separate loads are as fast as the gather instructions on Intel's cores, and faster on AMD's.
///
/// # Safety
/// Every one of `cols` must be below `x.len()`.
#[inline(always)]
pub(crate) unsafe fn gather<T: Element, I: SparseIndex, S: Simd>(
    simd: S,
    x: &[T],
    cols: &[I],
) -> Sums<T, S> {
    Vector::from_fn(
        simd,
        #[inline(always)]
        |lane| match index_at(cols, lane) {
            // SAFETY: the caller's promise.
            Some(col) => unsafe { x.get_unchecked(col) }.widen(),
            None => T::Acc::ZERO,
        },
    )
}

/// Whether no value is infinite or NaN. The test multiplies by zero, which gives zero for every
/// finite value and NaN for the others.
pub(crate) fn all_finite<T: Element>(isa: Isa, values: &[T]) -> bool {
    struct Check<'a, T>(&'a [T]);

    impl<T: Element> Kernel for Check<'_, T> {
        type Output = bool;

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) -> bool {
            leave_nothing(simd, self.0)
        }
    }

    if const { T::DTYPE.is_integer() } {
        true
    } else {
        isa.run_narrow(Check(values))
    }
}

#[inline(always)]
fn leave_nothing<T: Element, S: Simd>(simd: S, values: &[T]) -> bool {
    let (zero, lanes) = (Sums::<T, S>::zero(simd), Sums::<T, S>::LANES);
    let mut residues = [zero; 4];
    let mut groups = values.chunks_exact(4 * lanes);
    for group in &mut groups {
        for (vector, residue) in residues.iter_mut().enumerate() {
            *residue = T::load_wide(simd, &group[vector * lanes..]).mul_add(zero, *residue);
        }
    }
    let residue = (residues[0] + residues[1]) + (residues[2] + residues[3]);
    residue.sum().is_finite() && groups.remainder().iter().all(|value| value.is_finite())
}

/// [`all_finite`] for a matrix of any strides.
#[cfg(feature = "alloc")]
pub(crate) fn is_all_finite<T: Element>(isa: Isa, matrix: MatrixView<'_, T>) -> bool {
    let matrix = if matrix.has_contiguous_rows() {
        matrix
    } else {
        matrix.transposed()
    };
    if let Some(values) = matrix.as_slice() {
        return all_finite(isa, values);
    }
    (0..matrix.rows()).all(|row| match matrix.row(row) {
        Some(values) => all_finite(isa, values),
        None => {
            (0..matrix.columns()).all(|column| matrix.get(row, column).is_some_and(T::is_finite))
        }
    })
}
