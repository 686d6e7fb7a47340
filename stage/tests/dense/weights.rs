//! Products of `f32` and narrower weights, against those weights in `f64`.

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{
    Activation, Channels, Element, Epilogue, MatrixView, Tensor, ThreadPool, WeightFormat, bf16,
    f16,
};
use tilewise_stage::{
    Activations, GemmOptions, Method, MixedOperand, Operand, Packed, PackedQuantized, PlanOptions,
    mixed_gemm, mixed_workspace_bytes,
};

use crate::random_weights::weights;
use crate::support::{Matrix, Order, positions, tiny_caches};

/// Each result must be within the documented bound of `x·rowsᵀ`.
#[track_caller]
fn assert_product(
    c: MatrixView<'_, f32>,
    x: MatrixView<'_, f32>,
    rows: MatrixView<'_, f32>,
    activations: Activations,
    what: impl std::fmt::Debug,
) {
    let line = |matrix: MatrixView<'_, f32>, row| {
        Vec::from_iter((0..matrix.size()[1]).map(|at| f64::from(matrix.get(row, at).unwrap())))
    };
    let lines = |matrix: MatrixView<'_, f32>| {
        Vec::from_iter((0..matrix.rows()).map(|row| line(matrix, row)))
    };
    let (x, rows) = (lines(x), lines(rows));
    for (i, j) in positions(c.size()) {
        let (mut sum, mut bound) = (0.0, 0.0);
        for (x, weights) in x[i].chunks(32).zip(rows[j].chunks(32)) {
            let peak =
                |values: &[f64]| values.iter().fold(0.0, |peak, value| value.abs().max(peak));
            let step = if activations == Activations::Int8 {
                peak(x) / 253.0
            } else {
                0.0
            };
            for (x, weight) in x.iter().zip(weights) {
                sum += x * weight;
                bound += weight.abs() * (step + 2e-6 * x.abs());
            }
        }
        let found = f64::from(c.get(i, j).unwrap());
        assert!(
            (found - sum).abs() <= bound,
            "{what:?}: ({i}, {j}) is {found}, not {sum} ± {bound}"
        );
    }
}

fn multiply<'a>(
    x: &'a Matrix<f32>,
    b: impl Into<MixedOperand<'a>>,
    activations: Activations,
    options: GemmOptions<'_>,
) -> Matrix<f32> {
    let b = b.into();
    let mut c = Matrix::poisoned([x.view().rows(), b.size()[1]], Order::Rows);
    mixed_gemm(
        c.view_mut(),
        x.view(),
        b,
        activations,
        &Epilogue::new(),
        options,
    )
    .unwrap();
    c
}

#[test]
fn every_format_runs_on_every_kernel() {
    for &format in WeightFormat::ALL {
        let depth = 777usize.next_multiple_of(format.block_weights());
        let (weights, decoded) = weights(format, [75, depth]);
        for (isa, rows) in
            Isa::available().flat_map(|isa| [1, 2, 3, 5, 8, 13].map(|rows| (isa, rows)))
        {
            let x = Matrix::<f32>::random([rows, depth], Order::ALL[rows % 4], 1);
            let extensions = [Extension::Vnni, Extension::NeonDot, Extension::None]
                .into_iter()
                .filter(|&it| isa.has(it));
            let rounded = extensions.map(|extension| (Activations::Int8, extension));
            for (activations, extension) in rounded.chain([(Activations::Exact, Extension::None)]) {
                for method in [Method::MatrixVector, Method::Packed] {
                    let plan = PlanOptions::new()
                        .with_isa(isa)
                        .with_extension(extension)
                        .with_method(method);
                    let c = multiply(
                        &x,
                        weights.view().transposed(),
                        activations,
                        GemmOptions::new().with_plan_options(&plan),
                    );
                    assert_product(
                        c.view(),
                        x.view(),
                        decoded.matrix().unwrap(),
                        activations,
                        (format, rows, activations, plan),
                    );
                }
            }
        }
    }
}

#[test]
fn threads_packing_and_workspace_change_no_bit() {
    let (pool, small) = (
        ThreadPool::new(3).unwrap(),
        PlanOptions::new().with_caches(tiny_caches()),
    );
    for &format in WeightFormat::ALL {
        let (weights, decoded) = weights(format, [384, 1280]);
        let (b, bytes) = (weights.view().transposed(), weights.view().bytes().len());
        let packed = PackedQuantized::rhs(b).unwrap();
        assert!(packed.bytes() <= bytes + bytes / 10, "{format}");
        for (rows, activations) in [1, 4, 31]
            .into_iter()
            .flat_map(|rows| [(rows, Activations::Exact), (rows, Activations::Int8)])
        {
            let x = Matrix::<f32>::random([rows, 1280], Order::Rows, 2);
            let first = multiply(&x, b, activations, GemmOptions::new());
            assert_product(
                first.view(),
                x.view(),
                decoded.matrix().unwrap(),
                activations,
                (format, rows),
            );
            let mut workspace = vec![0; mixed_workspace_bytes(1280)];
            let others = [
                multiply(
                    &x,
                    &packed,
                    activations,
                    GemmOptions::new().with_executor(&pool),
                ),
                multiply(
                    &x,
                    b,
                    activations,
                    GemmOptions::new()
                        .with_executor(&pool)
                        .with_plan_options(&small),
                ),
                multiply(
                    &x,
                    b,
                    activations,
                    GemmOptions::new().with_workspace(&mut workspace),
                ),
            ];
            assert!(
                others.iter().all(|other| other.values() == first.values()),
                "{format}, {rows} rows, {activations:?}"
            );
        }
    }
}

#[test]
fn weights_may_be_on_either_side_and_either_way_round() {
    for &format in WeightFormat::ALL {
        let (weights, decoded) = weights(format, [37, 256]);
        for (view, rows) in [
            (weights.view(), decoded.matrix().unwrap()),
            (
                weights.view().transposed(),
                decoded.matrix().unwrap().transposed(),
            ),
        ] {
            let ([channels, depth], packed) = (view.size(), PackedQuantized::lhs(view).unwrap());
            for (vectors, a) in [
                (1, MixedOperand::from(view)),
                (9, view.into()),
                (9, (&packed).into()),
            ] {
                let x = Matrix::<f32>::random([depth, vectors], Order::Rows, 3);
                let mut c = Matrix::<f32>::poisoned([channels, vectors], Order::Rows);
                mixed_gemm(
                    c.view_mut(),
                    a,
                    x.view(),
                    Activations::Exact,
                    &Epilogue::new(),
                    GemmOptions::new(),
                )
                .unwrap();
                assert_product(
                    c.view().transposed(),
                    x.view().transposed(),
                    rows,
                    Activations::Exact,
                    view,
                );
            }
        }
    }
}

#[test]
fn halves_are_multiplied_as_they_are() {
    fn check<T: Element>()
    where
        for<'a> MixedOperand<'a>: From<Operand<'a, T>>,
    {
        for (order, rows) in Order::ALL
            .into_iter()
            .flat_map(|order| [1, 3, 8, 40].map(|rows| (order, rows)))
        {
            let (b, x) = (
                Matrix::<T>::random([600, 83], order, 4),
                Matrix::<f32>::random([rows, 600], Order::Rows, 5),
            );
            let wide = Tensor::from_fn([83, 600], |[j, at]| {
                b.view().get(at, j).unwrap().to_f64() as f32
            })
            .unwrap();
            let packed = Packed::rhs(b.view()).unwrap();
            for operand in [Operand::from(b.view()), (&packed).into()] {
                // Only quantised weights round the activations.
                let c = multiply(&x, operand, Activations::Int8, GemmOptions::new());
                assert_product(
                    c.view(),
                    x.view(),
                    wide.matrix().unwrap(),
                    Activations::Exact,
                    (T::DTYPE, order, rows),
                );
            }
        }
    }
    check::<f16>();
    check::<bf16>();
}

#[test]
fn the_epilogue_is_applied_even_with_no_depth() {
    for (rows, depth) in [(1, 0), (9, 0), (1, 64), (9, 64)] {
        let (weights, x) = (
            weights(WeightFormat::Q4_0, [5, depth]).0,
            Matrix::<f32>::random([rows, depth], Order::Rows, 6),
        );
        let (b, bias) = (weights.view().transposed(), [-9.0, 1.0, 2.0, 3.0, 4.0]);
        let (sums, mut c) = (
            multiply(&x, b, Activations::Exact, GemmOptions::new()),
            Matrix::<f32>::whole([rows, 5], Order::Columns, 7),
        );
        let epilogue = Epilogue::new()
            .with_alpha(2.0)
            .with_beta(1.0)
            .with_bias(Channels::PerColumn(&bias))
            .with_activation(Activation::Relu);
        let old = c.values();
        mixed_gemm(
            c.view_mut(),
            x.view(),
            b,
            Activations::Exact,
            &epilogue,
            GemmOptions::new(),
        )
        .unwrap();
        for (nth, found) in c.values().iter().enumerate() {
            let expected =
                (2.0 * sums.values()[nth].re + old[nth].re + f64::from(bias[nth % 5])).max(0.0);
            assert!(
                (found.re - expected).abs() < 1e-5,
                "{rows}×{depth}: {found}, not {expected}"
            );
        }
    }
}

#[test]
fn a_nan_reaches_only_its_own_row() {
    let (weights, _) = weights(WeightFormat::Q4K, [20, 512]);
    for (rows, activations) in [
        (2, Activations::Int8),
        (20, Activations::Int8),
        (2, Activations::Exact),
    ] {
        let x = Matrix::from_fn([rows, 512], Order::Rows, |i, j| {
            if (i, j) == (1, 300) { f32::NAN } else { 1.0 }
        });
        let c = multiply(
            &x,
            weights.view().transposed(),
            activations,
            GemmOptions::new(),
        );
        assert!(
            c.values()
                .iter()
                .enumerate()
                .all(|(nth, value)| value.is_nan() == (nth / 20 == 1))
        );
    }
}
