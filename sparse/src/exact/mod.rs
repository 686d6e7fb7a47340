//! The checks that make integer arithmetic exact.
//!
//! The kernels wrap, so their results are right modulo 2³² or 2⁶⁴. They are therefore exact
//! whenever the true result fits its type, even if terms or partial sums overflow on the way. Each
//! check tries to prove that from the magnitudes of the operands, which is cheap, and otherwise
//! works the true result out in wider integers. Where reading the operands is most of the work, one
//! pass both computes and checks. Nothing is written to a caller's output until the check has passed,
//! so a refused call leaves it as it was.
//!
//! Every check accepts floats at once, and compiles to nothing for them.

mod bound;
mod chunks;
mod elementwise;
mod extremes;
mod fused;
mod matvec;
mod product;
mod sparse;
mod spmv;
mod wide;

use alloc::string::ToString;

use spin::mutex::SpinMutex;
use tilewise_core::{Element, Executor};

pub(crate) use self::bound::{Effort, Factor, Matrix, Memo};
pub(crate) use self::elementwise::Rule;
pub(crate) use self::product::cannot_overflow;
use crate::SparseError;
use crate::dispatch::DispatchError;
use crate::lanes::vectorized;

type Result<T> = core::result::Result<T, DispatchError>;

/// The elements that a thread takes at a time: enough to pay for waking it, and few enough to stay in
/// its second-level cache.
const PIECE: usize = 1 << 15;

/// The threads and the memory that the checks may use.
#[derive(Clone, Copy)]
pub(crate) struct Exact<'a> {
    pub(crate) executor: &'a dyn Executor,
    pub(crate) memory_limit: u64,
}

impl Exact<'_> {
    fn check_room<T>(self, len: usize) -> Result<()> {
        let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
        let limit = self.memory_limit;
        if bytes > limit {
            return Err(SparseError::MemoryLimit { bytes, limit }.into());
        }
        Ok(())
    }

    /// Shares `items` among the threads. If several fail, the error is that of the earliest item,
    /// so that it does not depend on the threads.
    fn try_for_each<I: Iterator + Send>(
        self,
        items: I,
        work: impl Fn(I::Item) -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = SpinMutex::<Option<(usize, DispatchError)>>::new(None);
        let items = items.enumerate().take_while(|_| failure.lock().is_none());
        self.executor.for_each(items, |(nth, item)| {
            if let Err(error) = work(item) {
                let mut failure = failure.lock();
                if failure.as_ref().is_none_or(|&(other, _)| nth < other) {
                    *failure = Some((nth, error));
                }
            }
        });
        failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// The largest value of an integer type.
fn largest<T: Element>() -> u128 {
    (1 << (8 * size_of::<T>() - 1)) - 1
}

/// `value` as a `T`, or the error that it overflows.
#[inline]
fn narrow<T: Element>(value: i128) -> Result<T> {
    let narrowed = i64::try_from(value).ok().and_then(i64::checked_cast);
    narrowed.ok_or_else(|| DispatchError::Overflow {
        // A value beyond 2¹²⁵ may have saturated on the way, so its digits are not shown.
        value: match value.unsigned_abs() >> 125 {
            0 => value.to_string(),
            _ => "a number of over 37 digits".into(),
        },
        dtype: T::DTYPE,
    })
}
