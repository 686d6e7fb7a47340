//! What can go wrong with a sparse matrix or product.

use core::fmt;

use tilewise_core::Shape;

use crate::format::Format;

/// The result of a sparse operation.
pub type Result<T, E = SparseError> = core::result::Result<T, E>;

/// The direction in which an index counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// The index names a row.
    Row,
    /// The index names a column.
    Column,
}

impl Axis {
    fn other(self) -> Self {
        match self {
            Self::Row => Self::Column,
            Self::Column => Self::Row,
        }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Row => "row",
            Self::Column => "column",
        })
    }
}

/// Why a sparse matrix was refused or an operation could not run. Positions and indices count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum SparseError {
    /// An array has the wrong length.
    #[error("expected {expected} {array}, found {found}")]
    Length {
        array: &'static str,
        found: usize,
        expected: usize,
    },
    /// Offsets must start at 0, never decrease, and end at the number of entries.
    #[error("offsets[{position}] is {found}, but must be at least {min} and at most {max}")]
    Offset {
        position: usize,
        found: u64,
        min: u64,
        max: u64,
    },
    /// An index lies outside the matrix.
    #[error("{axis} {index} at position {position} is outside the matrix's {bound} {axis}s")]
    OutOfBounds {
        axis: Axis,
        position: usize,
        index: u64,
        bound: usize,
    },
    /// The indices of one row (or column) decrease.
    #[error("{} {lane} is not sorted: {axis} {index} at position {position} follows {axis} {previous}", axis.other())]
    Unsorted {
        axis: Axis,
        lane: usize,
        position: usize,
        index: u64,
        previous: u64,
    },
    /// One row (or column) has an index twice.
    #[error("{} {lane} repeats {axis} {index} at position {position}", axis.other())]
    Duplicate {
        axis: Axis,
        lane: usize,
        position: usize,
        index: u64,
    },
    /// Integer entries at one position add up to more than their type holds.
    #[error("the entries at row {row}, column {column} add up to more than their type holds")]
    SumOverflow { row: usize, column: usize },
    /// A block is empty or does not divide the shape.
    #[error("blocks of {}×{} do not tile a {}×{} matrix", block.0, block.1, shape.0, shape.1)]
    BlockSize {
        shape: (usize, usize),
        block: (usize, usize),
    },
    /// Diagonal offsets must strictly increase.
    #[error(
        "diagonal offsets must increase, but {offset} at position {position} follows {previous}"
    )]
    DiagonalOrder {
        position: usize,
        offset: i64,
        previous: i64,
    },
    /// An ELL slice has no rows.
    #[error("a slice must be at least one row high")]
    SliceHeight,
    /// An ELL slice is not a whole number of columns wide, or is narrower than one of its rows.
    #[error("row {row} has {length} entries, but its slice has {slots} slots for {height} rows")]
    Slice {
        row: usize,
        length: u64,
        slots: usize,
        height: usize,
    },
    /// A range of rows is reversed or passes the last row.
    #[error("rows {start}..{end} are not within the matrix's {rows} rows")]
    RowRange {
        start: usize,
        end: usize,
        rows: usize,
    },
    /// The operands of an element-wise operation have different shapes.
    #[error("cannot {operation} a {}×{} matrix and a {}×{} matrix", left.0, left.1, right.0, right.1)]
    Shapes {
        operation: &'static str,
        left: (usize, usize),
        right: (usize, usize),
    },
    /// An operand or the output does not have the shape that the others, or the plan, call for.
    #[error("{operand} is {}×{}, but must be {}×{}", found.0, found.1, expected.0, expected.1)]
    OperandShape {
        operand: &'static str,
        found: (usize, usize),
        expected: (usize, usize),
    },
    /// A number does not fit the index type.
    #[error("the {what} {value} does not fit a {bits}-bit index; use a wider index type")]
    IndexOverflow {
        what: &'static str,
        value: u64,
        bits: u32,
    },
    /// A conversion would store far more padding than entries.
    #[error("as {format}, these {nnz} entries would take {slots} slots ({bytes} bytes)")]
    BlowUp {
        format: Format,
        nnz: usize,
        slots: u64,
        bytes: u64,
    },
    /// A result would pass the memory limit that the caller set.
    #[error("the result needs {bytes} bytes, over the limit of {limit}")]
    MemoryLimit { bytes: u64, limit: u64 },
    /// The allocator refused.
    #[error("could not allocate {bytes} bytes")]
    OutOfMemory { bytes: u64 },
    /// The forced kernel's name is not one of this product's.
    #[error("{product} has no kernel of that name; it has {known:?}")]
    UnknownKernel {
        product: &'static str,
        known: &'static [&'static str],
    },
    /// The forced kernel would need a layout out of all proportion to the operands.
    #[error("the {kernel} kernel would need {bytes} bytes for these operands")]
    UnfitKernel { kernel: &'static str, bytes: u64 },
    /// A plan was given new values with another pattern than it was made for.
    #[error("row {row} has other columns than the matrix that the plan was made for")]
    PatternChanged { row: usize },
    /// A solve or a factorisation was given a matrix that is not square.
    #[error("{operation} needs a square matrix, not a {}×{} one", shape.0, shape.1)]
    NotSquare {
        operation: &'static str,
        shape: (usize, usize),
    },
    /// A row has no entry on the diagonal to divide by.
    #[error("row {row} has no pivot: nothing is stored on its diagonal")]
    MissingPivot { row: usize },
    /// A row's entry on the diagonal is zero, or became zero during a factorisation.
    #[error("the pivot of row {row} is zero")]
    ZeroPivot { row: usize },
    /// An incomplete Cholesky factorisation broke down.
    #[error("the pivot of row {row} is not positive; IC(0) needs a larger diagonal")]
    NotPositive { row: usize },
    /// The shapes do not multiply, or a dense operand or the epilogue is wrong.
    #[error(transparent)]
    Core(#[from] tilewise_core::Error),
    /// The dense kernel, which a plan had chosen, refused.
    #[error(transparent)]
    Gemm(#[from] tilewise_stage::GemmError),
}

/// Fails unless matrices of these shapes can be multiplied.
#[inline]
pub(crate) fn check_inner(left: (usize, usize), right: (usize, usize)) -> Result<()> {
    if left.1 != right.0 {
        let (a, b) = (
            Shape::matrix(left.0, left.1),
            Shape::matrix(right.0, right.1),
        );
        return Err(tilewise_core::Error::Product { a, b }.into());
    }
    Ok(())
}

#[inline]
pub(crate) fn check_operand(
    operand: &'static str,
    found: (usize, usize),
    expected: (usize, usize),
) -> Result<()> {
    if found != expected {
        return Err(SparseError::OperandShape {
            operand,
            found,
            expected,
        });
    }
    Ok(())
}

#[cfg(feature = "alloc")]
impl SparseError {
    /// The error of a band of rows, as that of the matrix that has `top` rows above it.
    pub(crate) fn below(mut self, top: usize) -> Self {
        if let Self::SumOverflow { row, .. } | Self::PatternChanged { row } = &mut self {
            *row += top;
        }
        self
    }
}
