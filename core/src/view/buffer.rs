//! The two kinds of borrow that a view can hold.

use core::ptr::NonNull;

use crate::Element;
use crate::sealed::Sealed;

/// What a view borrows: `&[T]` to read, or `&mut [T]` to write as well.
pub trait Buffer: Sealed + Sized {
    /// The type of the elements.
    type Element: Element;

    #[doc(hidden)]
    const MUTABLE: bool;

    #[doc(hidden)]
    fn into_raw(self) -> NonNull<[Self::Element]>;
}

impl<T> Sealed for &[T] {}

impl<T: Element> Buffer for &[T] {
    type Element = T;

    const MUTABLE: bool = false;

    #[inline]
    fn into_raw(self) -> NonNull<[T]> {
        self.into()
    }
}

impl<T> Sealed for &mut [T] {}

impl<T: Element> Buffer for &mut [T] {
    type Element = T;

    const MUTABLE: bool = true;

    #[inline]
    fn into_raw(self) -> NonNull<[T]> {
        self.into()
    }
}
