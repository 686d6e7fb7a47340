//! What a caller hands to a call besides its arguments, and what the kernel is told in turn.

use alloc::string::{String, ToString};
use core::{any::Any, fmt};

use super::{
    Arguments, BackendKeys, DispatchError, DispatchKey, DispatchKeySet, Dispatcher, FunctionSchema,
    Operand, OperatorHandle, Product, Returns, Stack, Value,
};

/// The keys to add to and remove from a call, the modes' settings, and who hears what the kernels
/// chose.
///
/// This is a plain value because `no_std` has no thread-locals. A kernel that makes calls of its
/// own passes on [`Call::scope`].
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    included: DispatchKeySet,
    excluded: DispatchKeySet,
    observer: Option<&'a dyn Fn(Choice)>,
    settings: Option<&'a dyn Any>,
}

impl<'a> Scope<'a> {
    /// A scope that includes and excludes nothing.
    pub const fn new() -> Self {
        Self {
            included: DispatchKeySet::EMPTY,
            excluded: DispatchKeySet::EMPTY,
            observer: None,
            settings: None,
        }
    }

    /// Adds `keys` to every call.
    #[must_use]
    pub fn including(self, keys: impl Into<DispatchKeySet>) -> Self {
        Self {
            included: self.included | keys,
            ..self
        }
    }

    /// Removes `keys` from every call, even where they are included.
    #[must_use]
    pub fn excluding(self, keys: impl Into<DispatchKeySet>) -> Self {
        Self {
            excluded: self.excluded | keys,
            ..self
        }
    }

    /// Sends every [`Choice`] to `observer`, in place of any earlier observer.
    #[must_use]
    pub fn observed_by(self, observer: &'a dyn Fn(Choice)) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Carries a value for modes to read, in place of any earlier one.
    #[must_use]
    pub fn with_settings(self, settings: &'a dyn Any) -> Self {
        Self {
            settings: Some(settings),
            ..self
        }
    }

    /// The value given to [`with_settings`](Self::with_settings), if it is a `T`.
    pub fn settings<T: Any>(&self) -> Option<&'a T> {
        self.settings?.downcast_ref()
    }

    /// The keys of a call whose arguments carry `carried`.
    #[inline]
    pub fn keys_for(&self, carried: DispatchKeySet) -> DispatchKeySet {
        (carried | self.included) - self.excluded
    }

    /// Whether the scope has an observer.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    /// Tells the observer of a choice. Without an observer, `choice` is not evaluated.
    pub fn report(&self, choice: impl FnOnce() -> Choice) {
        if let Some(observer) = self.observer {
            observer(choice());
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("included", &self.included)
            .field("excluded", &self.excluded)
            .finish_non_exhaustive()
    }
}

/// A decision taken on the way to a result, and its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// What was being decided.
    pub subject: Subject,
    /// What was chosen, in a word or two.
    pub name: String,
    /// Why, in a sentence or a few lines.
    pub reason: String,
}

/// What a [`Choice`] decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// Where to run.
    Device,
    /// To run on the CPU what a device lacks.
    Fallback,
    /// Which algorithm to run.
    Kernel,
    /// What a mode did to the call.
    Mode,
    /// Whether a tuned choice was followed.
    Tuning,
}

impl Choice {
    /// A choice of `name` for `subject`.
    pub fn new(subject: Subject, name: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self {
            subject,
            name: name.to_string(),
            reason: reason.to_string(),
        }
    }
}

/// Prints as `subject: name (reason)`.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self.subject {
            Subject::Device => "device",
            Subject::Fallback => "fallback",
            Subject::Kernel => "kernel",
            Subject::Mode => "mode",
            Subject::Tuning => "tuning",
        };
        write!(f, "{subject}: {} ({})", self.name, self.reason)
    }
}

/// The call that a kernel is serving.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(super) operator: &'a OperatorHandle,
    pub(super) schema: &'a FunctionSchema,
    pub(super) scope: &'a Scope<'a>,
    pub(super) keys: DispatchKeySet,
}

impl<'a> Call<'a> {
    /// The operator that was called.
    pub fn operator(&self) -> &'a OperatorHandle {
        self.operator
    }

    /// The operator's schema, which the arguments are known to fit.
    pub fn schema(&self) -> &'a FunctionSchema {
        self.schema
    }

    /// The dispatcher that holds the operator.
    pub fn dispatcher(&self) -> &'a Dispatcher {
        self.operator.dispatcher()
    }

    /// The caller's scope.
    pub fn scope(&self) -> &'a Scope<'a> {
        self.scope
    }

    /// The tensor argument called `name`, if the operator has one and it is present.
    pub fn tensor<'s>(&self, stack: &'s [Value<'_>], name: &str) -> Option<&'s dyn Operand> {
        stack.get(self.schema.position(name)?)?.as_tensor()
    }

    /// The product among the arguments, if the operator takes one.
    ///
    /// # Errors
    /// If it takes none, or the operands and options do not fit one another.
    pub fn product<'s>(&self, stack: &'s [Value<'_>]) -> Result<Product<'s>, DispatchError> {
        let values = self
            .schema
            .position("a")
            .and_then(|first| stack.get(first..));
        let product = values.and_then(Product::unboxed);
        product.unwrap_or_else(|| Err(self.schema.misfit("it holds no product".into())))
    }

    /// The `str` argument called `name`, if the operator has one and it is present.
    pub fn text<'s>(&self, stack: &'s [Value<'_>], name: &str) -> Option<&'s str> {
        stack.get(self.schema.position(name)?)?.as_str()
    }

    /// The key that led to this kernel; `None` if the call had no key.
    pub fn key(&self) -> Option<DispatchKey> {
        self.keys.highest()
    }

    /// The backend of the call's highest backend key; the CPU if it has none.
    pub fn backend(&self) -> BackendKeys {
        self.keys.backend().unwrap_or(BackendKeys::CPU)
    }

    /// The call's keys of lower priority than [`key`](Self::key).
    pub fn keys_below(&self) -> DispatchKeySet {
        self.key()
            .map_or(DispatchKeySet::EMPTY, |key| self.keys.below(key))
    }

    /// Passes the call on to the next key down.
    ///
    /// # Errors
    /// As [`OperatorHandle::redispatch_boxed`].
    pub fn redispatch_boxed(&self, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        self.operator
            .redispatch_boxed(self.scope, self.keys_below(), stack)
    }

    /// Hands the call to the fallback of its key. A kernel does this for a case that it cannot
    /// handle.
    ///
    /// # Errors
    /// If the key has no fallback, or that fails.
    pub fn fall_back<A: Arguments, R: Returns>(
        &self,
        arguments: A::Borrowed<'_>,
    ) -> Result<R, DispatchError> {
        let state = self.dispatcher().state();
        let fallback = self
            .key()
            .and_then(|key| state.fallback(key)?.kernel.function().cloned());
        let fallback =
            fallback.ok_or_else(|| state.missing_kernel(self.operator.name(), self.key()));
        drop(state);
        let fallback = fallback?;
        self.by_boxing::<A, R>(arguments, &|stack| fallback.call_boxed(self, stack))
    }

    /// Lets `boxed` serve a typed call: it finds the arguments on a stack, and leaves the results
    /// in their place.
    ///
    /// # Errors
    /// If it fails, or leaves results of other types.
    #[inline(never)]
    pub fn by_boxing<A: Arguments, R: Returns>(
        &self,
        arguments: A::Borrowed<'_>,
        boxed: &dyn Fn(&mut Stack<'_>) -> Result<(), DispatchError>,
    ) -> Result<R, DispatchError> {
        let mut stack = Stack::new();
        A::push(arguments, &mut stack);
        boxed(&mut stack)?;
        R::from_stack(stack).ok_or_else(|| {
            self.schema
                .misfit("a typed call cannot take the kernel's results".into())
        })
    }

    /// Passes the call on to the next key down, without boxing if that kernel is typed.
    ///
    /// # Errors
    /// As [`TypedHandle::call`](super::TypedHandle::call).
    pub fn redispatch<A: Arguments, R: Returns>(
        &self,
        arguments: A::Borrowed<'_>,
    ) -> Result<R, DispatchError> {
        self.operator
            .dispatch_typed::<A, R>(self.scope, self.keys_below(), arguments)
    }
}
