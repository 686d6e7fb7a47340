//! What a product's size and layouts say about the method that suits it.

use tilewise_core::{Element, MatrixView, Mnk};

use crate::error::Result;
use crate::level::{Product, Side, Source};
use crate::{GemmError, Method};

/// Up to this many rows or columns, a product is bound by reading its larger operand.
pub(super) const THIN: usize = 32;

/// Up to this many rows of A, fetching the next block of B goes on for most of each block's time.
pub(super) const FEW_ROWS: usize = 384;

/// From this depth on, turning the output over costs little beside summing it.
pub(super) const DEEP: usize = 64;

/// An operand of this many elements fits no second-level cache.
const LARGE: usize = 1 << 20;

/// How a matrix lies in memory. Operands count as depth × width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Access {
    pub(super) contiguous_rows: bool,
    pub(super) contiguous_columns: bool,
    /// Whether its elements are of the type that is summed, and need no conversion.
    pub(super) ready: bool,
    pub(super) packed: bool,
}

impl Access {
    fn of<E: Element>(matrix: MatrixView<'_, E>, ready: bool) -> Self {
        Self {
            contiguous_rows: matrix.has_contiguous_rows(),
            contiguous_columns: matrix.transposed().has_contiguous_rows(),
            ready,
            packed: false,
        }
    }

    fn of_side<T: Element>(side: &Side<'_, T>) -> Self {
        match side.source {
            Source::Matrix(matrix) => Self::of(matrix, side.ready().is_some()),
            Source::Packed(_) => Self {
                contiguous_rows: true,
                contiguous_columns: false,
                ready: true,
                packed: true,
            },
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
    pub(super) fn of<T: Element, O: Element>(product: &Product<'_, T, O>, depth: usize) -> Self {
        let [m, n] = product.c.size();
        Self {
            size: Mnk::new(m, n, depth),
            batch: 1,
            a: Access::of_side(&product.a),
            b: Access::of_side(&product.b),
            c: Access::of(product.c.view(), O::DTYPE == T::Acc::DTYPE),
        }
    }

    /// A product of row-major matrices.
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
            Some(_) if !self.is_prepacked() && view(!preferred).lacks(method).is_none() => {
                Ok((method, !preferred))
            }
            Some(needs) => Err(GemmError::Unsuitable { method, needs }),
        }
    }

    fn is_prepacked(&self) -> bool {
        self.a.packed || self.b.packed
    }

    fn prefers_transposed(&self) -> bool {
        let Mnk { m, n, k } = self.size;
        if self.is_prepacked() {
            false
        } else if m == 1 || n == 1 {
            m != 1
        } else if m.min(n) <= THIN && m.max(n) > 4 * THIN && k >= DEEP {
            // The large operand is to be read along memory: across its width as B, or along its
            // depth as A.
            if n > m {
                !self.b.contiguous_rows
            } else {
                self.a.contiguous_rows
            }
        } else {
            self.c.contiguous_columns && !self.c.contiguous_rows
        }
    }

    fn best_method(&self, blocked: bool) -> Method {
        let Mnk { m, n, k } = self.size;
        let allows = |method| self.lacks(method).is_none();
        let cached = m <= 256 && n.saturating_mul(k) <= 128 * 128 && self.a.contiguous_columns;
        // A copy of A repays itself if it is read often enough, or turns A's columns into rows.
        let copies_a = if self.a.contiguous_columns {
            m > FEW_ROWS && n >= 768
        } else {
            n > THIN
        };
        // A copy of B repays itself sooner if B comes from a cache.
        let few_rows = if n.saturating_mul(k) < LARGE { 8 } else { THIN };
        if !blocked && allows(Method::MatrixVector) {
            Method::MatrixVector
        } else if !blocked && (cached || is_small(self.size)) && allows(Method::Direct) {
            Method::Direct
        } else if m <= few_rows && n > m && !self.b.packed && allows(Method::Streamed) {
            Method::Streamed
        } else if self.a.packed || (self.a.ready && !copies_a) {
            Method::HalfPacked
        } else {
            Method::Packed
        }
    }

    /// What `method` needs and this problem does not offer.
    fn lacks(&self, method: Method) -> Option<&'static str> {
        let Self { a, b, c, size, .. } = *self;
        let (suits, needs) = match method {
            Method::Direct => (
                a.ready && b.has_ready_rows() && c.has_ready_rows() && !self.is_prepacked(),
                "unpacked operands that need no conversion, and contiguous rows in B and C",
            ),
            Method::MatrixVector => (
                size.m == 1 && (b.contiguous_rows || b.contiguous_columns) && !self.is_prepacked(),
                "a vector and an unpacked matrix that has a contiguous axis",
            ),
            Method::Streamed => (
                b.has_ready_rows(),
                "a B that needs no conversion and has contiguous rows",
            ),
            Method::HalfPacked => (a.ready, "an A that needs no conversion"),
            Method::Packed => return None,
        };
        (!suits).then_some(needs)
    }
}
