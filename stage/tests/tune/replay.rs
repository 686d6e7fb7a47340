//! The strategies on real timings.
//!
//! Each file in `tables` has a line for each valid configuration of one product on one device: its
//! text, a tab, and its seconds. `--nocapture` shows how each strategy does.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use tilewise_stage::tune::{Axis, Configuration, Strategy, Tuner};

use crate::model::{Behaviour, Model};

const SEEDS: u64 = 30;

fn parse(text: &str) -> HashMap<Configuration, f64> {
    let rows = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split_once('\t').unwrap());
    rows.map(|(configuration, seconds)| (configuration.parse().unwrap(), seconds.parse().unwrap()))
        .collect()
}

/// For each seed, how many times as slow as the table's best the result of 15% of the evaluations is.
fn slowdowns(table: &HashMap<Configuration, f64>, strategy: Strategy) -> Vec<f64> {
    let mut values = BTreeMap::<_, BTreeSet<_>>::new();
    for (axis, value) in table.keys().flat_map(Configuration::iter) {
        values
            .entry(axis.to_owned())
            .or_default()
            .insert(value.clone());
    }
    let axes: Vec<_> = values
        .into_iter()
        .map(|(name, values)| Axis::new(name, values))
        .collect();
    // The default is no part of the space, and would hide a strategy's failure.
    let behaviour = |configuration: &Configuration| match table.get(configuration) {
        _ if configuration.is_empty() => Behaviour::Fails,
        seconds => seconds.map_or(Behaviour::Invalid, |&seconds| Behaviour::Right(seconds)),
    };
    let best = table.values().copied().fold(f64::MAX, f64::min);
    let slowdown = |seed| {
        let now = Cell::default();
        let report = Tuner::new(&|| now.get())
            .with_strategy(strategy)
            .with_seed(seed)
            .with_evaluations(table.len() * 15 / 100)
            .run(&mut Model::new(axes.clone(), &behaviour, &now));
        table[report.best().unwrap().configuration()] / best
    };
    (0..SEEDS).map(slowdown).collect()
}

#[test]
fn the_default_strategy_comes_within_5_percent_and_beats_random_search() {
    let files: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tune/tables"))
        .unwrap()
        .collect();
    assert!(!files.is_empty());
    let mut misses = Vec::new();
    for file in files.into_iter().map(Result::unwrap) {
        let table = parse(&fs::read_to_string(file.path()).unwrap());
        assert!(table.len() >= 200);
        println!(
            "{}: {} configurations",
            file.file_name().display(),
            table.len()
        );
        let score = |&strategy: &Strategy| {
            let slowdowns = slowdowns(&table, strategy);
            let close = slowdowns
                .iter()
                .filter(|&&slowdown| slowdown <= 1.05)
                .count() as u64;
            let mean = slowdowns.iter().sum::<f64>() / SEEDS as f64;
            println!(
                "  {strategy:10} within 5% for {close:2} of {SEEDS} seeds; mean {mean:.3}× the best"
            );
            (strategy, (close, mean))
        };
        let scores: HashMap<_, _> = Strategy::ALL.iter().map(score).collect();
        let (close, mean) = scores[&Strategy::default()];
        if close * 10 < SEEDS * 9 || mean >= scores[&Strategy::Random].1 {
            misses.push(file.file_name());
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}
