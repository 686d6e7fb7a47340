//! What plans choose, say and refuse, and how they are reused.

use std::fmt::Write;

use tilewise_core::{Epilogue, Tensor};
use tilewise_sparse::{
    Csr, KernelDispatcher, Result, SparseError, SparseOptions, SparseTensor, generate, ops, spmm,
    spmv,
};

use crate::model::{SERIAL, threads};

fn gallery() -> [(&'static str, Csr<f64>); 6] {
    [
        ("stencil", generate::stencil(30, 1)),
        ("fem", generate::fem(8, 1)),
        ("rmat", generate::rmat(12, 8, 1)),
        ("uniform", generate::uniform((20_000, 20_000), 4, 1)),
        ("pruned", generate::pruned((600, 600), 0.9, 1)),
        ("half full", generate::pruned((300, 300), 0.3, 1)),
    ]
    .map(|(name, matrix)| (name, matrix.unwrap()))
}

#[test]
fn plans_explain_their_choices() {
    let (mut text, options) = (String::new(), SparseOptions::new());
    for (name, a) in gallery() {
        writeln!(text, "# {name}").unwrap();
        writeln!(
            text,
            "{}",
            KernelDispatcher::plan_spmv(&a, options).unwrap()
        )
        .unwrap();
        writeln!(
            text,
            "{}",
            KernelDispatcher::plan_spmm(&a, 64, options).unwrap()
        )
        .unwrap();
        writeln!(
            text,
            "{}",
            KernelDispatcher::plan_sddmm(&a, 64, options).unwrap()
        )
        .unwrap();
        writeln!(
            text,
            "{}\n",
            KernelDispatcher::plan_spgemm(&a, &a, options).unwrap()
        )
        .unwrap();
    }
    let wide: Csr<f64> = generate::uniform((50, 100_000_000), 20, 1).unwrap();
    let small = generate::uniform((50, 50), 8, 1).unwrap();
    writeln!(
        text,
        "# wide\n{}",
        KernelDispatcher::plan_spgemm(&small, &wide, options).unwrap()
    )
    .unwrap();
    let scattered: Csr<f64> = generate::uniform((4000, 100_000), 8, 1).unwrap();
    writeln!(
        text,
        "# scattered\n{}",
        KernelDispatcher::plan_spmv(&scattered, options).unwrap()
    )
    .unwrap();
    writeln!(
        text,
        "# once\n{}",
        KernelDispatcher::plan_spmv(&small, options.with_expected_runs(1)).unwrap()
    )
    .unwrap();
    writeln!(
        text,
        "# forced\n{}",
        KernelDispatcher::plan_spmm(&small, 4, options.with_kernel("dense")).unwrap()
    )
    .unwrap();
    insta::assert_snapshot!(text);
}

#[test]
fn refusals_say_why() {
    fn message<M>(result: Result<M>) -> String {
        result
            .err()
            .map_or("accepted".into(), |error| error.to_string())
    }
    let random = |shape| generate::uniform::<f64, u32>(shape, 2, 1).unwrap();
    let (a, large, wide) = (
        random((2, 3)),
        random((9000, 9000)),
        random((3, 100_000_000)),
    );
    let (options, plain) = (SparseOptions::new(), &Epilogue::new());
    let (b, mut c) = (
        Tensor::zeros([3, 4]).unwrap(),
        Tensor::<f64>::zeros([2, 4]).unwrap(),
    );
    let mut narrow = KernelDispatcher::plan_spmm(&a, 2, options).unwrap();
    let messages = [
        message(KernelDispatcher::optimal_matmul(&a, &random((5, 2)))),
        message(spmv(&mut [0.0; 2], &a, &[0.0; 4], plain, SERIAL)),
        message(spmv(&mut [0.0; 3], &a, &[0.0; 3], plain, SERIAL)),
        message(spmm(
            c.matrix_mut().unwrap().transposed(),
            &a,
            b.matrix().unwrap(),
            plain,
            SERIAL,
        )),
        message(narrow.run(c.matrix_mut().unwrap(), b.matrix().unwrap(), plain, SERIAL)),
        message(narrow.update(&random((3, 3)))),
        message(narrow.update(&ops::diags((2, 3), &[]).unwrap())),
        message(KernelDispatcher::plan_spmv(&a, options.with_kernel("fast"))),
        message(KernelDispatcher::plan_spmv(
            &large,
            options.with_kernel("diagonal"),
        )),
        message(KernelDispatcher::plan_spmm(
            &large,
            4,
            options.with_kernel("dense"),
        )),
        message(KernelDispatcher::plan_spgemm(
            &a,
            &wide,
            options.with_kernel("accumulator"),
        )),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}

/// Runs `check` on each kernel that is fit for the matrix.
fn each_kernel<P>(
    kernels: &'static [&'static str],
    plan: impl Fn(SparseOptions<'static>) -> Result<P>,
    mut check: impl FnMut(P),
) {
    for kernel in kernels {
        match plan(SparseOptions::new().with_kernel(kernel)) {
            Err(SparseError::UnfitKernel { .. }) if matches!(*kernel, "dense" | "diagonal") => {}
            plan => check(plan.unwrap()),
        }
    }
}

/// Doubling is exact, so a plan that is given doubled values must give exactly doubled sums.
#[test]
fn plans_take_new_values_and_give_the_same_bits_on_any_threads() {
    for (name, a) in gallery() {
        let (doubled, order) = (
            ops::scale(2.0, &a, SERIAL).unwrap().to_coo().unwrap(),
            a.shape().0,
        );
        let b = Tensor::from_fn([order, 37], |[row, col]| ((row * 37 + col) as f64).sin()).unwrap();
        let (x, plain) = (&b.as_slice()[..order], &Epilogue::new());
        let is_doubled =
            |new: &[f64], old: &[f64]| new.iter().zip(old).all(|(new, old)| *new == 2.0 * old);

        each_kernel(
            KernelDispatcher::SPMV_KERNELS,
            |options| KernelDispatcher::plan_spmv(&a, options)?.into_owned(),
            |mut plan| {
                let [mut old, mut new] = [(); 2].map(|()| vec![f64::NAN; order]);
                plan.run(&mut old, x, plain, SERIAL).unwrap();
                plan.update(&doubled).unwrap();
                plan.run(&mut new, x, plain, threads()).unwrap();
                assert!(is_doubled(&new, &old), "{name}: {plan}");
            },
        );
        each_kernel(
            KernelDispatcher::SPMM_KERNELS,
            |options| KernelDispatcher::plan_spmm(&a, 37, options),
            |mut plan| {
                let [mut old, mut new] =
                    [(); 2].map(|()| Tensor::filled([order, 37], f64::NAN).unwrap());
                plan.run(
                    old.matrix_mut().unwrap(),
                    b.matrix().unwrap(),
                    plain,
                    SERIAL,
                )
                .unwrap();
                plan.update(&doubled).unwrap();
                plan.run(
                    new.matrix_mut().unwrap(),
                    b.matrix().unwrap(),
                    plain,
                    threads(),
                )
                .unwrap();
                assert!(is_doubled(new.as_slice(), old.as_slice()), "{name}: {plan}");
            },
        );
    }
}

#[test]
fn plans_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<KernelDispatcher>();
    shareable::<tilewise_sparse::SpmvPlan<'_, f64>>();
    shareable::<tilewise_sparse::SpmmPlan<'_, f64>>();
    shareable::<tilewise_sparse::SddmmPlan<'_, f64>>();
    shareable::<tilewise_sparse::SpgemmPlan<'_, f64>>();
}

#[test]
fn a_plan_for_dense_operands_that_cannot_exist_is_refused() {
    let a: Csr<f64> = generate::fem(2, 1).unwrap();
    assert!(KernelDispatcher::plan_spmm(&a, usize::MAX, SparseOptions::new()).is_err());
    assert!(KernelDispatcher::plan_sddmm(&a, usize::MAX, SparseOptions::new()).is_err());
}

#[test]
fn wide_indices_give_the_bits_of_the_default_ones() {
    let b = Tensor::from_fn([1536, 40], |[row, col]| ((row * 40 + col) as f32).sin()).unwrap();
    for a in [generate::fem(8, 1), generate::uniform((900, 1536), 3, 1)] {
        let (a, plain): (Csr<f32>, _) = (a.unwrap(), &Epilogue::new());
        let [mut narrow, mut wide] =
            [(); 2].map(|()| Tensor::<f32>::zeros([a.shape().0, 40]).unwrap());
        spmm(
            narrow.matrix_mut().unwrap(),
            &a,
            b.matrix().unwrap(),
            plain,
            SERIAL,
        )
        .unwrap();
        let a = a.to_index::<u64>().unwrap();
        spmm(
            wide.matrix_mut().unwrap(),
            &a,
            b.matrix().unwrap(),
            plain,
            threads(),
        )
        .unwrap();
        assert!(narrow == wide);
    }
}
