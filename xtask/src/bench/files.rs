//! Reading Matrix Market text against `scipy.io.mmread`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use super::statistics::median;
use crate::python;
use crate::shell::{self, Run};

/// The kinds of file that `benches/read.py` writes.
const KINDS: [&str; 4] = ["rows", "columns", "shuffled", "symmetric"];
const ROUNDS: usize = 5;

pub(super) fn run() -> Result<()> {
    let (ours, interpreter) = (build()?, python::with(python::SCIENTIFIC)?);
    let script = |command| {
        let mut script = shell::command(&interpreter);
        script.args(["benches/read.py", command]);
        script
    };
    println!("file       threads  tilewise MB/s  mmread MB/s  ratio  with tocsr  peak memory");
    for kind in KINDS {
        let file = shell::target().join(format!("{kind}.mtx"));
        if !file.exists() {
            script("write").arg(&file).arg(kind).run()?;
        }
        let megabytes = fs::metadata(&file)?.len() as f64 / 1e6;
        for threads in ["1", "2"] {
            // Each round is our seconds, peak and size, then SciPy's seconds without and with CSR.
            let round = |_| {
                let ours = numbers(shell::command(&ours).arg(&file).arg(threads))?;
                Ok([ours, numbers(script("read").arg(&file).arg(threads))?].concat())
            };
            let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
            let [seconds, peak, size, parsed, converted] = [0, 1, 2, 3, 4]
                .map(|column| median(rounds.iter().map(|round| round[column]).collect()));
            println!(
                "{kind:10} {threads:>7} {:14.0} {:12.0} {:5.2}× {:10.2}× {:11.2}×",
                megabytes / seconds,
                megabytes / parsed,
                parsed / seconds,
                converted / seconds,
                peak / size,
            );
        }
    }
    Ok(())
}

/// Returns the path of our program.
fn build() -> Result<String> {
    let words = "build --release --locked --no-default-features --bench read --message-format json";
    let messages = shell::cargo(words).read()?;
    let executable = |line| {
        Some(
            serde_json::from_str::<serde_json::Value>(line).ok()?["executable"]
                .as_str()?
                .to_owned(),
        )
    };
    messages
        .lines()
        .rev()
        .find_map(executable)
        .context("cargo built no program")
}

fn numbers(command: &mut Command) -> Result<Vec<f64>> {
    Ok(command
        .read()?
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?)
}
