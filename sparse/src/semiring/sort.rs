//! The kernel `sort`: a row's wanted terms are listed, sorted by column, and added up.
//!
//! Neither its time nor its memory grows with the width of the result, and a long mask costs only a
//! logarithm. So it suits a sparse vector with few entries, as in most steps of a search.

use alloc::vec::Vec;

use tilewise_core::Element;

use super::output::Part;
use super::plan::Operands;
use crate::memory::{check_limit, reserve};
use crate::sorter::sort;
use crate::{Result, SparseIndex};

/// The terms of one row.
pub(super) struct Terms<T, I> {
    /// Each term's column, and its place in `factors`.
    keys: Vec<(I, usize)>,
    factors: Vec<(T, T)>,
    memory_limit: u64,
}

impl<T: Element, I: SparseIndex> Terms<T, I> {
    pub(super) fn new(memory_limit: u64) -> Self {
        Self {
            keys: Vec::new(),
            factors: Vec::new(),
            memory_limit,
        }
    }

    /// Computes `row` of the product, and adds its entries to `part`.
    pub(super) fn multiply<S: Copy>(
        &mut self,
        Operands { loops, a, b, mask }: &Operands<'_, T, I, S>,
        row: usize,
        part: &mut Part<'_, T, I>,
    ) -> Result<()> {
        let (keys, factors, listed) = (&mut self.keys, &mut self.factors, mask.listed(row));
        keys.clear();
        factors.clear();
        for (factor, line) in b.named_by(a.line(row)) {
            let most = line.indices().len();
            reserve(keys, most)?;
            reserve(factors, most)?;
            for (col, value) in line.entries() {
                let col = I::truncate(col);
                if listed.binary_search(&col).is_ok() == mask.lists_wanted() {
                    keys.push((col, factors.len()));
                    factors.push((factor, value));
                }
            }
            check_limit::<(I, usize)>(keys.len() as u64, self.memory_limit)?;
        }
        sort(keys);
        for terms in keys.chunk_by(|left, right| left.0 == right.0) {
            let pairs = terms.iter().map(|&(_, place)| factors[place]);
            let sum = pairs.fold(loops.empty_sum(), |sum, (a, b)| loops.add_term(sum, a, b));
            let col = terms[0].0.index();
            part.push(col, loops.value(sum, row, col)?)?;
        }
        Ok(())
    }
}
