//! Which kernel multiplies a pattern by a dense factor. These products are bound by memory, so a
//! kernel wins by moving fewer bytes or by keeping more loads in flight.

use tilewise_core::DType;
use tilewise_sparse::selection::{KernelSet, Selected};

use crate::chain::LONGEST_CHAIN;
use crate::sparse::profile::Profile;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::sparse) enum SpmmKernel {
    /// CSR, with the same number of lanes for each row.
    Rows,
    /// CSR, with the rows listed by length.
    Binned,
    /// CSR, in equal stretches of entries.
    Segmented,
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
        Self::Segmented,
        Self::Ell,
        Self::Diagonal,
        Self::Block,
        Self::Dense,
    ];
    const NAMES: &[&str] = &[
        "rows",
        "binned",
        "segmented",
        "ell",
        "diagonal",
        "block",
        "dense",
    ];
}

/// Laying a matrix out takes as long as some dozens of products, and saves up to half of each.
pub(crate) const RUNS_TO_REPAY: u64 = 50;

/// The longest row for the dense kernel, whose repair sums a row without cutting it into segments.
pub(super) const LONGEST_DENSE_ROW: usize = 1 << 16;

/// The most entries in a row of blocks that a slice takes.
pub(super) fn longest_in_slice(profile: &Profile, side: usize) -> usize {
    let blocks = ((2.0 * profile.mean_row() / side as f64) as usize).clamp(64, 256);
    (blocks * side * side).min(LONGEST_CHAIN)
}

/// Whether slices of this many slots are worth their padding.
pub(super) fn is_lean(slots: usize, nnz: usize) -> bool {
    slots as f64 <= 1.35 * nnz as f64
}

/// Among the kernels that take CSR as it is.
pub(super) fn in_place(profile: &Profile, columns: usize, dtype: DType) -> Selected<SpmmKernel> {
    /// Enough that a second launch adds little.
    const MANY_ENTRIES: usize = 1 << 23;

    let is_skewed = profile.row_deviation > profile.mean_row().max(4.0);
    let can_segment = columns == 1 && !dtype.is_complex();
    if can_segment && is_skewed {
        SpmmKernel::Segmented.because("the rows' lengths are skewed")
    } else if can_segment
        && profile.nnz >= MANY_ENTRIES
        && (12.0..128.0).contains(&profile.mean_row())
    {
        SpmmKernel::Segmented.because("rows of this length would leave many of their lanes idle")
    } else if columns > 1 && profile.height > 1 && profile.nnz > 0 {
        SpmmKernel::Block.because("the rows of a block share their loads from B")
    } else if is_skewed && profile.mean_row() >= 2.0 {
        SpmmKernel::Binned.because("the rows' lengths are skewed")
    } else if is_skewed {
        SpmmKernel::Rows.because("a list of the rows would outweigh their entries")
    } else {
        SpmmKernel::Rows.because("the rows' lengths are even")
    }
}

/// Among all kernels, for a dense factor of `columns` on a device that holds `invocations` at once.
pub(super) fn planned(
    profile: &Profile,
    columns: usize,
    dtype: DType,
    invocations: usize,
) -> Selected<SpmmKernel> {
    // A kernel with one invocation to a row needs many rows, or short ones.
    let has_rows_enough = profile.shape.0 >= invocations / 4 || profile.mean_row() <= 16.0;
    let fits_slices = |side| profile.longest_row * side <= longest_in_slice(profile, side);
    let dense_from = match (columns, dtype) {
        (16.., _) => 0.25,
        (_, DType::F64) => 0.9,
        _ => 0.7,
    };
    let is_blocked = profile.side > 1;
    if dtype.is_complex() {
        in_place(profile, columns, dtype)
    } else if profile.density() >= dense_from && profile.longest_row <= LONGEST_DENSE_ROW {
        SpmmKernel::Dense
            .because("so many positions hold an entry that indices cost more than zeros")
    } else if profile.nnz == 0 || columns != 1 || !has_rows_enough {
        in_place(profile, columns, dtype)
    } else if profile.diagonal_fill() >= if is_blocked { 0.9 } else { 0.7 } {
        SpmmKernel::Diagonal.because("a few full diagonals need no indices")
    } else if is_blocked && profile.block_fill >= 0.7 && fits_slices(profile.side) {
        SpmmKernel::Block.because("full blocks need one index each")
    } else if fits_slices(1) {
        SpmmKernel::Ell
            .because("short rows side by side are read without gaps or sums across lanes")
    } else {
        SpmmKernel::Segmented.because("some rows are much longer than the others")
    }
}
