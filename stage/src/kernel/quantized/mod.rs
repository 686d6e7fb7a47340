//! The kernels for quantised weights, gathered in one table for each format and instruction set.
//!
//! They all read a *panel*: two vectors' worth of output channels, with one channel in each lane. A
//! panel has the bytes of the file, but with each field of a block followed by the same field of the
//! other channels. So decoding is the scalar algorithm, run on whole vectors, and a scale multiplies
//! a vector of sums with no shuffle.
//!
//! Depths count *groups* of 32 weights, and a *span* is the part of a panel that one call takes.

mod dots;
mod floats;
mod interleave;
mod layout;
mod rounded;

use tilewise_core::WeightFormat;
use tilewise_core::simd::{Extension, Isa, Kernel, Simd, Vector};

use self::dots::{Dots, Unpack};
use self::floats::{RowProduct, Widen};
pub(crate) use self::interleave::FileRows;
use self::interleave::Interleave;
use self::layout::{Interleaved, Unpacked};
pub(crate) use self::rounded::{CHUNK, Round, Rounded};
use super::enter;

/// The weights in a group.
pub(crate) const GROUP: usize = 2 * WeightFormat::RUN;

/// The vectors across a panel.
pub(crate) const VECTORS: usize = 2;

/// The most rows that [`Routines::dots`] takes.
pub(crate) const TALLEST: usize = 4;

/// The most words that a group of one channel is [unpacked](Routines::unpack) to.
pub(crate) const UNPACKED_WORDS: usize = GROUP / 4 + 4;

/// The bytes of one channel in so many groups of a panel, which must end a block.
pub(crate) const fn channel_bytes(format: WeightFormat, groups: usize) -> usize {
    groups * GROUP / format.block_weights() * format.block_bytes()
}

/// Some groups of a panel, from the start of a block to the end of one.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(crate) bytes: &'a [u8],
    /// The scale of each channel. Only `PerChannel` reads them.
    pub(crate) scales: &'a [f32],
    pub(crate) groups: usize,
}

/// A few rows of activations, and the sums that their products with a span are added to.
pub(crate) struct Tile<'a> {
    /// The first chunk of each row. The next chunks are `chunk_stride` further on.
    pub(crate) chunks: &'a [Rounded],
    pub(crate) chunk_stride: usize,
    pub(crate) rows: usize,
    /// A panel's width for each row, `sum_stride` apart.
    pub(crate) sums: &'a mut [f32],
    pub(crate) sum_stride: usize,
}

type DotsRoutine = unsafe fn(Span<'_>, Tile<'_>);

/// Invariant: the CPU has their instruction set and their extension.
pub(crate) struct Routines {
    /// The channels in a panel.
    pub(crate) width: usize,
    interleave: unsafe fn(FileRows<'_>, &mut [u8]),
    row_product: unsafe fn(Span<'_>, &[f32], &mut [f32]),
    widen: unsafe fn(Span<'_>, &mut [f32]),
    unpack: unsafe fn(Span<'_>, &mut [i32]),
    /// For one, two and four rows, and then for four rows and a span that has been unpacked.
    dots: [DotsRoutine; 4],
}

impl Routines {
    /// Panics unless the instruction set has the extension.
    pub(crate) fn of(format: WeightFormat, isa: Isa, extension: Extension) -> &'static Self {
        assert!(isa.has(extension));
        let is_extended = matches!(extension, Extension::Vnni | Extension::NeonDot);
        let nth = WeightFormat::ALL.iter().position(|&known| known == format);
        &isa.run(Tables(is_extended))[nth.expect("the list has every format")]
    }

    /// Makes a span from the same blocks of some rows of a file.
    pub(crate) fn interleave(&self, rows: FileRows<'_>, span: &mut [u8]) {
        // SAFETY: the invariant.
        unsafe { (self.interleave)(rows, span) }
    }

    /// Adds the product of one row and a span to `sums`.
    pub(crate) fn row_product(&self, span: Span<'_>, row: &[f32], sums: &mut [f32]) {
        // SAFETY: the invariant.
        unsafe { (self.row_product)(span, row, sums) }
    }

    /// Decodes a span into a row-major panel of `f32`.
    pub(crate) fn widen(&self, span: Span<'_>, panel: &mut [f32]) {
        // SAFETY: the invariant.
        unsafe { (self.widen)(span, panel) }
    }

    /// Gives each quant a byte, and each scale an `f32`, for a span that many rows will meet.
    pub(crate) fn unpack(&self, span: Span<'_>, words: &mut [i32]) {
        // SAFETY: the invariant.
        unsafe { (self.unpack)(span, words) }
    }

    /// Adds the products of a tile's rows and a span to the tile's sums.
    pub(crate) fn dots(&self, span: Span<'_>, is_unpacked: bool, tile: Tile<'_>) {
        let nth = if is_unpacked { 3 } else { tile.rows.min(3) - 1 };
        // SAFETY: the invariant.
        unsafe { (self.dots[nth])(span, tile) }
    }

    /// `F` numbers the format, and `U` one that is unpacked in the same way.
    const fn new<S: Simd, const F: usize, const U: usize, const EXTENDED: bool>() -> Self {
        // SAFETY: only the methods above call these, and they vouch for the CPU.
        unsafe {
            Self {
                width: VECTORS * S::F32::LANES,
                interleave: |rows, span| enter::<S, _>(Interleave::<F>(rows, span)),
                row_product: |span, row, sums| enter::<S, _>(RowProduct::<F>(span, row, sums)),
                widen: |span, panel| enter::<S, _>(Widen::<F>(span, panel)),
                unpack: |span, words| enter::<S, _>(Unpack::<F>(span, words)),
                dots: [
                    Dots::<Interleaved<F>, 1, EXTENDED>::on::<S>,
                    Dots::<Interleaved<F>, 2, EXTENDED>::on::<S>,
                    Dots::<Interleaved<F>, TALLEST, EXTENDED>::on::<S>,
                    Dots::<Unpacked<U>, TALLEST, EXTENDED>::on::<S>,
                ],
            }
        }
    }

    const fn all<S: Simd, const EXTENDED: bool>() -> [Self; WeightFormat::ALL.len()] {
        [
            Self::new::<S, 0, 0, EXTENDED>(),
            Self::new::<S, 1, 1, EXTENDED>(),
            Self::new::<S, 2, 1, EXTENDED>(),
            Self::new::<S, 3, 3, EXTENDED>(),
            Self::new::<S, 4, 4, EXTENDED>(),
            Self::new::<S, 5, 0, EXTENDED>(),
        ]
    }
}

/// Finds the tables for the instruction set that it is run on, with its byte products or without.
struct Tables(bool);

impl Kernel for Tables {
    type Output = &'static [Routines];

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Self::Output {
        if const { S::F32::LANES > 4 || cfg!(target_arch = "aarch64") } && self.0 {
            const { &Routines::all::<S, true>() }
        } else {
            const { &Routines::all::<S, false>() }
        }
    }
}
