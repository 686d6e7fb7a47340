//! Sparse CPU products against MKL, SciPy, faer and sprs, or against tilewise's own forced kernels.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;

use super::statistics::{geometric_mean, median_by};
use super::{build_peer, locate, timed};
use crate::python;
use crate::shell::{self, Run};

const PEERS: [&str; 4] = ["mkl", "scipy", "faer", "sprs"];
const SCRIPT: &str = "xtask/peers/sparse/with_scipy.py";

const MATRICES: &str = "bcsstk16,jnlbrng1,sherman3,rajat01,bips98_606,bayer10,email-Enron,\
    wiki-Vote,p2p-Gnutella31,usroads,netlib_maros-r7,netlib_fit2d,Groebner_id2003_aug,\
    dlmc_rn50_mag80,dlmc_transformer_mag90,dlmc_transformer_vd90,plskz362,\
    stencil-100,fem-24,rmat-18,uniform-262144,pruned-2048";
const STRUCTURES: [&str; 5] = ["stencil-", "fem-", "rmat-", "uniform-", "pruned-"];
/// A matrix whose square has over 200 million entries, and the one that stands in for it.
const SHRUNK: (&str, &str) = ("rmat-18", "rmat-16");

#[derive(Debug, Parser)]
pub(super) struct Args {
    /// Names of .mtx.gz files in the folder, or generated ones such as stencil-100
    #[arg(long, value_delimiter = ',', default_value = MATRICES)]
    matrices: Vec<String>,
    #[arg(long, default_value = "../shared/matrices")]
    folder: PathBuf,
    /// spmv, spmm with a width, spgemm, and with --kernels also sddmm with a depth
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "spmv,spmm16,spmm64,spmm256,spgemm"
    )]
    products: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_values = PEERS, value_parser = PEERS)]
    peers: Vec<String>,
    /// Compare with these forced kernels, not with the peers
    #[arg(long, value_delimiter = ',')]
    kernels: Vec<String>,
    /// How many times the libraries take turns at each case
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Start no further round of a case after this many seconds
    #[arg(long, default_value_t = 60)]
    patience: u64,
}

impl Default for Args {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

#[derive(Clone, Copy)]
enum Rival<'a> {
    Automatic,
    Forced(&'a str),
    Peer(&'a str),
}

#[derive(Clone)]
struct Timing {
    seconds: f64,
    /// tilewise's seconds of planning, and its kernel.
    plan: Option<(f64, String)>,
}

struct Timer {
    program: PathBuf,
    python: PathBuf,
    mkl: String,
}

impl Timer {
    fn new() -> Result<Self> {
        let python = python::with(&[python::SCIENTIFIC, &[super::MKL]].concat())?;
        Ok(Self {
            program: build_peer("sparse-peers")?,
            mkl: locate(&python, "mkl", "libmkl_rt")?,
            python,
        })
    }

    /// The file that every library reads the matrix from, or `None` if its source is missing.
    fn input(&self, name: &str, args: &Args) -> Result<Option<PathBuf>> {
        let folder = shell::target().join("sparse-inputs");
        let (file, source) = (
            folder.join(name),
            shell::root()
                .join(&args.folder)
                .join(format!("{name}.mtx.gz")),
        );
        fs::create_dir_all(folder)?;
        if file.exists() {
            return Ok(Some(file));
        }
        if STRUCTURES
            .iter()
            .any(|structure| name.starts_with(structure))
        {
            shell::command(&self.program)
                .args(["generate", name])
                .arg(&file)
                .read()?;
        } else if source.exists() {
            shell::command(&self.python)
                .args([SCRIPT, "convert"])
                .args([&source, &file])
                .read()?;
        } else {
            eprintln!("SKIPPED: {name}: there is no {}", source.display());
            return Ok(None);
        }
        Ok(Some(file))
    }

    fn time(&self, rival: Rival<'_>, product: &str, file: &Path, threads: usize) -> Result<Timing> {
        let is_scipy = matches!(rival, Rival::Peer("scipy"));
        let mut command = timed(if is_scipy {
            &self.python
        } else {
            &self.program
        });
        match rival {
            _ if is_scipy => command.args([SCRIPT, "time"]),
            Rival::Automatic => command.args(["time", "tilewise"]),
            Rival::Forced(kernel) => command.args(["time", "tilewise", "--kernel", kernel]),
            Rival::Peer(peer) => command.args(["time", peer, "--object", &self.mkl]),
        };
        command
            .arg(product)
            .arg(file)
            .args((!is_scipy).then(|| format!("--threads={threads}")));
        command
            .env("MKL_NUM_THREADS", threads.to_string())
            .env("OPENBLAS_NUM_THREADS", "1");
        let output = command.read()?;
        let mut fields = output.split(' ');
        let seconds = fields.next().context("no time was printed")?.parse()?;
        let planning = fields.next().map(str::parse).transpose()?;
        Ok(Timing {
            seconds,
            plan: planning.zip(fields.next().map(String::from)),
        })
    }

    /// Each entrant's median over rounds in which they take turns.
    fn medians(
        &self,
        entrants: &[(Rival<'_>, usize)],
        product: &str,
        file: &Path,
        args: &Args,
    ) -> Result<Vec<Timing>> {
        let (mut samples, start) = (vec![Vec::new(); entrants.len()], Instant::now());
        for _ in 0..args.rounds {
            for (&(rival, threads), samples) in entrants.iter().zip(&mut samples) {
                samples.push(self.time(rival, product, file, threads)?);
            }
            if start.elapsed() > Duration::from_secs(args.patience) {
                break;
            }
        }
        let median = |samples| median_by(samples, |timing: &Timing| timing.seconds);
        Ok(samples.into_iter().map(median).collect())
    }
}

/// Who runs a product, on how many threads. SciPy never has more than one, nor has sprs for dense operands.
fn entrants<'a>(product: &str, args: &'a Args) -> Vec<(Rival<'a>, usize)> {
    let rivals: Vec<_> = match &args.kernels[..] {
        [] => args.peers.iter().map(|peer| Rival::Peer(peer)).collect(),
        kernels => kernels.iter().map(|kernel| Rival::Forced(kernel)).collect(),
    };
    let mut entrants = Vec::new();
    for rival in [Rival::Automatic].into_iter().chain(rivals) {
        match rival {
            Rival::Peer("scipy") => entrants.push((rival, 1)),
            Rival::Peer("sprs") if product != "spgemm" => entrants.push((rival, 1)),
            _ => entrants.extend(args.threads.iter().map(|&threads| (rival, threads))),
        }
    }
    entrants
}

pub(super) fn run(args: &Args) -> Result<()> {
    let timer = Timer::new()?;
    for product in &args.products {
        let entrants = entrants(product, args);
        let names = entrants.iter().map(|(rival, threads)| match rival {
            Rival::Automatic => format!("tilewise {threads}"),
            Rival::Forced(name) | Rival::Peer(name) => format!("{name} {threads}"),
        });
        let ratios = args
            .threads
            .iter()
            .map(|threads| format!("Ratio {threads}"));
        let headings: Vec<_> = names.chain(ratios).collect();
        println!("\n{product}, f64, µs on each number of threads\n");
        println!(
            "| Matrix | Kernel | Plan | {} |\n|{}",
            headings.join(" | "),
            "---|".repeat(headings.len() + 3)
        );

        let mut ratios = vec![Vec::new(); args.threads.len()];
        for name in &args.matrices {
            let name = if product == "spgemm" && name == SHRUNK.0 {
                SHRUNK.1
            } else {
                name
            };
            let Some(file) = timer.input(name, args)? else {
                continue;
            };
            let timings = timer.medians(&entrants, product, &file, args)?;
            let (planning, kernel) = timings[0]
                .plan
                .clone()
                .context("tilewise printed no plan")?;
            print!("| {name} | {kernel} | {:.0} |", 1e6 * planning);
            timings
                .iter()
                .for_each(|timing| print!(" {:.1} |", 1e6 * timing.seconds));
            for ((&threads, ours), ratios) in args.threads.iter().zip(&timings).zip(&mut ratios) {
                // A rival may use fewer threads where that is faster.
                let rivals = entrants
                    .iter()
                    .zip(&timings)
                    .skip(args.threads.len())
                    .filter(|(entrant, _)| entrant.1 <= threads);
                let ratio = rivals
                    .map(|(_, timing)| timing.seconds)
                    .fold(f64::INFINITY, f64::min)
                    / ours.seconds;
                print!(" {ratio:.2} |");
                ratios.push(ratio);
            }
            println!();
        }
        println!();
        for (threads, ratios) in args.threads.iter().zip(ratios) {
            let mean = geometric_mean(&ratios);
            let worst = ratios.into_iter().fold(f64::INFINITY, f64::min);
            println!("Threads: {threads}. Geometric mean: {mean:.2}. Worst: {worst:.2}.");
        }
    }
    Ok(())
}
