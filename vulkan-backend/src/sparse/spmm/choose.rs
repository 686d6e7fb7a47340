//! Which kernel multiplies a pattern by a dense factor. These products are bound by memory, so a
//! kernel wins by moving fewer bytes or by keeping more loads in flight.

use tilewise_sparse::Structure;
use tilewise_sparse::selection::{KernelSet, Selected};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::sparse) enum SpmmKernel {
    /// CSR, with the same number of lanes for each row.
    Rows,
    /// CSR, with the rows listed by length.
    Binned,
    /// Sliced ELL, with 16-bit indices where they fit.
    Ell,
    Diagonal,
    Block,
    Dense,
}

impl KernelSet for SpmmKernel {
    const PRODUCT: &str = "SpMM";
    const ALL: &[Self] = &[
        Self::Rows,
        Self::Binned,
        Self::Ell,
        Self::Diagonal,
        Self::Block,
        Self::Dense,
    ];
    const NAMES: &[&str] = &["rows", "binned", "ell", "diagonal", "block", "dense"];
}

/// Analysing a matrix and laying it out on the host takes as long as some thousands of products.
pub(super) const RUNS_TO_REPAY: u64 = 2000;

/// The longest row for the dense kernel, whose repair sums a row without cutting it into segments.
pub(super) const LONGEST_DENSE_ROW: usize = 1 << 16;

/// Between the kernels that take CSR as it is, by the mean and the deviation of the rows' lengths.
pub(super) fn in_place(mean: f64, deviation: f64) -> Selected<SpmmKernel> {
    if deviation > mean.max(4.0) {
        SpmmKernel::Binned.because("the rows' lengths are skewed")
    } else {
        SpmmKernel::Rows.because("the rows' lengths are even")
    }
}

/// Among all kernels, for a dense factor of `columns` on a device that holds `invocations` at once.
pub(super) fn planned(
    structure: &Structure,
    columns: usize,
    invocations: usize,
) -> Selected<SpmmKernel> {
    let as_it_is = in_place(structure.mean_row(), structure.row_deviation);
    // A kernel with one invocation to a row needs many rows, or short ones.
    let has_rows_enough = structure.shape.0 >= invocations / 4 || structure.mean_row() <= 16.0;
    let dense_from = if columns < 16 { 0.7 } else { 0.25 };
    let is_blocked = structure.block != (1, 1);
    if structure.nnz == 0 {
        as_it_is
    } else if structure.density() >= dense_from && structure.longest_row <= LONGEST_DENSE_ROW {
        SpmmKernel::Dense
            .because("so many positions hold an entry that indices cost more than zeros")
    } else if columns > 1 && is_blocked && structure.block_fill == 1.0 {
        SpmmKernel::Block.because("the rows of a block share their loads from B")
    } else if columns > 1 || !has_rows_enough {
        as_it_is
    } else if structure.diagonal_fill() >= if is_blocked { 0.9 } else { 0.7 } {
        SpmmKernel::Diagonal.because("a few full diagonals need no indices")
    } else if is_blocked && structure.block_fill >= 0.7 {
        SpmmKernel::Block.because("full blocks need one index each")
    } else {
        SpmmKernel::Ell
            .because("short rows side by side are read without gaps or sums across lanes")
    }
}
