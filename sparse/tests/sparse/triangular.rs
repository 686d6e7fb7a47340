//! Triangular solves and incomplete factorisations, against the dense model.

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_core::{MatrixView, MatrixViewMut, Scalar, c32, c64};
use tilewise_sparse::{
    Coo, Csr, KernelDispatcher, SparseError, SparseOptions, Triangle, generate, ic0, ilu0, ops,
};

use crate::model::{Case, Model, SERIAL, Values, threads};

/// The matrix that a solve with this triangle of `a` stands for.
fn triangle_of(a: &Model, triangle: Triangle) -> Model {
    Model::from_fn(a.rows, a.cols, |row, col| match row == col {
        true if triangle.has_unit_diagonal() => Some(c64::ONE),
        true => a.get(row, col),
        false => a
            .get(row, col)
            .filter(|_| (col < row) == triangle.is_lower()),
    })
}

/// The solution is of whole numbers and the pivots are powers of two, so every step is exact.
fn check<T: Scalar>(case: &Case, values: Values) {
    let (rng, [order, width, _]) = (&mut Rng::with_seed(case.seed), case.size);
    let (width, entries) = (
        width % 20,
        Model::sparse(order, order, case.pattern, values, rng),
    );
    let a = Model::from_fn(order, order, |row, col| match row == col {
        true => Some([-2.0, 1.0, 4.0][rng.usize(..3)].into()),
        false => entries.get(row, col),
    });
    let (x, formats) = (
        Model::dense(order, width, values, rng),
        a.formats::<T, u16>(rng),
    );
    for &triangle in Triangle::ALL {
        let b = triangle_of(&a, triangle).times(&x).elements::<T>();
        let b = MatrixView::row_major(&b[..], order, width).unwrap();
        for (matrix, kernel) in formats
            .iter()
            .zip(KernelDispatcher::TRIANGULAR_KERNELS.iter().cycle())
        {
            let options = SparseOptions::new().with_kernel(kernel);
            let plan = KernelDispatcher::plan_triangular(matrix, triangle, options).unwrap();
            let [mut by_rows, mut by_columns] =
                [(); 2].map(|()| vec![T::from_f64(f64::NAN); order * width]);
            let outputs = [
                MatrixViewMut::row_major(&mut by_rows[..], order, width),
                MatrixViewMut::column_major(&mut by_columns[..], order, width),
            ];
            for output in outputs {
                plan.run_many(output.unwrap(), b, threads()).unwrap();
            }
            assert_eq!(by_rows, x.elements::<T>(), "{triangle:?}, {plan}");
            assert_eq!(
                by_columns,
                x.transposed().elements::<T>(),
                "{triangle:?}, {plan}"
            );
        }
    }
}

proptest! {
    #[test]
    fn every_triangle_format_and_kernel_gives_the_models_solution(case in Case::any()) {
        check::<f64>(&case, Values::Finite);
    }
}

#[test]
fn so_do_single_and_complex_values() {
    for case in Case::fixed(Values::Finite) {
        check::<f32>(&case, Values::Finite);
        check::<c32>(&case, Values::Complex);
    }
}

/// `a` with a diagonal that outweighs each row and column.
fn dominant(a: &Csr<f64>) -> Csr<f64> {
    let magnitudes = a.map(f64::abs).unwrap();
    let rows = ops::row_sums(&magnitudes, SERIAL).unwrap();
    let columns = ops::column_sums(&magnitudes, SERIAL).unwrap();
    let diagonal: Vec<_> = rows.iter().zip(columns).map(|(x, y)| 1.0 + x + y).collect();
    ops::add(
        a,
        &ops::diags(a.shape(), &[(0, &diagonal)]).unwrap(),
        SERIAL,
    )
    .unwrap()
}

#[test]
fn kernels_and_threads_give_the_same_bits() {
    for a in [generate::stencil(48, 1), generate::rmat(15, 8, 1)] {
        let a = dominant(&a.unwrap());
        let b: Vec<_> = (0..a.shape().0).map(|row| (row as f64).sin()).collect();
        for triangle in [Triangle::Lower, Triangle::Upper] {
            let solve = |kernel, executor| {
                let (options, mut x) = (SparseOptions::new().with_kernel(kernel), b.clone());
                let plan = KernelDispatcher::plan_triangular(&a, triangle, options).unwrap();
                plan.run(&mut x, &b, executor).map(|()| x).unwrap()
            };
            let expected = solve("rows", SERIAL);
            assert!(expected.iter().all(|x| x.is_finite()) && expected != b);
            assert!(solve("levels", SERIAL) == expected && solve("levels", threads()) == expected);
        }
    }
}

#[test]
fn an_infinity_reaches_only_the_rows_that_need_it_and_a_long_row_keeps_its_accuracy() {
    const ORDER: usize = 1 << 18;
    let last_row = (1..ORDER - 1).map(|col| (ORDER - 1, col, -0.1f32));
    let a: Coo<f32> = Coo::from_triplets((ORDER, ORDER), last_row).unwrap();
    let plan = KernelDispatcher::plan_triangular(&a, Triangle::UnitLower, SparseOptions::new());
    let (mut x, mut b) = (vec![0.0; ORDER], vec![1.0; ORDER]);
    b[0] = f32::INFINITY;
    plan.unwrap().run(&mut x, &b, SERIAL).unwrap();
    assert_eq!(x[..ORDER - 1], b[..ORDER - 1]);
    assert!(
        (x[ORDER - 1] / 26_215.2 - 1.0).abs() < 1e-6,
        "{}",
        x[ORDER - 1]
    );
}

/// Asserts that the product of two factors equals `a` at every entry of `a`.
fn assert_reproduces(a: &Model, left: &Model, right: &Model) {
    let product = left.times(right);
    a.map(|row, col, value| {
        let found = product.get(row, col).unwrap();
        assert!(
            (found - value).l1_norm() < 1e-9,
            "{found} at {row}, {col} should be {value}"
        );
        None
    });
}

#[test]
fn incomplete_factors_reproduce_the_matrix_on_its_pattern() {
    for case in Case::fixed(Values::Complex) {
        let entries = case.sparse(60, 60, &mut Rng::with_seed(case.seed));
        let with_diagonal = |off_diagonal: &dyn Fn(usize, usize) -> Option<c64>| {
            let diagonal = Some(c64::from(400.0));
            Model::from_fn(
                60,
                60,
                |i, j| if i == j { diagonal } else { off_diagonal(i, j) },
            )
        };
        let a = with_diagonal(&|i, j| entries.get(i, j));
        let (matrix, lu) = (a.csr::<c64, u32>(), ilu0(&a.csr::<c64, u32>()).unwrap());
        assert_eq!(lu.pattern(), matrix.pattern());
        let [l, u] =
            [Triangle::UnitLower, Triangle::Upper].map(|it| triangle_of(&Model::of(&lu), it));
        assert_reproduces(&a, &l, &u);

        // The upper triangle is not the lower one's adjoint, and must not be read.
        let (l, lower) = (ic0(&matrix).unwrap(), triangle_of(&a, Triangle::Lower));
        assert_eq!(l.pattern(), lower.csr::<c64, u32>().pattern());
        let adjoint = Model::of(&l)
            .transposed()
            .map(|_, _, value| Some(value.conj()));
        assert_reproduces(&lower, &Model::of(&l), &adjoint);
    }
}

#[test]
fn a_bad_pivot_is_refused_with_its_row() {
    let matrix = |last: &[(usize, usize, f64)]| -> Coo<f64> {
        let first = [(0, 0, 1.0), (0, 1, 2.0), (1, 0, 2.0), (2, 2, 1.0)];
        Coo::from_triplets((3, 3), [&first, last].concat()).unwrap()
    };
    let plan = |a: &Coo<f64>, triangle| {
        KernelDispatcher::plan_triangular(a, triangle, SparseOptions::new()).err()
    };
    let (missing, zero, singular) = (matrix(&[]), matrix(&[(1, 1, 0.0)]), matrix(&[(1, 1, 4.0)]));
    for triangle in [Triangle::Lower, Triangle::Upper] {
        assert_eq!(
            plan(&missing, triangle),
            Some(SparseError::MissingPivot { row: 1 })
        );
        assert_eq!(
            plan(&zero, triangle),
            Some(SparseError::ZeroPivot { row: 1 })
        );
    }
    assert_eq!(
        plan(&missing, Triangle::UnitUpper).or(plan(&zero, Triangle::UnitLower)),
        None
    );
    assert_eq!(ilu0(&missing), Err(SparseError::MissingPivot { row: 1 }));
    assert_eq!(ic0(&missing), Err(SparseError::MissingPivot { row: 1 }));
    assert_eq!(ilu0(&singular), Err(SparseError::ZeroPivot { row: 1 }));
    assert_eq!(ic0(&singular), Err(SparseError::NotPositive { row: 1 }));
}

#[test]
fn other_shapes_and_integers_are_refused() {
    let wide: Coo<f64> = Coo::from_triplets((2, 3), []).unwrap();
    let error = ilu0(&wide).unwrap_err().to_string();
    assert_eq!(error, "ILU(0) needs a square matrix, not a 2×3 one");
    let (integers, options) = (ops::identity::<i32, u32>(2).unwrap(), SparseOptions::new());
    let error = KernelDispatcher::plan_triangular(&integers, Triangle::Lower, options).unwrap_err();
    assert_eq!(
        error.to_string(),
        "a triangular solve is not defined for i32"
    );

    let identity = ops::identity::<f32, u32>(2).unwrap();
    let plan = KernelDispatcher::plan_triangular(&identity, Triangle::Lower, options).unwrap();
    let mut x = [7.0; 3];
    assert!(
        plan.run(&mut x, &[1.0; 2], SERIAL).is_err()
            && plan.run(&mut x[..2], &[1.0], SERIAL).is_err()
    );
    assert_eq!(x, [7.0; 3]);
}
