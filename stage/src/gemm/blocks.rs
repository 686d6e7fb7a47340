//! Block sizes, from the caches, the registers and the memory at hand.

use tilewise_core::{Element, MatrixLayout, Mnk, Swizzle, Tiling};

use super::problem::{DEEP, FEW_ROWS, Problem, THIN};
use crate::error::Result;
use crate::kernel::{MicroKernels, depth_per_element, largest_tile};
use crate::level::{ALIGNMENT, Blocking};
use crate::{CacheSizes, GemmError, Method};

const CACHED: bool = !cfg!(target_os = "none");

/// The deepest panel. Beyond it a panel of A crowds B out of any first-level cache; firmware has
/// little memory, and no cache to fill.
const DEEPEST: usize = if CACHED { 512 } else { 64 };

/// Panels are a multiple of this deep, which leaves no steps over from an unrolled loop.
const DEPTH_UNIT: usize = if CACHED { 8 } else { 1 };

/// The rows of B that a streamed product reads side by side, for up to as many rows of A. With more,
/// adding to C costs more than the further streams do.
const STREAMS: usize = 16;

/// The widest kernels that make up the width of a streamed tile, which shares its set-up.
const STRIPS: usize = 8;

/// The most bytes in a block of A, which shares the last-level cache with the other threads'.
const LHS_BYTES: usize = 4 << 20;

/// Enough workspace for any product of `T`s of this size, whatever its strides and its output
/// type, with the standard family and no tiling of the caller's. Many products need less.
///
/// ```
/// # use tilewise_core::Mnk;
/// const BYTES: usize = tilewise_stage::workspace_bytes::<i8>(Mnk::new(4, 16, 64));
/// let workspace = [0u8; BYTES];
/// ```
pub const fn workspace_bytes<T: Element>(size: Mnk) -> usize {
    let depth = size.k.div_ceil(depth_per_element::<T>());
    let depth = if depth > DEEPEST {
        DEEPEST
    } else {
        (depth + 1).next_multiple_of(DEPTH_UNIT)
    };
    let [rows, row_bytes] = largest_tile();
    let (a, b, sums) = (
        rows * size_of::<T::Acc>() * depth,
        row_bytes * depth,
        rows * row_bytes,
    );
    // Each of the three may start late and end late.
    a + b + sums + 6 * ALIGNMENT
}

/// The size of the pieces when `total` is cut evenly into as few as keep each within `most`, in
/// multiples of `unit`.
pub(super) fn even_piece(total: usize, most: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((most / unit).max(1))) * unit
}

/// A tile and a block of them.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub(super) tile: Mnk,
    pub(super) block: [usize; 2],
    /// The largest micro-kernel, below which a tile need not shrink.
    kernel: [usize; 2],
}

impl Blocks {
    /// The largest blocks that suit the caches. The depth decides the order of the sums, so it
    /// depends on nothing but the problem and the machine.
    pub(super) fn largest<T: Element>(
        problem: &Problem,
        method: Method,
        micro: &MicroKernels<T::Acc>,
        caches: CacheSizes,
    ) -> Self {
        let (Mnk { m, n, k }, bytes) = (problem.size, size_of::<T::Acc>());
        let ([rows, columns], depth) = (micro.largest(), k.div_ceil(depth_per_element::<T>()));
        if method == Method::Streamed {
            // The block of C is what is used again and again.
            let width = caches.l2() / 2 / bytes / m.max(1);
            let rows_of_a = m.clamp(1, THIN);
            let streams = even_piece(depth, rows_of_a.next_multiple_of(STREAMS), 1);
            let tile = Mnk::new(rows_of_a, STRIPS * columns, streams);
            return Self {
                tile,
                block: [tile.m, width],
                kernel: [rows, columns],
            };
        }
        let columns = columns.min(n.max(1).next_multiple_of(micro.lanes()));
        let mut deepest = (caches.l1() / 3 / (rows * bytes)).min(DEEPEST);
        let mut area = caches.l2() / 2 / bytes;
        if m <= FEW_ROWS {
            // Two blocks of B share the cache, and each has a tile for every row of the next.
            area /= 2;
            deepest =
                deepest.min((area.saturating_mul(m.max(THIN / 2)) / (rows * columns)).isqrt());
        }
        let tile = Mnk::new(rows, columns, even_piece(depth, deepest, DEPTH_UNIT));
        let width = area / tile.k;
        let sums_width = if problem.c.has_ready_rows() {
            0
        } else {
            width.min(n)
        };
        Self {
            tile,
            block: [LHS_BYTES / (tile.k.max(sums_width) * bytes), width],
            kernel: [rows, columns],
        }
    }

    /// Blocks no larger than these that divide a task evenly.
    pub(super) fn within(self, [rows, columns]: [usize; 2]) -> Self {
        let (tile, [m, n]) = (self.tile, self.block);
        Self {
            block: [even_piece(rows, m, tile.m), even_piece(columns, n, tile.n)],
            ..self
        }
    }

    /// Blocks with the longer side halved, unless they are down to one kernel.
    pub(super) fn halved(self) -> Option<Self> {
        let Self {
            mut tile,
            block: [m, n],
            kernel,
        } = self;
        let half = |side: usize, unit: usize| (side / unit).div_ceil(2) * unit;
        let block = match (m > tile.m, n > tile.n) {
            (false, false) if m <= kernel[0] && n <= kernel[1] => return None,
            (false, false) => {
                (tile.m, tile.n) = (m.min(kernel[0]), n.min(kernel[1]));
                [tile.m, tile.n]
            }
            (true, wide) if m >= n || !wide => [half(m, tile.m), n],
            _ => [m, half(n, tile.n)],
        };
        Some(Self {
            tile,
            block,
            kernel,
        })
    }

    pub(super) fn tiling(self, lanes: usize) -> Result<Tiling> {
        let (tile, [m, n]) = (self.tile, self.block);
        let tiling = Tiling::new(tile).with_tiles_per_partition(Mnk::new(1, n / tile.n, 1));
        Ok(tiling
            .with_partitions_per_stage([m / tile.m, 1])
            .with_vector_size(lanes)
            .finish()?)
    }
}

/// What `method` stages of a product that is cut up by `tiling`.
pub(super) fn blocking(problem: &Problem, method: Method, tiling: Tiling) -> Result<Blocking> {
    if tiling.swizzle() != Swizzle::None {
        return Err(GemmError::Unsupported {
            what: "a swizzled tiling",
        });
    }
    if tiling.tiles_per_partition().k != 1 {
        return Err(GemmError::Unsupported {
            what: "a stage that is more than one tile deep",
        });
    }
    let Problem { a, b, c, size, .. } = *problem;
    // Rows a power of two apart compete for one cache set. A streamed B cannot help that, so A
    // and C, which are small, move out of its way.
    let crowded = method == Method::Streamed && size.k >= DEEP && CACHED;
    let packs_a = !a.packed && (method == Method::Packed || !a.ready || crowded);
    let packs_b = !b.packed && method != Method::Streamed;
    Ok(Blocking {
        tile: tiling.elements_per_tile(),
        block: tiling.elements_per_stage(),
        stages: [
            packs_a.then(|| tiling.lhs(MatrixLayout::RowMajor)),
            packs_b.then(|| tiling.rhs(MatrixLayout::RowMajor)),
        ],
        separate_sums: !c.has_ready_rows() || crowded,
    })
}
