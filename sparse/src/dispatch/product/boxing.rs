//! A product's passage to and from a stack, where it takes four places:
//! `Tensor a, Tensor b, Tensor? bias, Options? options`.
//!
//! The tensors stand apart from the options so that a boxed kernel finds every operand, whatever
//! the operator. Typed calls pass the product as it is.

use alloc::{boxed::Box, vec, vec::Vec};

use super::{MatmulOptions, Prepared, Product, Result};
use crate::dispatch::boxing::sealed::Sealed;
use crate::dispatch::{
    Argument, Arguments, DispatchError, DispatchKeySet, Return, Stack, Type, Value,
};

impl<'a> Product<'a> {
    /// `None` if the values are not of the four types. They may have changed since they were
    /// boxed, so they are checked again.
    pub(in crate::dispatch) fn unboxed(values: &'a [Value<'_>]) -> Option<Result<Self>> {
        let [a, b, bias, options] = values else {
            return None;
        };
        let bias = match bias {
            Value::None => None,
            bias => Some(bias.as_tensor()?),
        };
        let mut options = match options {
            Value::None => MatmulOptions::new(),
            Value::Options(options) => **options,
            _ => return None,
        };
        options.epilogue = options.epilogue.replacing_bias(bias);
        Some(Self::new(a.as_tensor()?, b.as_tensor()?, options))
    }
}

impl Sealed for Product<'static> {}
impl Arguments for Product<'static> {
    type Borrowed<'a> = Product<'a>;
    fn types() -> Vec<Type> {
        let optional = |ty| Type::Optional(Box::new(ty));
        vec![
            Type::Tensor,
            Type::Tensor,
            optional(Type::Tensor),
            optional(Type::Options),
        ]
    }
    #[inline]
    fn keys(product: &Product<'_>) -> DispatchKeySet {
        let bias = product.options.epilogue.bias();
        product.a.keys() | product.b.keys() | bias.map_or(DispatchKeySet::EMPTY, |bias| bias.keys())
    }
    fn push<'a>(product: Self::Borrowed<'a>, stack: &mut Stack<'a>) {
        let Product {
            a, b, mut options, ..
        } = product;
        let bias = options.epilogue.bias().map_or(Value::None, Value::Tensor);
        options.epilogue = options.epilogue.replacing_bias(None);
        // Default options are passed as `None`, so that the usual call allocates nothing.
        let options = if options.are_default() {
            Value::None
        } else {
            Value::Options(Box::new(options))
        };
        stack.extend([Value::Tensor(a), Value::Tensor(b), bias, options]);
    }
    fn from_stack<'a>(stack: &'a mut [Value<'_>]) -> Option<Product<'a>> {
        Product::unboxed(stack)?.ok()
    }
    fn any_is_owned(_: &[Value<'_>]) -> bool {
        true
    }
    fn objection(stack: &[Value<'_>]) -> Option<DispatchError> {
        Product::unboxed(stack)?.err()
    }
}

impl<A: Argument> Arguments for (A, Product<'static>) {
    type Borrowed<'a> = (A::Borrowed<'a>, Product<'a>);
    fn types() -> Vec<Type> {
        [vec![A::ty()], Product::types()].concat()
    }
    #[inline]
    fn keys((first, product): &Self::Borrowed<'_>) -> DispatchKeySet {
        A::keys(first) | Product::keys(product)
    }
    fn push<'a>((first, product): Self::Borrowed<'a>, stack: &mut Stack<'a>) {
        stack.push(A::to_value(first));
        Product::push(product, stack);
    }
    fn from_stack<'a>(stack: &'a mut [Value<'_>]) -> Option<Self::Borrowed<'a>> {
        let (first, rest) = stack.split_first_mut()?;
        Some((A::from_value(first)?, Product::from_stack(rest)?))
    }
    fn any_is_owned(_: &[Value<'_>]) -> bool {
        true
    }
    fn objection(stack: &[Value<'_>]) -> Option<DispatchError> {
        Product::objection(stack.get(1..)?)
    }
}

impl Sealed for Box<dyn Prepared> {}
impl Return for Box<dyn Prepared> {
    fn ty() -> Type {
        Type::Plan
    }
    fn into_value<'a>(self) -> Value<'a> {
        Value::Plan(self)
    }
    fn take(value: Value<'_>) -> Option<Self> {
        if let Value::Plan(plan) = value {
            Some(plan)
        } else {
            None
        }
    }
}
