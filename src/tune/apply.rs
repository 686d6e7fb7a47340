//! Running a product by its tuned choice.
//!
//! The choice takes the place of the call's `kernel` argument, so a backend checks it as it would
//! a caller's. If the backend refuses, the default runs.

use tilewise_sparse::dispatch::ops::{owned_results, parse_shape};
use tilewise_sparse::dispatch::{self, Call, DispatchError, Stack, Subject, Value};

use super::problem::TARGET_FACTS;
use super::product::kernel_argument;
use super::{Cache, Choice, Key, Problem, Target};

type Outcome = Result<(), DispatchError>;

/// Lets `run` make a call of a product or a plan, with the kernel that `cache` has for it.
pub(crate) fn with_tuned_kernel(
    cache: &Cache,
    target: impl FnOnce() -> Target,
    call: &Call<'_>,
    stack: &mut Stack<'_>,
    run: impl Fn(&mut Stack<'_>) -> Outcome,
) -> Outcome {
    let report = |name: &str, reason: &dyn std::fmt::Display| {
        call.scope()
            .report(|| dispatch::Choice::new(Subject::Tuning, name, reason));
    };
    let is_open = |&place: &usize| matches!(stack[place], Value::None) && !cache.is_empty();
    let Some(place) = call.schema().position("kernel").filter(is_open) else {
        return run(stack);
    };
    let choice = match problem(call, stack).and_then(|problem| look_up(cache, &problem, target)) {
        Some(Found::Ours(choice)) => choice,
        Some(Found::Foreign) => {
            report(
                "ignored",
                &"it was tuned for another device, driver or version of tilewise",
            );
            return run(stack);
        }
        None => return run(stack),
    };
    let text = choice.configuration().to_string();
    let Some(kernel) = kernel_argument(&text) else {
        report("tuned", &"nothing was faster than the default");
        return run(stack);
    };
    let mut tuned: Stack<'_> = stack.iter_mut().map(Value::reborrow).collect();
    tuned[place] = Value::Str(kernel.to_owned().into());
    match run(&mut tuned).and_then(|()| owned_results(call, tuned)) {
        Ok(results) => *stack = results,
        Err(refusal) => {
            run(stack)?;
            report("ignored", &format_args!("`{text}` does not fit: {refusal}"));
            return Ok(());
        }
    }
    let gain = choice
        .speedup()
        .map_or(String::new(), |gain| format!("; {gain:.2}× the default"));
    report("tuned", &format_args!("{text}{gain}"));
    Ok(())
}

fn problem<'a>(call: &Call<'_>, stack: &'a Stack<'_>) -> Option<Problem<'a>> {
    let precision = call.text(stack, "precision")?.parse().ok()?;
    let Some(x) = call.tensor(stack, "x") else {
        let (a, b) = (call.tensor(stack, "a")?, call.tensor(stack, "b")?);
        return Problem::new([Some(a), Some(b)], [a.shape(), b.shape()], precision, false);
    };
    let argument = |name| stack.get(call.schema().position(name)?);
    let (Value::List(other), &Value::Bool(is_right)) = (argument("other")?, argument("right")?)
    else {
        return None;
    };
    let length = |value: &Value<'_>| {
        if let &Value::Int(length) = value {
            Some(length)
        } else {
            None
        }
    };
    let other = parse_shape(&other.iter().map(length).collect::<Option<Vec<_>>>()?).ok()?;
    match is_right {
        false => Problem::new([Some(x), None], [x.shape(), other], precision, true),
        true => Problem::new([None, Some(x)], [other, x.shape()], precision, true),
    }
}

enum Found {
    Ours(Choice),
    /// A choice for the same product on something else.
    Foreign,
}

fn look_up(cache: &Cache, problem: &Problem<'_>, target: impl FnOnce() -> Target) -> Option<Found> {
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
