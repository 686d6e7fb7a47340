//! `cargo xtask bench gpu`: the Vulkan products against cuBLAS and cuSPARSE, in one process.

use anyhow::Result;

use super::{build_peer, timed};
use crate::shell::Run;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Args {
    /// Parts to run (host, dense, edges, sparse, sparse-f64, spgemm, small-spgemm, jobs, operators; first, tables, tuning), `--only NAMES` and `--shrink DIVISOR`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    timed(build_peer("gpu-peers")?).args(&args.arguments).run()
}
