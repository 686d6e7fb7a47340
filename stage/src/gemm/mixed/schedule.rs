//! Choosing the method, the blocks and the threads of a mixed product.

use tilewise_core::simd::{Extension, Isa, MAX_LANES};
use tilewise_core::{Element, Error};

use super::Activations;
use crate::error::Result;
use crate::gemm::driver::Setting;
use crate::gemm::problem::DEEP;
use crate::gemm::split::WORK_PER_THREAD;
use crate::kernel::Kernels;
use crate::kernel::quantized::{CHUNK, TALLEST, VECTORS};
use crate::level::mixed::{Schedule, Weights};
use crate::level::{Side, Source, even_piece, matvec};
use crate::{CacheSizes, GemmError, Method, PlanOptions};

/// The most bytes of prepared activations, unless one row takes more.
const BAND_BYTES: usize = 16 << 20;

/// The most rows in a task. Its weights are decoded once for so many, which then costs a few per cent.
const TASK_ROWS: usize = 264;

/// A task's rows are a multiple of every kernel's height.
const ROW_UNIT: usize = 24;

/// The most rows for which the thin kernels of `f16` and `bf16` beat packing.
const DENSE_THIN_ROWS: usize = 16;

/// Each thread gets about this many tasks, so that a slow one holds up little.
const TASKS_PER_THREAD: usize = 4;

/// Decoding a weight takes about as long as this many multiply-adds.
const WORK_PER_WEIGHT: usize = 4;

/// Enough workspace for any [`mixed_gemm`](crate::mixed_gemm) of this depth. More is faster, and gives
/// the same bits.
pub const fn mixed_workspace_bytes(depth: usize) -> usize {
    let lanes = if cfg!(target_arch = "x86_64") {
        MAX_LANES
    } else {
        4
    };
    let width = VECTORS * lanes;
    let mut least = Schedule {
        isa: Isa::PORTABLE,
        extension: Extension::None,
        is_thin: false,
        rounds: false,
        depth,
        width,
        band: 1,
        task: [1, width],
        channels: width,
        threads: 1,
    };
    // Activations are at their largest in `f32`, and a thread's memory when it unpacks for bytes.
    let shared = least.shared_bytes();
    least.rounds = true;
    shared.saturating_add(least.bytes_per_thread())
}

pub(super) fn bytes(schedule: &Schedule) -> usize {
    let own = schedule.bytes_per_thread().saturating_mul(schedule.threads);
    own.saturating_add(schedule.shared_bytes())
}

/// The schedule for `m` rows, `n` channels and a depth of `k`.
pub(super) fn choose(
    [m, n, k]: [usize; 3],
    weights: &Weights<'_>,
    activations: Activations,
    setting: &Setting<'_>,
) -> Result<Schedule> {
    let options = setting.plan.unwrap_or(const { &PlanOptions::new() });
    let isa = options.isa.unwrap_or_else(Isa::detect);
    let width = VECTORS * Kernels::<f32>::on(isa).micro.lanes();
    let rounds = activations == Activations::Int8 && matches!(weights, Weights::Blocks(_));
    if matches!(weights, Weights::Blocks(blocks) if blocks.width.is_some_and(|own| own != width)) {
        return Err(GemmError::Packed {
            how: "for another instruction set",
        });
    }
    let is_thin = is_thin([m, k], weights, rounds, options)?;
    let work = (m + WORK_PER_WEIGHT).saturating_mul(n).saturating_mul(k);
    let allowed = setting
        .executor
        .threads()
        .min(options.threads.unwrap_or(usize::MAX));
    let mut schedule = Schedule {
        isa,
        extension: extension(isa, rounds, options)?,
        is_thin,
        rounds,
        depth: k,
        width,
        band: 1,
        task: [1, width],
        channels: width,
        threads: (work / (2 * WORK_PER_THREAD)).clamp(1, allowed.max(1)),
    };
    let reads_in_place = is_thin && !matches!(weights, Weights::Blocks(_));
    let caches = options.caches.unwrap_or_else(CacheSizes::detect);
    let (row_bytes, room) = (schedule.shared_bytes(), setting.room());
    let (mut band, mut most_channels) = ((BAND_BYTES / row_bytes).clamp(1, m.max(1)), n);
    loop {
        let rows = even_piece(band, TASK_ROWS, ROW_UNIT).min(band);
        // A task reads all its rows for each block of channels. If they stay in the cache, the block
        // is one panel, so that the weights are read in the order in which they lie. Otherwise it is
        // as wide as a quarter of the cache allows for its sums, and for its packed weights.
        let channels = match rows.saturating_mul(row_bytes) <= caches.l2() / 2 {
            true if matches!(weights, Weights::Blocks(_)) => width,
            _ => caches.l2() / 4 / size_of::<f32>() / CHUNK,
        };
        let across = (schedule.threads * TASKS_PER_THREAD).div_ceil(band.div_ceil(rows));
        let share = even_piece(
            n,
            n.div_ceil(across).max(channels.min(n / schedule.threads)),
            width,
        );
        schedule.channels = even_piece(share, channels.min(most_channels), width);
        // Where the channels are too few for the threads, they share the rows too.
        let down = schedule.threads.div_ceil(n.div_ceil(share).max(1));
        let rows = rows.min(band.div_ceil(down).next_multiple_of(TALLEST));
        (schedule.band, schedule.task) = (band, [rows, share]);
        if reads_in_place {
            // The thin kernels of a dense factor work on the stack, and their bits follow their rows.
            let share = even_piece(n, n.div_ceil(schedule.threads), width.max(MAX_LANES));
            (schedule.band, schedule.task) = (0, [m.clamp(1, matvec::MOST_ROWS), share]);
            schedule.channels = share;
        }
        match (bytes(&schedule), schedule.threads, band) {
            (needed, ..) if needed <= room => return Ok(schedule),
            _ if most_channels > width => most_channels = width,
            (_, 2.., _) => schedule.threads /= 2,
            (_, _, 2..) => band /= 2,
            (needed, ..) => {
                return Err(Error::Workspace {
                    needed,
                    found: room,
                }
                .into());
            }
        }
    }
}

/// Whether the weights are decoded in registers.
fn is_thin(
    [m, k]: [usize; 2],
    weights: &Weights<'_>,
    rounds: bool,
    options: &PlanOptions,
) -> Result<bool> {
    fn most_dense_rows<T: Element>(side: &Side<'_, T>) -> usize {
        match side.source {
            Source::Matrix(it)
                if !it.has_contiguous_rows() && !it.transposed().has_contiguous_rows() =>
            {
                0
            }
            _ => DENSE_THIN_ROWS.min(matvec::MOST_ROWS),
        }
    }
    let most = match weights {
        Weights::F16(side) => most_dense_rows(side),
        Weights::Bf16(side) => most_dense_rows(side),
        Weights::Blocks(_) if rounds => TALLEST,
        Weights::Blocks(_) => 1,
        Weights::Across(_) => 0,
    };
    if options.tiling.is_some() {
        return Err(GemmError::Unsupported {
            what: "a tiling in a mixed product",
        });
    }
    let (method, needs) = match options.method {
        None => return Ok((1..=most).contains(&m) && (m == 1 || k >= DEEP)),
        Some(Method::Packed) => return Ok(false),
        Some(Method::MatrixVector) if most > 0 => return Ok(true),
        Some(method @ Method::MatrixVector) => (
            method,
            "weights that are contiguous, with any blocks along k",
        ),
        Some(method) => (method, "factors of one type"),
    };
    Err(GemmError::Unsuitable { method, needs })
}

/// Only rounded activations use an extension. AMX would need its sums scaled after every 32 steps.
fn extension(isa: Isa, rounds: bool, options: &PlanOptions) -> Result<Extension> {
    let usable = [Extension::Vnni, Extension::NeonDot]
        .into_iter()
        .filter(|_| rounds);
    let mut usable = usable.chain([Extension::None]).filter(|&it| isa.has(it));
    let found = usable.find(|&it| options.extension.is_none_or(|forced| forced == it));
    found.ok_or(GemmError::Unsupported {
        what: "that extension with these factors and this instruction set",
    })
}
