//! Times `x·Wᵀ` through prepared weights, and prints the median seconds for each number of rows.
//!
//! `weights.py` writes the weights, runs this, and times the same products in ggml.

use std::time::{Duration, Instant};

use tilewise::io::Reader;
use tilewise::{Array, Context, DType, Device, MatmulOptions, Plan, QuantizedView, Tensor};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Copies of the weights take turns, and fill this much memory so that no cache holds them.
const ROTATED_BYTES: usize = 256 << 20;
const DURATION: Duration = Duration::from_millis(60);
const MOST_PRODUCTS: usize = 64;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [device, precision, rows, files @ ..] = &arguments[..] else {
        return Err("expected `THREADS` or `vulkan`, then `PRECISION ROWS,… FILE…`".into());
    };
    let context = match device.parse() {
        Ok(threads) => (Context::builder()
            .with_device(Device::Cpu)
            .with_threads(threads))
        .build()?,
        Err(_) => Context::on(device.parse()?)?,
    };
    let options = MatmulOptions::new().with_precision(precision.parse()?);
    for file in files {
        let stored = Reader::open(file)?.read_quantized()?.transposed();
        let (size, copies) = (
            stored.view().size(),
            ROTATED_BYTES.div_ceil(stored.view().bytes().len()),
        );
        let weights = context.upload(&stored)?;
        let plans = (0..copies).map(|_| context.plan_right([size[0]], &weights, options));
        let mut plans = plans.collect::<tilewise::Result<Vec<_>>>()?;
        for rows in rows.split(',') {
            let x = Tensor::from_fn([rows.parse()?, size[0]], |_| fastrand::f32() - 0.5)?;
            let mut y = context.zeros([x.shape()[0], size[1]], DType::F32)?;
            println!(
                "{:e}",
                time(&context, &mut plans, &mut y, &context.upload(&x)?)?
            );
            check(stored.view(), &x, &context.to_vec(&y)?)?;
        }
    }
    Ok(())
}

/// A sample has as many products as take a tenth of the duration, so that one wait serves them all.
fn time(context: &Context, plans: &mut [Plan<'_>], y: &mut Array, x: &Array) -> Result<f64> {
    let mut turns = (0..plans.len()).cycle();
    let mut sample = |count: usize| -> Result<Duration> {
        let start = Instant::now();
        (turns.by_ref().take(count)).try_for_each(|copy| plans[copy].run(y, x))?;
        context.synchronize()?;
        Ok(start.elapsed() / count as u32)
    };
    sample(1)?;
    let count = (DURATION.div_duration_f64(10 * sample(1)?) as usize).clamp(1, MOST_PRODUCTS);
    let (mut samples, start) = (Vec::new(), Instant::now());
    while samples.is_empty() || start.elapsed() < DURATION {
        samples.push(sample(count)?);
    }
    samples.sort();
    Ok(samples[(samples.len() - 1) / 2].as_secs_f64())
}

/// Compares some of the last row's results with plain arithmetic, to the accuracy of rounded activations.
fn check(weights: QuantizedView<'_>, x: &Tensor<f32>, y: &[f32]) -> Result<()> {
    let ([channels, depth], mut squares) = (weights.stored_size(), [0.0; 2]);
    let (x, y, mut row) = (
        &x.as_slice()[x.len() - depth..],
        &y[y.len() - channels..],
        vec![0.0; depth],
    );
    for channel in (0..channels).step_by(97) {
        weights.decode(channel, 0, &mut row)?;
        let expected: f32 = row.iter().zip(x).map(|(weight, x)| weight * x).sum();
        squares = [
            squares[0] + (y[channel] - expected).powi(2),
            squares[1] + expected.powi(2),
        ];
    }
    match (squares[0] / squares[1]).sqrt() {
        ..0.02 => Ok(()),
        error => Err(format!("{weights:?} is wrong by {error}").into()),
    }
}
