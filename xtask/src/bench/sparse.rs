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
    stencil-100,fem-24,rmat-18,shuffled-18,uniform-262144,pruned-2048";
const PRODUCTS: &str = "spmv,spmm16,spmm64,spmm256,spgemm,\
    spmv-once,spmv-transposed,spmm16-once,spmm64-once,spmm256-once,cg1,cg20,cg200,cg2000";
const STRUCTURES: [&str; 6] = ["stencil", "fem", "rmat", "shuffled", "uniform", "pruned"];
/// Matrices whose squares have over 200 million entries, and those that stand in for them.
const SHRUNK: [(&str, &str); 2] = [("rmat-18", "rmat-16"), ("shuffled-18", "shuffled-16")];

#[derive(Debug, Parser)]
pub(super) struct Args {
    /// Names of .mtx.gz files in the folder, or generated ones such as stencil-100
    #[arg(long, value_delimiter = ',', default_value = MATRICES)]
    matrices: Vec<String>,
    #[arg(long, default_value = "../shared/matrices")]
    folder: PathBuf,
    /// spmv or spmm with a width, each planned or with -once; spmv-transposed; spgemm; cg with a
    /// number of steps, on the generated matrices; and with --kernels also sddmm with a depth
    #[arg(long, value_delimiter = ',', default_value = PRODUCTS)]
    products: Vec<String>,
    /// The numbers of threads, such as 1,2,16, from the fewest up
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
    /// tilewise's kernel.
    kernel: String,
    /// The seconds of tilewise's first plan and of a later one, if it made any.
    plans: Vec<f64>,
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
        if is_generated(name) {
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

    /// The file of the system that conjugate gradients solve for the matrix in `source`.
    fn laplacian(&self, source: &Path) -> Result<PathBuf> {
        let file = source.with_extension("laplacian");
        if !file.exists() {
            let mut command = shell::command(&self.program);
            command.arg("laplacian").args([source, &file]).read()?;
        }
        Ok(file)
    }

    /// The name and the file of the matrix on which `product` is timed in the place of `name`, if
    /// there is one.
    fn case<'a>(
        &self,
        product: &str,
        name: &'a str,
        args: &Args,
    ) -> Result<Option<(&'a str, PathBuf)>> {
        let is_shrunk = |pair: &&(&str, &str)| product == "spgemm" && pair.0 == name;
        let name = SHRUNK.iter().find(is_shrunk).map_or(name, |pair| pair.1);
        let file = match self.input(name, args)? {
            Some(file) if !is_solver(product) => Some(file),
            Some(file) if is_generated(name) => Some(self.laplacian(&file)?),
            _ => None,
        };
        Ok(file.map(|file| (name, file)))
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
        Ok(Timing {
            seconds,
            kernel: fields.next().unwrap_or_default().into(),
            plans: fields.map(str::parse).collect::<Result<_, _>>()?,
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

fn is_generated(name: &str) -> bool {
    name.split_once('-')
        .is_some_and(|(structure, _)| STRUCTURES.contains(&structure))
}

fn is_solver(product: &str) -> bool {
    product.starts_with("cg")
}

/// Who runs a product, on how many threads. SciPy never has more than one, nor has sprs for dense
/// operands. The two crates have no vector operations on threads, and sit out the solver.
fn entrants<'a>(product: &str, args: &'a Args) -> Vec<(Rival<'a>, usize)> {
    let rivals: Vec<_> = match &args.kernels[..] {
        [] => args.peers.iter().map(|peer| Rival::Peer(peer)).collect(),
        kernels => kernels.iter().map(|kernel| Rival::Forced(kernel)).collect(),
    };
    let mut entrants = Vec::new();
    for rival in [Rival::Automatic].into_iter().chain(rivals) {
        match rival {
            Rival::Peer("faer" | "sprs") if is_solver(product) => {}
            Rival::Peer("scipy") => entrants.push((rival, 1)),
            Rival::Peer("sprs") if product != "spgemm" => entrants.push((rival, 1)),
            _ => entrants.extend(args.threads.iter().map(|&threads| (rival, threads))),
        }
    }
    entrants
}

/// What the plans cost on each number of threads, in the products that they make.
fn plan_costs(ours: &[Timing]) -> String {
    let costs = ours.iter().filter_map(|timing| match timing.plans[..] {
        [first, later] => Some([first, later].map(|plan| plan / timing.seconds)),
        _ => None,
    });
    let texts = costs.map(|[first, later]| format!("{first:.0} ({later:.0})"));
    texts.collect::<Vec<_>>().join(" / ")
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
        println!("\n{product}, f64, µs on each number of threads");
        println!("A plan's cost is in products: the process's first plan, and a later one.\n");
        println!(
            "| Matrix | Kernel | Plan | {} |\n|{}",
            headings.join(" | "),
            "---|".repeat(headings.len() + 3)
        );

        let mut ratios = vec![Vec::new(); args.threads.len()];
        for name in &args.matrices {
            let Some((name, file)) = timer.case(product, name, args)? else {
                continue;
            };
            let timings = timer.medians(&entrants, product, &file, args)?;
            let costs = plan_costs(&timings[..args.threads.len()]);
            print!("| {name} | {} | {costs} |", timings[0].kernel);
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
