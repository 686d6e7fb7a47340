//! Running a product by its tuned choice.
//!
//! The choice becomes the product's algorithm, so a backend checks it as it would a caller's. If
//! the backend refuses, the default runs.

use std::fmt::Display;

use tilewise_sparse::dispatch::{self, Algorithm, DispatchError, Product, Scope, Subject};

use super::problem::TARGET_FACTS;
use super::{Cache, Choice, Key, Problem, Target};

/// Lets `run` make a product or a plan, with the algorithm that `cache` has for it.
pub(crate) fn with_tuned_choice<R>(
    cache: &Cache,
    target: &dyn Fn() -> Target,
    scope: &Scope<'_>,
    product: &Product<'_>,
    is_planned: bool,
    run: &mut dyn FnMut(&Product<'_>) -> Result<R, DispatchError>,
) -> Result<R, DispatchError> {
    let report = |name: &str, reason: &dyn Display| {
        scope.report(|| dispatch::Choice::new(Subject::Tuning, name, reason));
    };
    let problem = Problem::new(product, is_planned)
        .filter(|_| product.options.algorithm == Algorithm::Automatic);
    let choice = match problem.and_then(|problem| look_up(cache, &problem, target)) {
        Some(Found::Ours(choice)) => choice,
        Some(Found::Foreign) => {
            report(
                "ignored",
                &"it was tuned for another device, driver or version of tilewise",
            );
            return run(product);
        }
        None => return run(product),
    };
    let configuration = choice.configuration();
    if configuration.is_empty() {
        report("tuned", &"nothing was faster than the default");
        return run(product);
    }
    let mut tuned = *product;
    tuned.options.algorithm = configuration.into();
    match run(&tuned) {
        Ok(result) => {
            let gain = choice
                .speedup()
                .map_or(String::new(), |gain| format!("; {gain:.2}× the default"));
            report("tuned", &format_args!("{configuration}{gain}"));
            Ok(result)
        }
        Err(refusal) => run(product).inspect(|_| {
            report(
                "ignored",
                &format_args!("`{configuration}` does not fit: {refusal}"),
            );
        }),
    }
}

enum Found {
    Ours(Choice),
    /// A choice for the same product on another device, driver or version.
    Foreign,
}

fn look_up(cache: &Cache, problem: &Problem<'_>, target: &dyn Fn() -> Target) -> Option<Found> {
    let (table, size) = (cache.read(), problem.size_class());
    let is_near = |key: &&Key| key.kernel() == problem.kernel() && key.get("size") == Some(&size);
    // Most calls end here, before a whole key is made.
    table.keys().find(is_near)?;
    let key = problem.key(&target());
    if let Some(choice) = table.get(&key) {
        return Some(Found::Ours(choice.clone()));
    }
    let is_about_product = |(name, _): &(&str, &str)| !TARGET_FACTS.contains(name);
    let is_same_product = |other: &Key| {
        other
            .facts()
            .filter(is_about_product)
            .eq(key.facts().filter(is_about_product))
    };
    table
        .keys()
        .filter(is_near)
        .any(is_same_product)
        .then_some(Found::Foreign)
}
