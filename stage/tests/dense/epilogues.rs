//! Scaling, bias and activation, applied once whatever the method and the orientation.

use tilewise_core::{Activation, Channels, Element, Epilogue, Mnk, Scalar, c64, f16};
use tilewise_stage::{GemmOptions, PlanOptions, gemm};

use crate::support::{Matrix, Order, for_each_type, positions, reference, tiny_caches};

const SIZES: [Mnk; 7] = [
    Mnk::new(7, 9, 5),
    Mnk::new(2, 3, 0),
    Mnk::new(1, 40, 30),
    Mnk::new(40, 1, 30),
    Mnk::new(5, 140, 70),
    Mnk::new(140, 5, 70),
    Mnk::new(100, 110, 40),
];

/// Compares a product with `rule(sum, old value, row, column)`, for every size and layout.
fn check<T: Element, O: Element<Acc = T::Acc>>(
    size: Mnk,
    epilogue: &Epilogue<'_, T::Acc>,
    rule: impl Fn(c64, c64, usize, usize) -> c64,
) {
    let Mnk { m, n, k } = size;
    let options = PlanOptions::new().with_caches(tiny_caches());
    for (operands, output) in positions([2, 4]).map(|(i, j)| (Order::ALL[i], Order::ALL[j])) {
        let (a, b) = (
            Matrix::<T>::whole([m, k], operands, 1),
            Matrix::<T>::whole([k, n], operands, 2),
        );
        let mut c = Matrix::<O>::whole([m, n], output, 3);
        let expected: Vec<c64> = (reference(a.view(), b.view()).into_iter().zip(c.values()))
            .zip(positions([m, n]))
            .map(|((sum, old), (i, j))| O::from_c64(rule(sum, old, i, j)).to_c64())
            .collect();
        let options = GemmOptions::new().with_plan_options(&options);
        gemm(c.view_mut(), a.view(), b.view(), epilogue, options).unwrap();
        assert!(
            c.values() == expected,
            "{size}, {operands:?} into {output:?}"
        );
    }
}

for_each_type!(alpha_and_beta_scale);

fn alpha_and_beta_scale<T: Element>() {
    let [alpha, beta] = [c64::new(2.0, 1.0), c64::new(-3.0, 2.0)].map(T::Acc::from_c64);
    let epilogue = Epilogue::new().with_alpha(alpha).with_beta(beta);
    for size in SIZES {
        check::<T, T::Acc>(size, &epilogue, |sum, old, _, _| {
            alpha.to_c64() * sum + beta.to_c64() * old
        });
    }
}

#[test]
fn a_bias_follows_its_axis_and_precedes_the_activation() {
    for size in SIZES {
        let ramp = |length: usize| (0..length).map(|i| i as f32 - 9.0).collect::<Vec<_>>();
        let (rows, columns) = (ramp(size.m), ramp(size.n));
        for bias in [
            Channels::PerRow(&rows[..]),
            Channels::PerColumn(&columns[..]),
        ] {
            let epilogue = Epilogue::new()
                .with_beta(1.0)
                .with_bias(bias)
                .with_activation(Activation::Relu);
            let rule = |sum: c64, old: c64, i, j| {
                c64::from((sum.re + old.re + f64::from(bias.at(i, j))).max(0.0))
            };
            check::<f32, f32>(size, &epilogue, rule);
            check::<f16, f16>(size, &epilogue, rule);
        }
    }
}

#[test]
fn gelu_is_applied_to_the_whole_sum() {
    let epilogue = Epilogue::new()
        .with_alpha(0.125)
        .with_activation(Activation::Gelu);
    for size in SIZES {
        check::<f64, f64>(size, &epilogue, |sum, _, _, _| {
            c64::from((sum.re / 8.0).gelu())
        });
    }
}
