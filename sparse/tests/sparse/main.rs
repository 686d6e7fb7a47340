//! The formats, operations and products, against a dense model.

mod cases;
mod dense_products;
mod formats;
mod hypersparse;
mod long_sums;
mod model;
mod operations;
mod patterns;
mod plans;
mod semirings;
mod spgemm;
mod threads;
mod top;
mod triangular;
