//! The modes that every context has registered. Each sees a call on its way to the backend.

mod autocast;
mod trace;
mod verify;

pub use autocast::Autocast;
use tilewise_sparse::dispatch::{DispatchError, DispatchKey, Dispatcher, Kernel, ops};
pub use trace::{Trace, TraceEvent};
pub use verify::Mismatch;

use crate::context::Run;

/// What a context tells its modes, through the scope of each call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) trace: Option<Trace>,
    pub(crate) autocast: Option<Autocast>,
    /// Set while the call is a plan's run.
    pub(crate) plan: Option<Run>,
}

/// Verification takes no more than `memory_limit` bytes of scratch.
pub(crate) fn register(on: &Dispatcher, memory_limit: u64) -> Result<(), DispatchError> {
    const ORIGIN: &str = "tilewise modes";
    on.register_fallback(DispatchKey::TRACE, Kernel::boxed(trace::record), ORIGIN)?
        .keep();
    on.register_fallback(DispatchKey::VERIFY, Kernel::fallthrough(), ORIGIN)?
        .keep();
    let check = Kernel::boxed(move |call, stack| verify::check(call, stack, memory_limit));
    for name in [
        ops::MATMUL.name(),
        ops::MATMUL_INTO.name(),
        ops::SPGEMM.name(),
        ops::SPGEMM_PLAN.name(),
        ops::SPGEMM_INTO.name(),
        ops::SDDMM.name(),
    ] {
        on.register_impl(name, DispatchKey::VERIFY, check.clone(), ORIGIN)?
            .keep();
    }
    let key = DispatchKey::VERIFY;
    (ops::SEMIRING_MATMUL.implement(on, key, ORIGIN, verify::check_semiring)?).keep();
    (ops::SOLVE.implement(on, key, ORIGIN, verify::check_solve)?).keep();
    autocast::register(on, ORIGIN)
}
