//! Buffers, tensors and views in a device's memory.

mod buffer;
mod copy;
mod operand;
mod owned;
mod raw;
mod transfer;
mod view;
mod walk;
mod weights;

pub use buffer::DeviceBuffer;
pub(crate) use operand::part_type;
pub(crate) use operand::{Operand, RawView, check_stride};
pub use owned::DeviceTensor;
pub(crate) use owned::padded_layout;
pub(crate) use raw::RawTensor;
pub use view::{TensorViewExpand, TensorViewExpandBase, TensorViewExpandMut};
pub(crate) use walk::{Axis, Walk};
pub(crate) use weights::Weights;
