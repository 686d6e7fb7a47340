//! The dense CPU product's search space.

use std::time::Instant;

use tilewise_core::simd::Isa;
use tilewise_core::{Element, MatrixLayout, Mnk, Serial, c32};
use tilewise_stage::tune::{Configuration, GemmTuning, Strategy, Tunable, Tuner};

#[test]
fn each_field_changes_the_kernel_that_runs() {
    let mut tuning = GemmTuning::<f32>::new(Mnk::new(200, 256, 256), &Serial).unwrap();
    let space = tuning.space();
    let base = Configuration::new()
        .with("method", "packed")
        .with("work_group_size", [48, 64, 1])
        .with("vector_width", space.vector_widths[0])
        .with("unroll_factor", 4)
        .with("shared_memory", 32 << 10);
    let mut changes = vec![
        base.clone().with("work_group_size", [192, 64, 1]),
        base.clone().with("unroll_factor", space.unroll_factors[0]),
        base.clone().with("shared_memory", 64 << 10),
    ];
    // A CPU with one instruction set has one width.
    assert_eq!(space.vector_widths.len(), Isa::available().count().min(2));
    changes.extend(
        space
            .vector_widths
            .get(1)
            .map(|&width| base.clone().with("vector_width", width)),
    );

    let mut launched = |configuration: &Configuration| {
        assert!(tuning.admits(configuration), "{configuration}");
        let mut plan = tuning.prepare(configuration).unwrap();
        tuning.poison().unwrap();
        assert!(!tuning.is_right().unwrap());
        tuning.run(&mut plan).unwrap();
        assert!(tuning.is_right().unwrap(), "{configuration}");
        (plan.isa(), plan.tiling())
    };
    let unchanged = launched(&base);
    changes
        .iter()
        .for_each(|change| assert_ne!(launched(change), unchanged, "{change}"));
}

#[test]
fn candidates_of_every_kind_are_right() {
    fn check<T: Element>(layout: MatrixLayout) {
        let mut tuning =
            GemmTuning::<T>::with_layouts(Mnk::new(21, 70, 67), [layout; 2], &Serial).unwrap();
        let start = Instant::now();
        let report = Tuner::new(&|| start.elapsed())
            .with_strategy(Strategy::Random)
            .with_evaluations(12)
            .run(&mut tuning);
        assert!(
            report.trials().len() > 1
                && report
                    .trials()
                    .iter()
                    .all(|trial| trial.seconds().is_some()),
            "{report:?}"
        );
    }
    check::<f32>(MatrixLayout::RowMajor);
    check::<f32>(MatrixLayout::ColumnMajor);
    check::<i8>(MatrixLayout::RowMajor);
    check::<c32>(MatrixLayout::RowMajor);
}
