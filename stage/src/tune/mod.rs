//! The auto-tuner: it searches a kernel's configurations for the fastest that is right.
//!
//! A kernel describes itself through [`Tunable`], a [`Tuner`] searches within a budget, and a
//! [`Table`] keeps what was found. The clock and the seed are handed in, so all of it runs without
//! `std`, and a search can be replayed on recorded timings.
//!
//! ```
//! use std::time::{Duration, Instant};
//!
//! use tilewise_core::{Mnk, Serial};
//! use tilewise_stage::tune::{Configuration, GemmTuning, Tuner, plan_options};
//!
//! let size = Mnk::new(128, 128, 128);
//! let start = Instant::now();
//! let report = Tuner::new(&|| start.elapsed())
//!     .with_time(Duration::from_millis(200))
//!     .run(&mut GemmTuning::<f32>::new(size, &Serial)?);
//!
//! let best: &Configuration = report.best().ok_or("nothing ran")?.configuration();
//! let options = plan_options::<f32>(best, size).ok_or("it does not fit")?; // for `GemmPlan::new`
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod configuration;
mod gemm;
mod landscape;
mod measure;
mod report;
mod space;
mod strategy;
mod table;
mod tunable;
mod tuner;

pub use configuration::{Configuration, ParseConfigurationError, Value};
pub use gemm::{GemmTuning, plan_options};
pub use report::{Choice, Outcome, Progress, Report, Trial};
pub use space::{Axis, SearchSpace};
pub use strategy::{ParseStrategyError, Strategy};
pub use table::{Key, Table, size_class};
pub use tunable::{Clock, Failure, Tunable};
pub use tuner::Tuner;
