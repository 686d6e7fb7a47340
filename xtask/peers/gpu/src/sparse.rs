//! Sparse times dense against cuSPARSE, with a plan and without.

use anyhow::{Result, ensure};
use tilewise::{Csr, MatmulOptions, SparseTensor, Tensor};
use tilewise_sparse::KernelDispatcher;
use tilewise_vulkan::{Device, DeviceCsr, DevicePlanner, DeviceSparseOptions, DeviceTensor};

use crate::cuda::{Cuda, Dense, Memory, Real};
use crate::cusparse::{self, Cusparse, Prepared, Sparse};
use crate::matrices::{self, times_vector};
use crate::timing::{Ratios, clocked, fastest, race, timer};
use crate::{Bench, random};

/// How many leading values of a peer's result are compared with ours.
const COMPARED: usize = 4096;

/// A tall dense matrix that repeats a block of random rows, which spares the host its gigabytes.
struct Tall<T: Real> {
    block: Tensor<T>,
    shape: [usize; 2],
}

impl<T: Real> Tall<T> {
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

    fn row(&self, row: usize) -> &[T] {
        &self.block.as_slice()[row % self.block.shape()[0] * self.shape[1]..][..self.shape[1]]
    }

    fn upload(&self, device: &Device) -> Result<DeviceTensor<T>> {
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
        let dense = memory.rows(self.shape);
        Ok((memory, dense))
    }
}

fn dot<T: Real>(x: &[T], y: &[T]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x.to_f64() * y.to_f64()).sum()
}

/// One matrix, on the host and on both sides.
struct Workload<'a, T: Real> {
    bench: &'a Bench,
    name: &'a str,
    host: &'a Csr<T>,
    ours: DeviceCsr<T>,
    peer: Option<(&'a Cusparse<'a, T>, Sparse<'a>)>,
}

pub fn run<T: Real>(bench: &Bench) -> Result<()> {
    let cusparse = bench.cuda.as_ref().map(Cusparse::new).transpose()?;
    let mut ratios = Ratios::default();
    println!(
        "| {} | Product | Kernel | µs | cuSPARSE µs | Ratio | Share of copy rate | Plan, in products \
         | No plan: first µs | Later µs | cuSPARSE µs | Ratio |",
        T::DTYPE
    );
    for (name, host) in &matrices::generated::<T>(bench, false)? {
        let peer = cusparse
            .as_ref()
            .map(|cusparse| anyhow::Ok((cusparse, cusparse.upload(host)?)));
        let workload = Workload {
            bench,
            name,
            host,
            ours: bench.device.upload_sparse(host)?,
            peer: peer.transpose()?,
        };
        for columns in [1, 16, 64, 256] {
            workload.spmm(columns, &mut ratios)?;
        }
        workload.sddmm(64, &mut ratios)?;
        drop(workload);
        bench.device.trim()?;
    }
    ratios.print();
    Ok(())
}

impl<T: Real> Workload<'_, T> {
    /// Runs a peer's product, and checks that its `result` starts as ours does.
    fn check_peer<'t>(
        &self,
        run: Prepared<'t>,
        result: &Memory<'_>,
        ours: &[T],
    ) -> Result<Prepared<'t>> {
        run()?;
        let ours: Vec<f64> = ours
            .iter()
            .take(COMPARED)
            .map(|value| value.to_f64())
            .collect();
        let what = format!("cuSPARSE on {}", self.name);
        self.bench
            .verify(&what, &result.download::<T>(ours.len())?, &ours)?;
        Ok(run)
    }

    /// The share of the copy rate at which the matrix, as CSR, and `dense` more elements pass.
    fn share(&self, dense: usize, seconds: f64) -> String {
        let (nnz, rows) = (self.host.nnz(), self.host.shape().0);
        let bytes = size_of::<T>() * (nnz + dense) + 4 * (nnz + rows);
        format!(
            "{:.0}%",
            100.0 * bytes as f64 / seconds / self.bench.copy_rate
        )
    }

    fn spmm(&self, columns: usize, ratios: &mut Ratios) -> Result<()> {
        let Bench {
            device, context, ..
        } = self.bench;
        let ((m, k), plain) = (self.host.shape(), MatmulOptions::new());
        let dense = Tall::<T>::new([k, columns], 2)?;
        let (b, mut c) = (dense.upload(device)?, device.allocate::<T>([m, columns])?);

        // The product with a random vector checks every element.
        let probe = random::<T>(&[columns], 3)?;
        let x: Vec<_> = (0..dense.block.shape()[0])
            .map(|row| dot(dense.row(row), probe.as_slice()))
            .collect();
        let expected = times_vector(self.host, |row| x[row % x.len()]);
        let check = |c: &DeviceTensor<T>| {
            let probed = context.to_vec::<T>(&context.matmul(c, &probe)?)?;
            self.bench
                .verify(&format!("{} by {columns}", self.name), &probed, &expected)
        };
        // A pattern keeps what is known of it, so these get a new one. Their pipelines are built.
        let fresh = || device.upload_sparse(self.host);
        context.fill(&mut c, f64::NAN)?;
        context.matmul_into(&mut c, &self.ours, &b, plain)?;
        check(&c)?;
        let a = fresh()?;
        let ((), first) = self
            .bench
            .timed(|| context.matmul_into(&mut c, &a, &b, plain))?;
        let a = fresh()?;
        drop(context.plan(&self.ours, [k, columns], plain)?);
        let (mut plan, planning) = self.bench.timed(|| context.plan(&a, [k, columns], plain))?;
        context.fill(&mut c, f64::NAN)?;
        plan.run(&mut c, &b)?;
        check(&c)?;

        let start = c
            .view()
            .slice([0, 0], [m.min(COMPARED / columns), columns])?
            .to_host()?;
        let mut planned = vec![timer(device.record(|| anyhow::Ok(plan.run(&mut c, &b)?))?)];
        let mut unplanned = vec![clocked(
            || Ok(context.matmul_into(&mut c, &self.ours, &b, plain)?),
            || Ok(context.synchronize()?),
        )];
        let mut memories = Vec::new();
        if let Some((cusparse, a)) = &self.peer {
            let cuda = cusparse.cuda;
            let (copy, b) = dense.upload_to_peer(cuda)?;
            let result = cuda.allocate(size_of::<T>() * m * columns)?;
            for &algorithm in cusparse::algorithms(columns) {
                for analyses in [true, false] {
                    let run =
                        cusparse.multiply([result.rows([m, columns]), b], a, algorithm, analyses);
                    match run.and_then(|run| self.check_peer(run, &result, start.as_slice())) {
                        Ok(run) if analyses => {
                            planned.push(Box::new(move |runs| cuda.time(runs, &run)))
                        }
                        Ok(run) => unplanned.push(clocked(run, || cuda.wait())),
                        Err(error) => eprintln!("{}: {error}", self.name),
                    }
                }
            }
            memories.extend([copy, result]);
        }
        let (planned, unplanned) = (race(&planned)?, race(&unplanned)?);
        let product = if columns == 1 { "SpMV" } else { "SpMM" };
        println!(
            "| {} | {product} by {columns} | {} | {:.1} | {} | {} | {:.1} | {:.0} | {:.1} | {} |",
            self.name,
            plan.kernel(),
            1e6 * planned[0],
            ratios.note(product, planned[0], fastest(&planned[1..])),
            self.share((m + k) * columns, planned[0]),
            planning / planned[0],
            1e6 * first,
            1e6 * unplanned[0],
            ratios.note(
                &format!("{product}, no plan"),
                unplanned[0],
                fastest(&unplanned[1..])
            ),
        );
        Ok(())
    }

    /// cuSPARSE does not multiply by the pattern's values as `Context::sddmm` does, so this calls
    /// the device's own plan.
    fn sddmm(&self, k: usize, ratios: &mut Ratios) -> Result<()> {
        let (device, (m, n)) = (&self.bench.device, self.host.shape());
        let mut c = self.ours.try_clone()?;
        let plan = KernelDispatcher::plan_device_sddmm(&c, DeviceSparseOptions::new())?;
        let (left, right) = (Tall::<T>::new([m, k], 2)?, Tall::<T>::new([n, k], 3)?);
        let (a, b) = (left.upload(device)?, right.upload(device)?);
        self.bench.context.fill(&mut c.values_mut(), f64::NAN)?;
        let sequence =
            device.record(|| plan.run(&mut c, &a, b.view().transposed(), T::ONE, T::ZERO))?;
        sequence.replay()?;

        let (found, step) = (c.values().to_host()?.into_vec(), 61);
        let what = format!("SDDMM on {}", self.name);
        ensure!(
            found.iter().all(|value| value.to_f64().is_finite()),
            "{what} left values out"
        );
        let expected: Vec<_> = self
            .host
            .entries()
            .step_by(step)
            .map(|(row, column, _)| dot(left.row(row), right.row(column)))
            .collect();
        let sampled: Vec<_> = found.iter().step_by(step).copied().collect();
        self.bench.verify(&what, &sampled, &expected)?;

        let (mut timers, mut memories) = (vec![timer(sequence)], Vec::new());
        if let Some((cusparse, c)) = &self.peer {
            let (left, a) = left.upload_to_peer(cusparse.cuda)?;
            let (right, b) = right.upload_to_peer(cusparse.cuda)?;
            let b = Dense {
                shape: [k, n],
                column_major: true,
                ..b
            };
            let run = self.check_peer(cusparse.sddmm(c, a, b)?, &c.arrays[2], &found)?;
            timers.push(Box::new(move |runs| cusparse.cuda.time(runs, &run)));
            memories.extend([left, right]);
        }
        let seconds = race(&timers)?;
        println!(
            "| {} | SDDMM | {} | {:.1} | {} | {} |",
            self.name,
            plan.kernel(),
            1e6 * seconds[0],
            ratios.note("SDDMM", seconds[0], fastest(&seconds[1..])),
            self.share(self.host.nnz() + (m + n) * k, seconds[0]),
        );
        Ok(())
    }
}
