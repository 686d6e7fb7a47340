//! The auto-tuner: on made-up kernels, on recorded timings, and on the dense product.
#![cfg(feature = "alloc")]

mod dense;
mod model;
mod replay;
mod search;
