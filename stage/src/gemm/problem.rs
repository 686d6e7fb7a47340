//! What a product's size and layouts say about the method that suits it.

use tilewise_core::{Element, Mnk};

use crate::error::Result;
use crate::level::batch::Batch;
use crate::level::{Side, Source};
use crate::{GemmError, Method};

/// Up to this many rows or columns, a product's speed is limited by reading its larger operand.
pub(super) const THIN: usize = 32;

/// Up to this many rows of A, prefetching the next block of B takes most of the time that
/// multiplying the current block does.
pub(super) const FEW_ROWS: usize = 384;

/// From this depth on, transposing the output costs little compared with computing its sums.
pub(super) const DEEP: usize = 64;

/// Up to this many rows of A, packing B does not pay, even if B is already in a cache.
pub(super) const STREAMED_ROWS: usize = 8;

/// Up to this many rows of A, converting packed panels in registers for each row is faster than
/// converting them once into a stage. Measured on AVX-512 (Zen 5).
const SINGLE_ROWS: usize = 4;

/// A B of up to this many elements stays in the nearest caches without being packed.
pub(super) const CACHED: usize = 128 * 128;

/// An operand of this many elements fits no second-level cache.
const LARGE: usize = 1 << 20;

/// How a matrix lies in memory. Operands count as depth × width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Access {
    pub(super) contiguous_rows: bool,
    pub(super) contiguous_columns: bool,
    /// Whether its elements are of the type that is summed, and need no conversion.
    pub(super) ready: bool,
    /// Whether it lies in panels.
    pub(super) packed: bool,
}

impl Access {
    #[inline]
    fn of<T: Element>(side: &Side<'_, T>) -> Self {
        let [contiguous_rows, contiguous_columns] = match side.source {
            Source::Matrix(matrix) => [
                matrix.has_contiguous_rows(),
                matrix.transposed().has_contiguous_rows(),
            ],
            Source::Panels(_) => [true, false],
        };
        Self {
            contiguous_rows,
            contiguous_columns,
            ready: side.is_ready(),
            packed: matches!(side.source, Source::Panels(_)),
        }
    }

    fn transposed(self) -> Self {
        let Self {
            contiguous_rows: columns,
            contiguous_columns: rows,
            ..
        } = self;
        Self {
            contiguous_rows: rows,
            contiguous_columns: columns,
            ..self
        }
    }

    /// Whether the micro-kernel can move whole vectors along its rows.
    pub(super) fn has_ready_rows(self) -> bool {
        self.ready && self.contiguous_rows
    }
}

/// All that a schedule depends on, apart from the machine and the caller's options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Problem {
    pub(super) size: Mnk,
    pub(super) batch: usize,
    pub(super) a: Access,
    pub(super) b: Access,
    pub(super) c: Access,
}

/// Whether a product is better off with neither packing nor blocking.
#[inline(always)]
pub(super) fn is_small(Mnk { m, n, k }: Mnk) -> bool {
    (2..=96).contains(&m) && (2..=96).contains(&n) && k <= 96
}

impl Problem {
    #[inline]
    pub(super) fn of<T: Element>(batch: &Batch<'_, T>) -> Self {
        let product = batch.first();
        let [contiguous_rows, contiguous_columns] = product.c.contiguous_axes();
        Self {
            size: batch.size(),
            batch: batch.count(),
            a: Access::of(&product.a),
            b: Access::of(&product.b),
            c: Access {
                contiguous_rows,
                contiguous_columns,
                ready: product.c.holds_sums(),
                packed: false,
            },
        }
    }

    /// A product of row-major matrices.
    #[cfg(feature = "alloc")]
    pub(super) fn row_major<T: Element, O: Element>(size: Mnk) -> Self {
        let access = |[rows, columns]: [usize; 2], ready| Access {
            contiguous_rows: true,
            contiguous_columns: rows <= 1 || columns == 1,
            ready,
            packed: false,
        };
        let (Mnk { m, n, k }, ready) = (size, T::DTYPE == T::Acc::DTYPE);
        Self {
            size,
            batch: 1,
            a: access([m, k], ready).transposed(),
            b: access([k, n], ready),
            c: access([m, n], O::DTYPE == T::Acc::DTYPE),
        }
    }

    /// Whether this is the same problem as `other`, except that it may have fewer rows or matrices.
    #[cfg(feature = "alloc")]
    pub(super) fn is_within(&self, other: &Self) -> bool {
        // One row is contiguous both ways, whatever the layout that it was taken from.
        let are_rows_alike = self.size.m <= 1 || (self.a, self.c) == (other.a, other.c);
        self.size.m <= other.size.m
            && self.batch <= other.batch
            && self.b == other.b
            && are_rows_alike
    }

    /// Whether the micro-kernel can read A without a copy. It cannot read a pre-packed A, whose
    /// panels have the layout that suits B.
    pub(super) fn reads_a_in_place(&self) -> bool {
        self.a.ready && !self.a.packed
    }

    pub(super) fn transposed(self) -> Self {
        let Mnk { m, n, k } = self.size;
        Self {
            size: Mnk::new(n, m, k),
            a: self.b,
            b: self.a,
            c: self.c.transposed(),
            ..self
        }
    }

    /// The method, and whether it runs on the transposed product.
    pub(super) fn method(&self, wanted: Option<Method>, blocked: bool) -> Result<(Method, bool)> {
        let preferred = self.prefers_transposed();
        let view = |transposed| if transposed { self.transposed() } else { *self };
        let Some(method) = wanted else {
            return Ok((view(preferred).best_method(blocked), preferred));
        };
        match view(preferred).lacks(method) {
            None => Ok((method, preferred)),
            Some(_) if view(!preferred).lacks(method).is_none() => Ok((method, !preferred)),
            Some(needs) => Err(GemmError::Unsuitable { method, needs }),
        }
    }

    fn prefers_transposed(&self) -> bool {
        let Mnk { m, n, k } = self.size;
        let is_c_by_columns = self.c.contiguous_columns && !self.c.contiguous_rows;
        if self.b.packed {
            m > THIN && is_c_by_columns
        } else if m == 1 || n == 1 {
            m != 1
        } else if m.min(n) <= THIN && m.max(n) > 4 * THIN && k >= DEEP {
            // The large operand should be read in memory order. It becomes B if it is contiguous
            // across its width, and A if it is contiguous along its depth.
            if n > m {
                !self.b.contiguous_rows
            } else {
                self.a.contiguous_rows
            }
        } else {
            is_c_by_columns
        }
    }

    fn best_method(&self, blocked: bool) -> Method {
        let Mnk { m, n, k } = self.size;
        let allows = |method| self.lacks(method).is_none();
        let cached = m <= 256 && n.saturating_mul(k) <= CACHED && self.a.contiguous_columns;
        // Packing A pays if the copy is read often enough, or if A is column-major and packing
        // makes its rows contiguous.
        let copies_a = if self.a.contiguous_columns {
            m > FEW_ROWS && n >= 768
        } else {
            n > THIN
        };
        // Packing B pays from fewer rows of A if B is small enough to be in a cache.
        let few_rows = if n.saturating_mul(k) < LARGE {
            STREAMED_ROWS
        } else {
            THIN
        };
        if !blocked && allows(Method::MatrixVector) {
            Method::MatrixVector
        } else if !blocked && (cached || is_small(self.size)) && allows(Method::Direct) {
            Method::Direct
        } else if m <= few_rows && n > m && !self.b.packed && allows(Method::Streamed) {
            Method::Streamed
        } else if self.reads_a_in_place() && !copies_a {
            Method::HalfPacked
        } else {
            Method::Packed
        }
    }

    /// What `method` needs and this problem does not offer.
    fn lacks(&self, method: Method) -> Option<&'static str> {
        let Self { b, c, size, .. } = *self;
        let (suits, needs) = match method {
            Method::Direct => (
                self.reads_a_in_place() && b.has_ready_rows() && c.has_ready_rows() && !b.packed,
                "unpacked operands that need no conversion, and contiguous rows in B and C",
            ),
            Method::MatrixVector => (
                (size.m == 1 && (b.contiguous_rows || b.contiguous_columns))
                    || (size.m <= SINGLE_ROWS && b.packed && !b.ready),
                "a vector and a matrix that has a contiguous axis",
            ),
            Method::Streamed => (
                b.has_ready_rows(),
                "a B that needs no conversion and has contiguous rows",
            ),
            Method::HalfPacked => (
                self.reads_a_in_place(),
                "an unpacked A that needs no conversion",
            ),
            Method::Packed => return None,
        };
        (!suits).then_some(needs)
    }
}
