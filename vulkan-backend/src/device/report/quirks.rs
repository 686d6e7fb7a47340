//! What is known of each maker's devices and drivers, beyond what they report.
//!
//! Unless a comment says that it was measured, a rule is read from the source or the bug reports of
//! the project that it names, and has not run here.

use vulkano::device::DeviceProperties;
use vulkano::device::physical::{DriverId, PhysicalDeviceType};

/// The devices that are treated alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    Nvidia,
    /// AMD's before 2019, whose subgroups always have 64 lanes.
    Gcn,
    /// AMD's RDNA 1 and 2.
    EarlyRdna,
    /// AMD's from RDNA 3 on, which have matrix units.
    LateRdna,
    /// Intel's up to Arc A, whose subgroups may have 8 lanes.
    EarlyIntel,
    /// Intel's from Xe2 on.
    LateIntel,
    /// The Raspberry Pi's.
    VideoCore,
    Other,
}

impl Family {
    /// No driver names the generation, so it is told as ggml tells it.
    fn of(properties: &DeviceProperties) -> Self {
        let has_fast_dot_products =
            properties.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == Some(true);
        match (properties.vendor_id, properties.min_subgroup_size) {
            (0x10de, _) => Self::Nvidia,
            (0x1002, Some(32)) if has_fast_dot_products => Self::LateRdna,
            (0x1002, Some(32)) => Self::EarlyRdna,
            (0x1002, _) => Self::Gcn,
            (0x8086, Some(16..)) => Self::LateIntel,
            (0x8086, _) => Self::EarlyIntel,
            (0x14e4, _) => Self::VideoCore,
            _ => Self::Other,
        }
    }
}

/// The rules for one device.
pub(super) struct Quirks<'a> {
    properties: &'a DeviceProperties,
    family: Family,
}

impl<'a> Quirks<'a> {
    pub(super) fn of(properties: &'a DeviceProperties) -> Self {
        Self {
            properties,
            family: Family::of(properties),
        }
    }

    pub(super) fn is_nvidia(&self) -> bool {
        self.family == Family::Nvidia
    }

    pub(super) fn is_discrete(&self) -> bool {
        self.properties.device_type == PhysicalDeviceType::DiscreteGpu
    }

    /// Whether the cooperative matrices that the driver lists are real, and worth using.
    pub(super) fn trusts_matrices(&self) -> bool {
        match (self.family, self.properties.driver_id) {
            // AMD's own driver lists them on cards that have none (ggml).
            (Family::Gcn | Family::EarlyRdna, _) => false,
            // On Arc A they are slower than plain arithmetic (ggml).
            (Family::EarlyIntel, _) => false,
            // Adreno's compiler refuses or miscompiles many shaders that use them (ncnn).
            (_, Some(DriverId::QualcommProprietary)) => false,
            // Metal cannot size them by specialisation constants, as ours are (SPIRV-Cross).
            (_, Some(DriverId::MoltenVK)) => false,
            _ => true,
        }
    }

    /// The size that full subgroups must have to be of use. Intel's drivers otherwise give them 32
    /// lanes, which leaves each invocation half the registers (Mesa).
    pub(super) fn wanted_subgroup_size(&self) -> Option<u32> {
        matches!(self.family, Family::EarlyIntel | Family::LateIntel).then_some(16)
    }

    /// The 32-bit registers that an invocation can give to a product's sums without spilling.
    pub(super) fn sum_registers(&self) -> usize {
        let is_mesa_22 = self.properties.driver_id == Some(DriverId::MesaRADV)
            && self.properties.driver_version >> 22 <= 22;
        match self.family {
            // Measured on an H100.
            Family::Nvidia => 128,
            // Measured with RADV 22.3, which spills beyond 132 registers in all on `gfx1100`.
            Family::LateRdna if is_mesa_22 => 32,
            _ => 64,
        }
    }

    /// How many times as long `f64` takes as `f32`, which no driver reports. By the makers' figures it
    /// is 2 on NVIDIA's chips for scientific work, and from 16 to 64 on the others.
    pub(super) fn double_cost(&self) -> usize {
        const SCIENTIFIC: [&str; 12] = [
            "P100", "GP100", "V100", "GV100", "A100", "A30", "A800", "H100", "H200", "H800",
            "GH200", "B200",
        ];
        let mut words = self.properties.device_name.split([' ', '-']);
        match self.is_nvidia() && words.any(|word| SCIENTIFIC.contains(&word)) {
            true => 2,
            false => 32,
        }
    }

    /// The multiprocessors or compute units, if the driver says. Only NVIDIA's and AMD's do.
    fn reported_units(&self) -> Option<u32> {
        let properties = self.properties;
        let units = (properties.shader_sm_count).or(properties.active_compute_unit_count);
        units.filter(|&units| units > 0)
    }

    /// The reported units, or else a guess by class.
    pub(super) fn compute_units(&self) -> usize {
        let guess = if self.is_discrete() { 32 } else { 8 };
        self.reported_units().unwrap_or(guess) as usize
    }

    /// The multiply-adds that one submission may hold, well short of the driver's watchdog.
    pub(super) fn submission(&self) -> u64 {
        let for_each_unit = match self.family {
            // About 50 ms, measured on an H100.
            Family::Nvidia => 1 << 33,
            // These two are ggml's bounds for small AMD cards: 0.5 and 2 GFLOP.
            Family::Gcn => 250_000_000,
            _ => 1_000_000_000,
        };
        let most = match self.family {
            _ if self.is_discrete() => u64::MAX,
            // A tenth of a second at 5 GFLOP/s, and at 40.
            Family::VideoCore => 1 << 28,
            _ => 1 << 31,
        };
        most.min(for_each_unit * self.compute_units() as u64)
    }

    /// The multiply-adds of `f32` that a discrete GPU is taken to do in a second. Any other shares
    /// the CPU's memory and power, and may well be the slower of the two.
    pub(super) fn rate(&self) -> Option<f64> {
        let rate = match (self.family, self.reported_units().map(f64::from)) {
            // Measured on an H100 with `cargo xtask bench gpu`.
            (Family::Nvidia, Some(units)) => 1.8e11 * units,
            // Half the peak of 64 lanes, at 1.2 GHz and at 2 GHz.
            (Family::Gcn, Some(units)) => 3.8e10 * units,
            (_, Some(units)) => 6.4e10 * units,
            // A card of unknown size may be one of the smallest.
            (_, None) => 6e11,
        };
        self.is_discrete().then_some(rate)
    }
}
