//! `cargo xtask api`: each library's public API against its listing in `xtask/api`.
//!
//! A line that goes or changes may break users. The listing comes from rustdoc's JSON, so it leaves out
//! what is hidden from the documentation, and `public-api` must be as new as the compiler.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};

const LIBRARIES: [&str; 5] = [
    "tilewise-core",
    "tilewise-stage",
    "tilewise-sparse",
    "tilewise-vulkan",
    "tilewise",
];

/// Set while this program stands in for rustdoc.
const STAND_IN: &str = "TILEWISE_XTASK_IS_RUSTDOC";

/// The compiler adds to these from release to release. `Send` and `Sync` stay in the listing.
const OTHER_AUTO_TRAITS: [&str; 5] = [
    "::Freeze ",
    "::Unpin ",
    "::UnsafeUnpin ",
    "::UnwindSafe ",
    "::RefUnwindSafe ",
];

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Args {
    /// Rewrite the listings
    #[arg(long)]
    bless: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    // Selects as the lint of the documentation does, so that the same dependencies serve.
    shell::cargo("doc --workspace --locked --lib --all-features --no-deps")
        .env("RUSTDOC", env::current_exe()?)
        .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json")
        .env(STAND_IN, "1")
        .run()?;
    let mut changed = Vec::new();
    for library in LIBRARIES {
        let (path, found) = (
            shell::root().join(format!("xtask/api/{library}.txt")),
            listing(library)?,
        );
        if args.bless {
            fs::write(path, found)?;
            continue;
        }
        let listed =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        if !listed.lines().eq(found.lines()) {
            let [old, new] = [&listed, &found].map(|text| text.lines().collect::<BTreeSet<_>>());
            old.difference(&new).for_each(|line| println!("- {line}"));
            new.difference(&old).for_each(|line| println!("+ {line}"));
            changed.push(library);
        }
    }
    ensure!(
        changed.is_empty(),
        "the API of {} has changed; if that is meant, run `cargo xtask api --bless`",
        changed.join(", ")
    );
    Ok(())
}

fn listing(library: &str) -> Result<String> {
    let json = shell::target().join(format!("doc/{}.json", library.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .omit_auto_derived_impls(true)
        .build();
    let api = api.context("cannot read this rustdoc's JSON; update xtask's `public-api`")?;
    let is_noise = |line: &String| {
        line.starts_with("impl")
            && OTHER_AUTO_TRAITS
                .iter()
                .any(|name| line.contains(&format!("{name}for ")))
    };
    Ok(api
        .items()
        .map(|item| format!("{item}\n"))
        .filter(|line| !is_noise(line))
        .collect())
}

/// Runs rustdoc with its unstable options allowed, if cargo has called this program in its place.
/// Given to cargo itself, `RUSTC_BOOTSTRAP` would rebuild each dependency that looks for it.
pub(crate) fn stand_in_for_rustdoc() -> Option<Result<()>> {
    env::var_os(STAND_IN)?;
    let status = Command::new("rustdoc")
        .args(env::args_os().skip(1))
        .env("RUSTC_BOOTSTRAP", "1")
        .status();
    Some(status.context("cannot start rustdoc").and_then(|status| {
        ensure!(status.success(), "rustdoc failed");
        Ok(())
    }))
}
