//! `cargo xtask embedded`: builds the `no_std` crates and the firmware for Cortex-M, runs the
//! firmware under QEMU, and holds it to its budget.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};

use crate::cross::{self, Toolchain};
use crate::python;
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

/// The programs that have no heap.
const PROGRAMS: [&str; 3] = ["network", "products", "layers"];

/// The most bytes of code and of RAM that `network` may take.
const NETWORK_BUDGET: [u64; 2] = [10 << 10, 4 << 10];

/// The most bytes of code that `dispatch` may take.
const DISPATCH_BUDGET: u64 = 200_000;

/// The most instructions that some layers may take on the Cortex-M4F.
const LAYER_BUDGETS: [(&str, u64); 3] = [
    ("128×1×256 i8", 52_000),
    ("64×64×64 i8", 440_000),
    ("128×1×256 i8, 90% pruned", 20_000),
];

/// TensorFlow Lite Micro's interpreter, which is built for Linux on x86-64 only.
const INTERPRETER: &[&str] = &["tflite-micro==0.dev20261023182759"];

/// A program that faults spins for ever; a sound one ends within half a minute.
const PATIENCE: Duration = Duration::from_secs(300);

pub(crate) fn run(toolchain: &Toolchain) -> Result<()> {
    check_references()?;
    let build = "build --locked --release --manifest-path xtask/firmware/Cargo.toml";
    let mut runs = Vec::new();
    for board in &BOARDS {
        toolchain.cargo(build, board.target)?.run()?;
        for program in PROGRAMS {
            runs.push(Measured::of(program, board)?);
        }
    }
    // The operator dispatcher needs `alloc`, which needs atomics.
    let build = format!("{build} --features heap --bin dispatch");
    toolchain.cargo(&build, BOARDS[0].target)?.run()?;
    runs.push(Measured::of("dispatch", &BOARDS[0])?);

    print_sizes(&runs);
    print_instructions(&runs);
    check_budgets(&runs)
}

/// Checks that the outputs which the firmware and the tests expect are still the interpreter's.
fn check_references() -> Result<()> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        eprintln!("SKIPPED: reference.py: tflite-micro is not built for this system");
        return Ok(());
    }
    shell::command(python::with(INTERPRETER)?)
        .args(["xtask/firmware/model/reference.py", "--check"])
        .run()
}

/// A program that has run, and has found its own results right.
struct Measured {
    program: &'static str,
    core: &'static str,
    code: u64,
    constants: u64,
    statics: u64,
    /// Lines of a figure's kind, its value and what it is of.
    report: String,
}

impl Measured {
    fn of(program: &'static str, board: &Board) -> Result<Self> {
        let core = board.core;
        let image = cross::output()
            .join(board.target)
            .join("release")
            .join(program);
        let bytes = fs::read(&image)?;
        let elf = object::File::parse(&*bytes)?;
        let size = |names: &[&str]| {
            let sections = names.iter().filter_map(|name| elf.section_by_name(name));
            sections.map(|section| section.size()).sum()
        };
        Ok(Self {
            program,
            core,
            code: size(&[".vector_table", ".text"]),
            constants: size(&[".rodata", ".data"]),
            statics: size(&[".data", ".bss", ".uninit"]),
            report: emulate(&image, board.machine)
                .with_context(|| format!("{program} on {core}"))?,
        })
    }

    /// The figures of one kind, each after what it is of.
    fn figures(&self, kind: &str) -> impl Iterator<Item = (&str, u64)> {
        self.report.lines().filter_map(move |line| {
            let (value, subject) = line.strip_prefix(kind)?.trim_start().split_once(' ')?;
            Some((subject, value.parse().ok()?))
        })
    }

    fn ram(&self) -> u64 {
        self.statics + self.figures("stack").map(|(_, bytes)| bytes).sum::<u64>()
    }
}

/// Runs a program, and returns what it printed.
fn emulate(image: &Path, machine: &str) -> Result<String> {
    let mut qemu = shell::command("qemu-system-arm")
        .args(["-M", machine, "-nographic", "-nic", "none"])
        // Each instruction takes 2³ ns of emulated time, by which the firmware counts them.
        .args(["-icount", "shift=3"])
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
    ensure!(report.contains("stack "), "no stack size in {report:?}");
    Ok(report)
}

fn print_sizes(runs: &[Measured]) {
    println!(
        "\n{:<22}{:>8}{:>11}{:>8}",
        "Bytes", "code", "constants", "RAM"
    );
    for run in runs {
        let Measured {
            program,
            core,
            code,
            constants,
            ..
        } = run;
        println!(
            "{program:<10}{core:<12}{code:>8}{constants:>11}{:>8}",
            run.ram()
        );
    }
    println!("Flash holds code and constants; RAM holds the stack and the statics.\n");
    for run in runs {
        for (subject, count) in run.figures("right") {
            println!("{} on {}: {count} {subject} right", run.program, run.core);
        }
    }
}

fn instructions<'a>(runs: &'a [Measured], board: &Board) -> impl Iterator<Item = (&'a str, u64)> {
    let on_board = runs.iter().filter(|run| run.core == board.core);
    on_board.flat_map(|run| run.figures("instructions"))
}

fn print_instructions(runs: &[Measured]) {
    let [first, second] = &BOARDS;
    println!(
        "\n{:<46}{:>12}{:>12}",
        "Instructions (m×n×k)", first.core, second.core
    );
    for ((layer, one), (_, other)) in instructions(runs, first).zip(instructions(runs, second)) {
        println!("{layer:<46}{one:>12}{other:>12}");
    }
}

fn check_budgets(runs: &[Measured]) -> Result<()> {
    let [most_code, most_ram] = NETWORK_BUDGET;
    for run in runs.iter().filter(|run| run.program == "network") {
        ensure!(
            run.code <= most_code && run.ram() <= most_ram,
            "network on {} may take {most_code} bytes of code and {most_ram} of RAM",
            run.core
        );
    }
    for run in runs.iter().filter(|run| run.program == "dispatch") {
        ensure!(
            run.code <= DISPATCH_BUDGET,
            "dispatch may take {DISPATCH_BUDGET} bytes of code"
        );
    }
    for (layer, most) in LAYER_BUDGETS {
        let found = instructions(runs, &BOARDS[0]).find(|&(name, _)| name == layer);
        let (_, count) = found.with_context(|| format!("{layer} was not counted"))?;
        ensure!(
            count <= most,
            "{layer} takes {count} instructions, and may take {most}"
        );
    }
    Ok(())
}
