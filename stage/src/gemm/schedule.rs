//! Everything that is decided before a product starts.

use core::mem;

use tilewise_core::simd::{Extension, Isa, MAX_LANES};
use tilewise_core::{Error, Mnk, Tiling};

use super::blocks::{self, Blocks};
use super::extension;
use super::problem::{Problem, THIN};
use super::split::{self, Split};
use crate::error::Result;
use crate::family::ArenaBytes;
use crate::kernel::Geometry;
use crate::level::{ALIGNMENT, Apart, BAND, Blocking, Copies, long, padded_stride};
use crate::{CacheSizes, GemmError, Method, PlanOptions};

/// The most workspace that the threads share, which is half of what is kept between products.
const MOST_SHARED: usize = 32 << 20;

/// The largest block of sums that a route without blocks of its own takes apart from C.
const MOST_APART: [usize; 2] = [256, 4096];

/// Up to this many rows for each thread, a B that takes a quarter of the second-level cache is not
/// worth packing; nor is one that takes half of it, for half as many. Measured on Zen 3 and on two
/// Xeons, from 128³ to 512³.
const UNPACKED_ROWS: usize = 256;

/// What each task does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "there may be no heap to box it in"
)]
pub(crate) enum Route {
    /// The micro-kernels read the operands in place, at most `pass` steps along k at a time.
    Direct {
        pass: usize,
    },
    Copied(Copies),
    MatrixVector {
        by_columns: bool,
    },
    Blocked(Blocking),
}

/// How a product runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) isa: Isa,
    pub(crate) extension: Extension,
    pub(super) method: Method,
    pub(super) tiling: Option<Tiling>,
    pub(crate) route: Route,
    /// Whether it runs as `Cᵀ = Bᵀ·Aᵀ`.
    pub(crate) transposed: bool,
    /// Whether a batch is better computed one element of many matrices at a time.
    pub(crate) is_tiny: bool,
    /// The most steps along k in a slice.
    pub(crate) slice: usize,
    /// How each thread takes its sums, unless it takes them in C.
    pub(crate) apart: Option<Apart>,
    pub(crate) split: Split,
    pub(crate) threads: usize,
    /// The workspace starts with the bytes that the threads share.
    pub(crate) shared_bytes: usize,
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
    pub(super) geometry: fn(Isa, Extension) -> Geometry,
    /// The bytes that a matrix of this size takes in panels of this width.
    pub(super) panel_bytes: fn([usize; 2], usize) -> usize,
    pub(super) arena_bytes: ArenaBytes,
}

/// A schedule in the making, and what it is made for.
struct Draft<'a> {
    schedule: Schedule,
    /// Transposed if the schedule is.
    problem: Problem,
    geometry: Geometry,
    types: Types,
    options: &'a PlanOptions,
    /// The depth of the slices that the shape asks for.
    slice: Option<usize>,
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
        let isa = options.isa.unwrap_or_else(Isa::detect);
        let (method, transposed, extension) = choose(&problem, isa, options)?;
        let problem = problem.transposed_if(transposed);
        let route = problem.route(method);
        let allowed = resources.threads.min(options.threads.unwrap_or(usize::MAX));
        let geometry = (types.geometry)(isa, extension);
        let bands = || problem.size.m.div_ceil(copied_rows(geometry));
        let allowed = match route {
            Route::Copied(_) => allowed.min(bands().max(problem.batch)),
            _ => allowed,
        };
        let (threads, within_matrix) = split::threads(&problem, extension, allowed);
        let mut draft = Draft {
            schedule: Self {
                isa,
                extension,
                method,
                tiling: None,
                route,
                transposed,
                is_tiny: options.method.is_none() && problem.is_tiny(route),
                slice: usize::MAX,
                apart: None,
                split: Split::Matrices,
                threads,
                shared_bytes: 0,
                bytes_per_thread: 0,
            },
            problem,
            geometry,
            types,
            options,
            slice: split::slice(&problem, method),
        };
        if let Some(split) = draft.sharing_split(within_matrix) {
            let blank = draft.schedule;
            draft.size(split, usize::MAX)?;
            let schedule = mem::replace(&mut draft.schedule, blank);
            // Shared panels know the least exponent of all of B only. A sliced product must judge
            // each slice by itself, as it does on one thread.
            let is_sliced = schedule.apart.is_some_and(|apart| apart.slices > 1);
            let fits = schedule.shared_bytes <= MOST_SHARED && schedule.bytes() <= resources.bytes;
            if fits && !is_sliced {
                return Ok(schedule);
            }
        }
        let split = match within_matrix {
            true => Split::Blocks(draft.block(split::blocks(&problem, extension, threads), false)),
            false => Split::Matrices,
        };
        draft.size(split, resources.bytes)?;
        draft.schedule.fit(resources.bytes)
    }

    /// The workspace of all its threads.
    pub(super) fn bytes(&self) -> usize {
        let own = self.bytes_per_thread.saturating_mul(self.threads);
        own.saturating_add(self.shared_bytes)
    }

    /// Drops the threads for which there is no memory.
    fn fit(mut self, bytes: usize) -> Result<Self> {
        let most = bytes.checked_div(self.bytes_per_thread);
        self.threads = self.threads.min(most.unwrap_or(usize::MAX));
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

/// The method, whether it runs on the transposed product, and the extension.
fn choose(problem: &Problem, isa: Isa, options: &PlanOptions) -> Result<(Method, bool, Extension)> {
    let blocked = options.tiling.is_some();
    let Some(forced) = options.extension else {
        let has_tiles = || extension::fastest(problem, Method::Packed, isa) == Extension::Amx;
        let (method, transposed) = problem.method(options.method, blocked, &has_tiles)?;
        let fastest = extension::fastest(&problem.transposed_if(transposed), method, isa);
        return Ok((method, transposed, fastest));
    };
    if !(forced.serves(problem.dtype) && isa.has(forced)) {
        return Err(GemmError::Unsupported {
            what: "that extension with this element type and instruction set",
        });
    }
    let has_tiles = || forced == Extension::Amx;
    let (method, transposed) = problem.method(options.method, blocked, &has_tiles)?;
    if extension::suits(forced, &problem.transposed_if(transposed), method) {
        Ok((method, transposed, forced))
    } else if options.method.is_none() {
        let (method, transposed) = problem.method(Some(Method::Packed), blocked, &has_tiles)?;
        Ok((method, transposed, forced))
    } else {
        let needs = "another extension";
        Err(GemmError::Unsuitable { method, needs })
    }
}

/// Threads take whole rows of a product that is copied, in multiples of this. Each copies all of B.
fn copied_rows(geometry: Geometry) -> usize {
    match geometry.flushes {
        // Each band decides for itself whether such kernels may multiply it.
        true => BAND,
        false => geometry.largest[0],
    }
}

impl Draft<'_> {
    /// The block that cuts C into at most `parts`.
    fn block(&self, parts: usize, shares_panels: bool) -> [usize; 2] {
        let (problem, Geometry { largest, lanes, .. }) = (&self.problem, self.geometry);
        let unit = match (self.schedule.method, self.options.tiling) {
            (Method::MatrixVector, _) => [problem.size.m, MAX_LANES],
            _ if matches!(self.schedule.route, Route::Copied(_)) => {
                [copied_rows(self.geometry), problem.size.n]
            }
            (_, Some(tiling)) => [tiling.elements_per_tile().m, tiling.elements_per_tile().n],
            _ if problem.b.packed || shares_panels => largest,
            _ => [
                largest[0],
                lanes.max(ALIGNMENT / problem.dtype.accumulator().size()),
            ],
        };
        split::block(problem, unit, parts)
    }

    /// The split in which the threads share some workspace, if that is the fastest.
    fn sharing_split(&self, within_matrix: bool) -> Option<Split> {
        let (
            Problem { b, size, .. },
            Schedule {
                threads, method, ..
            },
        ) = (self.problem, self.schedule);
        if let Some(slice) = self.slice {
            let blocks = split::blocks_per_slice(size.k.div_ceil(slice), threads);
            return within_matrix.then(|| Split::Slices(self.block(blocks, false)));
        }
        let is_staged =
            matches!(method, Method::HalfPacked | Method::Packed) && self.options.tiling.is_none();
        let reads_panels = b.ready || self.geometry.keeps_width;
        let is_possible = cfg!(feature = "alloc") && is_staged && reads_panels && !b.packed;
        if !is_possible || !within_matrix || [size.m, size.n, size.k].contains(&0) {
            return None;
        }
        let blocks = split::blocks_of_shared(&self.problem, self.schedule.extension, threads)?;
        Some(Split::Panels(self.block(blocks, true)))
    }

    /// Sizes the blocks and the workspace for a split, within `bytes` if it can.
    fn size(&mut self, split: Split, bytes: usize) -> Result<()> {
        let (Problem { dtype, size, .. }, method) = (self.problem, self.schedule.method);
        let task = split.block().unwrap_or([size.m, size.n]);
        self.schedule.split = split;
        match (method, self.options.tiling) {
            (Method::Direct | Method::MatrixVector, _) => {
                // A thin product keeps its long sums accurate by itself.
                let pass = match method {
                    Method::Direct => long::chain(dtype),
                    _ => usize::MAX,
                };
                let mut block = [0, 1].map(|axis| task[axis].clamp(1, MOST_APART[axis]));
                self.take_sums(pass, block, false, 0);
                while self.schedule.bytes() > bytes && self.schedule.apart.is_some() {
                    // The depth of a thin product's passes follows from its rows, so they stay.
                    match block {
                        [_, n] if n > MAX_LANES => block[1] = (n / 2).next_multiple_of(MAX_LANES),
                        [m, _] if m > 1 && method == Method::Direct => block[0] = m / 2,
                        _ => break,
                    }
                    self.take_sums(pass, block, false, 0);
                }
            }
            (_, Some(tiling)) => self.tile(tiling)?,
            (_, None) => {
                let caches = self.options.caches.unwrap_or_else(CacheSizes::detect);
                let mut problem = self.problem;
                problem.size.k = self.slice.unwrap_or(size.k);
                let largest = Blocks::largest(&problem, method, self.geometry, caches);
                let mut blocks = Some(largest.within(task));
                while let Some(tried) = blocks {
                    self.tile(tried.tiling(self.geometry.lanes)?)?;
                    blocks = tried.halved().filter(|_| self.schedule.bytes() > bytes);
                }
                self.skip_packing(task, caches);
            }
        }
        let sum_size = dtype.accumulator().size();
        let shared = match split {
            Split::Matrices | Split::Blocks(_) => None,
            Split::Panels(_) => Some((self.types.panel_bytes)(
                [size.k, size.n],
                self.geometry.largest[1],
            )),
            Split::Slices(_) => {
                let rows = size.k.div_ceil(self.schedule.slice).saturating_mul(size.m);
                Some(rows.saturating_mul(padded_stride(size.n, sum_size) * sum_size))
            }
        };
        self.schedule.shared_bytes = shared.map_or(0, |bytes| bytes.saturating_add(ALIGNMENT));
        Ok(())
    }

    /// Takes the direct route after all if a thread has too few rows to repay packing, and all of B
    /// stays in its cache. The passes along k stay as they are, and so do the bits.
    fn skip_packing(&mut self, task: [usize; 2], caches: CacheSizes) {
        let (problem, schedule) = (&self.problem, &mut self.schedule);
        let Mnk { m, n, k } = problem.size;
        let b_bytes = k.saturating_mul(n).saturating_mul(problem.dtype.size());
        let fits = |rows: usize, share: usize| task[0] <= rows && b_bytes <= caches.l2() / share;
        let is_near =
            n <= 2 * UNPACKED_ROWS && (fits(UNPACKED_ROWS, 4) || fits(UNPACKED_ROWS / 2, 2));
        // With so few rows and columns, a pass reads its part of B only a few times.
        let is_thin = m.max(n) <= THIN;
        if let Route::Blocked(Blocking { pass, .. }) = schedule.route
            && self.options.method.is_none()
            && schedule.method == Method::HalfPacked
            && !matches!(schedule.split, Split::Panels(_))
            && problem.is_in_place()
            && (is_near || is_thin)
        {
            (schedule.method, schedule.route) = (Method::Direct, Route::Direct { pass });
            let sums = schedule.apart.map_or(0, |apart| apart.bytes(problem.dtype));
            (schedule.tiling, schedule.bytes_per_thread) = (None, sums);
        }
    }

    /// Takes the blocked route with this tiling.
    fn tile(&mut self, tiling: Tiling) -> Result<()> {
        let (problem, method) = (&self.problem, self.schedule.method);
        let is_automatic = self.options.tiling.is_none();
        let blocking = blocks::blocking(problem, method, self.geometry, tiling, is_automatic)?;
        let is_apart = !problem.c.has_ready_rows() || blocks::is_crowded(problem, method);
        let (block, stages) = (blocking.block, blocking.bytes(self.types.arena_bytes));
        self.take_sums(blocking.pass, [block.m, block.n], is_apart, stages);
        (self.schedule.tiling, self.schedule.route) = (Some(tiling), Route::Blocked(blocking));
        Ok(())
    }

    /// Sets the slices and each thread's workspace, for a route that adds `pass` words at a time.
    fn take_sums(&mut self, pass: usize, block: [usize; 2], is_apart: bool, stages: usize) {
        let (Problem { dtype, size, .. }, schedule) = (self.problem, &mut self.schedule);
        let longest = match long::is_single(dtype) {
            true => pass.saturating_mul(long::PASSES),
            false => usize::MAX,
        };
        schedule.slice = longest.min(self.slice.unwrap_or(usize::MAX));
        let slices = size.k.div_ceil(schedule.slice);
        let is_apart = (is_apart || slices > 1) && !matches!(schedule.split, Split::Slices(_));
        schedule.apart = is_apart.then_some(Apart { block, slices });
        let sums = schedule.apart.map_or(0, |apart| apart.bytes(dtype));
        (schedule.shared_bytes, schedule.bytes_per_thread) = (0, sums.saturating_add(stages));
    }
}
