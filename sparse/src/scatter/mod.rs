//! Sums whose terms arrive in no order, such as those of a CSC matrix's rows, on several threads.
//!
//! The terms come in lanes, such as the matrix's columns. Threads can share them in two ways, and
//! neither lets their number change a bit of the result:
//!
//! - The lanes are cut into groups, which have sums of their own, and those are added in a fixed
//!   tree. The number of groups depends on the pattern alone. One thread pays for them too, so
//!   there are only as many as cost little beside the terms.
//! - The rows are cut into bands, and a thread adds only the terms of its own. It still takes them
//!   in order, so the bands may follow the threads. They pay where it can skip most lanes whole.

mod sums;

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::ops::Range;

pub(crate) use sums::{Method, Scatter};
use tilewise_core::simd::IS_MICROCONTROLLER;
use tilewise_core::{Executor, Scalar};

use crate::Result;
use crate::lanes::vectorized;
use crate::memory::{collect, with_capacity, zeroed};
use crate::sorter::sort;
use crate::split::{Bands, band_count, share, take, try_share, with_parts};
use crate::structure::sample;

const MOST_GROUPS: usize = 16;
/// A group has at least this much work for each of its sums, which must be cleared and added: the
/// first if they fit the second-level cache, and otherwise the second. On one Zen 3 core the groups
/// then cost 10 to 30%.
const WORK_PER_SUM: [u64; 2] = [2, 4];
const CACHED_BYTES: u64 = 512 << 10;
/// Which rows the lanes reach is recorded for blocks of at least this many, and for at most so many
/// blocks.
const BLOCK: usize = 16;
const MOST_BLOCKS: usize = 2048;
const SAMPLED_BLOCKS: usize = 8;
/// If a block reaches less than this share of the rows, bands alone keep sixteen threads busy.
const LOCAL: f32 = 1.0 / 32.0;

/// The terms of some sums.
pub(crate) trait Terms<A: Scalar>: Sync {
    /// The number of lanes. Each has at most one term for a row.
    fn lanes(&self) -> usize;

    /// The work of the lanes before `lane`, in multiply-adds on CSR entries.
    fn work_before(&self, lane: usize) -> u64;

    /// A range of rows that holds every term of `lanes`.
    fn reach(&self, lanes: Range<usize>) -> Range<usize>;

    /// The row of the `nth` of `count` terms that are spread evenly over all of them.
    fn sample_row(&self, nth: usize, count: usize) -> usize;

    /// Adds a share of the terms to the `sums` of its rows, which are zero.
    fn add(&self, share: Share<'_>, sums: &mut [A]) -> Result<()>;
}

/// The terms of one group for one band.
pub(crate) struct Share<'a> {
    pub rows: Range<usize>,
    pub method: Method,
    /// Runs of lanes, in order, each with whether it may have terms for other rows too.
    pub runs: &'a mut dyn Iterator<Item = (Range<usize>, bool)>,
}

/// One product's sums: `width` of them for each of `rows`.
struct Job<'a, A> {
    terms: &'a dyn Terms<A>,
    rows: usize,
    width: usize,
    limit: u64,
    /// Where each group's lanes start, and last where they end.
    starts: [usize; MOST_GROUPS + 1],
    /// The lanes in a block, and what each block reaches. Without that, any may reach any row.
    block: usize,
    reaches: Vec<[usize; 2]>,
}

/// Overwrites `sums`, which has `width` elements for each row, with the sums of `terms`. No array
/// has more than `limit` bytes.
pub(crate) fn sum_terms<A: Scalar>(
    (sums, width): (&mut [A], usize),
    terms: &dyn Terms<A>,
    executor: &dyn Executor,
    limit: u64,
) -> Result<()> {
    let (lanes, rows) = (terms.lanes(), sums.len() / width);
    let work = terms
        .work_before(lanes)
        .saturating_mul(width.div_ceil(2) as u64);
    let mut job = Job {
        terms,
        rows,
        width,
        limit,
        starts: [lanes; _],
        block: BLOCK.max(lanes.div_ceil(MOST_BLOCKS)),
        reaches: Vec::new(),
    };
    job.starts[0] = 0;
    if const { IS_MICROCONTROLLER } || rows == 0 || band_count(work, 2) == 1 {
        sums.fill(A::ZERO);
        return job.add_group(0, 0..rows, sums);
    }

    let spread = job.spread();
    let groups = if spread < LOCAL {
        1
    } else {
        job.cut_groups(work)
    };
    // Each team of threads takes a subtree of the groups.
    let threads = band_count(work, executor.threads()).min(executor.threads());
    let teams = match threads.is_power_of_two() {
        true => groups.min(threads),
        false => groups,
    };
    let bands = job.useful_bands(threads / teams, spread);
    if bands > 1 && spread < 0.75 {
        job.find_reaches(executor)?;
    }
    let others = job.sum_teams((teams, groups / teams, bands), sums, executor)?;
    add_teams(sums, &others, executor);
    Ok(())
}

impl<A: Scalar> Job<'_, A> {
    /// The share of the rows that a block of lanes reaches, from a sample.
    fn spread(&self) -> f32 {
        let lanes = self.terms.lanes();
        let reached = sample(lanes, SAMPLED_BLOCKS)
            .map(|first| self.terms.reach(first..lanes.min(first + BLOCK)).len() as f32);
        reached.clone().sum::<f32>() / (reached.count().max(1) as f32 * self.rows as f32)
    }

    /// Cuts the lanes into a power of two of groups, and returns their number.
    fn cut_groups(&mut self, work: u64) -> usize {
        let (terms, bytes) = (self.terms, (self.rows * self.width * size_of::<A>()) as u64);
        let least_work = self.rows as u64 * WORK_PER_SUM[usize::from(bytes > CACHED_BYTES)];
        let affordable = (terms.work_before(terms.lanes()) / least_work).min(self.limit / bytes);
        let most = band_count(work, MOST_GROUPS).min(MOST_GROUPS);
        let groups = 1 << affordable.clamp(1, most as u64).ilog2();
        let work_before = |lane| terms.work_before(lane);
        let cuts = Bands::exactly(groups, terms.lanes(), &work_before);
        for (start, lanes) in self.starts.iter_mut().zip(cuts) {
            *start = lanes.start;
        }
        groups
    }

    /// As many bands as there are `threads`, if they save more than the searches for their terms
    /// cost, and otherwise one.
    fn useful_bands(&self, threads: usize, spread: f32) -> usize {
        /// Searching a lane for the terms of a band takes as long as this much work, most of it in
        /// mispredictions, on Sapphire Rapids.
        const SEARCH: f32 = 24.0;

        let lanes = self.terms.lanes();
        let searches = SEARCH * lanes as f32 / self.terms.work_before(lanes) as f32;
        let time = 1.0 / threads.max(1) as f32 + spread * searches;
        if threads > 1 && time < 0.7 {
            threads
        } else {
            1
        }
    }

    fn find_reaches(&mut self, executor: &dyn Executor) -> Result<()> {
        let (terms, block, lanes) = (self.terms, self.block, self.terms.lanes());
        self.reaches = zeroed(lanes.div_ceil(block))?;
        let work_before = |number: usize| terms.work_before(lanes.min(number * block));
        let bands = Bands::new(self.reaches.len(), executor, &work_before);
        share(
            executor,
            &mut with_parts(bands, &mut self.reaches),
            &|(numbers, reaches)| {
                for (number, slot) in numbers.zip(reaches) {
                    let reach = terms.reach(number * block..lanes.min((number + 1) * block));
                    *slot = [reach.start, reach.end];
                }
            },
        );
        Ok(())
    }

    /// Cuts the rows into `count` bands of about equal work, by a sample of the terms.
    fn cut_bands(&self, count: usize) -> Result<Vec<Range<usize>>> {
        /// A sample is taken for this much work, and fewer than the least would mislead.
        const WORK_PER_SAMPLE: u64 = 4096;
        const SAMPLES: Range<u64> = 64..512;

        let work = self.terms.work_before(self.terms.lanes());
        let samples = match work / WORK_PER_SAMPLE {
            enough if count > 1 && enough >= SAMPLES.start => enough.min(SAMPLES.end) as usize,
            _ => 0,
        };
        let mut rows = collect((0..samples).map(|nth| self.terms.sample_row(nth, samples)))?;
        sort(&mut rows);
        let work_before = |row: usize| {
            let above = rows.partition_point(|&sampled| sampled < row) as u64;
            work / samples.max(1) as u64 * above + row as u64
        };
        collect(Bands::exactly(count, self.rows, &work_before))
    }

    /// Overwrites `sums` with those of the first team, and returns those of the others.
    #[allow(unsafe_code)]
    fn sum_teams(
        &self,
        (teams, groups_each, bands): (usize, usize, usize),
        mut sums: &mut [A],
        executor: &dyn Executor,
    ) -> Result<Vec<A>> {
        let (bands, levels) = (self.cut_bands(bands)?, groups_each.ilog2() as usize);
        let (len, spare_len) = ((teams - 1) * sums.len(), teams * levels * sums.len());
        // An allocator keeps one array for the next call, but returns several to the system. Each
        // thread clears its own part, which leaves that in its cache.
        let mut others = with_capacity(len + spare_len)?;
        let (mut room, mut spare) = others.spare_capacity_mut().split_at_mut(len);
        let mut parts = (0..teams * bands.len()).map(|task| {
            let (team, rows) = (task / bands.len(), bands[task % bands.len()].clone());
            let len = rows.len() * self.width;
            let own = match team {
                0 => Room::Output(take(&mut sums, len)),
                _ => Room::Fresh(take(&mut room, len)),
            };
            (team, rows, own, Room::Fresh(take(&mut spare, levels * len)))
        });
        try_share(executor, &mut parts, &|(team, rows, own, spare)| {
            let groups = team * groups_each..(team + 1) * groups_each;
            add_tree(
                groups,
                own.cleared(),
                spare.cleared(),
                &mut |group, sums| self.add_group(group, rows.clone(), sums),
            )
        })?;
        // SAFETY: the bands cover the rows, so the parts have cleared the first `len` elements.
        unsafe { others.set_len(len) };
        Ok(others)
    }

    /// Adds a group's terms for `rows` to `sums`, which are zero.
    fn add_group(&self, group: usize, rows: Range<usize>, sums: &mut [A]) -> Result<()> {
        let lanes = self.starts[group]..self.starts[group + 1];
        let work = self.terms.work_before(lanes.end) - self.terms.work_before(lanes.start);
        let method = Method::fastest::<A>((self.rows, lanes.len()), work as usize, self.limit);
        let mut whole = core::iter::once((lanes.clone(), rows.len() < self.rows));
        let mut by_blocks = self.runs(lanes, rows.clone());
        let runs: &mut dyn Iterator<Item = _> = match IS_MICROCONTROLLER || self.reaches.is_empty()
        {
            true => &mut whole,
            false => &mut by_blocks,
        };
        self.terms.add(Share { rows, method, runs }, sums)
    }

    /// The runs of `lanes` whose blocks reach `rows`, each with whether they reach other rows too.
    fn runs(
        &self,
        lanes: Range<usize>,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, bool)> {
        let blocks = lanes.start / self.block..lanes.end.div_ceil(self.block);
        let reaches = self.reaches.get(blocks.clone()).unwrap_or_default();
        let strays = move |&[start, end]: &[usize; 2]| {
            (start < rows.end && rows.start < end).then_some(start < rows.start || rows.end < end)
        };
        let mut next = blocks.start * self.block;
        let alike = reaches.chunk_by(move |left, right| strays(left) == strays(right));
        alike.filter_map(move |run| {
            let start = next;
            next += run.len() * self.block;
            Some((
                start.max(lanes.start)..next.min(lanes.end),
                strays(&run[0])?,
            ))
        })
    }
}

/// Where a task's sums go.
enum Room<'a, A> {
    Output(&'a mut [A]),
    Fresh(&'a mut [MaybeUninit<A>]),
}

impl<'a, A: Scalar> Room<'a, A> {
    #[allow(unsafe_code)]
    fn cleared(self) -> &'a mut [A] {
        match self {
            Self::Output(sums) => {
                sums.fill(A::ZERO);
                sums
            }
            Self::Fresh(room) => {
                room.fill(MaybeUninit::new(A::ZERO));
                // SAFETY: every element has just been written.
                unsafe { room.assume_init_mut() }
            }
        }
    }
}

/// Adds a leaf's sums to an array of zeros.
type AddLeaf<'a, A> = dyn FnMut(usize, &mut [A]) -> Result<()> + 'a;

/// Sums a power of two of `leaves` in pairs, then pairs of pairs and so on, into `sums`. `spare` has
/// room for as many sums again for each level of that tree. It is zero before and after.
fn add_tree<A: Scalar>(
    leaves: Range<usize>,
    sums: &mut [A],
    spare: &mut [A],
    add_leaf: &mut AddLeaf<'_, A>,
) -> Result<()> {
    if leaves.len() == 1 {
        return add_leaf(leaves.start, sums);
    }
    let middle = leaves.start.midpoint(leaves.end);
    add_tree(leaves.start..middle, sums, spare, add_leaf)?;
    let (right, deeper) = spare.split_at_mut(sums.len());
    add_tree(middle..leaves.end, right, deeper, add_leaf)?;
    vectorized(
        #[inline(always)]
        || {
            for (sum, right) in sums.iter_mut().zip(right) {
                *sum = sum.plus(core::mem::take(right));
            }
        },
    );
    Ok(())
}

/// Finishes the tree: adds the sums of the `others` teams, laid end to end, to the first team's.
fn add_teams<A: Scalar>(sums: &mut [A], others: &[A], executor: &dyn Executor) {
    const CHUNK: usize = 256;

    if others.is_empty() {
        return;
    }
    let (len, teams) = (sums.len(), 1 + others.len() / sums.len());
    let work_before = |place: usize| (place * teams) as u64;
    let bands = Bands::new(len, executor, &work_before);
    share(executor, &mut with_parts(bands, sums), &|(places, sums)| {
        let mut spare = [A::ZERO; CHUNK * MOST_GROUPS.ilog2() as usize];
        for (first, sums) in places.step_by(CHUNK).zip(sums.chunks_mut(CHUNK)) {
            let copied = add_tree(0..teams, sums, &mut spare, &mut |team, sums| {
                if team > 0 {
                    sums.copy_from_slice(&others[(team - 1) * len + first..][..sums.len()]);
                }
                Ok(())
            });
            copied.expect("copying cannot fail");
        }
    });
}
