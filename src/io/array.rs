//! Packed binary arrays: the data of `.npy`, `.npz` and `.safetensors` files.

use std::io::{self, Read};

use tilewise_core::{DType, Shape};

use super::entries::{Entries, Layout, volume};
use super::error::Result;
use super::number::Number;
use super::scalar::{Packed, Scalar};
use super::summary::Summary;
use crate::memory::Limit;

/// The elements read at a time, which fit in the second-level cache.
const CHUNK: usize = 8192;

/// What a header says about the bytes that follow it.
pub(super) struct Array {
    pub(super) scalar: &'static Scalar,
    pub(super) is_big_endian: bool,
    pub(super) layout: Layout,
    pub(super) shape: Shape,
}

impl Array {
    pub(super) fn summary(&self) -> Summary {
        let is_integer = matches!(self.scalar.zero(), Number::Integer(_));
        Summary::new(self.scalar.dtype, self.scalar.name, self.shape, is_integer)
    }

    /// Grows the result as data arrives, so that a header alone cannot claim memory.
    pub(super) fn read(&self, input: &mut dyn Read, dtype: DType, limit: Limit) -> Result<Entries> {
        let total = volume(&self.shape);
        limit.admit(&[(total, self.layout.entry_bytes(dtype))])?;
        let mut entries = Entries::new(dtype, self.layout);
        self.chunks(input, |chunk| entries.append(chunk, total as usize))?;
        Ok(entries)
    }

    /// Hands all the elements to `take`, some at a time and in the order of the file.
    pub(super) fn chunks(
        &self,
        input: &mut dyn Read,
        mut take: impl FnMut(Packed) -> Result<()>,
    ) -> Result<()> {
        let (total, scalar, mut buffer) = (volume(&self.shape), self.scalar, Vec::new());
        for done in (0..total).step_by(CHUNK) {
            buffer.resize((total - done).min(CHUNK as u64) as usize * scalar.size, 0);
            let bytes = &mut buffer[..];
            match input.read_exact(bytes) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!(
                    "the file is cut short: it has fewer than the {total} values that its header gives"
                ),
                outcome => outcome?,
            }
            if self.is_big_endian != cfg!(target_endian = "big") {
                scalar.swap_bytes(bytes);
            }
            take(Packed { scalar, bytes })?;
        }
        Ok(())
    }
}
