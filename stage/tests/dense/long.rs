//! Long sums in single precision keep their digits, by every method.
//!
//! The terms are all 0.1, whose rounding errors pile up where those of random terms would cancel.

use tilewise_core::simd::Isa;
use tilewise_core::{
    Activation, Channels, Element, Epilogue, Executor, MatrixView, MatrixViewMut, Mnk, Serial,
    TensorView, TensorViewMut, ThreadPool, Tiling, bf16, c32, c64,
};
use tilewise_stage::{
    GemmOptions, Method, Operand, Packed, PlanOptions, batched_gemm, gemm, workspace_bytes,
};

use crate::support::{Matrix, Order, every_kernel};

/// Far enough for a sum of ones to stop growing.
const LONGEST: usize = 40_000_000;

/// Far enough for any method that did not carry its sums to miss the bound.
const LONG: usize = 3_000_000;

/// Rows that overlap, so that a long matrix needs no more memory than one of its columns.
fn overlapping<T: Element>(
    values: &[T],
    size: [usize; 2],
    strides: [isize; 2],
) -> MatrixView<'_, T> {
    let view = TensorView::new(values, size).with_strides(strides);
    view.finish().unwrap().into_matrix().unwrap()
}

/// Multiplies ones by `b`, whose elements are all `term`.
fn check<T: Element>(m: usize, b: Operand<'_, T>, term: T, options: PlanOptions) {
    let [k, n] = b.size();
    let ones = vec![T::ONE; k];
    let mut c = Matrix::<T::Acc>::poisoned([m, n], Order::Rows);
    let (a, run) = (overlapping(&ones, [m, k], [0, 1]), GemmOptions::new());
    gemm(
        c.view_mut(),
        a,
        b,
        &Epilogue::new(),
        run.with_plan_options(&options),
    )
    .unwrap();
    let expected = term.to_c64() * k as f64;
    for found in c.values() {
        let error = (found - expected).magnitude() / expected.magnitude();
        assert!(
            error < 1e-4,
            "{} {m}×{n}×{k} with {options:?}: {error}",
            T::DTYPE
        );
    }
}

fn by(method: Method) -> PlanOptions {
    PlanOptions::new().with_method(method)
}

#[test]
fn a_vector_times_a_tall_matrix_is_right_in_both_layouts() {
    for (term, k) in [(1.0f32, LONGEST / 2), (0.1, LONGEST)] {
        let terms = vec![term; k + 1];
        for strides in [[0, 1], [1, 0]] {
            check(
                1,
                overlapping(&terms, [k, 2], strides).into(),
                term,
                PlanOptions::new(),
            );
        }
    }
}

#[test]
fn the_longest_matrix_product_is_right() {
    let b = overlapping(&[0.1f32; 3], [LONGEST, 3], [0, 1]);
    check(2, b.into(), 0.1, PlanOptions::new());
}

#[test]
fn every_method_is_right_at_every_length() {
    for isa in Isa::available() {
        for k in [1024, 1025, 8192, 8193, 400_000, LONG] {
            let b = overlapping(&[0.1f32; 2], [k, 2], [0, 1]);
            for &method in Method::ALL {
                let m = if method == Method::MatrixVector { 1 } else { 2 };
                check(m, b.into(), 0.1, by(method).with_isa(isa));
            }
        }
    }
}

#[test]
fn narrow_and_complex_operands_are_right() {
    fn check_type<T: Element>(term: T) {
        let terms = vec![term; LONG];
        for (m, strides) in [(1, [0, 1]), (1, [1, 0]), (2, [0, 1])] {
            check(
                m,
                overlapping(&terms, [LONG, 2], strides).into(),
                term,
                PlanOptions::new(),
            );
        }
    }
    check_type(bf16::from_f32(0.1));
    check_type(c32::new(0.1, -0.3));
}

#[test]
fn every_extension_keeps_a_long_sum_right() {
    let term = bf16::from_f32(0.1);
    for options in every_kernel::<bf16>() {
        let b = [term; 2];
        check(
            2,
            overlapping(&b, [LONG, 2], [0, 1]).into(),
            term,
            options.with_method(Method::Packed),
        );
    }
}

#[test]
fn packed_operands_are_right() {
    let b = Packed::rhs(overlapping(&[0.1f32], [300_000, 33], [0, 0])).unwrap();
    for m in [1, 2] {
        check(m, (&b).into(), 0.1, PlanOptions::new());
    }
}

#[test]
fn the_shallowest_and_the_deepest_tilings_are_right() {
    let b = overlapping(&[0.1f32; 2], [200_000, 2], [0, 1]);
    for depth in [1, 200_000] {
        let tiling = Tiling::new(Mnk::new(2, 4, depth)).finish().unwrap();
        check(2, b.into(), 0.1, by(Method::Packed).with_tiling(tiling));
    }
}

#[test]
fn a_batch_is_right_in_a_narrow_output() {
    let a = TensorView::new(&[bf16::ONE][..], [2, 2, LONG]).with_strides([0; 3]);
    let b = TensorView::new(&[bf16::ONE][..], [LONG, 2]).with_strides([0; 2]);
    let mut c = [bf16::ZERO; 8];
    let out = TensorViewMut::new(&mut c[..], [2, 2, 2]).finish().unwrap();
    let (a, b) = (a.finish().unwrap(), b.finish().unwrap());
    batched_gemm(out, a, b, &Epilogue::new(), GemmOptions::new()).unwrap();
    assert_eq!(c, [bf16::from_f64(LONG as f64); 8]);
}

#[test]
fn a_carried_sum_takes_the_epilogue_and_keeps_an_infinity() {
    let mut terms = vec![1.0f32; 2 * 600_000];
    terms[1] = f32::INFINITY;
    let b = MatrixView::row_major(&terms[..], 600_000, 2).unwrap();
    let epilogue = Epilogue::new()
        .with_alpha(2.0)
        .with_beta(3.0)
        .with_bias(Channels::PerColumn(&[5.0, 7.0]))
        .with_activation(Activation::Relu);
    for &method in Method::ALL {
        for k in [5000, 600_000] {
            let (mut c, options) = ([10.0f32; 2], by(method));
            let (a, b) = (overlapping(&[1.0], [1, k], [0, 0]), b.block(0..k, 0..2));
            let run = GemmOptions::new().with_plan_options(&options);
            gemm(MatrixViewMut::row_vector(&mut c[..]), a, b, &epilogue, run).unwrap();
            assert_eq!(c, [2.0 * k as f32 + 35.0, f32::INFINITY], "{method}");
        }
    }
}

#[test]
fn neither_threads_nor_workspace_change_a_long_sum() {
    let mut random = fastrand::Rng::with_seed(1);
    let values: Vec<f32> = (0..300_100).map(|_| random.f32()).collect();
    let pool = ThreadPool::new(3).unwrap();
    for [m, n, k] in [[1, 100, 20_000], [3, 100, 20_000], [20, 20, 300_000]] {
        let (a, b) = (
            overlapping(&values, [m, k], [1, 1]),
            overlapping(&values, [k, n], [1, 1]),
        );
        let product = |executor: &dyn Executor, bytes: usize| -> Vec<c64> {
            let mut c = Matrix::<f32>::poisoned([m, n], Order::Rows);
            let mut workspace = vec![0xff; bytes];
            let options = GemmOptions::new().with_executor(executor);
            let options = options.with_workspace(&mut workspace);
            gemm(c.view_mut(), a, b, &Epilogue::new(), options).unwrap();
            c.values()
        };
        let least = workspace_bytes::<f32>(Mnk::new(m, n, k));
        assert!(
            product(&Serial, least) == product(&pool, 8 << 20),
            "{m}×{n}×{k}"
        );
    }
}
