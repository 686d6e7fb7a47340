//! The `tilewise` command. Each subcommand lives in a module of its name.

mod bench;
mod console;
mod convert;
mod devices;
mod factor;
mod files;
mod info;
mod integers;
mod matmul;
mod operands;
mod ops;
mod product;
mod solve;
mod spy;
mod tour;
mod tune;

use std::process::ExitCode;

use clap::Parser;

/// Multiplies dense and sparse matrices on the CPU or any Vulkan GPU.
#[derive(Debug, Parser)]
#[command(
    name = "tilewise",
    bin_name = "tilewise",
    version,
    after_help = "\
Files: .mtx, .mtx.gz, .npy, .npz and .safetensors. FILE:NAME picks one array of several.
FILE:edges is an edge list, and FILE:table a dense matrix as delimited text.

Examples:
  tilewise bench
  tilewise matmul A.mtx.gz x.npy -o y.npy --explain
  tilewise info A.mtx.gz --spy A.png"
)]
enum Command {
    /// Multiply the matrices of two files
    Matmul(matmul::Args),
    /// Solve with a sparse triangular matrix
    Solve(solve::Args),
    /// Make the incomplete LU or Cholesky factors of a sparse matrix
    Factor(factor::Args),
    /// Time the product of two files, or a tour of generated products
    Bench(bench::Args),
    /// Find and remember the fastest kernels for this machine
    Tune(tune::Args),
    /// Rewrite a matrix in another file format, sparse format or type
    Convert(convert::Args),
    /// Describe the matrix of a file, and draw its pattern
    Info(info::Args),
    /// List the devices and what they support
    Devices(devices::Args),
    /// List the operators and which keys have a kernel for each
    Ops,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Matmul(args) => matmul::run(&args),
        Command::Solve(args) => solve::run(&args),
        Command::Factor(args) => factor::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Tune(args) => tune::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Info(args) => info::run(&args),
        Command::Devices(args) => devices::run(&args),
        Command::Ops => ops::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
