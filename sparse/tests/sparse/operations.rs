//! The operations other than products.

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_core::c64;
use tilewise_sparse::{Csr, SparseError, SparseTensor, generate, ops};

use crate::model::{Case, Model, SERIAL, Values, threads, times};

fn column(values: &[f64]) -> Model {
    Model::from_fn(values.len(), 1, |row, _| Some(values[row].into()))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn operations_match_the_model(case in Case::any()) {
        let (rng, [rows, cols, _]) = (&mut Rng::with_seed(case.seed), case.size);
        let (other, small) = (case.sparse(rows, cols, rng), Model::sparse(2, 3, 0, case.values, rng));
        let b = other.csr();
        for a in case.sparse(rows, cols, rng).formats::<f64, u32>(rng) {
            let (model, format) = (Model::of(&a), a.format());
            let scaled = |model: &Model, factor: f64| model.map(|_, _, value| Some(times(factor.into(), value)));
            let (left, right) = (scaled(&model, 2.0), scaled(&other, -1.0));
            left.assert_matches(&ops::scale(2.0, &a, SERIAL).unwrap(), format);
            Model::from_fn(rows, cols, |row, col| left.get(row, col).into_iter().chain(right.get(row, col)).reduce(|a, b| a + b))
                .assert_matches(&ops::add_scaled(2.0, &a, -1.0, &b, SERIAL).unwrap(), format);
            model.map(|row, col, value| Some(times(value, other.get(row, col)?)))
                .assert_matches(&ops::mul(&a, &b, SERIAL).unwrap(), format);
            model.transposed().assert_matches(&ops::transpose(&a, SERIAL).unwrap(), format);
            model.map(|_, _, value| (value.is_nan() || value.re.abs() > 1.0).then_some(value))
                .assert_matches(&ops::prune(&a, 1.0, SERIAL).unwrap(), format);
            Model::from_fn(rows / 2, cols, |row, col| model.get(rows / 3 + row, col))
                .assert_matches(&ops::slice_rows(&a, rows / 3..rows / 3 + rows / 2).unwrap(), format);
            Model::from_fn(2 * rows, 3 * cols, |row, col| Some(times(model.get(row / 2, col / 3)?, small.get(row % 2, col % 3)?)))
                .assert_matches(&ops::kron(&a, &small.csr(), SERIAL).unwrap(), format);

            let sums = |model: &Model| model.times(&Model::from_fn(model.cols, 1, |_, _| Some(c64::ONE))).filled();
            column(&ops::row_sums(&a, SERIAL).unwrap()).assert_is(&sums(&model), format);
            column(&ops::column_sums(&a, SERIAL).unwrap()).assert_is(&sums(&model.transposed()), format);
            let diagonal = Model::from_fn(rows.min(cols), 1, |row, _| model.get(row, row)).filled();
            column(&ops::diagonal(&a, SERIAL).unwrap()).assert_is(&diagonal, format);
        }
    }
}

#[test]
fn threads_change_no_result() {
    let [a, b]: [Csr<f64>; 2] = [1, 2].map(|seed| generate::pruned((700, 900), 0.8, seed).unwrap());
    let [x, y]: [Csr<f64>; 2] =
        [3, 4].map(|seed| generate::pruned((1, 50_001), 0.8, seed).unwrap());
    let small = Model::sparse(2, 2, 1, Values::Finite, &mut Rng::with_seed(1)).csr();
    let [serial, threaded] = [SERIAL, threads()].map(|on| {
        let matrices = [
            ops::add(&a, &b, on),
            ops::mul(&a, &b, on),
            ops::add(&x, &y, on),
            ops::mul(&x, &y, on),
            ops::scale(3.0, &a, on),
            ops::transpose(&a, on),
            ops::prune(&a, 0.5, on),
            ops::kron(&a, &small, on),
        ];
        let vectors = [
            ops::row_sums(&a, on),
            ops::column_sums(&a, on),
            ops::diagonal(&a, on),
        ];
        (matrices.map(Result::unwrap), vectors.map(Result::unwrap))
    });
    assert!(serial == threaded);
}

#[test]
fn diags_places_each_diagonal() {
    let a: Csr<f64> = ops::diags((3, 4), &[(2, &[5.0, 6.0]), (-1, &[7.0])]).unwrap();
    assert!(
        a.entries()
            .eq([(0, 2, 5.0), (1, 0, 7.0), (1, 3, 6.0), (2, 1, 7.0)])
    );
}

#[test]
fn a_result_too_large_for_its_index_type_is_refused() {
    let full: Csr<f64, u16> = generate::pruned((20, 20), 0.0, 1).unwrap();
    let expected = SparseError::IndexOverflow {
        what: "entry count",
        value: 160_000,
        bits: 16,
    };
    assert_eq!(ops::kron(&full, &full, SERIAL), Err(expected));
}
