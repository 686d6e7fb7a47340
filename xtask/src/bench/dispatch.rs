//! What the operator dispatcher adds to a call: instructions, allocations, and contention.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};

/// Each operator, and the most instructions that a typed and a boxed call may add to a direct one.
const OPERATORS: [(&str, [u64; 2]); 2] = [("add.into", [80, 300]), ("matmul.into", [100, 1100])];
/// A stale handle is older than its operator's last registration, and has no limit.
const WAYS: [&str; 4] = ["typed", "boxed", "stale-typed", "stale-boxed"];
const COUNTED_CALLS: u64 = 10_000;
const TIMED_CALLS: u64 = 10_000_000;
const ROUNDS: usize = 5;

pub(super) fn run() -> Result<()> {
    let program = super::build_peer("dispatch-cost")?;
    println!("| operator | call | instructions added | allocations | two threads against one |");
    println!("|---|---|---|---|---|");
    let mut within_limits = true;
    for (operator, limits) in OPERATORS {
        let direct = instructions(&program, operator, "direct")?;
        for (nth, way) in WAYS.into_iter().enumerate() {
            let added = instructions(&program, operator, way)?.saturating_sub(direct);
            let (mut best, mut allocations) = ([f64::INFINITY; 2], 0);
            for threads in [1, 2].repeat(ROUNDS) {
                let mut command = shell::command(&program);
                let report = command
                    .args([
                        operator,
                        way,
                        &TIMED_CALLS.to_string(),
                        &threads.to_string(),
                    ])
                    .read()?;
                let (seconds, count) = report.split_once(' ').context("expected two numbers")?;
                best[threads - 1] = best[threads - 1].min(seconds.parse()?);
                // With two threads, the count includes what the second needs to start.
                if threads == 1 {
                    allocations += count.parse::<u64>()?;
                }
            }
            let scaling = 2.0 * best[0] / best[1];
            println!("| {operator} | {way} | {added} | {allocations} | {scaling:.2}× |");
            within_limits &=
                limits.get(nth).is_none_or(|&limit| added <= limit) && allocations == 0;
        }
    }
    ensure!(
        within_limits,
        "a call allocates, or adds more instructions than it may"
    );
    Ok(())
}

/// The instructions of one call: the difference between a run and one with twice the calls.
fn instructions(program: &Path, operator: &str, way: &str) -> Result<u64> {
    let profile = shell::target().join("dispatch.callgrind");
    let total = |calls: u64| -> Result<u64> {
        shell::command("valgrind")
            .args(["--quiet", "--tool=callgrind"])
            .arg(format!("--callgrind-out-file={}", profile.display()))
            .arg(program)
            .args([operator, way, &calls.to_string(), "1"])
            .read()?;
        let text = std::fs::read_to_string(&profile)?;
        let summary = text.lines().find_map(|line| line.strip_prefix("summary: "));
        Ok(summary.context("callgrind wrote no summary")?.parse()?)
    };
    Ok((total(2 * COUNTED_CALLS)? - total(COUNTED_CALLS)? + COUNTED_CALLS / 2) / COUNTED_CALLS)
}
