//! Launches of `entries.comp`.

use tilewise_core::DType;

use super::INVOCATIONS;
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::{DeviceBuffer, Result};

/// Numbered as in the shader, which says what the arguments mean to each.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    FindRows,
    Gather,
    Narrow,
    Diagonal,
    Sample,
    Scale,
    Spread,
}

pub(super) struct Entries {
    pub(super) count: usize,
    pub(super) dtype: DType,
    pub(super) target: Address,
    pub(super) source: Address,
    pub(super) words: [Address; 2],
    pub(super) factors: [f64; 2],
    pub(super) size: isize,
    pub(super) rows: usize,
}

impl Entries {
    pub(super) fn new(count: usize, dtype: DType) -> Self {
        let null = Address(0);
        Self {
            count,
            dtype,
            target: null,
            source: null,
            words: [null; 2],
            factors: [1.0, 0.0],
            size: 0,
            rows: 0,
        }
    }

    pub(super) fn launch(&self, work: &mut Work<'_>, operation: Operation) -> Result<()> {
        let kernel = shader::SPARSE_ENTRIES
            .kernel(INVOCATIONS)
            .summing(self.dtype)
            .with([operation as usize, shader::type_code(self.dtype)?]);
        let arguments = Arguments::new()
            .counts([self.count])
            .addresses([self.target, self.source, self.words[0], self.words[1]])
            .reals(self.dtype, self.factors)
            .strides([self.size])
            .counts([self.rows]);
        work.launch(&kernel, self.count.div_ceil(INVOCATIONS), arguments)
    }
}

/// Fills `target` with the elements of `source`, `stride` apart, that `places` lists. They
/// are widened from `dtype` to the type of its sums.
pub(super) fn gather(
    work: &mut Work<'_>,
    dtype: DType,
    [target, source]: [Address; 2],
    stride: isize,
    places: &DeviceBuffer<u32>,
) -> Result<()> {
    let entries = Entries {
        target,
        source,
        words: [work.address(places.block())?; 2],
        size: stride,
        ..Entries::new(places.len(), dtype)
    };
    entries.launch(work, Operation::Gather)
}
