//! Dense products and vector operations against plain references.

mod batches;
mod epilogues;
mod errors;
mod family;
mod long;
mod products;
mod quantized;
mod reuse;
mod support;
mod tflite;
mod threads;
mod vectors;
mod views;
