//! The Rust types of typed kernels and calls, and their passage to and from a stack.

use alloc::{borrow::Cow, boxed::Box, string::String, vec, vec::Vec};
use core::mem;

use tilewise_core::{Map, Normalization, Reduction};

use super::{Array, DispatchError, DispatchKeySet, Number, Operand, Side, Stack, Type, Value};
use crate::Triangle;
use crate::semiring::Semiring;

pub(super) mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// A Rust type that stands for a schema's argument type.
///
/// | Schema | Rust |
/// |---|---|
/// | `Tensor`, `Tensor(a!)` | `&dyn Operand`, `&mut dyn Operand` |
/// | `int`, `float`, `bool`, `str`, `Scalar` | `i64`, `f64`, `bool`, `&str`, [`Number`] |
/// | `str`, by name | `Map`, `Normalization`, `Reduction`, [`Semiring`], [`Side`](super::Side), [`Triangle`] |
/// | `T?`, `T[]`, `T[n]` | `Option<T>`, `Vec<T>`, `[T; n]` |
///
/// To pass on a `&mut dyn Operand` that came from elsewhere, write `x as _`, which shortens its
/// lifetime to the other arguments'.
pub trait Argument: Sealed + 'static {
    /// The type with its references living for `'a`.
    type Borrowed<'a>;
    /// The schema's type.
    fn ty() -> Type;
    /// The keys that the argument carries.
    fn keys(_argument: &Self::Borrowed<'_>) -> DispatchKeySet {
        DispatchKeySet::EMPTY
    }
    /// Boxes an argument.
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_>;
    /// Unboxes an argument; `None` if the value has another type.
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<Self::Borrowed<'a>>;
    /// Whether a value that unboxes to this type has memory to free.
    #[doc(hidden)]
    fn is_owned(_value: &Value<'_>) -> bool {
        false
    }
}

/// A Rust type that stands for a schema's return type: [`Array`], `i64`, `f64`, `bool`, `String`,
/// [`Number`], and `Option`s and `Vec`s of them.
pub trait Return: Sealed + Sized + 'static {
    /// The schema's type.
    fn ty() -> Type;
    /// Boxes a result.
    fn into_value<'a>(self) -> Value<'a>;
    /// Unboxes a result; `None` if the value has another type or borrows a tensor.
    fn take(value: Value<'_>) -> Option<Self>;
}

/// A tuple of up to twelve [`Argument`]s, a [`Product`](super::Product), or a pair of one
/// argument and a product.
pub trait Arguments: Sealed + 'static {
    /// The tuple with its references living for `'a`.
    type Borrowed<'a>;
    /// The schema's types.
    fn types() -> Vec<Type>;
    /// The keys that the arguments carry.
    fn keys(arguments: &Self::Borrowed<'_>) -> DispatchKeySet;
    /// Boxes the arguments onto `stack`, which is quicker than pushing each.
    fn push<'a>(arguments: Self::Borrowed<'a>, stack: &mut Stack<'a>);
    /// Unboxes the arguments; `None` if their number or a type differs.
    fn from_stack<'a>(stack: &'a mut [Value<'_>]) -> Option<Self::Borrowed<'a>>;
    /// Whether a stack that unboxes to these types has memory to free.
    #[doc(hidden)]
    fn any_is_owned(stack: &[Value<'_>]) -> bool;
    /// An error that says why values of the right schema types still failed to unbox, for arguments
    /// that have checks of their own.
    #[doc(hidden)]
    fn objection(_stack: &[Value<'_>]) -> Option<DispatchError> {
        None
    }
}

/// One [`Return`], or a tuple of up to four.
pub trait Returns: Sealed + Sized + 'static {
    /// The schema's types.
    fn types() -> Vec<Type>;
    /// Boxes the results onto `stack`.
    fn push(self, stack: &mut Stack<'_>);
    /// Unboxes the results; `None` if their number or a type differs.
    fn from_stack(stack: Stack<'_>) -> Option<Self>;
}

macro_rules! plain_values {
    ($($rust:ty: $ty:ident, |$this:ident| $boxed:expr, { $($pattern:pat => $unboxed:expr),+ };)*) => {$(
        impl Sealed for $rust {}

        impl Argument for $rust {
            type Borrowed<'a> = Self;
            fn ty() -> Type {
                Type::$ty
            }
            #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
                argument.into_value()
            }
            #[inline]
            fn from_value(value: &mut Value<'_>) -> Option<Self> {
                match *value {
                    $($pattern => Some($unboxed),)+
                    _ => None,
                }
            }
        }

        impl Return for $rust {
            fn ty() -> Type {
                Type::$ty
            }
            #[inline]
            fn into_value<'a>(self) -> Value<'a> {
                let $this = self;
                $boxed
            }
            fn take(mut value: Value<'_>) -> Option<Self> {
                Self::from_value(&mut value)
            }
        }
    )*};
}

plain_values! {
    bool: Bool, |flag| Value::Bool(flag), { Value::Bool(flag) => flag };
    i64: Int, |int| Value::Int(int), { Value::Int(int) => int };
    f64: Float, |float| Value::Float(float), {
        Value::Float(float) => float,
        Value::Int(int) => int as f64
    };
    Number: Scalar, |number| match number.long_integer() {
        Some(int) => Value::Int(int),
        None if number.is_real() => Value::Float(number.re()),
        None => Value::Complex(number.re(), number.im()),
    }, {
        Value::Float(float) => float.into(),
        Value::Int(int) => int.into(),
        Value::Complex(re, im) => Number::complex(re, im)
    };
}

impl Sealed for &'static dyn Operand {}
impl Argument for &'static dyn Operand {
    type Borrowed<'a> = &'a dyn Operand;
    fn ty() -> Type {
        Type::Tensor
    }
    #[inline]
    fn keys(argument: &Self::Borrowed<'_>) -> DispatchKeySet {
        argument.keys()
    }
    #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
        Value::Tensor(argument)
    }
    #[inline]
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<Self::Borrowed<'a>> {
        value.as_tensor()
    }
    #[inline]
    fn is_owned(value: &Value<'_>) -> bool {
        matches!(value, Value::Array(_))
    }
}

impl Sealed for &'static mut dyn Operand {}
impl Argument for &'static mut dyn Operand {
    type Borrowed<'a> = &'a mut dyn Operand;
    fn ty() -> Type {
        Type::WrittenTensor
    }
    #[inline]
    fn keys(argument: &Self::Borrowed<'_>) -> DispatchKeySet {
        argument.keys()
    }
    #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
        Value::TensorMut(argument)
    }
    #[inline]
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<Self::Borrowed<'a>> {
        value.as_tensor_mut()
    }
    #[inline]
    fn is_owned(value: &Value<'_>) -> bool {
        matches!(value, Value::Array(_))
    }
}

impl Sealed for Array {}
impl Return for Array {
    fn ty() -> Type {
        Type::Tensor
    }
    #[inline]
    fn into_value<'a>(self) -> Value<'a> {
        Value::Array(self)
    }
    fn take(value: Value<'_>) -> Option<Self> {
        if let Value::Array(array) = value {
            Some(array)
        } else {
            None
        }
    }
}

impl Sealed for &'static str {}
impl Argument for &'static str {
    type Borrowed<'a> = &'a str;
    fn ty() -> Type {
        Type::Str
    }
    #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
        Value::Str(argument.into())
    }
    #[inline]
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<&'a str> {
        value.as_str()
    }
    #[inline]
    fn is_owned(value: &Value<'_>) -> bool {
        matches!(value, Value::Str(Cow::Owned(_)))
    }
}

/// Enums that typed calls pass as they are, and boxed calls by name.
macro_rules! named_values {
    ($($enum:ty),*) => {$(
        impl Sealed for $enum {}
        impl Argument for $enum {
            type Borrowed<'a> = Self;
            fn ty() -> Type {
                Type::Str
            }
            fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
                Value::Str(argument.name().into())
            }
            fn from_value(value: &mut Value<'_>) -> Option<Self> {
                let name = value.as_str()?;
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
            fn is_owned(value: &Value<'_>) -> bool {
                <&str>::is_owned(value)
            }
        }
    )*};
}

named_values!(Map, Normalization, Reduction, Semiring, Side, Triangle);

impl Sealed for String {}
impl Return for String {
    fn ty() -> Type {
        Type::Str
    }
    fn into_value<'a>(self) -> Value<'a> {
        Value::Str(self.into())
    }
    fn take(value: Value<'_>) -> Option<Self> {
        if let Value::Str(text) = value {
            Some(text.into_owned())
        } else {
            None
        }
    }
}

impl<T: Sealed> Sealed for Option<T> {}
impl<T: Argument> Argument for Option<T> {
    type Borrowed<'a> = Option<T::Borrowed<'a>>;
    fn ty() -> Type {
        Type::Optional(Box::new(T::ty()))
    }
    fn keys(argument: &Self::Borrowed<'_>) -> DispatchKeySet {
        argument.as_ref().map_or(DispatchKeySet::EMPTY, T::keys)
    }
    #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
        argument.map_or(Value::None, T::to_value)
    }
    #[inline]
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<Self::Borrowed<'a>> {
        if let Value::None = value {
            Some(None)
        } else {
            T::from_value(value).map(Some)
        }
    }
    #[inline]
    fn is_owned(value: &Value<'_>) -> bool {
        T::is_owned(value)
    }
}

impl<T: Return> Return for Option<T> {
    fn ty() -> Type {
        Type::Optional(Box::new(T::ty()))
    }
    fn into_value<'a>(self) -> Value<'a> {
        self.map_or(Value::None, T::into_value)
    }
    fn take(value: Value<'_>) -> Option<Self> {
        if let Value::None = value {
            Some(None)
        } else {
            T::take(value).map(Some)
        }
    }
}

fn keys_of_all<T: Argument>(items: &[T::Borrowed<'_>]) -> DispatchKeySet {
    items
        .iter()
        .fold(DispatchKeySet::EMPTY, |keys, item| keys | T::keys(item))
}

impl<T: Sealed> Sealed for Vec<T> {}
impl<T: Argument> Argument for Vec<T> {
    type Borrowed<'a> = Vec<T::Borrowed<'a>>;
    fn ty() -> Type {
        Type::List(Box::new(T::ty()), None)
    }
    fn keys(argument: &Self::Borrowed<'_>) -> DispatchKeySet {
        keys_of_all::<T>(argument)
    }
    #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
        Value::List(argument.into_iter().map(T::to_value).collect())
    }
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<Self::Borrowed<'a>> {
        let Value::List(items) = value else {
            return None;
        };
        items.iter_mut().map(T::from_value).collect()
    }
    #[inline]
    fn is_owned(value: &Value<'_>) -> bool {
        matches!(value, Value::List(_))
    }
}

impl<T: Return> Return for Vec<T> {
    fn ty() -> Type {
        Type::List(Box::new(T::ty()), None)
    }
    fn into_value<'a>(self) -> Value<'a> {
        Value::List(self.into_iter().map(T::into_value).collect())
    }
    fn take(value: Value<'_>) -> Option<Self> {
        let Value::List(items) = value else {
            return None;
        };
        items.into_iter().map(T::take).collect()
    }
}

impl<T: Sealed, const N: usize> Sealed for [T; N] {}
impl<T: Argument, const N: usize> Argument for [T; N] {
    type Borrowed<'a> = [T::Borrowed<'a>; N];
    fn ty() -> Type {
        Type::List(Box::new(T::ty()), Some(N))
    }
    fn keys(argument: &Self::Borrowed<'_>) -> DispatchKeySet {
        keys_of_all::<T>(argument)
    }
    #[inline]
    fn to_value(argument: Self::Borrowed<'_>) -> Value<'_> {
        Vec::<T>::to_value(argument.into())
    }
    fn from_value<'a>(value: &'a mut Value<'_>) -> Option<Self::Borrowed<'a>> {
        Vec::<T>::from_value(value)?.try_into().ok()
    }
    #[inline]
    fn is_owned(value: &Value<'_>) -> bool {
        Vec::<T>::is_owned(value)
    }
}

/// `stack.extend(values)`, in a form that builds each value in its place and copies none.
#[inline(always)]
fn extend<'a, const N: usize>(stack: &mut Stack<'a>, values: [Value<'a>; N]) {
    // Each value is replaced by `None` as it is taken, so the array need not be dropped.
    let mut values = mem::ManuallyDrop::new(values);
    stack.extend((0..N).map(|nth| mem::take(&mut values[nth])));
}

macro_rules! argument_tuples {
    () => { argument_tuples!(@one); };
    ($head:ident $first:ident $($T:ident $item:ident)*) => {
        argument_tuples!(@one $head $first $($T $item)*);
        argument_tuples!($($T $item)*);
    };
    (@one $($T:ident $item:ident)*) => {
        impl<$($T: Sealed),*> Sealed for ($($T,)*) {}

        impl<$($T: Argument),*> Arguments for ($($T,)*) {
            type Borrowed<'a> = ($($T::Borrowed<'a>,)*);
            fn types() -> Vec<Type> {
                vec![$($T::ty()),*]
            }
            #[inline]
            fn keys(($($item,)*): &Self::Borrowed<'_>) -> DispatchKeySet {
                DispatchKeySet::EMPTY $(| $T::keys($item))*
            }
            #[inline]
            fn push<'a>(($($item,)*): Self::Borrowed<'a>, stack: &mut Stack<'a>) {
                extend(stack, [$($T::to_value($item)),*]);
            }
            #[inline]
            fn from_stack<'a>(stack: &'a mut [Value<'_>]) -> Option<Self::Borrowed<'a>> {
                let [$($item),*] = stack else { return None };
                Some(($($T::from_value($item)?,)*))
            }
            #[inline]
            fn any_is_owned(stack: &[Value<'_>]) -> bool {
                let [$($item),*] = stack else { return true };
                false $(|| $T::is_owned($item))*
            }
        }
    };
}

argument_tuples!(A a B b C c D d E e F f G g H h I i J j K k L l);

impl<T: Return> Returns for T {
    fn types() -> Vec<Type> {
        vec![T::ty()]
    }
    #[inline]
    fn push(self, stack: &mut Stack<'_>) {
        stack.push(self.into_value());
    }
    fn from_stack(stack: Stack<'_>) -> Option<Self> {
        let [only] = stack.try_into().ok()?;
        T::take(only)
    }
}

macro_rules! return_tuples {
    ($(($($T:ident $item:ident)*))*) => {$(
        impl<$($T: Return),*> Returns for ($($T,)*) {
            fn types() -> Vec<Type> {
                vec![$($T::ty()),*]
            }
            #[inline]
            fn push(self, _stack: &mut Stack<'_>) {
                let ($($item,)*) = self;
                $(_stack.push($item.into_value());)*
            }
            fn from_stack(stack: Stack<'_>) -> Option<Self> {
                let [$($item),*] = stack.try_into().ok()?;
                Some(($($T::take($item)?,)*))
            }
        }
    )*};
}

return_tuples!(() (A a B b) (A a B b C c) (A a B b C c D d));
