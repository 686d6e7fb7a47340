//! The vector operations.

use tilewise_core::{Element, Executor, Scalar, Serial, ThreadPool, c64, f16};
use tilewise_stage::vector;

use crate::support::{for_each_type, poison};

fn whole<T: Element>(length: usize, seed: u64) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut part = || f64::from(random.i8(-4..=4));
    (0..length)
        .map(|_| T::from_c64(c64::new(part(), part())))
        .collect()
}

for_each_type!(element_wise_operations, reductions);

fn element_wise_operations<T: Element>() {
    let (pool, two, three) = (
        &ThreadPool::new(3).unwrap(),
        T::Acc::from_f64(2.0),
        T::Acc::from_f64(3.0),
    );
    for length in [0, 1, 37, 70_001] {
        let (x, old) = (whole::<T>(length, 1), whole::<T>(length, 2));
        let check = |operation: &dyn Fn(&mut [T]), rule: fn(c64, c64) -> c64| {
            let mut y = old.clone();
            operation(&mut y);
            let expected = old
                .iter()
                .zip(&x)
                .map(|(y, x)| T::from_c64(rule(y.to_c64(), x.to_c64())));
            assert!(expected.eq(y));
        };
        check(&|y| vector::fill(y, T::ONE, pool), |_, _| c64::from(1.0));
        check(&|y| vector::copy(y, &x, pool).unwrap(), |_, x| x);
        check(&|y| vector::scale(y, three, pool), |y, _| 3.0 * y);
        check(&|y| vector::axpy(y, two, &x, pool).unwrap(), |y, x| {
            2.0 * x + y
        });
        check(
            &|y| vector::axpby(y, two, &x, three, pool).unwrap(),
            |y, x| 2.0 * x + 3.0 * y,
        );
        check(&|y| vector::add(y, &x, pool).unwrap(), |y, x| y + x);
        check(&|y| vector::sub(y, &x, pool).unwrap(), |y, x| y - x);
        check(&|y| vector::mul(y, &x, pool).unwrap(), |y, x| y * x);
        check(
            &|y| vector::div(y, &vec![T::from_f64(-1.0); length], pool).unwrap(),
            |y, _| -y,
        );

        let mut y = vec![poison::<T>(); length];
        vector::axpby(&mut y, Element::ONE, &x, Element::ZERO, pool).unwrap();
        assert!(y == x);
    }
}

fn reductions<T: Element>() {
    for length in (0..70).chain([70_001]) {
        let (x, y) = (whole::<T>(length, 1), whole::<T>(length, 2));
        let total = |term: fn(c64, c64) -> c64| {
            x.iter()
                .zip(&y)
                .map(|(x, y)| term(x.to_c64(), y.to_c64()))
                .sum::<c64>()
        };
        assert_eq!(vector::sum(&x, &Serial).to_c64(), total(|x, _| x));
        assert_eq!(
            vector::dot(&x, &y, &Serial).unwrap().to_c64(),
            total(|x, y| x * y)
        );
        assert_eq!(
            vector::dot_conjugated(&x, &y, &Serial).unwrap().to_c64(),
            total(|x, y| Element::conj(x) * y)
        );
        let close = |found: f64, expected: f64| (found - expected).abs() <= 1e-10 * expected;
        assert!(close(
            vector::norm(&x, &Serial),
            total(|x, _| x.norm_sqr().into()).re.sqrt()
        ));
        assert!(close(
            vector::abs_sum(&x, &Serial),
            total(|x, _| x.magnitude().into()).re
        ));
    }
}

#[test]
fn threads_do_not_change_a_sum() {
    let mut random = fastrand::Rng::with_seed(1);
    let x: Vec<f32> = (0..3_000_000).map(|_| random.f32() - 0.5).collect();
    let sums = |executor: &dyn Executor| (vector::sum(&x, executor), vector::norm(&x, executor));
    assert_eq!(sums(&ThreadPool::new(5).unwrap()), sums(&Serial));
}

#[test]
fn a_norm_survives_extreme_elements() {
    for scale in [2f32.powi(100), 2f32.powi(-100), 0.0] {
        assert_eq!(
            vector::norm(&[3.0 * scale, 4.0 * scale], &Serial),
            5.0 * f64::from(scale)
        );
    }
    assert_eq!(
        vector::norm(&[3.0, 4.0].map(|x: f64| x.times(2f64.powi(900))), &Serial),
        5.0 * 2f64.powi(900)
    );
    assert_eq!(vector::norm(&[1.0, f32::INFINITY], &Serial), f64::INFINITY);
    assert!(vector::norm(&[f32::NAN, 1.0], &Serial).is_nan());
}

#[test]
fn a_cast_rounds_and_saturates() {
    let (mut bytes, mut halves) = ([0i8; 4], [f16::ZERO; 1]);
    vector::cast(&mut bytes, &[2.5f32, -3.5, 300.0, f32::NAN], &Serial).unwrap();
    vector::cast(&mut halves, &[2049.0f64], &Serial).unwrap();
    assert_eq!((bytes, halves[0].to_f32()), ([2, -4, 127, 0], 2048.0));
}

#[test]
fn unequal_lengths_are_refused() {
    let mut y = [1.0f32; 3];
    assert!(vector::axpy(&mut y, 1.0, &[1.0; 2], &Serial).is_err());
    assert!(vector::copy(&mut y, &[2.0; 4], &Serial).is_err());
    assert!(vector::dot(&y, &[1.0; 2], &Serial).is_err());
    assert_eq!(y, [1.0; 3]);
}
