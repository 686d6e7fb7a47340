//! A steady-state genetic search: the population is always the fastest few so far.

use fastrand::Rng;

use super::Proposer;
use crate::tune::landscape::Landscape;

const POPULATION: usize = 8;

pub(super) struct Breeder;

impl Proposer for Breeder {
    fn propose(&mut self, landscape: &Landscape, _: f64, rng: &mut Rng) -> usize {
        let ranking = landscape.ranking();
        if ranking.len() < POPULATION {
            return landscape.anywhere(rng);
        }
        // Tournament selection: each parent is the faster of two random members.
        let parents =
            [(); 2].map(|()| &ranking[rng.usize(..POPULATION).min(rng.usize(..POPULATION))].0);
        let axes = landscape.lengths().len();
        let gene = |(axis, length)| match rng.usize(..2 * axes) {
            0 => rng.usize(..length),
            _ => parents[rng.usize(..2)][axis],
        };
        let child = landscape.lengths().enumerate().map(gene).collect();
        // The child may break a constraint or have been tried, so take the nearest untried point.
        landscape.near(&child, rng)
    }
}
