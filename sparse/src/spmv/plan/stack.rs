//! A matrix that is laid out in parts, one below another.
//!
//! Layouts are made from CSR. A whole copy in CSR beside the layout would take twice the matrix's
//! memory, so a large matrix in another format is converted and laid out a part at a time.

use alloc::vec::Vec;

use tilewise_core::{Element, Executor};

use super::blocks::SIDE;
use super::layout::{Layout, SpmvKernel};
use super::part::Part;
use crate::assemble::{check_offsets, check_size};
use crate::convert::{cut_for_converting, rows_as_csr};
use crate::error::check_operand;
use crate::lanes::WINDOW;
use crate::memory::{push, with_capacity, zeroed_on};
use crate::selection::Selected;
use crate::split::take;
use crate::spmv::{Input, RowSums, SpmvCall};
use crate::{Csr, PatternCow, Result, SparseError, SparseIndex, SparseOptions, SparseTensor};

/// There is at least one part.
#[derive(Clone, Debug)]
pub(super) struct Stack<'a, T: Element, I>(Vec<Part<'a, T, I>>);

impl<'a, T: Element, I: SparseIndex> Stack<'a, T, I> {
    /// Each part gets the `forced` layout, or the one that suits it. The first part's choice is returned.
    pub(super) fn new(
        a: &'a dyn SparseTensor<T, I>,
        forced: Option<Selected<SpmvKernel>>,
        options: &SparseOptions<'_>,
    ) -> Result<(Selected<SpmvKernel>, Self)> {
        let (cuts, mut parts, mut first) =
            (cut_for_converting(a.as_sparse(), SIDE)?, Vec::new(), None);
        if cuts.len() > 1 {
            check_offsets::<I>(a.shape().0, options.memory_limit)?;
            check_size::<T, I>(a.nnz() as u64, options.memory_limit)?;
        }
        for rows in &cuts {
            let csr = rows_as_csr(a, rows.clone(), options.executor, options.memory_limit)?;
            let (selected, layout) = match forced {
                Some(forced) => (forced, Layout::new(forced.kernel, csr.view(), options)?),
                None => Layout::choose(csr.view(), options)?,
            };
            first.get_or_insert(selected);
            let part = Part::new(rows.start, csr, layout);
            let is_whole = cuts.len() == 1;
            push(
                &mut parts,
                if is_whole {
                    part
                } else {
                    part.without_spare_indices()
                },
            )?;
        }
        Ok((first.expect("there is at least one part"), Self(parts)))
    }

    pub(super) fn shape(&self) -> (usize, usize) {
        let last = &self.0[self.0.len() - 1];
        (last.rows.end, last.width())
    }

    pub(super) fn matrix(&self, executor: &dyn Executor) -> Result<Csr<T, I>> {
        read_back(&self.0, executor)
    }

    pub(super) fn pattern(&self, executor: &dyn Executor) -> Result<PatternCow<'_, I>> {
        pattern(&self.0, executor)
    }

    pub(super) fn run(&self, call: SpmvCall<'_, T>) {
        match &self.0[..] {
            [whole] => call.run(whole),
            _ => call.run(self),
        }
    }

    /// Takes the values of a matrix with the same pattern, or fails and keeps the old ones.
    pub(super) fn update(
        &mut self,
        a: &dyn SparseTensor<T, I>,
        options: &SparseOptions<'_>,
    ) -> Result<()> {
        check_operand("the new matrix", a.shape(), self.shape())?;
        let (executor, mut layouts, mut whole) = (options.executor, Vec::new(), None);
        for part in &self.0 {
            let csr = rows_as_csr(a, part.rows.clone(), executor, options.memory_limit)?;
            let own = pattern(core::slice::from_ref(part), executor)?;
            (own.view().check_same(csr.pattern().view()))
                .map_err(|error: SparseError| error.below(part.rows.start))?;
            drop(own);
            push(
                &mut layouts,
                Layout::new(part.layout.kernel(), csr.view(), options)?,
            )?;
            whole = (self.0.len() == 1).then_some(csr);
        }
        for (part, layout) in self.0.iter_mut().zip(layouts) {
            part.layout = layout;
        }
        if let Some(csr) = whole {
            self.0[0].share_pattern(csr);
        }
        Ok(())
    }

    pub(super) fn into_owned(
        self,
        executor: &dyn Executor,
        limit: u64,
    ) -> Result<Stack<'static, T, I>> {
        check_size::<T, I>(self.0.iter().map(Part::nnz).sum::<usize>() as u64, limit)?;
        let mut parts = with_capacity(self.0.len())?;
        for part in self.0 {
            parts.push(part.into_owned(executor)?);
        }
        Ok(Stack(parts))
    }

    /// The parts above the one that has `row`, and that one.
    fn split_at(&self, row: usize) -> (&[Part<'a, T, I>], &Part<'a, T, I>) {
        let place = self.0.partition_point(|part| part.rows.start <= row) - 1;
        (&self.0[..place], &self.0[place])
    }
}

/// The matrix of some consecutive parts.
fn read_back<T: Element, I: SparseIndex>(
    parts: &[Part<'_, T, I>],
    executor: &dyn Executor,
) -> Result<Csr<T, I>> {
    let rows = parts.iter().map(|part| part.rows.len()).sum::<usize>();
    let nnz = parts.iter().map(Part::nnz).sum();
    let mut offsets = with_capacity(rows + 1)?;
    let (mut indices, mut values) = (zeroed_on(nnz, executor)?, zeroed_on(nnz, executor)?);
    let (mut rest, mut above) = ((&mut indices[..], &mut values[..]), 0);
    offsets.push(I::default());
    for part in parts {
        let ends = part.offsets()[1..].iter();
        offsets.extend(ends.map(|end| I::truncate(above + end.index())));
        let len = part.nnz();
        part.read_into(take(&mut rest.0, len), take(&mut rest.1, len), executor);
        above += len;
    }
    Ok(Csr::trusted(
        (rows, parts[0].width()),
        offsets,
        indices,
        values,
    ))
}

/// The pattern of some consecutive parts, which is read back unless it has been kept.
fn pattern<'a, T: Element, I: SparseIndex>(
    parts: &'a [Part<'_, T, I>],
    executor: &dyn Executor,
) -> Result<PatternCow<'a, I>> {
    if let [only] = parts
        && let Some(kept) = only.pattern()
    {
        return Ok(kept.into());
    }
    Ok(read_back(parts, executor)?
        .into_pattern_and_values()
        .0
        .into())
}

impl<T: Element, I: SparseIndex> RowSums<T> for Stack<'_, T, I> {
    fn work_before(&self, row: usize) -> u64 {
        let (above, part) = self.split_at(row);
        let above = above.iter().map(|part| part.work_before(part.rows.len()));
        above.sum::<u64>() + part.work_before(row - part.rows.start)
    }

    fn has_tall_windows(&self) -> bool {
        self.0.iter().any(Part::has_tall_windows)
    }

    fn cut_at(&self, row: usize) -> usize {
        let (_, part) = self.split_at(row);
        part.rows.start + part.cut_at(row - part.rows.start)
    }

    fn sum_rows(&self, mut first: usize, input: Input<'_, T>, mut sums: &mut [T::Acc]) {
        while !sums.is_empty() {
            let (_, part) = self.split_at(first);
            // The window may be too tall for this part, if another's are tall.
            let most = match part.has_tall_windows() {
                true => sums.len(),
                false => sums.len().min(WINDOW),
            };
            let start = first - part.rows.start;
            let len = part.cut_at(part.rows.len().min(start + most)) - start;
            part.sum_rows(start, input, take(&mut sums, len));
            first += len;
        }
    }
}
