//! `cargo xtask gpu`, `lavapipe` and `swiftshader`: the Vulkan backend's tests, beyond the one run
//! of them that `cargo xtask test` makes.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, Run};
use crate::{bench, test};

const LIMITS: &str = "TILEWISE_TEST_LIMITS";

/// A few tests that between them launch every shader but those for matrix cores, which lavapipe
/// has only with subgroups of 8.
const EVERY_SHADER: [&str; 16] = [
    "cases::tiles_assume_no_subgroup_size",
    "drivers::rows_may_want_more_lanes",
    "graphs::every_semiring",
    "graphs::solves_take",
    "operators::reductions_take_views",
    "sparse::skewed_and_wide_matrices",
    "sparse::plans_take_views",
    "sparse::teams_share_a_long_row",
    "sparse_plans::popular_columns",
    "sparse_operators::matrices_are_added",
    "sparse_operators::rows_and_columns",
    "vector::operations_take_views",
    "vector::views_of_any_rank",
    "weights::each_plain_kernel",
    "weights::rows_are_normalised",
    "weights::weights_are_copied",
];

/// The tests of sparse matrices, generated and real.
const SPARSE: [&str; 4] = [
    "sparse::",
    "sparse_operators::",
    "sparse_plans::",
    "matrices::",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Lavapipe {
    /// A prefix with Mesa 26's lavapipe and the validation layers, such as conda-forge's
    /// `mesa-lavapipe` and `vulkan-validation-layers`; without one, micromamba makes it
    #[arg(long, env = "TILEWISE_MESA")]
    prefix: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct SwiftShader {
    /// The driver's manifest, such as the one in Debian's `chromium-common`
    #[arg(default_value = "/usr/lib/chromium/vk_swiftshader_icd.json")]
    manifest: PathBuf,
}

impl Lavapipe {
    /// Makes `command` run on lavapipe, under the validation layers.
    pub(crate) fn select(&self, command: &mut Command) -> Result<()> {
        select_under(&self.prefix()?, command);
        Ok(())
    }

    fn prefix(&self) -> Result<PathBuf> {
        self.prefix.clone().map_or_else(install_mesa, Ok)
    }
}

fn select_under(prefix: &Path, command: &mut Command) {
    let (vulkan, driver) = (
        prefix.join("share/vulkan"),
        format!("icd.d/lvp_icd.{}.json", env::consts::ARCH),
    );
    command
        .env("VK_ICD_FILENAMES", vulkan.join(driver))
        .env("VK_LAYER_PATH", vulkan.join("explicit_layer.d"))
        .env("LD_LIBRARY_PATH", prefix.join("lib"))
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
}

/// Selects as `cargo xtask test` does, so that the same build serves.
fn tests() -> Command {
    shell::cargo("test --workspace --exclude tilewise-python --locked --all-features --test gpu")
}

/// Tests the first GPU, as it is and within Vulkan's minimum limits, and then times it.
pub(crate) fn run() -> Result<()> {
    test::watch(tests(), false)?;
    let mut lowered = tests();
    lowered.env(LIMITS, "minimum");
    test::watch(lowered, false)?;
    bench::gpu::run(&bench::gpu::Args::default())
}

/// Runs the shaders under validation at each subgroup size and within the minimum limits, and then
/// the sparse tests on the system's Mesa.
pub(crate) fn run_on_lavapipe(args: Lavapipe) -> Result<()> {
    let prefix = args.prefix()?;
    // This build of Mesa 26 crashes on any shader with 16 lanes, so those take the system's.
    for (lanes, prefix) in [(4, &*prefix), (8, &*prefix), (16, Path::new("/usr"))] {
        let mut cargo = tests();
        select_under(prefix, &mut cargo);
        cargo
            .arg("--")
            // lavapipe's subgroups have a lane for each 32 bits of its vectors.
            .env("LP_NATIVE_VECTOR_WIDTH", (32 * lanes).to_string())
            .env("TILEWISE_TEST_SUBGROUP", lanes.to_string());
        // These tests are small, so compiling their shaders is what takes the time.
        cargo.env("GALLIVM_PERF", "nopt").args(EVERY_SHADER);
        if lanes == 8 {
            // `cargo xtask test` has run this size as it is.
            cargo.env(LIMITS, "minimum");
        }
        eprintln!("Subgroups of {lanes}");
        test::watch(cargo, true)?;
    }

    // This is the driver that users without a GPU have, and its compiler is older.
    eprintln!("The system's Mesa");
    let mut cargo = tests();
    select_under(Path::new("/usr"), &mut cargo);
    cargo.env("GALLIVM_PERF", "nopt").arg("--").args(SPARSE);
    test::watch(cargo, true)
}

/// Runs the portable shaders through a compiler that is not Mesa's.
pub(crate) fn run_on_swiftshader(args: SwiftShader) -> Result<()> {
    let manifest = (args.manifest.canonicalize())
        .with_context(|| format!("cannot find {}", args.manifest.display()))?;
    let mut cargo = tests();
    cargo.env("VK_ICD_FILENAMES", manifest);
    cargo.arg("--").args(EVERY_SHADER);
    test::watch(cargo, true)
}

fn install_mesa() -> Result<PathBuf> {
    let prefix = shell::target().join("mesa");
    if !prefix.join("share/vulkan").exists() {
        shell::command("micromamba")
            .args([
                "create",
                "-qy",
                "-c",
                "conda-forge",
                "mesa-lavapipe=26",
                "vulkan-validation-layers",
                "-p",
            ])
            .arg(&prefix)
            .run()?;
    }
    Ok(prefix)
}
