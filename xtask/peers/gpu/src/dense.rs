//! Dense products through a `Context`, against cuBLAS, in every type.

use std::iter;

use anyhow::{Result, ensure};
use tilewise::MatmulOptions;
use tilewise_core::{DType, Element, Tensor, TensorView, bf16, c32, c64, f16};
use tilewise_vulkan::Precision::{self, Exact, Split};
use tilewise_vulkan::{DeviceEpilogue, DeviceTensor, GemmOptions};

use crate::Bench;
use crate::cases::{self, Case, Inputs};
use crate::cublas::{Cublas, Matrix};
use crate::cuda::{Cuda, Memory};
use crate::timing::{Ratios, Timer, race, timer};

/// A thin product takes turns among enough copies of B to pass this many bytes, so that no cache holds
/// them. Its limit is then the memory's.
const ROTATED_BYTES: usize = 160 << 20;
const THIN: usize = 32;

struct Comparison<'a> {
    bench: &'a Bench,
    cublas: Option<Cublas>,
    ratios: Ratios,
}

pub fn run(bench: &Bench) -> Result<()> {
    let cublas = bench.cuda.as_ref().map(|_| Cublas::new()).transpose()?;
    let mut all = Comparison {
        bench,
        cublas,
        ratios: Ratios::default(),
    };
    println!(
        "| m×n×k | Mode | µs | Tera-operations a second | Error | cuBLAS error | cuBLAS µs | Ratio | Plan |"
    );
    for case in cases::all()
        .into_iter()
        .filter(|case| bench.wants(&case.to_string()))
    {
        let case = &case.shrunk(bench.shrink);
        all.compare::<f32>(case, &[Exact, Split])?;
        all.compare::<f16>(case, &[Exact])?;
        all.compare::<bf16>(case, &[Exact])?;
        all.compare::<i8>(case, &[Exact])?;
        all.compare::<f64>(case, &[Exact, Split])?;
        all.compare::<c32>(case, &[Exact])?;
        all.compare::<c64>(case, &[Exact])?;
        bench.device.trim()?;
    }
    all.ratios.print();
    Ok(())
}

/// A copy for cuBLAS, with its rows padded as it likes them.
fn padded<'a, T: Element>(cuda: &'a Cuda, view: TensorView<'_, T>) -> Result<(Memory<'a>, Matrix)> {
    let (shape, pitch) = (view.shape(), view.shape()[2].next_multiple_of(16));
    let memory = match view.as_slice().filter(|_| pitch == shape[2]) {
        Some(values) => cuda.upload(values)?,
        None => {
            let mut copy = Tensor::<T>::zeros([shape[0], shape[1], pitch])?;
            copy.view_mut().slice([0; 3], shape)?.copy_from(view)?;
            cuda.upload(copy.as_slice())?
        }
    };
    let matrix = Matrix {
        address: memory.address,
        dtype: T::DTYPE,
        rows: shape[1],
        pitch,
    };
    Ok((memory, matrix))
}

/// A product that is ready to be timed, and the error of its result.
struct Contender<'a> {
    timer: Timer<'a>,
    error: f64,
}

impl Comparison<'_> {
    fn compare<T: Element>(&mut self, case: &Case, precisions: &[Precision]) -> Result<()> {
        if !self.bench.wants_type(T::DTYPE) {
            return Ok(());
        }
        let inputs = Inputs::<T>::new(case)?;
        let copies = match case.m <= THIN && case.n > THIN {
            true => ROTATED_BYTES
                .div_ceil(size_of_val(inputs.stored[1].as_slice()))
                .min(16),
            false => 1,
        };
        let (mut contenders, plans): (Vec<_>, Vec<_>) = self
            .ours(case, &inputs, copies, precisions)?
            .into_iter()
            .unzip();
        contenders.extend(self.peer(case, &inputs, copies)?);
        let (timers, errors): (Vec<_>, Vec<_>) = contenders
            .into_iter()
            .map(|one| (one.timer, one.error))
            .unzip();
        let seconds = Vec::from_iter(
            race(&timers)?
                .into_iter()
                .map(|seconds| seconds / copies as f64),
        );
        drop(timers);

        let operations = if T::DTYPE.is_complex() { 8.0 } else { 2.0 }
            * (case.batch * case.m * case.n * case.k) as f64;
        let peer_error = errors
            .get(plans.len())
            .map_or("–".into(), |error| format!("{error:.1e}"));
        for (at, (precision, plan)) in precisions.iter().zip(&plans).enumerate() {
            let mode = match precision {
                Exact => T::DTYPE.to_string(),
                _ => format!("{} {precision}", T::DTYPE),
            };
            let ratio = self
                .ratios
                .note(&mode, seconds[at], seconds.get(plans.len()).copied());
            let (time, speed) = (1e6 * seconds[at], 1e-12 * operations / seconds[at]);
            println!(
                "| {case} | {mode} | {time:.1} | {speed:.1} | {:.1e} | {peer_error} | {ratio} | {plan} |",
                errors[at]
            );
        }
        Ok(())
    }

    /// Our product at each precision, and its plan.
    fn ours<T: Element>(
        &self,
        case: &Case,
        inputs: &Inputs<T>,
        copies: usize,
        precisions: &[Precision],
    ) -> Result<Vec<(Contender<'static>, String)>> {
        let (context, device) = (&self.bench.context, &self.bench.device);
        let [a, b] = [
            device.upload(&inputs.stored[0])?,
            device.upload(&inputs.stored[1])?,
        ];
        let others: Vec<_> = (1..copies)
            .map(|_| b.view().to_tensor())
            .collect::<Result<_, _>>()?;
        let factor = |x, side: usize| match case.transposed[side] {
            true => DeviceTensor::view(x).transposed(),
            false => DeviceTensor::view(x),
        };
        let contender = |&precision| {
            let (options, a) = (
                MatmulOptions::new().with_precision(precision),
                factor(&a, 0),
            );
            let mut c = device.zeros::<T::Acc>([case.batch, case.m, case.n])?;
            let plan = device.plan_gemm(
                &c,
                a,
                factor(&b, 1),
                GemmOptions::new().with_precision(precision),
            )?;
            let plan = format!(
                "{} {}, {}",
                plan.kernel(),
                plan.tiling().elements_per_stage(),
                plan.slices()
            );
            // A `Context` waits to check a product of integers this deep, which cannot be recorded.
            let is_checked = T::DTYPE.is_integer() && case.k >= 1 << 17;
            let sequence = device.record(|| {
                for b in iter::once(&b).chain(&others).map(|b| factor(b, 1)) {
                    match is_checked {
                        true => drop(device.gemm(
                            &mut c,
                            a,
                            b,
                            &DeviceEpilogue::new(),
                            GemmOptions::new(),
                        )?),
                        false => context.matmul_into(&mut c, &a, &b, options)?,
                    }
                }
                anyhow::Ok(())
            })?;
            sequence.replay()?;
            let error = inputs.error(c.to_host()?.view());
            ensure!(
                error < tolerance::<T>(),
                "{case} in {} at {precision} is wrong by {error:e}",
                T::DTYPE
            );
            Ok((
                Contender {
                    timer: timer(sequence),
                    error,
                },
                plan,
            ))
        };
        precisions.iter().map(contender).collect()
    }

    /// cuBLAS's product, if it is installed and takes the case. Its fast kernels for `i8` need both
    /// factors to run along k, so it is always given them that way.
    fn peer<T: Element>(
        &self,
        case: &Case,
        inputs: &Inputs<T>,
        copies: usize,
    ) -> Result<Option<Contender<'_>>> {
        let Some((cuda, cublas)) = self.bench.cuda.as_ref().zip(self.cublas.as_ref()) else {
            return Ok(None);
        };
        let ([a, b], case) = match (T::DTYPE, inputs.factors(case)) {
            (DType::I8, [a, b]) => (
                [a, b.transposed()],
                Case {
                    transposed: [false, true],
                    ..*case
                },
            ),
            _ => (inputs.stored.each_ref().map(Tensor::view), *case),
        };
        let c = padded(
            cuda,
            Tensor::<T::Acc>::zeros([case.batch, case.m, case.n])?.view(),
        )?;
        let (a, b) = (padded(cuda, a)?, padded(cuda, b)?);
        if let Err(error) = cublas.gemm(&case, [c.1, a.1, b.1]) {
            eprintln!("{case} in {}: {error}", T::DTYPE);
            return Ok(None);
        }
        let result =
            Tensor::<T::Acc>::from_vec(c.0.download(usize::MAX)?, [case.batch, case.m, c.1.pitch])?;
        let error = inputs.error(result.view().sliced(2, 0..case.n)?);
        let all: Vec<_> = (0..copies)
            .map(|_| cuda.duplicate(&b.0))
            .collect::<Result<_>>()?;
        let timer = Box::new(move |runs| {
            let (c, a) = (&c, &a);
            let multiply = |copy: &Memory<'_>| {
                cublas.gemm(
                    &case,
                    [
                        c.1,
                        a.1,
                        Matrix {
                            address: copy.address,
                            ..b.1
                        },
                    ],
                )
            };
            cuda.time(runs, &|| all.iter().try_for_each(multiply))
        });
        Ok(Some(Contender { timer, error }))
    }
}

/// The relative error that a product of `T` may have.
fn tolerance<T: Element>() -> f64 {
    match T::Acc::DTYPE {
        DType::F32 | DType::C32 => 1e-4,
        _ => 1e-13,
    }
}
