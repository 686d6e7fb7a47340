//! Checking and timing candidates.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use super::{Clock, Configuration, Failure, Outcome, Tunable};

/// A sample repeats its kernel for about this long, so that the clock's resolution does not matter.
const SAMPLE_SECONDS: f64 = 2e-3;
const MOST_RUNS: f64 = 1e4;
/// After its nth sample, a candidate is sampled again only if it is at most `PATIENCE[n]` times as
/// slow as the best. Interference only ever slows a run, so its fastest sample is the one compared.
const PATIENCE: [f64; 5] = [4.0, 1.5, 1.2, 1.2, 0.0];

/// A clock, and the time on it at which to stop.
#[derive(Clone, Copy)]
pub(super) struct Deadline<'a> {
    pub(super) clock: Clock<'a>,
    pub(super) at: Duration,
}

impl Deadline<'_> {
    pub(super) fn has_passed(&self) -> bool {
        (self.clock)() >= self.at
    }
}

/// A candidate that has given the right answer, and its timings.
pub(super) struct Contender<K> {
    kernel: K,
    /// Its place among the trials.
    pub(super) trial: usize,
    /// The runs in a sample.
    runs: u32,
    /// The seconds of one run, in each sample.
    samples: Vec<f64>,
    /// What its last sample took on the clock.
    pub(super) sample_time: Duration,
}

impl<K> Contender<K> {
    /// Builds, checks and times a candidate, giving up early if it is far slower than `best`.
    pub(super) fn evaluate(
        tunable: &mut impl Tunable<Kernel = K>,
        (trial, configuration): (usize, &Configuration),
        best: f64,
        deadline: Deadline<'_>,
    ) -> Result<Self, Outcome> {
        let kernel = tunable.prepare(configuration).map_err(failed)?;
        let mut contender = Self {
            kernel,
            trial,
            runs: 1,
            samples: Vec::new(),
            sample_time: Duration::ZERO,
        };
        // This is also the warm-up.
        contender.verify(tunable)?;
        for patience in PATIENCE {
            contender.sample(tunable, deadline.clock)?;
            let fastest = contender.samples.iter().copied().fold(f64::MAX, f64::min);
            if fastest / patience > best || deadline.has_passed() {
                break;
            }
        }
        Ok(contender)
    }

    pub(super) fn verify(&mut self, tunable: &mut impl Tunable<Kernel = K>) -> Result<(), Outcome> {
        tunable.poison().map_err(failed)?;
        tunable.run(&mut self.kernel).map_err(failed)?;
        tunable
            .is_right()
            .map_err(failed)?
            .then_some(())
            .ok_or(Outcome::Wrong)
    }

    pub(super) fn sample(
        &mut self,
        tunable: &mut impl Tunable<Kernel = K>,
        clock: Clock<'_>,
    ) -> Result<(), Outcome> {
        let start = clock();
        let time = tunable
            .time(&mut self.kernel, self.runs, clock)
            .map_err(failed)?;
        self.sample_time = clock().saturating_sub(start);
        let seconds = time.max(Duration::from_nanos(1)).as_secs_f64() / f64::from(self.runs);
        self.samples.push(seconds);
        self.runs = (SAMPLE_SECONDS / seconds).clamp(1.0, MOST_RUNS) as u32;
        Ok(())
    }

    /// Keeps only the last `count` samples.
    pub(super) fn keep_latest(&mut self, count: usize) {
        self.samples
            .drain(..self.samples.len().saturating_sub(count));
    }

    /// The median of the samples. Of an even number, it is the lower of the middle two.
    pub(super) fn seconds(&self) -> f64 {
        let mut samples = self.samples.clone();
        samples.sort_by(f64::total_cmp);
        samples[(samples.len() - 1) / 2]
    }
}

fn failed(failure: Failure) -> Outcome {
    Outcome::Failed(failure.to_string())
}
