//! The ways of picking the next candidate.

mod annealing;
mod genetic;
mod model;
mod process;

use alloc::boxed::Box;
use core::fmt;
use core::str::FromStr;

use fastrand::Rng;

use super::landscape::Landscape;

/// How a search picks its candidates. No strategy picks a candidate twice, so with enough budget
/// each tries them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// In the order of the space.
    Exhaustive,
    /// In a random order.
    Random,
    /// A walk between neighbouring candidates, which grows less likely to move to a slower one as
    /// the budget runs out.
    Annealing,
    /// Crosses and mutations of the fastest so far.
    Genetic,
    /// The most promising by a statistical model of the timings so far.
    #[default]
    Model,
}

impl Strategy {
    /// Every strategy.
    pub const ALL: &[Self] = &[
        Self::Exhaustive,
        Self::Random,
        Self::Annealing,
        Self::Genetic,
        Self::Model,
    ];

    /// The name that it is printed as and parsed from.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Exhaustive => "exhaustive",
            Self::Random => "random",
            Self::Annealing => "annealing",
            Self::Genetic => "genetic",
            Self::Model => "model",
        }
    }

    pub(super) fn proposer(self) -> Box<dyn Proposer> {
        match self {
            Self::Exhaustive => Box::new(InOrder),
            Self::Random => Box::new(AtRandom),
            Self::Annealing => Box::new(annealing::Walk::default()),
            Self::Genetic => Box::new(genetic::Breeder),
            Self::Model => Box::new(model::Model::default()),
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The text does not name a [`Strategy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of exhaustive, random, annealing, genetic and model")]
#[non_exhaustive]
pub struct ParseStrategyError;

impl FromStr for Strategy {
    type Err = ParseStrategyError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.iter().find(|strategy| strategy.name() == name);
        named.copied().ok_or(ParseStrategyError)
    }
}

/// A strategy at work.
pub(super) trait Proposer {
    /// The place of the next candidate among the untried points, of which there is at least one.
    /// `done` is the share of the budget that is used up.
    fn propose(&mut self, landscape: &Landscape, done: f64, rng: &mut Rng) -> usize;
}

struct InOrder;

impl Proposer for InOrder {
    fn propose(&mut self, landscape: &Landscape, _: f64, _: &mut Rng) -> usize {
        landscape.untried().len() - 1
    }
}

struct AtRandom;

impl Proposer for AtRandom {
    fn propose(&mut self, landscape: &Landscape, _: f64, rng: &mut Rng) -> usize {
        landscape.anywhere(rng)
    }
}
