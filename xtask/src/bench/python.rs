//! The Python package against SciPy and sparse-dot-topn.

use std::thread;

use anyhow::Result;

use crate::shell::{self, Run};
use crate::{python, wheel};

const PEERS: &[&str] = &["sparse-dot-topn==1.2.1"];

pub(super) fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let wheel = wheel::build("build --locked --profile wheel", folder.path())?;
    let interpreter = python::new_environment(&folder.path().join("environment"))?;
    let mut install = python::pip_install(&interpreter);
    install
        .arg(wheel)
        .args(python::SCIENTIFIC)
        .args(PEERS)
        .run()?;

    let (real, cores) = (
        shell::root().join("../shared/matrices"),
        thread::available_parallelism()?.to_string(),
    );
    let real = real.to_string_lossy();
    let runs: [&[&str]; 5] = [
        &["tiny"],
        &["scipy", "1", &real],
        &["scipy", &cores],
        &["top", "1"],
        &["top", &cores],
    ];
    runs.iter().try_for_each(|words| {
        let mut compare = super::timed(&interpreter);
        compare
            .arg("xtask/peers/python/compare.py")
            .args(*words)
            .run()
    })
}
