//! Kernels: boxed, typed, or the marker that lets a call fall through.

use alloc::{boxed::Box, sync::Arc};
use core::{any::Any, fmt};

use super::signature::Signature;
use super::{Arguments, Call, DispatchError, Returns, Stack, Value};

/// What runs when a call reaches a key. Clones share one function.
#[derive(Clone)]
pub struct Kernel(Option<Arc<dyn Function>>);

impl Kernel {
    /// A kernel that takes its arguments from a stack and leaves its results in their place.
    /// It can serve any operator.
    pub fn boxed(
        function: impl Fn(&Call<'_>, &mut Stack<'_>) -> Result<(), DispatchError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Some(Arc::new(Boxed(function))))
    }

    /// A kernel that takes a tuple `A` of Rust values and returns `R`.
    /// Registering it compares those types with the schema.
    pub fn typed<A: Arguments, R: Returns>(
        function: impl Fn(&Call<'_>, A::Borrowed<'_>) -> Result<R, DispatchError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Some(Arc::new(Typed::<A, R>(Box::new(function)))))
    }

    /// The marker that makes calls skip its key, at no cost to them.
    pub const fn fallthrough() -> Self {
        Self(None)
    }

    /// `None` for the fallthrough marker.
    pub(super) fn function(&self) -> Option<&Arc<dyn Function>> {
        self.0.as_ref()
    }

    pub(super) fn signature(&self) -> Option<Signature> {
        self.function()?.signature()
    }

    pub(super) fn style(&self) -> &'static str {
        match (self.function(), self.signature()) {
            (None, _) => "fallthrough",
            (_, None) => "boxed",
            (_, Some(_)) => "typed",
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.style())
    }
}

/// The function of a kernel. Any kernel can be called boxed, and then checks its arguments. A typed
/// call first tries to downcast the function to [`Typed`].
pub(super) trait Function: Any + Send + Sync {
    fn call_boxed(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError>;
    fn signature(&self) -> Option<Signature>;
}

struct Boxed<F>(F);

impl<F> Function for Boxed<F>
where
    F: Fn(&Call<'_>, &mut Stack<'_>) -> Result<(), DispatchError> + Send + Sync + 'static,
{
    fn call_boxed(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        call.schema.check_arguments(stack)?;
        (self.0)(call, stack)?;
        call.schema.check_results(stack)
    }

    fn signature(&self) -> Option<Signature> {
        None
    }
}

type TypedFn<A, R> =
    dyn Fn(&Call<'_>, <A as Arguments>::Borrowed<'_>) -> Result<R, DispatchError> + Send + Sync;

pub(super) struct Typed<A: Arguments, R>(pub(super) Box<TypedFn<A, R>>);

impl<A: Arguments, R: Returns> Function for Typed<A, R> {
    fn call_boxed(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        let Some(arguments) = A::from_stack(stack) else {
            return Err(refusal(call, stack, A::objection));
        };
        let results = (self.0)(call, arguments)?;
        clear::<A>(stack);
        results.push(stack);
        Ok(())
    }

    fn signature(&self) -> Option<Signature> {
        Some(Signature::of::<A, R>())
    }
}

/// The error for a stack that failed to unbox. A typed kernel's signature matches the schema, so
/// unboxing has already done the check, and this only finds out what to say.
#[cold]
fn refusal(
    call: &Call<'_>,
    stack: &Stack<'_>,
    objection: fn(&[Value<'_>]) -> Option<DispatchError>,
) -> DispatchError {
    let misfit = call.schema.check_arguments(stack).err();
    misfit.or_else(|| objection(stack)).unwrap_or_else(|| {
        call.schema
            .misfit("an argument has a value that the kernel does not know".into())
    })
}

/// `stack.clear()`, without a call of the destructor for each value unless one owns memory.
#[inline(always)]
fn clear<A: Arguments>(stack: &mut Stack<'_>) {
    if A::any_is_owned(stack) {
        return stack.clear();
    }
    while let Some(value) = stack.pop() {
        core::mem::forget(value);
    }
}
