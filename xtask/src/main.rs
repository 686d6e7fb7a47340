//! The workspace's commands, run as `cargo xtask <command>`. Each lives in a module of its name.

mod aarch64;
mod api;
mod bench;
mod cross;
mod embedded;
mod fuzz;
mod gpu;
mod lint;
mod memcheck;
mod package;
mod python;
mod shell;
mod soak;
mod systems;
mod test;
mod wasm;
mod wheel;

use clap::Parser;

/// Tests, lints and measures tilewise.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit, property, doc and snapshot tests, and list those that were skipped
    Test(test::Args),
    /// Check formatting, clippy, the documentation, the public API, each feature set and the Python scripts
    Lint,
    /// Build the Python package, install it in a clean environment, and test it
    Wheel(wheel::Args),
    /// Build for Cortex-M, run the firmware under QEMU, and print its sizes and instruction counts
    Embedded(cross::Toolchain),
    /// Run the CPU kernels' tests for 64-bit Arm under qemu-user
    Aarch64(aarch64::Args),
    /// Run the CPU kernels on WebAssembly with SIMD, under Node.js
    Wasm(cross::Toolchain),
    /// Check the workspace with clippy for Windows and for Apple Silicon
    Systems(cross::Toolchain),
    /// Test the Vulkan backend on the first GPU, and time it against cuBLAS and cuSPARSE
    Gpu,
    /// Test the Vulkan backend on lavapipe, at each subgroup size and within the minimum limits
    Lavapipe(gpu::Lavapipe),
    /// Run each shader that needs no optional feature on SwiftShader
    Swiftshader(gpu::SwiftShader),
    /// Run the CPU kernels' tests under valgrind
    Memcheck(memcheck::Args),
    /// Run mixed products from eight threads, on the CPU and on lavapipe, watching the memory
    Soak(soak::Args),
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Compare each library's public API with its listing in api/
    Api(api::Args),
    /// Package the crates, and try the command that installs from them and from git
    Package(package::Args),
    /// Time tilewise against its peers
    Bench(bench::Args),
    /// Install NumPy, SciPy and safetensors under target/, and print the interpreter's path
    Python,
}

fn main() -> anyhow::Result<()> {
    if let Some(outcome) = api::stand_in_for_rustdoc() {
        return outcome;
    }
    match Task::parse() {
        Task::Test(args) => test::run(&args),
        Task::Wheel(args) => wheel::run(&args),
        Task::Lint => lint::run(),
        Task::Embedded(toolchain) => embedded::run(&toolchain),
        Task::Aarch64(args) => aarch64::run(&args),
        Task::Wasm(toolchain) => wasm::run(&toolchain),
        Task::Systems(toolchain) => systems::run(&toolchain),
        Task::Gpu => gpu::run(),
        Task::Lavapipe(args) => gpu::run_on_lavapipe(args),
        Task::Swiftshader(args) => gpu::run_on_swiftshader(args),
        Task::Memcheck(args) => memcheck::run(&args),
        Task::Soak(args) => soak::run(args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Api(args) => api::run(&args),
        Task::Package(args) => package::run(&args),
        Task::Bench(args) => bench::run(args),
        Task::Python => python::run(),
    }
}
