//! Users' own data: file formats, other crates' matrices, and the examples.

mod binary;
mod collections;
mod examples;
mod interop;
mod matrix_market;
mod output;
mod peers;
mod support;
