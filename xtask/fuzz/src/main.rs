//! Every fuzz target in one program, so that one build serves; `cargo xtask fuzz` runs it.

#![no_main]

mod files;
mod text;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

struct Target {
    /// Panics if the parser breaks a promise on this input.
    check: fn(&[u8]),
    /// Valid inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

static TARGET: LazyLock<Target> =
    LazyLock::new(|| match env::var("TILEWISE_FUZZ_TARGET").as_deref() {
        Ok("mtx") => files::MTX,
        Ok("edges") => files::EDGES,
        Ok("table") => files::TABLE,
        Ok("shards") => files::SHARDS,
        Ok("gguf") => files::GGUF,
        Ok("npy") => files::NPY,
        Ok("npz") => files::NPZ,
        Ok("safetensors") => files::SAFETENSORS,
        Ok("schema") => text::SCHEMA,
        Ok("settings") => text::SETTINGS,
        other => panic!("TILEWISE_FUZZ_TARGET is {other:?}"),
    });

/// A path for a file that is rewritten with each input, in memory where the system offers that.
fn scratch(name: &str) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
        TempDir::new_in("/dev/shm")
            .or_else(|_| TempDir::new())
            .unwrap()
    });
    FOLDER.path().join(name)
}

fn sow() {
    let Some(corpus) = env::var_os("TILEWISE_FUZZ_CORPUS") else {
        return;
    };
    for (nth, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{nth}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| (TARGET.check)(input));
