//! Dense products: each kernel at its edges, with every kind of view and epilogue.

use tilewise_core::{
    Activation, DType, Element, Layout, Mnk, Scalar, Tensor, Tiling, TilingLayout, bf16, f16,
};
use tilewise_vulkan::{
    Device, DeviceBuffer, DeviceEpilogue, Error, GemmKernel, GemmOptions, GemmPlan, Precision,
    TensorViewExpand, TensorViewExpandMut,
};

use crate::support::{
    Sum, assert_close, device, device_with, matrix_cores, own_device, poisoned, product, random,
    widened,
};

pub(crate) fn forcing(kernel: GemmKernel) -> GemmOptions {
    let precision = match kernel {
        GemmKernel::MatrixCores => Precision::Split,
        _ => Precision::Exact,
    };
    GemmOptions::new()
        .with_precision(precision)
        .with_kernel(kernel)
}

/// Multiplies random factors that are stored as `transposed` says, and checks the result.
fn check<T: Element>(
    device: &Device,
    [m, n, k]: [usize; 3],
    transposed: [bool; 2],
    options: GemmOptions,
) -> GemmPlan {
    let (a, b) = (random::<T>([m, k], 1), random::<T>([k, n], 2));
    let upload = |host: &Tensor<T>, flip| {
        device
            .upload(if flip {
                host.view().transposed()
            } else {
                host.view()
            })
            .unwrap()
    };
    let stored = [upload(&a, transposed[0]), upload(&b, transposed[1])];
    let [left, right] = [0, 1].map(|side| {
        if transposed[side] {
            stored[side].view().transposed()
        } else {
            stored[side].view()
        }
    });
    let mut c = poisoned::<T::Acc>(device, [m, n]);
    let plan = device
        .gemm(&mut c, left, right, &DeviceEpilogue::new(), options)
        .unwrap();
    let what = format!(
        "{} {m}×{n}×{k}, transposed {transposed:?}, by {plan}",
        T::DTYPE
    );
    assert_close(
        c.to_host().unwrap().view(),
        &product(a.view(), b.view()),
        &what,
    );
    plan
}

/// Sizes either side of the edges of the block that `kernel` takes for a large product.
fn check_edges<T: Element>(device: &Device, kernel: GemmKernel) {
    let tiling = check::<T>(device, [150, 140, 40], [false; 2], forcing(kernel)).tiling();
    let (Mnk { m, n, k }, options) = (
        tiling.elements_per_stage(),
        forcing(kernel).with_tiling(kernel, tiling),
    );
    for size in [
        [m - 1, n + 1, 3 * k],
        [m, n, 2 * k + 1],
        [m + 1, 2 * n - 1, 2 * k - 1],
        [9 * m + 2, 2 * n + 9, 9],
    ] {
        check::<T>(device, size, [false; 2], options);
    }
    for transposed in [[true, false], [false, true], [true, true]] {
        check::<T>(device, [m + 13, n + 10, 2 * k + 11], transposed, options);
    }
    assert!(
        check::<T>(
            device,
            [21, 18, 40 * k + 3],
            [false; 2],
            options.with_slices(11)
        )
        .slices()
            > 8
    );
    check::<T>(device, [1, 1, 1], [false; 2], options);
}

#[test]
fn the_tiled_kernel_is_right_at_its_edges() {
    let Some(device) = device() else { return };
    check_edges::<f32>(device, GemmKernel::Tiled);
}

#[test]
fn matrix_cores_are_right_at_their_edges() {
    let Some(device) = matrix_cores() else {
        return;
    };
    check_edges::<f16>(device, GemmKernel::MatrixCores);
    check_edges::<f32>(device, GemmKernel::MatrixCores);
    check::<bf16>(
        device,
        [70, 45, 100],
        [false; 2],
        forcing(GemmKernel::MatrixCores),
    );
}

/// Matrix cores with a stage in shared memory: 2 × 2 subgroups of 2 × 2 tiles, and 64 bytes of a line.
pub(crate) fn staged(device: &Device, factors: DType) -> GemmOptions {
    let tile = device.info().matrix_shape_for(factors).unwrap();
    let tiling = Tiling::new(tile)
        .with_tiles_per_partition(Mnk::new(2, 2, 64 / (tile.k * factors.size())))
        .with_partitions_per_stage([2, 2])
        .with_layout(TilingLayout::Strided { padding: 1 });
    forcing(GemmKernel::MatrixCores).with_tiling(GemmKernel::MatrixCores, tiling.finish().unwrap())
}

#[test]
fn matrix_cores_read_aligned_factors_as_they_are() {
    let Some(device) = own_device(|_| ()).filter(|_| matrix_cores().is_some()) else {
        return;
    };
    let options = staged(&device, DType::F16);
    let launches = |size, transposed, options| {
        let before = device.statistics().launches;
        check::<f16>(&device, size, transposed, options);
        device.statistics().launches - before
    };
    for size in [[72, 136, 8], [64, 64, 96], [3, 88, 104]] {
        assert_eq!(launches(size, [false; 2], options.with_slices(1)), 1);
    }
    assert_eq!(
        launches(
            [72, 40, 200],
            [true; 2],
            staged(&device, DType::F16).with_slices(3)
        ),
        2
    );
    // Rows that end within 16 bytes are packed first.
    assert_eq!(
        launches([67, 45, 99], [false; 2], options.with_slices(1)),
        3
    );
    check::<bf16>(&device, [72, 136, 72], [false; 2], options);
}

#[test]
fn matrix_vector_products_are_right() {
    let Some(device) = device() else { return };
    for size in [
        [300, 1, 517],
        [1, 300, 517],
        [70, 3, 2100],
        [8, 133, 65],
        [1, 1, 5000],
        [1030, 1, 3],
    ] {
        for transposed in [[false; 2], [true; 2]] {
            let plan = check::<f32>(device, size, transposed, GemmOptions::new());
            assert_eq!(plan.kernel(), GemmKernel::MatrixVector);
        }
    }
    check::<f32>(
        device,
        [40, 19, 5000],
        [false; 2],
        forcing(GemmKernel::MatrixVector).with_slices(3),
    );
}

#[test]
fn sixteen_bit_factors_are_summed_in_f32() {
    let Some(device) = device() else { return };
    for kernel in [GemmKernel::Tiled, GemmKernel::MatrixVector] {
        check::<f16>(device, [37, 21, 300], [false; 2], forcing(kernel));
        check::<bf16>(device, [7, 5, 3], [true, false], forcing(kernel));
    }
}

#[test]
fn f64_products_are_right() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    check::<f64>(device, [130, 67, 41], [false; 2], GemmOptions::new());
    check::<f64>(
        device,
        [33, 18, 700],
        [true; 2],
        GemmOptions::new().with_slices(3),
    );
    check::<f64>(device, [130, 2, 410], [false; 2], GemmOptions::new());
    check_epilogue::<f64, f64>(device, GemmOptions::new(), Activation::Gelu);
}

#[test]
fn a_callers_tiling_runs_or_is_refused() {
    let Some(device) = device() else { return };
    let tiling = |tiles: [usize; 2], lanes, buffers| {
        let tiling = Tiling::new(Mnk::new(4, 4, 1))
            .with_tiles_per_partition(Mnk::new(tiles[0], tiles[1], 8))
            .with_partitions_per_stage(lanes)
            .with_layout(TilingLayout::Strided { padding: 1 })
            .with_vector_size(4)
            .with_buffers(buffers);
        GemmOptions::new().with_tiling(GemmKernel::Tiled, tiling.finish().unwrap())
    };
    let plan = check::<f32>(
        device,
        [100, 150, 70],
        [false; 2],
        tiling([2, 2], [8, 16], 2),
    );
    assert_eq!(plan.tiling().elements_per_stage(), Mnk::new(64, 128, 8));
    assert_eq!(
        check::<f32>(device, [100, 150, 70], [false; 2], plan.into()),
        plan
    );
    check::<f32>(
        device,
        [100, 150, 70],
        [false; 2],
        tiling([3, 1], [12, 8], 1),
    );

    let (a, mut c) = (
        device.zeros::<f32>([64, 64]).unwrap(),
        poisoned::<f32>(device, [64, 64]),
    );
    // Two vectors at a time would store quads that overlap.
    let pairs = Tiling::new(Mnk::new(4, 2, 4)).finish().unwrap();
    let exact_cores = GemmOptions::new().with_kernel(GemmKernel::MatrixCores);
    for options in [
        tiling([1, 1], [256, 256], 1),
        tiling([1, 1], [3, 8], 1),
        tiling([1, 1], [4, 8], 3),
        tiling([1, 1], [1 << 20, 1 << 20], 1),
        GemmOptions::new().with_tiling(GemmKernel::MatrixVector, pairs),
        exact_cores,
    ] {
        let outcome = device.gemm(&mut c, &a, &a, &DeviceEpilogue::new(), options);
        assert!(
            matches!(outcome, Err(Error::UnsupportedKernel { .. })),
            "{outcome:?}"
        );
    }
    assert!(
        c.to_host()
            .unwrap()
            .as_slice()
            .iter()
            .all(|value| value.is_nan())
    );
}

#[test]
fn any_dimension_may_be_zero() {
    let Some(device) = device() else { return };
    for size in [[0, 20, 20], [20, 0, 20], [20, 20, 0], [0, 0, 0], [1, 1, 0]] {
        check::<f32>(device, size, [false; 2], GemmOptions::new());
    }
}

/// Each kernel that the device has, and one of them with k in slices.
pub(crate) fn each_way(device: &Device) -> Vec<GemmOptions> {
    let exists =
        |kernel: &&GemmKernel| **kernel != GemmKernel::MatrixCores || device.limits().matrix_cores;
    let mut ways: Vec<_> = GemmKernel::ALL
        .iter()
        .filter(exists)
        .map(|&kernel| forcing(kernel).with_slices(1))
        .collect();
    ways.push(ways[ways.len() - 1].with_slices(2));
    ways
}

fn check_epilogue<T: Element, O: Element<Acc = T::Acc>>(
    device: &Device,
    options: GemmOptions,
    activation: Activation,
) {
    let [m, n, k] = [35, 22, 1100];
    let (a, b, old) = (
        random::<T>([m, k], 1),
        random::<T>([k, n], 2),
        random::<O>([m, n], 3),
    );
    let bias = random::<T::Acc>(
        if activation == Activation::Relu {
            vec![m, 1]
        } else {
            vec![n]
        },
        4,
    );
    let (mut c, device_bias) = (device.upload(&old).unwrap(), device.upload(&bias).unwrap());
    let epilogue = DeviceEpilogue::new()
        .with_alpha(T::Acc::from_f64(0.25))
        .with_beta(T::Acc::from_f64(-1.5))
        .with_bias(&device_bias)
        .with_activation(activation);
    let plan = device
        .gemm(
            &mut c,
            &device.upload(&a).unwrap(),
            &device.upload(&b).unwrap(),
            &epilogue,
            options,
        )
        .unwrap();

    let terms = old
        .as_slice()
        .iter()
        .copied()
        .zip(widened(bias.view().broadcast([m, n]).unwrap()));
    let finish = |(sum, (old, bias)): (Sum, (O, f64))| {
        let sum = sum.times(0.25).plus(-1.5 * old.to_f64()).plus(bias);
        Sum {
            value: if activation == Activation::Relu {
                sum.value.relu()
            } else {
                sum.value.gelu()
            },
            ..sum
        }
    };
    let expected: Vec<_> = product(a.view(), b.view())
        .into_iter()
        .zip(terms)
        .map(finish)
        .collect();
    assert_close(
        c.to_host().unwrap().view(),
        &expected,
        &format!("{activation} by {plan}"),
    );
}

#[test]
fn every_kernel_applies_the_epilogue() {
    let Some(device) = device() else { return };
    for options in each_way(device) {
        check_epilogue::<f32, f32>(device, options, Activation::Gelu);
        check_epilogue::<f16, f16>(device, options, Activation::Relu);
    }
}

#[test]
fn every_kernel_takes_sliced_permuted_and_broadcast_views() {
    let Some(device) = device() else { return };
    let layout = |shape: &[usize]| Layout::packed(shape).unwrap();
    // Batch axes that cannot be merged, odd offsets, a backward k and a column-major output.
    let a_layout = layout(&[21, 3, 40, 2])
        .slice([2, 0, 1, 0], [18, 3, 37, 2])
        .unwrap()
        .permuted([3, 1, 0, 2])
        .unwrap();
    let b_layout = layout(&[3, 37, 30])
        .slice([0, 0, 3], [3, 37, 25])
        .unwrap()
        .stepped(1, -1)
        .unwrap();
    let c_layout = layout(&[2, 4, 27, 19])
        .slice([0, 1, 1, 1], [2, 3, 25, 18])
        .unwrap()
        .transposed();
    let [a, b, old] = [(a_layout, 1), (b_layout, 2), (c_layout, 3)]
        .map(|(layout, seed)| random::<f32>([layout.span() + 5], seed).into_vec());
    let host =
        |values, layout| tilewise_core::TensorView::<f32>::from_layout(values, layout).unwrap();
    let expected = product(
        host(&a, a_layout),
        host(&b, b_layout).broadcast([2, 3, 37, 25]).unwrap(),
    );

    for options in each_way(device) {
        let [a, b, mut c] =
            [&a, &b, &old].map(|values| DeviceBuffer::from_slice(device, values).unwrap());
        let (a, b) = (
            TensorViewExpand::from_layout(&a, a_layout).unwrap(),
            TensorViewExpand::from_layout(&b, b_layout).unwrap(),
        );
        let output = TensorViewExpandMut::from_layout(&mut c, c_layout).unwrap();
        let plan = device
            .gemm(output, a, b, &DeviceEpilogue::new(), options)
            .unwrap();

        let mut found = c.to_vec().unwrap();
        let result = tilewise_core::TensorView::from_layout(&found[..], c_layout).unwrap();
        assert_close(result, &expected, &plan.to_string());
        c_layout
            .offsets()
            .for_each(|offset| found[offset] = old[offset]);
        assert_eq!(found, old, "{plan} wrote outside its view");
    }
}

#[test]
fn batches_and_vectors_follow_numpy() {
    let Some(device) = device() else { return };
    let cases: [[&[usize]; 5]; 6] = [
        [
            &[5, 12, 20],
            &[20, 16],
            &[5, 12, 16],
            &[5, 12, 20],
            &[5, 20, 16],
        ],
        [
            &[12, 20],
            &[5, 20, 16],
            &[5, 12, 16],
            &[5, 12, 20],
            &[5, 20, 16],
        ],
        [
            &[2, 1, 12, 20],
            &[3, 20, 16],
            &[2, 3, 12, 16],
            &[2, 3, 12, 20],
            &[2, 3, 20, 16],
        ],
        [&[20], &[3, 20, 16], &[3, 16], &[3, 1, 20], &[3, 20, 16]],
        [&[3, 12, 20], &[20], &[3, 12], &[3, 12, 20], &[3, 20, 1]],
        [&[20], &[20], &[], &[1, 20], &[20, 1]],
    ];
    for [a_shape, b_shape, c_shape, a_full, b_full] in cases {
        let (a, b) = (random::<f32>(a_shape, 1), random::<f32>(b_shape, 2));
        let columns = if b_shape.len() == 1 {
            b.view().reshaped([20, 1]).unwrap()
        } else {
            b.view()
        };
        let expected = product(
            a.view().broadcast(a_full).unwrap(),
            columns.broadcast(b_full).unwrap(),
        );
        for options in each_way(device).into_iter().step_by(2) {
            let mut c = poisoned::<f32>(device, c_shape);
            device
                .gemm(
                    &mut c,
                    &device.upload(&a).unwrap(),
                    &device.upload(&b).unwrap(),
                    &DeviceEpilogue::new(),
                    options,
                )
                .unwrap();
            assert_close(
                c.to_host().unwrap().view(),
                &expected,
                &format!("{a_shape:?} by {b_shape:?}"),
            );
        }
    }
}

#[test]
fn wrong_operands_are_errors() {
    let Some(device) = device() else { return };
    let zeros = |shape: &[usize]| device.zeros::<f32>(shape).unwrap();
    let message = |c: &[usize], a: &[usize], b: &[usize]| {
        let outcome = device.gemm(
            &mut zeros(c),
            &zeros(a),
            &zeros(b),
            &DeviceEpilogue::new(),
            GemmOptions::new(),
        );
        outcome.unwrap_err().to_string()
    };
    assert_eq!(
        message(&[2, 5], &[2, 3], &[4, 5]),
        "cannot multiply shape 2×3 by shape 4×5"
    );
    assert_eq!(
        message(&[2], &[], &[2]),
        "cannot multiply shape scalar by shape 2"
    );
    assert_eq!(
        message(&[2, 2, 5], &[2, 2, 3], &[3, 3, 5]),
        "cannot multiply shape 2×2×3 by shape 3×3×5"
    );
    assert_eq!(
        message(&[2, 5], &[1, 3], &[3, 5]),
        "expected shape 1×5, found 2×5"
    );
    assert_eq!(
        message(&[2, 5], &[4, 2, 3], &[3, 5]),
        "expected shape 4×2×5, found 2×5"
    );

    let (words, mut sums) = (
        device.zeros::<i32>([2, 2]).unwrap(),
        device.zeros::<i32>([2, 2]).unwrap(),
    );
    let outcome = device.gemm(
        &mut sums,
        &words,
        &words,
        &DeviceEpilogue::new(),
        GemmOptions::new(),
    );
    assert!(matches!(outcome, Err(Error::UnsupportedType { .. })));
}
