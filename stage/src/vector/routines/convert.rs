//! Converting runs of elements. Each function is a [`Convert`](super::Convert).

use core::mem::MaybeUninit;
use core::slice;

use tilewise_core::Element;
use tilewise_core::simd::{Isa, Kernel, Simd, Vector, VectorOf};

pub(super) unsafe fn widen<T: Element>(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    let (to, from) = unsafe { runs::<T, T::Acc>(to, from, length) };
    Isa::detect().run(Widen { to, from });
}

pub(super) unsafe fn narrow<T: Element>(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    let (to, from) = unsafe { runs::<T::Acc, T>(to, from, length) };
    Isa::detect().run(Each {
        to,
        from,
        rule: T::narrow,
    });
}

pub(super) unsafe fn cast_vectorized<T: Element, U: Element>(
    to: *mut u8,
    from: *const u8,
    length: usize,
) {
    // SAFETY: the caller's promise.
    let (to, from) = unsafe { runs::<T, U>(to, from, length) };
    Isa::detect().run(Each {
        to,
        from,
        rule: T::cast,
    });
}

/// For the rarer casts, which are compiled for the baseline CPU alone.
pub(super) unsafe fn cast<T: Element, U: Element>(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    let (to, from) = unsafe { runs::<T, U>(to, from, length) };
    Each {
        to,
        from,
        rule: T::cast,
    }
    .convert();
}

#[inline(always)]
unsafe fn runs<'a, T, U>(
    to: *mut u8,
    from: *const u8,
    length: usize,
) -> (&'a mut [MaybeUninit<U>], &'a [T]) {
    // SAFETY: the caller's promise.
    unsafe {
        (
            slice::from_raw_parts_mut(to.cast(), length),
            slice::from_raw_parts(from.cast(), length),
        )
    }
}

/// A plain loop, which the compiler vectorises for the instruction set that it is run on.
struct Each<'a, T, U, F> {
    to: &'a mut [MaybeUninit<U>],
    from: &'a [T],
    rule: F,
}

impl<T: Copy, U, F: Fn(T) -> U> Each<'_, T, U, F> {
    #[inline(always)]
    fn convert(self) {
        for nth in 0..self.to.len().min(self.from.len()) {
            self.to[nth] = MaybeUninit::new((self.rule)(self.from[nth]));
        }
    }
}

impl<T: Copy, U, F: Fn(T) -> U> Kernel for Each<'_, T, U, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        self.convert();
    }
}

/// Widens with the CPU's own conversions, which the compiler does not find for `f16`.
struct Widen<'a, T: Element> {
    to: &'a mut [MaybeUninit<T::Acc>],
    from: &'a [T],
}

impl<T: Element> Kernel for Widen<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let (mut to, mut from) = (
            self.to.chunks_exact_mut(lanes),
            self.from.chunks_exact(lanes),
        );
        for (to, from) in (&mut to).zip(&mut from) {
            // SAFETY: the chunk has room for a vector.
            unsafe { T::load_wide(simd, from).write(to.as_mut_ptr().cast()) };
        }
        for (to, from) in to.into_remainder().iter_mut().zip(from.remainder()) {
            to.write(from.widen());
        }
    }
}
