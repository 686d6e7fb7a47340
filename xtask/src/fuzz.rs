//! `cargo xtask fuzz`: the project's parsers under libFuzzer, with a stable compiler.
//!
//! The targets are in `xtask/fuzz`. Their corpora, and any input that fails, stay in `target/fuzz`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::shell::{self, Run};

const TARGETS: [&str; 10] = [
    "mtx",
    "edges",
    "table",
    "npy",
    "npz",
    "safetensors",
    "shards",
    "gguf",
    "schema",
    "settings",
];

/// What `cargo fuzz` passes, less the sanitizer, which needs a nightly compiler.
const COVERAGE: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The parsers to fuzz, one after another [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long each is fuzzed
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Run this one input instead
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (folder, host) = (
        shell::target().join("fuzz"),
        shell::command("rustc").arg("--print=host-tuple").read()?,
    );
    // With a target named, build scripts and macros are not instrumented.
    shell::cargo("build --manifest-path xtask/fuzz/Cargo.toml --target")
        .arg(&host)
        .env("CARGO_TARGET_DIR", &folder)
        .env("RUSTFLAGS", COVERAGE)
        .run()?;
    let is_wanted =
        |target: &&str| args.targets.is_empty() || args.targets.iter().any(|name| name == target);
    for target in TARGETS.into_iter().filter(is_wanted) {
        let mut fuzzer = shell::command(folder.join(&host).join("debug/fuzz"));
        fuzzer.env("TILEWISE_FUZZ_TARGET", target);
        if let Some(input) = &args.replay {
            fuzzer.arg(fs::canonicalize(input)?).run()?;
            continue;
        }
        let corpus = folder.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        fuzzer
            .env("TILEWISE_FUZZ_CORPUS", &corpus)
            .arg(&corpus)
            .arg(format!("-max_total_time={}", args.seconds))
            .arg(format!("-artifact_prefix={}/{target}-", folder.display()))
            .args([
                "-dict=xtask/fuzz/words.dict",
                "-max_len=2048",
                "-timeout=20",
                "-malloc_limit_mb=256",
            ])
            .args(["-verbosity=0", "-print_final_stats=1"])
            .run()
            .with_context(|| format!("fuzzing {target}"))?;
    }
    Ok(())
}
