//! The Python peers: a virtual environment under `target/`, unless `TILEWISE_PYTHON` names an
//! interpreter that already has them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::Result;

use crate::shell::{self, Run};

/// The variable that names the interpreter, for xtask and for the tests.
pub(crate) const VARIABLE: &str = "TILEWISE_PYTHON";

/// The libraries whose files and results the tests compare with ours.
pub(crate) const SCIENTIFIC: &[&str] = &[
    "numpy==2.4.6",
    "scipy==1.17.1",
    "safetensors==0.8.0",
    "ml_dtypes==0.7.0",
    "gguf==0.19.0",
];

/// Prints the path of an interpreter that the tests can use.
pub(crate) fn run() -> Result<()> {
    println!("{}", with(SCIENTIFIC)?.display());
    Ok(())
}

/// An interpreter that has `requirements`, installing those that it lacks.
pub(crate) fn with(requirements: &[&str]) -> Result<PathBuf> {
    if let Some(chosen) = env::var_os(VARIABLE) {
        return Ok(chosen.into());
    }
    if !interpreter().exists() {
        new_environment(&environment())?;
    }
    if !has(requirements) {
        pip_install(&interpreter()).args(requirements).run()?;
        fs::write(
            record(),
            format!("{}{}\n", recorded(), requirements.join("\n")),
        )?;
    }
    Ok(interpreter())
}

/// An interpreter that has `requirements`, if that takes no installing.
pub(crate) fn ready(requirements: &[&str]) -> Option<PathBuf> {
    let chosen = env::var_os(VARIABLE).map(PathBuf::from);
    chosen.or_else(|| has(requirements).then(interpreter))
}

fn environment() -> PathBuf {
    shell::target().join("python")
}

/// Makes a virtual environment in `folder`, and returns its interpreter.
pub(crate) fn new_environment(folder: &Path) -> Result<PathBuf> {
    let mut python = shell::command("python3");
    python.args(["-m", "venv"]).arg(folder).run()?;
    Ok(interpreter_in(folder))
}

/// The command that installs its further arguments for `interpreter`.
pub(crate) fn pip_install(interpreter: &Path) -> Command {
    let mut pip = shell::command(interpreter);
    let words = "-m pip install --quiet --disable-pip-version-check";
    pip.args(words.split(' ')).stdout(io::stderr());
    pip
}

fn interpreter() -> PathBuf {
    interpreter_in(&environment())
}

fn interpreter_in(environment: &Path) -> PathBuf {
    environment.join(if cfg!(windows) {
        "Scripts/python.exe"
    } else {
        "bin/python"
    })
}

/// The list of what has been installed, which saves asking pip on every run.
fn record() -> PathBuf {
    environment().join("installed.txt")
}

fn recorded() -> String {
    fs::read_to_string(record()).unwrap_or_default()
}

fn has(requirements: &[&str]) -> bool {
    let installed = recorded();
    requirements
        .iter()
        .all(|wanted| installed.lines().any(|line| line == *wanted))
}
