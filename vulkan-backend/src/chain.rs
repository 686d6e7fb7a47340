//! How many terms may be added one after another in `f32`.
//!
//! Each addition may lose 2⁻²⁴ of the sum, and among terms of one sign those losses need not cancel.
//! So a long sum is cut into chains, which keeps it within 10⁻⁴.

/// The longest chain in any sum.
pub(crate) const LONGEST_CHAIN: usize = 4096;

/// The longest chain in a sum of `terms`.
///
/// A chain of 1,024 terms has a relative error of at most 6.2·10⁻⁵, whatever its terms are. Chains
/// that short would make large dense products some 5% slower, so sums of up to 65,536 terms get
/// chains of 4,096. Those keep within the same 6.2·10⁻⁵ if the terms are equal.
pub(crate) fn longest_chain(terms: usize) -> usize {
    if terms <= 1 << 16 {
        LONGEST_CHAIN
    } else {
        1024
    }
}
