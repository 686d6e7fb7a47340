//! Times products through a default `Context` on one thread, in turns with the kernels that they
//! end in, and prints the ratios of the medians.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tilewise::base::{Epilogue, Serial};
use tilewise::sparse::{SparseIndex, generate, spmv};
use tilewise::stage::{GemmOptions, gemm};
use tilewise::tune::Cache;
use tilewise::{ArrayView, Context, Csr, Element, Format, MatmulOptions, SparseTensor, Tensor};

const SAMPLE: Duration = Duration::from_millis(2);
const ROUNDS: usize = 101;

fn main() -> Result<()> {
    let builder = Context::builder().with_tuning_cache(Cache::in_memory());
    let context = builder.with_threads(1).build()?;
    println!("| Product | Kernel, µs | Through `Context`, µs | Ratio |\n|---|---|---|---|");
    for size in [8, 16, 32, 64, 128] {
        dense::<f32>(&context, size, false)?;
    }
    for size in [16, 64] {
        dense::<f64>(&context, size, false)?;
        dense::<f32>(&context, size, true)?;
    }
    for side in [12, 40] {
        let a: Csr<f64> = generate::stencil(side, 1)?;
        for &format in Format::ALL {
            sparse(&context, &a, format, false)?;
        }
        sparse(&context, &a, Format::Csr, true)?;
        sparse(&context, &a.to_index::<u64>()?, Format::Csr, false)?;
    }
    Ok(())
}

fn random<T: Element>(shape: &[usize]) -> Result<Tensor<T>> {
    let mut tensor = Tensor::zeros(shape)?;
    tensor
        .as_mut_slice()
        .fill_with(|| T::from_f64(fastrand::f64() - 0.5));
    Ok(tensor)
}

fn dense<T: Element<Acc = T> + tilewise::base::Scalar>(
    context: &Context,
    size: usize,
    is_planned: bool,
) -> Result<()> {
    let (a, b) = (random::<T>(&[size, size])?, random::<T>(&[size, size])?);
    let mut plan = context.prepare_right(&b)?;
    let planned = if is_planned { ", planned" } else { "" };
    compare(
        &format!("{size}³ {}{planned}", T::DTYPE),
        &mut a.clone(),
        |c| {
            Ok(gemm(
                c.matrix_mut()?,
                black_box(&a).matrix()?,
                b.matrix()?,
                &Epilogue::new(),
                GemmOptions::new(),
            )?)
        },
        |c| match is_planned {
            true => Ok(plan.run(c, black_box(&a))?),
            false => Ok(context.matmul_into(c, black_box(&a), &b, MatmulOptions::new())?),
        },
    )
}

fn sparse<I: SparseIndex>(
    context: &Context,
    a: &Csr<f64, I>,
    format: Format,
    is_transposed: bool,
) -> Result<()> {
    let (a, rows) = (a.to_format(format)?, a.shape().0);
    let x = random::<f64>(&[rows])?;
    let (stored, view) = match a.as_sparse().transposed().filter(|_| is_transposed) {
        Some(transpose) => (transpose, ArrayView::new(&a).transposed()),
        None => (a.as_sparse(), ArrayView::new(&a)),
    };
    let transposed = if is_transposed { ", transposed" } else { "" };
    compare(
        &format!(
            "SpMV, {rows} rows, {format}, {}-bit indices{transposed}",
            I::BITS
        ),
        &mut x.clone(),
        |y| {
            Ok(spmv(
                y.as_mut_slice(),
                &stored,
                black_box(&x).as_slice(),
                &Epilogue::new(),
                &Serial,
            )?)
        },
        |y| Ok(context.matmul_into(y, &view, black_box(&x), MatmulOptions::new())?),
    )
}

/// Both write to one output, because its place in memory changes a kernel's time by up to half.
fn compare<T: Element>(
    name: &str,
    output: &mut Tensor<T>,
    mut direct: impl FnMut(&mut Tensor<T>) -> Result<()>,
    mut through: impl FnMut(&mut Tensor<T>) -> Result<()>,
) -> Result<()> {
    let mut expected = output.clone();
    direct(&mut expected)?;
    through(output)?;
    let is_near = |(a, b): (&T, &T)| (a.to_f64() - b.to_f64()).abs() < 1e-4;
    ensure!(
        expected
            .as_slice()
            .iter()
            .zip(output.as_slice())
            .all(is_near),
        "{name}: the results differ"
    );

    let mut repeats = 1;
    while sample(|| direct(output), repeats)? < SAMPLE {
        repeats *= 2;
    }
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        samples[0].push(sample(|| direct(output), repeats)?);
        samples[1].push(sample(|| through(output), repeats)?);
    }
    let [direct, through] = samples.map(|mut times| {
        times.sort_unstable();
        times[ROUNDS / 2].as_secs_f64() * 1e6 / f64::from(repeats)
    });
    println!(
        "| {name} | {direct:.3} | {through:.3} | {:.2} |",
        through / direct
    );
    Ok(())
}

fn sample(mut call: impl FnMut() -> Result<()>, repeats: u32) -> Result<Duration> {
    let start = Instant::now();
    (0..repeats).try_for_each(|_| call())?;
    Ok(start.elapsed())
}
