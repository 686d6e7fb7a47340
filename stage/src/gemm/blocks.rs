//! Block sizes, from the caches, the registers and the memory at hand.

use tilewise_core::{DType, Element, MatrixLayout, Mnk, Swizzle, Tiling};

use super::problem::{DEEP, FEW_ROWS, Problem, THIN};
use super::split::SHALLOWEST_SLICE;
use crate::error::Result;
use crate::kernel::{Geometry, largest_tile};
use crate::level::{ALIGNMENT, Blocking, even_piece, long};
use crate::{CacheSizes, GemmError, Method};

const CACHED: bool = !cfg!(target_os = "none");

/// The greatest depth of a panel. A deeper panel of A would crowd B out of any first-level cache.
/// Firmware has a lower limit, since it has little memory and no cache to fill.
const DEEPEST: usize = if CACHED { 512 } else { 64 };

/// A panel's depth is a multiple of this, so that neither an unrolled loop nor AMX has steps left
/// over.
const DEPTH_UNIT: usize = if CACHED { 16 } else { 1 };

/// How many rows of B a streamed product reads side by side, if A has at most this many rows. A
/// taller A takes a multiple of it, because adding to C then costs more than further streams do.
const STREAMS: usize = 16;

/// A streamed tile is as wide as this many of the widest micro-kernels, which then share the cost
/// of setting the tile up.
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
    least_workspace(T::DTYPE, size.k)
}

/// Room for one kernel's panels and sums.
pub(super) const fn least_workspace(dtype: DType, k: usize) -> usize {
    let depth = if matches!(dtype, DType::I8) {
        k.div_ceil(2)
    } else {
        k
    };
    let depth = if depth > DEEPEST {
        DEEPEST
    } else {
        (depth + 1).next_multiple_of(DEPTH_UNIT)
    };
    let [rows, row_bytes] = largest_tile(dtype);
    let totals = if k > SHALLOWEST_SLICE {
        long::totals_room(dtype, usize::MAX)
    } else {
        0
    };
    let (a, b, sums) = (
        rows * dtype.accumulator().size() * depth,
        row_bytes * depth,
        rows * row_bytes * (1 + totals),
    );
    // Aligning each of the three buffers can waste up to `ALIGNMENT` bytes at either end.
    a + b + sums + 6 * ALIGNMENT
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
    pub(super) fn largest(
        problem: &Problem,
        method: Method,
        geometry: Geometry,
        caches: CacheSizes,
    ) -> Self {
        let (Mnk { m, n, k }, bytes) = (problem.size, problem.dtype.accumulator().size());
        let ([rows, columns], depth) = (geometry.largest, k.div_ceil(geometry.terms));
        if method == Method::Streamed {
            // B is read only once, so it is the block of C that has to stay in cache.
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
        let columns = columns.min(n.max(1).next_multiple_of(geometry.lanes));
        // AMX loads B without displacing A, so A can have more of the cache.
        let panel_bytes = caches.l1() / 3 * if geometry.has_tiles { 2 } else { 1 };
        let mut deepest = (panel_bytes / (rows * bytes)).min(DEEPEST);
        let mut area = caches.l2() / 2 / bytes;
        if m <= FEW_ROWS {
            // The current block of B and the prefetched next one share the cache.
            area /= 2;
        }
        if m <= FEW_ROWS && !geometry.has_tiles && !(problem.b.packed && problem.b.ready) {
            // Each tile prefetches one row of the next block of B, so a block must have at least as
            // many tiles as it has rows. That bounds its depth.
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
        // If B is one block wide, each block of A is read only once, and should stay near.
        let lhs_bytes = if n <= width && k <= tile.k * geometry.terms && !geometry.has_tiles {
            caches.l2() / 4
        } else {
            LHS_BYTES
        };
        Self {
            tile,
            block: [
                (lhs_bytes / (tile.k.max(sums_width) * bytes)).max(FEW_ROWS),
                width,
            ],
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

/// Whether B is read in place with so many rows in flight that A and the sums must make way.
///
/// Rows that lie a power of two apart compete for one cache set. A streamed B cannot avoid that, so
/// A and C, which are small, are copied into the workspace, where they do not compete with it.
pub(super) fn is_crowded(problem: &Problem, method: Method) -> bool {
    method == Method::Streamed && problem.size.k >= DEEP && CACHED
}

/// Decides which operands `method` packs, for a product that is cut up by `tiling`. A tiling that
/// is not `automatic` says itself how much of A is packed at a time.
pub(super) fn blocking(
    problem: &Problem,
    method: Method,
    geometry: Geometry,
    tiling: Tiling,
    automatic: bool,
) -> Result<Blocking> {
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
    let (Problem { a, b, dtype, .. }, block) = (*problem, tiling.elements_per_stage());
    let packs_a =
        method == Method::Packed || !problem.reads_a_in_place() || is_crowded(problem, method);
    // Panels of `bf16` keep a stage in reserve, for the kernels that do not flush subnormals.
    let is_in_place = b.ready || (dtype == DType::I8 && geometry.keeps_width);
    let packs_b = method != Method::Streamed && !(b.packed && is_in_place);
    // AMX would wait for a whole block of A to come back from the last-level cache, and copying
    // contiguous rows again takes no longer.
    let refills_a = automatic && geometry.has_tiles && a.contiguous_columns;
    let lhs = match refills_a {
        true => tiling
            .rebuild()
            .with_partitions_per_stage([1, 1])
            .finish()?,
        false => tiling,
    };
    Ok(Blocking {
        tile: tiling.elements_per_tile(),
        block,
        pass: block.k.min(long::chain(dtype) / geometry.terms),
        stages: [
            packs_a.then(|| lhs.lhs(MatrixLayout::RowMajor)),
            packs_b.then(|| tiling.rhs(MatrixLayout::RowMajor)),
        ],
        refills_a,
    })
}
