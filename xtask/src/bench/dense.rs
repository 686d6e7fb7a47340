//! Dense CPU products against OpenBLAS, MKL, faer, oneDNN and ONNX Runtime.

use anyhow::Result;

use super::{build_peer, locate, timed};
use crate::python;
use crate::shell::Run;

const REQUIREMENTS: &[&str] = &[
    "scipy-openblas32==0.3.34.481.6",
    super::MKL,
    // PyPI's later builds need a SYCL runtime. Give `--path onednn=FILE` to time a newer one.
    "onednn-cpu-gomp==2023.2.0",
    "onnxruntime==1.32.0",
    "onnx==1.24.0",
];

/// Each peer that is a shared object, its Python distribution, and how the object's name starts.
const OBJECTS: [[&str; 3]; 3] = [
    ["openblas", "scipy-openblas32", "libscipy_openblas"],
    ["mkl", "mkl", "libmkl_rt"],
    ["onednn", "onednn-cpu-gomp", "libdnnl.so"],
];

#[derive(Debug, Default, clap::Args)]
#[command(disable_help_flag = true)]
pub(super) struct Args {
    /// The options of `dense-peers compare`, which `--help` lists
    #[arg(allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let python = python::with(REQUIREMENTS)?;
    let mut command = timed(build_peer("dense-peers")?);
    command.args(["compare", &format!("--path=python={}", python.display())]);
    for [name, distribution, prefix] in OBJECTS {
        let object = locate(&python, distribution, prefix)?;
        command.arg(format!("--path={name}={object}"));
    }
    command.args(&args.options).run()
}
