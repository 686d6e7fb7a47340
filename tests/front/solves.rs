//! Triangular solves and incomplete factorisations, on every device.

use tilewise::dispatch::{DispatchKey, Subject, ops};
use tilewise::{Array, Coo, DType, Element, Error, Operand, Tensor, Trace, Triangle, c32};

use crate::support::*;

/// A matrix whose diagonal outweighs its other entries.
fn dominant<T: Element>(order: usize) -> Array {
    let diagonal = (0..order).map(|i| (i, i, T::from_f64(128.0)));
    let diagonal: Coo<T> = Coo::from_triplets((order, order), diagonal).unwrap();
    cpu()
        .add(&sparse::<T>([order, order], 1), &diagonal)
        .unwrap()
}

#[test]
fn a_solve_undoes_a_product_wherever_its_operands_are() {
    let (l, x) = (
        cpu().ic0(&dominant::<f32>(40)).unwrap(),
        dense::<f32>([40, 9], 2),
    );
    for context in every_device() {
        let on_device = context.upload(&l).unwrap();
        for (a, triangle) in [
            (l.view(), Triangle::Lower),
            (on_device.view().transposed(), Triangle::Upper),
        ] {
            let b = context.matmul(&a, &x).unwrap();
            let mut plan = context.plan_triangular(&a, triangle).unwrap();
            let mut solutions = [
                Array::new(dense::<f32>([40, 9], 3)),
                context.zeros([40, 9], DType::F32).unwrap(),
            ];
            solutions
                .iter_mut()
                .for_each(|found| plan.run(found, &b).unwrap());
            let once = context.solve_triangular(&a, &b, triangle).unwrap();
            assert_eq!(once.keys(), b.keys());
            for found in solutions.iter().chain([&once]) {
                let error = context.norm(&context.sub(found, &x).unwrap()).unwrap();
                assert!(context.to_f64(&error).unwrap() < 1e-4, "{plan}");
            }
        }
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn modes_see_each_solve_and_complex_values_fall_back() {
    for context in every_device() {
        let trace = Trace::new();
        let watched = context.verified().traced(&trace);
        let operands = [
            (dominant::<f32>(30), Array::new(dense::<f32>([30, 2], 1))),
            (dominant::<c32>(30), Array::new(dense::<c32>([30, 2], 1))),
        ];
        for (a, b) in &operands {
            let (lu, b) = (
                context.ilu0(a).unwrap(),
                b.view().select(1, 1).unwrap().conjugated(),
            );
            let mut x = context.zeros([30], a.dtype()).unwrap();
            for &triangle in Triangle::ALL {
                let ((), heard) = choices(&watched, |it| {
                    let mut plan = it.plan_triangular(&lu.view().adjoint(), triangle).unwrap();
                    plan.run(&mut x, &b).unwrap();
                });
                assert_eq!(chosen(&heard, Subject::Kernel), Some("levels"));
                assert_eq!(chosen(&heard, Subject::Mode), Some("verified"));
            }
        }
        let solves = trace
            .events()
            .into_iter()
            .filter(|it| it.operator == ops::SOLVE.name());
        assert_eq!(solves.count(), 8);
        assert_eq!(
            context.fallbacks(),
            4 * usize::from(context.device().device.is_vulkan())
        );
    }
}

#[test]
fn verification_finds_a_wrong_solution() {
    let (context, a) = (cpu(), dominant::<f64>(10));
    let copying = ops::SOLVE.implement(
        context.dispatcher(),
        DispatchKey::SPARSE_CPU,
        file!(),
        |call, (x, _, b, _)| ops::COPY.call_from(call, DispatchKey::CPU, (x, b)),
    );
    let _guard = copying.unwrap();
    let outcome = context
        .verified()
        .solve_triangular(&a, &[1.0; 10], Triangle::Lower);
    assert!(
        matches!(outcome, Err(Error::Verification(ref it)) if it.row == 0),
        "{outcome:?}"
    );
}

#[test]
fn bad_operands_are_refused_and_change_nothing() {
    let gap: Coo<f32> = Coo::from_triplets((3, 3), [(0, 0, 1.0), (2, 2, 1.0)]).unwrap();
    let (a, b) = (dominant::<f32>(3), [1.0f32; 3]);
    for context in every_device() {
        let refusal = |a: &dyn Operand, b: &dyn Operand| {
            context.solve_triangular(a, b, Triangle::Lower).err()
        };
        let (mut plan, mut x) = (
            context.plan_triangular(&a, Triangle::Upper).unwrap(),
            [7.0f32; 3],
        );
        let cases = [
            (refusal(&gap, &b), "row 1 has no pivot"),
            (context.ilu0(&gap).err(), "row 1 has no pivot"),
            (
                refusal(&sparse::<f32>([3, 4], 1), &b),
                "a sparse square matrix",
            ),
            (
                refusal(&dense::<f32>([3, 3], 1), &b),
                "a sparse square matrix",
            ),
            (
                refusal(&dominant::<i32>(3), &[1; 3]),
                "a matrix of f32, f64, c32 or c64",
            ),
            (refusal(&a, &[1.0f64; 3]), "f32 and f64"),
            (refusal(&a, &a), "a dense right-hand side of 3 rows"),
            (
                plan.run(&mut x, &[1.0f32; 4]).err(),
                "a dense right-hand side of 3 rows",
            ),
            (
                plan.run(&mut x, &Tensor::<f32>::zeros([3, 2]).unwrap())
                    .err(),
                "expected shape 3×2",
            ),
        ];
        for (error, part) in cases {
            let error = error.expect(part).to_string();
            assert!(error.contains(part), "{error}");
        }
        assert_eq!(x, [7.0; 3]);
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_factors_and_solves() {
    let folder = crate::folder::Folder::new();
    let banner = "%%MatrixMarket matrix coordinate integer symmetric";
    std::fs::write(
        folder.path("s.mtx"),
        format!("{banner}\n2 2 3\n1 1 4\n2 1 2\n2 2 5\n"),
    )
    .unwrap();
    let b = Tensor::from_vec(vec![8.0, 12.0], [2]).unwrap();
    tilewise::io::write(folder.path("r.npy"), &b).unwrap();
    for device in every_device().map(|context| context.device().device) {
        for (method, first, second) in [
            ("ic0", "", "--transpose-a"),
            ("ilu0", "--unit-diagonal", "--upper"),
        ] {
            let solve = format!("solve f.npz --dtype f32 --verify --no-fallback --device {device}");
            folder.run(&format!("factor {method} s.mtx -o f.npz"), 0);
            folder.run(&format!("{solve} r.npy -o y.npy {first}"), 0);
            let report = folder.json(&format!("{solve} y.npy -o z.npy {second} --json"));
            assert_eq!(report["device"], device.to_string());
            let z = tilewise::io::read::<f64>(folder.path("z.npy")).unwrap();
            assert_eq!(z.into_dense().unwrap().as_slice(), [1.0, 2.0]);
        }
    }
    let (_, stderr) = folder.run("solve s.mtx x.npy -o z.npy", 1);
    assert!(
        stderr.contains("cannot solve s.mtx (2×2) for x.npy (20)"),
        "{stderr}"
    );
    let (_, stderr) = folder.run("factor ic0 a.mtx.gz -o f.npz", 1);
    assert!(stderr.contains("a sparse square matrix"), "{stderr}");
}
