//! Dense products and vector operations against plain references.

mod batches;
mod epilogues;
mod errors;
mod family;
mod products;
mod quantized;
mod reuse;
mod support;
mod threads;
mod vectors;
