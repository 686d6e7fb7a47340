//! The front door and the command line, as their users see them.

mod backend;
mod cases;
#[cfg(feature = "cli")]
mod cli;
mod devices;
#[cfg(feature = "cli")]
mod folder;
mod hypersparse;
mod integers;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod limits;
mod modes;
mod operators;
mod patterns;
mod plans;
mod products;
mod real_matrices;
mod semirings;
mod soak;
mod solves;
#[cfg(feature = "cli")]
mod stored;
mod support;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod terminal;
mod tuning;
#[cfg(feature = "vulkan")]
mod types;
mod verify;
mod views;
#[cfg(feature = "vulkan")]
mod vulkan;
mod weights;
