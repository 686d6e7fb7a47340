//! Bayesian optimisation: model the speed as a Gaussian process, and try the point with the
//! greatest expected improvement.
//!
//! Two points correlate by `exp(−Σ weight · distance)` over the axes, and the weights are fitted as
//! timings arrive, so the search learns which axes matter. Modelling a power of the speed keeps
//! the many slow points from drowning the differences among the fast.

use alloc::vec::Vec;
use core::f64::consts::{FRAC_1_SQRT_2, TAU};

use fastrand::Rng;

use super::Proposer;
use super::process::Process;
use crate::tune::landscape::{Landscape, Point, differences};

/// The random points that the model starts from.
const FIRST_POINTS: usize = 10;
/// The model is of at most this many points, which holds a proposal to a few milliseconds.
const MOST_OBSERVATIONS: usize = 96;
/// About how many random points are scored, beside the neighbours of the fastest.
const POOL: usize = 400;
/// The power of the speed that is modelled. It and `FIRST_POINTS` were chosen on the recorded
/// timings that the tests replay.
const SHARPNESS: f64 = 4.0;
/// The weight that an axis is expected to have.
const USUAL_WEIGHT: f64 = 0.4;

#[derive(Default)]
pub(super) struct Model {
    weights: Vec<f64>,
}

impl Proposer for Model {
    fn propose(&mut self, landscape: &Landscape, _: f64, rng: &mut Rng) -> usize {
        let Some(known) = Observations::of(landscape) else {
            return landscape.anywhere(rng);
        };
        let process = self.refit(&known);
        let improvement = |point: &Point| {
            let others = known.points.iter();
            let (mean, deviation) =
                process.predict(others.map(|other| known.correlation(&self.weights, point, other)));
            expected_excess(mean - known.speeds[0], deviation)
        };
        let untried = landscape.untried();
        let pool = untried.iter().enumerate().filter(|(place, point)| {
            *place == 0
                || rng.usize(..untried.len()) < POOL
                || differences(point, known.points[0]) <= 1
        });
        let scores = pool.map(|(place, point)| (place, improvement(point)));
        scores
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map_or(0, |(place, _)| place)
    }
}

impl Model {
    /// Halves or doubles the weight of one axis, if that makes the observed timings more likely.
    /// Successive calls take the axes in turn.
    fn refit(&mut self, known: &Observations<'_>) -> Process {
        self.weights
            .resize(known.landscape.lengths().len(), USUAL_WEIGHT);
        let fit = |weights: &[f64]| {
            let points = &known.points;
            let process = Process::fit(&known.speeds, |i, j| {
                known.correlation(weights, points[i], points[j])
            });
            // The prior is that a weight's logarithm is within about 1 of the usual.
            let strays = weights
                .iter()
                .map(|weight| libm::log(weight / USUAL_WEIGHT));
            (
                process.likelihood() - strays.map(|stray| stray * stray / 2.0).sum::<f64>(),
                process,
            )
        };
        let mut best = fit(&self.weights);
        let axis = known.landscape.tried().len() % self.weights.len();
        for factor in [0.5, 2.0] {
            let mut weights = self.weights.clone();
            weights[axis] *= factor;
            let other = fit(&weights);
            if other.0 > best.0 {
                (best, self.weights) = (other, weights);
                break;
            }
        }
        best.1
    }
}

/// Tried points, fastest first.
struct Observations<'a> {
    landscape: &'a Landscape,
    points: Vec<&'a Point>,
    /// Scaled to a mean of zero and a variance of one.
    speeds: Vec<f64>,
}

impl<'a> Observations<'a> {
    /// `None` until there is something to learn from.
    fn of(landscape: &'a Landscape) -> Option<Self> {
        let mut ranking = landscape.ranking();
        if ranking.len() > MOST_OBSERVATIONS {
            // The fastest, and an even spread of the others.
            let slow = ranking.split_off(MOST_OBSERVATIONS / 2);
            let step = slow.len().div_ceil(MOST_OBSERVATIONS / 2);
            ranking.extend(slow.into_iter().step_by(step));
        }
        let least = ranking.first()?.1;
        let mut speeds: Vec<_> = ranking
            .iter()
            .map(|(_, cost)| libm::exp(SHARPNESS * (least - cost)))
            .collect();
        let count = speeds.len() as f64;
        let mean = speeds.iter().sum::<f64>() / count;
        let squares = speeds.iter().map(|speed| (speed - mean) * (speed - mean));
        let deviation = libm::sqrt(squares.sum::<f64>() / count);
        speeds
            .iter_mut()
            .for_each(|speed| *speed = (*speed - mean) / deviation);
        let points = ranking.into_iter().map(|(point, _)| point).collect();
        (speeds.len() >= FIRST_POINTS && deviation > 0.0).then_some(Self {
            landscape,
            points,
            speeds,
        })
    }

    fn correlation(&self, weights: &[f64], a: &Point, b: &Point) -> f64 {
        let terms = self.landscape.distances(a, b).zip(weights);
        libm::exp(
            -terms
                .map(|(distance, weight)| distance * weight)
                .sum::<f64>(),
        )
    }
}

/// The mean of `max(x, 0)`, for a normal `x`.
fn expected_excess(mean: f64, deviation: f64) -> f64 {
    let z = mean / deviation;
    let density = libm::exp(-z * z / 2.0) / libm::sqrt(TAU);
    mean * libm::erfc(-z * FRAC_1_SQRT_2) / 2.0 + deviation * density
}
