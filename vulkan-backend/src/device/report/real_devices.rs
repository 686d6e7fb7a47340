//! What is decided for real devices.
//!
//! Of these, only the H100 has run the kernels. RADV's subgroups and dot products are what Mesa 22.3
//! reports with no card (`RADV_FORCE_FAMILY`). The other subgroups are read from the source of Mesa
//! and MoltenVK and from the bug reports of ggml and ncnn, and the units are the makers' figures.
//! Every optional feature is taken to be there, so that only a rule can withhold it.

use std::fmt::Write;

use vulkano::device::physical::DriverId::*;
use vulkano::device::physical::PhysicalDeviceType::{self, DiscreteGpu, IntegratedGpu};

use super::tests::assess_with;
use super::*;

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
const QUALCOMM: u32 = 0x5143;

#[derive(Clone, Copy)]
struct Description {
    vendor: u32,
    driver: DriverId,
    driver_version: u32,
    kind: PhysicalDeviceType,
    units: Option<u32>,
    invocations: u32,
    /// The fewest lanes in a subgroup, and the most, which is also the reported size.
    lanes: [u32; 2],
    /// The most subgroups in a workgroup, if a pipeline can ask for their size.
    sized_subgroups: Option<u32>,
    has_fast_dot_products: bool,
    lists_matrices: bool,
}

const H100: Description = Description {
    vendor: 0x10de,
    driver: NvidiaProprietary,
    driver_version: 580 << 22,
    kind: DiscreteGpu,
    units: Some(132),
    invocations: 1024,
    lanes: [32, 32],
    sized_subgroups: Some(32),
    has_fast_dot_products: true,
    lists_matrices: true,
};

const MESA: Description = Description {
    driver_version: 25 << 22,
    kind: IntegratedGpu,
    units: None,
    sized_subgroups: None,
    has_fast_dot_products: false,
    lists_matrices: false,
    ..H100
};

#[rustfmt::skip]
fn devices() -> Vec<(&'static str, Description)> {
    type D = Description;
    let gcn = D { vendor: AMD, driver: MesaRADV, kind: DiscreteGpu, lanes: [64, 64], ..MESA };
    let rdna2 = D { lanes: [32, 64], sized_subgroups: Some(u32::MAX), ..gcn };
    let rdna3 = D { units: Some(96), has_fast_dot_products: true, lists_matrices: true, ..rdna2 };
    let intel = D { vendor: INTEL, driver: IntelOpenSourceMesa, lanes: [8, 32], sized_subgroups: Some(64), ..MESA };
    let arc = D { kind: DiscreteGpu, lists_matrices: true, ..intel };
    let metal = D { driver: MoltenVK, driver_version: 10_401, ..MESA };
    let apple = D { vendor: 0x106b, lanes: [4, 32], ..metal };
    vec![
        ("NVIDIA H100", H100),
        ("Radeon RX 550, RADV", D { units: Some(8), ..gcn }),
        ("Radeon Vega 3, RADV", D { units: Some(3), kind: IntegratedGpu, ..gcn }),
        ("Radeon RX 6400, RADV", D { units: Some(12), ..rdna2 }),
        ("Radeon RX 6800, Windows", D { units: Some(60), driver: AMDProprietary, lists_matrices: true, ..rdna2 }),
        ("Radeon RX 7900 XTX, Windows", D { driver: AMDProprietary, ..rdna3 }),
        ("Radeon RX 7900 XTX, RADV 25", rdna3),
        ("Radeon RX 7900 XTX, RADV 22", D { driver_version: 22 << 22 | 3 << 12, lists_matrices: false, ..rdna3 }),
        ("Radeon 780M, RADV", D { units: Some(12), kind: IntegratedGpu, ..rdna3 }),
        ("Radeon RX 5700, MoltenVK", D { vendor: AMD, kind: DiscreteGpu, lanes: [32, 64], ..metal }),
        ("Intel Iris Xe, ANV", intel),
        ("Intel Arc A770, ANV", arc),
        ("Intel Arc B580, ANV", D { lanes: [16, 32], ..arc }),
        ("Intel UHD 630, MoltenVK", D { vendor: INTEL, lanes: [8, 32], ..metal }),
        ("Apple M1, MoltenVK", apple),
        ("Apple M4, MoltenVK with matrices", D { lists_matrices: true, ..apple }),
        ("Adreno 750, Turnip", D { vendor: QUALCOMM, driver: MesaTurnip, lanes: [64, 128], sized_subgroups: Some(16), ..MESA }),
        ("Adreno 840, Qualcomm", D { vendor: QUALCOMM, driver: QualcommProprietary, lanes: [64, 64], lists_matrices: true, ..MESA }),
        ("Mali-G720, Arm", D { vendor: 0x13b5, driver: ARMProprietary, lanes: [16, 16], ..MESA }),
        ("Raspberry Pi 5, V3DV", D { vendor: 0x14e4, driver: MesaV3DV, invocations: 256, lanes: [16, 16], sized_subgroups: Some(16), ..MESA }),
    ]
}

impl Description {
    fn assess(self) -> Capabilities {
        let describe = |device: &mut DeviceProperties| {
            (device.vendor_id, device.device_type) = (self.vendor, self.kind);
            (device.driver_id, device.driver_version) = (Some(self.driver), self.driver_version);
            match self.vendor {
                AMD => device.active_compute_unit_count = self.units,
                _ => device.shader_sm_count = self.units,
            }
            device.max_compute_work_group_invocations = self.invocations;
            [device.min_subgroup_size, device.max_subgroup_size] = self.lanes.map(Some);
            device.subgroup_size = device.max_subgroup_size;
            device.max_compute_workgroup_subgroups = self.sized_subgroups;
            device.required_subgroup_size_stages =
                self.sized_subgroups.map(|_| ShaderStages::COMPUTE);
            device.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated =
                Some(self.has_fast_dot_products);
        };
        let list = |report: &mut Report<'_>| {
            report.matrix_shapes.f16.take_if(|_| !self.lists_matrices);
        };
        assess_with(describe, list).unwrap()
    }
}

#[test]
fn decisions() {
    let mut table = String::new();
    let mut row = |name: &str, cells: [&str; 6]| {
        let cells = cells.map(|cell| format!("{cell:>12}")).concat();
        writeln!(table, "{name:32}{cells}").unwrap();
    };
    let titles = "matrices shuffles subgroup registers submission rate";
    row(
        "device",
        Vec::from_iter(titles.split(' ')).try_into().unwrap(),
    );
    for (name, device) in devices() {
        let found = device.assess();
        let (limits, either) = (found.limits, |is, yes, no| if is { yes } else { no });
        let asks = either(found.requests_subgroup_size, "asks ", "");
        let rate = found.rate.map(|rate| format!("{rate:.1e}"));
        let cells = [
            either(limits.matrix_cores, "yes", "-"),
            either(limits.shuffles, "yes", "-"),
            &format!("{asks}{}", found.subgroup_size),
            &found.sum_registers.to_string(),
            &format!("{:.1e}", limits.submission),
            rate.as_deref().unwrap_or("-"),
        ];
        row(name, cells);
    }
    insta::assert_snapshot!(table);
}
