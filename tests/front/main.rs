//! The front door and the command line, as their users see them.

mod backend;
mod cases;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod folder;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod limits;
mod modes;
mod operators;
mod products;
mod real_matrices;
mod soak;
mod support;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod terminal;
mod tuning;
#[cfg(feature = "vulkan")]
mod vulkan;
