//! Reading Matrix Market text against `scipy.io.mmread`, and edge lists against pandas.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::build_peer;
use super::statistics::median;
use crate::python;
use crate::shell::{self, Run};

/// The kinds of file that `read.py` writes, each with its extension.
const KINDS: [(&str, &str); 6] = [
    ("rows", "mtx"),
    ("columns", "mtx"),
    ("shuffled", "mtx"),
    ("symmetric", "mtx"),
    ("edges", "tsv"),
    ("weighted", "csv"),
];
const PANDAS: &str = "pandas==3.1.2";
const ROUNDS: usize = 5;

pub(super) fn run() -> Result<()> {
    let ours = build_peer("read-time")?;
    let interpreter = python::with(&[python::SCIENTIFIC, &[PANDAS]].concat())?;
    let script = |command| {
        let mut script = shell::command(&interpreter);
        script.args(["xtask/peers/files/read.py", command]);
        script
    };
    println!("file       threads  tilewise MB/s  Python MB/s  ratio  with tocsr  peak memory");
    for (kind, extension) in KINDS {
        let file = shell::target().join(format!("{kind}.{extension}"));
        if !file.exists() {
            script("write").arg(&file).arg(kind).run()?;
        }
        let suffix = if extension == "mtx" { "" } else { ":edges" };
        let location = format!("{}{suffix}", file.display());
        let megabytes = fs::metadata(&file)?.len() as f64 / 1e6;
        for threads in ["1", "2"] {
            // Each round is our seconds, peak and size, then SciPy's seconds without and with CSR.
            let round = |_| {
                let ours = numbers(shell::command(&ours).arg(&location).arg(threads))?;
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

fn numbers(command: &mut Command) -> Result<Vec<f64>> {
    Ok(command
        .read()?
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?)
}
