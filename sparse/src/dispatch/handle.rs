//! Handles on operators, through which calls are made.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::{any::Any, fmt};

use spin::mutex::SpinMutex;

use super::kernel::Typed;
use super::signature::Signature;
use super::table::Table;
use super::{
    Arguments, Call, DispatchError, DispatchKey, DispatchKeySet, Dispatcher, FunctionSchema,
    Provider, Returns, Scope, Stack, TypedHandle,
};

/// An operator of a [`Dispatcher`], by name. It stays valid whatever is registered or dropped, and
/// each call sees the registrations of that moment.
///
/// As long as the operator's registrations have not changed since the handle was made, a call
/// writes no memory outside its own stack, so threads can share the handle at no cost. After a
/// change, each call also writes to the handle, so give each thread its own clone.
pub struct OperatorHandle {
    dispatcher: Dispatcher,
    name: Arc<str>,
    pub(super) first: Arc<Table>,
    latest: SpinMutex<Option<Lease>>,
}

/// A table on loan to a call. The outer `Arc` belongs to one handle, so counting its references
/// writes to no cache line that other handles share.
type Lease = Arc<Arc<Table>>;

impl OperatorHandle {
    pub(super) fn new(dispatcher: &Dispatcher, name: Arc<str>) -> Self {
        let first = dispatcher.table(&name);
        Self {
            dispatcher: dispatcher.clone(),
            name,
            first,
            latest: SpinMutex::new(None),
        }
    }

    /// `namespace::name`, or `namespace::name.overload`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The dispatcher that holds the operator.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// The schema, if one is registered.
    pub fn schema(&self) -> Option<FunctionSchema> {
        self.latest()
            .definition
            .as_ref()
            .map(|definition| definition.schema.clone())
    }

    /// The tags given with the schema.
    pub fn tags(&self) -> Vec<String> {
        self.latest()
            .definition
            .as_ref()
            .map_or_else(Vec::new, |found| found.tags.clone())
    }

    /// What serves `key` for this operator, if anything does.
    pub fn provider(&self, key: DispatchKey) -> Option<Provider> {
        self.dispatcher.state().provider(&self.name, key)
    }

    /// The registrations and the table computed from them, as text.
    pub fn dump(&self) -> String {
        self.dispatcher.state().dump(&self.name)
    }

    /// A handle that calls with the Rust types `A` and `R`.
    ///
    /// # Errors
    /// If there is no schema, or the types differ from it.
    pub fn typed<A: Arguments, R: Returns>(&self) -> Result<TypedHandle<A, R>, DispatchError> {
        Signature::of::<A, R>().check(self.schema_in(&self.latest())?, "a typed handle")?;
        Ok(TypedHandle::new(self.clone()))
    }

    /// Checks `stack` against the schema, fills in defaults, runs the kernel of the highest key,
    /// and leaves the results in place of the arguments.
    ///
    /// # Errors
    /// If there is no schema, the stack does not fit it, the key has no kernel, or the kernel fails.
    pub fn call_boxed(
        &self,
        scope: &Scope<'_>,
        stack: &mut Stack<'_>,
    ) -> Result<(), DispatchError> {
        self.dispatch_boxed(scope, stack, |carried| scope.keys_for(carried))
    }

    /// Like [`call_boxed`](Self::call_boxed), but runs the kernel of `key` whatever the arguments
    /// carry. That kernel can redispatch to the call's lower keys.
    ///
    /// # Errors
    /// As `call_boxed`.
    pub fn call_boxed_for_dispatch_key(
        &self,
        scope: &Scope<'_>,
        key: DispatchKey,
        stack: &mut Stack<'_>,
    ) -> Result<(), DispatchError> {
        self.dispatch_boxed(scope, stack, |carried| {
            scope.keys_for(carried).below(key) | key
        })
    }

    /// Like [`call_boxed`](Self::call_boxed), but dispatches on `keys` as they are: neither the
    /// arguments nor `scope` add or remove any.
    ///
    /// # Errors
    /// As `call_boxed`.
    pub fn redispatch_boxed(
        &self,
        scope: &Scope<'_>,
        keys: DispatchKeySet,
        stack: &mut Stack<'_>,
    ) -> Result<(), DispatchError> {
        self.dispatch_boxed(scope, stack, |_| keys)
    }

    #[inline]
    fn dispatch_boxed(
        &self,
        scope: &Scope<'_>,
        stack: &mut Stack<'_>,
        keys: impl FnOnce(DispatchKeySet) -> DispatchKeySet,
    ) -> Result<(), DispatchError> {
        match self.first.is_current() {
            true => self.dispatch_boxed_by(&self.first, scope, stack, keys),
            false => self.dispatch_boxed_late(scope, stack, keys),
        }
    }

    /// Dispatches on a table that is newer than the handle. It is out of line, so that the usual
    /// call has no `Lease` to drop.
    #[inline(never)]
    fn dispatch_boxed_late(
        &self,
        scope: &Scope<'_>,
        stack: &mut Stack<'_>,
        keys: impl FnOnce(DispatchKeySet) -> DispatchKeySet,
    ) -> Result<(), DispatchError> {
        self.dispatch_boxed_by(&self.latest(), scope, stack, keys)
    }

    #[inline(always)]
    fn dispatch_boxed_by(
        &self,
        table: &Table,
        scope: &Scope<'_>,
        stack: &mut Stack<'_>,
        keys: impl FnOnce(DispatchKeySet) -> DispatchKeySet,
    ) -> Result<(), DispatchError> {
        let schema = self.schema_in(table)?;
        let keys = keys(schema.bind(stack)?) - table.fallthrough;
        match &table.functions[keys.slot()] {
            Some(function) => function.call_boxed(
                &Call {
                    operator: self,
                    schema,
                    scope,
                    keys,
                },
                stack,
            ),
            None => Err(self.unserved(schema, keys, stack)),
        }
    }

    #[inline(always)]
    pub(super) fn dispatch_typed<A: Arguments, R: Returns>(
        &self,
        scope: &Scope<'_>,
        keys: DispatchKeySet,
        arguments: A::Borrowed<'_>,
    ) -> Result<R, DispatchError> {
        let lease;
        let table: &Table = if self.first.is_current() {
            &self.first
        } else {
            lease = self.latest();
            &lease
        };
        let (schema, keys) = (self.schema_in(table)?, keys - table.fallthrough);
        let Some(function) = table.functions[keys.slot()].as_deref() else {
            return Err(self.no_kernel(keys));
        };
        let call = Call {
            operator: self,
            schema,
            scope,
            keys,
        };
        match (function as &dyn Any).downcast_ref::<Typed<A, R>>() {
            Some(typed) => (typed.0)(&call, arguments),
            None => call.by_boxing::<A, R>(arguments, &|stack| function.call_boxed(&call, stack)),
        }
    }

    #[inline(always)]
    fn schema_in<'a>(&self, table: &'a Table) -> Result<&'a FunctionSchema, DispatchError> {
        match &table.definition {
            Some(definition) => Ok(&definition.schema),
            None => Err(self.no_schema()),
        }
    }

    #[cold]
    fn latest(&self) -> Lease {
        let cached = self.latest.lock().clone();
        cached
            .filter(|table| table.is_current())
            .unwrap_or_else(|| {
                let table = Arc::new(self.dispatcher.table(&self.name));
                // The old table may own a kernel whose `Drop` makes calls, so it outlives the lock.
                let _old = self.latest.lock().replace(table.clone());
                table
            })
    }

    #[cold]
    fn no_schema(&self) -> DispatchError {
        self.dispatcher.state().missing_schema(&self.name)
    }

    /// The error for a call that found no kernel. Wrong arguments can be the cause of wrong keys,
    /// so a mismatch with the schema is reported first.
    #[cold]
    fn unserved(
        &self,
        schema: &FunctionSchema,
        keys: DispatchKeySet,
        stack: &Stack<'_>,
    ) -> DispatchError {
        schema
            .check_arguments(stack)
            .err()
            .unwrap_or_else(|| self.no_kernel(keys))
    }

    #[cold]
    fn no_kernel(&self, keys: DispatchKeySet) -> DispatchError {
        self.dispatcher
            .state()
            .missing_kernel(&self.name, keys.highest())
    }
}

impl Clone for OperatorHandle {
    fn clone(&self) -> Self {
        Self::new(&self.dispatcher, self.name.clone())
    }
}

impl fmt::Debug for OperatorHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OperatorHandle").field(&self.name).finish()
    }
}
