//! Products over a semiring or under a mask, of which a sample of rows is recomputed.
//!
//! A random vector cannot check them, since most semirings have no subtraction. Rows are therefore
//! taken in a random order, until they have cost a few times as much as reading the operands. So a
//! product with a vector is checked whole.

use std::collections::BTreeMap;

use tilewise_core::{DType, Element, Mnk, Shape, c64};
use tilewise_sparse::dispatch::{DispatchError, Operand, SemiringProduct};
use tilewise_sparse::semiring::{Algebra, Ordered, Semiring};

use super::Mismatch;
use super::rows::{Rows, WHOLE, batch};
use super::tolerance::{Sizes, Tolerance};

/// Rows are recomputed until there have been this many, and this many terms for each stored element.
const FEWEST_ROWS: usize = 32;
const TERMS_PER_ELEMENT: usize = 4;

/// A prime above any number of rows. Stepping by it visits every row once, in a scattered order.
const STRIDE: u128 = (1 << 64) + 13;

/// Says how `c` was checked, or where it is wrong. All operands are plain, and in host memory.
pub(super) fn check(
    product: &SemiringProduct<'_>,
    c: &dyn Operand,
) -> Result<&'static str, DispatchError> {
    let (shape, dtype) = (product.shape.result(), product.dtype);
    if (c.shape(), c.dtype(), c.is_sparse()) != (shape, dtype, product.has_sparse_result()) {
        let expected = format_args!("a product of {dtype} and of shape {shape}");
        return Err(DispatchError::wrong_operand(
            expected,
            format_args!("{c:?}"),
        ));
    }
    match dtype {
        DType::F32 => check_as::<f32, c64>(product, c),
        DType::F64 => check_as::<f64, c64>(product, c),
        DType::I32 => check_as::<i32, i64>(product, c),
        _ => check_as::<i64, i64>(product, c),
    }
}

/// The result has the type `T`, and the operands are read as `V`, which holds all their values.
fn check_as<T: Ordered, V: Element>(
    product: &SemiringProduct<'_>,
    c: &dyn Operand,
) -> Result<&'static str, DispatchError> {
    let Mnk { m, n, k } = product.shape.size;
    let read = |x, rows, columns| {
        let shape = Shape::matrix(rows, columns);
        batch::<V>(x, shape, shape)
    };
    let mask = product.mask.as_ref().map(|mask| read(mask, m, n));
    let (a, b) = (read(product.a, m, k)?, read(product.b, k, n)?);
    let (found, mask) = (read(c, m, n)?, mask.transpose()?);
    let judge = Judge {
        product,
        a: a.matrix(0),
        b: b.matrix(0),
        c: found.matrix(0),
        mask: mask.as_ref().map(|mask| mask.matrix(0)),
        tolerance: Tolerance::of_sums(product.a.dtype()),
    };

    let stored = [product.a, product.b, c].map(|x| x.stored());
    let budget = stored.into_iter().fold(m, usize::saturating_add);
    let (mut budget, first) = (budget.saturating_mul(TERMS_PER_ELEMENT), fastrand::u64(..));
    for nth in 0..m {
        if nth >= FEWEST_ROWS && budget == 0 {
            return Ok("a sample of rows was recomputed");
        }
        let row = (u128::from(first) + nth as u128 * STRIDE) % m as u128;
        budget = budget.saturating_sub(judge.check_row::<T>(row as usize)?);
    }
    Ok("every entry was recomputed")
}

struct Judge<'a, V> {
    product: &'a SemiringProduct<'a>,
    a: Box<dyn Rows<V> + 'a>,
    b: Box<dyn Rows<V> + 'a>,
    c: Box<dyn Rows<V> + 'a>,
    mask: Option<Box<dyn Rows<V> + 'a>>,
    tolerance: Tolerance,
}

/// All that is known of one position of the result.
struct Entry<T: Ordered> {
    sum: T::Wide,
    sizes: Sizes,
    found: Option<T>,
}

impl<V: Element> Judge<'_, V> {
    /// Checks a row, and returns the number of terms that it read.
    fn check_row<T: Ordered>(&self, row: usize) -> Result<usize, DispatchError> {
        let (semiring, mut listed) = (self.product.semiring, Vec::new());
        if let Some(mask) = &self.mask {
            mask.visit(row, WHOLE, &mut |column, _| listed.push(column));
        }
        let lists_wanted = self.mask.is_some() && !self.product.is_complemented;
        let blank = || Entry::<T> {
            sum: Algebra::<T>::identity(&semiring),
            sizes: Sizes::default(),
            found: None,
        };
        let (mut entries, mut terms) = (BTreeMap::new(), 0);
        self.a.visit(row, WHOLE, &mut |inner, a| {
            self.b.visit(inner, WHOLE, &mut |column, b| {
                terms += 1;
                if listed.binary_search(&column).is_ok() == lists_wanted {
                    let Entry { sum, sizes, .. } = entries.entry(column).or_insert_with(blank);
                    let term = semiring.multiply(a.cast::<T>(), b.cast());
                    *sum = Algebra::<T>::add(&semiring, *sum, term);
                    sizes.terms += a.magnitude() * b.magnitude();
                    sizes.factors += a.magnitude() + b.magnitude();
                    sizes.count += 1;
                }
            });
        });
        self.c.visit(row, WHOLE, &mut |column, value| {
            entries.entry(column).or_insert_with(blank).found = Some(value.cast());
        });
        for (&column, entry) in &entries {
            self.check_entry(entry, row, column)?;
        }
        Ok(terms)
    }

    fn check_entry<T: Ordered>(
        &self,
        &Entry { sum, sizes, found }: &Entry<T>,
        row: usize,
        column: usize,
    ) -> Result<(), DispatchError> {
        let wrong = |problem| {
            let place = format!("row {row}, column {column} of the product");
            DispatchError::kernel(format!("verification failed: {place} {problem}"))
        };
        let found = found.ok_or_else(|| wrong("has a term, but is not stored"))?;
        if sizes.count == 0 && self.product.has_sparse_result() {
            return Err(wrong("is stored, but has no term or is masked out"));
        }
        let semiring = self.product.semiring;
        let expected: T = semiring
            .finish(sum)
            .ok_or_else(|| wrong("overflows its type"))?;
        let tolerance = match semiring {
            _ if T::DTYPE.is_integer() => 0.0,
            Semiring::PlusTimes if self.tolerance.may_overflow(sizes.terms) => return Ok(()),
            Semiring::PlusTimes => self.tolerance.bound(sizes),
            Semiring::PlusPair => T::DTYPE.epsilon() * sizes.count as f64,
            // The result is one of the terms, so it has the error of a sum of one term.
            _ => self.tolerance.bound(Sizes {
                terms: expected.magnitude(),
                factors: Some(sizes.factors)
                    .filter(|it| it.is_finite())
                    .unwrap_or(0.0),
                ..Sizes::default()
            }),
        };
        let [near, far] = [expected, found].map(T::to_f64);
        let is_close =
            !T::DTYPE.is_integer() && near.is_finite() && (far - near).abs() <= tolerance;
        if found == expected || near.is_nan() && far.is_nan() || is_close {
            return Ok(());
        }
        Err(DispatchError::kernel(Mismatch {
            matrix: None,
            row,
            column,
            found: found.into(),
            expected: expected.into(),
            tolerance: if near.is_finite() { tolerance } else { 0.0 },
        }))
    }
}
