//! A plan's schedule and workspace, which follow the products that it is given.

use alloc::vec::Vec;

use tilewise_core::{Mnk, zeroed_vec};

use super::blocks::least_workspace;
use super::problem::{FEW_ROWS, Problem, STREAMED_ROWS, THIN};
use super::schedule::{Resources, Types};
use super::{PlanOptions, Schedule};
use crate::Method;
use crate::error::Result;

/// A problem, and the threads that the executor has for it.
pub(super) type Demand = (Problem, usize);

#[derive(Clone)]
pub(super) struct Planner {
    types: Types,
    options: PlanOptions,
    /// What the schedule was made for.
    scheduled: Demand,
    /// What the workspace was last sized for.
    provided: Demand,
    pub(super) schedule: Schedule,
    pub(super) workspace: Vec<u8>,
}

impl Planner {
    pub(super) fn new(demand: Demand, types: Types, options: &PlanOptions) -> Result<Self> {
        let (schedule, bytes) = provision(demand, types, options)?;
        Ok(Self {
            types,
            options: *options,
            scheduled: demand,
            provided: demand,
            schedule,
            workspace: zeroed_vec(bytes)?,
        })
    }

    /// Makes the schedule and the workspace suit a demand.
    #[inline]
    pub(super) fn meet(&mut self, demand: Demand) -> Result<()> {
        if demand == self.scheduled {
            Ok(())
        } else {
            self.reschedule(demand)
        }
    }

    fn reschedule(&mut self, demand @ (problem, threads): Demand) -> Result<()> {
        let (types, bytes) = (self.types, self.workspace.len());
        let is_provided = problem.is_within(&self.provided.0) && threads <= self.provided.1;
        let fitted = || Schedule::new(problem, types, &self.options, Resources { threads, bytes });
        self.schedule = if let Some(Ok(schedule)) = is_provided.then(fitted) {
            schedule
        } else {
            let (schedule, wanted) = provision(demand, types, &self.options)?;
            if wanted > bytes {
                self.workspace = zeroed_vec(wanted)?;
            }
            self.provided = demand;
            schedule
        };
        self.scheduled = demand;
        Ok(())
    }
}

/// The best schedule for a demand, and the bytes of workspace that also serve the same product with
/// fewer rows.
///
/// Fewer rows can need more memory, because they select another method. So this also sizes the
/// workspace for the largest row count of each method. A row count in between may have to shrink
/// its blocks a little to fit, which changes no bit of the result.
fn provision(
    (problem, threads): Demand,
    types: Types,
    options: &PlanOptions,
) -> Result<(Schedule, usize)> {
    let resources = Resources {
        threads,
        bytes: usize::MAX,
    };
    let schedule = Schedule::new(problem, types, options, resources)?;
    let mut bytes = schedule.bytes();
    for m in [1, STREAMED_ROWS, THIN / 2, THIN, FEW_ROWS] {
        let size = Mnk::new(m, problem.size.n, problem.size.k);
        if m < problem.size.m
            && let Ok(fewer) = Schedule::new(Problem { size, ..problem }, types, options, resources)
        {
            bytes = bytes.max(fewer.bytes());
        }
    }
    if bytes > 0 || (problem.size.m > 1 && schedule.method != Method::Direct) {
        bytes = bytes.max(least_workspace(problem.dtype, problem.size.k));
    }
    Ok((schedule, bytes))
}
