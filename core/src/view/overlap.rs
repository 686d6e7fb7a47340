//! Decides whether two coordinates of a layout share an offset.
//!
//! They do exactly when `Σ dᵢ · strideᵢ = 0` has a solution with `|dᵢ| < sizeᵢ` and some `dᵢ ≠ 0`.
//! The search fixes one `dᵢ` at a time, largest stride first, and tries only the values that the
//! remaining axes could still cancel. When each stride steps over all the smaller ones, as in any
//! slice or permutation of a packed tensor, that leaves one value for each axis.

use super::{Layout, Shape};

#[derive(Clone, Copy, Default)]
struct Axis {
    stride: i128,
    last: i128,
}

/// Whether two coordinates of `layout` share an offset. The layout must not be empty.
pub(super) fn exists(layout: &Layout) -> bool {
    let mut axes = [Axis::default(); Shape::MAX_RANK];
    let mut count = 0;
    for (size, stride) in layout.axes().filter(|&(size, _)| size > 1) {
        if stride == 0 {
            return true;
        }
        let axis = Axis {
            stride: (stride as i128).abs(),
            last: size as i128 - 1,
        };
        let place = axes[..count].partition_point(|other| other.stride > axis.stride);
        axes.copy_within(place..count, place + 1);
        axes[place] = axis;
        count += 1;
    }
    cancels(&axes[..count], 0, false)
}

/// Whether steps along `axes` can bring `sum` to zero, with at least one step taken overall.
fn cancels(axes: &[Axis], sum: i128, moved: bool) -> bool {
    let Some((axis, rest)) = axes.split_first() else {
        return moved && sum == 0;
    };
    let reach: i128 = rest.iter().map(|axis| axis.stride * axis.last).sum();
    let highest = (reach - sum).div_euclid(axis.stride).min(axis.last);
    let lowest = -(reach + sum).div_euclid(axis.stride).min(axis.last);
    (lowest..=highest).any(|steps| cancels(rest, sum + steps * axis.stride, moved || steps != 0))
}
