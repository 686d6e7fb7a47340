//! File formats: through the library, and against the programs that define them.

mod binary;
mod collections;
mod matrix_market;
mod output;
mod peers;
mod support;
