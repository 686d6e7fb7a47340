//! Products that are large enough for sixteen threads, and for the kernels that only large matrices
//! get. A plain loop in double precision stands in for the model.

use std::fmt::Debug;
use std::sync::LazyLock;

use tilewise_core::{Channels, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar, ThreadPool};
use tilewise_sparse::{
    Coo, Csr, Format, KernelDispatcher, SparseError, SparseMatrix, SparseOptions, SparseTensor,
    dense_times_sparse, generate, ops, spmm, spmv,
};

use crate::model::SERIAL;

fn pools() -> &'static [ThreadPool; 4] {
    static POOLS: LazyLock<[ThreadPool; 4]> =
        LazyLock::new(|| [1, 2, 3, 16].map(|threads| ThreadPool::new(threads).unwrap()));
    &POOLS
}

/// A stencil with a few entries on diagonals of their own, which a sample of rows will miss.
fn wrapped_stencil<T: Scalar>() -> Csr<T> {
    let a: Csr<T> = generate::stencil(24, 1).unwrap();
    let last = a.shape().0 - 1;
    let corners = [(0, last, T::ONE), (last, 0, T::ONE)];
    let all = Coo::from_triplets(a.shape(), a.entries().chain(corners));
    all.unwrap().to_csr().unwrap()
}

/// Each has the kernel that its plan should choose.
fn gallery<T: Scalar>() -> [(&'static str, Csr<T>); 5] {
    let holed = |a: Csr<T>| ops::filter(&a, |row, col, _| (row * 7 + col) % 50 > 0, SERIAL);
    [
        ("diagonal", Ok(wrapped_stencil())),
        ("block", holed(generate::fem(8, 1).unwrap())),
        ("ell", generate::rmat(15, 5, 1)),
        ("sweep", generate::uniform((12_000, 150_000), 8, 1)),
        ("ell", generate::pruned((500, 700), 0.7, 1)),
    ]
    .map(|(kernel, matrix)| (kernel, matrix.unwrap()))
}

/// Elements between −1 and 1, with one infinity if asked.
fn dense<T: Scalar>(len: usize, has_infinity: bool) -> Vec<T> {
    let element = |place: usize| match has_infinity && place == len / 64 {
        true => f64::INFINITY,
        false => (place as f64).sin(),
    };
    (0..len).map(|place| T::from_f64(element(place))).collect()
}

/// Checks that `run` overwrites its output with `a · b`, with the same bits on every pool.
fn check<T: Scalar>(
    what: impl Debug,
    (a, b): (&Csr<T>, &[T]),
    run: impl Fn(&mut [T], &dyn Executor),
) {
    let columns = b.len() / a.shape().1;
    let mut expected = vec![(0.0, 0.0); a.shape().0 * columns];
    for (row, col, value) in a.entries() {
        for (column, (sum, size)) in expected[row * columns..][..columns].iter_mut().enumerate() {
            let term = value.to_f64() * b[col * columns + column].to_f64();
            (*sum, *size) = (*sum + term, *size + term.abs());
        }
    }
    let [first, others @ ..] = pools().each_ref().map(|pool| {
        let mut sums = vec![T::from_f64(f64::NAN); expected.len()];
        run(&mut sums, pool);
        sums.iter().map(|sum| sum.to_f64()).collect::<Vec<_>>()
    });
    for (&found, &(sum, size)) in first.iter().zip(&expected) {
        let is_close = size.is_finite() && (found - sum).abs() <= 100.0 * T::DTYPE.epsilon() * size;
        assert!(found == sum || is_close, "{what:?}: {found} for {sum}");
    }
    assert!(others.iter().all(|other| *other == first), "{what:?}");
}

/// The formats that hold `a` without blowing up, and triplets in no order.
fn formats<T: Scalar>(a: &Csr<T>) -> Vec<SparseMatrix<T>> {
    let mut triplets: Vec<_> = a.entries().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut triplets);
    let mut all = vec![Coo::from_triplets(a.shape(), triplets).unwrap().into()];
    for &format in Format::ALL {
        match a.to_format(format) {
            Err(SparseError::BlowUp { .. }) if format == Format::Dia => {}
            converted => all.push(converted.unwrap()),
        }
    }
    all
}

fn check_unplanned<T: Scalar>() {
    let plain = &Epilogue::new();
    for (name, a) in gallery::<T>() {
        let ((rows, cols), transpose) = (a.shape(), ops::transpose(&a, SERIAL).unwrap());
        let (x, y) = (dense(cols, false), dense(rows, false));
        let dense_factors = [6, 16].map(|columns| (columns, dense(cols * columns, false)));
        for stored in formats(&a) {
            let what = |product| (name, stored.format(), product);
            check(what("A·x"), (&a, &x), |sums, on| {
                spmv(sums, &stored, &x, plain, on).unwrap();
            });
            check(what("Aᵀ·x"), (&transpose, &y), |sums, on| {
                let (c, y) = (
                    MatrixViewMut::row_vector(sums),
                    MatrixView::row_vector(&y[..]),
                );
                dense_times_sparse(c, y, &stored, plain, on).unwrap();
            });
            for (columns, b) in &dense_factors {
                check(what("A·B"), (&a, b), |sums, on| {
                    let c = MatrixViewMut::row_major(sums, rows, *columns).unwrap();
                    let b = MatrixView::row_major(b, cols, *columns).unwrap();
                    spmm(c, &stored, b, plain, on).unwrap();
                });
            }
        }
        let x = dense(cols, true);
        check((name, "infinity"), (&a, &x), |sums, on| {
            spmv(sums, &a, &x, plain, on).unwrap();
        });
    }
}

#[test]
fn unplanned_products_give_the_same_bits_on_any_threads() {
    check_unplanned::<f32>();
    check_unplanned::<f64>();
}

#[test]
fn plans_are_the_same_on_any_threads_and_stand_in_for_their_matrix() {
    for (kernel, a) in gallery::<f32>() {
        let (view, x) = (a.view(), dense(a.shape().1, true));
        check(kernel, (&a, &x), |sums, on| {
            let plan = KernelDispatcher::plan_spmv(&view, SparseOptions::new().with_executor(on));
            let mut plan = plan.unwrap().into_owned().unwrap();
            assert_eq!(plan.kernel(), kernel);
            assert!(plan.matrix().unwrap().view() == view, "{kernel}");
            plan.update_on(&view, on).unwrap();
            plan.run(sums, &x, &Epilogue::new(), on).unwrap();
        });
    }
}

/// The upper and the lower rows suit different kernels, and so do the parts in which they are laid out.
fn mixture() -> Csr<f32> {
    let scattered: Csr<f32> = generate::uniform((14_000, 150_000), 8, 1).unwrap();
    let stencil: Csr<f32> = generate::stencil(25, 1).unwrap();
    let below = stencil
        .entries()
        .map(|(row, col, value)| (14_000 + row, col, value));
    let all = Coo::from_triplets((30_001, 150_000), scattered.entries().chain(below));
    all.unwrap().to_csr().unwrap()
}

#[test]
fn plans_of_every_format_stand_in_for_their_matrix() {
    for a in gallery().map(|(_, a)| a).into_iter().chain([mixture()]) {
        for stored in formats(&a) {
            // Padding counts as entries in BSR and DIA.
            let (a, format) = (stored.to_csr().unwrap(), stored.format());
            let mut plan = KernelDispatcher::plan_spmv(&stored, SparseOptions::new()).unwrap();
            assert!(plan.matrix().unwrap().view() == a.view(), "{format}");

            let doubled = ops::scale(2.0, &a, SERIAL).unwrap();
            plan.update(&doubled).unwrap();
            let (row, col, _) = a.entries().last().unwrap();
            let other = ops::filter(&a, |i, j, _| (i, j) != (row, col), SERIAL).unwrap();
            assert_eq!(
                plan.update(&other),
                Err(SparseError::PatternChanged { row })
            );

            let x = dense(a.shape().1, false);
            check(format, (&doubled, &x), |sums, on| {
                plan.run(sums, &x, &Epilogue::new(), on).unwrap();
            });
        }
    }
}

#[test]
fn converted_bands_meet_the_bias_of_their_own_rows() {
    let a: Csr<f64> = generate::pruned((300, 200), 0.7, 1).unwrap();
    let (b, bias) = (dense(200 * 40, false), dense(300, false));
    let epilogue = Epilogue::new().with_bias(Channels::PerRow(&bias));
    let [expected, found] = [&a.clone().into(), &formats(&a)[0]].map(|a: &SparseMatrix<_>| {
        let mut sums = vec![f64::NAN; 300 * 40];
        let c = MatrixViewMut::row_major(&mut sums, 300, 40).unwrap();
        let b = MatrixView::row_major(&b, 200, 40).unwrap();
        spmm(c, a, b, &epilogue, &pools()[2]).unwrap();
        sums
    });
    assert!(found == expected);
}

#[test]
fn every_layout_takes_zero_points() {
    let centred = |value: i8, zero_point: i8| i32::from(value) - i32::from(zero_point);
    for (kernel, a) in gallery::<f32>() {
        let a = a.map(|value| (100.0 * value) as i8).unwrap();
        let x: Vec<i8> = (0..a.shape().1).map(|col| (col * 37) as i8).collect();
        let plan = KernelDispatcher::plan_spmv(&a, SparseOptions::new().with_kernel(kernel));
        let plan = plan.unwrap().into_owned().unwrap();
        for (a_zero, x_zero) in [(0, -5), (3, 7)] {
            let [mut expected, mut found] = [0, 1].map(|old| vec![old; a.shape().0]);
            for (row, col, value) in a.entries() {
                expected[row] += centred(value, a_zero) * centred(x[col], x_zero);
            }
            let epilogue = Epilogue::new().with_zero_points(a_zero, x_zero);
            plan.run(&mut found, &x, &epilogue, &pools()[2]).unwrap();
            assert!(found == expected, "{kernel} with {a_zero} and {x_zero}");
        }
    }
}

#[test]
fn a_plan_that_has_let_its_columns_go_still_refuses_others() {
    let with_column = |col| Csr::<f64>::new((2, 3), vec![0, 1, 2], vec![0, col], vec![1.0; 2]);
    let (old, new) = (with_column(1).unwrap(), with_column(2).unwrap());
    for kernel in KernelDispatcher::SPMV_KERNELS {
        let (view, options) = (old.view(), SparseOptions::new().with_kernel(kernel));
        let plan = KernelDispatcher::plan_spmv(&view, options).unwrap();
        let refusal = plan.into_owned().unwrap().update(&new);
        assert_eq!(
            refusal,
            Err(SparseError::PatternChanged { row: 1 }),
            "{kernel}"
        );
    }
}
