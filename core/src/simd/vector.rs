//! The operations that every vector has.

use core::fmt::Debug;
use core::ops::{Add, Mul, Sub};

use super::Simd;
use crate::sealed::Sealed;
use crate::{Element, Scalar};

/// No vector has more lanes than this. A later version may raise it.
pub const MAX_LANES: usize = 16;

/// A register of [`LANES`](Self::LANES) scalars. Arithmetic is lane by lane.
pub trait Vector:
    Sealed + Copy + Debug + Send + Sync + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// The instruction set.
    type Simd: Simd;
    /// The type of each lane.
    type Lane: Scalar;

    /// The number of lanes, a power of two.
    const LANES: usize;

    /// The token that this vector was made with.
    fn simd(self) -> Self::Simd;

    /// `value` in every lane.
    fn splat(simd: Self::Simd, value: Self::Lane) -> Self;

    /// Loads from an address that need only be aligned for a lane.
    ///
    /// # Safety
    ///
    /// `LANES` elements must be readable there.
    unsafe fn read(simd: Self::Simd, source: *const Self::Lane) -> Self;

    /// Stores to an address that need only be aligned for a lane.
    ///
    /// # Safety
    ///
    /// `LANES` elements must be writable there.
    unsafe fn write(self, target: *mut Self::Lane);

    /// Like [`write`](Self::write), but with a non-temporal store where the CPU has one. That
    /// bypasses the caches, which saves reading the cache line first. It is faster when whole lines
    /// are written to an output that is larger than the caches.
    ///
    /// # Safety
    ///
    /// As for `write`. The address must also be aligned for the whole vector, and this thread must
    /// call [`finish_streaming`](super::finish_streaming) before anything else accesses it.
    #[inline(always)]
    unsafe fn stream(self, target: *mut Self::Lane) {
        // SAFETY: the caller's promise.
        unsafe { self.write(target) }
    }

    /// `self · factor + addend`, with one rounding where the CPU can fuse them.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// The sum of the lanes, in an order that depends only on the instruction set.
    fn sum(self) -> Self::Lane;

    /// Loads the first `count` lanes and zeroes the others.
    ///
    /// # Safety
    ///
    /// `count` must be at most `LANES`, and that many elements must be readable at `source`.
    #[inline(always)]
    unsafe fn read_partial(simd: Self::Simd, source: *const Self::Lane, count: usize) -> Self {
        Self::from_fn(simd, |lane| {
            if lane < count {
                // SAFETY: only the first `count` elements are read.
                unsafe { *source.add(lane) }
            } else {
                Element::ZERO
            }
        })
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    ///
    /// `count` must be at most `LANES`, and that many elements must be writable at `target`.
    #[inline(always)]
    unsafe fn write_partial(self, target: *mut Self::Lane, count: usize) {
        for (lane, &value) in self.lanes()[..Self::LANES].iter().enumerate() {
            if lane < count {
                // SAFETY: only the first `count` elements are written.
                unsafe { *target.add(lane) = value };
            }
        }
    }

    /// Zero in every lane.
    #[inline(always)]
    fn zero(simd: Self::Simd) -> Self {
        Self::splat(simd, Element::ZERO)
    }

    /// `value(lane)` in each lane.
    #[inline(always)]
    fn from_fn(simd: Self::Simd, mut value: impl FnMut(usize) -> Self::Lane) -> Self {
        let mut lanes = [Element::ZERO; MAX_LANES];
        for (lane, slot) in lanes[..Self::LANES].iter_mut().enumerate() {
            *slot = value(lane);
        }
        Self::load(simd, &lanes)
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self) -> [Self::Lane; MAX_LANES] {
        let mut lanes = [Element::ZERO; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }

    /// Loads the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn load(simd: Self::Simd, source: &[Self::Lane]) -> Self {
        // SAFETY: the slice has `LANES` elements.
        unsafe { Self::read(simd, source[..Self::LANES].as_ptr()) }
    }

    /// Stores to the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn store(self, target: &mut [Self::Lane]) {
        // SAFETY: the slice has `LANES` elements.
        unsafe { self.write(target[..Self::LANES].as_mut_ptr()) }
    }

    /// Loads as many elements as there are, up to `LANES`, and zeroes the other lanes.
    #[inline(always)]
    fn load_partial(simd: Self::Simd, source: &[Self::Lane]) -> Self {
        // SAFETY: the count exceeds neither the slice nor the vector.
        unsafe { Self::read_partial(simd, source.as_ptr(), source.len().min(Self::LANES)) }
    }

    /// Stores as many lanes as `target` has room for.
    #[inline(always)]
    fn store_partial(self, target: &mut [Self::Lane]) {
        // SAFETY: the count exceeds neither the slice nor the vector.
        unsafe { self.write_partial(target.as_mut_ptr(), target.len().min(Self::LANES)) }
    }

    /// `self · scale + addend`. For complex lanes this is cheaper than a splat and a `mul_add`.
    #[inline(always)]
    fn scaled_add(self, scale: Self::Lane, addend: Self) -> Self {
        self.mul_add(Self::splat(self.simd(), scale), addend)
    }

    /// `self · re + addend[0]` and `self · im + addend[1]`, where `scale = re + im·i`. A long sum
    /// that is kept in these two parts needs no shuffle until [`join_parts`](Self::join_parts). A
    /// real scale leaves the second part alone.
    #[inline(always)]
    fn scaled_add_parts(self, scale: Self::Lane, addend: [Self; 2]) -> [Self; 2] {
        [self.scaled_add(scale, addend[0]), addend[1]]
    }

    /// `parts[0] + parts[1]·i`, or the first part if the lanes are real.
    #[inline(always)]
    fn join_parts(parts: [Self; 2]) -> Self {
        parts[0]
    }

    /// Makes the compiler compute this vector before any later load, without emitting an
    /// instruction. The compiler may otherwise move all the loads of an unrolled loop to its top,
    /// and run out of registers.
    #[inline(always)]
    fn pin(self) {}

    /// The complex conjugate of each lane.
    #[inline(always)]
    fn conj(self) -> Self {
        self
    }

    /// The lanes of both vectors in turn, `a₀ b₀ a₁ b₁ …`, as two vectors.
    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        let sources = [self.lanes(), other.lanes()];
        let nth = |index: usize| sources[index % 2][index / 2];
        let simd = self.simd();
        [
            Self::from_fn(simd, nth),
            Self::from_fn(simd, |lane| nth(Self::LANES + lane)),
        ]
    }
}

/// A vector of real floats, with the shuffles that complex arithmetic on pairs of lanes needs.
pub trait FloatVector: Vector {
    /// The square root of each lane.
    fn sqrt(self) -> Self;

    /// `a₁ a₀ a₃ a₂ …`
    #[inline(always)]
    fn swap_pairs(self) -> Self {
        let lanes = self.lanes();
        Self::from_fn(self.simd(), |lane| lanes[lane ^ 1])
    }

    /// `a₀ a₀ a₂ a₂ …` and `a₁ a₁ a₃ a₃ …`
    #[inline(always)]
    fn spread_pairs(self) -> [Self; 2] {
        let (lanes, simd) = (self.lanes(), self.simd());
        [
            Self::from_fn(simd, |lane| lanes[lane & !1]),
            Self::from_fn(simd, |lane| lanes[lane | 1]),
        ]
    }
}
