//! Memory, transfers, the queue and the device's limits.

use tilewise_core::{Activation, Channels, DType, Epilogue, Tensor, f16};
use tilewise_vulkan::{
    Device, DeviceBuffer, DeviceEpilogue, DeviceTensor, Error, GemmOptions, Precision,
};

use crate::support::{Sum, assert_close, device, own_device, poisoned, product, random, skip};

fn multiply(
    device: &Device,
    c: &mut DeviceTensor<f32>,
    a: &DeviceTensor<f32>,
    b: &DeviceTensor<f32>,
) -> tilewise_vulkan::Result<()> {
    device
        .gemm(c, a, b, &DeviceEpilogue::new(), GemmOptions::new())
        .map(drop)
}

/// A matrix that moves each row of its right factor up by one.
fn shift(order: usize) -> Tensor<f32> {
    Tensor::from_fn([order, order], |[row, column]| {
        f32::from((row + 1) % order == column)
    })
    .unwrap()
}

#[test]
fn devices_are_listed_from_the_best() {
    let Some(_) = device() else { return };
    let devices = tilewise_vulkan::devices().unwrap();
    assert!(devices.is_sorted_by_key(|info| info.class()));
    assert!(matches!(
        Device::open(devices.len()),
        Err(Error::NoSuchDevice { .. })
    ));
}

#[test]
fn a_logical_device_is_reused_but_never_shared() {
    let Some(shared) = device() else { return };
    let logical = || own_device(|_| ()).unwrap().queue().device().clone();
    let opened: Vec<_> = (0..100).map(|_| logical()).collect();
    assert!(!opened.contains(shared.queue().device()));
    // Other tests may take or leave one at any time, but not at every turn.
    assert!(opened.windows(2).any(|pair| pair[0] == pair[1]));
}

#[test]
fn transfers_keep_every_element_staged_or_mapped_and_without_a_cache() {
    for (unified, cached) in [(false, true), (true, true), (false, false), (true, false)] {
        let Some(device) =
            own_device(|limits| (limits.unified_memory, limits.cached_memory) = (unified, cached))
        else {
            return;
        };
        for shape in [&[][..], &[0, 3], &[7, 9], &[2, 1_300_001], &[3, 700, 1001]] {
            let host = random::<f32>(shape, 1);
            assert_eq!(device.upload(&host).unwrap().to_host().unwrap(), host);
        }
        let host = random::<f32>([40, 30], 1);
        let mut tensor = device.upload(host.view().transposed()).unwrap();
        let (patch, mut expected) = (
            random::<f32>([5, 10], 2),
            Tensor::from_view(host.view().transposed()).unwrap(),
        );
        tensor
            .view_mut()
            .slice([3, 4], [5, 10])
            .unwrap()
            .write(&patch)
            .unwrap();
        expected
            .view_mut()
            .slice([3, 4], [5, 10])
            .unwrap()
            .copy_from(patch.view())
            .unwrap();
        assert_eq!(tensor.to_host().unwrap(), expected);
        assert!(tensor.write(&patch).is_err());

        let words: Vec<u32> = (0..2_500_000).collect();
        assert_eq!(
            DeviceBuffer::from_slice(&device, &words)
                .unwrap()
                .to_vec()
                .unwrap(),
            words
        );
    }
}

#[test]
fn calls_queue_and_only_reading_waits() {
    let Some(device) = own_device(|_| ()) else {
        return;
    };
    let (a, start) = (
        device.upload(&shift(20)).unwrap(),
        random::<f32>([20, 12], 1),
    );
    let (mut x, before) = (device.upload(&start).unwrap(), device.statistics());
    for _ in 0..1000 {
        // Each result's memory is handed out again while its last reader is still queued.
        let mut y = device.allocate([20, 12]).unwrap();
        multiply(&device, &mut y, &a, &x).unwrap();
        x = y;
    }
    let after = device.statistics();
    assert_eq!(
        (
            after.launches - before.launches,
            after.waits,
            after.pipelines
        ),
        (1000, before.waits, 1)
    );
    assert!(
        after.submissions < 50 && after.reserved_bytes < 8 << 10,
        "{after:?}"
    );
    assert_eq!(x.to_host().unwrap(), start);

    drop((a, x));
    device.trim().unwrap();
    assert_eq!(device.statistics().reserved_bytes, 0);
}

#[test]
fn a_sequence_is_replayed_on_new_values() {
    let Some(device) = device() else { return };
    let (mut x, start) = (
        device.zeros::<f32>([20, 12]).unwrap(),
        random::<f32>([20, 12], 1),
    );
    let sequence = device.record(|| {
        let (a, mut y) = (device.upload(&shift(20))?, device.allocate([20, 12])?);
        multiply(device, &mut y, &a, &x)?;
        multiply(device, &mut x, &a, &y)?;
        device.scale(&mut x, 2.0)
    });
    let sequence = sequence.unwrap();
    x.write(&start).unwrap();
    let _reuses_freed_memory = [
        poisoned::<f32>(device, [20, 20]),
        poisoned(device, [20, 12]),
    ];
    (0..7).for_each(|_| sequence.replay().unwrap());
    sequence.time(3).unwrap();
    assert!(
        x.to_host()
            .unwrap()
            .view()
            .iter()
            .eq(start.view().iter().map(|value| 1024.0 * value))
    );

    assert!(matches!(
        device.record(|| x.to_host().map(drop)),
        Err(Error::Recording { .. })
    ));
    assert!(x.to_host().is_ok());
}

#[test]
fn threads_share_a_device() {
    let Some(device) = device() else { return };
    let a = &device.upload(&shift(20)).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..6 {
            scope.spawn(move || {
                let start = random::<f32>([20, 12], seed);
                for _ in 0..5 {
                    let mut x = device.upload(&start).unwrap();
                    for _ in 0..20 {
                        let mut y = device.allocate([20, 12]).unwrap();
                        multiply(device, &mut y, a, &x).unwrap();
                        x = y;
                    }
                    assert_eq!(x.to_host().unwrap(), start);
                }
            });
        }
    });
}

#[test]
fn tensors_of_another_device_are_refused() {
    let (Some(device), Some(other)) = (device(), own_device(|_| ())) else {
        return;
    };
    let (mut own, foreign) = (
        device.zeros::<f32>([4, 4]).unwrap(),
        other.zeros::<f32>([4, 4]).unwrap(),
    );
    assert!(matches!(
        multiply(device, &mut own, &foreign, &foreign),
        Err(Error::WrongDevice)
    ));
    assert!(matches!(
        device.copy(&mut own, &foreign),
        Err(Error::WrongDevice)
    ));
}

#[test]
fn missing_features_and_few_workgroups_are_respected() {
    let Some(device) = own_device(|limits| {
        (limits.workgroups, limits.f64, limits.matrix_cores) = (3, false, false);
    }) else {
        return;
    };
    let (a, b) = (random::<f16>([300, 20], 1), random::<f16>([20, 200], 2));
    let (mut c, options) = (
        poisoned::<f32>(&device, [300, 200]),
        GemmOptions::new().with_precision(Precision::Half),
    );
    let plan = device
        .gemm(
            &mut c,
            &device.upload(&a).unwrap(),
            &device.upload(&b).unwrap(),
            &DeviceEpilogue::new(),
            options,
        )
        .unwrap();
    assert_eq!(
        plan.reason(),
        "the device has no matrix cores for this type"
    );
    assert_close(
        c.to_host().unwrap().view(),
        &product(a.view(), b.view()),
        "in many dispatches",
    );

    assert!(!device.supports(DType::F64));
    assert!(matches!(
        device.fill(&mut device.zeros([2]).unwrap(), 1.0f64),
        Err(Error::UnsupportedType { .. })
    ));
}

#[test]
fn running_out_of_memory_is_an_error_that_passes() {
    let Some(device) = own_device(|limits| limits.memory = 1 << 20) else {
        return;
    };
    let most = device.zeros::<f32>([200_000]).unwrap();
    assert!(matches!(
        device.zeros::<f32>([100_000]),
        Err(Error::OutOfMemory { .. })
    ));
    assert!(device.allocate::<f64>([usize::MAX / 4]).is_err());
    drop(most);
    assert_eq!(
        device.zeros::<f32>([100_000]).unwrap().to_host().unwrap(),
        Tensor::zeros([100_000]).unwrap()
    );
}

#[test]
fn a_host_product_larger_than_the_device_streams_through_it() {
    let Some(device) = own_device(|limits| limits.memory = 128 << 10) else {
        return;
    };
    for [batch, m, n, k] in [[1, 300, 260, 90], [3, 40, 36, 2000]] {
        let (a, b, bias) = (
            random::<f32>([batch, m, k], 1),
            random::<f32>([n, k], 2),
            random::<f32>([n], 3),
        );
        let (b, old) = (b.view().transposed(), random::<f32>([batch, m, n], 4));
        let epilogue = Epilogue::new()
            .with_beta(2.0)
            .with_bias(Channels::PerColumn(bias.as_slice()))
            .with_activation(Activation::Relu);
        let mut c = old.clone();
        device
            .gemm_host(&mut c, &a, b, &epilogue, GemmOptions::new())
            .unwrap();

        let finish = |(index, sum): (usize, Sum)| {
            let sum = sum
                .plus(2.0 * f64::from(old.as_slice()[index]))
                .plus(bias.as_slice()[index % n].into());
            Sum {
                value: sum.value.max(0.0),
                ..sum
            }
        };
        let sums = product(a.view(), b.broadcast([batch, k, n]).unwrap());
        assert_close(
            c.view(),
            &sums.into_iter().enumerate().map(finish).collect::<Vec<_>>(),
            "in blocks",
        );
    }
}

/// Vulkan promises 128 MiB for a binding, and offsets in shaders end at 4 GiB.
#[test]
fn operands_may_be_larger_than_a_binding() {
    let Some(device) = own_device(|_| ()) else {
        return;
    };
    let roomy = device.limits().allocation > 20 << 30
        && device.info().class() == tilewise_vulkan::DeviceClass::Discrete;
    let (rows, columns) = if roomy {
        (50_000, 50_000)
    } else {
        (9000, 4000)
    };
    let Ok(mut a) = device.zeros::<f32>([rows, columns]) else {
        return skip("the device has too little memory");
    };
    let (corner, x) = (random::<f32>([20, 16], 1), random::<f32>([16, 12], 2));
    a.view_mut()
        .slice([rows - 20, columns - 16], [20, 16])
        .unwrap()
        .write(&corner)
        .unwrap();
    for width in [1, 12] {
        let x = x.view().slice([0, 0], [16, width]).unwrap();
        let (mut b, mut c) = (
            device.zeros::<f32>([columns, width]).unwrap(),
            poisoned(&device, [rows, width]),
        );
        b.view_mut()
            .slice([columns - 16, 0], [16, width])
            .unwrap()
            .write(x)
            .unwrap();
        multiply(&device, &mut c, &a, &b).unwrap();
        let mut expected = vec![Sum::default(); (rows - 20) * width];
        expected.extend(product(corner.view(), x));
        assert_close(c.to_host().unwrap().view(), &expected, "the far corner");
    }
}
