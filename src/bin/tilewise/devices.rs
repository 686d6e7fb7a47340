//! `tilewise devices`.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use tilewise::{Context, DeviceInfo, KernelCheck};

use crate::console::{self, names};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The first column is what --device takes.

Examples:
  tilewise devices
  tilewise devices --json
  tilewise devices --check")]
pub(crate) struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Run each kernel on each device against known answers, and fail if one is wrong
    #[arg(long, conflicts_with = "json")]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let devices = tilewise::devices().into_iter();
    if args.check {
        return check_all(devices);
    } else if args.json {
        return console::print(Value::from_iter(devices.map(|info| {
            json!({
                "device": info.device.to_string(),
                "name": info.name,
                "kind": info.kind.to_string(),
                "memory": info.memory,
                "dtypes": names(info.dtypes),
                "precisions": names(info.precisions),
            })
        })));
    }
    let mut rows =
        vec![["device", "name", "kind", "memory", "types", "precisions"].map(String::from)];
    rows.extend(devices.map(|info| {
        [
            info.device.to_string(),
            info.name,
            info.kind.to_string(),
            HumanBytes(info.memory).to_string(),
            names(info.dtypes).join(" "),
            names(info.precisions).join(" "),
        ]
    }));
    console::table(&rows)
}

/// Goes on after a failure, so that one report shows all of them.
fn check_all(devices: impl Iterator<Item = DeviceInfo>) -> Result<()> {
    let mut failed = Vec::new();
    for info in devices {
        console::print(format_args!("{}: {}", info.device, info.name))?;
        let builder = Context::builder().with_device(info.device);
        let failures = match builder.forbid_fallback(true).build() {
            Ok(context) => check(&context)?,
            Err(error) => vec![error.to_string()],
        };
        for failure in &failures {
            console::print(format_args!("  FAILED {failure}"))?;
        }
        if !failures.is_empty() {
            failed.push(info.device);
        }
    }
    #[cfg(feature = "vulkan")]
    if let Err(error) = tilewise::vulkan::devices() {
        console::print(format_args!("vulkan: {error}"))?;
    }
    ensure!(
        failed.is_empty(),
        "the check failed on {}",
        names(failed).join(", ")
    );
    Ok(())
}

/// Prints a line for each operation, and returns what failed.
fn check(context: &Context) -> Result<Vec<String>> {
    #[cfg(feature = "vulkan")]
    if let Some(device) = context.vulkan() {
        console::print(format_args!("  {:16} {}", "driver", device.info().driver()))?;
    }
    let types = names(&context.device().dtypes).join(" ");
    console::print(format_args!("  {:16} {types}", "types"))?;

    let checks = context.check_kernels();
    for operation in distinct(checks.iter().map(|check| check.operation)) {
        let own = || checks.iter().filter(|check| check.operation == operation);
        let right = own().filter(|check| check.failure.is_none()).count();
        let kernels = distinct(own().map(|check| check.kernel)).join(" ");
        let count = own().count();
        console::print(format_args!(
            "  {operation:16} {right} of {count} right: {kernels}"
        ))?;
    }
    let describe = |check: KernelCheck| {
        let (operation, kernel, dtype) = (check.operation, check.kernel, check.dtype);
        Some(format!(
            "{operation}, {kernel}, {dtype}: {}",
            check.failure?
        ))
    };
    Ok(checks.into_iter().filter_map(describe).collect())
}

/// Each name once, in the order of first appearance.
fn distinct(names: impl Iterator<Item = &'static str>) -> Vec<&'static str> {
    let mut seen = HashSet::new();
    names.filter(|&name| seen.insert(name)).collect()
}
