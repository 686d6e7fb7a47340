//! Graph algorithms against SuiteSparse:GraphBLAS, triangular solves against MKL, and multigrid
//! against PyAMG.

use anyhow::Result;

use super::{MKL, build_peer, timed};
use crate::python;
use crate::shell::Run;

const PEERS: &[&str] = &[
    MKL,
    "python-graphblas==2025.2.0",
    "suitesparse-graphblas==9.4.5.0",
    "pyamg==5.4.1",
];

#[derive(Debug, Default, clap::Args)]
pub(super) struct Args {
    /// Options for the script, such as --jobs solves --matrices stencil-100 --threads 1 16
    #[arg(allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    timed(python::with(&[python::SCIENTIFIC, PEERS].concat())?)
        .arg("xtask/peers/graphs/graphs.py")
        .arg(build_peer("graph-peers")?)
        .args(&args.options)
        .run()
}
