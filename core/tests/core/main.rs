//! The core's laws, each checked against its plain definition.

mod elements;
mod executors;
mod layouts;
mod memory;
mod requantization;
mod simd;
mod views;
