//! The thin kernel for weights that are contiguous along k: columns, or panels.
//!
//! It reads a few such *streams* side by side, and keeps their sums in registers to the end. A
//! column's vector holds consecutive words, so it meets a vector of factors, and its lanes are added
//! up afterwards. A panel's vector holds one word of several columns, so it meets one factor.

use core::marker::PhantomData;
use core::slice;

use tilewise_core::simd::{Kernel, Simd, Vector, prefetch_far};
use tilewise_core::{Element, MatrixView, Scalar};

use super::Job;
use super::decode::{Decoder, MOST_PARTS};
use super::factors::Factors;
use crate::kernel::word::{Word, Words, load_rest};
use crate::kernel::{CACHE_LINE, Panels, stored_terms};

/// Where the streams of some weights start.
#[derive(Clone, Copy)]
pub(super) struct Streams<'a, T: Element> {
    /// The start of the panel that holds the next stream, and that stream's place among the
    /// panel's `per_panel`. A column counts as a panel of one stream.
    panel: *const T,
    place: usize,
    per_panel: usize,
    /// The elements from one panel to the next.
    stride: isize,
    /// Invariant: this many streams are left, each `depth` steps along k long.
    count: usize,
    depth: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T: Element> Streams<'a, T> {
    pub(super) fn of_columns(weights: MatrixView<'a, T>) -> Self {
        let columns = weights.transposed();
        assert!(columns.has_contiguous_rows());
        Self {
            panel: columns.as_ptr(),
            place: 0,
            per_panel: 1,
            stride: columns.strides()[0],
            count: columns.rows(),
            depth: columns.columns(),
            borrow: PhantomData,
        }
    }

    /// Each vector's width of a panel is a stream.
    pub(super) fn of_panels<S: Simd>(panels: Panels<'a, T>) -> Self {
        let (lanes, (panel, left)) = (Words::<T, S>::LANES, panels.panel_of(0));
        assert!(panels.width.is_multiple_of(lanes) && left.is_multiple_of(lanes));
        let skipped = panel.as_ptr().addr() - panels.elements.as_ptr().addr();
        Self {
            panel: panels.elements.as_ptr().wrapping_byte_add(skipped),
            place: left / lanes,
            per_panel: panels.width / lanes,
            stride: panels.stride as isize,
            count: panels.columns.div_ceil(lanes),
            depth: panels.depth,
            borrow: PhantomData,
        }
    }

    /// The starts of the next `N` streams. If fewer are left, the last is repeated.
    #[inline(always)]
    fn take<const N: usize>(&mut self, lanes: usize) -> [*const T; N] {
        let mut starts = [self.panel; N];
        if self.per_panel == 1 && self.count > N {
            repeat!(nth < N => starts[nth] = self.panel.wrapping_offset(nth as isize * self.stride));
            (self.panel, self.count) = (starts[N - 1].wrapping_offset(self.stride), self.count - N);
            return starts;
        }
        repeat!(nth < N => {
            let left = self.place * lanes * const { stored_terms(T::DTYPE) };
            starts[nth] = self.panel.wrapping_add(left);
            if self.count > 1 {
                (self.count, self.place) = (self.count - 1, self.place + 1);
                if self.place == self.per_panel {
                    (self.panel, self.place) = (self.panel.wrapping_offset(self.stride), 0);
                }
            }
        });
        starts
    }
}

/// Prefetches the next `N` streams at an even pace while the current ones are multiplied.
struct Fetcher<T, const N: usize> {
    starts: [*const T; N],
    /// How far into the streams it is, and how far it moves each time, in bytes.
    done: usize,
    step: usize,
    /// The steps of the kernel from one prefetch to the next, and until the next.
    period: usize,
    wait: usize,
}

impl<T, const N: usize> Fetcher<T, N> {
    /// Counts a step of the kernel. Only every `spacing`th stream has cache lines of its own.
    #[inline(always)]
    fn tick(&mut self, spacing: usize) {
        self.wait -= 1;
        if self.wait == 0 {
            repeat!(nth < N.div_ceil(spacing) => {
                prefetch_far(self.starts[nth * spacing].wrapping_byte_add(self.done));
            });
            (self.done, self.wait) = (self.done + self.step, self.period);
        }
    }
}

/// The kernel for `ROWS` rows by `N` streams. More rows are taken in groups, of which all but the
/// first find the streams in the cache.
///
/// Invariant: the CPU has any extension that `D` multiplies with.
pub(super) struct InRegisters<
    'a,
    T: Element,
    D,
    const PANELS: bool,
    const ROWS: usize,
    const N: usize,
> {
    job: Job<'a, T>,
    streams: Streams<'a, T>,
    decoder: PhantomData<D>,
}

impl<T: Element, D: Decoder, const PANELS: bool, const ROWS: usize, const N: usize> Kernel
    for InRegisters<'_, T, D, PANELS, ROWS, N>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (lanes, mut streams) = (Words::<T, S>::LANES, self.streams);
        let (count, groups) = (streams.count, self.job.factors.rows.div_ceil(ROWS));
        let step = self.step::<S>() * size_of::<T>();
        let period = match self.job.next {
            Some(_) => groups * (CACHE_LINE / step).max(1),
            None => usize::MAX,
        };
        let mut starts = streams.take::<N>(lanes);
        for first in (0..count).step_by(N) {
            if first + N >= count {
                streams = self.streams;
                streams.panel = self.job.next.unwrap_or(streams.panel);
            }
            let next = streams.take::<N>(lanes);
            let mut fetcher = Fetcher {
                starts: next,
                done: 0,
                step: step.max(CACHE_LINE),
                period,
                wait: period,
            };
            for top in (0..groups).map(|group| group * ROWS) {
                let sums = self.sum(simd, top, starts, &mut fetcher);
                self.add(sums, [top, first]);
            }
            starts = next;
        }
    }
}

impl<'a, T: Element, D: Decoder, const PANELS: bool, const ROWS: usize, const N: usize>
    InRegisters<'a, T, D, PANELS, ROWS, N>
{
    const TERMS: usize = D::Stored::TERMS;

    /// # Safety
    ///
    /// The invariant must hold.
    pub(super) unsafe fn new(job: Job<'a, T>, streams: Streams<'a, T>) -> Self {
        assert!(streams.depth == job.factors.depth);
        Self {
            job,
            streams,
            decoder: PhantomData,
        }
    }

    /// The elements from one vector of a stream to the next.
    #[inline(always)]
    fn step<S: Simd>(&self) -> usize {
        let vectors = if PANELS { self.streams.per_panel } else { 1 };
        vectors * Words::<T, S>::LANES * Self::TERMS
    }

    /// The products of the rows from `top` on and the streams that begin at `starts`.
    #[inline(always)]
    fn sum<S: Simd>(
        &self,
        simd: S,
        top: usize,
        starts: [*const T; N],
        fetcher: &mut Fetcher<T, N>,
    ) -> [[Words<T, S>; N]; ROWS] {
        let (zero, lanes) = (Words::<T, S>::zero(simd), Words::<T, S>::LANES);
        let (depth, length) = (self.streams.depth, lanes * Self::TERMS);
        let conversion = D::conversion::<T, S>(self.job.conversion);
        let mut rows = [self.job.factors.row(top); ROWS];
        repeat!(nth < ROWS => rows[nth] = self.job.factors.row(top + nth));
        let steps = match PANELS {
            true => depth.div_ceil(Self::TERMS),
            false => depth / length,
        };
        let mut sums = [[zero; N]; ROWS];
        // The last, partial vector of each column goes first, while few registers are in use.
        if !PANELS && steps * length < depth {
            let (start, count) = (steps * length, depth % length);
            // SAFETY: each column has that many more, and the factors are padded to whole vectors.
            unsafe {
                Self::add_step(
                    simd,
                    &mut sums,
                    rows,
                    steps,
                    #[inline(always)]
                    |nth| {
                        let rest = slice::from_raw_parts(starts[nth].add(start), count);
                        load_rest::<D::Stored, T, S>(simd, rest, &conversion)
                    },
                );
            }
        }
        // A panel is at least two vectors wide, and two vectors of up to 256 bits share a line.
        let spacing = const { 1 + (PANELS && size_of::<Words<T, S>>() < CACHE_LINE) as usize };
        let mut offset = 0;
        for step in 0..steps {
            // SAFETY: each stream has a whole vector for each step, and the factors are as deep.
            unsafe {
                Self::add_step(
                    simd,
                    &mut sums,
                    rows,
                    step,
                    #[inline(always)]
                    |nth| {
                        let elements = slice::from_raw_parts(starts[nth].add(offset), length);
                        D::Stored::along::<T, S>(simd, elements, &conversion)
                    },
                );
            }
            offset += self.step::<S>();
            fetcher.tick(spacing);
        }
        sums
    }

    /// Decodes one vector of each stream, and multiplies it by each row's factors for this step.
    ///
    /// # Safety
    ///
    /// `rows` must be rows of the factors, and have that step.
    #[inline(always)]
    unsafe fn add_step<S: Simd>(
        simd: S,
        sums: &mut [[Words<T, S>; N]; ROWS],
        rows: [*const T::Acc; ROWS],
        step: usize,
        stored: impl Fn(usize) -> Words<T, S>,
    ) {
        let lanes = Words::<T, S>::LANES;
        let place = Factors::<T::Acc>::place::<D>(if PANELS { step } else { step * lanes }, lanes);
        macro_rules! factors {
            ($row:ident, $part:ident) => {{
                let source = rows[$row].wrapping_add(place + $part * lanes);
                // SAFETY: the caller's promise.
                unsafe {
                    if PANELS {
                        Vector::splat(simd, *source)
                    } else {
                        Vector::read(simd, source)
                    }
                }
            }};
        }
        macro_rules! add {
            ($sum:expr, $weights:expr, $factors:expr) => {{
                // SAFETY: the invariant.
                $sum = unsafe { D::Word::add_products::<T::Acc, S>($sum, $weights, $factors) };
                $sum.pin();
            }};
        }
        // The registers cannot hold the sums, all the factors and all the weights. So the fewer of
        // the last two are kept, and the others pass through one at a time.
        let zero = Words::<T, S>::zero(simd);
        if const { ROWS < N } {
            let mut kept = [[zero; MOST_PARTS]; ROWS];
            repeat!(row < ROWS => repeat!(part < D::PARTS => kept[row][part] = factors!(row, part)));
            repeat!(nth < N => {
                let weights = D::split::<T, S>(stored(nth));
                repeat!(part < D::PARTS => repeat!(row < ROWS => {
                    add!(sums[row][nth], weights[part], kept[row][part]);
                }));
            });
        } else {
            let mut kept = [[zero; MOST_PARTS]; N];
            repeat!(nth < N => kept[nth] = D::split::<T, S>(stored(nth)));
            repeat!(part < D::PARTS => repeat!(row < ROWS => {
                let factors = factors!(row, part);
                repeat!(nth < N => add!(sums[row][nth], kept[nth][part], factors));
            }));
        }
    }

    /// Adds the results to the product's sums, leaving out the repeated rows and streams.
    #[inline(always)]
    fn add<V: Vector<Lane = T::Acc>>(&mut self, sums: [[V; N]; ROWS], [top, first]: [usize; 2]) {
        let (job, count) = (&mut self.job, self.streams.count);
        repeat!(row < ROWS => if top + row < job.factors.rows {
            let target = &mut job.sums[(top + row) * job.stride..][..job.stride];
            repeat!(nth < N => if first + nth < count {
                let sum = sums[row][nth];
                if PANELS {
                    let target = &mut target[(first + nth) * V::LANES..];
                    (sum + V::load(sum.simd(), target)).store(target);
                } else {
                    target[first + nth] = target[first + nth].plus(sum.sum());
                }
            });
        });
    }
}
