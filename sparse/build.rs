//! Names the Cortex-M instruction sets that have kernels of their own, which stable Rust does not.

use std::env;

fn main() {
    let variable = |name| env::var(name).unwrap_or_default();
    // On Armv8-M the DSP instructions are an option, which `-C target-feature=+dsp` names.
    let asks_for_dsp = variable("CARGO_ENCODED_RUSTFLAGS").contains("+dsp");
    match variable("TARGET").split('-').next() {
        Some("thumbv6m" | "thumbv8m.base") => println!("cargo::rustc-cfg=arm_thumb1"),
        Some("thumbv7em") => println!("cargo::rustc-cfg=arm_dsp"),
        Some("thumbv8m.main") if asks_for_dsp => println!("cargo::rustc-cfg=arm_dsp"),
        _ => {}
    }
    println!("cargo::rustc-check-cfg=cfg(arm_dsp, arm_thumb1)");
    println!("cargo::rerun-if-changed=build.rs");
}
