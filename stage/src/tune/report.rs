//! What a search found.

use alloc::string::String;
use alloc::vec::Vec;

use super::Configuration;

/// What became of a candidate.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// It did not build or run, for this reason.
    Failed(String),
    /// Its output was not the reference's.
    Wrong,
    /// It was right, and took this many seconds a run.
    Timed(f64),
}

/// One evaluated candidate.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub(super) configuration: Configuration,
    pub(super) outcome: Outcome,
}

impl Trial {
    /// The candidate.
    pub fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    /// What became of it.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The seconds that a run took, if it was right.
    pub fn seconds(&self) -> Option<f64> {
        let Outcome::Timed(seconds) = self.outcome else {
            return None;
        };
        Some(seconds)
    }
}

/// The configuration to use, and the timings that it was chosen by.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    configuration: Configuration,
    seconds: f64,
    default_seconds: Option<f64>,
}

impl Choice {
    /// A configuration that takes `seconds` a run, where the default takes `default_seconds`.
    pub fn new(configuration: Configuration, seconds: f64, default_seconds: Option<f64>) -> Self {
        Self {
            configuration,
            seconds,
            default_seconds,
        }
    }

    /// The configuration.
    pub fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    /// The seconds that a run takes.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// The seconds that the default takes, unless it failed or was wrong.
    pub fn default_seconds(&self) -> Option<f64> {
        self.default_seconds
    }

    /// How many times as fast as the default it is.
    pub fn speedup(&self) -> Option<f64> {
        self.default_seconds.map(|default| default / self.seconds)
    }
}

/// The record of a search.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub(super) best: Option<Choice>,
    pub(super) trials: Vec<Trial>,
    pub(super) valid: usize,
    pub(super) invalid: usize,
    pub(super) was_interrupted: bool,
}

impl Report {
    /// The winner: the default, unless another was clearly faster. `None` if nothing was right.
    pub fn best(&self) -> Option<&Choice> {
        self.best.as_ref()
    }

    /// Every candidate that was evaluated, in order, starting with the default.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// How many configurations met the constraints.
    pub fn valid(&self) -> usize {
        self.valid
    }

    /// How many configurations the constraints ruled out, before anything was compiled.
    pub fn invalid(&self) -> usize {
        self.invalid
    }

    /// Whether the observer stopped the search.
    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }
}

/// Where a search stands after an evaluation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The candidate that was just evaluated.
    pub latest: &'a Trial,
    /// The share of the budget or of the space that is used up, from 0 to 1.
    pub done: f64,
}
