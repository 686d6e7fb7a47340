//! The front door and the command line, as their users see them.

mod backend;
#[cfg(feature = "cli")]
mod cli;
mod modes;
mod operators;
mod products;
mod real_matrices;
mod support;
mod tuning;
