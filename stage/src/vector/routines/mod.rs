//! The innermost loops of the vector operations, over contiguous elements: the only code here that
//! knows an element type.
//!
//! There is one table for each type, compiled once in this crate, and a program links only the
//! tables of the types that it uses. Each routine picks its instruction set when it is called.

mod apply;
mod arithmetic;
mod convert;
mod fold;

pub(super) use apply::{Rule, Run};
pub(super) use arithmetic::Arithmetic;
pub(super) use fold::Term;
use tilewise_core::{DType, Element, c64, with_dtype};

/// Applies a rule to elements of an accumulator type.
pub(super) type Apply = unsafe fn(&Run);

/// Converts the given number of elements from the second address to the first. The two runs must
/// not overlap.
pub(super) type Convert = unsafe fn(*mut u8, *const u8, usize);

/// The routines for one element type. They take the addresses of aligned elements.
pub(super) struct Routines {
    /// On the accumulator type.
    pub(super) apply: Apply,
    /// Folds so many elements of two runs, and writes the result at the last address.
    pub(super) fold: unsafe fn(Term, [*const u8; 2], usize, *mut u8),
}

/// The conversions of one element type. They are a table of their own, so that casting from a type
/// does not link its arithmetic.
pub(super) struct Casts {
    dtype: DType,
    /// Converts to the accumulator type. It is `None` if this type is its own accumulator.
    pub(super) widen: Option<Convert>,
    /// Converts from the accumulator type. It is `None` if this type is its own accumulator.
    pub(super) narrow: Option<Convert>,
    /// To the [`hub`] of this type.
    to_hub: Convert,
    from_f64: Convert,
    from_c64: Convert,
    from_i64: Convert,
}

/// The intermediate type of a cast from `dtype`. It holds every value of `dtype` exactly, so the
/// cast rounds only once. Each of the nine types then needs routines from three hubs, not from the
/// eight other types.
const fn hub(dtype: DType) -> DType {
    match dtype {
        DType::I64 => DType::I64,
        DType::C32 | DType::C64 => DType::C64,
        _ => DType::F64,
    }
}

impl Routines {
    #[inline(always)]
    pub(super) fn of<T: Element>() -> &'static Self {
        with_dtype!(T::DTYPE, E => {
            #[inline(never)]
            fn table() -> &'static Routines {
                &Routines { apply: apply::apply::<<E as Element>::Acc>, fold: fold::fold::<E> }
            }
            table()
        })
    }
}

impl Casts {
    #[inline(always)]
    pub(super) fn of<T: Element>() -> &'static Self {
        with_dtype!(T::DTYPE, E => {
            #[inline(never)]
            fn table() -> &'static Casts {
                const { &Casts::new::<E>() }
            }
            table()
        })
    }

    const fn new<T: Element>() -> Self {
        let is_narrow = size_of::<T>() < size_of::<T::Acc>();
        Self {
            dtype: T::DTYPE,
            widen: if is_narrow {
                Some(convert::widen::<T>)
            } else {
                None
            },
            narrow: if is_narrow {
                Some(convert::narrow::<T>)
            } else {
                None
            },
            to_hub: match hub(T::DTYPE) {
                DType::F64 => convert::cast_vectorized::<T, f64>,
                _ => convert::cast::<T, c64>,
            },
            from_f64: convert::cast_vectorized::<f64, T>,
            from_c64: convert::cast::<c64, T>,
            from_i64: convert::cast::<i64, T>,
        }
    }

    /// The one or two steps that cast this type to another, and the size of the type between them.
    pub(super) fn route_to(&self, target: &Self) -> ([Option<Convert>; 2], usize) {
        let accumulator = self.dtype.accumulator();
        if accumulator == target.dtype.accumulator() {
            return ([self.widen, target.narrow], accumulator.size());
        }
        let hub = hub(self.dtype);
        let from_hub = match hub {
            DType::I64 => target.from_i64,
            DType::C64 => target.from_c64,
            _ => target.from_f64,
        };
        let steps = [
            (self.dtype != hub).then_some(self.to_hub),
            (target.dtype != hub).then_some(from_hub),
        ];
        (steps, hub.size())
    }
}
