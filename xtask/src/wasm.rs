//! `cargo xtask wasm`: the kernels on WebAssembly's vectors, under Node.js.

use anyhow::Result;

use crate::cross::{self, Toolchain};
use crate::shell::{self, Run};

const TARGET: &str = "wasm32-unknown-unknown";

pub(crate) fn run(toolchain: &Toolchain) -> Result<()> {
    toolchain
        .cargo(
            "build --locked --manifest-path xtask/wasm/Cargo.toml",
            TARGET,
        )?
        .env("RUSTFLAGS", "-C target-feature=+simd128")
        .run()?;
    shell::command("node")
        .arg("xtask/wasm/run.mjs")
        .arg(cross::output().join(TARGET).join("debug/checks.wasm"))
        .run()
}
