//! `cargo xtask wheel`: the Python package, installed as users install it, and then tested.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::builder::FalseyValueParser;

use crate::python;
use crate::shell::{self, Run};

const MATURIN: &[&str] = &["maturin==1.17.1"];

/// What the tests need beside the package's own requirements.
pub(crate) const TEST_TOOLS: &[&str] = &[
    "pytest==9.2.0",
    "hypothesis==6.179.0",
    "threadpoolctl==3.8.0",
    "gguf==0.19.0",
    "dask[array,distributed]==2026.11.0",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What to install
    #[arg(long, value_enum, default_value_t = Source::Wheel)]
    from: Source,
    /// Fail if there is no Vulkan driver
    #[arg(long, env = "CI", value_parser = FalseyValueParser::new())]
    strict: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Source {
    Wheel,
    /// The source distribution
    Sdist,
    /// The latest commit, by its URL
    Git,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // Outside the checkout, so that nothing in it can stand in for what was installed.
    let folder = tempfile::tempdir()?;
    let package = match args.from {
        Source::Wheel => build("build --locked --profile dev", folder.path())?.into(),
        Source::Sdist => build("sdist", folder.path())?.into(),
        Source::Git => {
            let root = shell::root().display();
            OsString::from(format!("git+file://{root}#subdirectory=python"))
        }
    };
    let interpreter = python::new_environment(&folder.path().join("environment"))?;
    let in_folder = |mut command: Command| command.current_dir(&folder).run();

    let mut install = python::pip_install(&interpreter);
    install.arg(package).args(&python::SCIENTIFIC[..2]);
    install.args(["--config-settings", "build-args=--profile=dev"]);
    in_folder(install)?;
    let mut first_use = Command::new(&interpreter);
    first_use.args([
        "-c",
        "import tilewise; assert tilewise.matmul([2], [3]) == 6",
    ]);
    in_folder(first_use)?;

    python::pip_install(&interpreter).args(TEST_TOOLS).run()?;
    let mut tests = Command::new(&interpreter);
    tests.args(["-B", "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider"]);
    tests.arg(shell::root().join("python/tests"));
    tests.envs(args.strict.then_some(("TILEWISE_STRICT", "1")));
    in_folder(tests)
}

/// Runs maturin with these words, and returns the one file that it has made in `folder`.
pub(crate) fn build(words: &str, folder: &Path) -> Result<PathBuf> {
    shell::command(python::with(MATURIN)?)
        .args(["-m", "maturin"])
        .args(words.split(' '))
        .args(["--manifest-path", "python/Cargo.toml", "--out"])
        .arg(folder)
        .run()?;
    let made = fs::read_dir(folder)?.next();
    Ok(made.context("maturin made nothing")??.path())
}
