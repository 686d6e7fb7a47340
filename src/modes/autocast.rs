//! The mode that runs `f32` products at a lower precision.

use tilewise_core::DType;
use tilewise_sparse::dispatch::{Call, Choice, DispatchError, Stack, Subject, Value, ops};

use super::Settings;
use crate::Precision;

/// The precision to which [`Context::autocast`](crate::Context::autocast) lowers `f32` products.
/// Sums and results stay `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Autocast {
    /// Rounds both operands to `f16`, on any device. Values beyond 65504 become infinite.
    F16,
    /// Rounds both operands to `bf16`, on any device.
    BF16,
    /// Gives products that would be exact this precision, which only a GPU makes use of.
    Precision(Precision),
}

impl Autocast {
    /// What the mode will do to this call, if anything.
    pub(super) fn of(call: &Call<'_>, stack: &[Value<'_>]) -> Option<Self> {
        let is_f32 = |name| call.tensor(stack, name).map(|x| x.dtype() == DType::F32);
        let applies = is_f32("a").or(is_f32("x"))? && is_f32("b").unwrap_or(true);
        call.scope()
            .settings::<Settings>()?
            .autocast
            .filter(|_| applies)
    }

    pub(super) fn dtype(self) -> Option<DType> {
        match self {
            Self::F16 => Some(DType::F16),
            Self::BF16 => Some(DType::BF16),
            Self::Precision(_) => None,
        }
    }
}

pub(super) fn lower(call: &Call<'_>, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
    let position = |name| call.schema().position(name);
    let report = |to: &str| {
        let reason = format_args!("the f32 product runs as {to}");
        call.scope()
            .report(|| Choice::new(Subject::Mode, "autocast", reason));
    };
    match Autocast::of(call, stack) {
        Some(Autocast::Precision(precision)) => {
            let is_exact = |&index: &usize| stack[index].as_str() == Some(Precision::Exact.name());
            if let Some(index) = position("precision").filter(is_exact) {
                stack[index] = Value::Str(precision.name().into());
                report(precision.name());
            }
        }
        // A plan keeps its `f32` values, and each run rounds both operands.
        Some(autocast) => {
            if let (Some(dtype), Some(a), Some(b)) =
                (autocast.dtype(), position("a"), position("b"))
            {
                for index in [a, b] {
                    let Some(x) = stack[index].as_tensor() else {
                        continue;
                    };
                    stack[index] =
                        Value::Array(ops::CAST.call_from(call, x.keys(), (x, dtype.name()))?);
                }
                report(dtype.name());
            }
        }
        None => {}
    }
    call.redispatch_boxed(stack)
}
