//! Finding the fastest way to run a product on this machine, and remembering it.
//!
//! Nothing is tuned unless you ask. What [`Context::tune`](crate::Context::tune) or `tilewise tune`
//! finds goes into a [`Cache`], which every later context consults.
//!
//! ```
//! use std::time::Duration;
//!
//! use tilewise::tune::{self, Cache};
//! use tilewise::{Context, Device, MatmulOptions, Tensor};
//!
//! let mut context = Context::builder().with_device(Device::Cpu).with_tuning_cache(Cache::in_memory()).build()?;
//! let a = Tensor::<f32>::zeros([200, 200])?;
//!
//! let tuner = tune::tuner().with_time(Duration::from_millis(200));
//! let tuned = context.tune(&a, &a, MatmulOptions::new(), tuner)?;
//! assert_eq!(context.tuning_cache().get(&tuned.key).as_ref(), tuned.report.best());
//! # Ok::<(), tilewise::Error>(())
//! ```
//!
//! To tune a kernel of your own, implement [`Tunable`] and hand it to [`Tuner::run`].

mod cache;
mod file;
mod follow;
mod problem;
mod product;

use std::sync::LazyLock;
use std::time::Instant;

pub use tilewise_stage::tune::{
    Axis, Choice, Clock, Configuration, Failure, Key, Outcome, Progress, Report, SearchSpace,
    Strategy, Table, Trial, Tunable, Tuner, Value, size_class,
};

pub use self::cache::Cache;
pub use self::file::CacheError;
pub(crate) use self::follow::with_tuned_choice;
pub(crate) use self::problem::{Problem, Target};
pub(crate) use self::product::{Candidates, search};

/// A [`Tuner`] on the system's clock.
pub fn tuner<'a>() -> Tuner<'a> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Tuner::new(&|| START.elapsed())
}

/// The outcome of tuning one product.
#[derive(Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The class of products that the result holds for.
    pub key: Key,
    /// What the search found.
    pub report: Report,
    /// Why the result is not in the cache's file. This process uses it all the same.
    pub unsaved: Option<CacheError>,
}
