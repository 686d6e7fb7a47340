//! Exact products of integer files that read as f64, such as `uint8` and Matrix Market's.
//!
//! f64 has the faster kernels and runs on GPUs, and it is exact while no sum passes 2⁵³.

use anyhow::{Result, ensure};
use tilewise::{Array, Context, DType};

/// Every integer below this is an f64.
const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The factors as they are if f64 is sure to multiply them exactly, and otherwise as i64.
pub(crate) fn widened(context: &Context, [a, b]: [Array; 2]) -> Result<[Array; 2]> {
    // A file that calls its values integers may hold fractions all the same.
    let (Some(left), Some(right)) = (largest(&a)?, largest(&b)?) else {
        return Ok([a, b]);
    };
    let depth = a.shape().last().copied().unwrap_or(1);
    let terms = depth.min(a.stored()).min(b.stored());
    if left * right * (terms as f64) < EXACT {
        return Ok([a, b]);
    }
    // Such a value may be the rounded sum of two entries at one position.
    let value = left.max(right);
    ensure!(
        value < EXACT,
        "the integer {value} is too large for an exact product in f64; use --dtype i64, or --dtype f64 to round"
    );
    Ok([context.cast(&a, DType::I64)?, context.cast(&b, DType::I64)?])
}

/// The largest magnitude, if every value is a whole number.
fn largest(x: &Array) -> Result<Option<f64>> {
    let larger = |largest: f64, value: f64| {
        (value as i64 as f64 == value || value.abs() >= EXACT).then(|| largest.max(value.abs()))
    };
    Ok(match x.is_sparse() {
        true => x.sparse()?.values().iter().copied().try_fold(0.0, larger),
        false => x.dense()?.iter().try_fold(0.0, larger),
    })
}
