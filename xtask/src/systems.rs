//! `cargo xtask systems`: clippy for the operating systems on which no test has run.

use anyhow::Result;

use crate::cross::Toolchain;
use crate::shell::Run;

const TARGETS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"];

/// All but `glsl`, which would need each system's C++ compiler.
const FEATURES: &str = "nalgebra,ndarray,sprs";

pub(crate) fn run(toolchain: &Toolchain) -> Result<()> {
    TARGETS.iter().try_for_each(|target| {
        let clippy = format!("clippy --workspace --locked --all-targets --features {FEATURES}");
        toolchain
            .cargo(&clippy, target)?
            .args(["--", "-D", "warnings"])
            .run()
    })
}
