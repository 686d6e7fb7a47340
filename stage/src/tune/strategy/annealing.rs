//! Simulated annealing.

use fastrand::Rng;

use super::Proposer;
use crate::tune::landscape::{Landscape, Point};

/// At the start, a step that raises the logarithm of the time by this much is accepted with
/// probability 1/e. The temperature then falls linearly, to zero at the end of the budget.
const FIRST_TEMPERATURE: f64 = 0.1;

#[derive(Default)]
pub(super) struct Walk {
    /// Where the walk stands, and its cost.
    here: Option<(Point, f64)>,
}

impl Proposer for Walk {
    fn propose(&mut self, landscape: &Landscape, done: f64, rng: &mut Rng) -> usize {
        if let Some(latest) = landscape
            .tried()
            .last()
            .filter(|(_, cost)| cost.is_finite())
        {
            let tolerance = -FIRST_TEMPERATURE * (1.0 - done) * libm::log(1.0 - rng.f64());
            if self
                .here
                .as_ref()
                .is_none_or(|(_, cost)| latest.1 <= cost + tolerance)
            {
                self.here = Some(latest.clone());
            }
        }
        match &self.here {
            Some((point, _)) => landscape.near(point, rng),
            None => landscape.anywhere(rng),
        }
    }
}
