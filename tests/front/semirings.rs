//! Products over semirings and under masks, on every device.

use tilewise::dispatch::{Call, DispatchKey, SemiringArguments, Subject, ops};
use tilewise::{
    Array, Context, Coo, Csr, DType, Format, MatmulOptions, Operand, Semiring, SparseTensor, c32,
};

use crate::support::*;

fn over<'a>(semiring: Semiring) -> MatmulOptions<'a> {
    MatmulOptions::new().with_semiring(semiring)
}

/// Checks the product with each kind of mask. Verification recomputes all of so small a one.
fn check(context: &Context, a: &dyn Operand, b: &dyn Operand, mask: &dyn Operand) {
    for &semiring in Semiring::ALL {
        let plain = over(semiring);
        for options in [
            plain,
            plain.with_mask(mask),
            plain.with_complemented_mask(mask),
        ] {
            let (c, heard) = choices(&context.verified(), |it| it.matmul_with(a, b, options));
            let c = c.unwrap_or_else(|error| panic!("{a:?} by {b:?} over {semiring}: {error}"));
            assert_eq!(c.is_sparse(), a.is_sparse() && b.is_sparse());
            assert_eq!(chosen(&heard, Subject::Mode), Some("verified"));
        }
    }
}

#[test]
fn any_layout_of_factors_and_masks_stays_on_its_device() {
    for context in every_device() {
        let up = |x: &dyn Operand| context.upload(x).unwrap();
        let (a, b, turned) = (
            up(&sparse::<f32>([9, 30], 1)),
            up(&sparse::<f32>([30, 12], 2)),
            up(&sparse::<f32>([12, 30], 3)),
        );
        let (left, right) = (
            up(&dense::<f32>([30, 9], 4)),
            up(&dense::<f32>([30, 12], 5)),
        );
        let (mask, turned_mask) = (up(&sparse::<i8>([9, 12], 6)), sparse::<f32>([12, 9], 7));
        check(&context, &a, &b, &mask);
        check(
            &context,
            &a,
            &turned.view().transposed(),
            &turned_mask.view().transposed(),
        );
        check(&context, &a, &right, &mask);
        check(&context, &left.view().transposed(), &b, &mask);

        let (vector, row) = (
            right.view().select(1, 3).unwrap(),
            up(&sparse::<f32>([1, 30], 8)),
        );
        let (nine, twelve) = (sparse::<f32>([1, 9], 9), sparse::<f32>([12, 1], 10));
        check(&context, &a, &vector, &nine);
        check(&context, &vector, &b, &twelve);
        check(&context, &row, &b, &twelve.view().transposed());
        check(
            &context,
            &a,
            &row.view().transposed(),
            &nine.view().transposed(),
        );
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn every_real_type_and_format_is_taken() {
    let (a, host) = (sparse::<f32>([12, 12], 1), cpu());
    for context in every_device() {
        for (&dtype, &format) in DType::ALL.iter().zip(Format::ALL.iter().cycle()) {
            if !dtype.is_complex() {
                let a = host
                    .to_sparse(&host.cast(&a, dtype).unwrap(), format)
                    .unwrap();
                let options = over(Semiring::MaxPlus).with_complemented_mask(&a);
                let c = context.verified().matmul_with(&a, &a, options).unwrap();
                assert_eq!(c.dtype(), dtype.accumulator());
            }
        }
        // A GPU has no sparse `i8` or `i64`.
        let expected = 2 * usize::from(context.device().device.is_vulkan());
        assert_eq!(context.fallbacks(), expected);
    }
}

#[test]
fn products_of_i32_stay_on_their_device() {
    for context in every_device() {
        let up = |x: &dyn Operand| context.upload(x).unwrap();
        let (a, b) = (sparse::<i32>([9, 30], 1), sparse::<i32>([30, 12], 2));
        let (left, right) = (dense::<i32>([9, 30], 3), dense::<i32>([30, 12], 4));
        let mask = up(&sparse::<i32>([9, 12], 5));
        let pairs: [[&dyn Operand; 2]; 3] = [[&a, &b], [&a, &right], [&left, &b]];
        for [a, b] in pairs {
            check(&context, &up(a), &up(b), &mask);
            let c = context.download(&context.matmul(&up(a), &up(b)).unwrap());
            assert_eq!(elements(&c.unwrap()), reference(a, b));
        }
        assert_eq!(context.fallbacks(), 0);

        // What the device lacks still works.
        let doubled = context.matmul_with(&up(&a), &up(&b), MatmulOptions::new().with_alpha(2));
        let (sum, product) = (context.add(&up(&a), &up(&a)).unwrap(), doubled.unwrap());
        let [sum, product] = [sum, product].map(|x| context.download(&x).unwrap());
        assert_eq!(elements(&product), reference(&sum, &b));
    }
}

#[test]
fn the_second_factor_is_the_second_whichever_is_sparse() {
    let edge: Csr<f32> = Csr::new((2, 2), vec![0, 1, 1], vec![1], vec![7.0]).unwrap();
    let column: Coo<f32> = Coo::from_triplets((2, 1), [(1, 0, 2.0)]).unwrap();
    for context in every_device() {
        let least = |a: &dyn Operand, b: &dyn Operand| {
            context
                .matmul_with(a, b, over(Semiring::MinSecond))
                .unwrap()
        };
        let numbers = |c: Array| context.to_vec::<f32>(&c).unwrap();
        assert_eq!(numbers(least(&edge, &[1.0f32, 2.0])), [2.0, f32::INFINITY]);
        assert_eq!(numbers(least(&[1.0f32, 2.0], &edge)), [f32::INFINITY, 7.0]);
        assert!(
            least(&edge, &column)
                .into_csr::<f32>()
                .unwrap()
                .entries()
                .eq([(0, 0, 2.0)])
        );
    }
}

#[test]
fn an_overflow_leaves_the_output_unchanged() {
    let edges: Csr<i32> = Csr::new((2, 2), vec![0, 1, 2], vec![0, 1], vec![1, 5]).unwrap();
    for context in every_device() {
        let mut c = context.upload(&[0; 2]).unwrap();
        let mut run =
            |semiring, x: [i32; 2]| context.matmul_into(&mut c, &edges, &x, over(semiring));
        run(Semiring::MinPlus, [3, i32::MAX]).unwrap();
        for semiring in [Semiring::MinPlus, Semiring::PlusTimes] {
            let error = run(semiring, [9, i32::MAX - 1]).unwrap_err().to_string();
            assert!(
                error.contains("overflows i32") && error.contains("i64"),
                "{error}"
            );
        }
        assert_eq!(context.to_vec::<i32>(&c).unwrap(), [4, i32::MAX]);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let (a, x, complex) = (
        sparse::<f32>([6, 6], 1),
        dense::<f32>([6, 6], 2),
        sparse::<c32>([6, 6], 3),
    );
    let (batch, small, tropical) = (
        dense::<f32>([2, 6, 6], 4),
        sparse::<f32>([5, 6], 5),
        over(Semiring::MinPlus),
    );
    for context in every_device() {
        let refusal =
            |a: &dyn Operand, b: &dyn Operand, options| context.matmul_with(a, b, options).err();
        let mut plan = context.prepare_left(&a).unwrap();
        let cases = [
            (refusal(&x, &x, tropical), "a sparse factor"),
            (refusal(&a, &batch, tropical), "no batch"),
            (refusal(&complex, &complex, tropical), "not defined for c32"),
            (refusal(&a, &x, tropical.with_alpha(2.0)), "an epilogue"),
            (
                refusal(&a, &a, tropical.with_mask(&x)),
                "a sparse mask of shape 6×6",
            ),
            (
                refusal(&a, &a, tropical.with_mask(&small)),
                "a sparse mask of shape 6×6",
            ),
            (refusal(&a, &a, tropical.with_kernel("hash")), "\"dots\""),
            (refusal(&a, &x, tropical.with_kernel("dots")), "\"rows\""),
            (context.plan(&a, [6], tropical).err(), "in a plan"),
            (
                plan.run_with(&mut x.clone(), &x, MatmulOptions::new().with_mask(&a))
                    .err(),
                "in a plan",
            ),
        ];
        for (error, part) in cases {
            let error = error.expect(part).to_string();
            assert!(error.contains(part), "{error}");
        }
    }
}

#[test]
fn verification_finds_a_wrong_value_and_a_wrong_pattern() {
    type Fault = fn(&mut Vec<(usize, usize, f64)>);
    let faults: [(Fault, &str); 3] = [
        (|entries| entries[3].2 += 1e-9, "but should be"),
        (
            |entries| entries.truncate(entries.len() - 1),
            "has a term, but is not stored",
        ),
        (
            |entries| entries.push((0, 0, 1.0)),
            "is stored, but has no term or is masked out",
        ),
    ];
    let (a, mask) = (
        sparse::<f64>([20, 20], 1),
        Coo::<f64>::from_triplets((20, 20), [(0, 0, 1.0)]).unwrap(),
    );
    for (fault, part) in faults {
        let (context, honest) = (
            cpu(),
            ops::SEMIRING_MATMUL.handle(cpu().dispatcher()).unwrap(),
        );
        let faulty = move |call: &Call<'_>, arguments: SemiringArguments<'_>| {
            let c = honest
                .redispatch(call.scope(), DispatchKey::SPARSE_CPU.into(), arguments)?
                .into_csr::<f64>()?;
            let mut entries = c.entries().collect();
            fault(&mut entries);
            Ok(Array::new(Coo::<f64>::from_triplets(c.shape(), entries)?))
        };
        let _guard = ops::SEMIRING_MATMUL
            .implement(
                context.dispatcher(),
                DispatchKey::SPARSE_CPU,
                file!(),
                faulty,
            )
            .unwrap();
        let options = over(Semiring::MaxTimes).with_complemented_mask(&mask);
        let error = context
            .verified()
            .matmul_with(&a, &a, options)
            .unwrap_err()
            .to_string();
        assert!(error.contains(part), "{error}");
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_counts_triangles_and_relaxes_distances() {
    let folder = crate::folder::Folder::new();
    let banner = "%%MatrixMarket matrix coordinate pattern general";
    let edges = "4 4 5\n2 1\n3 1\n3 2\n4 2\n4 3\n";
    std::fs::write(folder.path("l.mtx"), format!("{banner}\n{edges}")).unwrap();
    let distances = tilewise::Tensor::from_vec(vec![0.0, 5.0, 3.0, 9.0], [4]).unwrap();
    tilewise::io::write(folder.path("d.npy"), &distances).unwrap();
    for device in every_device().map(|context| context.device().device) {
        let matmul = |words| {
            let rest = "--dtype f32 --verify --no-fallback --device";
            folder.run(&format!("matmul l.mtx {words} {rest} {device}"), 0);
        };
        let entries = || {
            let c = tilewise::io::read::<f64>(folder.path("c.mtx")).unwrap();
            c.into_sparse().unwrap().entries().collect::<Vec<_>>()
        };
        matmul("l.mtx --semiring plus_pair --mask l.mtx -o c.mtx");
        assert_eq!(entries(), [(2, 0, 1.0), (3, 1, 1.0)]);
        matmul("l.mtx --mask l.mtx --complement -o c.mtx");
        assert_eq!(entries(), [(3, 0, 2.0)]);
        matmul("d.npy --semiring min_plus -o c.npy");
        let c = tilewise::io::read::<f64>(folder.path("c.npy")).unwrap();
        assert_eq!(
            c.into_dense().unwrap().as_slice(),
            [f64::INFINITY, 1.0, 1.0, 4.0]
        );
    }
    folder.run("matmul l.mtx l.mtx --complement -o c.mtx", 2);
    folder.run("matmul l.mtx l.mtx --semiring min_plus --top 1 -o c.mtx", 2);
}
