//! The vectorised routines under a product, gathered in one table for each element type,
//! instruction set and extension.
//!
//! The tables are built here, so the routines are compiled once and not in every crate that
//! multiplies. A program links only the tables of the types it uses.
#![allow(unsafe_code)]

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod amx;
mod flush;
mod micro;
mod pack;
mod pack_words;
mod panels;
pub(crate) mod quantized;
mod table;
mod thin;
mod tile;
mod word;
mod write;

pub(crate) use flush::{LeastExponent, Scan};
pub(crate) use pack::{Conversion, Pack};
pub(crate) use pack_words::Unpack;
pub(crate) use panels::{PANEL_AHEAD, Panels};
pub(crate) use table::{Geometry, Kernels};
pub(crate) use thin::{DEPTH_UNIT as THIN_DEPTH_UNIT, FewRows, ThinProduct, Traversal};
pub(crate) use tile::{Ahead, MicroKernels, Run, TileProduct, largest_tile};
use tilewise_core::simd::{Kernel, Simd};
pub(crate) use word::stored_terms;
pub(crate) use write::{Finish, Output};

pub(crate) const CACHE_LINE: usize = 64;

/// Runs `kernel` as compiled for `S`, which the CPU must have.
#[inline(always)]
unsafe fn enter<S: Simd, K: Kernel>(kernel: K) -> K::Output {
    // SAFETY: the caller's promise.
    unsafe { S::assume() }.vectorize(kernel)
}
