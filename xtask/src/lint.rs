//! `cargo xtask lint`: every check that needs no test to run.

use anyhow::{Result, ensure};

use crate::shell::{self, Run};
use crate::{api, python};

/// The feature sets that users can ask for, other than "everything".
const FEATURE_SETS: &[(&str, &str)] = &[
    ("tilewise-core", ""),
    ("tilewise-core", "alloc"),
    ("tilewise-core", "std"),
    ("tilewise-stage", ""),
    ("tilewise-stage", "alloc"),
    ("tilewise-sparse", ""),
    ("tilewise-sparse", "alloc"),
    ("tilewise", ""),
    ("tilewise", "cli"),
];

/// The workspaces that only xtask builds, and the builds of each that clippy checks.
const OTHER_WORKSPACES: [(&str, &[&str]); 4] = [
    ("xtask/peers/Cargo.toml", &["--workspace"]),
    (
        "xtask/firmware/Cargo.toml",
        &["", "--features heap --bin dispatch"],
    ),
    ("xtask/wasm/Cargo.toml", &[""]),
    ("xtask/fuzz/Cargo.toml", &["--no-default-features"]),
];

const PYTHON_LINTERS: &[&str] = &["ruff==0.17.8", "mypy==2.5.0"];

/// Runs all checks, also after one has failed, so that one run shows everything to mend.
pub(crate) fn run() -> Result<()> {
    let checks = [
        formatting,
        clippy,
        other_workspaces,
        feature_sets,
        documentation,
        public_api,
        python_scripts,
    ];
    let failures: Vec<_> = checks.iter().filter_map(|check| check().err()).collect();
    failures
        .iter()
        .for_each(|failure| eprintln!("lint: {failure:#}"));
    ensure!(
        failures.is_empty(),
        "{} of {} checks failed",
        failures.len(),
        checks.len()
    );
    Ok(())
}

fn formatting() -> Result<()> {
    let others = OTHER_WORKSPACES.map(|(manifest, _)| manifest);
    ["Cargo.toml"]
        .iter()
        .chain(&others)
        .try_for_each(|manifest| {
            shell::cargo("fmt --all --check --manifest-path")
                .arg(manifest)
                .run()
        })
}

fn clippy() -> Result<()> {
    shell::cargo("clippy --workspace --locked --all-targets --all-features -- -D warnings").run()
}

fn other_workspaces() -> Result<()> {
    for (manifest, builds) in OTHER_WORKSPACES {
        for build in builds {
            shell::cargo(&format!(
                "clippy --manifest-path {manifest} {build} -- -D warnings"
            ))
            .env("CARGO_TARGET_DIR", shell::target())
            .run()?;
        }
    }
    Ok(())
}

/// One package at a time, because cargo unites the features of those that it builds together.
fn feature_sets() -> Result<()> {
    FEATURE_SETS.iter().try_for_each(|(package, features)| {
        shell::cargo("clippy --locked --no-default-features")
            .args([
                format!("--package={package}"),
                format!("--features={features}"),
            ])
            .args(["--", "-D", "warnings"])
            .run()
    })
}

fn documentation() -> Result<()> {
    shell::cargo("doc --workspace --locked --lib --all-features --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()
}

fn public_api() -> Result<()> {
    api::run(&api::Args::default())
}

fn python_scripts() -> Result<()> {
    let mut list = shell::command("git");
    let scripts = list.args(["ls-files", "*.py", "*.pyi"]).read()?;
    let interpreter = python::with(&[PYTHON_LINTERS, python::SCIENTIFIC].concat())?;
    let run = |tool: &str, is_checked: fn(&&str) -> bool| {
        shell::command(&interpreter)
            .arg("-m")
            .args(tool.split(' '))
            .args(scripts.lines().filter(is_checked))
            .run()
    };
    run("ruff check --no-cache", |_| true)?;
    run("ruff format --no-cache --check", |_| true)?;
    run(
        "mypy --strict --untyped-calls-exclude dask --ignore-missing-imports --cache-dir target/mypy",
        |script| !script.starts_with("python/tests/"),
    )
}
