//! Building for other processors.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, Run};

#[derive(Debug, clap::Args)]
pub(crate) struct Toolchain {
    /// Build with the Rust that is installed in this folder
    #[arg(long = "toolchain", value_name = "FOLDER", env = "TILEWISE_CROSS_RUST")]
    folder: Option<PathBuf>,
}

impl Toolchain {
    /// Cargo, with `words` as its first arguments, set up to build for `target`.
    ///
    /// A bare-metal target that is not installed is built from the standard library's source.
    pub(crate) fn cargo(&self, words: &str, target: &str) -> Result<Command> {
        // Cargo would prefer rustup's clippy to the one beside it.
        let is_clippy = words.starts_with("clippy");
        let program = if is_clippy { "cargo-clippy" } else { "cargo" };
        let mut cargo = shell::command(self.program(program));
        cargo
            .args(words.split_whitespace())
            .args(["--target", target]);
        cargo
            .env("CARGO", self.program("cargo"))
            .env("RUSTC", self.program("rustc"))
            .env("RUSTDOC", self.program("rustdoc"));
        cargo.env("CARGO_TARGET_DIR", output());

        let sysroot = shell::command(self.program("rustc"))
            .arg("--print=sysroot")
            .read()?;
        let libraries = PathBuf::from(sysroot).join("lib/rustlib");
        if !libraries.join(target).exists() {
            ensure!(
                target.contains("-none-") && libraries.join("src").exists(),
                "the target is not installed; run `rustup target add {target}`"
            );
            cargo
                .arg("-Zbuild-std=core,alloc")
                .env("RUSTC_BOOTSTRAP", "1");
        }
        Ok(cargo)
    }

    fn program(&self, name: &str) -> PathBuf {
        let installed = self
            .folder
            .as_ref()
            .map(|folder| folder.join("bin").join(name));
        installed.unwrap_or_else(|| name.into())
    }
}

/// Where the builds go: apart, so that another compiler does not undo the usual one's work.
pub(crate) fn output() -> PathBuf {
    shell::target().join("cross")
}
