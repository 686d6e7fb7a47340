//! Products with quantised weights, against ggml.

use std::path::PathBuf;

use anyhow::Result;

use super::{build_peer, timed};
use crate::python;
use crate::shell::Run;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The folder of libggml-base, and of libggml-cpu or libggml-vulkan
    ggml: PathBuf,
    /// Options for the script, such as --devices 1 16 vulkan --rows 1 32
    #[arg(allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    timed(python::with(python::SCIENTIFIC)?)
        .arg("xtask/peers/weights/weights.py")
        .arg(build_peer("weight-peers")?)
        .arg(&args.ggml)
        .args(&args.options)
        .run()
}
