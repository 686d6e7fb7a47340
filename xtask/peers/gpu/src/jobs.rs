//! Whole jobs from host memory to host memory, by the host's clock. Each side allocates, uploads and
//! plans for itself, but its device is open and its kernels are loaded.

use std::time::Instant;

use anyhow::{Result, ensure};
use tilewise::sparse::ops;
use tilewise::{Activation, Context, Csr, DType, Device, Factor, MatmulOptions, Tensor};
use tilewise_core::Serial;

use crate::cases::Case;
use crate::cublas::{Cublas, Matrix};
use crate::cuda::Memory;
use crate::cusparse::{self, Cusparse};
use crate::matrices::{self, times_vector};
use crate::timing::{Ratios, fastest, medians};
use crate::{Bench, random, relative_error};

const STEPS: [usize; 4] = [1, 20, 200, 2000];
/// The features of a vertex: before, between and after the two layers.
const FEATURES: [usize; 3] = [64, 64, 16];

/// A job, which returns its seconds once its result has been checked.
type Job<'a> = Box<dyn Fn() -> Result<f64> + 'a>;

pub fn run(bench: &Bench) -> Result<()> {
    let cublas = bench.cuda.as_ref().map(|_| Cublas::new()).transpose()?;
    let mut ratios = Ratios::default();
    println!("| Matrix | Job | µs | cuSPARSE and cuBLAS µs | Ratio |");
    let mut report = |name: &str, job: &str, seconds: Vec<f64>| {
        let ratio = ratios.note(job, seconds[0], fastest(&seconds[1..]));
        println!("| {name} | {job} | {:.0} | {ratio} |", 1e6 * seconds[0]);
    };

    let cusparse = bench.cuda.as_ref().map(Cusparse::new).transpose()?;
    for (name, a) in matrices::each(bench, |name| {
        laplacian(&matrices::make(name, bench, false)?)
    })? {
        let system = &System {
            b: random(&[a.shape().0], 2)?.into_vec(),
            a,
        };
        for steps in STEPS {
            let mut jobs: Vec<Job<'_>> = vec![Box::new(move || system.solve(bench, steps))];
            if let Some(peers) = cusparse.as_ref().zip(cublas.as_ref()) {
                for &algorithm in cusparse::algorithms(1) {
                    // On an H100, a rare run of these gets a few rows wrong.
                    let solve = move || system.solve_on_peers(peers, algorithm, steps);
                    let again = move |error| {
                        eprintln!("{name}, algorithm {algorithm}: {error}; trying again");
                        solve()
                    };
                    jobs.push(Box::new(move || solve().or_else(again)));
                }
            }
            report(
                name,
                &format!("{steps} steps"),
                race(&jobs, steps == STEPS[0], if steps > 200 { 1 } else { 3 })?,
            );
        }
    }

    if bench.wants("rmat") {
        let cusparse = bench.cuda.as_ref().map(Cusparse::new).transpose()?;
        let network = &Network::new(matrices::make("rmat", bench, false)?)?;
        let host = Context::on(Device::Cpu)?;
        let [with, without] = [Activation::Relu, Activation::Identity]
            .map(|activation| network.apply(&host, activation));
        let (with, without) = (with?, without?);
        let check = |(found, seconds): (Vec<f32>, f64), expected: &[f32]| {
            let expected: Vec<f64> = expected.iter().copied().map(f64::from).collect();
            bench
                .verify("the convolution", &found, &expected)
                .map(|()| seconds)
        };
        let mut jobs: Vec<Job<'_>> = vec![Box::new(|| {
            bench.device.trim()?;
            check(
                bench.timed(|| network.apply(&bench.context, Activation::Relu))?,
                &with,
            )
        })];
        if let Some(peers) = cusparse.as_ref().zip(cublas.as_ref()) {
            for &algorithm in cusparse::algorithms(FEATURES[1]) {
                let without = &without;
                jobs.push(Box::new(move || {
                    check(network.apply_on_peers(peers, algorithm)?, without)
                }));
            }
        }
        report("rmat", "graph convolution", race(&jobs, true, 3)?);
    }
    ratios.print();
    Ok(())
}

/// Each job's median seconds over interleaved `rounds`.
fn race(jobs: &[Job<'_>], warms_up: bool, rounds: usize) -> Result<Vec<f64>> {
    if warms_up {
        jobs.iter().try_for_each(|job| job().map(drop))?;
    }
    medians(jobs.len(), rounds, |job| jobs[job]())
}

/// The Laplacian of the graph of `a`, plus the identity. Its rows and columns are scaled by up to a
/// hundred, so that 2,000 steps do not take the residual below the range of `f64`.
fn laplacian(a: &Csr<f64>) -> Result<Csr<f64>> {
    let order = a.shape().0;
    let both_ways = ops::add(a, &ops::transpose(a, &Serial)?, &Serial)?;
    let (offsets, columns, mut values) =
        ops::add(&both_ways, &ops::identity(order)?, &Serial)?.into_parts();
    let scales: Vec<_> = random::<f64>(&[order], 1)?
        .as_slice()
        .iter()
        .map(|power| 10f64.powf(*power))
        .collect();
    for (row, span) in offsets.windows(2).enumerate() {
        for entry in span[0] as usize..span[1] as usize {
            let column = columns[entry] as usize;
            let weight = if column == row {
                f64::from(span[1] - span[0])
            } else {
                -1.0
            };
            values[entry] = scales[row] * scales[column] * weight;
        }
    }
    Ok(Csr::new(a.shape(), offsets, columns, values)?)
}

/// `A·x = b`, for conjugate gradients.
struct System {
    a: Csr<f64>,
    b: Vec<f64>,
}

impl System {
    fn solve(&self, bench: &Bench, steps: usize) -> Result<f64> {
        let (context, order) = (&bench.context, self.b.len());
        bench.device.trim()?;
        let ((x, r), seconds) = bench.timed(|| {
            let a = context.upload(&self.a)?;
            let mut a = context.prepare_left(&a)?;
            let mut r = context.upload(&self.b)?;
            let (mut p, mut rho) = (context.duplicate(&r)?, context.dot(&r, &r)?);
            let (mut x, mut q) = (
                context.zeros([order], DType::F64)?,
                context.zeros([order], DType::F64)?,
            );
            for _ in 0..steps {
                a.run(&mut q, &p)?;
                let alpha = context.div(&rho, &context.dot(&p, &q)?)?;
                context.axpy(&mut x, Factor::of(&alpha), &p)?;
                context.axpy(&mut r, -Factor::of(&alpha), &q)?;
                let previous = std::mem::replace(&mut rho, context.dot(&r, &r)?);
                context.axpby(&mut p, 1.0, &r, Factor::of(&context.div(&rho, &previous)?))?;
            }
            let x = context.to_vec(&x)?;
            Ok((x, r))
        })?;
        self.check("our", &x, &context.to_vec(&r)?)
            .map(|()| seconds)
    }

    fn solve_on_peers(
        &self,
        (cusparse, cublas): (&Cusparse<'_, f64>, &Cublas),
        algorithm: i32,
        steps: usize,
    ) -> Result<f64> {
        let (clock, cuda, order) = (Instant::now(), cusparse.cuda, self.b.len());
        let (a, r) = (cusparse.upload(&self.a)?, cuda.upload(&self.b)?);
        let (p, x, q) = (
            cuda.duplicate(&r)?,
            cuda.zeros(r.bytes)?,
            cuda.allocate(r.bytes)?,
        );
        let multiply = cusparse.multiply(
            [q.rows([order, 1]), p.rows([order, 1])],
            &a,
            algorithm,
            true,
        )?;
        let mut rho = cublas.dot(&r, &r)?;
        for _ in 0..steps {
            multiply()?;
            let alpha = rho / cublas.dot(&p, &q)?;
            cublas.axpby(&x, alpha, &p, 1.0)?;
            cublas.axpby(&r, -alpha, &q, 1.0)?;
            let previous = std::mem::replace(&mut rho, cublas.dot(&r, &r)?);
            cublas.axpby(&p, 1.0, &r, rho / previous)?;
        }
        let (x, seconds) = (x.download(order)?, clock.elapsed().as_secs_f64());
        self.check("the peers'", &x, &r.download(order)?)
            .map(|()| seconds)
    }

    /// Fails unless `x` has moved from zero, and `r` is its residual.
    fn check(&self, whose: &str, x: &[f64], r: &[f64]) -> Result<()> {
        let product = times_vector(&self.a, |row| x[row]);
        let error = relative_error(product.iter().zip(r).map(|(ax, r)| ax + r), &self.b);
        ensure!(
            error < 1e-9 && r != self.b,
            "{whose} residual is off by {error:e}"
        );
        Ok(())
    }
}

/// Two layers of graph convolution: `A·(activation(A·(X·W₁))·W₂)`.
struct Network {
    a: Csr<f32>,
    x: Tensor<f32>,
    weights: [Tensor<f32>; 2],
}

impl Network {
    fn new(a: Csr<f32>) -> Result<Self> {
        Ok(Self {
            x: random(&[a.shape().0, FEATURES[0]], 1)?,
            weights: [random(&FEATURES[..2], 2)?, random(&FEATURES[1..], 3)?],
            a,
        })
    }

    fn apply(&self, context: &Context, activation: Activation) -> tilewise::Result<Vec<f32>> {
        let (a, x) = (context.upload(&self.a)?, context.upload(&self.x)?);
        let layer = MatmulOptions::new().with_activation(activation);
        let hidden = context.matmul_with(&a, &context.matmul(&x, &self.weights[0])?, layer)?;
        context.to_vec(&context.matmul(&a, &context.matmul(&hidden, &self.weights[1])?)?)
    }

    /// The result and its seconds. Neither library has an activation, so the peers are spared it.
    fn apply_on_peers(
        &self,
        (cusparse, cublas): (&Cusparse<'_, f32>, &Cublas),
        algorithm: i32,
    ) -> Result<(Vec<f32>, f64)> {
        let (clock, cuda, order) = (Instant::now(), cusparse.cuda, self.a.shape().0);
        let (a, x) = (cusparse.upload(&self.a)?, cuda.upload(self.x.as_slice())?);
        let mixed = cuda.allocate(x.bytes)?;
        let matrix = |memory: &Memory<'_>, rows, pitch| Matrix {
            address: memory.address,
            dtype: tilewise::DType::F32,
            rows,
            pitch,
        };
        for (weights, sizes) in self.weights.iter().zip(FEATURES.windows(2)) {
            let (weights, k, n) = (cuda.upload(weights.as_slice())?, sizes[0], sizes[1]);
            let matrices = [
                matrix(&mixed, order, n),
                matrix(&x, order, k),
                matrix(&weights, k, n),
            ];
            cublas.gemm(&Case::new(order, n, k), matrices)?;
            cusparse.multiply(
                [x.rows([order, n]), mixed.rows([order, n])],
                &a,
                algorithm,
                false,
            )?()?;
        }
        Ok((
            x.download(order * FEATURES[2])?,
            clock.elapsed().as_secs_f64(),
        ))
    }
}
