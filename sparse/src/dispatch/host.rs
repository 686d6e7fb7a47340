//! Borrowed views of host memory whose element type is known only at run time.
//!
//! `Any` cannot hide a type that borrows, so the views go into an enum with one variant for each
//! element type.

use core::{any::Any, fmt};

use tilewise_core::{DType, Element, Layout, TensorView, TensorViewMut, bf16, c32, c64, f16};

use crate::SparseView;

/// A type that borrows elements of any one type.
trait Family: 'static {
    type View<'a, T: Element>;
}

struct Dense;
struct DenseMut;
struct Sparse;

impl Family for Dense {
    type View<'a, T: Element> = TensorView<'a, T>;
}

impl Family for DenseMut {
    type View<'a, T: Element> = TensorViewMut<'a, T>;
}

impl Family for Sparse {
    type View<'a, T: Element> = SparseView<'a, T>;
}

struct Of<'a, F: Family, T: Element>(F::View<'a, T>);

impl<'a, F: Family, T: Element> Of<'a, F, T> {
    /// `Some` if `T` is `U`. A function that is generic over the lifetime has a `'static` type, so
    /// `Any` can compare what it cannot compare for the views.
    #[inline]
    fn retyped<U: Element>(self) -> Option<Of<'a, F, U>> {
        type Cast<F, T, U> = for<'b> fn(Of<'b, F, T>) -> Of<'b, F, U>;
        let identity: Cast<F, T, T> = |view| view;
        (&identity as &dyn Any)
            .downcast_ref::<Cast<F, T, U>>()
            .map(|cast| cast(self))
    }
}

macro_rules! erased {
    ($($dtype:ident $T:ty),*) => {
        enum Erased<'a, F: Family> {
            $($dtype(Of<'a, F, $T>),)*
        }

        impl<'a, F: Family> Erased<'a, F> {
            #[inline]
            fn new<T: Element>(view: F::View<'a, T>) -> Self {
                let erased = match T::DTYPE {
                    $(DType::$dtype => Of::<F, T>(view).retyped().map(Self::$dtype),)*
                    _ => None,
                };
                erased.expect("every element type has a variant")
            }

            #[inline]
            fn get<T: Element>(self) -> Option<F::View<'a, T>> {
                match self {
                    $(Self::$dtype(view) if T::DTYPE == DType::$dtype => Some(view.retyped::<T>()?.0),)*
                    _ => None,
                }
            }
        }
    };
}

erased!(F16 f16, BF16 bf16, F32 f32, F64 f64, C32 c32, C64 c64, I8 i8, I32 i32);

/// What an [`Operand`](super::Operand) in host memory lends to the CPU kernels.
/// Make one with `into` from a [`TensorView`] or a [`SparseView`].
pub struct HostView<'a>(Stored<'a>);

enum Stored<'a> {
    Dense(Erased<'a, Dense>),
    Sparse(Erased<'a, Sparse>),
}

/// A [`HostView`] for writing. Make one with `into` from a [`TensorViewMut`].
pub struct HostViewMut<'a>(Erased<'a, DenseMut>);

impl<'a> HostView<'a> {
    #[inline]
    pub(super) fn dense<T: Element>(self) -> Option<TensorView<'a, T>> {
        if let Stored::Dense(erased) = self.0 {
            erased.get()
        } else {
            None
        }
    }

    #[inline]
    pub(super) fn sparse<T: Element>(self) -> Option<SparseView<'a, T>> {
        if let Stored::Sparse(erased) = self.0 {
            erased.get()
        } else {
            None
        }
    }
}

impl<'a> HostViewMut<'a> {
    pub(super) fn of_values<T: Element>(values: &'a mut [T]) -> Option<Self> {
        let layout = Layout::packed([values.len()]).ok()?;
        TensorViewMut::from_layout(values, layout)
            .ok()
            .map(Self::from)
    }

    #[inline]
    pub(super) fn dense<T: Element>(self) -> Option<TensorViewMut<'a, T>> {
        self.0.get()
    }
}

impl<'a, T: Element> From<TensorView<'a, T>> for HostView<'a> {
    fn from(view: TensorView<'a, T>) -> Self {
        Self(Stored::Dense(Erased::new::<T>(view)))
    }
}

impl<'a, T: Element> From<SparseView<'a, T>> for HostView<'a> {
    fn from(view: SparseView<'a, T>) -> Self {
        Self(Stored::Sparse(Erased::new::<T>(view)))
    }
}

impl<'a, T: Element> From<TensorViewMut<'a, T>> for HostViewMut<'a> {
    fn from(view: TensorViewMut<'a, T>) -> Self {
        Self(Erased::new::<T>(view))
    }
}

impl fmt::Debug for HostView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostView").finish_non_exhaustive()
    }
}

impl fmt::Debug for HostViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostViewMut").finish_non_exhaustive()
    }
}
