//! Scratch on the stack, for the routes that need no workspace.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use tilewise_core::Scalar;

/// The most bytes that can be asked for.
pub(crate) const BYTES: usize = if cfg!(target_os = "none") {
    1 << 10
} else {
    68 << 10
};

/// Calls `work` with `length` zeros, which start on a cache line.
#[inline(always)]
pub(super) fn with_zeros<A: Scalar>(length: usize, work: &mut dyn FnMut(&mut [A])) {
    // A function touches each page of its frame on entry, so a small request gets a small frame.
    const PAGE: usize = 4 << 10;

    if BYTES > PAGE && length * size_of::<A>() <= PAGE {
        in_frame::<A, PAGE>(length, work);
    } else {
        in_frame::<A, BYTES>(length, work);
    }
}

#[inline(never)]
fn in_frame<A: Scalar, const N: usize>(length: usize, work: &mut dyn FnMut(&mut [A])) {
    #[repr(align(64))]
    struct Aligned<const N: usize>(MaybeUninit<[u8; N]>);

    assert!(length <= N / size_of::<A>());
    let mut frame = Aligned::<N>(MaybeUninit::uninit());
    let start = frame.0.as_mut_ptr().cast::<A>();
    // SAFETY: the frame is aligned and has room for that many, and zero bytes are a scalar.
    work(unsafe {
        start.write_bytes(0, length);
        core::slice::from_raw_parts_mut(start, length)
    });
}
