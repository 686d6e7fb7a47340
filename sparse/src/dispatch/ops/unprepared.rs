//! Plans for a backend that has none of its own: each run is an ordinary product.

use core::fmt;

use super::*;
use crate::dispatch::{BackendKeys, Call, Product, Scope, TypedHandle};

type Result<T> = core::result::Result<T, DispatchError>;

pub(super) fn register(on: &Dispatcher) -> Result<()> {
    let dense = MATMUL_PLAN.implement(on, None, ORIGIN, |call, (side, product)| {
        let x = product.factor(side);
        let on_host = DOWNLOAD.call_from(call, x.keys(), (x,))?;
        let copy = UPLOAD.call_from(call, x.keys(), (&on_host,))?;
        Unprepared::boxed(call, MATMUL_INTO, Some((side, copy)))
    });
    dense?.keep();
    let sparse = SPGEMM_PLAN.implement(on, None, ORIGIN, |call, product| {
        let c = SPGEMM.call_from(call, call.backend().sparse(), product)?;
        Ok((c, Unprepared::boxed(call, SPGEMM_INTO, None)?))
    });
    sparse.map(Registration::keep)
}

struct Unprepared {
    backend: BackendKeys,
    multiply: TypedHandle<(Out, Factors), ()>,
    fixed: Option<(Side, Array)>,
}

impl Unprepared {
    fn boxed(
        call: &Call<'_>,
        multiply: Operator<(Out, Factors), ()>,
        fixed: Option<(Side, Array)>,
    ) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Self {
            backend: call.backend(),
            multiply: multiply.handle(call.dispatcher())?,
            fixed,
        }))
    }
}

impl Prepared for Unprepared {
    fn backend(&self) -> BackendKeys {
        self.backend
    }

    fn kernel(&self) -> &'static str {
        "default"
    }

    fn run(&mut self, scope: &Scope<'_>, c: &mut dyn Operand, product: &Product<'_>) -> Result<()> {
        let mut product = *product;
        if let Some((side, fixed)) = &self.fixed {
            [product.a, product.b] = side.arrange(&**fixed, product.factor(side.other()));
        }
        let keys = product.a.keys() | product.b.keys();
        self.multiply.redispatch(scope, keys, (c as _, product))
    }

    fn update(&mut self, scope: &Scope<'_>, x: &dyn Operand) -> Result<()> {
        let Some((_, fixed)) = &mut self.fixed else {
            return Ok(());
        };
        let operator = if x.host().is_some() {
            UPLOAD_INTO
        } else {
            COPY
        };
        let overwrite = operator.handle(self.multiply.operator().dispatcher())?;
        overwrite.redispatch(scope, fixed.keys(), (&mut **fixed, x))
    }
}

impl fmt::Display for Unprepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the backend makes no plans, so each run is an ordinary product")
    }
}
