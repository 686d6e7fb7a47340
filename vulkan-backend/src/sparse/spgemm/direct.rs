//! The symbolic pass, and the numeric one that it prepares, for an A with no very long row.
//!
//! 1. Weigh each row's products, and bin the rows by that. Cut the heaviest into ranges of columns.
//! 2. Count each row's columns, and scan the counts into offsets.
//! 3. List the columns in order. Bin the rows that are not merged once more, by their entries.
//! 4. For each set of values, merge or accumulate.

use std::sync::Arc;

use tilewise_core::DType;

use super::bins::{
    BINS, Bounds, CUT, DEEP, HAS_LONG_ROW, MERGED, Operands, Order, SIZED, TALLIES, Tasks, patience,
};
use super::{SpgemmKernel, kernels};
use crate::runtime::Work;
use crate::shader::Address;
use crate::sparse::pattern::Pattern;
use crate::sparse::scan::{scan, words_of};
use crate::{DeviceBuffer, Error, Result};

/// When the columns of the merged rows are listed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listing {
    InAdvance,
    /// This saves a merge, but C's pattern is not whole until the numeric pass is queued.
    WithValues,
}

pub(super) struct Direct {
    /// A, B and C.
    pub(super) patterns: [Arc<Pattern>; 3],
    pub(super) by_products: Tasks,
    by_entries: Tasks,
    listing: Listing,
}

impl Direct {
    /// `None` if a row of A is too long.
    pub(super) fn new(
        [a, b]: [&Arc<Pattern>; 2],
        kernel: SpgemmKernel,
        listing: Listing,
    ) -> Result<Option<Self>> {
        let (device, rows) = (a.device(), a.shape.0);
        let words = |count| DeviceBuffer::<u32>::new(device, count);
        // One word after the tallies brings back C's number of entries.
        let (shares, offsets, tallies) = (words(rows)?, words(rows + 1)?, words(TALLIES + 1)?);
        // A row uses each entry of B once at most.
        let heaviest = Some(Bounds::of(device).heaviest).filter(|&most| b.nnz() + b.shape.1 > most);
        let operands = |work: &mut Work<'_>, indices: Address, pieces: Address| {
            let ([a_offsets, a_indices], [b_offsets, b_indices], null) =
                (a.addresses(work)?, b.addresses(work)?, Address(0));
            let matrices = [
                [a_offsets, a_indices, null],
                [b_offsets, b_indices, null],
                [work.address(offsets.block())?, indices, null],
            ];
            Ok::<_, Error>(Operands {
                dtype: DType::F32,
                matrices,
                factors: [0.0; 2],
                rows,
                shares: work.address(shares.block())?,
                pieces,
                heaviest,
                patience: patience(a),
                columns: b.shape.1,
            })
        };

        let mut work = device.work();
        let weighing = operands(&mut work, Address(0), Address(0))?;
        let zeroed = work.zero(tallies.block())?;
        Order::Products(kernel).sort(&mut work, &weighing, zeroed, None)?;
        work.zero(offsets.block())?;
        work.queue()?;
        let found = tallies.to_vec()?;
        if found[HAS_LONG_ROW] != 0 {
            return Ok(None);
        }

        let mut work = device.work();
        let by_products = Tasks::list(&mut work, &weighing, Order::Products(kernel), &found)?;
        let pieces = DeviceBuffer::<[u32; 2]>::new(device, by_products.counts[CUT])?;
        let cuts = work.address(pieces.block())?;
        let counting = operands(&mut work, Address(0), cuts)?;
        work.barrier();
        by_products.launch(&mut work, &counting, CUT, kernels::cuts())?;
        find_columns(&mut work, &by_products, &counting, 0, false, b)?;
        scan(&mut work, offsets.block().address(), rows + 1)?;
        let zeroed = work.zero(tallies.block())?;
        let unmerged = &by_products.counts[MERGED.end..];
        if unmerged.iter().any(|&count| count > 0) {
            Order::Entries.sort(&mut work, &counting, zeroed, None)?;
        }
        work.copy(
            words_of(&tallies, TALLIES, 1, 1)?,
            words_of(&offsets, rows, 1, 1)?,
        )?;
        work.queue()?;
        let found = tallies.to_vec()?;

        let nnz = Error::check_count("number of entries in the result", found[TALLIES] as usize)?;
        let (indices, mut work) = (words(nnz)?, device.work());
        let (target, cuts) = (
            work.address(indices.block())?,
            work.address(pieces.block())?,
        );
        let listed = operands(&mut work, target, cuts)?;
        let first_bin = match listing {
            Listing::InAdvance => 0,
            Listing::WithValues => MERGED.end,
        };
        find_columns(&mut work, &by_products, &listed, first_bin, true, b)?;
        let by_entries = Tasks::list(&mut work, &listed, Order::Entries, &found)?;
        work.queue()?;
        let c = Pattern::new((rows, b.shape.1), offsets, indices.into());
        Ok(Some(Self {
            patterns: [a.clone(), b.clone(), c.into()],
            by_products,
            by_entries,
            listing,
        }))
    }

    /// Adds the numeric pass, given where the `values` of A, B and C are, and alpha and beta.
    pub(super) fn accumulate(
        &self,
        work: &mut Work<'_>,
        dtype: DType,
        values: [Address; 3],
        factors: [f64; 2],
    ) -> Result<()> {
        let mut matrices = values.map(|values| [values; 3]);
        for (matrix, pattern) in matrices.iter_mut().zip(&self.patterns) {
            [matrix[0], matrix[1]] = pattern.addresses(work)?;
        }
        let operands = Operands {
            dtype,
            matrices,
            factors,
            rows: self.patterns[0].shape.0,
            shares: Address(0),
            pieces: Address(0),
            heaviest: None,
            patience: 0,
            columns: 0,
        };
        work.barrier();
        for bin in (SIZED.start..=DEEP).rev() {
            let kernel = kernels::accumulate(bin, dtype, &self.patterns[1]);
            self.by_entries.launch(work, &operands, bin, kernel)?;
        }
        MERGED.rev().try_for_each(|bin| {
            let kernel = kernels::merged(bin, self.listing == Listing::WithValues, Some(dtype));
            self.by_products.launch(work, &operands, bin, kernel)
        })
    }
}

/// Counts the columns of the rows from `first_bin` on, or `lists` them. The bins run together, the
/// heaviest first.
fn find_columns(
    work: &mut Work<'_>,
    tasks: &Tasks,
    operands: &Operands,
    first_bin: usize,
    lists: bool,
    b: &Pattern,
) -> Result<()> {
    work.barrier();
    (first_bin..BINS).rev().try_for_each(|bin| {
        tasks.launch(
            work,
            operands,
            bin,
            kernels::columns(bin, tasks.counts[bin], lists, b),
        )
    })
}
