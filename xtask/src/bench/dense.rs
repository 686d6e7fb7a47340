//! Dense CPU products against OpenBLAS, MKL, faer and gemm.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

use super::statistics::{geometric_mean, median};
use super::{build_peer, locate, timed};
use crate::python;
use crate::shell::Run;

const PEERS: [&str; 4] = ["openblas", "mkl", "faer", "gemm"];

const REQUIREMENTS: &[&str] = &["scipy-openblas32==0.3.34.481.6", super::MKL];

/// `MxNxK`, then perhaps `:tn`, `:nt` or `:tt` for column-major operands, or `:COUNT` for a batch.
const SHAPES: &str = "8,16,32,64,256,1024,2048,1023x1025x1027,1x4096x4096,16x4096x4096,\
    128x3072x768,256x256x65536,64:512,1024:tn,1024:nt,1024:tt";

#[derive(Debug, Parser)]
pub(super) struct Args {
    /// Each is `SIDE` or `MxNxK`, then perhaps :tn, :nt or :tt to transpose, or :COUNT for a batch
    #[arg(long, value_delimiter = ',', default_value = SHAPES, value_parser = Shape::parse)]
    shapes: Vec<Shape>,
    #[arg(long, value_delimiter = ',', default_value = "f32,f64", value_parser = ["f32", "f64"])]
    dtypes: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_values = PEERS, value_parser = PEERS)]
    peers: Vec<String>,
    /// How many times the libraries take turns at each case
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

impl Default for Args {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

#[derive(Clone, Debug)]
struct Shape {
    name: String,
    size: [usize; 3],
    batch: usize,
    flags: &'static [&'static str],
}

impl Shape {
    fn parse(name: &str) -> Result<Self> {
        let (sides, rest) = name.split_once(':').unwrap_or((name, "1"));
        let sides = sides
            .split('x')
            .map(str::parse)
            .collect::<Result<Vec<usize>, _>>()?;
        let size = match sides[..] {
            [side] => [side; 3],
            _ => sides.try_into().ok().context("give one side or three")?,
        };
        let (batch, flags): (_, &[_]) = match rest {
            "tn" => (1, &["--transposed-a"]),
            "nt" => (1, &["--transposed-b"]),
            "tt" => (1, &["--transposed-a", "--transposed-b"]),
            count => (count.parse()?, &[]),
        };
        Ok(Self {
            name: name.into(),
            size,
            batch,
            flags,
        })
    }

    fn gigaflops(&self, seconds: f64) -> f64 {
        2e-9 * (self.size.iter().product::<usize>() * self.batch) as f64 / seconds
    }
}

/// The timing program, and the shared objects that it loads.
struct Timer {
    program: PathBuf,
    objects: BTreeMap<&'static str, String>,
}

impl Timer {
    fn new() -> Result<Self> {
        let python = python::with(REQUIREMENTS)?;
        let objects = [
            (
                "openblas",
                locate(&python, "scipy-openblas32", "libscipy_openblas")?,
            ),
            ("mkl", locate(&python, "mkl", "libmkl_rt")?),
        ];
        Ok(Self {
            program: build_peer("dense-peers")?,
            objects: objects.into(),
        })
    }

    fn seconds(&self, library: &str, shape: &Shape, dtype: &str, threads: usize) -> Result<f64> {
        // A batch is shared among threads that each call BLAS for themselves.
        let own = if shape.batch > 1 { 1 } else { threads }.to_string();
        let mut command = timed(&self.program);
        command
            .envs([("OPENBLAS_NUM_THREADS", &own), ("MKL_NUM_THREADS", &own)])
            .arg(library)
            .args(shape.size.map(|side| side.to_string()))
            .args([
                format!("--batch={}", shape.batch),
                format!("--threads={threads}"),
            ])
            .args(shape.flags)
            .args((dtype == "f64").then_some("--double"))
            .args(
                self.objects
                    .get(library)
                    .map(|path| format!("--object={path}")),
            );
        Ok(command.read()?.trim().parse()?)
    }

    /// Each library's median over rounds in which they take turns.
    fn medians(
        &self,
        libraries: &[&str],
        rounds: u8,
        case: (&Shape, &str, usize),
    ) -> Result<Vec<f64>> {
        let mut samples = vec![Vec::new(); libraries.len()];
        for _ in 0..rounds {
            for (library, samples) in libraries.iter().zip(&mut samples) {
                samples.push(self.seconds(library, case.0, case.1, case.2)?);
            }
        }
        Ok(samples.into_iter().map(median).collect())
    }
}

pub(super) fn run(args: &Args) -> Result<()> {
    let timer = Timer::new()?;
    let libraries: Vec<&str> = ["tilewise"]
        .into_iter()
        .chain(args.peers.iter().map(String::as_str))
        .collect();
    for dtype in &args.dtypes {
        // A peer may use fewer threads where that is faster.
        let mut fastest = vec![f64::INFINITY; args.shapes.len()];
        let mut counts = args.threads.clone();
        counts.sort_unstable();
        for threads in counts {
            println!("\n{dtype}, threads: {threads}, GFLOP/s\n");
            println!("| Shape | {} | Ratio |", libraries.join(" | "));
            println!("|{}", "---|".repeat(libraries.len() + 2));
            let mut ratios = Vec::new();
            for (shape, fastest) in args.shapes.iter().zip(&mut fastest) {
                let seconds = timer.medians(&libraries, args.rounds, (shape, dtype, threads))?;
                *fastest = seconds[1..].iter().copied().fold(*fastest, f64::min);
                let cells: Vec<_> = seconds
                    .iter()
                    .map(|&s| format!("{:.1}", shape.gigaflops(s)))
                    .collect();
                let ratio = *fastest / seconds[0];
                println!("| {} | {} | {ratio:.2} |", shape.name, cells.join(" | "));
                ratios.push((shape, ratio));
            }
            summarise(&ratios);
        }
    }
    Ok(())
}

fn summarise(ratios: &[(&Shape, f64)]) {
    let mean = |keep: fn(&Shape) -> bool| {
        let kept = ratios.iter().filter(|(shape, _)| keep(shape));
        let kept: Vec<f64> = kept.map(|&(_, ratio)| ratio).collect();
        (!kept.is_empty()).then(|| geometric_mean(&kept))
    };
    let figures = [
        ("Geometric mean", mean(|_| true)),
        (
            "Up to 64³",
            mean(|shape| shape.batch == 1 && shape.size.iter().all(|&side| side <= 64)),
        ),
        (
            "Worst",
            ratios.iter().map(|&(_, ratio)| ratio).reduce(f64::min),
        ),
    ];
    let stated = figures
        .into_iter()
        .filter_map(|(name, ratio)| Some(format!("{name}: {:.2}.", ratio?)));
    println!("\n{}", stated.collect::<Vec<_>>().join(" "));
}
