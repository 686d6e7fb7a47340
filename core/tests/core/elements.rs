//! Conversions, activations and fixed-point scales.

use tilewise_core::{DType, Element, FixedScale, Scalar, bf16, c32, f16};

#[test]
fn a_cast_takes_the_nearest_value() {
    assert_eq!(
        [0.5, 1.5, -2.5, 1e9, f64::NAN].map(Element::cast::<i8>),
        [0, 2, -2, 127, 0]
    );
    assert_eq!(c32::new(1.5, 2.0).cast::<f64>(), 1.5);
    // Just above a tie, which rounding through `f32` would turn into one.
    assert_eq!((2049.0 + 1e-9f64).cast::<f16>().to_f32(), 2050.0);
    assert_eq!((257.0 + 1e-9f64).cast::<bf16>().to_f32(), 258.0);
}

#[test]
fn a_long_integer_is_rounded_once_or_not_at_all() {
    // Just above a tie of `f32`, which rounding through `f64` would turn into one.
    let long = (1i64 << 60) + (1 << 36) + 1;
    for value in [long, -long, i64::MIN, i64::MAX] {
        assert_eq!(value.cast::<f32>(), value as f32);
        assert_eq!(value.cast::<f64>(), value as f64);
        assert_eq!(value.checked_cast::<i64>(), Some(value));
        assert_eq!(value.checked_cast::<i32>(), None);
    }
    let limit = 2f64.powi(63);
    assert_eq!(
        [-limit, limit, 0.5, f64::NAN].map(Element::checked_cast::<i64>),
        [Some(i64::MIN), None, None, None]
    );
}

#[test]
fn every_type_parses_from_its_name_and_promotes_symmetrically() {
    for &a in DType::ALL {
        assert_eq!(a.to_string().parse(), Ok(a));
        for &b in DType::ALL {
            assert_eq!(a.promote(b), b.promote(a));
            assert!(a.promote(b).size() >= a.size().max(b.size()));
        }
    }
}

#[test]
fn gelu_matches_the_normal_distribution() {
    for (x, phi) in [
        (-3.0, 0.001_349_898_031_630_094_6),
        (0.0, 0.5),
        (1.0, 0.841_344_746_068_542_9),
    ] {
        assert!((f64::gelu(x) - x * phi).abs() < 1e-15);
    }
    for x in (-1000..1000i16).map(|step| f32::from(step) / 100.0) {
        assert!(
            (f64::from(x.gelu()) - f64::from(x).gelu()).abs() < 1e-6,
            "at {x}"
        );
    }
    assert!(f32::NAN.gelu().is_nan() && f32::NAN.relu().is_nan());
}

#[test]
fn a_fixed_scale_rounds_halves_up() {
    let quarter = FixedScale::from_f64(0.25).unwrap();
    assert_eq!(
        [-6, -2, 2, 5, i32::MAX].map(|sum| quarter.apply(sum)),
        [-1, 0, 1, 1, 1 << 29]
    );
    assert_eq!(FixedScale::from_f64(f64::NAN), None);
}
