//! `tilewise tune`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use signal_hook::consts::SIGINT;
use tilewise::sparse::generate;
use tilewise::tune::{self, Cache, Choice, Key, Outcome, Progress, Strategy, Tuned};
use tilewise::{Array, Context, Csr, DType, Device, DeviceKind, MatmulOptions, Precision, Tensor};

use crate::files::{Resources, one_of};
use crate::{console, operands};

/// The steps of the progress bar.
const STEPS: f64 = 1000.0;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Later products of the same class use the result; --explain says when they do.
Ctrl-C keeps what was learnt. TILEWISE_CACHE_DIR names the cache's folder.

Examples:
  tilewise tune
  tilewise tune A.mtx.gz B.npy --device vulkan --dtype f32 --budget 20
  tilewise tune --list")]
pub(crate) struct Args {
    /// The left operand; without files, a standard set of products is tuned
    #[arg(requires = "b")]
    a: Option<PathBuf>,
    /// The right operand
    b: Option<PathBuf>,
    /// What to tune: cpu, vulkan, vulkan:N, or auto for the CPU and every GPU
    #[arg(long, default_value_t)]
    device: Device,
    /// The operands' type [default: the wider of the files', or f32]
    #[arg(long, value_parser = one_of(DType::ALL, DType::name))]
    dtype: Option<DType>,
    /// How a GPU may compute f32
    #[arg(long, default_value_t, value_parser = one_of(Precision::ALL, Precision::name))]
    precision: Precision,
    /// Use the transpose of A
    #[arg(long, requires = "a")]
    transpose_a: bool,
    /// Use the transpose of B
    #[arg(long, requires = "b")]
    transpose_b: bool,
    /// How to pick candidates
    #[arg(long, value_name = "NAME", default_value_t, value_parser = one_of(Strategy::ALL, Strategy::name))]
    strategy: Strategy,
    /// The time for all the searches together
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    budget: Duration,
    /// The start of the search's random numbers
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    #[command(flatten)]
    resources: Resources,
    /// Print one JSON object, with every candidate's time
    #[arg(long)]
    json: bool,
    /// Show the cache, and tune nothing
    #[arg(long, conflicts_with_all = ["a", "clear"])]
    list: bool,
    /// Delete the cache, and tune nothing
    #[arg(long, conflicts_with = "a")]
    clear: bool,
}

/// One search.
struct Job {
    context: Context,
    operands: Arc<[Array; 2]>,
    is_planned: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let cache = Cache::for_user();
    if args.clear {
        return Ok(cache.clear()?);
    }
    cache.warning().into_iter().for_each(console::warn);
    if args.list {
        return list(&cache, args.json);
    }
    let results = search(args, jobs(args, &cache)?)?;
    if args.json {
        console::print(json!({ "results": results.iter().map(describe).collect::<Vec<_>>() }))?;
    } else {
        table(
            results
                .iter()
                .filter_map(|tuned| Some((&tuned.key, tuned.report.best()?))),
        )?;
    }
    match (
        results.iter().find_map(|tuned| tuned.unsaved.as_ref()),
        cache.path(),
    ) {
        (Some(cause), _) => console::warn(format_args!("the results are not saved: {cause}")),
        (None, Some(path)) => console::note(format_args!("saved in {}", path.display())),
        (None, None) => console::warn("the results are not saved: set TILEWISE_CACHE_DIR"),
    }
    ensure!(
        results.iter().all(|tuned| tuned.report.best().is_some()),
        "no kernel gave the right answer"
    );
    Ok(())
}

fn jobs(args: &Args, cache: &Cache) -> Result<Vec<Job>> {
    let own = match (&args.a, &args.b) {
        (Some(a), Some(b)) => {
            let (host, flips) = (
                args.resources.context().with_device(Device::Cpu).build()?,
                [args.transpose_a, args.transpose_b],
            );
            Some(Arc::new(operands::read(
                &host,
                &args.resources,
                [a, b],
                flips,
                args.dtype,
            )?))
        }
        _ => None,
    };
    let devices = match args.device {
        Device::Auto => {
            let hardware = tilewise::devices()
                .into_iter()
                .filter(|info| info.kind != DeviceKind::Software);
            hardware.map(|info| info.device).collect()
        }
        one => vec![one],
    };
    let mut jobs = Vec::new();
    for device in devices {
        let context = args
            .resources
            .context()
            .with_device(device)
            .with_tuning_cache(cache.clone())
            .build()?;
        let dtype = own
            .as_ref()
            .map_or(args.dtype.unwrap_or(DType::F32), |own| own[0].dtype());
        if !context.supports(dtype) {
            ensure!(
                args.device == Device::Auto,
                "{} has no kernels for {dtype}",
                context.device().name
            );
            continue;
        }
        let products = match &own {
            Some(own) => vec![own.clone()],
            None => standard_products(context.device().kind, dtype)?,
        };
        for operands in products {
            let is_mixed = operands[0].is_sparse() != operands[1].is_sparse();
            for is_planned in [true, false].into_iter().take(1 + usize::from(is_mixed)) {
                jobs.push(Job {
                    context: context.clone(),
                    operands: operands.clone(),
                    is_planned,
                });
            }
        }
    }
    // Sparse products have few candidates, and leave their time to the dense ones.
    jobs.sort_by_key(|job| !job.operands.iter().any(|x| x.is_sparse()));
    Ok(jobs)
}

fn standard_products(kind: DeviceKind, dtype: DType) -> Result<Vec<Arc<[Array; 2]>>> {
    let (orders, grid, graph) = match kind {
        DeviceKind::Software => ([128, 256, 512], 16, 11),
        DeviceKind::Discrete => ([1024, 2048, 4096], 64, 17),
        _ => ([512, 1024, 2048], 32, 14),
    };
    tilewise::with_dtype!(dtype, T => {
        let dense = |rows, columns| Tensor::<T>::zeros([rows, columns]).map(Array::new);
        let matrices: [(Csr<T>, _); 2] = [(generate::stencil(grid, 1)?, 1), (generate::rmat(graph, 16, 1)?, 64)];
        let mut products = Vec::new();
        for (matrix, columns) in matrices {
            let b = dense(matrix.shape().1, columns)?;
            products.push(Arc::new([Array::new(matrix), b]));
        }
        for (m, order) in [(32, orders[2])].into_iter().chain(orders.map(|order| (order, order))) {
            products.push(Arc::new([dense(m, order)?, dense(order, order)?]));
        }
        Ok(products)
    })
}

/// Gives each job an equal share of the time that is left.
fn search(args: &Args, jobs: Vec<Job>) -> Result<Vec<Tuned>> {
    // The first Ctrl-C ends the search, and a second the process.
    let is_interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, is_interrupted.clone())?;
    signal_hook::flag::register(SIGINT, is_interrupted.clone())?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {elapsed}")?;
    let bar = ProgressBar::new(STEPS as u64).with_style(style);

    let (start, count, mut results) = (Instant::now(), jobs.len(), Vec::new());
    for (
        number,
        Job {
            mut context,
            operands,
            is_planned,
        },
    ) in jobs.into_iter().enumerate()
    {
        let ([a, b], left) = (&*operands, args.budget.saturating_sub(start.elapsed()));
        if number > 0 && (left.is_zero() || is_interrupted.load(Ordering::Relaxed)) {
            bar.suspend(|| {
                console::note(format_args!("stopped after {number} of {count} searches"));
            });
            break;
        }
        bar.set_message(format!("{}: {a:?} times {b:?}", context.device().device));
        let mut observer = |progress: Progress<'_>| {
            bar.set_position(((number as f64 + progress.done) / count as f64 * STEPS) as u64);
            match is_interrupted.load(Ordering::Relaxed) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        let tuner = tune::tuner()
            .with_strategy(args.strategy)
            .with_seed(args.seed);
        let tuner = tuner
            .with_time(left / (count - number) as u32)
            .with_observer(&mut observer);
        let tune = if is_planned {
            Context::tune_plan
        } else {
            Context::tune
        };
        results.push(tune(
            &mut context,
            a,
            b,
            MatmulOptions::new().with_precision(args.precision),
            tuner,
        )?);
    }
    bar.finish_and_clear();
    Ok(results)
}

fn list(cache: &Cache, as_json: bool) -> Result<()> {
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

fn table<'a>(choices: impl Iterator<Item = (&'a Key, &'a Choice)>) -> Result<()> {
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

fn describe(Tuned { key, report, .. }: &Tuned) -> Value {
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

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .filter(|seconds| !seconds.is_zero())
        .ok_or("expected a positive number of seconds")
}
