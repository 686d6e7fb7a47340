//! Tensors, views, tiling layouts, stage memory and SIMD vectors.
#![no_std]
