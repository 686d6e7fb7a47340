//! What can go wrong with tensors, views and their memory.

use crate::{Activation, DType, Shape, TilingError, WeightFormat};

/// A result whose error defaults to this crate's.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a tensor, view, epilogue or piece of memory could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message names its fields")]
pub enum Error {
    #[error("rank {rank} is above the limit of {}", Shape::MAX_RANK)]
    RankTooHigh { rank: usize },

    #[error("expected {expected} axes, found {found}")]
    RankMismatch { expected: usize, found: usize },

    #[error("there is no axis {axis} in a tensor of rank {rank}")]
    NoSuchAxis { axis: usize, rank: usize },

    #[error("the elements of shape {shape} lie further apart than an address can count")]
    Overflow { shape: Shape },

    #[error("the view reaches index {index}, before the start of its buffer")]
    BeforeBuffer { index: isize },

    #[error("the view needs {needed} elements, but its buffer has {found}")]
    BufferTooShort { needed: usize, found: usize },

    #[error("shape {shape} does not hold exactly {found} elements")]
    LengthMismatch { shape: Shape, found: usize },

    #[error("the strides of a mutable view of shape {shape} make two coordinates share an element")]
    Overlap { shape: Shape },

    #[error("{len} elements from index {start} do not fit axis {axis}, which has {size}")]
    OutOfRange {
        axis: usize,
        start: usize,
        len: usize,
        size: usize,
    },

    #[error("the range {start}..{end} ends before it starts")]
    ReversedRange { start: usize, end: usize },

    #[error("the permutation names axis {axis} twice")]
    RepeatedAxis { axis: usize },

    #[error("the step along axis {axis} is zero")]
    ZeroStep { axis: usize },

    #[error("shape {from} does not broadcast to {to}")]
    Broadcast { from: Shape, to: Shape },

    #[error("this view of shape {from} cannot take shape {to} without a copy")]
    Reshape { from: Shape, to: Shape },

    #[error("expected shape {expected}, found {found}")]
    ShapeMismatch { expected: Shape, found: Shape },

    #[error("cannot multiply shape {a} by shape {b}")]
    Product { a: Shape, b: Shape },

    #[error("could not allocate {bytes} bytes")]
    OutOfMemory { bytes: u64 },

    #[error("the workspace has {found} bytes left, and {needed} are needed")]
    Workspace { needed: usize, found: usize },

    #[error("the {what} has {found} values for {expected} {axis}")]
    ChannelCount {
        what: &'static str,
        axis: &'static str,
        expected: usize,
        found: usize,
    },

    #[error("the requantisation clamps to {least}..={most}, which is empty")]
    EmptyRange { least: i8, most: i8 },

    #[error("{activation} is not defined for {dtype} sums")]
    Activation {
        activation: Activation,
        dtype: DType,
    },

    #[error("{operation} is not defined for {dtype}")]
    Undefined {
        operation: &'static str,
        dtype: DType,
    },

    #[error("{operation} takes {expected} inputs, not {found}")]
    InputCount {
        operation: &'static str,
        expected: usize,
        found: usize,
    },

    #[error("there is no {operation} along an axis with no elements")]
    EmptyAxis { operation: &'static str },

    #[error("there is no row {index} in a table of {rows} rows")]
    NoSuchRow { index: i64, rows: usize },

    #[error("{format} needs rows of a multiple of {} weights, not of {columns}", format.block_weights())]
    PartialBlock {
        format: WeightFormat,
        columns: usize,
    },

    #[error("weights of that size take {expected} bytes in {format}, not {found}")]
    ByteCount {
        format: WeightFormat,
        expected: usize,
        found: usize,
    },

    #[error("weights can be rounded to q8_0, q4_0 or per_channel, but not to {format}")]
    NoQuantizer { format: WeightFormat },

    #[error("row {row} has a value that is not finite, or is too large for {format}")]
    Unquantizable { format: WeightFormat, row: usize },

    #[error("a causal mask needs at least as many columns as rows, not {rows}×{columns}")]
    CausalShape { rows: usize, columns: usize },

    #[error("could not start {threads} threads")]
    Threads { threads: usize },

    #[error(transparent)]
    Tiling(#[from] TilingError),
}
