//! Sparse products against cuSPARSE.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use tilewise_core::Tensor;
use tilewise_sparse::{Csr, KernelDispatcher, SparseTensor};
use tilewise_vulkan::{
    Coefficient, Device, DeviceCsr, DeviceEpilogue, DevicePlanner, DeviceSparseOptions,
    DeviceTensor, GemmOptions,
};

use crate::cuda::{Cuda, Memory};
use crate::cusparse::{self, Cusparse, Dense, Pool, Prepared, Sparse};
use crate::timing::{Ratios, Timer, race, timer};
use crate::{Bench, matrices, random, relative_error};

const TOLERANCE: f64 = 1e-5;
/// How many leading values of a peer's result are compared with ours.
const COMPARED: usize = 4096;

/// A tall dense matrix that repeats a block of random rows, which spares the host its gigabytes.
struct Tall {
    block: Tensor<f32>,
    shape: [usize; 2],
}

impl Tall {
    /// A prime.
    const PERIOD: usize = 65_521;

    fn new(shape: [usize; 2], seed: u64) -> Result<Self> {
        let rows = if shape[1] == 1 {
            shape[0]
        } else {
            shape[0].min(Self::PERIOD)
        };
        Ok(Self {
            block: random(&[rows, shape[1]], seed)?,
            shape,
        })
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.block.as_slice()[row % self.block.shape()[0] * self.shape[1]..][..self.shape[1]]
    }

    fn upload(&self, device: &Device) -> Result<DeviceTensor<f32>> {
        let ([rows, columns], period) = (self.shape, self.block.shape()[0]);
        let (block, mut whole) = (device.upload(&self.block)?, device.allocate(self.shape)?);
        for top in (0..rows).step_by(period) {
            let size = [period.min(rows - top), columns];
            device.copy(
                whole.view_mut().slice([top, 0], size)?,
                block.view().slice([0, 0], size)?,
            )?;
        }
        Ok(whole)
    }

    fn upload_to_peer<'a>(&self, cuda: &'a Cuda) -> Result<(Memory<'a>, Dense)> {
        let memory = cuda.repeat(self.block.as_slice(), self.shape[0] * self.shape[1])?;
        let dense = Dense {
            address: memory.address,
            shape: self.shape,
            column_major: false,
        };
        Ok((memory, dense))
    }
}

fn dot(x: &[f32], y: &[f32]) -> f64 {
    x.iter()
        .zip(y)
        .map(|(&x, &y)| f64::from(x) * f64::from(y))
        .sum()
}

fn times_vector(a: &Csr<f32>, x: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut y = vec![0.0; a.shape().0];
    a.entries()
        .for_each(|(row, column, value)| y[row] += f64::from(value) * x(column));
    y
}

fn verify(what: &str, found: &[f32], expected: &[f64]) -> Result<()> {
    let error = relative_error(found.iter().copied().map(f64::from), expected);
    ensure!(error < TOLERANCE, "{what} is wrong by {error:e}");
    Ok(())
}

/// One matrix, on the host and on both sides.
struct Workload<'a> {
    bench: &'a Bench,
    name: &'a str,
    host: &'a Csr<f32>,
    ours: DeviceCsr<f32>,
    peer: Option<(&'a Cusparse<'a>, Sparse<'a>)>,
}

/// One line of the table.
struct Outcome {
    product: String,
    kernel: &'static str,
    /// Ours, then each of the peer's algorithms.
    seconds: Vec<f64>,
    plan_seconds: f64,
    /// Each operand once, with the matrix as we lay it out.
    bytes: usize,
}

pub fn run(bench: &Bench, squares: bool) -> Result<()> {
    let cusparse = bench.cuda.as_ref().map(Cusparse::new).transpose()?;
    let names: Vec<_> = matrices::NAMES
        .into_iter()
        .filter(|name| bench.wants(name))
        .collect();
    let hosts: Vec<_> = thread::scope(|scope| {
        let (folder, shrink) = (&bench.matrices, bench.shrink);
        let makers: Vec<_> = names
            .iter()
            .map(|name| scope.spawn(move || matrices::make(name, folder, shrink, squares)))
            .collect();
        makers
            .into_iter()
            .map(|maker| maker.join().expect("a generator panicked"))
            .collect::<Result<_>>()
    })?;

    let mut ratios = Ratios::default();
    println!(
        "| Matrix | Product | Kernel | µs | cuSPARSE µs | Ratio | Share of copy rate | Plan, in products |"
    );
    for (name, host) in names.iter().zip(&hosts) {
        let peer = cusparse
            .as_ref()
            .map(|cusparse| anyhow::Ok((cusparse, cusparse.upload(host)?)))
            .transpose()?;
        let workload = Workload {
            bench,
            name,
            host,
            ours: bench.device.upload_sparse(host)?,
            peer,
        };
        let outcomes = match squares {
            true => vec![workload.spgemm()],
            false => [1, 16, 64, 256]
                .map(|columns| workload.spmm(columns))
                .into_iter()
                .chain([workload.sddmm(64)])
                .collect(),
        };
        for outcome in outcomes {
            let Outcome {
                product,
                kernel,
                seconds,
                plan_seconds,
                bytes,
            } = outcome?;
            let (ours, best_peer) = (seconds[0], seconds[1..].iter().copied().reduce(f64::min));
            let ratio = ratios.note(
                product.trim_end_matches(|c: char| !c.is_alphabetic()),
                ours,
                best_peer,
            );
            let share = 100.0 * bytes as f64 / ours / bench.copy_rate;
            println!(
                "| {name} | {product} | {kernel} | {:.1} | {ratio} | {share:.0}% | {:.1} |",
                1e6 * ours,
                plan_seconds / ours
            );
        }
        if *name == "stencil" && !squares {
            workload.conjugate_gradients()?;
        }
        bench.device.trim()?;
    }
    ratios.print();
    Ok(())
}

impl Workload<'_> {
    /// The result of `plan` and the seconds that it takes, once its pipelines exist.
    fn timed<T>(&self, plan: impl FnOnce() -> tilewise_vulkan::Result<T>) -> Result<(T, f64)> {
        self.bench.device.wait()?;
        let (clock, plan) = (Instant::now(), plan()?);
        self.bench.device.wait()?;
        Ok((plan, clock.elapsed().as_secs_f64()))
    }

    /// A timer for a peer's product, if its `result` starts as ours does.
    fn peer_timer<'t>(
        &self,
        cuda: &'t Cuda,
        run: Prepared<'t>,
        result: &Memory<'_>,
        ours: &[f32],
    ) -> Result<Timer<'t>> {
        run()?;
        let ours: Vec<f64> = ours.iter().take(COMPARED).copied().map(f64::from).collect();
        verify(
            &format!("cuSPARSE on {}", self.name),
            &result.download(ours.len())?,
            &ours,
        )?;
        Ok(Box::new(move |runs| cuda.time(runs, &run)))
    }

    fn spmm(&self, columns: usize) -> Result<Outcome> {
        let (device, (m, k), plain) =
            (&self.bench.device, self.host.shape(), DeviceEpilogue::new());
        let (plan, plan_seconds) = self.timed(|| {
            KernelDispatcher::plan_device_spmm(&self.ours, columns, DeviceSparseOptions::new())
        })?;
        let dense = Tall::new([k, columns], 2)?;
        let (b, mut c) = (dense.upload(device)?, device.allocate([m, columns])?);
        device.fill(&mut c, f32::NAN)?;
        plan.run(&mut c, &b, &plain)?;

        // The product with a random vector checks every element.
        let (probe, mut probed) = (random::<f32>(&[columns], 3)?, device.allocate::<f32>([m])?);
        device.gemm(
            &mut probed,
            &c,
            &device.upload(&probe)?,
            &plain,
            GemmOptions::new(),
        )?;
        let x: Vec<_> = (0..dense.block.shape()[0])
            .map(|row| dot(dense.row(row), probe.as_slice()))
            .collect();
        verify(
            &format!("{} by {columns}", self.name),
            probed.to_host()?.as_slice(),
            &times_vector(self.host, |row| x[row % x.len()]),
        )?;

        let (mut timers, mut memories) = (
            vec![timer(device.record(|| plan.run(&mut c, &b, &plain))?)],
            Vec::new(),
        );
        if let Some((cusparse, a)) = &self.peer {
            let (copy, b) = dense.upload_to_peer(cusparse.cuda)?;
            let result = cusparse.cuda.allocate(4 * m * columns)?;
            let target = Dense {
                address: result.address,
                shape: [m, columns],
                column_major: false,
            };
            let start = c
                .view()
                .slice([0, 0], [m.min(COMPARED / columns), columns])?
                .to_host()?;
            let prepared: Vec<_> = match columns {
                1 => cusparse::SPMV_ALGORITHMS
                    .map(|algorithm| cusparse.spmv(target, a, b, algorithm))
                    .into(),
                _ => cusparse::SPMM_ALGORITHMS
                    .map(|algorithm| cusparse.spmm(target, a, b, algorithm))
                    .into(),
            };
            for run in prepared {
                match run
                    .and_then(|run| self.peer_timer(cusparse.cuda, run, &result, start.as_slice()))
                {
                    Ok(timer) => timers.push(timer),
                    Err(error) => eprintln!("{}: {error}", self.name),
                }
            }
            memories.extend([copy, result]);
        }
        let product = if columns == 1 {
            "SpMV".into()
        } else {
            format!("SpMM {columns}")
        };
        let bytes = plan.matrix_bytes() + 4 * (m + k) * columns;
        Ok(Outcome {
            product,
            kernel: plan.kernel(),
            seconds: race(&timers)?,
            plan_seconds,
            bytes,
        })
    }

    fn sddmm(&self, k: usize) -> Result<Outcome> {
        let (device, (m, n), mut c) = (
            &self.bench.device,
            self.host.shape(),
            self.ours.try_clone()?,
        );
        let (plan, plan_seconds) =
            self.timed(|| KernelDispatcher::plan_device_sddmm(&c, DeviceSparseOptions::new()))?;
        let (left, right) = (Tall::new([m, k], 2)?, Tall::new([n, k], 3)?);
        let (a, b) = (left.upload(device)?, right.upload(device)?);
        device.fill(c.values_mut(), f32::NAN)?;
        let sequence = device.record(|| plan.run(&mut c, &a, b.view().transposed(), 1.0, 0.0))?;
        sequence.replay()?;

        let (found, step) = (c.values().to_host()?.into_vec(), 61);
        ensure!(
            found.iter().all(|value| value.is_finite()),
            "SDDMM on {} left values out",
            self.name
        );
        let expected: Vec<_> = self
            .host
            .entries()
            .step_by(step)
            .map(|(row, column, _)| dot(left.row(row), right.row(column)))
            .collect();
        verify(
            &format!("SDDMM on {}", self.name),
            &found.iter().step_by(step).copied().collect::<Vec<_>>(),
            &expected,
        )?;

        let (mut timers, mut memories) = (vec![timer(sequence)], Vec::new());
        if let Some((cusparse, c)) = &self.peer {
            let ((left, a), (right, b)) = (
                left.upload_to_peer(cusparse.cuda)?,
                right.upload_to_peer(cusparse.cuda)?,
            );
            let run = cusparse.sddmm(
                c,
                a,
                Dense {
                    shape: [k, n],
                    column_major: true,
                    ..b
                },
            )?;
            timers.push(self.peer_timer(cusparse.cuda, run, &c.arrays[2], &found)?);
            memories.extend([left, right]);
        }
        let bytes = 12 * self.host.nnz() + 4 * (m + n) * k;
        Ok(Outcome {
            product: "SDDMM".into(),
            kernel: plan.kernel(),
            seconds: race(&timers)?,
            plan_seconds,
            bytes,
        })
    }

    /// Both sides start from nothing, and are timed by the host's clock.
    fn spgemm(&self) -> Result<Outcome> {
        let (device, a, order) = (&self.bench.device, &self.ours, self.host.shape().0);
        let (c, x, mut y) = (
            device.spgemm(a, a)?,
            random::<f32>(&[order], 2)?,
            device.allocate::<f32>([order])?,
        );
        device.spmm(&mut y, &c, &device.upload(&x)?, &DeviceEpilogue::new())?;
        let inner = times_vector(self.host, |row| x.as_slice()[row].into());
        verify(
            &format!("the square of {}", self.name),
            y.to_host()?.as_slice(),
            &times_vector(self.host, |row| inner[row]),
        )?;
        let nnz = { c }.nnz();
        ensure!(
            nnz <= 200_000_000,
            "the square of {} has {nnz} entries",
            self.name
        );
        // A plan has kernels that a single product lacks, so the first one builds pipelines.
        let plan = || KernelDispatcher::plan_device_spgemm(a, a, DeviceSparseOptions::new());
        drop(plan()?);
        let (plan, plan_seconds) = self.timed(plan)?;

        let pool = Pool::default();
        let mut timers: Vec<Timer<'_>> =
            vec![Box::new(|_| Ok(self.timed(|| device.spgemm(a, a))?.1))];
        if let Some((cusparse, a)) = &self.peer {
            let square = |algorithm| {
                let (clock, found) = (Instant::now(), cusparse.square(a, algorithm, &pool)?);
                ensure!(found == nnz, "cuSPARSE finds {found} entries, and we {nnz}");
                Ok(clock.elapsed().as_secs_f64())
            };
            // Some take seconds, so only the fastest goes on to the race. The first run allocates.
            let trial = |algorithm| {
                let seconds = square(algorithm).and_then(|_| square(algorithm));
                Some((
                    seconds
                        .inspect_err(|error| eprintln!("{}: {error}", self.name))
                        .ok()?,
                    algorithm,
                ))
            };
            let trials = cusparse::SPGEMM_ALGORITHMS.into_iter().filter_map(trial);
            if let Some((_, algorithm)) = trials.min_by(|one, other| one.0.total_cmp(&other.0)) {
                timers.push(Box::new(move |_| square(algorithm)));
            }
        }
        let bytes = 8 * (2 * self.host.nnz() + nnz) + 12 * order;
        Ok(Outcome {
            product: "SpGEMM".into(),
            kernel: plan.kernel(),
            seconds: race(&timers)?,
            plan_seconds,
            bytes,
        })
    }

    /// Times the iteration's operations. The matrix has random values, so they converge to nothing.
    fn conjugate_gradients(&self) -> Result<()> {
        let (device, order) = (&self.bench.device, self.host.shape().0);
        let a = KernelDispatcher::plan_device_spmv(&self.ours, DeviceSparseOptions::new())?;
        let vector = |seed| anyhow::Ok(device.upload(&random::<f32>(&[order], seed)?)?);
        let (mut x, mut r, mut p, mut ap) = (vector(1)?, vector(2)?, vector(2)?, vector(3)?);
        let (mut rr, mut next_rr, mut pap) =
            (device.zeros([1])?, device.zeros([1])?, device.zeros([1])?);
        device.dot(&mut rr, &r, &r)?;
        let two_iterations = device.record(|| {
            (0..2).try_for_each(|_| {
                a.run(&mut ap, &p, &DeviceEpilogue::new())?;
                device.dot(&mut pap, &p, &ap)?;
                device.axpy(&mut x, Coefficient::ratio(&rr, &pap), &p)?;
                device.axpy(&mut r, -Coefficient::ratio(&rr, &pap), &ap)?;
                device.dot(&mut next_rr, &r, &r)?;
                std::mem::swap(&mut rr, &mut next_rr);
                device.axpby(&mut p, 1.0, &r, Coefficient::ratio(&rr, &next_rr))
            })
        })?;
        // The product passes over two vectors, the dot products over three, and the updates over nine.
        let (seconds, bytes) = (
            race(&[timer(two_iterations)])?[0] / 2.0,
            a.matrix_bytes() + 14 * 4 * order,
        );
        let ratio = seconds * self.bench.copy_rate / bytes as f64;
        println!(
            "A conjugate-gradient iteration: {:.1} µs, {ratio:.2} of the time to copy its {} MB",
            1e6 * seconds,
            bytes / 1_000_000
        );
        Ok(())
    }
}
