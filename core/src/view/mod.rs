//! Borrowed tensors: a [`Layout`] maps coordinates to offsets, and a view pairs one with a buffer.

mod buffer;
mod builder;
mod clamp;
mod copy;
mod display;
mod layout;
mod matrix;
mod offsets;
mod overlap;
mod shape;
mod tensor_view;
mod transform;

pub use buffer::Buffer;
pub use builder::TensorViewBuilder;
pub use clamp::{ClampMode, Tile};
pub use layout::Layout;
pub use matrix::{MatrixView, MatrixViewBase, MatrixViewMut};
pub use offsets::Offsets;
pub use shape::Shape;
pub use tensor_view::{TensorView, TensorViewBase, TensorViewMut};
