//! Int8 layers, bit for bit against integer arithmetic.

use tilewise_core::{Channels, Epilogue, FixedScale, Mnk, Requantization, c64};
use tilewise_stage::{GemmOptions, Packed, gemm};

use crate::support::{Matrix, Order, every_kernel, positions, reference, tiny_caches};

#[test]
fn a_layer_matches_the_integer_reference() {
    let ([a_zero, b_zero], out_zero) = ([-128i8, 127], -7);
    for Mnk { m, n, k } in [
        Mnk::new(1, 37, 65),
        Mnk::new(37, 1, 65),
        Mnk::new(21, 50, 131),
        Mnk::new(3, 140, 131),
        Mnk::new(35, 140, 131),
    ] {
        let bias: Vec<i32> = (0..n as i32)
            .map(|j| 16_000 * k as i32 + 9000 * j)
            .collect();
        let multipliers: Vec<i64> = (0..n as i64).map(|j| (1 << 30) + 3_456_789 * j).collect();
        let scales: Vec<_> = multipliers
            .iter()
            .map(|&x| FixedScale::new(x as i32, 42).unwrap())
            .collect();
        let epilogue = Epilogue::new()
            .with_zero_points(a_zero, b_zero)
            .with_bias(Channels::PerColumn(&bias))
            .with_requantization(Requantization::new(Channels::PerColumn(&scales), out_zero));
        for order in Order::ALL {
            let (a, b) = (
                Matrix::<i8>::bytes([m, k], order, 1),
                Matrix::bytes([k, n], order, 2),
            );
            let (a, b) = (a.view(), b.view());
            let expected: Vec<c64> = positions([m, n])
                .map(|(i, j)| {
                    let centred = |x: Option<i8>, zero| i64::from(x.unwrap()) - i64::from(zero);
                    let terms =
                        (0..k).map(|p| centred(a.get(i, p), a_zero) * centred(b.get(p, j), b_zero));
                    let scaled = (terms.sum::<i64>() + i64::from(bias[j])) * multipliers[j];
                    let rounded = (scaled + (1 << 41)) >> 42;
                    c64::from((rounded + i64::from(out_zero)).clamp(-128, 127) as f64)
                })
                .collect();
            assert!(
                expected.iter().any(|x| x.re.abs() < 127.0),
                "everything saturates"
            );
            for options in every_kernel::<i8>() {
                let options = options.with_caches(tiny_caches());
                let options = || GemmOptions::new().with_plan_options(&options);
                let mut c = Matrix::<i8>::poisoned([m, n], order);
                gemm(c.view_mut(), a, b, &epilogue, options()).unwrap();
                assert_eq!(c.values(), expected);

                let (a, b) = (Packed::lhs(a).unwrap(), Packed::rhs(b).unwrap());
                let mut c = Matrix::<i8>::poisoned([m, n], order);
                gemm(c.view_mut(), &a, &b, &epilogue, options()).unwrap();
                assert_eq!(c.values(), expected);
            }
        }
    }
}

#[test]
fn the_extremes_do_not_saturate_on_the_way() {
    let a = Matrix::from_fn([9, 1001], Order::Rows, |_, _| i8::MIN);
    let b = Matrix::from_fn([1001, 20], Order::Rows, |_, j| {
        if j % 2 == 0 { i8::MIN } else { i8::MAX }
    });
    for options in every_kernel::<i8>() {
        let mut c = Matrix::<i32>::poisoned([9, 20], Order::Rows);
        let options = GemmOptions::new().with_plan_options(&options);
        gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), options).unwrap();
        assert_eq!(c.values(), reference(a.view(), b.view()));
    }
}

#[test]
fn either_zero_point_alone_is_scaled_with_the_sums() {
    // Each side in turn is longer than the pieces in which an operand is summed.
    for Mnk { m, n, k } in [
        Mnk::new(1030, 9, 21),
        Mnk::new(9, 1030, 21),
        Mnk::new(9, 70, 1030),
    ] {
        for (order, [a_zero, b_zero]) in
            Order::ALL
                .into_iter()
                .zip([[5, 0], [0, -9], [127, 0], [-3, 8]])
        {
            let (a, b) = (
                Matrix::<i8>::bytes([m, k], order, 1),
                Matrix::<i8>::bytes([k, n], order, 2),
            );
            let old = Matrix::<i32>::bytes([m, n], Order::Rows, 3);
            let [x, y] = [(&a, a_zero), (&b, b_zero)].map(|(matrix, zero)| {
                let view = matrix.view();
                let centred = |i, j| i32::from(view.get(i, j).unwrap()) - i32::from(zero);
                Matrix::from_fn(view.size(), Order::Rows, centred)
            });
            let sums = reference(x.view(), y.view()).into_iter().zip(old.values());
            let expected: Vec<c64> = sums.map(|(sum, old)| 3.0 * sum - 2.0 * old).collect();
            let epilogue = Epilogue::linear(3, -2).with_zero_points(a_zero, b_zero);
            for options in every_kernel::<i8>() {
                let (mut c, run) = (old.clone(), GemmOptions::new().with_plan_options(&options));
                gemm(c.view_mut(), a.view(), b.view(), &epilogue, run).unwrap();
                assert!(
                    c.values() == expected,
                    "{m}×{n}×{k} in {order:?} with {options:?}"
                );
            }
        }
    }
}
