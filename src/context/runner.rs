//! Running a prepared product.
//!
//! A run goes straight to the backend's prepared product. Only if the context has modes, or an
//! operand is on another device, does it pass through the dispatcher as an ordinary product, which
//! `BackendSelect` then hands to the plan.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr};

use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::ops::{self, Factors, In, Out};
use tilewise_sparse::dispatch::{
    Arguments, BackendKeys, Call, DispatchError, DispatchKey, MatmulOptions, Operand, Outline,
    Prepared, Product, Scope, Side, Stack,
};

use super::Context;
use super::handles::Handles;
use crate::Result;
use crate::modes::Settings;

/// A prepared product, and the context that it runs in.
#[derive(Debug)]
pub(super) struct Runner {
    context: Context,
    prepared: Arc<Mutex<Box<dyn Prepared>>>,
    backend: BackendKeys,
    /// The side of the factor that the prepared product keeps; a sparse product keeps neither.
    fixed: Option<Side>,
}

/// A plan's run on its way through the dispatcher.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    prepared: Arc<Mutex<Box<dyn Prepared>>>,
    fixed: Option<Side>,
    /// The address of the operand that the plan owns. A product without that operand is not this
    /// run: either a mode is making a product of its own, or a mode has replaced the operand.
    own: usize,
}

type Dispatch<'a> =
    dyn Fn(&Handles, &Scope<'_>, &mut dyn Operand) -> Result<(), DispatchError> + 'a;

impl Runner {
    pub(super) fn new(context: &Context, prepared: Box<dyn Prepared>, fixed: Option<Side>) -> Self {
        Self {
            context: context.clone(),
            backend: prepared.backend(),
            prepared: Arc::new(Mutex::new(prepared)),
            fixed,
        }
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    pub(super) fn kernel(&self) -> &'static str {
        lock(&self.prepared).kernel()
    }

    pub(super) fn run(&self, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        self.run_or(c, product, &|handles, scope, c| {
            let operator = match self.fixed {
                Some(_) => &handles.matmul_into,
                None => &handles.spgemm_into,
            };
            operator.call(scope, (c as _, *product))
        })
    }

    /// [`run`](Self::run) for the plan of a solve, which multiplies `b` by the triangle's inverse.
    pub(super) fn solve(
        &self,
        x: &mut dyn Operand,
        a: &dyn Operand,
        b: &dyn Operand,
        triangle: Triangle,
    ) -> Result<()> {
        let product = Product::new(a, b, MatmulOptions::new())?;
        self.run_or(x, &product, &|handles, scope, x| {
            handles.solve.call(scope, (x as _, a, b, triangle))
        })
    }

    /// Runs the product directly if it can, and otherwise by the call that `dispatch` makes.
    #[inline]
    fn run_or(
        &self,
        c: &mut dyn Operand,
        product: &Product<'_>,
        dispatch: &Dispatch<'_>,
    ) -> Result<()> {
        let varying = match self.fixed {
            Some(side) => [product.factor(side.other()); 2],
            None => [product.a, product.b],
        };
        let is_here = |x: &dyn Operand| x.keys().backend() == Some(self.backend);
        let mut inputs = varying.into_iter().chain(product.options.epilogue.bias());
        if is_here(c) && inputs.all(is_here) && !self.context.has_modes() {
            return Ok(run(&self.prepared, &self.context.scope(), c, product)?);
        }
        let plan = Some(Run {
            prepared: self.prepared.clone(),
            fixed: self.fixed,
            own: own_address(self.fixed, c, product),
        });
        let settings = Settings {
            plan,
            ..self.context.settings.clone()
        };
        let (handles, scope) = (&self.context.shared.handles, self.context.scope());
        let scope = scope
            .with_settings(&settings)
            .including(DispatchKey::BACKEND_SELECT);
        Ok(dispatch(handles, &scope, c)?)
    }

    pub(super) fn update(&self, x: &dyn Operand) -> Result<()> {
        let is_within_reach = x.host().is_some() || x.keys().backend() == Some(self.backend);
        let copy = (!is_within_reach)
            .then(|| self.context.download(x))
            .transpose()?;
        let x = copy.as_deref().map_or(x, |copy| copy);
        Ok(lock(&self.prepared).update(&self.context.scope(), x)?)
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        lock(&self.prepared).choice().fmt(f)
    }
}

impl Run {
    /// The plan's run that `call` is part of, if there is one.
    #[inline]
    pub(super) fn of<'a>(
        call: &Call<'a>,
        c: &dyn Operand,
        product: &Product<'_>,
    ) -> Option<&'a Self> {
        let run = call.scope().settings::<Settings>()?.plan.as_ref()?;
        (run.own == own_address(run.fixed, c, product)).then_some(run)
    }

    /// Runs the product, with its operands moved to the plan's backend.
    pub(super) fn finish(
        &self,
        call: &Call<'_>,
        c: &mut dyn Operand,
        product: Product<'_>,
    ) -> Result<(), DispatchError> {
        let (outline, mut product) = (
            self.fixed.map(|side| Outline::of(product.factor(side))),
            product,
        );
        if let (Some(side), Some(outline)) = (self.fixed, &outline) {
            [product.a, product.b] = side.arrange(outline as _, product.factor(side.other()));
        }
        let backend = lock(&self.prepared).backend();
        let mut on_backend = |stack: &mut Stack<'_>| {
            let arguments = <(Out, Factors)>::from_stack(stack);
            let (c, product) = arguments.expect("moving the operands keeps their shapes and types");
            run(&self.prepared, call.scope(), c, &product).map(|()| stack.clear())
        };
        let mut stack = Stack::new();
        <(Out, Factors)>::push((c as _, product), &mut stack);
        ops::visit(backend, call, &mut stack, &mut on_backend)
    }

    /// [`finish`](Self::finish) for a solve.
    pub(super) fn finish_solve(
        &self,
        call: &Call<'_>,
        (x, a, b, triangle): (&mut dyn Operand, &dyn Operand, &dyn Operand, Triangle),
    ) -> Result<(), DispatchError> {
        type Solve = (Out, In, In, Triangle);

        let (outline, backend) = (Outline::of(a), lock(&self.prepared).backend());
        let mut on_backend = |stack: &mut Stack<'_>| {
            let arguments = Solve::from_stack(stack);
            let (x, a, b, _) = arguments.expect("moving the operands keeps their shapes and types");
            let product = Product::new(a, b, MatmulOptions::new())?;
            run(&self.prepared, call.scope(), x, &product).map(|()| stack.clear())
        };
        let mut stack = Stack::new();
        Solve::push((x as _, &outline, b, triangle), &mut stack);
        ops::visit(backend, call, &mut stack, &mut on_backend)
    }
}

fn run(
    prepared: &Mutex<Box<dyn Prepared>>,
    scope: &Scope<'_>,
    c: &mut dyn Operand,
    product: &Product<'_>,
) -> Result<(), DispatchError> {
    let mut prepared = lock(prepared);
    prepared.run(scope, c, product)?;
    scope.report(|| prepared.choice());
    Ok(())
}

/// A dense plan owns its fixed factor, and a sparse one its result.
fn own_address(fixed: Option<Side>, c: &dyn Operand, product: &Product<'_>) -> usize {
    ptr::from_ref(fixed.map_or(c, |side| product.factor(side))).addr()
}

fn lock(prepared: &Mutex<Box<dyn Prepared>>) -> MutexGuard<'_, Box<dyn Prepared>> {
    prepared.lock().unwrap_or_else(PoisonError::into_inner)
}
