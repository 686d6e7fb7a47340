//! The modes that ship with the front door. Each sees a call on its way to the backend.

mod autocast;
mod trace;
mod verify;

pub use autocast::Autocast;
use tilewise_sparse::dispatch::{DispatchError, DispatchKey, Dispatcher, Kernel, ops};
pub use trace::{Trace, TraceEvent};
pub use verify::Mismatch;

/// What a context tells its modes, through the scope of each call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) trace: Option<Trace>,
    pub(crate) autocast: Option<Autocast>,
}

pub(crate) fn register(on: &Dispatcher) -> Result<(), DispatchError> {
    const ORIGIN: &str = "tilewise modes";
    on.register_fallback(DispatchKey::TRACE, Kernel::boxed(trace::record), ORIGIN)?
        .keep();
    let products = [
        ops::MATMUL.name(),
        ops::MATMUL_INTO.name(),
        ops::SPGEMM.name(),
        ops::SPGEMM_PLAN.name(),
        ops::SPGEMM_INTO.name(),
        ops::SDDMM.name(),
    ];
    let lowered = [
        ops::MATMUL.name(),
        ops::MATMUL_INTO.name(),
        ops::MATMUL_PLAN.name(),
    ];
    for (key, kernel, operators) in [
        (
            DispatchKey::VERIFY,
            Kernel::boxed(verify::check),
            &products[..],
        ),
        (
            DispatchKey::AUTOCAST,
            Kernel::boxed(autocast::lower),
            &lowered[..],
        ),
    ] {
        on.register_fallback(key, Kernel::fallthrough(), ORIGIN)?
            .keep();
        for name in operators {
            on.register_impl(name, key, kernel.clone(), ORIGIN)?.keep();
        }
    }
    Ok(())
}
