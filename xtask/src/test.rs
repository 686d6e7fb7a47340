//! `cargo xtask test`: runs every test and accounts for the ones that could not run.
//!
//! A test that lacks a Vulkan driver, the reference matrices or a Python peer writes
//! `SKIPPED: <test>: <reason>` straight to the process's standard error, past the harness's capture.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::builder::FalseyValueParser;

use crate::python;
use crate::shell::{self, Run};

/// What starts or tags a message of the Vulkan validation layers.
const VALIDATION_MARKS: [&str; 4] = [
    "Validation Error",
    "Validation Warning",
    "VUID-",
    "SYNC-HAZARD-",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Leave out the Vulkan backend, so that neither vulkano nor a C++ compiler is needed
    #[arg(long)]
    cpu_only: bool,
    /// Fail if a test is skipped, and run Vulkan under its validation layers
    #[arg(long, env = "CI", value_parser = FalseyValueParser::new())]
    strict: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut cargo =
        shell::cargo("test --workspace --exclude tilewise-python --locked --no-fail-fast");
    if args.cpu_only {
        cargo.args(["--exclude", "tilewise-vulkan", "--no-default-features"]);
        cargo.args(["--features", "tilewise/cli"]);
    } else {
        cargo.arg("--all-features");
    }
    if let Some(filter) = &args.filter {
        cargo.args(["--", filter]);
    }
    if let Some(interpreter) = python::ready(python::SCIENTIFIC) {
        cargo.env(python::VARIABLE, interpreter);
    }
    if args.strict {
        cargo.env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
    }
    watch(cargo, args.strict)
}

/// Runs a `cargo test` command, passing its output through, and ends with a summary.
pub(crate) fn watch(mut cargo: Command, strict: bool) -> Result<()> {
    eprintln!("$ {}", cargo.line());
    let (output, input) = io::pipe()?;
    cargo.stdout(input.try_clone()?).stderr(input);
    let mut child = cargo.spawn().context("cannot start cargo")?;
    // The command holds the pipe's writing end open, and the loop below would wait for it.
    drop(cargo);

    let mut tally = Tally::default();
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        tally.note(&line);
    }
    let status = child.wait()?;
    tally.print();
    ensure!(status.success(), "the tests failed");
    tally.verdict(strict)
}

/// What the output of a test run has reported so far.
#[derive(Debug, Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skips: BTreeSet<String>,
    validation_messages: BTreeSet<String>,
}

impl Tally {
    fn note(&mut self, line: &str) {
        // The harness writes from another thread, so a skip may not start its line.
        if let Some((_, skip)) = line.split_once("SKIPPED: ") {
            self.skips.insert(skip.to_owned());
        } else if VALIDATION_MARKS.iter().any(|mark| line.contains(mark)) {
            self.validation_messages.insert(line.to_owned());
        } else if line.starts_with("test result: ") {
            self.passed += count_before(" passed;", line);
            self.failed += count_before(" failed;", line);
        }
    }

    fn print(&self) {
        let lists = [
            ("Skipped", &self.skips),
            ("Vulkan validation", &self.validation_messages),
        ];
        for (title, lines) in lists.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            println!("\n{title}:");
            lines.iter().for_each(|line| println!("  {line}"));
        }
        // To the harness, a test that skips itself has passed.
        let skipped = self.skips.len();
        let passed = self.passed.saturating_sub(skipped);
        println!(
            "\n{passed} passed, {} failed, {skipped} skipped",
            self.failed
        );
    }

    fn verdict(&self, strict: bool) -> Result<()> {
        ensure!(
            self.validation_messages.is_empty(),
            "the Vulkan validation layers complained"
        );
        ensure!(
            !strict || self.skips.is_empty(),
            "a strict run may skip no test"
        );
        ensure!(self.passed > 0, "no test ran");
        Ok(())
    }
}

fn count_before(label: &str, line: &str) -> usize {
    let before = line
        .split_once(label)
        .and_then(|(head, _)| head.rsplit(' ').next());
    before.and_then(|count| count.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESULT: &str = "test result: ok. 12 passed; 0 failed; 0 ignored; 0 measured";

    fn tally(lines: &[&str]) -> Tally {
        let mut tally = Tally::default();
        lines.iter().for_each(|line| tally.note(line));
        tally
    }

    #[test]
    fn results_add_up() {
        let tally = tally(&[RESULT, "test result: FAILED. 3 passed; 2 failed; 0 ignored"]);
        assert_eq!((tally.passed, tally.failed), (15, 2));
    }

    #[test]
    fn a_skip_fails_only_a_strict_run() {
        let tally = tally(&["test other ... SKIPPED: spmv: no Vulkan driver", RESULT]);
        assert!(tally.skips.contains("spmv: no Vulkan driver"));
        assert!(tally.verdict(false).is_ok());
        assert!(tally.verdict(true).is_err());
    }

    #[test]
    fn a_validation_message_or_an_empty_run_fails() {
        assert!(
            tally(&["VUID-vkCmdDispatch-None-02697(ERROR)", RESULT])
                .verdict(false)
                .is_err()
        );
        assert!(tally(&[]).verdict(false).is_err());
    }
}
