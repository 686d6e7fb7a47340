//! Both roundings, bit for bit against their definitions.

use proptest::prelude::*;
use tilewise_core::{
    Activation, Channels, Epilogue, Error, FixedScale, MatrixViewMut, Requantization, Rounding,
};

/// `value / 2^shift` to the nearest, with halves up.
fn half_up(value: i128, shift: u8) -> i128 {
    (2 * value + (1 << shift)).div_euclid(2 << shift)
}

fn defined(sum: i32, multiplier: i32, shift: u8, rounding: Rounding) -> i128 {
    let product = i128::from(sum) * i128::from(multiplier);
    if rounding == Rounding::HalfUp || shift <= 31 {
        return half_up(product, shift);
    }
    let high = half_up(product, 31);
    high.signum() * half_up(high.abs(), shift - 31)
}

/// Integers of every length, many of which end in zeros and so make ties.
fn integers() -> impl Strategy<Value = i32> {
    (any::<i32>(), 0..32u32, 0..32u32).prop_map(|(bits, cut, zeros)| bits >> cut << zeros.min(cut))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn every_path_follows_the_definition(
        sums in prop::collection::vec(integers(), 16),
        multiplier in integers(),
        shift in 0..=62u8,
        rounding in prop::sample::select(&[Rounding::HalfUp, Rounding::Tflite][..]),
        [zero, one_end, other_end] in any::<[i8; 3]>(),
        is_relu in any::<bool>(),
    ) {
        let (least, most) = (one_end.min(other_end), one_end.max(other_end));
        let scale = Channels::Uniform(FixedScale::new(multiplier, shift).unwrap());
        let steps = Requantization::new(scale, zero).with_rounding(rounding);
        let epilogue = Epilogue::new()
            .with_activation(Activation::ALL[usize::from(is_relu)])
            .with_requantization(steps.with_range(least..=most));
        let expected: Vec<i8> = sums.iter().map(|&sum| {
            let sum = if is_relu { sum.max(0) } else { sum };
            let value = defined(sum, multiplier, shift, rounding) + i128::from(zero);
            value.clamp(least.into(), most.into()) as i8
        }).collect();

        let [mut row, mut column] = [[0i8; 16]; 2];
        epilogue.write_row(&mut row, &mut sums.clone(), 0, 0);
        epilogue.write_columns(&mut MatrixViewMut::column_vector(&mut column), (&sums, 16), [0, 0]);
        prop_assert_eq!(&row[..], &expected);
        prop_assert_eq!(&column[..], &expected);
        for (&sum, &expected) in sums.iter().zip(&expected) {
            prop_assert_eq!(epilogue.exactly(sum.into(), 0, 0, 0), i128::from(expected));
        }
    }
}

#[test]
fn a_multiplier_that_rounds_up_to_a_power_of_two_carries() {
    let nearly_half = FixedScale::from_f64(0.5 - 1e-11);
    assert_eq!(nearly_half, FixedScale::new(1 << 30, 31));
}

#[test]
fn an_empty_range_is_refused() {
    let (least, most) = (5, 4);
    let steps = Requantization::new(Channels::Uniform(FixedScale::new(1, 0).unwrap()), 0);
    let epilogue = Epilogue::<i32>::new().with_requantization(steps.with_range(least..=most));
    assert_eq!(epilogue.check(1, 1), Err(Error::EmptyRange { least, most }));
}
