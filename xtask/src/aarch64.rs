//! `cargo xtask aarch64`: the kernels' tests on NEON, under qemu-user.

use anyhow::Result;

use crate::cross::Toolchain;
use crate::test;

/// Where Debian's `libc6-dev-arm64-cross` puts the C library.
const RUNNER: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    toolchain: Toolchain,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let words = "test --locked --no-fail-fast";
    let mut cargo = args.toolchain.cargo(words, "aarch64-unknown-linux-gnu")?;
    cargo.args(["-ptilewise-core", "-ptilewise-stage", "-ptilewise-sparse"]);
    // Emulation is slow: leave out the suites that test no kernel, and draw fewer random cases.
    cargo.args(["--test=core", "--test=dense", "--test=sparse"]);
    cargo.args(&args.filter).env("PROPTEST_CASES", "32");
    cargo.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
        "aarch64-linux-gnu-gcc",
    );
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", RUNNER);
    test::watch(cargo, false)
}
