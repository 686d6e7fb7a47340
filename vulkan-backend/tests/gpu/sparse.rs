//! Every sparse kernel, forced, on generated, hard and real matrices.

use tilewise_core::{Activation, Element, Scalar, Tensor};
use tilewise_sparse::{Csr, KernelDispatcher, SparseTensor, SparseView, generate};
use tilewise_vulkan::{
    Coefficient, Device, DeviceEpilogue, DevicePlanner, DeviceSparseOptions, Error,
};

use crate::sparse_checks::{
    check_sddmm, check_spgemm, check_spmm, forcing, from_rows, reference, transposed,
};
use crate::support::{Sum, assert_close, device, device_with, own_device, random};

fn check_all<T: Scalar>(device: &Device, a: &Csr<T>) {
    check_spmm(device, a, &random([a.shape().1], 1));
    check_spmm(device, a, &random([a.shape().1, 10], 1));
    check_sddmm(device, a, 10);
}

#[test]
fn every_kernel_takes_the_matrices_that_it_is_for() {
    let Some(device) = device() else { return };
    for a in [
        generate::stencil::<f32, u32>(7, 1).unwrap(),
        generate::fem(4, 1).unwrap(),
        generate::pruned((70, 90), 0.5, 1).unwrap(),
    ] {
        assert_eq!(
            check_spmm(device, &a, &random([a.shape().1], 1)),
            KernelDispatcher::DEVICE_SPMM_KERNELS
        );
        for columns in [3, 16, 70] {
            let ran = check_spmm(device, &a, &random([a.shape().1, columns], 1));
            assert!(
                ran.contains(&"dense") && (ran.contains(&"block") || a.shape() == (70, 90)),
                "{ran:?}"
            );
        }
        [0, 3, 70]
            .into_iter()
            .for_each(|k| check_sddmm(device, &a, k));
        check_spgemm(device, &a, &transposed(&a));
    }
}

#[test]
fn skewed_and_wide_matrices_are_right() {
    let Some(device) = device() else { return };
    let graph = generate::rmat::<f32, u32>(11, 8, 1).unwrap();
    check_all(device, &graph);
    check_spgemm(device, &graph, &graph);

    // Rows for every hash table and for many windows, and columns too far apart for 16 bits.
    let wide = from_rows::<f32, _>((60, 3_000_000), |row| {
        (0..30).map(move |entry| entry * 99_991 + row % 45 * 7)
    });
    check_spmm(device, &wide, &random([3_000_000], 1));
    check_spgemm(device, &from_rows((61, 60), |row| 0..row), &wide);

    // A long row of A, and rows that need a few windows but are not cut.
    let b = from_rows::<f32, _>((1500, 400_000), |row| [row, 266 * row + 1]);
    check_spgemm(device, &from_rows((2, 1500), |row| 1000 * row..1500), &b);
}

#[test]
fn a_large_product_merges_rows_that_a_small_one_would_share_out() {
    let Some(device) = device() else { return };
    // A million entries, in rows for each number of ways.
    let a = from_rows::<f32, _>((72_000, 100), |row| row % 50..row % 50 + (4 << (row % 4)));
    let b = from_rows((100, 8), |row| [row % 8]);
    let [left, right] = [&a, &b].map(|host| device.upload_sparse(host).unwrap());
    let plan =
        KernelDispatcher::plan_device_spgemm(&left, &right, DeviceSparseOptions::new()).unwrap();
    assert!(plan.to_string().contains("72000 rows merged"), "{plan}");
    check_spgemm(device, &a, &b);
}

#[test]
fn teams_share_a_long_row_of_a() {
    let Some(device) = device() else { return };
    let a = from_rows::<f32, _>((5, 900), |row| 0..[128, 129, 333, 900, 0][row]);
    // Results of one short chunk, and of several.
    for width in [20, 1300] {
        check_spgemm(
            device,
            &a,
            &from_rows((900, width), |row| (row % 7..width).step_by(row % 40 + 9)),
        );
    }
}

#[test]
fn spgemm_kernels_agree_on_the_sign_of_a_zero() {
    let Some(device) = device() else { return };
    let mut a = from_rows::<f32, _>((6, 6), |row| row..6.min(row + 2));
    for (entry, value) in a.values_mut().iter_mut().enumerate() {
        *value = [0.0, -1.0, 2.0][entry % 3];
    }
    check_spgemm(device, &a, &transposed(&a));
}

#[test]
fn products_work_in_f64() {
    let Some(device) = device_with("f64", |limits| limits.f64) else {
        return;
    };
    for a in [
        generate::fem::<f64, u32>(3, 1).unwrap(),
        generate::rmat(11, 6, 1).unwrap(),
    ] {
        check_all(device, &a);
        check_spgemm(device, &a, &a);
    }
}

#[test]
fn matrices_with_no_entries_or_mostly_empty_rows_are_right() {
    let Some(device) = device() else { return };
    let nothing =
        [(0, 0), (0, 5), (5, 0), (40, 30)].map(|shape| from_rows::<f32, _>(shape, |_| 0..0));
    for a in nothing.into_iter().chain([from_rows((5000, 40), |row| {
        if row % 997 == 3 { 5..30 } else { 0..0 }
    })]) {
        check_all(device, &a);
        check_spgemm(device, &a, &transposed(&a));
        check_spmm(device, &a, &random([a.shape().1, 0], 1));
    }
}

#[test]
fn one_row_may_have_a_million_entries() {
    let Some(device) = device() else { return };
    let a = from_rows::<f32, _>(
        (3, 1_000_000),
        |row| if row == 1 { 0..1_000_000 } else { 5..7 },
    );
    check_spmm(device, &a, &random([1_000_000], 1));
    check_spmm(device, &a, &random([1_000_000, 2], 1));
    check_sddmm(device, &a, 2);
    check_spgemm(device, &a, &transposed(&a));
    check_spgemm(device, &from_rows((2, 3), |row| row..2), &a);
}

#[test]
fn a_sampled_product_may_be_millions_deep() {
    let Some(device) = device() else { return };
    let k = 2_500_001;
    let ones = device
        .upload(&Tensor::filled([1, k], 1.0f32).unwrap())
        .unwrap();
    // Too sparse for the dense kernel.
    let mut c = device.upload_sparse(&from_rows((1, 6), |_| [4])).unwrap();
    device.fill(c.values_mut(), 8.0).unwrap();
    let b = ones.view().transposed().broadcast([k, 6]).unwrap();
    device.sddmm(&mut c, &ones, b, 2.0, 0.5).unwrap();
    assert_eq!(c.to_host().unwrap().values(), [2.0 * k as f32 + 4.0]);
}

#[test]
fn there_may_be_more_rows_than_workgroups() {
    let Some(device) = own_device(|limits| limits.workgroups = 5) else {
        return;
    };
    let a = generate::stencil::<f32, u32>(13, 1).unwrap();
    check_all(&device, &a);
    check_spgemm(&device, &a, &a);
}

#[test]
fn an_absent_entry_contributes_nothing_against_an_infinity() {
    let Some(device) = device() else { return };
    let mut a = generate::stencil::<f32, u32>(6, 1).unwrap();
    // A stored zero, and a stored NaN with the bits that mark padding.
    (a.values_mut()[0], a.values_mut()[500]) = (0.0, f32::from_bits(0x7ffd_cba9));
    for shape in [&[216][..], &[216, 10]] {
        let mut b = random::<f32>(shape, 1);
        let (values, n) = (b.as_mut_slice(), shape.len() * 9 - 8);
        (values[0], values[36 * n], values[215 * n]) = (f32::INFINITY, f32::NAN, f32::NEG_INFINITY);
        assert!(check_spmm(device, &a, &b).contains(&"dense"));
    }
}

#[test]
fn plans_take_views_an_epilogue_and_new_values() {
    let Some(device) = device() else { return };
    let mut a = from_rows::<f32, _>(
        (24, 700),
        |row| if row == 5 { 0..700 } else { row..row + 9 },
    );
    let matrix = device.upload_sparse(&a.to_coo().unwrap()).unwrap();
    a.values_mut().reverse();
    let values = device
        .upload(&Tensor::from_vec(a.values().to_vec(), [a.nnz()]).unwrap())
        .unwrap();
    for (n, kernel) in [
        (1, "rows"),
        (1, "segmented"),
        (1, "ell"),
        (1, "dense"),
        (6, "binned"),
        (6, "dense"),
    ] {
        let mut plan = KernelDispatcher::plan_device_spmm(&matrix, n, forcing(kernel)).unwrap();
        plan.set_values(&values).unwrap();
        let (b, old, bias) = (
            random::<f32>([n, 1400], 1),
            random::<f32>([n, 24], 2),
            random::<f32>([24, 1], 3),
        );
        let (dense, mut c, device_bias) = (
            device.upload(&b).unwrap(),
            device.upload(&old).unwrap(),
            device.upload(&bias).unwrap(),
        );
        let epilogue = DeviceEpilogue::new()
            .with_alpha(2.0)
            .with_beta(3.0)
            .with_bias(&device_bias)
            .with_activation(Activation::Relu);
        plan.run(
            c.view_mut().transposed(),
            dense.view().transposed().stepped(0, -2).unwrap(),
            &epilogue,
        )
        .unwrap();

        let finish = |(index, sum): (usize, Sum)| {
            let sum = sum
                .times(2.0)
                .plus(3.0 * old.as_slice()[index % n * 24 + index / n].to_f64())
                .plus(bias.as_slice()[index / n].into());
            Sum {
                value: sum.value.max(0.0),
                ..sum
            }
        };
        let sums = reference(&a, b.view().transposed().stepped(0, -2).unwrap());
        let expected: Vec<_> = sums.into_iter().enumerate().map(finish).collect();
        assert_close(
            c.to_host().unwrap().view().transposed(),
            &expected,
            &plan.to_string(),
        );
    }
}

#[test]
fn a_matrix_is_transposed_scaled_and_has_diagonals() {
    let Some(device) = device() else { return };
    let a = generate::pruned::<f32, u32>((30, 45), 0.6, 1).unwrap();
    let mut matrix = device.upload_sparse(&a).unwrap();
    assert_eq!(
        matrix.transposed().unwrap().to_host().unwrap(),
        transposed(&a)
    );
    // A matrix in CSC is turned over on the device, and at once even within a recording.
    let mut by_columns = None;
    let recorded = device.record(|| {
        device
            .upload_sparse(&a.to_csc()?)
            .map(|a| by_columns = Some(a))
    });
    assert_eq!(
        recorded
            .and_then(|_| by_columns.unwrap().to_host())
            .unwrap(),
        a
    );

    device.scale(matrix.values_mut(), 4.0).unwrap();
    for offset in [0, 20, -7, 45, -1000isize] {
        let on_diagonal = (0..30usize).filter_map(|row| {
            Some((
                row,
                row.checked_add_signed(offset)
                    .filter(|&column| column < 45)?,
            ))
        });
        let expected: Vec<_> = on_diagonal
            .map(|(row, column)| 4.0 * a.get(row, column).unwrap_or(0.0))
            .collect();
        assert_eq!(
            matrix
                .diagonal(offset)
                .unwrap()
                .to_host()
                .unwrap()
                .as_slice(),
            expected
        );
    }
}

#[test]
fn a_symbolic_plan_is_reused_and_keeps_to_its_patterns() {
    let Some(device) = device() else { return };
    let host = generate::stencil::<f32, u32>(5, 1).unwrap();
    let (a, stranger) = (
        device.upload_sparse(&host).unwrap(),
        device.upload_sparse(&host).unwrap(),
    );
    let plan = KernelDispatcher::plan_device_spgemm(&a, &a, DeviceSparseOptions::new()).unwrap();
    let (mut c, mut doubled) = (plan.run(&a, &a).unwrap(), a.try_clone().unwrap());
    let once = c.to_host().unwrap();
    device.scale(doubled.values_mut(), 2.0).unwrap();
    // Recording shows that the run reads nothing back.
    device
        .record(|| plan.run_into(&mut c, &doubled, &a, 3.0, -2.0))
        .unwrap()
        .replay()
        .unwrap();
    let close = |(found, once): (&f32, &f32)| (found - 4.0 * once).abs() <= 1e-5 * once.abs();
    assert!(
        c.to_host()
            .unwrap()
            .values()
            .iter()
            .zip(once.values())
            .all(close)
    );

    assert!(matches!(plan.run(&a, &stranger), Err(Error::WrongPattern)));
    assert_eq!(device.spgemm(&c, &a).unwrap().shape(), (125, 125));
}

#[test]
fn wrong_operands_are_errors() {
    let Some(device) = device() else { return };
    let mut a = device
        .upload_sparse(&from_rows::<f32, _>((4, 6), |row| row..6))
        .unwrap();
    let (zeros, plain) = (
        |shape: &[usize]| device.zeros::<f32>(shape).unwrap(),
        DeviceEpilogue::new(),
    );
    let plan = KernelDispatcher::plan_device_spmm(&a, 2, DeviceSparseOptions::new()).unwrap();
    let messages = [
        device
            .spmm(&mut zeros(&[4]), &a, &zeros(&[5]), &plain)
            .unwrap_err(),
        device
            .spmm(&mut zeros(&[4, 3]), &a, &zeros(&[6, 2]), &plain)
            .unwrap_err(),
        plan.run(&mut zeros(&[4, 3]), &zeros(&[6, 3]), &plain)
            .unwrap_err(),
        device.spgemm(&a, &a).unwrap_err(),
        device
            .sddmm(&mut a, &zeros(&[4, 2]), &zeros(&[2, 7]), 1.0, 0.0)
            .unwrap_err(),
        KernelDispatcher::plan_device_spmm(&a, 2, forcing("ell")).unwrap_err(),
    ];
    insta::assert_snapshot!(messages.map(|error| error.to_string()).join("\n"), @r"
    cannot multiply shape 4×6 by shape 5
    expected shape 4×2, found 4×3
    expected shape 6×2, found 6×3
    cannot multiply shape 4×6 by shape 4×6
    expected shape 4×7, found 4×6
    the ell kernel cannot run: it takes one dense column
    ");
    assert!(
        KernelDispatcher::plan_device_spmv(&a, forcing("quickest"))
            .unwrap_err()
            .to_string()
            .contains("binned")
    );
}

#[test]
fn a_matrix_that_misreports_its_shape_is_not_believed() {
    struct Boastful(Csr<f32>);
    impl SparseTensor<f32> for Boastful {
        fn as_sparse(&self) -> SparseView<'_, f32, u32> {
            self.0.as_sparse()
        }
        fn shape(&self) -> (usize, usize) {
            (1000, 1)
        }
    }
    let Some(device) = device() else { return };
    let a = Boastful(from_rows((4, 6), |row| row..6));
    assert_eq!(device.upload_sparse(&a).unwrap().shape(), (4, 6));
}

#[test]
fn conjugate_gradients_never_leave_the_device() {
    let Some(device) = device() else { return };
    let mut host = from_rows::<f32, _>((500, 500), |row| row.max(1) - 1..(row + 2).min(500));
    host.values_mut()
        .iter_mut()
        .enumerate()
        .for_each(|(entry, value)| *value = if entry % 3 == 0 { 3.0 } else { -1.0 });
    let a = KernelDispatcher::plan_device_spmv(
        &device.upload_sparse(&host).unwrap(),
        DeviceSparseOptions::new(),
    )
    .unwrap();
    let b = random::<f32>([500], 1);
    let [mut r, mut p] = [(); 2].map(|()| device.upload(&b).unwrap());
    let [mut x, mut ap] = [(); 2].map(|()| device.zeros::<f32>([500]).unwrap());
    let [mut rr, mut next_rr, mut pap] = [(); 3].map(|()| device.zeros::<f32>([]).unwrap());
    device.dot(&mut rr, &r, &r).unwrap();
    let step = device.record(|| {
        a.run(&mut ap, &p, &DeviceEpilogue::new())?;
        device.dot(&mut pap, &p, &ap)?;
        device.axpy(&mut x, Coefficient::ratio(&rr, &pap), &p)?;
        device.axpy(&mut r, -Coefficient::ratio(&rr, &pap), &ap)?;
        device.dot(&mut next_rr, &r, &r)?;
        device.axpby(&mut p, 1.0, &r, Coefficient::ratio(&next_rr, &rr))?;
        device.copy(&mut rr, &next_rr)
    });
    let step = step.unwrap();
    (0..20).for_each(|_| step.replay().unwrap());
    let product = reference(&host, x.to_host().unwrap().view());
    assert!(
        product
            .iter()
            .zip(b.as_slice())
            .all(|(found, &b)| (found.value - f64::from(b)).abs() < 1e-5)
    );
}
