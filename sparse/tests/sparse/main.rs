//! The formats, operations and products, against a dense model.

mod cases;
mod dense_products;
mod formats;
mod model;
mod operations;
mod plans;
mod spgemm;
