//! Users' own data: file formats, other crates' matrices, and the examples.

mod archives;
mod binary;
mod collections;
mod delimited;
mod examples;
mod gguf;
mod interop;
mod matrix_market;
mod output;
mod peers;
mod support;
