//! What the readers of all formats tell of a header.

use std::collections::HashMap;
use std::sync::Arc;

use tilewise_core::{DType, Shape, WeightFormat};
use tilewise_sparse::Format;

use super::entries::Entries;
use super::error::Result;

/// What a header says, and the way to read the rest.
pub(super) type Opened = (Summary, Body);
/// Reads the part of a file that follows its header, as any element type.
pub(super) type Body = Box<dyn FnOnce(DType) -> Result<Entries> + Send>;

/// What a file says about one array, apart from its values.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The element type that suits the array: its own if there is one, f16 for 8-bit floats, f32
    /// for quantised weights, and otherwise f64. Text gives f64 or c64.
    pub dtype: DType,
    /// The file's own word for the values, such as `uint16` or `pattern symmetric`.
    pub stored_type: String,
    /// The length of each axis.
    pub shape: Shape,
    /// The sparse format in the file; `None` if it stores every element. A sparse array with more
    /// or fewer than two axes reads as dense.
    pub format: Option<Format>,
    /// The format of a quantised matrix, which [`read_quantized`](super::Reader::read_quantized) keeps.
    pub weight_format: Option<WeightFormat>,
    /// Whether the file says that its values are whole numbers, whatever `dtype` is.
    pub is_integer: bool,
    /// The array's name in an archive.
    pub(super) name: Option<String>,
    pub(super) metadata: Arc<HashMap<String, String>>,
    /// The size of a BSR matrix's blocks.
    pub(super) block: Option<(usize, usize)>,
}

impl Summary {
    pub(super) fn new(dtype: DType, stored_type: &str, shape: Shape, is_integer: bool) -> Self {
        Self {
            dtype,
            stored_type: stored_type.to_owned(),
            shape,
            format: None,
            weight_format: None,
            is_integer,
            name: None,
            metadata: Arc::default(),
            block: None,
        }
    }
}
