//! `cargo xtask package`: the crates as a registry would serve them, and the installed command.
//!
//! Cargo keeps its unpacked copy of each version. To run this again on changed code of the same
//! version, first remove `registry/src/*/tilewise-*` from Cargo's home, and run `cargo clean`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::shell::{self, Run};

const LIBRARIES: [&str; 4] = [
    "tilewise-core",
    "tilewise-stage",
    "tilewise-sparse",
    "tilewise-vulkan",
];
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Do not insist on a Vulkan driver
    #[arg(long)]
    no_driver: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    cpu_only_tree()?;
    unoptimised("package --workspace --locked --exclude xtask --exclude tilewise-python").run()?;

    // Outside the checkout, so that neither its workspace nor its configuration can help.
    let folder = tempfile::tempdir()?;
    let unpacked = |name: &str| folder.path().join(format!("{name}-{VERSION}"));
    for name in LIBRARIES.into_iter().chain(["tilewise"]) {
        let archive = shell::target().join(format!("package/{name}-{VERSION}.crate"));
        Command::new("tar")
            .arg("-xzf")
            .arg(archive)
            .current_dir(&folder)
            .run()?;
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            ensure!(unpacked(name).join(file).is_file(), "{name} lacks {file}");
        }
    }
    let mut from_packages = install(folder.path());
    from_packages.arg("--path").arg(unpacked("tilewise"));
    for name in LIBRARIES {
        from_packages.arg(format!(
            "--config=patch.crates-io.{name}.path={:?}",
            unpacked(name)
        ));
    }
    let mut from_git = install(folder.path());
    let (url, commit) = (
        format!("file://{}", shell::root().display()),
        shell::command("git").args(["rev-parse", "HEAD"]).read()?,
    );
    from_git.args(["--git", &url, "--rev", &commit, "tilewise"]);

    for mut install in [from_packages, from_git] {
        install.run()?;
        multiply(folder.path(), "auto", false)?;
        if !args.no_driver {
            multiply(folder.path(), "vulkan", true)?;
        }
    }
    Ok(())
}

fn cpu_only_tree() -> Result<()> {
    let tree = shell::cargo("tree --locked -ptilewise --no-default-features --features=cli --edges=no-dev --prefix=none").read()?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        ensure!(
            !["vulkano", "ash", "glslang", "cc", "cmake"].contains(&name),
            "a CPU-only build depends on {name}"
        );
    }
    Ok(())
}

/// The three builds here only have to work, and the kernels take minutes to optimise.
fn unoptimised(words: &str) -> Command {
    let mut cargo = shell::cargo(words);
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo
}

/// Builds beside the workspace's own builds, which have the GLSL compiler already.
fn install(folder: &Path) -> Command {
    let mut cargo = unoptimised("install --locked --debug --force --root .");
    cargo
        .current_dir(folder)
        .arg("--target-dir")
        .arg(shell::target());
    cargo
}

fn multiply(folder: &Path, device: &str, has_driver: bool) -> Result<()> {
    const BANNER: &str = "%%MatrixMarket matrix array real general\n2 2\n";
    fs::write(folder.join("a.mtx"), format!("{BANNER}1\n3\n2\n4\n"))?;
    let mut tilewise = Command::new(folder.join("bin/tilewise"));
    tilewise.args(
        "matmul a.mtx a.mtx -o c.mtx --dtype f32 --no-fallback --explain --device".split(' '),
    );
    tilewise
        .arg(device)
        .current_dir(folder)
        .env("TILEWISE_CACHE_DIR", folder);
    if !has_driver {
        tilewise
            .env("VK_DRIVER_FILES", "none.json")
            .env("VK_ICD_FILENAMES", "none.json");
    }
    tilewise.run()?;
    let product = fs::read_to_string(folder.join("c.mtx"))?;
    ensure!(
        product == format!("{BANNER}7.0\n15.0\n10.0\n22.0\n"),
        "the product is {product}"
    );
    Ok(fs::remove_file(folder.join("c.mtx"))?)
}
