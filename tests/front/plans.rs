//! Prepared products, on every device.

use insta::assert_snapshot;
use tilewise::dispatch::Subject;
use tilewise::{Array, Autocast, DType, MatmulOptions, Tensor, Trace, f16};

use crate::support::*;

fn weights(is_sparse: bool, seed: u64) -> Array {
    match is_sparse {
        true => Array::new(sparse::<f32>([11, 11], seed)),
        false => Array::new(dense::<f32>([11, 11], seed)),
    }
}

#[test]
fn a_plan_runs_on_either_side_and_takes_new_values() {
    for context in every_device() {
        for (is_sparse, columns) in [(false, 5), (true, 1), (true, 5)] {
            let fixed = |seed| weights(is_sparse, seed);
            let (tall, wide) = (
                dense::<f32>([11, columns], 1),
                dense::<f32>([columns, 11], 2),
            );
            let mut left = context
                .plan(&fixed(3), tall.shape(), MatmulOptions::new())
                .unwrap();
            let mut right = context
                .plan_right(wide.shape(), &fixed(3), MatmulOptions::new())
                .unwrap();
            assert!(left.to_string().contains(left.kernel()));
            for seed in [3, 4] {
                let (mut c, mut d) = (tall.clone(), wide.clone());
                left.run(&mut c, &tall)
                    .and_then(|()| right.run(&mut d, &wide))
                    .unwrap();
                assert_eq!(elements(&c), reference(&fixed(seed), &tall));
                assert_eq!(elements(&d), reference(&wide, &fixed(seed)));
                left.update(&fixed(4))
                    .and_then(|()| right.update(&fixed(4)))
                    .unwrap();
            }
            assert!(left.run(&mut tall.clone(), &wide).is_err());
        }
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn a_plan_refuses_another_pattern_and_keeps_its_values() {
    let (a, x) = (sparse::<f32>([11, 11], 1), dense::<f32>([11, 1], 2));
    let other = cpu().transpose(&a).unwrap();
    for context in every_device() {
        let (mut plan, mut y) = (
            context.plan(&a, x.shape(), MatmulOptions::new()).unwrap(),
            x.clone(),
        );
        assert!(plan.update(&other).is_err());
        plan.run(&mut y, &x).unwrap();
        assert_eq!(elements(&y), reference(&a, &x));
        assert!(
            context
                .plan_sparse(&a, &a)
                .unwrap()
                .run(&a, &other)
                .is_err()
        );
    }
}

#[test]
fn a_sparse_plan_recomputes_its_values() {
    let operands = |seed| {
        (
            sparse::<f32>([13, 17], seed),
            sparse::<f32>([17, 9], seed + 1),
        )
    };
    let ((a, b), (new_a, new_b)) = (operands(1), operands(3));
    for context in every_device() {
        let mut plan = context.verified().plan_sparse(&a, &b).unwrap();
        assert_eq!(elements(plan.result()), reference(&a, &b));
        assert_eq!(
            elements(plan.run(&new_a, &new_b).unwrap()),
            reference(&new_a, &new_b)
        );
    }
}

#[test]
fn prepared_weights_take_any_number_of_rows() {
    for context in every_device() {
        for w in [false, true].map(|is_sparse| weights(is_sparse, 1)) {
            let (mut right, mut left) = (
                context.prepare_right(&w).unwrap(),
                context.prepare_left(&w).unwrap(),
            );
            for rows in [1, 40, 0, 2, 40] {
                let (x, mut y) = (dense::<f32>([rows, 11], 2), dense::<f32>([rows, 11], 3));
                right.run(&mut y, &x).unwrap();
                assert_eq!(elements(&y), reference(&x, &w));
                let (x, mut y) = (x.view().transposed(), dense::<f32>([11, rows], 3));
                left.run(&mut y, &x).unwrap();
                assert_eq!(elements(&y), reference(&w, &x));
            }
            let (batch, mut y) = (dense::<f32>([2, 3, 11], 4), dense::<f32>([2, 3, 11], 5));
            right.run(&mut y, &batch).unwrap();
            let rows = batch.view().reshaped([6, 11]).unwrap();
            assert_eq!(elements(&y).as_slice(), reference(&rows, &w).as_slice());
        }
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn a_plan_for_vectors_keeps_its_latest_values_when_it_meets_a_matrix() {
    let mut a = tilewise::sparse::generate::fem::<f32, u32>(2, 1).unwrap();
    for context in every_device() {
        for kernel in ["ell", "diagonal", "block"] {
            let mut plan = context
                .plan(&a, [24], MatmulOptions::new().with_kernel(kernel))
                .unwrap();
            for (entry, value) in a.values_mut().iter_mut().enumerate() {
                *value = (entry % (4 + kernel.len())) as f32;
            }
            plan.update(&a).unwrap();
            let (x, mut y) = (dense::<f32>([24, 3], 2), dense::<f32>([24, 3], 3));
            plan.run(&mut y, &x).unwrap();
            assert_eq!(elements(&y), reference(&a, &x), "{kernel}");
        }
    }
}

#[test]
fn each_run_may_have_its_own_alpha_beta_and_type_of_output() {
    let (x, old) = (dense::<f32>([11], 1), dense::<f32>([11], 2));
    let options = MatmulOptions::new().with_alpha(-1.0).with_beta(2.0);
    for context in every_device() {
        for a in [false, true].map(|is_sparse| weights(is_sparse, 3)) {
            let mut expected = old.clone();
            cpu().matmul_into(&mut expected, &a, &x, options).unwrap();
            for factors in [DType::F32, DType::F16] {
                let (a, x) = (
                    cpu().cast(&a, factors).unwrap(),
                    cpu().cast(&x, factors).unwrap(),
                );
                let mut plan = context.verified().prepare_left(&a).unwrap();
                for output in [DType::F32, DType::F16, DType::BF16] {
                    let mut c = cpu().cast(&old, output).unwrap();
                    plan.run_with(&mut c, &x, options).unwrap();
                    assert_eq!(elements(&c), elements(&expected), "{factors} to {output}");
                }
            }
        }
    }
}

#[test]
fn modes_see_each_run_and_the_plans_kernel_still_serves_it() {
    let (a, x) = (sparse::<f32>([11, 11], 1), dense::<f32>([11, 1], 2));
    for context in every_device() {
        let (trace, mut y) = (Trace::new(), x.clone());
        let mut plan = context.traced(&trace).verified().prepare_left(&a).unwrap();
        plan.run(&mut y, &x).unwrap();
        plan.update(&sparse::<f32>([11, 11], 3)).unwrap();
        plan.run(&mut y, &x).unwrap();
        assert_eq!(elements(&y), reference(&sparse::<f32>([11, 11], 3), &x));

        let events = trace.events();
        let names: Vec<_> = events.iter().map(|event| &*event.operator).collect();
        assert_eq!(
            names,
            [
                "tilewise::matmul.plan",
                "tilewise::matmul.into",
                "tilewise::matmul.into"
            ]
        );
        assert_eq!(
            chosen(&events[2].choices, Subject::Kernel),
            Some(plan.kernel())
        );
        assert_eq!(chosen(&events[2].choices, Subject::Mode), Some("verified"));
    }
}

#[test]
fn a_mode_that_replaces_the_fixed_factor_is_obeyed() {
    let (a, mut y) = (Tensor::filled([1, 1], 2049.0f32).unwrap(), [0.0f32]);
    for context in every_device() {
        let mut plan = context.autocast(Autocast::F16).prepare_left(&a).unwrap();
        plan.run(&mut y, &[1.0f32]).unwrap();
        assert_eq!(y, [f16::from_f32(2049.0).to_f32()]);
    }
}

#[test]
fn misuse_of_a_plan_is_explained() {
    let (a, mut y) = (dense::<f32>([11, 11], 1), vec![0.0f32; 11]);
    let (x, mut plan) = (y.clone(), cpu().prepare_left(&a).unwrap());
    let errors = [
        plan.run(&mut y, &[1.0f32; 3]),
        plan.run(&mut y, &[1.0f64; 11]),
        plan.run(&mut [0.0f32; 3], &x),
        plan.run(&mut y, &weights(true, 1)),
        plan.run_with(&mut y, &x, MatmulOptions::new().with_kernel("packed")),
        plan.update(&weights(true, 1)),
        plan.update(&x),
    ];
    assert_snapshot!(errors.map(|error| error.unwrap_err().to_string()).join("\n"), @r"
    cannot multiply shape 11×11 by shape 3
    the operands are f32 and f64; give them one type with `cast`
    expected a dense f32 output of shape 11, found dense f32 3
    expected a dense factor beside the plan's, found sparse f32 11×11
    expected the kernel that the plan was made with, found another for one run
    expected dense f32 11×11, found sparse f32 11×11
    expected shape 11×11, found 11
    ");
}

#[test]
fn a_forced_kernel_holds_whenever_the_planned_shape_returns() {
    for (context, dense_kernel) in every_device().zip(["direct", "tiled"]) {
        for (a, kernel) in [
            (weights(false, 1), dense_kernel),
            (weights(true, 1), "block"),
        ] {
            let mut plan = context
                .plan(&a, [11, 8], MatmulOptions::new().with_kernel(kernel))
                .unwrap();
            for columns in [8, 1, 8] {
                let (x, mut y) = (
                    dense::<f32>([11, columns], 2),
                    dense::<f32>([11, columns], 3),
                );
                plan.run(&mut y, &x).unwrap();
                assert_eq!(elements(&y), reference(&a, &x));
                assert_eq!(plan.kernel() == kernel, columns == 8, "{plan}");
            }
        }
    }
}
