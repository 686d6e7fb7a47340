//! Int8 layers, bit for bit against integer arithmetic.

use tilewise_core::simd::Isa;
use tilewise_core::{Channels, Epilogue, FixedScale, Mnk, Requantization, c64};
use tilewise_stage::{GemmOptions, Packed, PlanOptions, gemm};

use crate::support::{Matrix, Order, positions, reference, tiny_caches};

fn bytes(size: [usize; 2], order: Order, seed: u64) -> Matrix<i8> {
    let mut random = fastrand::Rng::with_seed(seed);
    Matrix::from_fn(size, order, |_, _| random.i8(..))
}

#[test]
fn a_layer_matches_the_integer_reference() {
    let ([a_zero, b_zero], out_zero) = ([-128i8, 127], -7);
    for Mnk { m, n, k } in [
        Mnk::new(1, 37, 65),
        Mnk::new(37, 1, 65),
        Mnk::new(21, 50, 131),
    ] {
        let bias: Vec<i32> = (0..n as i32)
            .map(|j| 16_000 * k as i32 + 9000 * j)
            .collect();
        let multipliers: Vec<i64> = (0..n as i64).map(|j| (1 << 30) + 12_345_677 * j).collect();
        let scales: Vec<_> = multipliers
            .iter()
            .map(|&x| FixedScale::new(x as i32, 42).unwrap())
            .collect();
        let epilogue = Epilogue::new()
            .with_zero_points(a_zero, b_zero)
            .with_bias(Channels::PerColumn(&bias))
            .with_requantization(Requantization::new(Channels::PerColumn(&scales), out_zero));
        for order in Order::ALL {
            let (a, b) = (bytes([m, k], order, 1), bytes([k, n], order, 2));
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
            for isa in Isa::available() {
                let options = PlanOptions::new().with_isa(isa).with_caches(tiny_caches());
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
    for isa in Isa::available() {
        let (mut c, options) = (
            Matrix::<i32>::poisoned([9, 20], Order::Rows),
            PlanOptions::new().with_isa(isa),
        );
        let options = GemmOptions::new().with_plan_options(&options);
        gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), options).unwrap();
        assert_eq!(c.values(), reference(a.view(), b.view()));
    }
}
