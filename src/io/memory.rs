//! The memory limit, and allocation that fails with an error.

use std::{fmt, io};

use sysinfo::{MemoryRefreshKind, System};

use super::error::{ErrorKind, Fault, Result};

/// The bytes that this process can expect to allocate, which is the default memory limit.
///
/// It is the least of the system's available memory, the control group's limit and the process's
/// own limits (`ulimit -v` and `-d`). Where none is known, it is `u64::MAX`.
pub fn available_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let group = system.cgroup_limits();
    let group = group.map(|group| group.total_memory.saturating_sub(group.rss));
    let limits = [Some(system.available_memory()), group, process_limit()];
    let known = limits.into_iter().flatten().filter(|&bytes| bytes > 0);
    known.min().unwrap_or(u64::MAX)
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

/// The most bytes that reading or writing one file may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit(pub(super) u64);

impl Limit {
    /// Refuses `arrays`, each a count and an element size, unless they fit together.
    pub(super) fn admit(self, arrays: &[(u64, usize)]) -> Result<()> {
        let sizes = arrays
            .iter()
            .map(|&(count, size)| count.saturating_mul(size as u64));
        let needed = sizes.fold(0, u64::saturating_add);
        let limit = self.0.min(isize::MAX as u64);
        if needed > limit {
            return Err(ErrorKind::TooLarge { needed, limit }.into());
        }
        Ok(())
    }
}

/// The number of elements in an array of this shape, or `u64::MAX` if there are more.
pub(super) fn volume(shape: &[usize]) -> u64 {
    shape
        .iter()
        .fold(1, |volume, &length| volume.saturating_mul(length as u64))
}

/// Makes room for `more` elements in a vector that will end up with at most `total`.
pub(super) fn grow<T>(vector: &mut Vec<T>, more: usize, total: usize) -> Result<()> {
    let needed = vector.len() + more;
    if needed <= vector.capacity() {
        return Ok(());
    }
    let capacity = needed.max(total.min(2 * vector.capacity()));
    vector
        .try_reserve_exact(capacity - vector.len())
        .map_err(|_| {
            let bytes = Bytes((capacity as u64).saturating_mul(size_of::<T>() as u64));
            let cause = format!("out of memory: the system refused {bytes}");
            Fault::from(io::Error::new(io::ErrorKind::OutOfMemory, cause))
        })
}

/// A size that prints in a readable unit.
pub(super) struct Bytes(pub(super) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0 {
            bytes @ ..1024 => write!(f, "{bytes} bytes"),
            u64::MAX => f.write_str("more than 16 EiB"),
            bytes => {
                let power = bytes.ilog(1024);
                let amount = bytes as f64 / 1024_u64.pow(power) as f64;
                write!(f, "{amount:.1} {}", UNITS[power as usize - 1])
            }
        }
    }
}
