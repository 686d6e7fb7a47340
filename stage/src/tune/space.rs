//! What may be varied.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use super::Value;
use super::configuration::{SHARED_MEMORY, UNROLL_FACTOR, VECTOR_WIDTH, WORK_GROUP_SIZE};

/// The values to try on the four axes that most kernels have. An empty list leaves its axis out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SearchSpace {
    /// A GPU's invocations in a work group; on the CPU, the block of the output that is worked on
    /// at a time.
    pub work_group_sizes: Vec<[usize; 3]>,
    /// The elements that are loaded or multiplied together.
    pub vector_widths: Vec<usize>,
    /// The copies of the innermost loop's body.
    pub unroll_factors: Vec<usize>,
    /// The bytes of stage memory: a GPU's shared memory, or the CPU's packing budget.
    pub shared_memory_configs: Vec<usize>,
}

impl SearchSpace {
    pub(super) fn into_axes(self) -> [Axis; 4] {
        [
            Axis::new(WORK_GROUP_SIZE, self.work_group_sizes),
            Axis::new(VECTOR_WIDTH, self.vector_widths),
            Axis::new(UNROLL_FACTOR, self.unroll_factors),
            Axis::new(SHARED_MEMORY, self.shared_memory_configs),
        ]
    }
}

/// An axis of a kernel's own, such as a tile shape or an algorithm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub(super) name: Cow<'static, str>,
    pub(super) values: Vec<Value>,
}

impl Axis {
    /// An axis with these values to try. Its name must be one word.
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        values: impl IntoIterator<Item: Into<Value>>,
    ) -> Self {
        let mut distinct = Vec::new();
        for value in values.into_iter().map(Into::into) {
            if !distinct.contains(&value) {
                distinct.push(value);
            }
        }
        Self {
            name: name.into(),
            values: distinct,
        }
    }

    /// The distance between each pair of values, as a row-major matrix. Two different names are 1
    /// apart. Counts are compared by their logarithms, scaled so that the least and the greatest
    /// are 1 apart. For a size, the distances of its three counts are added.
    pub(super) fn distances(&self) -> Vec<f64> {
        let logarithms = |value: &Value| {
            let counts = match *value {
                Value::Number(number) => [number, 0, 0],
                Value::Size(size) => size,
                Value::Name(_) => return None,
            };
            Some(counts.map(|count| libm::log2((count as f64).max(0.5))))
        };
        let points: Vec<_> = self.values.iter().map(logarithms).collect();
        let spans = [0, 1, 2].map(|part| {
            let parts = points.iter().flatten().map(|point| point[part]);
            parts.clone().fold(f64::MIN, f64::max) - parts.fold(f64::MAX, f64::min)
        });
        let distance = |i: usize, j: usize| match (points[i], points[j]) {
            (Some(a), Some(b)) => {
                let varying = (0..3).filter(|&part| spans[part] > 0.0);
                varying
                    .map(|part| (a[part] - b[part]).abs() / spans[part])
                    .sum()
            }
            _ => f64::from(i != j),
        };
        let count = points.len();
        (0..count * count)
            .map(|pair| distance(pair / count, pair % count))
            .collect()
    }
}
