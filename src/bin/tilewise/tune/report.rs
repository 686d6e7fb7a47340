//! Tuned choices as a table, and as JSON.

use anyhow::Result;
use serde_json::{Value, json};
use tilewise::Precision;
use tilewise::tune::{Cache, Choice, Key, Outcome, Tuned};

use crate::console;

pub(super) fn list(cache: &Cache, as_json: bool) -> Result<()> {
    let choices = cache.table();
    if as_json {
        let choices: Vec<_> = choices
            .iter()
            .map(|(key, choice)| summary(key, Some(choice)))
            .collect();
        return console::print(
            json!({ "path": cache.path().map(|path| path.to_string_lossy()), "choices": choices }),
        );
    }
    match choices.is_empty() {
        true => console::print("nothing is tuned"),
        false => table(choices.iter()),
    }
}

pub(super) fn table<'a>(choices: impl Iterator<Item = (&'a Key, &'a Choice)>) -> Result<()> {
    let heading = [
        "device",
        "product",
        "m×n×k",
        "default",
        "tuned",
        "gain",
        "configuration",
    ]
    .map(String::from);
    let rows = choices.map(|(key, choice)| {
        let facts = |names: &[&str]| {
            names
                .iter()
                .filter_map(|name| key.get(name))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let lowered = key
            .get("precision")
            .filter(|&name| name != Precision::Exact.name());
        [
            facts(&["device"]),
            format!(
                "{} {} {}",
                key.kernel(),
                facts(&["dtype", "use"]),
                lowered.unwrap_or_default()
            )
            .trim()
            .into(),
            facts(&["size"]).replace('x', "×"),
            choice
                .default_seconds()
                .map_or("failed".into(), console::time),
            console::time(choice.seconds()),
            choice
                .speedup()
                .map_or(String::new(), |gain| format!("{gain:.2}×")),
            choice.configuration().to_string(),
        ]
    });
    console::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
}

fn summary(key: &Key, choice: Option<&Choice>) -> Value {
    json!({
        "kernel": key.kernel(),
        "key": Value::from_iter(key.facts()),
        "configuration": choice.map(|choice| choice.configuration().to_string()),
        "seconds": choice.map(Choice::seconds),
        "default_seconds": choice.and_then(Choice::default_seconds),
    })
}

pub(super) fn describe(Tuned { key, report, .. }: &Tuned) -> Value {
    let trials = report.trials().iter().map(|trial| {
        let outcome = match trial.outcome() {
            Outcome::Timed(seconds) => json!(seconds),
            Outcome::Failed(cause) => json!(format!("failed: {cause}")),
            _ => json!("wrong"),
        };
        json!([trial.configuration().to_string(), outcome])
    });
    let mut result = summary(key, report.best());
    result["valid"] = json!(report.valid());
    result["invalid"] = json!(report.invalid());
    result["interrupted"] = json!(report.was_interrupted());
    result["trials"] = trials.collect();
    result
}
