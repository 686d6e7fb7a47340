//! Faults that other libraries have had, through the front door.

use tilewise::{Coo, Csr, MatmulOptions, Operand, SparseTensor, Tensor, sparse};

use crate::support::{cpu, every_device};

fn filled(shape: [usize; 2], value: f32) -> Tensor<f32> {
    Tensor::filled(shape, value).unwrap()
}

fn product(a: &dyn Operand, b: &dyn Operand) -> Tensor<f32> {
    cpu().matmul(a, b).unwrap().into_tensor().unwrap()
}

#[test]
fn the_old_output_counts_only_if_beta_does() {
    for ([m, k, n], old, beta, expected) in [
        ([17, 3, 19], f32::NAN, 0.0, 3.0),
        ([2, 0, 3], f32::NAN, 0.0, 0.0),
        ([2, 0, 3], 4.0, 0.5, 2.0),
    ] {
        let (a, b) = (filled([m, k], 1.0), filled([k, n], 1.0));
        let [sparse_a, sparse_b]: [Csr<f32>; 2] =
            [&a, &b].map(|x| Csr::from_dense(x.matrix().unwrap()).unwrap());
        for [a, b] in [[&a as &dyn Operand, &b], [&sparse_a, &b], [&a, &sparse_b]] {
            let mut c = filled([m, n], old);
            cpu()
                .matmul_into(&mut c, a, b, MatmulOptions::new().with_beta(beta))
                .unwrap();
            assert_eq!(c, filled([m, n], expected), "{a:?} times {b:?}");
        }
    }
}

#[test]
fn a_sparse_product_is_sorted_keeps_nan_and_checks_its_shapes() {
    let coo =
        |shape, triplets: &[_]| Coo::<f64>::from_triplets(shape, triplets.iter().copied()).unwrap();
    let product = |a: Coo<f64>, b: Coo<f64>| {
        Ok::<_, tilewise::Error>(cpu().matmul(&a, &b)?.into_csr::<f64>()?)
    };

    let b = coo((2, 4), &[(0, 3, 5.0), (1, 0, 7.0), (1, 2, 11.0)]);
    let c = product(coo((1, 2), &[(0, 0, 2.0), (0, 1, 3.0)]), b).unwrap();
    assert!(c.entries().eq([(0, 0, 21.0), (0, 2, 33.0), (0, 3, 10.0)]));

    let c = product(
        coo((1, 1), &[(0, 0, f64::NAN)]),
        coo((1, 1), &[(0, 0, 1.0)]),
    )
    .unwrap();
    assert!(c.get(0, 0).unwrap().is_nan());

    let refusal = product(coo((2, 3), &[]), coo((5, 2), &[])).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "cannot multiply shape 2×3 by shape 5×2"
    );
}

#[test]
fn very_long_operands_are_doubled_to_the_last_element() {
    let long = Tensor::from_fn([1, (1 << 24) + 1], |[_, j]| (j % 1001) as f32).unwrap();
    let doubles = |c: Tensor<f32>| {
        c.as_slice()
            .iter()
            .map(|value| value / 2.0)
            .eq(long.as_slice()[..c.len()].iter().copied())
            .then_some(c.len())
    };
    let two = filled([1, 1], 2.0);
    assert_eq!(doubles(product(&two, &long)), Some(long.len()));
    assert_eq!(
        doubles(product(&long.view().transposed(), &two)),
        Some(long.len())
    );

    let diagonal: Csr<f32> = sparse::ops::diags((70_000, 70_000), &[(0, &[2.0])]).unwrap();
    let x = long.view().slice([0, 0], [1, 70_000]).unwrap().transposed();
    assert_eq!(doubles(product(&diagonal, &x)), Some(70_000));
}

#[test]
fn a_sum_goes_on_past_the_last_integer_that_f32_counts_to() {
    const TERMS: usize = 20_000_000;
    let (ones, tenths) = (filled([1, TERMS], 1.0), filled([TERMS, 2], 0.1));
    let row: Csr<f32> = Csr::from_dense(ones.matrix().unwrap()).unwrap();
    for context in every_device() {
        let tenths = context.upload(&tenths).unwrap();
        let (across, down) = (tenths.view().transposed(), ones.view().transposed());
        let sums = [
            context.matmul(&ones, &tenths),
            context.matmul(&across, &down),
            context.matmul(&row, &tenths),
            context.sum_along(&tenths, 0),
        ];
        for (nth, sums) in sums.into_iter().enumerate() {
            let sums: Vec<f32> = context.to_vec(&sums.unwrap()).unwrap();
            let is_near = |sum: &f32| (sum / 2e6 - 1.0).abs() < 1e-4;
            assert!(
                sums.len() == 2 && sums.iter().all(is_near),
                "{nth}: {sums:?}"
            );
        }
    }
}

#[test]
fn sizes_that_fill_no_tile_keep_their_rows_and_columns() {
    let a = Tensor::from_fn([70, 33], |[i, _]| (i + 1) as f32).unwrap();
    let b = Tensor::from_fn([33, 50], |[_, j]| (j + 1) as f32).unwrap();
    let expected = Tensor::from_fn([70, 50], |[i, j]| (33 * (i + 1) * (j + 1)) as f32);
    assert_eq!(product(&a, &b), expected.unwrap());
}

#[test]
fn nothing_beyond_the_operands_is_read() {
    for k in [8, 24, 40, 48, 96] {
        let inside = |rows, columns| {
            let is_inside = |i, j| (1..=rows).contains(&i) && (1..=columns).contains(&j);
            Tensor::from_fn(
                [200, 200],
                |[i, j]| if is_inside(i, j) { 1.0 } else { f32::NAN },
            )
            .unwrap()
        };
        let (a, b) = (inside(64, k), inside(k, 64));
        let (a, b) = (
            a.view().slice([1, 1], [64, k]).unwrap(),
            b.view().slice([1, 1], [k, 64]).unwrap(),
        );
        for kernel in ["direct", "streamed", "half-packed", "packed"] {
            let c = cpu().matmul_with(&a, &b, MatmulOptions::new().with_kernel(kernel));
            assert_eq!(
                c.unwrap().into_tensor().unwrap(),
                filled([64, 64], k as f32),
                "{kernel}"
            );
        }
    }
}
