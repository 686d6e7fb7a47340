//! Dense products against cuBLAS.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use tilewise_core::{DType, Element, Tensor, TensorView, f16};
use tilewise_vulkan::{Device, DeviceEpilogue, GemmOptions, Precision};

use crate::cublas::{Compute, Cublas, Matrix};
use crate::cuda::{self, Cuda, Memory};
use crate::timing::{Ratios, Timer, race, timer};
use crate::{Bench, random, relative_error};

#[derive(Clone, Copy)]
pub struct Case {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    /// Whether A and B are stored transposed.
    pub transposed: [bool; 2],
}

impl Case {
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            batch: 1,
            transposed: [false; 2],
        }
    }

    pub fn square(side: usize) -> Self {
        Self::new(side, side, side)
    }

    fn shrunk(self, divisor: usize) -> Self {
        let [m, n, k, batch] =
            [self.m, self.n, self.k, self.batch].map(|size| size.div_ceil(divisor));
        Self {
            m,
            n,
            k,
            batch,
            ..self
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.batch > 1 {
            write!(f, "{} of ", self.batch)?;
        }
        let [a, b] = [(self.transposed[0], " Aᵀ"), (self.transposed[1], " Bᵀ")]
            .map(|(is, mark)| if is { mark } else { "" });
        write!(f, "{}×{}×{}{a}{b}", self.m, self.n, self.k)
    }
}

fn cases() -> Vec<Case> {
    let mut cases = [1024, 2048, 4096, 8192].map(Case::square).to_vec();
    let odd = [
        (1023, 1025, 1027),
        (1, 4096, 4096),
        (16, 4096, 4096),
        (128, 3072, 768),
        (256, 256, 65536),
    ];
    cases.extend(odd.map(|(m, n, k)| Case::new(m, n, k)));
    cases.push(Case {
        batch: 512,
        ..Case::square(64)
    });
    cases.extend(
        [[true, false], [false, true], [true, true]].map(|transposed| Case {
            transposed,
            ..Case::square(2048)
        }),
    );
    cases
}

pub fn run(bench: &Bench) -> Result<()> {
    let cublas = bench.cuda.as_ref().map(|_| Cublas::new()).transpose()?;
    let peer = bench.cuda.as_ref().zip(cublas.as_ref());
    let mut ratios = Ratios::default();
    println!("| m×n×k | Mode | µs | TFLOP/s | Error | cuBLAS error | cuBLAS µs | Ratio | Plan |");
    for case in cases()
        .into_iter()
        .filter(|case| bench.wants(&case.to_string()))
    {
        let case = case.shrunk(bench.shrink);
        compare::<f32>(
            &bench.device,
            peer,
            &case,
            &[("exact", Precision::Exact), ("split", Precision::Split)],
            &mut ratios,
        )?;
        compare::<f16>(
            &bench.device,
            peer,
            &case,
            &[("f16", Precision::Exact)],
            &mut ratios,
        )?;
    }
    ratios.print();
    Ok(())
}

/// Stored factors, and their product with a random vector, which checks every element of a result.
pub struct Inputs<T: Element> {
    pub stored: [Tensor<T>; 2],
    pub probe: Vec<f64>,
    pub expected: Vec<f64>,
}

fn times_vector<T: Element>(matrix: TensorView<'_, T>, vector: &[f64]) -> Result<Vec<f64>> {
    let row = |row| {
        Ok(matrix
            .select(0, row)?
            .iter()
            .zip(vector)
            .map(|(a, x)| a.to_f64() * x)
            .sum())
    };
    (0..matrix.shape()[0]).map(row).collect()
}

impl<T: Element> Inputs<T> {
    pub fn new(case: &Case) -> Result<Self> {
        let store = |side: usize, rows, columns| match case.transposed[side] {
            true => random::<T>(&[case.batch, columns, rows], side as u64),
            false => random::<T>(&[case.batch, rows, columns], side as u64),
        };
        let stored = [store(0, case.m, case.k)?, store(1, case.k, case.n)?];
        let probe = random::<f64>(&[case.n], 2)?.into_vec();
        let [a, b] = [0, 1].map(|side| {
            if case.transposed[side] {
                stored[side].view().transposed()
            } else {
                stored[side].view()
            }
        });
        let mut expected = Vec::new();
        for index in 0..case.batch {
            expected.extend(times_vector(
                a.select(0, index)?,
                &times_vector(b.select(0, index)?, &probe)?,
            )?);
        }
        Ok(Self {
            stored,
            probe,
            expected,
        })
    }

    /// The relative error of a result whose rows are `pitch` apart.
    fn error(&self, result: &[f32], pitch: usize) -> f64 {
        let dot = |row: &[f32]| {
            row.iter()
                .zip(&self.probe)
                .map(|(&c, x)| f64::from(c) * x)
                .sum()
        };
        relative_error(result.chunks(pitch).map(dot), &self.expected)
    }
}

/// A copy for cuBLAS, with its rows padded as it likes them.
fn padded<'a, T: Element>(cuda: &'a Cuda, tensor: &Tensor<T>) -> Result<(Memory<'a>, Matrix)> {
    let (shape, pitch) = (tensor.shape(), tensor.shape()[2].next_multiple_of(8));
    let mut copy = Tensor::<T>::zeros([shape[0], shape[1], pitch])?;
    copy.view_mut()
        .slice([0; 3], shape)?
        .copy_from(tensor.view())?;
    let memory = cuda.upload(copy.as_slice())?;
    let dtype = if T::DTYPE == DType::F16 {
        cuda::F16
    } else {
        cuda::F32
    };
    let matrix = Matrix {
        address: memory.address,
        dtype,
        rows: shape[1],
        pitch,
    };
    Ok((memory, matrix))
}

fn compare<T: Element<Acc = f32>>(
    device: &Device,
    peer: Option<(&Cuda, &Cublas)>,
    case: &Case,
    modes: &[(&str, Precision)],
    ratios: &mut Ratios,
) -> Result<()> {
    let inputs = Inputs::<T>::new(case)?;
    let stored = [
        device.upload(&inputs.stored[0])?,
        device.upload(&inputs.stored[1])?,
    ];
    let [a, b] = [0, 1].map(|side| {
        if case.transposed[side] {
            stored[side].view().transposed()
        } else {
            stored[side].view()
        }
    });
    let mut c = device.allocate::<f32>([case.batch, case.m, case.n])?;

    let (mut timers, mut errors, mut plans) = (Vec::<Timer<'_>>::new(), Vec::new(), Vec::new());
    for &(mode, precision) in modes {
        let options = GemmOptions::new().with_precision(precision);
        device.fill(&mut c, f32::NAN)?;
        plans.push(device.gemm(&mut c, a, b, &DeviceEpilogue::new(), options)?);
        let error = inputs.error(c.to_host()?.as_slice(), case.n);
        ensure!(error < 1e-4, "{case} in mode {mode} is wrong by {error:e}");
        errors.push(error);
        timers.push(timer(device.record(|| {
            device
                .gemm(&mut c, a, b, &DeviceEpilogue::new(), options)
                .map(drop)
        })?));
    }
    let mut memories = Vec::new();
    if let Some((cuda, cublas)) = peer {
        let output = Tensor::<f32>::zeros(c.shape())?;
        let copies = [
            padded(cuda, &output)?,
            padded(cuda, &inputs.stored[0])?,
            padded(cuda, &inputs.stored[1])?,
        ];
        let matrices = copies.each_ref().map(|(_, matrix)| *matrix);
        for compute in [Compute::F32, Compute::Tf32].into_iter().take(modes.len()) {
            cublas.gemm(case, matrices, compute)?;
            errors.push(inputs.error(&copies[0].0.download(usize::MAX)?, matrices[0].pitch));
            timers.push(Box::new(move |runs| {
                cuda.time(runs, &|| cublas.gemm(case, matrices, compute))
            }));
        }
        memories.extend(copies);
    }

    let (seconds, ours) = (race(&timers)?, modes.len());
    let speed = |seconds: f64| 2e-12 * (case.batch * case.m * case.n * case.k) as f64 / seconds;
    let figures = |at: usize| {
        format!(
            "{:.1} | {:.1} | {:.1e}",
            1e6 * seconds[at],
            speed(seconds[at]),
            errors[at]
        )
    };
    for (at, ((mode, _), plan)) in modes.iter().zip(plans).enumerate() {
        let error = errors
            .get(ours)
            .map_or("–".into(), |error| format!("{error:.1e}"));
        let ratio = ratios.note(mode, seconds[at], seconds.get(ours).copied());
        let block = plan.tiling().elements_per_stage();
        println!(
            "| {case} | {mode} | {} | {error} | {ratio} | {} {block}, {} |",
            figures(at),
            plan.kernel(),
            plan.slices()
        );
    }
    if seconds.len() > ours + 1 {
        println!("| {case} | cuBLAS TF32 | {} |", figures(ours + 1));
    }
    Ok(())
}

/// What has no peer: sizes off the tiles, matrix-vector products against a copy, and small products.
pub fn run_edges(bench: &Bench) -> Result<()> {
    let (device, plain) = (&bench.device, DeviceEpilogue::new());
    let side = 4096 / bench.shrink;
    let product = |side: usize, precision| {
        let (a, mut c) = (
            device.upload(&random::<f32>(&[side, side], 0)?)?,
            device.allocate::<f32>([side, side])?,
        );
        let options = GemmOptions::new().with_precision(precision);
        anyhow::Ok(timer(device.record(|| {
            device.gemm(&mut c, &a, &a, &plain, options).map(drop)
        })?))
    };
    for precision in [Precision::Exact, Precision::Split] {
        let sides = [side - 1, side, side + 1, side + 128];
        let seconds = race(
            &sides
                .into_iter()
                .map(|side| product(side, precision))
                .collect::<Result<Vec<_>>>()?,
        )?;
        for at in [0, 2] {
            println!(
                "{precision}: {}³ takes {:.2} of the time of {}³",
                sides[at],
                seconds[at] / seconds[at + 1],
                sides[at + 1]
            );
        }
    }

    let side = 16384 / bench.shrink;
    let (a, x) = (
        device.upload(&random::<f32>(&[side, side], 0)?)?,
        device.upload(&random::<f32>(&[side], 1)?)?,
    );
    let mut y = device.allocate::<f32>([side])?;
    for (name, a) in [("A·x", a.view()), ("Aᵀ·x", a.view().transposed())] {
        let sequence = device.record(|| {
            device
                .gemm(&mut y, a, &x, &plain, GemmOptions::new())
                .map(drop)
        })?;
        let share = 4.0 * (side * side) as f64 / race(&[timer(sequence)])?[0] / bench.copy_rate;
        println!("{name} at {side}²: {:.0}% of the copy rate", 100.0 * share);
    }

    // A cyclic shift keeps the chain's values finite, and its result known.
    let shift = device.upload(&Tensor::from_fn([50, 50], |[row, column]| {
        f32::from((row + 1) % 50 == column)
    })?)?;
    let start = random::<f32>(&[50, 64], 0)?;
    let chain = |runs: u32| {
        let (mut x, mut y) = (device.upload(&start)?, device.allocate::<f32>([50, 64])?);
        let clock = Instant::now();
        for _ in 0..1000 * runs {
            device.gemm(&mut y, &shift, &x, &plain, GemmOptions::new())?;
            std::mem::swap(&mut x, &mut y);
        }
        ensure!(x.to_host()? == start, "the chain of products is wrong");
        Ok(clock.elapsed().as_secs_f64() / f64::from(runs))
    };
    println!(
        "1000 chained 50×64×50 products, by the host's clock: {:.1} µs each",
        1e3 * race(&[Box::new(chain)])?[0]
    );
    Ok(())
}
