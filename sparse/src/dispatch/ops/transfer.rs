//! Running a call on another backend than the one that holds its operands.

use alloc::{format, string::String, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{DOWNLOAD, DOWNLOAD_INTO, UPLOAD, UPLOAD_INTO, common_backend};
use crate::dispatch::{
    Array, BackendKeys, Call, Choice, DispatchError, DispatchKey, DispatchKeySet, Kernel, Operand,
    Stack, Subject, Value,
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
        stack
            .iter()
            .for_each(|value| value.for_each_tensor(&mut |tensor| operands.push(tensor)));
        common_backend(call, operands.iter().copied())?;

        let operands: Vec<String> = operands
            .iter()
            .map(|operand| format!("{operand:?}"))
            .collect();
        let lack = format!("{device} has no kernel for {name}({})", operands.join(", "));
        if self.0.forbidden.load(Relaxed) {
            return Err(DispatchError::FallbackForbidden { lack });
        }
        call.scope()
            .report(|| Choice::new(Subject::Fallback, "cpu", lack));
        self.0.count.fetch_add(1, Relaxed);
        Detour {
            call,
            home,
            away: BackendKeys::CPU,
        }
        .run(stack)
    }
}

/// Runs a call on `backend` for a caller in host memory: copies the host operands up,
/// redispatches, and copies the results and the written operands back down.
///
/// # Errors
/// If a transfer or the kernel fails.
pub fn run_on(
    backend: BackendKeys,
    call: &Call<'_>,
    stack: &mut Stack<'_>,
) -> Result<(), DispatchError> {
    Detour {
        call,
        home: BackendKeys::CPU,
        away: backend,
    }
    .run(stack)
}

/// A trip from `home` to `away` and back. One of the two is the CPU.
struct Detour<'a> {
    call: &'a Call<'a>,
    home: BackendKeys,
    away: BackendKeys,
}

impl Detour<'_> {
    fn run(&self, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        let call = self.call;
        let copies = stack
            .iter_mut()
            .map(|value| self.moved(value.reborrow(), self.away));
        let mut copies = copies.collect::<Result<Stack<'_>, _>>()?;

        let mut inner: Stack<'_> = copies.iter_mut().map(Value::reborrow).collect();
        let keys = inner
            .iter()
            .fold(self.away.dense().into(), |keys: DispatchKeySet, value| {
                keys | value.keys()
            });
        call.operator()
            .redispatch_boxed(call.scope(), keys, &mut inner)?;
        let results = owned_results(call, inner)?;

        let copies: Vec<_> = copies.into_iter().map(Value::into_owned).collect();
        for ((parameter, original), copy) in call
            .schema()
            .arguments()
            .iter()
            .zip(&mut *stack)
            .zip(copies)
        {
            if let Some(copy) = copy.filter(|_| parameter.is_written()) {
                self.write_back(original, &copy)?;
            }
        }
        *stack = results
            .into_iter()
            .map(|result| self.moved(result, self.home))
            .collect::<Result<_, _>>()?;
        Ok(())
    }

    /// `value`, with a copy on `to` in place of each tensor that is elsewhere.
    fn moved<'v>(&self, value: Value<'v>, to: BackendKeys) -> Result<Value<'v>, DispatchError> {
        if let Value::List(items) = value {
            let items = items.into_iter().map(|item| self.moved(item, to));
            return items.collect::<Result<_, _>>().map(Value::List);
        }
        match value
            .as_tensor()
            .filter(|tensor| tensor.keys().backend() != Some(to))
        {
            Some(tensor) => self.copy(tensor, to).map(Value::Array),
            None => Ok(value),
        }
    }

    fn copy(&self, tensor: &dyn Operand, to: BackendKeys) -> Result<Array, DispatchError> {
        match to {
            BackendKeys::CPU => DOWNLOAD.call_from(self.call, tensor.keys(), (tensor,)),
            device => UPLOAD.call_from(self.call, device.key_for(tensor), (tensor,)),
        }
    }

    fn write_back(&self, original: &mut Value<'_>, copy: &Value<'_>) -> Result<(), DispatchError> {
        if let (Value::List(originals), Value::List(copies)) = (&mut *original, copy) {
            return originals
                .iter_mut()
                .zip(copies)
                .try_for_each(|(to, from)| self.write_back(to, from));
        }
        let (Some(original), Some(copy)) = (original.as_tensor_mut(), copy.as_tensor()) else {
            return Ok(());
        };
        match self.home {
            BackendKeys::CPU => DOWNLOAD_INTO.call_from(self.call, copy.keys(), (original, copy)),
            _ => UPLOAD_INTO.call_from(self.call, original.keys(), (original, copy)),
        }
    }
}

/// Frees the results of a call on [reborrowed](Value::reborrow) arguments from their lifetime.
///
/// # Errors
/// If a result borrows an argument.
pub fn owned_results<'a>(call: &Call<'_>, results: Stack<'_>) -> Result<Stack<'a>, DispatchError> {
    let owned = results
        .into_iter()
        .map(Value::into_owned)
        .collect::<Option<_>>();
    owned.ok_or_else(|| {
        call.schema()
            .misfit("a result that borrows an argument cannot be passed on".into())
    })
}
