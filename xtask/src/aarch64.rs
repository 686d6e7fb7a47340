//! `cargo xtask aarch64`: the kernels' tests on NEON, under qemu-user.

use anyhow::Result;

use crate::cross::Toolchain;
use crate::test;

/// Where Debian's `libc6-dev-arm64-cross` puts the C library.
const RUNNER: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";

/// Tests of plans, threads, sizes and scalar code that are slow under emulation. The rest force every kernel.
const SLOW: [&str; 11] = [
    "long::",
    "long_sums::every_",
    "long_sums::forty_million",
    "plans::",
    "reuse::",
    "semirings::",
    "spgemm::every_pair_of_formats",
    "spgemm::large_and_wide",
    "threads::",
    "triangular::",
    "weights::threads_",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    toolchain: Toolchain,
    /// Run only the tests whose names contain this, even slow ones
    filter: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let words = "test --locked --no-fail-fast";
    let mut cargo = args.toolchain.cargo(words, "aarch64-unknown-linux-gnu")?;
    cargo.args(["-ptilewise-core", "-ptilewise-stage", "-ptilewise-sparse"]);
    cargo.args(["--test=core", "--test=dense", "--test=sparse", "--"]);
    match &args.filter {
        Some(filter) => cargo.arg(filter),
        None => cargo.args(SLOW.map(|name| format!("--skip={name}"))),
    };
    // The host's run of the same portable kernels has more random cases, and debug assertions.
    cargo.env("PROPTEST_CASES", "16");
    cargo.env("CARGO_PROFILE_DEV_DEBUG_ASSERTIONS", "false");
    cargo.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
        "aarch64-linux-gnu-gcc",
    );
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", RUNNER);
    test::watch(cargo, false)
}
