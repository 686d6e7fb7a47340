//! The valid points of a space, and what is known of them so far. It is all that a strategy sees.

use alloc::vec::Vec;
use alloc::{collections::BTreeSet, vec};

use fastrand::Rng;

use super::{Axis, Configuration};

/// A space with more points than this is sampled instead of enumerated.
const MOST_POINTS: usize = 1 << 18;

/// For each axis, the position of a value.
pub(super) type Point = Vec<usize>;

pub(super) struct Landscape {
    axes: Vec<Axis>,
    /// For each axis, [`Axis::distances`].
    distances: Vec<Vec<f64>>,
    /// The points not yet tried, in reverse order of enumeration, so that the last is the next.
    untried: Vec<Point>,
    /// The points in the order they were tried, each with the logarithm of its time. That is
    /// infinite if the point failed or was wrong.
    tried: Vec<(Point, f64)>,
    invalid: usize,
}

impl Landscape {
    /// Finds the points that `admits` lets through, until it answers `None`.
    pub(super) fn survey(
        mut axes: Vec<Axis>,
        rng: &mut Rng,
        admits: &mut dyn FnMut(&Configuration) -> Option<bool>,
    ) -> Self {
        axes.retain(|axis| !axis.values.is_empty());
        let lengths: Vec<_> = axes.iter().map(|axis| axis.values.len()).collect();
        let size = lengths
            .iter()
            .fold(1, |size: usize, &length| size.saturating_mul(length));
        let mut landscape = Self {
            distances: axes.iter().map(Axis::distances).collect(),
            axes,
            untried: Vec::new(),
            tried: Vec::new(),
            invalid: 0,
        };
        let (mut point, mut sampled) = (vec![0; lengths.len()], BTreeSet::new());
        for number in 0..size.min(MOST_POINTS) {
            let mut rest = number;
            for (position, &length) in point.iter_mut().zip(&lengths).rev() {
                *position = if size > MOST_POINTS {
                    rng.usize(..length)
                } else {
                    rest % length
                };
                rest /= length;
            }
            if size > MOST_POINTS && !sampled.insert(point.clone()) {
                continue;
            }
            match admits(&landscape.configuration(&point)) {
                Some(true) => landscape.untried.push(point.clone()),
                Some(false) => landscape.invalid += 1,
                None => break,
            }
        }
        landscape.untried.reverse();
        landscape
    }

    pub(super) fn configuration(&self, point: &Point) -> Configuration {
        let mut configuration = Configuration::new();
        for (axis, &position) in self.axes.iter().zip(point) {
            configuration.set(axis.name.clone(), axis.values[position].clone());
        }
        configuration
    }

    /// Where `configuration` is among the untried points.
    pub(super) fn find(&self, configuration: &Configuration) -> Option<usize> {
        let position = |axis: &Axis| {
            let wanted = configuration.get(&axis.name)?;
            axis.values.iter().position(|value| value == wanted)
        };
        let point: Point = self.axes.iter().map(position).collect::<Option<_>>()?;
        let place = self.untried.iter().position(|other| *other == point)?;
        (self.configuration(&point) == *configuration).then_some(place)
    }

    /// Notes how long the untried point at `place` took.
    pub(super) fn record(&mut self, place: usize, seconds: Option<f64>) {
        let cost = seconds.map_or(f64::INFINITY, libm::log);
        self.tried.push((self.untried.swap_remove(place), cost));
    }

    pub(super) fn untried(&self) -> &[Point] {
        &self.untried
    }

    pub(super) fn tried(&self) -> &[(Point, f64)] {
        &self.tried
    }

    /// The tried points, fastest first.
    pub(super) fn ranking(&self) -> Vec<&(Point, f64)> {
        let mut ranking: Vec<_> = self.tried.iter().collect();
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranking
    }

    pub(super) fn valid(&self) -> usize {
        self.untried.len() + self.tried.len()
    }

    pub(super) fn invalid(&self) -> usize {
        self.invalid
    }

    /// The number of values on each axis.
    pub(super) fn lengths(&self) -> impl ExactSizeIterator<Item = usize> {
        self.axes.iter().map(|axis| axis.values.len())
    }

    /// How far apart two points are along each axis.
    pub(super) fn distances(&self, a: &Point, b: &Point) -> impl Iterator<Item = f64> {
        let axes = self.lengths().zip(&self.distances).enumerate();
        axes.map(|(axis, (length, distances))| distances[a[axis] * length + b[axis]])
    }

    /// A random one of the untried points that differ from `point` on the fewest axes.
    pub(super) fn near(&self, point: &Point, rng: &mut Rng) -> usize {
        let key = |place: &usize| (differences(&self.untried[*place], point), rng.u32(..));
        (0..self.untried.len()).min_by_key(key).unwrap_or_default()
    }

    pub(super) fn anywhere(&self, rng: &mut Rng) -> usize {
        rng.usize(..self.untried.len())
    }
}

/// The number of axes on which two points differ.
pub(super) fn differences(a: &Point, b: &Point) -> usize {
    a.iter().zip(b).filter(|(a, b)| a != b).count()
}
