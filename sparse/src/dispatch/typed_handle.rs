//! Handles that call with Rust types.

use alloc::{boxed::Box, sync::Arc};
use core::{any::Any, fmt};

use super::kernel::Typed;
use super::table::Slots;
use super::{Arguments, Call, DispatchError, DispatchKeySet, OperatorHandle, Returns, Scope};

/// An [`OperatorHandle`] that calls with Rust types. It boxes only to reach a boxed kernel.
pub struct TypedHandle<A: Arguments, R> {
    operator: OperatorHandle,
    /// The kernels of the operator's first table that have these types, downcast once and for all.
    kernels: Box<Slots<Arc<Typed<A, R>>>>,
}

impl<A: Arguments, R: Returns> TypedHandle<A, R> {
    pub(super) fn new(operator: OperatorHandle) -> Self {
        let kernels = operator.first.functions.each_ref().map(|function| {
            (function.clone()? as Arc<dyn Any + Send + Sync>)
                .downcast()
                .ok()
        });
        Self {
            operator,
            kernels: Box::new(kernels),
        }
    }

    /// Runs the kernel of the highest key.
    ///
    /// # Errors
    /// If the schema is gone, the key has no kernel, or the kernel fails.
    #[inline]
    pub fn call(&self, scope: &Scope<'_>, arguments: A::Borrowed<'_>) -> Result<R, DispatchError> {
        self.redispatch(scope, scope.keys_for(A::keys(&arguments)), arguments)
    }

    /// Dispatches on `keys` as they are.
    ///
    /// # Errors
    /// As [`call`](Self::call).
    #[inline]
    pub fn redispatch(
        &self,
        scope: &Scope<'_>,
        keys: DispatchKeySet,
        arguments: A::Borrowed<'_>,
    ) -> Result<R, DispatchError> {
        let (operator, table) = (&self.operator, &*self.operator.first);
        let keys_left = keys - table.fallthrough;
        if table.is_current()
            && let (Some(kernel), Some(definition)) =
                (&self.kernels[keys_left.slot()], &table.definition)
        {
            let call = Call {
                operator,
                schema: &definition.schema,
                scope,
                keys: keys_left,
            };
            return (kernel.0)(&call, arguments);
        }
        operator.dispatch_typed::<A, R>(scope, keys, arguments)
    }

    /// Whether the operator's registrations are as they were when this handle was made.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.operator.first.is_current()
    }

    /// The untyped handle.
    pub fn operator(&self) -> &OperatorHandle {
        &self.operator
    }
}

impl<A: Arguments, R: Returns> Clone for TypedHandle<A, R> {
    fn clone(&self) -> Self {
        Self::new(self.operator.clone())
    }
}

impl<A: Arguments, R> fmt::Debug for TypedHandle<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedHandle")
            .field(&self.operator.name())
            .finish()
    }
}
