//! `cargo xtask soak`: mixed products from eight threads, for minutes on end.

use anyhow::Result;

use crate::{gpu, shell, test};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long each device is soaked
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// Soak only this device
    #[arg(long, value_parser = ["cpu", "lavapipe"])]
    only: Option<String>,
    #[command(flatten)]
    lavapipe: gpu::Lavapipe,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let is_wanted = |device| args.only.as_deref().is_none_or(|only| only == device);
    // Selects as `cargo xtask test` does, so that the same build serves.
    let soak = |test| {
        let mut cargo = shell::cargo(
            "test --workspace --exclude tilewise-python --locked --all-features --test front -- --nocapture --exact",
        );
        cargo
            .arg(test)
            .env("TILEWISE_SOAK_SECONDS", args.seconds.to_string());
        cargo
    };
    if is_wanted("cpu") {
        test::watch(soak("soak::on_the_cpu"), true)?;
    }
    if is_wanted("lavapipe") {
        let mut cargo = soak("soak::on_vulkan");
        args.lavapipe.select(&mut cargo)?;
        cargo.env("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true");
        test::watch(cargo, true)?;
    }
    Ok(())
}
