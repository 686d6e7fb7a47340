//! The sizes of the CPU's caches, from which block sizes follow.

/// The bytes in one core's first- and second-level data caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheSizes {
    l1: usize,
    l2: usize,
}

impl CacheSizes {
    /// What is assumed of a CPU that does not say.
    const TYPICAL: Self = if cfg!(target_os = "none") {
        Self::new(2 << 10, 16 << 10)
    } else {
        Self::new(32 << 10, 512 << 10)
    };

    /// Caches of these sizes.
    pub const fn new(l1: usize, l2: usize) -> Self {
        Self { l1, l2 }
    }

    /// This CPU's caches on x86-64, and typical ones elsewhere.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            // The sizes are read once, since CPUID takes tens of microseconds in a virtual machine.
            static SIZES: spin::Once<CacheSizes> = spin::Once::new();
            *SIZES.call_once(|| Self::from_cpuid().unwrap_or(Self::TYPICAL))
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self::TYPICAL
    }

    #[cfg(target_arch = "x86_64")]
    fn from_cpuid() -> Option<Self> {
        use raw_cpuid::{CacheType, CpuId};

        let bytes = |level| {
            let cache = CpuId::new().get_cache_parameters()?.find(|cache| {
                cache.level() == level && cache.cache_type() != CacheType::Instruction
            })?;
            let way = cache.sets() * cache.physical_line_partitions() * cache.coherency_line_size();
            Some(way * cache.associativity())
        };
        Some(Self::new(bytes(1)?, bytes(2)?))
    }

    /// The bytes in the first-level cache.
    pub const fn l1(&self) -> usize {
        self.l1
    }

    /// The bytes in the second-level cache.
    pub const fn l2(&self) -> usize {
        self.l2
    }
}
