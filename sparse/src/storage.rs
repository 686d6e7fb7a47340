//! What a format may keep its arrays in.

#[cfg(feature = "alloc")]
use alloc::{borrow::Cow, sync::Arc, vec::Vec};
use core::ops::Deref;

/// An array behind a sparse format: a slice, a mutable slice, a `Vec`, a `Cow` or a shared array.
///
/// The trait is sealed: kernels rely on validated indices never changing.
pub trait Storage: sealed::Sealed + Deref<Target = [Self::Item]> + Send + Sync {
    /// The array's element type.
    type Item;
    /// The array as constructors take it and `into_parts` returns it: a `Vec` for a shared array,
    /// and otherwise the storage itself.
    type Array;

    #[doc(hidden)]
    fn from_array(array: Self::Array) -> Self;

    #[doc(hidden)]
    fn into_array(self) -> Self::Array;

    /// Shares the array if it can be shared, and otherwise borrows it.
    #[doc(hidden)]
    #[cfg(feature = "alloc")]
    fn lend(&self) -> Lent<'_, Self::Item> {
        Lent::Borrowed(self)
    }
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! storage {
    ($($array:ty $({ $lend:item })?),*) => {$(
        impl<E: Clone> sealed::Sealed for $array {}

        impl<E: Clone + Send + Sync> Storage for $array {
            type Item = E;
            type Array = Self;

            #[inline(always)]
            fn from_array(array: Self) -> Self {
                array
            }

            #[inline(always)]
            fn into_array(self) -> Self {
                self
            }

            $($lend)?
        }
    )*};
}

storage!(&[E], &mut [E]);
#[cfg(feature = "alloc")]
storage!(Vec<E>, Cow<'_, [E]>, Lent<'_, E> {
    fn lend(&self) -> Lent<'_, E> {
        self.clone()
    }
});

/// An array that never changes, and whose clones share it. A [`Pattern`](crate::Pattern) has two.
#[cfg(feature = "alloc")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shared<E>(Arc<Vec<E>>);

#[cfg(feature = "alloc")]
impl<E> Deref for Shared<E> {
    type Target = [E];

    #[inline]
    fn deref(&self) -> &[E] {
        &self.0
    }
}

#[cfg(feature = "alloc")]
impl<E> sealed::Sealed for Shared<E> {}

#[cfg(feature = "alloc")]
impl<E: Clone + Send + Sync> Storage for Shared<E> {
    type Item = E;
    type Array = Vec<E>;

    fn from_array(array: Vec<E>) -> Self {
        Self(Arc::new(array))
    }

    fn into_array(self) -> Vec<E> {
        Arc::unwrap_or_clone(self.0)
    }

    fn lend(&self) -> Lent<'_, E> {
        Lent::Shared(self.clone())
    }
}

/// An array that is either borrowed or shared.
#[cfg(feature = "alloc")]
#[derive(Clone, Debug)]
pub enum Lent<'a, E> {
    /// Someone else's array.
    Borrowed(&'a [E]),
    /// An array that lives as long as any of its holders.
    Shared(Shared<E>),
}

#[cfg(feature = "alloc")]
impl<E: Copy + Send + Sync> Lent<'_, E> {
    /// Copies the array if it is borrowed.
    pub(crate) fn into_shared(self) -> crate::Result<Shared<E>> {
        match self {
            Self::Borrowed(array) => crate::memory::copy(array).map(Shared::from_array),
            Self::Shared(array) => Ok(array),
        }
    }
}

#[cfg(feature = "alloc")]
impl<E> Deref for Lent<'_, E> {
    type Target = [E];

    #[inline]
    fn deref(&self) -> &[E] {
        match self {
            Self::Borrowed(array) => array,
            Self::Shared(array) => array,
        }
    }
}

#[cfg(feature = "alloc")]
impl<E: PartialEq> PartialEq for Lent<'_, E> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
