//! SpMV, SpMM and SDDMM: every format, kernel, instruction set, layout and element type.

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_core::simd::Isa;
use tilewise_core::{
    Activation, Channels, Element, Epilogue, FixedScale, MatrixView, MatrixViewMut, Requantization,
    Scalar, bf16, c32, c64, f16,
};
use tilewise_sparse::{
    KernelDispatcher, SparseIndex, SparseOptions, SparseTensor, dense_times_sparse, sddmm, spmm,
    spmv,
};

use crate::model::{Case, Model, SERIAL, Values, threads, times};

/// A dense matrix in one of the two layouts.
struct Dense<T> {
    elements: Vec<T>,
    size: [usize; 2],
    by_columns: bool,
}

impl<T: Element> Dense<T> {
    fn new(model: &Model, by_columns: bool) -> Self {
        let elements = if by_columns {
            model.transposed().elements()
        } else {
            model.elements()
        };
        Self {
            elements,
            size: [model.rows, model.cols],
            by_columns,
        }
    }

    fn view(&self) -> MatrixView<'_, T> {
        let view = if self.by_columns {
            MatrixView::column_major
        } else {
            MatrixView::row_major
        };
        view(&self.elements, self.size[0], self.size[1]).unwrap()
    }

    fn view_mut(&mut self) -> MatrixViewMut<'_, T> {
        let view = if self.by_columns {
            MatrixViewMut::column_major
        } else {
            MatrixViewMut::row_major
        };
        view(&mut self.elements, self.size[0], self.size[1]).unwrap()
    }

    fn model(&self) -> Model {
        Model::from_fn(self.size[0], self.size[1], |row, col| {
            Some(self.view().get(row, col)?.to_c64())
        })
    }
}

/// An epilogue, and the output that it starts from. That is poisoned where it must not be read.
struct Setting<A: 'static> {
    epilogue: Epilogue<'static, A>,
    old: Model,
}

impl<A: Scalar> Setting<A> {
    fn new(rows: usize, cols: usize, rng: &mut Rng) -> Self {
        let (alpha, beta) = rng
            .choice([(1.0, 0.0), (1.0, 0.0), (2.0, 0.0), (-1.0, 3.0)])
            .unwrap();
        let poison = if A::DTYPE.is_integer() {
            77.0
        } else {
            f64::NAN
        };
        let old = Model::dense(rows, cols, Values::Finite, rng)
            .map(|_, _, old| Some(if beta == 0.0 { poison.into() } else { old }));
        Self {
            epilogue: Epilogue::new()
                .with_alpha(A::from_f64(alpha))
                .with_beta(A::from_f64(beta)),
            old,
        }
    }

    fn expected(&self, product: &Model) -> Model {
        let (alpha, beta) = (
            self.epilogue.alpha().to_c64(),
            self.epilogue.beta().to_f64(),
        );
        product.filled().map(|row, col, sum| {
            Some(
                times(alpha, sum)
                    + if beta == 0.0 {
                        c64::ZERO
                    } else {
                        beta * self.old.get(row, col)?
                    },
            )
        })
    }
}

fn forced(kernels: &'static [&'static str]) -> impl Iterator<Item = SparseOptions<'static>> {
    let on = |isa| {
        kernels
            .iter()
            .map(move |kernel| SparseOptions::new().with_kernel(kernel).with_isa(isa))
    };
    Isa::available().flat_map(on).chain([SparseOptions::new()])
}

fn check_spmv<T: Element, I: SparseIndex>(case: &Case) {
    let (rng, [m, k, _]) = (&mut Rng::with_seed(case.seed), case.size);
    let (a, x) = (case.sparse(m, k, rng), Model::dense(k, 1, case.values, rng));
    let setting = Setting::<T::Acc>::new(m, 1, rng);
    for a in a.formats::<T, I>(rng) {
        let mut y = Dense::<T::Acc>::new(&setting.old, false);
        spmv(
            &mut y.elements,
            &a,
            &x.elements(),
            &setting.epilogue,
            SERIAL,
        )
        .unwrap();
        y.model()
            .assert_is(&setting.expected(&Model::of(&a).times(&x)), a.format());
    }
    let (csr, expected) = (a.csr::<T, I>(), setting.expected(&a.times(&x)));
    for options in forced(KernelDispatcher::SPMV_KERNELS) {
        let mut y = Dense::<T::Acc>::new(&setting.old, false);
        let plan = KernelDispatcher::plan_spmv(&csr, options).unwrap();
        plan.run(&mut y.elements, &x.elements(), &setting.epilogue, SERIAL)
            .unwrap();
        y.model().assert_is(&expected, options);
    }
}

fn check_spmm<T: Element, I: SparseIndex>(case: &Case) {
    let (rng, [m, k, n]) = (&mut Rng::with_seed(case.seed), case.size);
    let (a, b) = (case.sparse(m, k, rng), Model::dense(k, n, case.values, rng));
    let setting = Setting::<T::Acc>::new(m, n, rng);
    for a in a.formats::<T, I>(rng) {
        let (mut c, dense) = (
            Dense::<T::Acc>::new(&setting.old, rng.bool()),
            Dense::new(&b, rng.bool()),
        );
        spmm(c.view_mut(), &a, dense.view(), &setting.epilogue, threads()).unwrap();
        c.model()
            .assert_is(&setting.expected(&Model::of(&a).times(&b)), a.format());
    }
    let (csr, expected) = (a.csr::<T, I>(), setting.expected(&a.times(&b)));
    for options in forced(KernelDispatcher::SPMM_KERNELS) {
        let mut plan = KernelDispatcher::plan_spmm(&csr, n, options).unwrap();
        for layouts @ (c_by_columns, b_by_columns) in
            [(false, false), (true, true), (rng.bool(), rng.bool())]
        {
            let (mut c, b) = (
                Dense::<T::Acc>::new(&setting.old, c_by_columns),
                Dense::new(&b, b_by_columns),
            );
            plan.run(c.view_mut(), b.view(), &setting.epilogue, threads())
                .unwrap();
            c.model().assert_is(&expected, (options, layouts));
        }
    }
}

fn check_sddmm<T: Scalar, I: SparseIndex>(case: &Case) {
    let (rng, [m, k, n]) = (&mut Rng::with_seed(case.seed), case.size);
    let (a, b) = (
        Model::dense(m, k, case.values, rng),
        Model::dense(k, n, case.values, rng),
    );
    let setting = Setting::<T>::new(m, n, rng);
    let old = case
        .sparse(m, n, rng)
        .map(|row, col, _| setting.old.get(row, col));
    let expected = setting
        .expected(&a.times(&b))
        .map(|row, col, value| old.get(row, col).and(Some(value)));
    let (a, b, pattern) = (
        Dense::new(&a, rng.bool()),
        Dense::new(&b, rng.bool()),
        old.csr::<T, I>(),
    );
    for options in forced(KernelDispatcher::SDDMM_KERNELS) {
        let (mut c, mut plan) = (
            pattern.clone(),
            KernelDispatcher::plan_sddmm(&pattern, k, options).unwrap(),
        );
        plan.run(
            c.values_mut(),
            a.view(),
            b.view(),
            &setting.epilogue,
            threads(),
        )
        .unwrap();
        expected.assert_matches(&c, options);
    }
    let mut c = pattern;
    sddmm(c.view_mut(), a.view(), b.view(), &setting.epilogue, SERIAL).unwrap();
    expected.assert_matches(&c, "unplanned");
}

proptest! {
    #[test]
    fn spmv_matches_the_model(case in Case::any()) {
        check_spmv::<f64, u32>(&case);
    }

    #[test]
    fn spmm_matches_the_model(case in Case::any()) {
        check_spmm::<f64, u32>(&case);
    }

    #[test]
    fn sddmm_matches_the_model(case in Case::any()) {
        check_sddmm::<f64, u32>(&case);
    }

    #[test]
    fn dense_times_sparse_matches_the_model(case in Case::any()) {
        let (rng, [m, k, n]) = (&mut Rng::with_seed(case.seed), case.size);
        let (a, setting) = (Model::dense(m, k, case.values, rng), Setting::<f64>::new(m, n, rng));
        for b in case.sparse(k, n, rng).formats::<f64, u32>(rng) {
            let (mut c, dense) = (Dense::<f64>::new(&setting.old, rng.bool()), Dense::new(&a, rng.bool()));
            dense_times_sparse(c.view_mut(), dense.view(), &b, &setting.epilogue, SERIAL).unwrap();
            c.model().assert_is(&setting.expected(&a.times(&Model::of(&b))), b.format());
        }
    }
}

#[test]
fn other_element_and_index_types_match_the_model() {
    fn check<T: Element, I: SparseIndex>(values: Values) {
        for case in Case::fixed(values) {
            check_spmv::<T, I>(&case);
            check_spmm::<T, I>(&case);
        }
    }
    check::<f32, u64>(Values::NotFinite);
    check::<f16, u32>(Values::NotFinite);
    check::<bf16, u32>(Values::Finite);
    check::<i8, u16>(Values::Finite);
    check::<c32, u32>(Values::Complex);
    check::<c64, u32>(Values::Complex);
    Case::fixed(Values::Complex).for_each(|case| check_sddmm::<c32, u32>(&case));
}

#[test]
fn matrices_of_many_windows_match_the_model_on_threads() {
    for pattern in 1..crate::model::PATTERNS {
        let rng = &mut Rng::with_seed(pattern.into());
        let a = Model::sparse(2400, 300, pattern, Values::Finite, rng);
        let x = Model::dense(300, 1, Values::NotFinite, rng);
        let (csr, setting) = (a.csr::<f64, u32>(), Setting::<f64>::new(2400, 1, rng));
        let expected = setting.expected(&a.times(&x));
        for options in forced(&["csr", "ell", "block", "sweep"]) {
            let mut y = Dense::<f64>::new(&setting.old, false);
            let plan = KernelDispatcher::plan_spmv(&csr, options).unwrap();
            plan.run(&mut y.elements, &x.elements(), &setting.epilogue, threads())
                .unwrap();
            y.model().assert_is(&expected, options);
        }
    }
}

#[test]
fn quantised_layers_match_an_integer_reference() {
    for case in Case::fixed(Values::Finite) {
        let (rng, [m, k, _]) = (&mut Rng::with_seed(case.seed), case.size);
        let bias: Vec<i32> = (0..m).map(|_| rng.i32(-50..50)).collect();
        let scales: Vec<_> = (0..m)
            .map(|_| FixedScale::from_f64(rng.f64()).unwrap())
            .collect();
        let epilogue = Epilogue::new()
            .with_zero_points(2, -5)
            .with_bias(Channels::PerRow(&bias))
            .with_activation(Activation::Relu)
            .with_requantization(Requantization::new(Channels::PerRow(&scales), -9));
        let b = Model::dense(k, 19, Values::Finite, rng);
        let (x, dense) = (
            Model::from_fn(k, 1, |row, _| b.get(row, 0)).elements::<i8>(),
            Dense::<i8>::new(&b, false),
        );
        for a in case.sparse(m, k, rng).formats::<i8, u16>(rng) {
            let sums = Model::of(&a)
                .map(|_, _, a| Some(a - 2.0))
                .times(&b.map(|_, _, b| Some(b + 5.0)));
            let expected = sums.filled().map(|row, _, sum| {
                let value = scales[row].apply((sum.re as i32 + bias[row]).max(0)) - 9;
                Some((value.clamp(-128, 127) as f64).into())
            });
            let first_column = Model::from_fn(m, 1, |row, _| expected.get(row, 0)).elements::<i8>();

            let mut y = vec![0i8; m];
            spmv(&mut y, &a, &x, &epilogue, SERIAL).unwrap();
            assert_eq!(y, first_column, "{}", a.format());
            y.fill(0);
            let plan = KernelDispatcher::plan_spmv(&a, SparseOptions::new()).unwrap();
            plan.run(&mut y, &x, &epilogue, SERIAL).unwrap();
            assert_eq!(y, first_column, "{plan}");
            for kernel in KernelDispatcher::SPMM_KERNELS {
                let mut c = Dense::<i8>::new(&Model::dense(m, 19, Values::Finite, rng), rng.bool());
                let mut plan =
                    KernelDispatcher::plan_spmm(&a, 19, SparseOptions::new().with_kernel(kernel))
                        .unwrap();
                plan.run(c.view_mut(), dense.view(), &epilogue, SERIAL)
                    .unwrap();
                c.model().assert_is(&expected, (a.format(), kernel));
            }
        }
    }
}
