//! What every strategy promises.

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use tilewise_stage::tune::{Axis, Configuration, Outcome, Progress, Report, Strategy, Tuner};

use crate::model::Behaviour::{self, Fails, Idle, Invalid, Right, RightOnce};
use crate::model::Model;

/// Searches an 8×8 grid, and also returns the seconds that passed.
fn search(
    default: Behaviour,
    behaviour: fn(usize, usize) -> Behaviour,
    set_up: impl FnOnce(Tuner<'_>) -> Tuner<'_>,
) -> (Report, f64) {
    let now = Cell::default();
    let at = |point: &Configuration| {
        point
            .number("x")
            .zip(point.number("y"))
            .map_or(default, |(x, y)| behaviour(x, y))
    };
    let mut model = Model::new(
        vec![Axis::new("x", 1..=8), Axis::new("y", 1..=8)],
        &at,
        &now,
    );
    (
        set_up(Tuner::new(&|| now.get())).run(&mut model),
        now.get().as_secs_f64(),
    )
}

/// One second at (6, 3), and more the farther from there.
fn bowl(x: usize, y: usize) -> Behaviour {
    Right(1.0 + 0.1 * (x.abs_diff(6) + y.abs_diff(3)) as f64)
}

fn winner(report: &Report) -> String {
    report.best().unwrap().configuration().to_string()
}

#[test]
fn without_a_budget_every_valid_point_is_tried_once_and_no_bad_one_wins() {
    let minefield = |x, y| match (x, y) {
        (1, _) => Invalid,
        (2, _) => Fails,
        (3, _) => Idle,
        (4, 4) => RightOnce,
        _ => bowl(x, y),
    };
    for &strategy in Strategy::ALL {
        let (report, _) = search(Right(2.0), minefield, |tuner| tuner.with_strategy(strategy));
        let trials = report.trials();
        let count = |wanted: Outcome| {
            trials
                .iter()
                .filter(|trial| *trial.outcome() == wanted)
                .count()
        };
        assert_eq!(
            (winner(&report), report.best().unwrap().speedup()),
            ("x=6 y=3".into(), Some(2.0))
        );
        assert_eq!(
            (report.invalid(), report.valid(), trials.len()),
            (8, 56, 57)
        );
        assert_eq!(
            (
                count(Outcome::Failed("it does not compile".into())),
                count(Outcome::Wrong)
            ),
            (8, 9)
        );
        assert_eq!(
            trials
                .iter()
                .map(|trial| trial.configuration())
                .collect::<HashSet<_>>()
                .len(),
            57
        );
        assert!(trials[0].configuration().is_empty());
    }
}

#[test]
fn the_default_stays_unless_it_is_clearly_beaten_or_broken() {
    let against = |default| winner(&search(default, bowl, |tuner| tuner).0);
    assert_eq!(
        [Right(0.5), Right(1.01), Right(1.05), Idle, Fails].map(against),
        ["default", "default", "x=6 y=3", "x=6 y=3", "x=6 y=3"]
    );
    assert_eq!(search(Fails, |_, _| Idle, |tuner| tuner).0.best(), None);
}

#[test]
fn a_budget_is_overrun_by_one_evaluation_at_most() {
    for &strategy in Strategy::ALL {
        for evaluations in [0, 1, 7] {
            let (report, _) = search(Right(2.0), bowl, |tuner| {
                tuner.with_strategy(strategy).with_evaluations(evaluations)
            });
            assert_eq!(report.trials().len(), evaluations.max(1));
        }
        for budget in (0..120).step_by(7) {
            let time = Duration::from_secs(budget);
            let (report, spent) = search(Right(2.0), bowl, |tuner| {
                tuner.with_strategy(strategy).with_time(time)
            });
            // The shortest evaluation of the slowest candidate is a check and one sample.
            assert!(
                spent <= budget as f64 + 4.0 && report.best().is_some(),
                "{strategy}: {spent} s of {budget}"
            );
        }
    }
}

#[test]
fn a_clear_loser_is_run_only_twice() {
    let spent = |evaluations| {
        search(
            Right(1.0),
            |_, _| Right(10.0),
            |tuner| tuner.with_evaluations(evaluations),
        )
        .1
    };
    assert_eq!(spent(11) - spent(10), 20.0);
}

#[test]
fn an_interrupted_search_keeps_its_best() {
    let (now, mut calls) = (Cell::default(), 0);
    let mut observer = |_: Progress<'_>| {
        calls += 1;
        if calls < 4 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    let falling = |point: &Configuration| Right(10.0 - point.number("x").unwrap_or(0) as f64);
    let report = Tuner::new(&|| now.get())
        .with_strategy(Strategy::Exhaustive)
        .with_observer(&mut observer)
        .run(&mut Model::new(vec![Axis::new("x", 1..=8)], &falling, &now));
    assert_eq!((report.was_interrupted(), &*winner(&report)), (true, "x=3"));
}

#[test]
fn the_seed_decides_the_search() {
    for &strategy in Strategy::ALL
        .iter()
        .filter(|&&strategy| strategy != Strategy::Exhaustive)
    {
        let seeded = |seed| {
            search(Right(2.0), bowl, |tuner| {
                tuner
                    .with_strategy(strategy)
                    .with_seed(seed)
                    .with_evaluations(12)
            })
            .0
        };
        assert!(
            seeded(1) == seeded(1) && seeded(1) != seeded(2),
            "{strategy}"
        );
    }
}

#[test]
fn a_space_too_large_to_list_is_sampled() {
    let (now, axes) = (
        Cell::default(),
        (0..30).map(|axis| Axis::new(format!("a{axis}"), 0..100)),
    );
    let mut asked = Model::new(axes.collect(), &|_| Right(1.0), &now);
    // This clock also moves while the space is surveyed.
    let clock = || now.replace(now.get() + Duration::from_millis(10));
    let report = Tuner::new(&clock)
        .with_time(Duration::from_secs(20))
        .run(&mut asked);
    assert!((100..2000).contains(&report.valid()) && report.best().is_some());
}

#[test]
fn a_configuration_survives_as_text() {
    let configuration = Configuration::new()
        .with("tile", [4, 8, 1])
        .with("method", "half-packed")
        .with("buffers", 2);
    assert_eq!(
        configuration.to_string(),
        "buffers=2 method=half-packed tile=4x8x1"
    );
    for configuration in [configuration, Configuration::new()] {
        assert_eq!(configuration.to_string().parse(), Ok(configuration));
    }
    assert!(
        ["tile", "tile=", "=4"]
            .iter()
            .all(|text| text.parse::<Configuration>().is_err())
    );
}
