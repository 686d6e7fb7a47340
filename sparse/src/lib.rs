//! Sparse formats, their CPU products and the dispatchers.
#![no_std]
