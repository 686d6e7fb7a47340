//! What a format may keep its arrays in.

use core::ops::Deref;

/// An array behind a sparse format: a slice, a mutable slice, a `Vec` or a `Cow`.
///
/// The trait is sealed: kernels rely on validated indices never changing.
pub trait Storage: sealed::Sealed + Deref<Target = [Self::Item]> + Send + Sync {
    /// The array's element type.
    type Item;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! storage {
    ($($array:ty),*) => {$(
        impl<E: Clone> sealed::Sealed for $array {}

        impl<E: Clone + Send + Sync> Storage for $array {
            type Item = E;
        }
    )*};
}

storage!(&[E], &mut [E]);
#[cfg(feature = "alloc")]
storage!(alloc::vec::Vec<E>, alloc::borrow::Cow<'_, [E]>);
