//! Every instruction set's vectors against scalar arithmetic.

use std::marker::PhantomData;

use tilewise_core::simd::{Isa, Kernel, Simd, Vector, VectorOf};
use tilewise_core::{DType, Element, Scalar, c64, with_dtype};

struct Laws<T>(PhantomData<T>);

impl<T: Element> Kernel for Laws<T> {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let lanes = VectorOf::<T::Acc, S>::LANES;
        let values = |start: f64| -> Vec<T> {
            (0..lanes)
                .map(|lane| T::from_c64(c64::new(start + lane as f64, 2.0 - lane as f64)))
                .collect()
        };
        let (xs, ys) = (values(-5.0), values(3.0));
        let (x, y) = (T::load_wide(simd, &xs), T::load_wide(simd, &ys));
        let check = |found: VectorOf<T::Acc, S>, rule: &dyn Fn(c64, c64) -> c64| {
            let expected = xs
                .iter()
                .zip(&ys)
                .map(|(x, y)| T::Acc::from_c64(rule(x.to_c64(), y.to_c64())));
            assert_eq!(
                found.lanes()[..lanes],
                expected.collect::<Vec<_>>(),
                "{}",
                T::DTYPE
            );
        };
        check(x + y, &|x, y| x + y);
        check(x - y, &|x, y| x - y);
        check(x * y, &|x, y| x * y);
        check(x.mul_add(y, x), &|x, y| x * y + x);
        check(x.scaled_add(ys[0].widen(), y), &|x, y| {
            x * ys[0].to_c64() + y
        });
        check(x.conj(), &|x, _| Element::conj(x));
        assert_eq!(
            x.sum(),
            xs.iter()
                .map(|x| x.widen())
                .fold(T::Acc::ZERO, Scalar::plus)
        );

        let woven = x
            .interleave(y)
            .map(|half| half.lanes()[..lanes].to_vec())
            .concat();
        assert!(
            xs.iter()
                .zip(&ys)
                .flat_map(|(x, y)| [x.widen(), y.widen()])
                .eq(woven)
        );

        for count in 0..=lanes {
            let padded = |rest| {
                xs[..count]
                    .iter()
                    .map(|x| x.widen())
                    .chain(std::iter::repeat(rest))
                    .take(lanes)
            };
            assert!(
                padded(T::Acc::ZERO)
                    .eq(T::load_wide_partial(simd, &xs[..count]).lanes()[..lanes].to_vec())
            );
            let mut target = vec![T::Acc::ONE; lanes];
            x.store_partial(&mut target[..count]);
            assert!(padded(T::Acc::ONE).eq(target));
        }
    }
}

#[test]
fn vectors_agree_with_scalars() {
    for isa in Isa::available() {
        for &dtype in DType::ALL {
            with_dtype!(dtype, T => isa.run(Laws::<T>(PhantomData)));
        }
    }
}

#[test]
fn the_detected_set_and_the_portable_one_are_available() {
    let available: Vec<_> = Isa::available().collect();
    assert!(available.contains(&Isa::detect()) && available.contains(&Isa::PORTABLE));
}

#[test]
fn a_gather_reads_each_lanes_place() {
    struct Gather;

    impl Kernel for Gather {
        type Output = ();

        fn run<S: Simd>(self, simd: S) {
            let source: Vec<f64> = (0..=u16::MAX).map(f64::from).collect();
            let (places, lanes) = ([u16::MAX, 0, 7, 7, 40_000, 1, 300, 2], S::F64::LANES);
            // SAFETY: `source` has an element for every `u16`.
            #[allow(unsafe_code)]
            let found = unsafe { simd.gather_f64(&source, &places) };
            assert_eq!(found.lanes()[..lanes], places.map(f64::from)[..lanes]);
        }
    }

    Isa::available().for_each(|isa| isa.run(Gather));
}
