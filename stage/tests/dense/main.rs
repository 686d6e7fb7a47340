//! Dense products and vector operations against plain references.

mod batches;
mod epilogues;
mod errors;
mod extensions;
mod family;
mod long;
mod products;
mod quantized;
mod random_weights;
mod reuse;
mod support;
mod tflite;
mod thin;
mod threads;
mod vectors;
mod views;
mod weights;
