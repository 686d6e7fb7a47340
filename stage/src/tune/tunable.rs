//! What the tuner needs from a kernel, and from its surroundings.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Axis, Configuration, SearchSpace};

/// The time since any fixed moment, such as `&|| start.elapsed()`.
pub type Clock<'a> = &'a dyn Fn() -> Duration;

/// Why a candidate did not build or run. It ends the candidate, never the search.
pub type Failure = Box<dyn core::error::Error>;

/// A kernel with its test problem: random inputs, an output, and the right answer.
///
/// The tuner takes a configuration that [`admits`](Self::admits) lets through, and
/// [`prepare`](Self::prepare)s it. It then calls [`poison`](Self::poison), [`run`](Self::run) and
/// [`is_right`](Self::is_right), and only after that [`time`](Self::time).
#[allow(
    clippy::missing_errors_doc,
    reason = "`Failure` says what an error means"
)]
pub trait Tunable {
    /// A configuration that is ready to run: a plan, a pipeline, or just its numbers. The tuner
    /// keeps a few at a time.
    type Kernel;

    /// The values to try on the common axes.
    fn space(&self) -> SearchSpace;

    /// Further axes to try.
    fn axes(&self) -> Vec<Axis> {
        Vec::new()
    }

    /// What runs when nothing has been tuned. It is measured first, and need not lie in the space.
    fn default_configuration(&self) -> Configuration {
        Configuration::new()
    }

    /// Whether a configuration meets the kernel's constraints and the device's limits. It is asked
    /// of every point of the space, so it must be quick and compile nothing.
    fn admits(&self, _configuration: &Configuration) -> bool {
        true
    }

    /// Compiles or plans a configuration.
    fn prepare(&mut self, configuration: &Configuration) -> Result<Self::Kernel, Failure>;

    /// Fills the output with values that cannot pass for the answer.
    fn poison(&mut self) -> Result<(), Failure>;

    /// Runs the kernel once.
    fn run(&mut self, kernel: &mut Self::Kernel) -> Result<(), Failure>;

    /// Whether the output agrees with the reference.
    fn is_right(&mut self) -> Result<bool, Failure>;

    /// The time that `runs` runs take together. A device with timestamps uses those instead.
    fn time(
        &mut self,
        kernel: &mut Self::Kernel,
        runs: u32,
        clock: Clock<'_>,
    ) -> Result<Duration, Failure> {
        let start = clock();
        (0..runs).try_for_each(|_| self.run(kernel))?;
        Ok(clock().saturating_sub(start))
    }
}
