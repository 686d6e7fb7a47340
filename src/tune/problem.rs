//! Which products share a tuned choice.

use std::sync::LazyLock;

use sysinfo::{CpuRefreshKind, RefreshKind, System};
use tilewise_core::simd::Isa;
use tilewise_core::{Layout, MatrixLayout, Mnk, with_dtype};
use tilewise_sparse::dispatch::Product;
use tilewise_sparse::{SparseTensor, SparseView};

use super::{Key, size_class};
use crate::{DType, Operand, Precision};

/// The facts of a key that describe the machine and the kernels, not the product.
pub(super) const TARGET_FACTS: [&str; 3] = ["device", "driver", "source"];

/// The rows of a sparse matrix that stand for its structure.
const SAMPLED_ROWS: usize = 64;

/// What a product runs on.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) is_cpu: bool,
    /// The values of [`TARGET_FACTS`].
    pub(crate) facts: [String; 3],
}

impl Target {
    /// This CPU. The thread count is left out, so that changing it cannot select another tuned
    /// choice, and so change a result's bits.
    pub(crate) fn cpu() -> Self {
        static MODEL: LazyLock<String> = LazyLock::new(|| {
            let system = System::new_with_specifics(
                RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()),
            );
            let brand = system
                .as_ref()
                .ok()
                .and_then(|system| system.cpus().first())
                .map(|cpu| cpu.brand().trim())
                .filter(|brand| !brand.is_empty());
            brand.unwrap_or(std::env::consts::ARCH).into()
        });
        Self {
            is_cpu: true,
            facts: [
                MODEL.clone(),
                Isa::detect().name().into(),
                env!("CARGO_PKG_VERSION").into(),
            ],
        }
    }
}

/// A product, as far as the choice of its kernel depends on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem<'a> {
    /// A plan has only the outline of its second factor, which counts as row-major.
    factors: [&'a dyn Operand; 2],
    pub(crate) size: Mnk,
    pub(crate) dtype: DType,
    pub(crate) precision: Precision,
    pub(super) is_planned: bool,
}

impl<'a> Problem<'a> {
    /// `None` for a batch or narrow weights, which are never tuned.
    pub(crate) fn new(product: &Product<'a>, is_planned: bool) -> Option<Self> {
        (product.shape.count() == 1 && product.weights_side().is_none()).then_some(Self {
            factors: [product.a, product.b],
            size: product.shape.size,
            dtype: product.dtype,
            precision: product.options.precision,
            is_planned,
        })
    }

    pub(super) fn is_sparse(&self) -> [bool; 2] {
        self.factors.map(|x| x.is_sparse())
    }

    /// The columns of the dense factor, as a sparse kernel sees them.
    fn dense_width(&self) -> usize {
        if self.is_sparse()[0] {
            self.size.n
        } else {
            self.size.m
        }
    }

    /// The family of kernels that runs it.
    pub(crate) fn kernel(&self) -> &'static str {
        match self.is_sparse() {
            [false, false] => "dense",
            [true, true] => "spgemm",
            _ if self.dense_width() == 1 => "spmv",
            _ => "spmm",
        }
    }

    pub(super) fn layouts(&self) -> [MatrixLayout; 2] {
        self.factors.map(|x| {
            let layout = x.host().and_then(|view| view.layout().copied());
            let has_strided_rows = |layout: Layout| {
                matches!((&*layout.shape(), layout.strides()), ([_, columns], [_, across]) if *columns > 1 && *across != 1)
            };
            match layout.is_some_and(has_strided_rows) {
                true => MatrixLayout::ColumnMajor,
                false => MatrixLayout::RowMajor,
            }
        })
    }

    pub(super) fn size_class(&self) -> String {
        size_class(&[self.size.m, self.size.n, self.size.k])
    }

    pub(crate) fn key(&self, target: &Target) -> Key {
        let mut key = Key::new(self.kernel())
            .with("size", self.size_class())
            .with("dtype", self.dtype)
            .with("backend", if target.is_cpu { "cpu" } else { "vulkan" });
        for (name, value) in TARGET_FACTS.into_iter().zip(&target.facts) {
            key = key.with(name, value);
        }
        // A GPU's operands are row-major once uploaded, and only a GPU has other precisions.
        for ((name, x), layout) in ["a", "b"].into_iter().zip(self.factors).zip(self.layouts()) {
            key = match x.is_sparse().then_some(x) {
                Some(x) => key.with(name, structure(x, target.is_cpu)),
                None if target.is_cpu && layout == MatrixLayout::ColumnMajor => {
                    key.with(name, "column-major")
                }
                None => key.with(name, "row-major"),
            };
        }
        key = key.with(
            "precision",
            if target.is_cpu {
                Precision::Exact
            } else {
                self.precision
            },
        );
        // Only a plan can afford to convert a sparse matrix to another layout, so plans and single
        // products have separate choices.
        match self.is_sparse() {
            [false, false] | [true, true] => key,
            _ => key.with("use", if self.is_planned { "plan" } else { "once" }),
        }
    }
}

/// Coarse statistics of a sparse matrix, found in constant time.
fn structure(x: &dyn Operand, is_on_host: bool) -> String {
    let rows = x.shape()[0].max(1);
    let mean = format!("{} a row", size_class(&[x.stored().div_ceil(rows)]));
    let details = || {
        with_dtype!(x.dtype(), T => Some(match x.sparse::<T>().ok()? {
            SparseView::Csr(csr) => sample(csr.offsets(), csr.indices()),
            other => other.format().to_string(),
        }))
    };
    match is_on_host.then(details).flatten() {
        Some(details) => format!("{mean}, {details}"),
        None => mean,
    }
}

/// How long the longest row is, and how far the farthest entry lies from the diagonal.
fn sample(offsets: &[u32], indices: &[u32]) -> String {
    let rows = offsets.len() - 1;
    let (mut longest, mut band) = (0, 0);
    // An odd step avoids lining up with the period of a grid or of a graph's generator.
    for row in (0..rows).step_by((rows / SAMPLED_ROWS) | 1) {
        let columns = &indices[offsets[row] as usize..offsets[row + 1] as usize];
        longest = columns.len().max(longest);
        let ends = columns.first().into_iter().chain(columns.last());
        band = ends
            .map(|&column| row.abs_diff(column as usize))
            .fold(band, usize::max);
    }
    format!(
        "up to {}, band {}",
        size_class(&[longest]),
        size_class(&[band])
    )
}
