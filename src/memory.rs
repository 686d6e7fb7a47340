//! How much memory the process may use.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};
use tilewise_sparse::SparseError;

/// The most bytes that one product, or reading or writing one file, may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit(pub(crate) u64);

impl Limit {
    pub(crate) fn or_available(bytes: Option<u64>) -> Self {
        Self(bytes.unwrap_or_else(available_memory))
    }

    /// Refuses `arrays`, each a count and an element size, unless they fit together.
    pub(crate) fn admit(self, arrays: &[(u64, usize)]) -> Result<(), SparseError> {
        let sizes = arrays
            .iter()
            .map(|&(count, size)| count.saturating_mul(size as u64));
        let bytes = sizes.fold(0, u64::saturating_add);
        let limit = self.0.min(isize::MAX as u64);
        if bytes > limit {
            return Err(SparseError::MemoryLimit { bytes, limit });
        }
        Ok(())
    }
}

/// The bytes that this process can expect to allocate, which is the default memory limit.
///
/// It is the least of the system's available memory, what is left to the process's own control
/// group under its limit and its ancestors', and `ulimit -v` and `-d`. Where none is known, it is
/// `u64::MAX`.
pub fn available_memory() -> u64 {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(memory).ok();
    let free = system
        .as_ref()
        .map(System::available_memory)
        .filter(|&bytes| bytes > 0);
    let group = system
        .zip(sysinfo::get_current_pid().ok())
        .and_then(|(mut system, pid)| {
            let nothing = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
            system.process(pid)?.cgroup_limits()
        });
    // The group's `free_memory` leaves out the page cache, which the system would give back.
    let group = group.map(|group| group.total_memory.saturating_sub(group.rss));
    let limits = [free, group, process_limit()];
    limits.into_iter().flatten().min().unwrap_or(u64::MAX)
}

#[cfg(target_os = "linux")]
fn process_limit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.into_iter().flatten().min()
}

#[cfg(not(target_os = "linux"))]
fn process_limit() -> Option<u64> {
    None
}
