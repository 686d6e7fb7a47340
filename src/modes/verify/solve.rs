//! Triangular solves, of which every equation is checked.
//!
//! However badly a triangle is conditioned, substitution satisfies each equation to within the
//! rounding of that equation's own sum. Checking so takes as long as a product.

use tilewise_core::{Element, Scalar, Shape, c64};
use tilewise_sparse::Triangle;
use tilewise_sparse::dispatch::{DispatchError, Operand};

use super::Mismatch;
use super::rows::{WHOLE, batch};
use super::tolerance::{Sizes, Tolerance};

/// The roundings that a subtraction and a division are counted as. A GPU's may be 2.5 ulp off.
const LAST_STEPS: usize = 4;

/// Says how `x` was checked, or where it is wrong. All operands are plain, and in host memory.
pub(super) fn check(
    [x, a, b]: [&dyn Operand; 3],
    triangle: Triangle,
) -> Result<&'static str, DispatchError> {
    let (order, tolerance) = (a.shape()[0], Tolerance::of_sums(a.dtype()));
    let sides = Shape::matrix(order, b.shape().get(1).copied().unwrap_or(1));
    let read = |operand, shape| batch::<c64>(operand, shape, shape);
    let (x, a, b) = (read(x, sides)?, read(a, a.shape())?, read(b, sides)?);
    let (x, a, b) = (x.matrix(0), a.matrix(0), b.matrix(0));

    let mut rests = Vec::new();
    for row in 0..order {
        rests.clear();
        b.visit(row, WHOLE, &mut |_, value| {
            let sizes = Sizes {
                terms: value.magnitude(),
                count: LAST_STEPS,
                ..Sizes::default()
            };
            rests.push((value, sizes));
        });
        let mut pivot = c64::ONE;
        a.visit(row, WHOLE, &mut |inner, value| {
            if inner == row && !triangle.has_unit_diagonal() {
                pivot = value;
            } else if inner != row && (inner < row) == triangle.is_lower() {
                x.visit(inner, WHOLE, &mut |column, known| {
                    let (rest, sizes) = &mut rests[column];
                    *rest -= value * known;
                    sizes.terms += value.magnitude() * known.magnitude();
                    sizes.factors += value.magnitude() + known.magnitude();
                    sizes.count += 1;
                });
            }
        });
        let mut outcome = Ok(());
        x.visit(row, WHOLE, &mut |column, found| {
            let (rest, mut sizes) = rests[column];
            sizes.factors += pivot.magnitude();
            let expected = rest.over(pivot);
            let bound = tolerance.bound(sizes) / pivot.magnitude();
            // Once a sum or a quotient has left the range of its type, nothing is left to compare.
            let is_in_range = Element::is_finite(expected)
                && !tolerance.may_overflow(sizes.terms.max(expected.magnitude() + bound));
            let is_right = !is_in_range || (found - expected).magnitude() <= bound;
            if !is_right && outcome.is_ok() {
                outcome = Err(Mismatch {
                    matrix: None,
                    row,
                    column,
                    found: found.into(),
                    expected: expected.into(),
                    tolerance: bound,
                });
            }
        });
        outcome.map_err(DispatchError::kernel)?;
    }
    Ok("every equation was checked")
}
