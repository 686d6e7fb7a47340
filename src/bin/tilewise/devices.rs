//! `tilewise devices`.

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::console::{self, names};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The first column is what --device takes.

Examples:
  tilewise devices
  tilewise devices --json")]
pub(crate) struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let devices = tilewise::devices().into_iter();
    if args.json {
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
