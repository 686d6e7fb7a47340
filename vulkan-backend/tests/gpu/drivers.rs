//! What a driver may do that must not change a result.

use tilewise_core::{Epilogue, Tensor, f16};
use tilewise_vulkan::{DeviceEpilogue, Error, GemmOptions};

use crate::dense::each_way;
use crate::sparse_checks::{check_spmm, from_rows};
use crate::support::{device, own_device, poisoned, random};

#[test]
fn rows_may_want_more_lanes_than_a_subgroup_has() {
    let Some(device) = device() else { return };
    // The lengths ask for every number of lanes from 1 to 32.
    let a = from_rows::<f32, _>((90, 300), |row| 0..1 << (row % 9));
    check_spmm(device, &a, &random([300], 1));
}

#[test]
fn the_subnormals_of_f16_are_kept() {
    let Some(device) = device() else { return };
    let bits = |[row, _]: [usize; 2]| [0x0001, 0x8001, 0x03ff, 0x8200, 0x0400][row % 5];
    let host = Tensor::from_fn([20, 16], |at| f16::from_bits(bits(at))).unwrap();
    let (a, mut wide) = (
        device.upload(&host).unwrap(),
        poisoned::<f32>(device, [20, 16]),
    );
    device.cast(&mut wide, &a).unwrap();
    let wide = wide.to_host().unwrap();
    assert_eq!(wide, host.cast::<f32>().unwrap());

    let b = Tensor::filled([16, 16], f16::from_f32(0.0625)).unwrap();
    let b = device.upload(&b).unwrap();
    for options in each_way(device) {
        let mut c = poisoned::<f32>(device, [20, 16]);
        let plan = device.gemm(&mut c, &a, &b, &DeviceEpilogue::new(), options);
        assert_eq!(c.to_host().unwrap(), wide, "{}", plan.unwrap());
    }
}

#[test]
fn a_pipeline_that_cannot_be_built_leaves_the_output_unchanged() {
    // A product in slices gets its first pipeline, and not that which adds the slices up.
    let Some(device) = own_device(|limits| limits.pipelines = 1) else {
        return;
    };
    let (a, old) = (random::<f32>([1, 8192], 1), random::<f32>([1, 1], 2));
    let (a, mut c) = (device.upload(&a).unwrap(), device.upload(&old).unwrap());
    let (plain, options) = (DeviceEpilogue::new(), GemmOptions::new().with_slices(2));
    let outcome = device.gemm(&mut c, &a, a.view().transposed(), &plain, options);
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "the Vulkan pipeline dense_finish could not be built: the device is limited to 1 of them"
    );
    assert_eq!(device.statistics().launches, 0);
    assert_eq!(c.to_host().unwrap(), old);
}

#[test]
fn a_host_product_that_fails_in_a_later_part_keeps_the_old_values() {
    const MEMORY: u64 = 1800;
    let Some(device) = own_device(|limits| (limits.memory, limits.pipelines) = (MEMORY, 1)) else {
        return;
    };
    // Of the halves, the first has rows enough for a narrow sweep, and the second needs a wider one.
    let (a, b) = (random::<f32>([65, 4], 1), random::<f32>([4], 2));
    let old = random::<f32>([65], 3);
    let (mut c, epilogue) = (old.clone(), Epilogue::new().with_beta(2.0));
    let outcome = device.gemm_host(&mut c, &a, &b, &epilogue, GemmOptions::new());
    assert!(
        matches!(outcome, Err(Error::Pipeline { .. })),
        "{outcome:?}"
    );
    assert!(device.statistics().launches > 0);
    assert_eq!(c, old);
}
