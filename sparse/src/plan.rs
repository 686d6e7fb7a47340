//! What all plans share: their options, their record of a choice, and how they take new values.

use alloc::borrow::Cow;
use core::fmt;

use tilewise_core::simd::Isa;
use tilewise_core::{AlignedVec, Element, Executor, MatrixView, MatrixViewMut};

use crate::memory::owned;
use crate::split::{bands, with_rows};
use crate::{CsrCow, CsrView, Result, SparseError, SparseIndex};

/// How a [`KernelDispatcher`](crate::KernelDispatcher) plans.
#[derive(Clone, Copy, Debug)]
pub struct SparseOptions<'a> {
    kernel: Option<&'a str>,
    pub(crate) expected_runs: u64,
    pub(crate) memory_limit: u64,
    pub(crate) isa: Isa,
}

impl Default for SparseOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> SparseOptions<'a> {
    /// An automatic choice, for a plan that will run many times on this CPU's best instructions.
    pub fn new() -> Self {
        Self {
            kernel: None,
            expected_runs: u64::MAX,
            memory_limit: u64::MAX,
            isa: Isa::detect(),
        }
    }

    /// Forces a kernel. [`KernelDispatcher`](crate::KernelDispatcher)'s constants list the names.
    #[must_use]
    pub fn with_kernel(self, name: &'a str) -> Self {
        Self {
            kernel: Some(name),
            ..self
        }
    }

    /// Says how often the plan will run. A matrix is laid out anew only if that many runs repay it.
    #[must_use]
    pub fn with_expected_runs(self, expected_runs: u64) -> Self {
        Self {
            expected_runs,
            ..self
        }
    }

    /// Refuses a sparse result whose entries take more bytes than this, before allocating it.
    #[must_use]
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            memory_limit: bytes,
            ..self
        }
    }

    /// Forces an instruction set.
    #[must_use]
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }
}

/// The kernels of one product.
pub(crate) trait Kernels: Copy + 'static {
    const PRODUCT: &'static str;
    const ALL: &'static [Self];
    const NAMES: &'static [&'static str];

    fn name(self) -> &'static str;
}

/// Declares an enum of [`Kernels`] with their public names.
macro_rules! kernels {
    ($kernels:ident of $product:literal { $($variant:ident = $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $kernels {
            $($variant,)*
        }

        impl crate::plan::Kernels for $kernels {
            const PRODUCT: &'static str = $product;
            const ALL: &'static [Self] = &[$(Self::$variant),*];
            const NAMES: &'static [&'static str] = &[$($name),*];

            fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}
pub(crate) use kernels;

/// A kernel, and why it was chosen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice<K> {
    pub kernel: K,
    pub reason: &'static str,
}

impl<K: Kernels> Choice<K> {
    /// The kernel that the options force, or else the one that `automatic` gives.
    pub(crate) fn new(
        options: &SparseOptions<'_>,
        automatic: impl FnOnce() -> (K, &'static str),
    ) -> Result<Self> {
        let (kernel, reason) = match options.kernel {
            None => automatic(),
            Some(name) => {
                let unknown = SparseError::UnknownKernel {
                    product: K::PRODUCT,
                    known: K::NAMES,
                };
                let kernel = K::ALL.iter().find(|kernel| kernel.name() == name);
                (*kernel.ok_or(unknown)?, "it was asked for by name")
            }
        };
        Ok(Self { kernel, reason })
    }

    /// Refuses working storage out of all proportion to operands that have `size` entries and rows.
    pub(crate) fn check_storage<T>(&self, elements: u64, size: u64) -> Result<()> {
        const ALWAYS_ALLOWED: u64 = 1 << 24;
        const MAX_BLOW_UP: u64 = 32;

        if elements > size.saturating_mul(MAX_BLOW_UP).max(ALWAYS_ALLOWED) {
            let bytes = elements.saturating_mul(size_of::<T>() as u64);
            return Err(SparseError::UnfitKernel {
                kernel: self.kernel.name(),
                bytes,
            });
        }
        Ok(())
    }
}

impl<K: Kernels> fmt::Display for Choice<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} by the {} kernel: {}",
            K::PRODUCT,
            self.kernel.name(),
            self.reason
        )
    }
}

/// The number of positions in a matrix.
pub(crate) fn area((rows, cols): (usize, usize)) -> u64 {
    (rows as u64).saturating_mul(cols as u64)
}

impl<T: Element, I: SparseIndex> CsrCow<'_, T, I> {
    /// Fails unless `other` has the same shape and pattern.
    pub(crate) fn check_pattern(&self, other: CsrView<'_, T, I>) -> Result<()> {
        crate::error::check_operand("the new matrix", other.shape(), self.shape())?;
        if self.offsets() == other.offsets() && self.indices() == other.indices() {
            return Ok(());
        }
        let differs = |&row: &usize| self.view().lane(row).0 != other.lane(row).0;
        let row = (0..self.shape().0).find(differs).unwrap_or_default();
        Err(SparseError::PatternChanged { row })
    }

    /// Takes the values of a matrix that has passed [`check_pattern`](Self::check_pattern).
    pub(crate) fn adopt_values(&mut self, other: CsrCow<'_, T, I>) -> Result<()> {
        match (self.value_storage(), other.into_parts().2) {
            (Cow::Owned(old), Cow::Borrowed(new)) => old.copy_from_slice(new),
            (old, new) => *old = Cow::Owned(owned(new)?),
        }
        Ok(())
    }
}

/// Copies `source` into `buffer`, which grows if it must, as a row-major matrix.
pub(crate) fn pack<'a, T: Element>(
    source: MatrixView<'_, T>,
    buffer: &'a mut AlignedVec<T>,
    executor: &dyn Executor,
) -> Result<MatrixView<'a, T>> {
    /// Strided rows are copied this many at a time, so that each cache line is read once.
    const TILE: usize = 16;

    let [rows, columns] = source.size();
    if buffer.len() < rows * columns {
        *buffer = AlignedVec::zeroed(rows * columns)?;
    }
    let packed = &mut buffer[..rows * columns];
    let bands = bands(rows, executor, |row| (row * columns / 4) as u64);
    let parts = with_rows(
        bands,
        MatrixViewMut::row_major(&mut *packed, rows, columns)?,
    );
    executor.for_each(parts, |(rows, band)| {
        for (top, mut tile) in rows.step_by(TILE).zip(band.row_chunks(TILE)) {
            let source = source.block(top..top + tile.rows(), 0..columns);
            if source.has_contiguous_rows() {
                for row in 0..tile.rows() {
                    tile.row_mut(row)
                        .unwrap_or_default()
                        .copy_from_slice(source.row(row).unwrap_or_default());
                }
                continue;
            }
            for column in 0..columns {
                for row in 0..source.rows() {
                    if let (Some(to), Some(from)) =
                        (tile.get_mut(row, column), source.get(row, column))
                    {
                        *to = from;
                    }
                }
            }
        }
    });
    Ok(MatrixView::row_major(&*packed, rows, columns)?)
}
