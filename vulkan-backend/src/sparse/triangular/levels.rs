//! The level sets of a triangle, found on the host in one pass, however many they are.

use tilewise_core::zeroed_vec;
use tilewise_sparse::Triangle;

use crate::Result;

/// Rows that need only those of earlier levels.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    pub(super) rows: usize,
    /// The terms of all its rows, and of the longest.
    pub(super) terms: usize,
    pub(super) longest: usize,
}

/// A row, and the positions in the matrix at which its terms start and end.
type Step = [u32; 3];

/// The levels, and their steps one after another. It takes one pass over the `indices`.
pub(super) fn find(
    offsets: &[u32],
    indices: &[u32],
    triangle: Triangle,
) -> Result<(Vec<Level>, Vec<Step>)> {
    let (order, is_lower) = (offsets.len() - 1, triangle.is_lower());
    let (mut level_of, mut lengths) = (zeroed_vec::<u32>(order)?, zeroed_vec::<u32>(order)?);
    let mut levels = Vec::<Level>::new();
    for nth in 0..order {
        let row = if is_lower { nth } else { order - 1 - nth };
        let columns = indices[offsets[row] as usize..offsets[row + 1] as usize]
            .iter()
            .map(|&column| column as usize);
        let add = |(length, level): (usize, u32), column: usize| {
            (length + 1, level.max(level_of[column] + 1))
        };
        let (length, level) = match is_lower {
            true => columns.take_while(|&column| column < row).fold((0, 0), add),
            false => columns
                .rev()
                .take_while(|&column| column > row)
                .fold((0, 0), add),
        };
        (lengths[row], level_of[row]) = (length as u32, level);
        if level as usize == levels.len() {
            levels.push(Level::default());
        }
        let own = &mut levels[level as usize];
        (own.rows, own.terms, own.longest) =
            (own.rows + 1, own.terms + length, own.longest.max(length));
    }

    let starts = levels.iter().scan(0, |end, level| {
        Some(std::mem::replace(end, *end + level.rows))
    });
    let (mut next, mut steps) = (Vec::from_iter(starts), zeroed_vec::<Step>(order)?);
    for (row, (&level, &length)) in level_of.iter().zip(&lengths).enumerate() {
        let start = if is_lower {
            offsets[row]
        } else {
            offsets[row + 1] - length
        };
        steps[next[level as usize]] = [row as u32, start, start + length];
        next[level as usize] += 1;
    }
    Ok((levels, steps))
}
