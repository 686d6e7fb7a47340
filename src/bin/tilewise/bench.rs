//! `tilewise bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tilewise::base::ProductShape;
use tilewise::dispatch::Product;
use tilewise::{Array, Context, Device, DeviceKind, Operand, SparseTensor, Trace, with_dtype};

use crate::product::Options;
use crate::{console, tour};

/// A sample repeats the product until it lasts this long, which hides the clock and the GPU's latency.
const SAMPLE: Duration = Duration::from_millis(5);
const MIN_SAMPLES: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The time is the median for the product alone: operands on the device, plan made, warmed up.
Sparse times sparse includes the symbolic pass and allocating the result.

Examples:
  tilewise bench
  tilewise bench A.mtx.gz x.npy --threads 1 --json
  tilewise bench A.npy B.npy --device vulkan --dtype f32 --precision split")]
pub(crate) struct Args {
    /// The left operand; without files, a verified tour runs on each device
    #[arg(requires = "b")]
    a: Option<PathBuf>,
    /// The right operand
    b: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn run(Args { a, b, options }: &Args) -> Result<()> {
    options.with_trace(|trace| {
        let (Some(a), Some(b)) = (a, b) else { return tour::run(options, trace) };
        let context = options.context(options.device)?;
        let [a, b] = options.operands(&context, [a, b])?;
        let bench = Bench { options, context: &context, trace, verify: false, budget: Duration::from_secs(1) };
        let timing = bench.measure(&a, &b)?;
        if options.json {
            return console::print(timing.json);
        }
        console::print(format_args!(
            "{a:?} times {b:?} on {} by {}: {}, {:.2} GFLOP/s (median of {} runs; the plan took {})",
            timing.device,
            timing.kernel,
            console::time(timing.seconds),
            timing.gflops,
            timing.runs,
            console::time(timing.plan_seconds),
        ))
    })
}

pub(crate) struct Bench<'a> {
    pub(crate) options: &'a Options,
    pub(crate) context: &'a Context,
    pub(crate) trace: &'a Trace,
    /// Whether to verify even if the options do not ask for it.
    pub(crate) verify: bool,
    pub(crate) budget: Duration,
}

pub(crate) struct Timing {
    pub(crate) device: String,
    pub(crate) kernel: String,
    pub(crate) seconds: f64,
    pub(crate) gflops: f64,
    pub(crate) json: Value,
    plan_seconds: f64,
    runs: u64,
}

impl Bench<'_> {
    /// Times the product of two host operands. The modes see one run, which is not timed.
    pub(crate) fn measure(&self, a: &Array, b: &Array) -> Result<Timing> {
        let Self {
            options,
            context,
            trace,
            ..
        } = *self;
        let (flops, product) = (flops(a, b)?, options.matmul());
        let device = match options.device {
            Device::Auto if !self.verify => {
                let (_, account) =
                    options.account(context, trace, |it| it.matmul_with(a, b, product))?;
                account.device(context)
            }
            _ => context.device(),
        };
        let on_gpu = device.kind != DeviceKind::Cpu;
        let copies = on_gpu
            .then(|| Ok::<_, tilewise::Error>([context.upload(a)?, context.upload(b)?]))
            .transpose()?;
        let [a, b] = copies.as_ref().map_or([a, b], <[_; 2]>::each_ref);

        let varying = if b.is_sparse() { a } else { b };
        let plan = |context: &Context| match b.is_sparse() {
            true => context.plan_right(a.shape(), b, product),
            false => context.plan(a, b.shape(), product),
        };

        let checked = if self.verify {
            context.verified()
        } else {
            context.clone()
        };
        let (mut c, account) = options.account(&checked, trace, |context| {
            match a.is_sparse() && b.is_sparse() {
                true => context.matmul_with(a, b, product),
                false => {
                    // The planned kernel is the one to check and explain, and it may not be the unplanned one.
                    let shape = ProductShape::of(a.shape(), b.shape())?.result();
                    let mut c = zeros_beside(context, a, &shape)?;
                    plan(context)?.run(&mut c, varying).map(|()| c)
                }
            }
        })?;
        options.explain(device, &account)?;
        let mut json = account.json(context, device, [a, b, &c]);

        let (plan_seconds, (seconds, runs)) = if c.is_sparse() {
            drop(c);
            (
                0.0,
                self.median(|| context.matmul_with(a, b, product).map(drop))?,
            )
        } else {
            let start = Instant::now();
            let mut plan = plan(context)?;
            context.synchronize()?;
            (
                start.elapsed().as_secs_f64(),
                self.median(|| plan.run(&mut c, varying))?,
            )
        };
        let gflops = flops / seconds / 1e9;
        for (field, value) in [
            ("seconds", seconds),
            ("plan_seconds", plan_seconds),
            ("gflops", gflops),
        ] {
            json[field] = json!(value);
        }
        json["runs"] = json!(runs);
        let device = json["device"].as_str().unwrap_or_default().into();
        Ok(Timing {
            device,
            kernel: account.kernel().into(),
            seconds,
            gflops,
            json,
            plan_seconds,
            runs,
        })
    }

    /// The median seconds of one run, and the number of runs behind it.
    fn median(&self, mut run: impl FnMut() -> tilewise::Result<()>) -> Result<(f64, u64)> {
        let mut sample = |repeats: u64| {
            let start = Instant::now();
            (0..repeats).try_for_each(|_| run())?;
            self.context.synchronize().map(|()| start.elapsed())
        };
        sample(1)?;
        let mut repeats = 1;
        while sample(repeats)? < SAMPLE {
            repeats *= 2;
        }
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < MIN_SAMPLES || start.elapsed() < self.budget {
            samples.push(sample(repeats)?);
        }
        samples.sort_unstable();
        Ok((
            samples[samples.len() / 2].as_secs_f64() / repeats as f64,
            samples.len() as u64 * repeats,
        ))
    }
}

/// An output on the device that holds `a`, which for `auto` need not be the context's.
fn zeros_beside(context: &Context, a: &Array, shape: &[usize]) -> tilewise::Result<Array> {
    let (zeros, dtype) = (
        tilewise::dispatch::ops::ZEROS.handle(context.dispatcher())?,
        a.dtype().accumulator(),
    );
    let key = a
        .keys()
        .backend()
        .map(|backend| backend.dense())
        .into_iter()
        .collect();
    let shape = tilewise::dispatch::ops::shape_argument(shape)?;
    Ok(zeros.redispatch(&context.scope(), key, (shape, dtype.name()))?)
}

/// Two for each real multiplication, eight for each complex one.
fn flops(a: &Array, b: &Array) -> Result<f64> {
    let multiplications = if a.is_sparse() && b.is_sparse() {
        with_dtype!(a.dtype(), T => {
            let (a, b) = (a.sparse::<T>()?, b.sparse::<T>()?);
            let (a, b) = (a.as_csr()?, b.as_csr()?);
            let length = |&row: &u32| b.row(row as usize).map_or(0.0, |(columns, _)| columns.len() as f64);
            a.indices().iter().map(length).sum()
        })
    } else {
        Product::new(a, b, tilewise::MatmulOptions::new())?.multiplications()
    };
    Ok(multiplications * if a.dtype().is_complex() { 8.0 } else { 2.0 })
}
