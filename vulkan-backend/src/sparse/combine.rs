//! Sums and element-wise products of two sparse matrices.

use std::sync::Arc;

use tilewise_core::{DType, Map, Scalar};

use super::matrix::{OwnedCsr, RawCsr};
use super::pattern::Pattern;
use super::scan::{read_words, scan};
use super::{DeviceCsr, INVOCATIONS};
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::vector::Function;
use crate::{DeviceBuffer, Error, Result};

/// How two matrices `a` and `b` become one.
#[derive(Clone, Copy)]
pub(crate) enum Combination {
    /// `alpha · a + beta · b`, on the union of the patterns.
    Sum([f64; 2]),
    /// The element-wise product, on their intersection.
    Product,
}

/// Numbered as in `combine.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Mark,
    Offsets,
    PlaceA,
    PlaceB,
}

impl<T: Scalar> DeviceCsr<T> {
    /// `alpha · self + beta · other`, on the union of the patterns. Entries that cancel stay, as
    /// stored zeros.
    ///
    /// If the two share their pattern, the result shares it too and the call does not wait. Otherwise
    /// it waits for the result's size.
    ///
    /// # Errors
    /// If the shapes or the devices differ, or there is no room.
    pub fn add_scaled(&self, alpha: T, other: &Self, beta: T) -> Result<Self> {
        let sum = Combination::Sum([alpha.to_f64(), beta.to_f64()]);
        Self::sharing(self.raw().combine(sum, other.raw())?.raw())
    }

    /// The element-wise product, on the intersection of the patterns. It waits as
    /// [`add_scaled`](Self::add_scaled) does.
    ///
    /// # Errors
    /// If the shapes or the devices differ, or there is no room.
    pub fn mul(&self, other: &Self) -> Result<Self> {
        Self::sharing(self.raw().combine(Combination::Product, other.raw())?.raw())
    }
}

impl RawCsr<'_> {
    /// Combines two matrices of one element type.
    pub(crate) fn combine(self, combination: Combination, other: RawCsr<'_>) -> Result<OwnedCsr> {
        self.require_real()?;
        Error::check_shape(self.pattern.dense_shape(), other.pattern.dense_shape())?;
        if !Arc::ptr_eq(self.pattern, other.pattern) {
            return merge(self, combination, other);
        }
        let function = match combination {
            Combination::Sum(factors) => Function::Linear(factors.map(Into::into)),
            Combination::Product => Function::Map(Map::Mul),
        };
        let result = OwnedCsr::allocate(self.pattern, self.values.dtype)?;
        let (device, inputs) = (self.pattern.device(), [self.values, other.values]);
        device.map_raw(result.raw().values, function, &inputs)?;
        Ok(result)
    }
}

fn merge(a: RawCsr<'_>, combination: Combination, b: RawCsr<'_>) -> Result<OwnedCsr> {
    let (device, shape, dtype) = (a.pattern.device(), a.pattern.shape, a.values.dtype);
    (device.recordings()).forbid("combining matrices of two patterns")?;
    let words = |count| DeviceBuffer::<u32>::new(device, count);
    let (offsets, ranks) = (words(shape.0 + 1)?, words(b.pattern.nnz() + 1)?);

    let mut work = device.work();
    let counting = Merge {
        combination,
        dtype,
        matrices: [
            a.addresses(&mut work)?,
            b.addresses(&mut work)?,
            [work.address(offsets.block())?, Address(0), Address(0)],
        ],
        ranks: work.zero(ranks.block())?,
    };
    counting.walk(&mut work, Operation::Mark, b.pattern)?;
    scan(&mut work, counting.ranks, ranks.len())?;
    counting.launch(&mut work, Operation::Offsets, offsets.len(), Address(0))?;
    work.device().recordings().forbid("reading a result")?;
    let [nnz] = read_words(work, &offsets, shape.0, 1)?;
    Pattern::check_size(shape, nnz)?;
    let pattern = Pattern::new(shape, offsets, words(nnz)?.into()).into();
    let (c, mut work) = (OwnedCsr::allocate(&pattern, dtype)?, device.work());
    let [a_addresses, b_addresses, _] = counting.matrices;
    let placing = Merge {
        matrices: [a_addresses, b_addresses, c.raw().addresses(&mut work)?],
        ..counting
    };
    if matches!(combination, Combination::Sum(_)) {
        placing.walk(&mut work, Operation::PlaceA, a.pattern)?;
    }
    placing.walk(&mut work, Operation::PlaceB, b.pattern)?;
    work.queue().map(|()| c)
}

/// The arguments of `combine.comp`. Each of A, B and C is its offsets, indices and values.
struct Merge {
    combination: Combination,
    dtype: DType,
    matrices: [[Address; 3]; 3],
    ranks: Address,
}

impl Merge {
    /// Runs an invocation for each entry of `pattern`.
    fn walk(&self, work: &mut Work<'_>, operation: Operation, pattern: &Pattern) -> Result<()> {
        let [rows, _] = pattern.coordinates(work)?;
        self.launch(work, operation, pattern.nnz(), rows)
    }

    fn launch(
        &self,
        work: &mut Work<'_>,
        operation: Operation,
        count: usize,
        rows: Address,
    ) -> Result<()> {
        let (adds, factors) = match self.combination {
            Combination::Sum(factors) => (true, factors),
            Combination::Product => (false, [1.0; 2]),
        };
        let kernel = shader::SPARSE_COMBINE
            .kernel(INVOCATIONS)
            .summing(self.dtype)
            .with([operation as usize, adds.into()]);
        let arguments = Arguments::new()
            .counts([count])
            .addresses(self.matrices.into_iter().flatten())
            .addresses([rows, self.ranks])
            .reals(self.dtype, factors);
        work.launch(&kernel, count.div_ceil(INVOCATIONS), arguments)
    }
}
