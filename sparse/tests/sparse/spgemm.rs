//! Sparse times sparse: every pair of formats and every kernel.

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_core::simd::Isa;
use tilewise_core::{Scalar, c32};
use tilewise_sparse::{
    Coo, Csr, KernelDispatcher, SparseIndex, SparseOptions, SparseTensor, generate,
};

use crate::model::{Case, Model, SERIAL, Values, threads};

fn check_kernels<T: Scalar, I: SparseIndex>(case: &Case) {
    let (rng, [m, k, n]) = (&mut Rng::with_seed(case.seed), case.size);
    let old = [case.sparse(m, k, rng), case.sparse(k, n, rng)];
    let new = old
        .each_ref()
        .map(|model| model.map(|_, _, _| Some(case.values.draw(rng))));
    let expected = [&old, &new].map(|[a, b]| a.times(b));
    let [[a, b], [new_a, new_b]] = [old, new].map(|pair| pair.map(|model| model.csr::<T, I>()));
    for kernel in KernelDispatcher::SPGEMM_KERNELS {
        for isa in Isa::available() {
            let options = SparseOptions::new().with_kernel(kernel).with_isa(isa);
            let mut plan = KernelDispatcher::plan_spgemm(&a, &b, options).unwrap();
            expected[0].assert_matches(&plan.clone().run(SERIAL).unwrap(), (options, "alone"));
            expected[0].assert_matches(&plan.run(threads()).unwrap(), options);
            plan.update(&new_a, &new_b.to_csc().unwrap()).unwrap();
            expected[1].assert_matches(&plan.run(SERIAL).unwrap(), (options, "with new values"));
        }
    }
}

proptest! {
    #[test]
    fn every_kernel_matches_the_model(case in Case::any()) {
        check_kernels::<f64, u32>(&case);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn every_pair_of_formats_matches_the_model(case in Case::any()) {
        let (rng, [m, k, n]) = (&mut Rng::with_seed(case.seed), case.size);
        let right = case.sparse(k, n, rng).formats::<f64, u32>(rng);
        for a in case.sparse(m, k, rng).formats(rng) {
            for b in &right {
                let product = KernelDispatcher::optimal_matmul(&a, b).unwrap();
                Model::of(&a).times(&Model::of(b)).assert_matches(&product, (a.format(), b.format()));
            }
        }
    }
}

#[test]
fn other_element_and_index_types_match_the_model() {
    Case::fixed(Values::NotFinite).for_each(|case| check_kernels::<f32, u64>(&case));
    Case::fixed(Values::Complex).for_each(|case| check_kernels::<c32, u16>(&case));
}

#[test]
fn the_dense_kernel_matches_the_model_over_several_slabs() {
    check_kernels::<f64, u32>(&Case {
        size: [9, 700, 11],
        pattern: 0,
        values: Values::Finite,
        seed: 3,
    });
}

/// A product of short rows whose sampled ones are the shortest, so that it outgrows its estimate.
fn underestimated() -> (Csr<f64>, Csr<f64>) {
    let a = (0..3000).flat_map(|row| {
        let (first, len) = if row % 50 == 0 { (0, 4) } else { (4, 6) };
        let len = if row % 97 == 96 { len + 20 } else { len };
        (first..first + len).map(move |inner| (row, inner, 0.3))
    });
    let b = (0..30).flat_map(|inner| {
        let first = if (4..10).contains(&inner) {
            0
        } else {
            9 * inner
        };
        (first..first + 9).map(move |col| (inner, col, 0.1 * col as f64))
    });
    let [a, b] = [
        Coo::from_triplets((3000, 30), a),
        Coo::from_triplets((30, 270), b),
    ];
    (a.unwrap().to_csr().unwrap(), b.unwrap().to_csr().unwrap())
}

/// A product of short rows, and of a few that are too long to rank, or to fit a batch.
fn with_hubs() -> (Csr<f64>, Csr<f64>) {
    let b: Csr<f64> = generate::uniform((5000, 5000), 3, 1).unwrap();
    let hubs = [(7, 150), (8, 400), (2000, 600), (4999, 2000)];
    let spokes = hubs
        .into_iter()
        .flat_map(|(row, len)| (0..len).map(move |col| (row, col, 0.7)));
    let a = Coo::from_triplets(b.shape(), b.entries().chain(spokes));
    (a.unwrap().to_csr().unwrap(), b)
}

/// The model is too slow for these, so a plain sorted map stands in. It adds in the kernels' order.
#[test]
fn large_and_wide_products_have_the_bits_of_a_plain_sum() {
    let square = |a: Csr<f64>| (a.clone(), a);
    let wide = |width, per_row| {
        (
            generate::uniform((300, 200), 12, 1).unwrap(),
            generate::uniform((200, width), per_row, 2).unwrap(),
        )
    };
    let pairs = [
        square(generate::stencil(14, 1).unwrap()),
        square(generate::fem(5, 1).unwrap()),
        square(generate::rmat(10, 8, 1).unwrap()),
        square(generate::uniform((9000, 9000), 4, 1).unwrap()),
        underestimated(),
        with_hubs(),
        wide(40_000, 20),
        wide(4_000_000, 4),
    ];
    for (a, b) in pairs {
        let mut expected = std::collections::BTreeMap::new();
        for (row, inner, factor) in a.entries() {
            let (cols, values) = b.row(inner).unwrap();
            for (&col, value) in cols.iter().zip(values) {
                *expected.entry((row, col as usize)).or_insert(0.0) += factor * value;
            }
        }
        for kernel in KernelDispatcher::SPGEMM_KERNELS
            .iter()
            .filter(|&&kernel| kernel != "dense")
        {
            let mut plan =
                KernelDispatcher::plan_spgemm(&a, &b, SparseOptions::new().with_kernel(kernel))
                    .unwrap();
            let unused = plan.clone();
            for (executor, is_first) in [(threads(), true), (SERIAL, false), (SERIAL, true)] {
                if is_first {
                    plan = unused.clone();
                }
                let found = plan.run(executor).unwrap();
                assert!(
                    found
                        .entries()
                        .eq(expected.iter().map(|(&(row, col), &sum)| (row, col, sum))),
                    "{plan}"
                );
            }
        }
    }
}
