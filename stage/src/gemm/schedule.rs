//! Everything that is decided before a product starts.

use tilewise_core::simd::Isa;
use tilewise_core::{DType, Error, Mnk, Tiling};

use super::blocks::{self, Blocks, even_piece};
use super::problem::Problem;
use crate::error::Result;
use crate::family::ArenaBytes;
use crate::kernel::Registers;
use crate::level::{Blocking, long};
use crate::{CacheSizes, Method, PlanOptions};

/// The fewest multiply-adds that make it worth waking another thread.
const WORK_PER_THREAD: usize = 1 << 19;

/// Reading an operand's element from memory takes as long as this many multiply-adds.
const WORK_PER_READ: usize = 8;

/// What each task does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "there may be no heap to box it in"
)]
pub(crate) enum Route {
    Direct,
    MatrixVector { by_columns: bool },
    Blocked(Blocking),
}

/// How a product runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) isa: Isa,
    pub(super) method: Method,
    pub(super) tiling: Option<Tiling>,
    pub(crate) route: Route,
    /// Whether it runs as `Cᵀ = Bᵀ·Aᵀ`.
    pub(crate) transposed: bool,
    /// The block of C that a thread takes at a time, unless threads take whole matrices.
    pub(crate) task: Option<[usize; 2]>,
    pub(crate) threads: usize,
    pub(crate) bytes_per_thread: usize,
}

/// What a product has to work with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Resources {
    pub(super) threads: usize,
    pub(super) bytes: usize,
}

/// What a schedule needs to know of the operands' type and of the stage family.
#[derive(Clone, Copy)]
pub(super) struct Types {
    pub(super) dtype: DType,
    pub(super) registers: fn(Isa) -> Registers,
    pub(super) arena_bytes: ArenaBytes,
}

impl Schedule {
    // Out of line, so that its temporaries are off a microcontroller's stack during the product.
    #[inline(never)]
    pub(super) fn new(
        problem: Problem,
        types: Types,
        options: &PlanOptions,
        resources: Resources,
    ) -> Result<Self> {
        let (method, transposed) = problem.method(options.method, options.tiling.is_some())?;
        let problem = if transposed {
            problem.transposed()
        } else {
            problem
        };
        let isa = options.isa.unwrap_or_else(Isa::detect);
        let (dtype, registers) = (types.dtype, (types.registers)(isa));
        let allowed = resources.threads.min(options.threads.unwrap_or(usize::MAX));
        let (threads, within_matrix) = threads_for(&problem, allowed);
        let whole = [problem.size.m, problem.size.n];
        let split = |unit| within_matrix.then(|| share(&problem, method, unit, threads));
        let mut schedule = Self {
            isa,
            method,
            tiling: None,
            route: Route::Direct,
            transposed,
            task: split(registers.largest),
            threads,
            bytes_per_thread: 0,
        };
        match (method, options.tiling) {
            // A longer sum takes the blocked route, which has room for its compensated totals.
            (Method::Direct, _) if problem.size.k / long::PASSES < long::chain(dtype) => {}
            (Method::MatrixVector, _) => {
                let Problem { b, size, .. } = problem;
                let by_columns = b.contiguous_columns && (!b.contiguous_rows || size.n < size.k);
                schedule.route = Route::MatrixVector { by_columns };
            }
            (_, Some(tiling)) => {
                let Mnk { m, n, .. } = tiling.elements_per_tile();
                schedule.task = split([m, n]);
                schedule.block(&problem, types, tiling)?;
            }
            (_, None) => {
                let caches = options.caches.unwrap_or_else(CacheSizes::detect);
                let largest = Blocks::largest(&problem, method, dtype, registers, caches);
                let mut blocks = Some(largest.within(schedule.task.unwrap_or(whole)));
                while let Some(tried) = blocks {
                    schedule.block(&problem, types, tried.tiling(registers.lanes)?)?;
                    blocks = tried
                        .halved()
                        .filter(|_| schedule.bytes() > resources.bytes);
                }
            }
        }
        schedule.fit(resources.bytes)
    }

    /// The workspace of all its threads.
    pub(super) fn bytes(&self) -> usize {
        self.bytes_per_thread.saturating_mul(self.threads)
    }

    fn block(&mut self, problem: &Problem, types: Types, tiling: Tiling) -> Result<()> {
        let blocking = blocks::blocking(problem, self.method, types.dtype, tiling)?;
        self.bytes_per_thread = blocking.bytes(types.dtype.accumulator().size(), types.arena_bytes);
        (self.tiling, self.route) = (Some(tiling), Route::Blocked(blocking));
        Ok(())
    }

    /// Drops the threads for which there is no memory.
    fn fit(mut self, bytes: usize) -> Result<Self> {
        self.threads = self.threads.min(
            bytes
                .checked_div(self.bytes_per_thread)
                .unwrap_or(usize::MAX),
        );
        if self.threads == 0 {
            return Err(Error::Workspace {
                needed: self.bytes_per_thread,
                found: bytes,
            }
            .into());
        }
        Ok(self)
    }
}

/// The threads that are worth waking, and whether they work together on each matrix.
fn threads_for(problem: &Problem, allowed: usize) -> (usize, bool) {
    let Mnk { m, n, k } = problem.size;
    let per_step = m
        .saturating_mul(n)
        .saturating_add((m + n).saturating_mul(WORK_PER_READ));
    let work = per_step.saturating_mul(k.max(1));
    let worth = |work: usize| allowed.min(work / WORK_PER_THREAD).max(1);
    let across = worth(work.saturating_mul(problem.batch))
        .min(problem.batch)
        .max(1);
    // Giving each thread whole matrices repeats no packing, but it is only faster if the batch
    // divides nearly evenly among the threads.
    let even = problem.batch.next_multiple_of(across) <= problem.batch + problem.batch / 8;
    match worth(work) {
        within if within > across || (within == across && !even) => (within, within > 1),
        _ => (across, false),
    }
}

/// Each thread's block of C, in multiples of a tile: the shape that takes least time, counting
/// the reading and packing that neighbouring blocks repeat. Bands of rows win a tie, since they
/// share no cache line.
fn share(problem: &Problem, method: Method, tile: [usize; 2], threads: usize) -> [usize; 2] {
    let Mnk { m, n, .. } = problem.size;
    let per_column = 2 * WORK_PER_READ;
    let per_row = if method == Method::Packed {
        2 * per_column
    } else {
        per_column
    };
    let piece = |total: usize, parts, unit| {
        even_piece(total, total.div_ceil(parts).next_multiple_of(unit), unit)
    };
    let time = |down: &usize| {
        (m.div_ceil(*down) + per_column).saturating_mul(n.div_ceil(threads / down) + per_row)
    };
    let down = (1..=threads.min(m.div_ceil(tile[0])))
        .rev()
        .min_by_key(time)
        .unwrap_or(1);
    [piece(m, down, tile[0]), piece(n, threads / down, tile[1])]
}
