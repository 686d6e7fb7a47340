//! `cargo xtask bench`: one module for each suite.
//!
//! The timed programs, ours and the peers', live in the workspace `xtask/peers`, which keeps their
//! dependencies out of the library's lock file.

mod charts;
mod dense;
mod dispatch;
mod files;
pub(crate) mod gpu;
mod graphs;
mod python;
mod sparse;
mod statistics;
mod weights;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, Run};

const MKL: &str = "mkl==2026.2.2";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The suite to run; without one, all that need neither a GPU nor ggml
    #[command(subcommand)]
    suite: Option<Suite>,
}

#[derive(Debug, clap::Subcommand)]
enum Suite {
    /// Dense products on the CPU, against OpenBLAS, MKL, faer, oneDNN and ONNX Runtime
    Dense(dense::Args),
    /// What the operator dispatcher adds to a call, counted with callgrind
    Dispatch,
    /// Small products through a context, against the kernels that they end in
    Context,
    /// Products on Vulkan, against cuBLAS and cuSPARSE
    Gpu(gpu::Args),
    /// Sparse products on the CPU, against MKL, SciPy, faer and sprs
    Sparse(sparse::Args),
    /// Graph algorithms, triangular solves and multigrid, against GraphBLAS, MKL and PyAMG
    Graphs(graphs::Args),
    /// Products with quantised weights, against ggml
    Weights(weights::Args),
    /// How the sparse products' time and memory grow with ten times the work
    Scaling,
    /// Reading Matrix Market text, against SciPy
    Files,
    /// The Python package, against SciPy and sparse-dot-topn
    Python,
    /// Draw the charts of docs/performance.md from the tables of its pages
    Charts,
}

impl Suite {
    /// The suites that need neither a GPU nor ggml, with their default options.
    fn on_the_cpu() -> Vec<Self> {
        vec![
            Self::Dense(dense::Args::default()),
            Self::Sparse(sparse::Args::default()),
            Self::Graphs(graphs::Args::default()),
            Self::Scaling,
            Self::Dispatch,
            Self::Context,
            Self::Files,
            Self::Python,
        ]
    }

    fn run(self) -> Result<()> {
        match self {
            Self::Dense(args) => dense::run(&args),
            Self::Dispatch => dispatch::run(),
            Self::Context => timed(build_peer("context-cost")?).run(),
            Self::Gpu(args) => gpu::run(&args),
            Self::Sparse(args) => sparse::run(&args),
            Self::Graphs(args) => graphs::run(&args),
            Self::Weights(args) => weights::run(&args),
            Self::Scaling => timed(build_peer("sparse-peers")?).arg("scaling").run(),
            Self::Files => files::run(),
            Self::Python => python::run(),
            Self::Charts => charts::run(),
        }
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let suites = args
        .suite
        .map_or_else(Suite::on_the_cpu, |suite| vec![suite]);
    suites.into_iter().try_for_each(Suite::run)
}

/// Makes a default release build of the program `name` in `xtask/peers` and returns its path.
fn build_peer(name: &str) -> Result<PathBuf> {
    shell::cargo("build --release --manifest-path xtask/peers/Cargo.toml --package")
        .arg(name)
        .env("CARGO_TARGET_DIR", shell::target())
        .run()?;
    Ok(shell::target().join("release").join(name))
}

/// A command to time, without the variables that would hold OpenBLAS to an older processor.
fn timed(program: impl AsRef<OsStr>) -> Command {
    let mut command = shell::command(program);
    command
        .env_remove("OPENBLAS_CORETYPE")
        .env_remove("OPENBLAS_L2_SIZE");
    command
}

/// The path of the file of a Python distribution whose name starts with `prefix`.
fn locate(python: &Path, distribution: &str, prefix: &str) -> Result<String> {
    const SCRIPT: &str = "import importlib.metadata as m, sys
print(next(f.locate() for f in m.files(sys.argv[1]) if f.name.startswith(sys.argv[2])))";

    shell::command(python)
        .args(["-c", SCRIPT, distribution, prefix])
        .read()
}
