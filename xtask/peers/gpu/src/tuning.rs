//! The tuner on the dense kernels: every configuration's time, and what a minute's search finds.

use std::cell::RefCell;
use std::fmt::Write;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use tilewise_core::{DType, Element, Mnk, Serial, Tensor, f16};
use tilewise_stage::tune::{
    Axis, Clock, Configuration, Failure, GemmTuning, SearchSpace, Strategy, Tunable, Tuner,
};
use tilewise_vulkan::{
    Device, DeviceEpilogue, DeviceTensor, GemmOptions, GemmSpace, Precision, Sequence,
};

use crate::cases::{Case, Inputs};
use crate::timing::{race, timer};
use crate::{Bench, relative_error};

const BUDGET: Duration = Duration::from_secs(60);
const TOLERANCE: f64 = 3e-5;

pub fn run(bench: &Bench, records: bool) -> Result<()> {
    if !records {
        println!("| Mode | Tried | Portable µs | Tuned µs | Shipped µs | Best known µs | Winner |");
    }
    run_mode::<f32>(bench, "exact", Precision::Exact, records)?;
    run_mode::<f32>(bench, "split", Precision::Split, records)?;
    run_mode::<f16>(bench, "f16", Precision::Exact, records)?;
    if !records && bench.wants("cpu") {
        search_on_the_cpu()?;
    }
    Ok(())
}

/// The same minute on one core, for comparison.
fn search_on_the_cpu() -> Result<()> {
    let sizes = [
        Mnk::new(1024, 1024, 1024),
        Mnk::new(128, 3072, 768),
        Mnk::new(16, 4096, 4096),
    ];
    for size in sizes {
        let (mut product, start) = (GemmTuning::<f32>::new(size, &Serial)?, Instant::now());
        let report = Tuner::new(&|| start.elapsed())
            .with_time(BUDGET / sizes.len() as u32)
            .run(&mut product);
        let best = report.best().context("no kernel was right")?;
        let gain = best.speedup().context("the default was wrong")?;
        println!(
            "{size} on one core, {} of {}: {:.0} µs, {gain:.2}× the default, by {}",
            report.trials().len(),
            report.valid(),
            1e6 * best.seconds(),
            best.configuration()
        );
    }
    Ok(())
}

fn run_mode<T: Element<Acc = f32>>(
    bench: &Bench,
    mode: &str,
    precision: Precision,
    records: bool,
) -> Result<()> {
    if !bench.wants(mode) {
        return Ok(());
    }
    let side = 4096 / bench.shrink;
    let mut product = Product::<T>::new(&bench.device, side, precision)?;
    let words = bench
        .device
        .info()
        .name()
        .split(|c: char| !c.is_alphanumeric());
    let name = words.take(2).collect::<Vec<_>>().join("-").to_lowercase();
    let path = bench.tables.join(format!("{name}-{mode}-{side}.tsv"));
    if !records {
        return search(&mut product, mode, &path);
    }
    let heading = format!(
        "# {mode} {side}×{side}×{side} on {}.\n",
        bench.device.info()
    );
    Ok(fs::write(path, heading + &table(&mut product)?)?)
}

/// A line for each configuration that runs.
fn table<T: Element<Acc = f32>>(product: &mut Product<'_, T>) -> Result<String> {
    let start = Instant::now();
    let clock = || start.elapsed();
    // Even the shortest search surveys the space. Its pipelines are then built on all cores.
    Tuner::new(&clock).with_evaluations(1).run(product);
    let pending = product.admitted.take();
    product.build_all(&pending)?;
    eprintln!("{} configurations built in {:.0?}", pending.len(), clock());

    let report = Tuner::new(&clock)
        .with_strategy(Strategy::Exhaustive)
        .run(product);
    let mut lines = String::new();
    for trial in report.trials() {
        match trial.seconds() {
            Some(seconds) => writeln!(lines, "{}\t{seconds:.3e}", trial.configuration())?,
            None => eprintln!("{}: {:?}", trial.configuration(), trial.outcome()),
        }
    }
    Ok(lines)
}

/// Races the search's winner against its start, the shipped default and the best of the table.
fn search<T: Element<Acc = f32>>(
    product: &mut Product<'_, T>,
    mode: &str,
    table: &Path,
) -> Result<()> {
    let start = Instant::now();
    let report = Tuner::new(&|| start.elapsed())
        .with_time(BUDGET)
        .run(product);
    let winner = report
        .best()
        .context("no kernel was right")?
        .configuration();

    let lines = fs::read_to_string(table).unwrap_or_default();
    let rows = lines.lines().filter_map(|line| {
        let (text, seconds) = line.split_once('\t')?;
        Some((text.parse().ok()?, seconds.parse::<f64>().ok()?))
    });
    let known = rows
        .min_by(|one, other| one.1.total_cmp(&other.1))
        .map(|(best, _)| best);
    let contenders = [
        product.default_configuration(),
        winner.clone(),
        Configuration::new(),
    ];
    let timers = contenders.iter().chain(&known).map(|configuration| {
        product
            .prepare(configuration)
            .map(timer)
            .map_err(|error| anyhow!("{error}"))
    });
    let seconds = race(&timers.collect::<Result<Vec<_>>>()?)?;
    let cell = |at: usize| {
        seconds
            .get(at)
            .map_or("–".into(), |seconds| format!("{:.1}", 1e6 * seconds))
    };
    println!(
        "| {mode} | {} of {} | {} | {winner} |",
        report.trials().len(),
        report.valid(),
        [0, 1, 2, 3].map(cell).join(" | ")
    );
    Ok(())
}

/// A square product, which is checked by its product with a random vector.
struct Product<'a, T: Element> {
    device: &'a Device,
    precision: Precision,
    space: GemmSpace,
    factors: [DeviceTensor<T>; 2],
    c: DeviceTensor<f32>,
    probe: DeviceTensor<f32>,
    expected: Vec<f64>,
    admitted: RefCell<Vec<GemmOptions>>,
}

impl<'a, T: Element<Acc = f32>> Product<'a, T> {
    fn new(device: &'a Device, side: usize, precision: Precision) -> Result<Self> {
        let Inputs {
            stored: [a, b],
            probe,
            expected,
        } = Inputs::<T>::new(&Case::square(side))?;
        Ok(Self {
            device,
            precision,
            space: GemmSpace::new(
                device.info(),
                Mnk::new(side, side, side),
                T::DTYPE,
                precision,
            ),
            factors: [device.upload(&a)?, device.upload(&b)?],
            c: device.allocate([1, side, side])?,
            probe: device.upload(&Tensor::from_vec(probe, [side])?.cast::<f32>()?)?,
            expected: expected.iter().map(|sum| sum.re).collect(),
            admitted: RefCell::default(),
        })
    }

    /// Recording a product builds its pipelines, and runs nothing.
    fn build_all(&self, all: &[GemmOptions]) -> Result<()> {
        let (device, factors, pending) = (self.device, &self.factors, Mutex::new(all.iter()));
        let next = || pending.lock().ok()?.next().copied();
        let cores = thread::available_parallelism()?.get();
        let outputs = (0..cores).map(|_| device.allocate(self.c.shape()));
        let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        thread::scope(|scope| {
            for c in &mut outputs {
                // The search that follows reports those that fail.
                scope.spawn(move || {
                    std::iter::from_fn(next).for_each(|options| drop(record(c, factors, options)))
                });
            }
        });
        Ok(())
    }
}

fn record<T: Element<Acc = f32>>(
    c: &mut DeviceTensor<f32>,
    [a, b]: &[DeviceTensor<T>; 2],
    options: GemmOptions,
) -> tilewise_vulkan::Result<Sequence> {
    let device = a.device();
    device.record(|| {
        device
            .gemm(c, a, b, &DeviceEpilogue::new(), options)
            .map(drop)
    })
}

impl<T: Element<Acc = f32>> Tunable for Product<'_, T> {
    type Kernel = Sequence;

    fn space(&self) -> SearchSpace {
        self.space.space()
    }

    fn axes(&self) -> Vec<Axis> {
        self.space.axes()
    }

    /// What a device of no known class runs.
    fn default_configuration(&self) -> Configuration {
        let is_plain = (T::DTYPE, self.precision) == (DType::F32, Precision::Exact);
        let text = match self.device.info().matrix_shape().filter(|_| !is_plain) {
            Some(Mnk { m, n, .. }) => format!(
                "kernel=matrix-cores stage=registers buffers=1 rows={} vector_width={} work_group_size=2x2x1 unroll_factor=2", 2 * m, 2 * n),
            None => "kernel=tiled shared_memory=8192 rows=4 vector_width=8 work_group_size=8x16x1 unroll_factor=8".into(),
        };
        let configuration: Configuration = text.parse().expect("the words are settings");
        configuration.with("slices", 1)
    }

    fn admits(&self, configuration: &Configuration) -> bool {
        let options = self
            .space
            .options(configuration)
            .filter(|_| self.space.admits(configuration));
        self.admitted.borrow_mut().extend(options);
        options.is_some()
    }

    fn prepare(&mut self, configuration: &Configuration) -> Result<Sequence, Failure> {
        let options = match configuration.is_empty() {
            true => GemmOptions::new().with_precision(self.precision),
            false => self
                .space
                .options(configuration)
                .ok_or("not of this space")?,
        };
        Ok(record(&mut self.c, &self.factors, options)?)
    }

    fn poison(&mut self) -> Result<(), Failure> {
        Ok(self.device.fill(&mut self.c, f32::NAN)?)
    }

    fn run(&mut self, sequence: &mut Sequence) -> Result<(), Failure> {
        Ok(sequence.replay()?)
    }

    fn is_right(&mut self) -> Result<bool, Failure> {
        let mut probed = self.device.allocate::<f32>([1, self.expected.len()])?;
        self.device.gemm(
            &mut probed,
            &self.c,
            &self.probe,
            &DeviceEpilogue::new(),
            GemmOptions::new(),
        )?;
        let found = probed.to_host()?.into_vec().into_iter().map(f64::from);
        Ok(relative_error(found, &self.expected) < TOLERANCE)
    }

    fn time(
        &mut self,
        sequence: &mut Sequence,
        runs: u32,
        _: Clock<'_>,
    ) -> Result<Duration, Failure> {
        Ok(sequence.time(runs)? * runs)
    }
}
