//! A schema and its Rust types, stated once.

use core::{fmt, marker::PhantomData};

use super::{
    Arguments, Call, DispatchError, DispatchKey, DispatchKeySet, Dispatcher, Kernel, Registration,
    Returns, TypedHandle,
};

/// An operator's schema with the Rust types `A` and `R` that go with it. Kept in a `const`, it
/// lets kernels and callers leave out the name and the types.
///
/// ```
/// use tilewise_sparse::dispatch::{Dispatcher, Operator, Scope};
///
/// const TWICE: Operator<(i64,), i64> = Operator::new("demo::twice(int n) -> int", &[]);
///
/// let dispatcher = Dispatcher::new();
/// TWICE.define(&dispatcher, file!())?.keep();
/// TWICE.implement(&dispatcher, None, file!(), |_, (n,)| Ok(2 * n))?.keep();
/// assert_eq!(TWICE.handle(&dispatcher)?.call(&Scope::new(), (21,))?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Operator<A, R> {
    schema: &'static str,
    tags: &'static [&'static str],
    types: PhantomData<fn(A) -> R>,
}

impl<A: Arguments, R: Returns> Operator<A, R> {
    /// Pairs a schema and its tags with the types. They are compared when a kernel or handle is made.
    pub const fn new(schema: &'static str, tags: &'static [&'static str]) -> Self {
        Self {
            schema,
            tags,
            types: PhantomData,
        }
    }

    /// `namespace::name`, or `namespace::name.overload`.
    pub fn name(&self) -> &'static str {
        self.schema.split('(').next().unwrap_or_default().trim()
    }

    /// Registers the schema.
    ///
    /// # Errors
    /// As [`Dispatcher::register_def`].
    pub fn define(&self, on: &Dispatcher, debug: &str) -> Result<Registration, DispatchError> {
        on.register_def(self.schema, debug, self.tags)
    }

    /// Registers a typed kernel.
    ///
    /// # Errors
    /// As [`Dispatcher::register_impl`].
    pub fn implement(
        &self,
        on: &Dispatcher,
        key: impl Into<Option<DispatchKey>>,
        debug: &str,
        kernel: impl Fn(&Call<'_>, A::Borrowed<'_>) -> Result<R, DispatchError> + Send + Sync + 'static,
    ) -> Result<Registration, DispatchError> {
        on.register_impl(self.name(), key, self.kernel(kernel), debug)
    }

    /// Wraps a function of this operator's types.
    pub fn kernel(
        &self,
        kernel: impl Fn(&Call<'_>, A::Borrowed<'_>) -> Result<R, DispatchError> + Send + Sync + 'static,
    ) -> Kernel {
        Kernel::typed::<A, R>(kernel)
    }

    /// A handle to keep and call.
    ///
    /// # Errors
    /// If the schema is not registered, or differs from the types.
    pub fn handle(&self, on: &Dispatcher) -> Result<TypedHandle<A, R>, DispatchError> {
        on.find_schema_or_err(self.name())?.typed()
    }

    /// Calls this operator from within a kernel, on `keys` as they are. It looks the operator up
    /// each time, which a kept [`handle`](Self::handle) avoids.
    ///
    /// # Errors
    /// As [`TypedHandle::call`].
    pub fn call_from(
        &self,
        outer: &Call<'_>,
        keys: impl Into<DispatchKeySet>,
        arguments: A::Borrowed<'_>,
    ) -> Result<R, DispatchError> {
        let operator = outer.dispatcher().find_schema_or_err(self.name())?;
        operator.dispatch_typed::<A, R>(outer.scope(), keys.into(), arguments)
    }
}

impl<A, R> fmt::Debug for Operator<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(&self.schema).finish()
    }
}
