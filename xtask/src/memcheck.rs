//! `cargo xtask memcheck`: the CPU kernels' tests under valgrind.

use anyhow::Result;

use crate::{shell, test};

/// Without fair scheduling, a thread that spins keeps the one that it waits for from running.
const RUNNER: &str = "target.'cfg(all())'.runner = ['valgrind', '--quiet', '--error-exitcode=1', '--fair-sched=yes']";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut cargo = shell::cargo("test --profile memcheck --locked --no-fail-fast --tests");
    cargo.args(["--config", RUNNER]);
    cargo.args(["-ptilewise-core", "-ptilewise-stage", "-ptilewise-sparse"]);
    // Valgrind is some fifty times slower, and runs one thread at a time.
    cargo.args(&args.filter).env("PROPTEST_CASES", "32");
    // Replaying the tuner's searches runs no kernel, and would take longer than any test that does.
    cargo.args(["--", "--skip=replay::"]);
    test::watch(cargo, false)
}
