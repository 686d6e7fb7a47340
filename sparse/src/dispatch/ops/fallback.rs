//! Running on the CPU what a backend has no kernel for.

use alloc::{format, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{DOWNLOAD, UPLOAD, UPLOAD_INTO, run_on};
use crate::dispatch::{
    BackendKeys, Call, Choice, DispatchError, DispatchKey, DispatchKeySet, Kernel, Stack, Subject,
};

/// The fallback that runs on the CPU whatever a backend has no kernel for. It copies the operands
/// down, redispatches, and copies the results and the written operands back up.
///
/// The backend needs kernels for [`UPLOAD`], [`UPLOAD_INTO`] and [`DOWNLOAD`] only.
/// Clones share one count and one switch.
#[derive(Clone, Debug, Default)]
pub struct CpuFallback(Arc<Policy>);

#[derive(Debug, Default)]
struct Policy {
    count: AtomicUsize,
    forbidden: AtomicBool,
}

impl CpuFallback {
    /// A fallback that is allowed and has not run yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many calls have run on the CPU.
    pub fn count(&self) -> usize {
        self.0.count.load(Relaxed)
    }

    /// Makes calls fail with [`DispatchError::FallbackForbidden`] instead of running on the CPU.
    pub fn forbid(&self, forbidden: bool) {
        self.0.forbidden.store(forbidden, Relaxed);
    }

    /// The boxed kernel to register as the fallback of both keys of a backend.
    pub fn kernel(&self) -> Kernel {
        let fallback = self.clone();
        Kernel::boxed(move |call, stack| fallback.run(call, stack))
    }

    fn run(&self, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        let key = call
            .key()
            .filter(|key| key.is_backend() && *key > DispatchKey::SPARSE_CPU);
        let home = key.and_then(|key| DispatchKeySet::from(key).backend());
        let home =
            home.ok_or_else(|| DispatchError::kernel("the CPU fallback needs a device's key"))?;
        let (name, device) = (
            call.operator().name(),
            call.dispatcher().key_name(home.dense()),
        );
        if [UPLOAD.name(), UPLOAD_INTO.name(), DOWNLOAD.name()].contains(&name) {
            let need = format!("{device} needs a kernel for {name} before it can fall back");
            return Err(DispatchError::kernel(need));
        }
        let mut operands = Vec::new();
        for value in &*stack {
            value.for_each_tensor(&mut |tensor| operands.push(format!("{tensor:?}")));
        }
        let lack = format!("{device} has no kernel for {name}({})", operands.join(", "));
        if self.0.forbidden.load(Relaxed) {
            return Err(DispatchError::FallbackForbidden { lack });
        }
        call.scope()
            .report(|| Choice::new(Subject::Fallback, "cpu", lack));
        self.0.count.fetch_add(1, Relaxed);
        run_on(BackendKeys::CPU, call, stack)
    }
}
