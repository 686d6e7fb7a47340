//! The base layer of tilewise: element types, tensors and views, tiling layouts, stage memory,
//! SIMD vectors and the thread executor. It needs no `std`, and no heap without the `alloc`
//! feature.
//!
//! ```
//! use tilewise_core::{ClampMode, TensorView};
//!
//! let data = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
//! let view = TensorView::new(&data, [2, 3]).with_clamp_mode(ClampMode::Edge).finish()?;
//!
//! // Slicing and permuting copy nothing.
//! let corner = view.permuted([1, 0])?.slice([1, 0], [2, 2])?;
//! assert!(corner.iter().eq([2.0, 5.0, 3.0, 6.0]));
//!
//! // A load past the edge follows the clamp mode.
//! assert_eq!(corner.load([7, 1])?, 6.0);
//! # Ok::<(), tilewise_core::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `alloc` (default) | The owned `Tensor`, and arenas on the heap |
//! | `std`, or `rayon` | Two [`Executor`]s: `ThreadPool`, which keeps its threads, and `ScopedThreads`, which starts them for each job |
#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "alloc")]
mod aligned;
mod element;
mod epilogue;
mod error;
mod executor;
#[cfg(feature = "alloc")]
mod heap;
mod operation;
mod product;
mod quantized;
pub mod simd;
mod stage;
#[cfg(feature = "alloc")]
mod tensor;
mod view;

#[cfg(feature = "alloc")]
#[doc(hidden)]
pub use aligned::AlignedVec;
#[doc(hidden)]
pub use element::ExactSum;
pub use element::{DType, Element, ParseDTypeError, Scalar, bf16, c32, c64, f16};
pub use epilogue::{
    Activation, BiasView, Channels, Epilogue, EpilogueBase, FixedScale, Requantization, Rounding,
};
pub use error::{Error, Result};
pub use executor::{Executor, Serial};
#[cfg(feature = "std")]
pub use executor::{ScopedThreads, ThreadPool};
#[cfg(feature = "alloc")]
#[doc(hidden)]
pub use heap::{zeroed_vec, zeroed_vec_on};
pub use operation::{Map, Normalization, Reduction};
pub use product::ProductShape;
#[cfg(feature = "alloc")]
pub use quantized::Quantized;
pub use quantized::{BitField, QuantizedView, WeightFormat};
pub use stage::{
    Arena, MatrixLayout, Mnk, Region, StageLayout, StageMemoryConfig, StageMemoryConfigBuilder,
    StageTile, StridedStageMemory, Swizzle, TileOrder, Tiling, TilingBuilder, TilingError,
    TilingLayout,
};
#[cfg(feature = "alloc")]
pub use tensor::Tensor;
pub use view::{
    Buffer, ClampMode, Layout, MatrixView, MatrixViewBase, MatrixViewMut, Offsets, Shape,
    TensorView, TensorViewBase, TensorViewBuilder, TensorViewMut, Tile,
};

mod sealed {
    /// Keeps a public trait from being implemented elsewhere, so that it can gain methods.
    pub trait Sealed {}
}
