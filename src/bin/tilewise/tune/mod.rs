//! `tilewise tune`.

mod report;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use signal_hook::consts::SIGINT;
use tilewise::sparse::generate;
use tilewise::tune::{self, Cache, Progress, Strategy, Tuned};
use tilewise::{Array, Context, Csr, DType, Device, DeviceKind, Tensor};

use self::report::{describe, list, table};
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
    #[command(flatten)]
    form: operands::Form,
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
            let host = args.resources.context().with_device(Device::Cpu).build()?;
            let inputs = operands::open(&args.resources, [a, b], &args.form)?;
            Some(Arc::new(operands::read(
                &host, inputs, &args.form, args.dtype, false,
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
        results.push(tune(&mut context, a, b, args.form.options(), tuner)?);
    }
    bar.finish_and_clear();
    Ok(results)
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
