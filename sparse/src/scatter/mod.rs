//! Sums whose terms arrive in no order, such as those of a CSC matrix's rows, on several threads.
//!
//! The terms come in [`Lanes`], such as the matrix's columns. Threads can share them in two ways, and
//! neither lets their number change a bit of the result:
//!
//! - The lanes are cut into groups, which have sums of their own, and those are added in a fixed
//!   tree. The number of groups depends on the pattern alone. One thread pays for them too, so
//!   there are only as many as cost little beside the terms.
//! - The rows are cut into bands, and a thread adds only the terms of its own. It still takes them
//!   in order, so the bands may follow the threads. They pay where the others' terms are cheap to skip.
//!
//! A team is the threads that sum one subtree of the groups, with a band each.

mod bands;
mod formats;
mod sums;
mod tree;

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::ops::Range;

pub(crate) use bands::cut_by_sample;
pub(crate) use formats::{Lanes, Transposed, Walk, may_repeat, must_sum_repeats};
pub(crate) use sums::{Carries, Method, Scatter};
use tilewise_core::simd::IS_MICROCONTROLLER;
use tilewise_core::{Executor, Scalar};

use self::bands::Reaches;
use self::tree::{MOST_GROUPS, add_teams, add_tree};
use crate::Result;
use crate::memory::with_capacity;
use crate::split::{Bands, band_count, take, try_share};

/// A group has at least this much work for each of its sums, which must be cleared and added. On one
/// Zen 3 core the groups then cost 10 to 30%.
const WORK_PER_CACHED_SUM: u64 = 2;
/// The same, for sums of more than [`CACHED_BYTES`].
const WORK_PER_FAR_SUM: u64 = 4;
/// The second-level cache of Zen 3.
const CACHED_BYTES: u64 = 512 << 10;
/// A row with more bytes of sums gets no groups, which would soon outweigh the matrix.
const MOST_GROUPED_BYTES: usize = 64;
/// If neighbouring lanes reach less than this share of the rows, bands alone keep sixteen threads busy.
const LOCAL: f32 = 1.0 / 32.0;

/// The terms of one group for one band.
pub(crate) struct Share<'a> {
    pub rows: Range<usize>,
    pub method: Method,
    /// The group's lanes that may have terms for `rows`, in order.
    pub runs: &'a mut dyn Iterator<Item = Run>,
}

/// Some consecutive lanes.
pub(crate) struct Run {
    pub lanes: Range<usize>,
    /// Whether they may also have terms for rows outside the band.
    pub strays: bool,
}

/// Adds a share of the terms to the sums of its rows, which are zero.
type AddShare<'a, A> = dyn Fn(Share<'_>, &mut [A]) -> Result<()> + Sync + 'a;

/// The terms of `width` sums for each of `rows`.
pub(crate) struct Terms<'a, A> {
    pub lanes: &'a dyn Lanes,
    pub add: &'a AddShare<'a, A>,
    pub rows: usize,
    pub width: usize,
    /// The most bytes in any array that is allocated.
    pub limit: u64,
}

/// How one product's terms are shared.
struct Cuts {
    /// Where each group's lanes start, and last where they end.
    starts: [usize; MOST_GROUPS + 1],
    /// A power of two.
    groups: usize,
    /// Without these, any lane may reach any row.
    reaches: Option<Reaches>,
}

impl Cuts {
    fn into_groups(lanes: &dyn Lanes, groups: usize) -> Self {
        let work_before = |lane| lanes.work_before(lane);
        let cuts = Bands::exactly(groups, lanes.count(), &work_before);
        Self {
            starts: core::array::from_fn(|group| cuts.start_of(group)),
            groups,
            reaches: None,
        }
    }
}

impl<A: Scalar> Terms<'_, A> {
    /// Overwrites `sums`, which are in the order of their rows.
    pub(crate) fn sum(&self, sums: &mut [A], executor: &dyn Executor) -> Result<()> {
        let Self { lanes, rows, .. } = *self;
        // A term for two sums takes about as long as a multiply-add on an entry of CSR.
        let work = lanes.work().saturating_mul(self.width.div_ceil(2) as u64);
        if const { IS_MICROCONTROLLER } || rows == 0 || band_count(work, 2) == 1 {
            sums.fill(A::ZERO);
            return self.add_group(&Cuts::into_groups(lanes, 1), 0, 0..rows, sums);
        }

        let spread = bands::spread(lanes, rows);
        let mut cuts = Cuts::into_groups(lanes, self.groups(work, spread));
        let threads = band_count(work, executor.threads()).min(executor.threads());
        // Fewer teams than groups save memory, but only a power of two of threads shares them evenly.
        let teams = match threads.is_power_of_two() {
            true => cuts.groups.min(threads),
            false => cuts.groups,
        };
        let searches = spread * lanes.search_work() as f32 / work as f32;
        let bands = bands::cut(lanes, rows, bands::useful(threads / teams, searches))?;
        if bands.len() > 1 {
            cuts.reaches = Reaches::if_useful(lanes, spread, executor)?;
        }
        let others = self.sum_teams(&cuts, (teams, &bands), sums, executor)?;
        add_teams(sums, &others, executor);
        Ok(())
    }

    /// The number of groups, a power of two. It must not depend on the threads.
    fn groups(&self, work: u64, spread: f32) -> usize {
        let row_bytes = self.width * size_of::<A>();
        if spread < LOCAL || row_bytes > MOST_GROUPED_BYTES {
            return 1;
        }
        let bytes = (self.rows * row_bytes) as u64;
        let work_per_sum = match bytes <= CACHED_BYTES {
            true => WORK_PER_CACHED_SUM,
            false => WORK_PER_FAR_SUM,
        };
        let affordable = self.lanes.work() / (self.rows as u64 * work_per_sum);
        let useful = band_count(work, MOST_GROUPS).min(MOST_GROUPS) as u64;
        1 << affordable.min(self.limit / bytes).clamp(1, useful).ilog2()
    }

    /// Overwrites `sums` with those of the first team, and returns those of the others.
    #[allow(unsafe_code)]
    fn sum_teams(
        &self,
        cuts: &Cuts,
        (teams, bands): (usize, &[Range<usize>]),
        mut sums: &mut [A],
        executor: &dyn Executor,
    ) -> Result<Vec<A>> {
        let groups_each = cuts.groups / teams;
        let levels = groups_each.ilog2() as usize;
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
            let add = &mut |group, sums: &mut _| self.add_group(cuts, group, rows.clone(), sums);
            add_tree(groups, own.cleared(), spare.cleared(), add)
        })?;
        // SAFETY: the bands cover the rows, so the parts have cleared the first `len` elements.
        unsafe { others.set_len(len) };
        Ok(others)
    }

    /// Adds a group's terms for `rows` to `sums`, which are zero.
    fn add_group(
        &self,
        cuts: &Cuts,
        group: usize,
        rows: Range<usize>,
        sums: &mut [A],
    ) -> Result<()> {
        let lanes = cuts.starts[group]..cuts.starts[group + 1];
        let work = self.lanes.work_before(lanes.end) - self.lanes.work_before(lanes.start);
        let method = Method::fastest::<A>((self.rows, lanes.len()), work as usize, self.limit);
        let runs: &mut dyn Iterator<Item = Run> = match &cuts.reaches {
            Some(reaches) if !IS_MICROCONTROLLER => &mut reaches.runs(lanes, rows.clone()),
            _ => {
                let strays = rows.len() < self.rows;
                &mut Some(Run { lanes, strays }).into_iter()
            }
        };
        (self.add)(Share { rows, method, runs }, sums)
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
