//! What a product's size and layouts say about the method that suits it.

use tilewise_core::{DType, Element, Mnk};

use super::Route;
use crate::error::Result;
use crate::kernel::stored_terms;
use crate::level::batch::Batch;
use crate::level::{BAND, Copies, Side, Source, long, matvec};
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

/// The fewest matrices in a batch that is worth computing side by side.
const MANY: usize = 16;

/// A B of up to this many elements stays in the nearest caches without being packed.
pub(super) const CACHED: usize = 128 * 128;

/// An operand of this many elements fits no second-level cache.
pub(super) const LARGE: usize = 1 << 20;

/// How a matrix lies in memory. Operands count as depth × width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Access {
    pub(super) contiguous_rows: bool,
    pub(super) contiguous_columns: bool,
    /// Whether its elements are of the type that is summed, and need no conversion.
    pub(super) ready: bool,
    /// Whether it has a zero point, or is conjugated.
    pub(super) converts: bool,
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
            converts: !side.conversion.is_none(),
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
    pub(super) dtype: DType,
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
            dtype: T::DTYPE,
            size: batch.size(),
            batch: batch.count(),
            a: Access::of(&product.a),
            b: Access::of(&product.b),
            c: Access {
                contiguous_rows,
                contiguous_columns,
                ready: product.c.holds_sums(),
                converts: false,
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
            converts: false,
            packed: false,
        };
        let (Mnk { m, n, k }, ready) = (size, T::DTYPE == T::Acc::DTYPE);
        Self {
            dtype: T::DTYPE,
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

    pub(super) fn transposed_if(self, transposed: bool) -> Self {
        let Mnk { m, n, k } = self.size;
        if !transposed {
            return self;
        }
        Self {
            size: Mnk::new(n, m, k),
            a: self.b,
            b: self.a,
            c: self.c.transposed(),
            ..self
        }
    }

    /// The method, and whether it runs on the transposed product. `blocked` says that the caller
    /// has given a tiling, and `has_tiles` whether the packed method would use AMX.
    pub(super) fn method(
        &self,
        wanted: Option<Method>,
        blocked: bool,
        has_tiles: &dyn Fn() -> bool,
    ) -> Result<(Method, bool)> {
        let view = |transposed| self.transposed_if(transposed);
        // A thin product's few rows are on its shorter side, whatever the layouts.
        let is_tall = self.size.n < self.size.m && !self.b.packed;
        let preferred = match wanted {
            None if !blocked && view(is_tall).is_thin(has_tiles) => {
                return Ok((Method::MatrixVector, is_tall));
            }
            Some(Method::MatrixVector) => is_tall,
            _ => self.prefers_transposed(),
        };
        let Some(method) = wanted else {
            return Ok((view(preferred).best_method(blocked), preferred));
        };
        match view(preferred).lacks(method) {
            None => Ok((method, preferred)),
            Some(_) if view(!preferred).lacks(method).is_none() => Ok((method, !preferred)),
            Some(needs) => Err(GemmError::Unsuitable { method, needs }),
        }
    }

    /// The route of a method that has no blocks. Any other replaces it once it has them.
    pub(super) fn route(&self, method: Method) -> Route {
        match method {
            Method::MatrixVector => Route::MatrixVector {
                by_columns: self.is_read_by_columns(),
            },
            Method::Direct if self.copies() != Copies([false; 3]) => Route::Copied(self.copies()),
            _ => Route::Direct {
                pass: long::chain(self.dtype),
            },
        }
    }

    /// Whether scalar arithmetic on many matrices side by side beats taking this route for each.
    /// Only the direct route starts in less time than a few hundred multiply-adds take.
    pub(super) fn is_tiny(&self, route: Route) -> bool {
        let Mnk { m, n, k } = self.size;
        let most = if matches!(route, Route::Direct { .. }) {
            27
        } else {
            256
        };
        let work = m.saturating_mul(n).saturating_mul(k.max(1));
        self.batch >= MANY && work <= most && !(self.a.packed || self.b.packed)
    }

    /// Whether the micro-kernel can use all three matrices where they lie, with A along its rows.
    pub(super) fn is_in_place(&self) -> bool {
        self.copies() == Copies([false; 3]) && self.a.contiguous_columns && !self.b.packed
    }

    fn is_read_by_columns(&self) -> bool {
        let Self { b, size, .. } = *self;
        b.contiguous_columns && (!b.contiguous_rows || size.n < size.k)
    }

    fn copies(&self) -> Copies {
        let Self { b, c, .. } = *self;
        Copies([
            !self.reads_a_in_place(),
            !b.has_ready_rows(),
            !c.has_ready_rows(),
        ])
    }

    /// Whether the matrix-vector method is the fastest.
    fn is_thin(&self, has_tiles: &dyn Fn() -> bool) -> bool {
        let (Mnk { m, n, k }, by_columns) = (self.size, self.is_read_by_columns());
        let is_possible = self.lacks(Method::MatrixVector).is_none();
        if !is_possible || m == 1 {
            return is_possible;
        }
        // Its kernels need long runs of B, and converting A must be a small part of the work.
        if k < DEEP || is_small(self.size) || (!by_columns && n < DEEP) {
            return false;
        }
        let elements = n.saturating_mul(k);
        // The limits were measured on Zen 3 and on Sapphire Rapids. Beyond them, the larger
        // micro-kernels of the blocked methods repay what those spend on packing.
        match (self.b.ready, self.b.packed) {
            (true, true) if elements >= LARGE => m <= 16,
            (true, _) if by_columns => m <= 8,
            (true, _) => m <= 4 && elements > CACHED,
            // AMX reads panels in place, so it takes over as soon as vectors fall behind memory.
            (false, true) => m * self.dtype.size() <= 6 || !has_tiles(),
            (false, false) => m <= 8 || !has_tiles(),
        }
    }

    fn prefers_transposed(&self) -> bool {
        let Mnk { m, n, k } = self.size;
        let is_c_by_columns = self.c.contiguous_columns && !self.c.contiguous_rows;
        if self.b.packed {
            // Stored words of several terms can only be a B.
            m > THIN && is_c_by_columns && stored_terms(self.dtype) == 1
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
        // A tall A reads B so often that B must fit the first-level cache, and the rows of C must
        // be short.
        let most = match (m, n) {
            (..=256, _) => CACHED,
            (_, ..=128) => CACHED / 4,
            _ => 0,
        };
        let cached = n.saturating_mul(k) <= most && self.a.contiguous_columns;
        // The micro-kernel reads rows of A as fast in place as from a copy, so A is packed only to
        // make its rows contiguous.
        let copies_a = !self.a.contiguous_columns && n > THIN;
        // Packing B pays from fewer rows of A if B is small enough to be in a cache.
        let few_rows = if n.saturating_mul(k) < LARGE {
            STREAMED_ROWS
        } else {
            THIN
        };
        if !blocked && (cached || is_small(self.size)) && allows(Method::Direct) {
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
        let Self { b, size, .. } = *self;
        let band = Mnk::new(size.m.min(BAND), size.n, size.k);
        let (suits, needs) = match method {
            Method::Direct => (
                !(self.a.packed || b.packed)
                    && (self.copies() == Copies([false; 3])
                        || (is_small(band) && self.copies().fit(size, self.dtype))),
                "unpacked operands with a small B, or that the micro-kernel can use in place",
            ),
            Method::MatrixVector => (
                (1..=matvec::MOST_ROWS).contains(&size.m)
                    && !self.a.packed
                    && (b.contiguous_rows || b.contiguous_columns),
                "a few rows or columns, times a matrix that has a contiguous axis",
            ),
            Method::Streamed => (
                b.has_ready_rows(),
                "a B that needs no conversion and has contiguous rows",
            ),
            Method::HalfPacked => (
                self.reads_a_in_place(),
                "an unpacked A that needs no conversion",
            ),
            Method::Packed => (
                !self.a.packed || stored_terms(self.dtype) == 1,
                "its packed operand on the right",
            ),
        };
        (!suits).then_some(needs)
    }
}
