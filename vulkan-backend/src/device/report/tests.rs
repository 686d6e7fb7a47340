//! Decisions about drivers that no test machine has.

use tilewise_core::Mnk;

use super::*;

/// Assesses a GPU that has everything, with subgroups of 32 only, once `change` has had its way.
pub(super) fn assess_with(
    change: impl FnOnce(&mut DeviceProperties),
    change_report: impl FnOnce(&mut Report<'_>),
) -> Result<Capabilities, Refusal> {
    let compute = Some(ShaderStages::COMPUTE);
    let mut properties = DeviceProperties {
        max_compute_work_group_invocations: 1024,
        max_compute_work_group_size: [1024; 3],
        max_compute_workgroup_subgroups: Some(64),
        subgroup_size: Some(32),
        min_subgroup_size: Some(32),
        max_subgroup_size: Some(32),
        subgroup_supported_stages: compute,
        subgroup_supported_operations: Some(SubgroupFeatures::SHUFFLE),
        required_subgroup_size_stages: compute,
        cooperative_matrix_supported_stages: compute,
        shader_denorm_preserve_float16: Some(true),
        denorm_behavior_independence: Some(ShaderFloatControlsIndependence::All),
        ..DeviceProperties::default()
    };
    change(&mut properties);
    let mut report = Report {
        api_version: Version::V1_3,
        properties: &properties,
        features: crate::device::open::WANTED_FEATURES,
        has_compute_queue: true,
        memory: Some(Memory {
            bytes: 1 << 30,
            is_mapped: false,
            is_cached: true,
        }),
        matrix_shapes: MatrixShapes {
            f16: Some(Mnk::new(16, 16, 16)),
            ..MatrixShapes::default()
        },
    };
    change_report(&mut report);
    report.assess()
}

fn assess(change: impl FnOnce(&mut DeviceProperties)) -> Result<Capabilities, Refusal> {
    assess_with(change, |_| ())
}

#[test]
fn molten_vk_is_refused_before_1_3_0() {
    let version = |driver, version| {
        assess(|device| (device.driver_id, device.driver_version) = (Some(driver), version))
    };
    assert_eq!(
        version(DriverId::MoltenVK, 10_211).unwrap_err().to_string(),
        "MoltenVK 1.2.11 gives wrong products, because it ignores the specialisation constants that \
         size arrays; 1.3.0 or later is needed"
    );
    assert!(version(DriverId::MoltenVK, 10_300).is_ok());
    assert!(version(DriverId::MesaLLVMpipe, 1).is_ok());
}

#[test]
fn a_device_that_lacks_the_basics_is_refused() {
    let refusal = |change: fn(&mut Report<'_>)| assess_with(|_| (), change).unwrap_err();
    assert_eq!(refusal(|report| report.memory = None), Refusal::NoMemory);
    assert_eq!(
        refusal(|report| report.api_version = Version::V1_1),
        Refusal::TooOld
    );
    assert_eq!(
        refusal(|report| report.has_compute_queue = false),
        Refusal::NoComputeQueue
    );
}

#[test]
fn matrix_cores_need_a_guaranteed_subgroup_size() {
    let decide = |change: fn(&mut DeviceProperties), may_ask| {
        let found = assess_with(change, |report| {
            report.features.subgroup_size_control = may_ask;
        });
        let found = found.unwrap();
        (
            found.limits.matrix_cores,
            found.subgroup_size,
            found.requests_subgroup_size,
        )
    };
    assert_eq!(decide(|_| (), false), (true, 32, false));

    let varies = |device: &mut DeviceProperties| device.min_subgroup_size = Some(8);
    assert_eq!(decide(varies, true), (true, 32, true));
    assert_eq!(decide(varies, false), (false, 32, false));
    let asks_in_small_workgroups = |device: &mut DeviceProperties| {
        (
            device.min_subgroup_size,
            device.max_compute_workgroup_subgroups,
        ) = (Some(8), Some(4));
    };
    assert_eq!(decide(asks_in_small_workgroups, true), (false, 32, false));

    let runs_fewer_than_it_reports = |device: &mut DeviceProperties| {
        (device.min_subgroup_size, device.max_subgroup_size) = (Some(8), Some(8));
    };
    assert_eq!(decide(runs_fewer_than_it_reports, true), (true, 8, false));
}

#[test]
fn matrix_cores_need_the_subnormals_of_f16() {
    use ShaderFloatControlsIndependence::{All, Float32Only, None as Never};
    let decide = |independence, [half, single, double]: [bool; 3]| {
        let found = assess(|device| {
            device.denorm_behavior_independence = Some(independence);
            device.shader_denorm_preserve_float16 = Some(half);
            device.shader_denorm_preserve_float32 = Some(single);
            device.shader_denorm_preserve_float64 = Some(double);
        });
        let found = found.unwrap();
        let widths = found.float_controls.subnormal_widths;
        assert_eq!(found.limits.matrix_cores, !widths.is_empty());
        widths
    };
    assert_eq!(decide(All, [true, false, false]), [16]);
    assert_eq!(decide(Float32Only, [true; 3]), [16, 64]);
    assert_eq!(decide(Never, [true; 3]), [16, 32, 64]);
    assert!(decide(All, [false, true, true]).is_empty());
    assert!(decide(Float32Only, [true, true, false]).is_empty());
}
