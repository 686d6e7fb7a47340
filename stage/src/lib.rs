//! Stage families and the dense CPU product.
#![no_std]
