//! `cargo xtask embedded`: builds the `no_std` crates and the firmware for Cortex-M, runs the
//! firmware under QEMU, and holds it to its budget.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use crate::cross::{self, Toolchain};
use crate::shell::{self, Run};

struct Board {
    core: &'static str,
    target: &'static str,
    /// QEMU's name for it.
    machine: &'static str,
}

const BOARDS: [Board; 2] = [
    Board {
        core: "Cortex-M4F",
        target: "thumbv7em-none-eabihf",
        machine: "mps2-an386",
    },
    Board {
        core: "Cortex-M0",
        target: "thumbv6m-none-eabi",
        machine: "microbit",
    },
];

/// Each program, and the most bytes of code and of RAM that it may take.
const PROGRAMS: [(&str, Option<[u64; 2]>); 2] =
    [("network", Some([32 << 10, 4 << 10])), ("products", None)];

/// A program that faults spins for ever; a sound one ends within a second.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn run(toolchain: &Toolchain) -> Result<()> {
    BOARDS
        .iter()
        .try_for_each(|board| build(toolchain, board))?;
    println!(
        "\n{:<10}{:<12}{:>8}{:>11}{:>8}",
        "program", "core", "code", "constants", "RAM"
    );
    let mut excesses = Vec::new();
    for (program, budget) in PROGRAMS {
        for Board {
            core,
            target,
            machine,
            ..
        } in BOARDS
        {
            let image = cross::output().join(target).join("release").join(program);
            let stack = emulate(&image, machine).with_context(|| format!("{program} on {core}"))?;
            let code = section_bytes(&image, &[".vector_table", ".text"])?;
            let constants = section_bytes(&image, &[".rodata", ".data"])?;
            let ram = stack + section_bytes(&image, &[".data", ".bss", ".uninit"])?;
            println!("{program:<10}{core:<12}{code:>8}{constants:>11}{ram:>8}");
            if let Some([most_code, most_ram]) = budget
                && (code > most_code || ram > most_ram)
            {
                excesses.push(format!(
                    "{program} on {core} may take {most_code} bytes of code and {most_ram} of RAM"
                ));
            }
        }
    }
    with_a_heap(toolchain, &BOARDS[0])?;
    println!("\nIn bytes. Flash holds code and constants; RAM holds stack, workspace and statics.");
    ensure!(excesses.is_empty(), "over budget: {}", excesses.join("; "));
    Ok(())
}

fn build(toolchain: &Toolchain, board: &Board) -> Result<()> {
    let words = "build --locked --release --manifest-path xtask/firmware/Cargo.toml";
    toolchain.cargo(words, board.target)?.run()
}

/// Builds the crates with `alloc`, which needs atomics, and runs the program that calls through the
/// operator dispatcher.
fn with_a_heap(toolchain: &Toolchain, board: &Board) -> Result<()> {
    let words = "build --quiet --locked --release --manifest-path xtask/firmware/Cargo.toml --features heap --bin dispatch";
    toolchain.cargo(words, board.target)?.run()?;
    let image = cross::output().join(board.target).join("release/dispatch");
    let stack = emulate(&image, board.machine).context("dispatch")?;
    let code = section_bytes(&image, &[".vector_table", ".text"])?;
    let constants = section_bytes(&image, &[".rodata", ".data"])?;
    let ram = stack + section_bytes(&image, &[".data", ".bss", ".uninit"])?;
    println!(
        "{:<10}{:<12}{code:>8}{constants:>11}{ram:>8}",
        "dispatch", board.core
    );
    Ok(())
}

/// Runs a program, which checks its own results, and returns the bytes of stack that it used.
fn emulate(image: &Path, machine: &str) -> Result<u64> {
    let mut qemu = shell::command("qemu-system-arm")
        .args(["-M", machine, "-nographic", "-nic", "none"])
        .args(["-semihosting-config", "enable=on,target=native", "-kernel"])
        .arg(image)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start qemu-system-arm")?;
    let start = Instant::now();
    while qemu.try_wait()?.is_none() {
        if start.elapsed() > PATIENCE {
            qemu.kill()?;
        }
        thread::sleep(Duration::from_millis(20));
    }
    let output = qemu.wait_with_output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{}\n{report}", output.status);
    let stack = report
        .lines()
        .find_map(|line| line.strip_prefix("stack ")?.parse().ok());
    stack.with_context(|| format!("no stack size in {report:?}"))
}

fn section_bytes(image: &Path, names: &[&str]) -> Result<u64> {
    let bytes = fs::read(image)?;
    let elf = object::File::parse(&*bytes)?;
    let sections = names.iter().filter_map(|name| elf.section_by_name(name));
    Ok(sections.map(|section| section.size()).sum())
}
