//! Has the libraries take turns, and prints each one's speed and our ratio to the fastest peer.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tilewise::DType::{self, BF16, C32, C64, F16, F32, F64, I8};

use crate::shape::Shape;

const SHAPES: &str = "8,16,32,64,128,256,512,1024,2048,1023x1025x1027,\
    1024:tn,1024:nt,1024:tt,128x3072x768,256x256x65536,32x32x1000000,200000x16x16,\
    1x4096x4096,4x4096x4096,8x4096x4096,32x4096x4096,\
    1x4096x4096:nt,4x4096x4096:nt,8x4096x4096:nt,32x4096x4096:nt,64:512,1024x1024x64:32";

/// Each peer, and the types that it has.
const PEERS: [(&str, &[DType]); 6] = [
    ("openblas", &[F32, F64, C32, C64]),
    ("mkl", &[F32, F64, C32, C64, BF16, F16]),
    ("faer", &[F32, F64, C32, C64]),
    ("onednn", &[F32, BF16, F16, I8]),
    ("onnxruntime", &[F32, I8]),
    ("numpy", &[F32, F64, DType::I32, DType::I64]),
];

#[derive(clap::Args)]
pub struct Args {
    /// Each is `SIDE` or `MxNxK`, then perhaps :tn, :nt or :tt to transpose, or :COUNT for a batch
    #[arg(long, value_delimiter = ',', default_value = SHAPES)]
    shapes: Vec<Shape>,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "f32,f64,c32,c64,bf16,f16,i8"
    )]
    dtypes: Vec<DType>,
    #[arg(long, value_delimiter = ',', default_value = "1,4,16")]
    threads: Vec<usize>,
    /// Any of openblas, mkl, faer, onednn, onnxruntime and numpy
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "openblas,mkl,faer,onednn,onnxruntime"
    )]
    peers: Vec<String>,
    /// Also time a plan that has packed B
    #[arg(long)]
    planned: bool,
    /// Hold tilewise, MKL and oneDNN to AVX2. The other peers cannot be held
    #[arg(long, conflicts_with = "planned")]
    avx2: bool,
    /// How many times the libraries take turns
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// For how long a library runs each shape in each round
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..))]
    milliseconds: u64,
    /// `NAME=PATH` of a peer's shared object, or of `python`; the last of a name counts
    #[arg(long = "path")]
    paths: Vec<String>,
}

impl Args {
    fn path(&self, name: &str) -> Option<&str> {
        let named = self.paths.iter().filter_map(|pair| pair.split_once('='));
        named.rev().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    /// One round of a library: its seconds for each shape.
    fn time(&self, library: &str, dtype: DType, threads: usize) -> Result<Vec<f64>> {
        let mut seconds = vec![0.0; self.shapes.len()];
        // A batch is shared among threads that each call BLAS alone, which needs its own process.
        let shares =
            |shape: &Shape| shape.batch > 1 && threads > 1 && matches!(library, "openblas" | "mkl");
        for (is_shared, own) in [(false, threads), (true, 1)] {
            let chosen = self.shapes.iter().zip(&mut seconds);
            let (shapes, results): (Vec<_>, Vec<_>) = chosen
                .filter(|(shape, _)| shares(shape) == is_shared)
                .map(|(shape, seconds)| (shape.to_string(), seconds))
                .unzip();
            if shapes.is_empty() {
                continue;
            }
            let mut command = self.command(library)?;
            command.args([library, dtype.name(), &threads.to_string()]);
            command.args([self.milliseconds.to_string(), shapes.join(",")]);
            command.args(self.path(library).map(|path| format!("--object={path}")));
            for name in ["OPENBLAS", "MKL", "OMP"] {
                command.env(format!("{name}_NUM_THREADS"), own.to_string());
            }
            if self.avx2 {
                command.envs(
                    ["MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"].map(|name| (name, "AVX2")),
                );
            }
            let output = command.stderr(Stdio::inherit()).output()?;
            ensure!(output.status.success(), "{library} failed in {dtype}");
            for (result, line) in results
                .into_iter()
                .zip(str::from_utf8(&output.stdout)?.lines())
            {
                *result = line.parse()?;
            }
        }
        Ok(seconds)
    }

    fn command(&self, library: &str) -> Result<Command> {
        let mut command;
        if matches!(library, "onnxruntime" | "numpy") {
            command = Command::new(self.path("python").unwrap_or("python3"));
            command.args(["-c", include_str!("../in_python.py")]);
        } else {
            command = Command::new(std::env::current_exe()?);
            command.arg("time");
        }
        Ok(command)
    }

    /// For each library and shape, the median over rounds in which the libraries take turns.
    fn medians(&self, libraries: &[&str], dtype: DType, threads: usize) -> Result<Vec<Vec<f64>>> {
        let mut samples = vec![vec![Vec::new(); self.shapes.len()]; libraries.len()];
        for _ in 0..self.rounds {
            for (library, samples) in libraries.iter().zip(&mut samples) {
                let seconds = self.time(library, dtype, threads)?;
                samples
                    .iter_mut()
                    .zip(seconds)
                    .for_each(|(all, one)| all.push(one));
            }
        }
        let median = |mut all: Vec<f64>| {
            all.sort_by(f64::total_cmp);
            all[(all.len() - 1) / 2]
        };
        Ok(samples
            .into_iter()
            .map(|shapes| shapes.into_iter().map(median).collect())
            .collect())
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut counts = args.threads.clone();
    counts.sort_unstable();
    for &dtype in &args.dtypes {
        let mut libraries = vec![if args.avx2 { "avx2" } else { "tilewise" }];
        libraries.extend(args.planned.then_some("planned"));
        let ours = libraries.len();
        for name in args.peers.iter().filter(|name| !name.is_empty()) {
            let peer = PEERS.iter().find(|peer| peer.0 == name);
            let (name, dtypes) = peer.with_context(|| format!("there is no peer called {name}"))?;
            libraries.extend(dtypes.contains(&dtype).then_some(name));
        }
        // A peer may use fewer threads where that is faster.
        let mut fastest = vec![f64::INFINITY; args.shapes.len()];
        for &threads in &counts {
            let seconds = args.medians(&libraries, dtype, threads)?;
            println!("\n{dtype}, threads: {threads}, billions of real operations a second\n");
            println!("| Shape | {} | Ratio |", libraries.join(" | "));
            println!("|{}", "---|".repeat(libraries.len() + 2));
            let mut ratios = Vec::new();
            for (nth, (shape, fastest)) in args.shapes.iter().zip(&mut fastest).enumerate() {
                let operations = shape.multiply_adds() * if dtype.is_complex() { 8 } else { 2 };
                let speed = |all: &Vec<f64>| format!("{:.2}", 1e-9 * operations as f64 / all[nth]);
                *fastest = seconds[ours..]
                    .iter()
                    .map(|all| all[nth])
                    .fold(*fastest, f64::min);
                let (speeds, ratio) = (
                    Vec::from_iter(seconds.iter().map(speed)),
                    *fastest / seconds[0][nth],
                );
                println!("| {shape} | {} | {ratio:.2} |", speeds.join(" | "));
                ratios.extend(ratio.is_finite().then_some(ratio));
            }
            if let Some(worst) = ratios.iter().copied().reduce(f64::min) {
                let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
                println!("\nGeometric mean: {:.2}. Worst: {worst:.2}.", mean.exp());
            }
        }
    }
    Ok(())
}
