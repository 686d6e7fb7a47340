//! Every kernel against a plain reference on the CPU, on the first Vulkan device.
//!
//! With `TILEWISE_TEST_LIMITS=minimum` the device is held to the least that Vulkan guarantees.
//! `TILEWISE_TEST_SUBGROUP` is the size that its subgroups must have.

mod adoption;
mod cases;
mod complex;
#[cfg(feature = "glsl")]
mod custom;
mod dense;
mod drivers;
mod graphs;
mod heavy;
mod integers;
mod large;
mod long_sums;
mod matrices;
mod operators;
mod precision;
#[path = "../../../stage/tests/dense/random_weights.rs"]
mod random_weights;
mod residues;
mod runtime;
mod sparse;
mod sparse_checks;
mod sparse_operators;
mod sparse_plans;
mod support;
mod vector;
mod weights;
