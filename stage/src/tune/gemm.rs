//! Tuning the dense CPU product.
//!
//! | Axis | Sets |
//! |---|---|
//! | `work_group_size` | The rows and columns of the block of C that is worked on at a time |
//! | `vector_width` | The instruction set, by its lanes |
//! | `unroll_factor` | The rows of the micro-kernel |
//! | `shared_memory` | The bytes of packed B, and so the block's depth |
//! | `method` | Which operands are packed |

use alloc::vec;
use alloc::vec::Vec;
use core::fmt;

use fastrand::Rng;
use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{
    Element, Epilogue, Executor, MatrixLayout, MatrixView, Mnk, Tensor, Tiling, c64,
};

use super::{Axis, Configuration, Failure, SearchSpace, Tunable};
use crate::kernel::Kernels;
use crate::{GemmError, GemmPlan, Method, PlanOptions};

const METHOD: &str = "method";

/// The kernels that a large product takes on this instruction set.
fn fastest<T: Element>(isa: Isa) -> &'static Kernels<T> {
    let extension = isa.extensions(T::DTYPE).next();
    Kernels::with(isa, extension.unwrap_or(Extension::None))
}

/// What `configuration` means for a product of `T`s of this size, or `None` if it is not one of
/// [`GemmTuning`]'s or this CPU cannot run it. Blocks shrink until they divide the product evenly.
pub fn plan_options<T: Element>(configuration: &Configuration, size: Mnk) -> Option<PlanOptions> {
    if configuration.is_empty() {
        return Some(PlanOptions::new());
    }
    let (lanes, rows) = (
        configuration.vector_width()?,
        configuration.unroll_factor()?,
    );
    let isa = Isa::available().find(|&isa| Kernels::<T>::on(isa).micro.lanes() == lanes)?;
    let kernels = fastest::<T>(isa);
    let [tallest, columns] = kernels.micro.largest();
    let [m, n, _] = configuration.work_group_size()?;
    let depth = configuration.shared_memory()?.checked_div(n)? / size_of::<T::Acc>();
    if !(1..=tallest).contains(&rows) {
        return None;
    }
    // The tiles in each block, when `total` is cut into as few blocks as keep within `most`.
    let tiles = |total: usize, most: usize, tile: usize| {
        let all = total.div_ceil(tile).max(1);
        all.div_ceil(all.div_ceil(most.div_ceil(tile).max(1)))
    };
    let depth = tiles(size.k.div_ceil(kernels.terms), depth, 1);
    let tiling = Tiling::new(Mnk::new(rows, columns, depth))
        .with_tiles_per_partition(Mnk::new(1, tiles(size.n, n, columns), 1))
        .with_partitions_per_stage([tiles(size.m, m, rows), 1])
        .with_vector_size(lanes);
    let options = PlanOptions::new()
        .with_isa(isa)
        .with_extension(kernels.extension)
        .with_tiling(tiling.finish().ok()?);
    Some(options.with_method(configuration.name(METHOD)?.parse().ok()?))
}

/// The blocking of a dense product of `T`s, as something to tune.
pub struct GemmTuning<'a, T: Element> {
    size: Mnk,
    layouts: [MatrixLayout; 2],
    executor: &'a dyn Executor,
    a: Tensor<T>,
    b: Tensor<T>,
    c: Tensor<T::Acc>,
    /// A random vector, and `A·(B·probe)`, which checks all of C in quadratic time.
    probe: Vec<c64>,
    expected: Vec<c64>,
}

impl<'a, T: Element> GemmTuning<'a, T> {
    /// Makes random row-major operands.
    ///
    /// # Errors
    ///
    /// If they do not fit in memory.
    pub fn new(size: Mnk, executor: &'a dyn Executor) -> Result<Self, GemmError> {
        Self::with_layouts(size, [MatrixLayout::RowMajor; 2], executor)
    }

    /// Makes a random A and B that are stored as `layouts` says.
    ///
    /// # Errors
    ///
    /// If they do not fit in memory.
    pub fn with_layouts(
        size: Mnk,
        layouts: [MatrixLayout; 2],
        executor: &'a dyn Executor,
    ) -> Result<Self, GemmError> {
        // Small integers sum exactly in any order, so the result can be checked for equality.
        let mut rng = Rng::with_seed(0);
        let mut part = || f64::from(rng.i8(-3..=3));
        let mut random = |_| T::from_c64(c64::new(part(), part()));
        let Mnk { m, n, k } = size;
        let a = Tensor::from_fn([m, k], &mut random)?;
        let b = Tensor::from_fn([k, n], &mut random)?;
        let c = Tensor::zeros([m, n])?;
        let probe: Vec<_> = (0..n).map(|_| f64::from(rng.u8(1..)).into()).collect();
        let expected = times(view(&a, layouts[0])?, &times(view(&b, layouts[1])?, &probe));
        Ok(Self {
            size,
            layouts,
            executor,
            a,
            b,
            c,
            probe,
            expected,
        })
    }
}

/// A matrix of the shape of `stored`, over its elements.
fn view<T: Element>(
    stored: &Tensor<T>,
    layout: MatrixLayout,
) -> Result<MatrixView<'_, T>, GemmError> {
    let [rows, columns] = stored.matrix()?.size();
    Ok(match layout {
        MatrixLayout::RowMajor => MatrixView::row_major(stored.as_slice(), rows, columns)?,
        MatrixLayout::ColumnMajor => MatrixView::column_major(stored.as_slice(), rows, columns)?,
    })
}

fn times<T: Element>(matrix: MatrixView<'_, T>, vector: &[c64]) -> Vec<c64> {
    let term = |row, column| Some(matrix.get(row, column)?.to_c64() * vector[column]);
    let sum = |row| {
        (0..matrix.columns())
            .filter_map(|column| term(row, column))
            .sum()
    };
    (0..matrix.rows()).map(sum).collect()
}

/// Those of `sizes` that are less than `length`, and the first that is not.
fn up_to(length: usize, sizes: &[usize]) -> &[usize] {
    &sizes[..sizes
        .len()
        .min(1 + sizes.partition_point(|&size| size < length))]
}

impl<T: Element> Tunable for GemmTuning<'_, T> {
    type Kernel = GemmPlan<T>;

    fn space(&self) -> SearchSpace {
        let heights = up_to(self.size.m, &[48, 192, 768, 3072]).iter();
        let widths = up_to(self.size.n, &[64, 128, 256, 512, 1024, 2048]);
        let micro = |isa| &fastest::<T>(isa).micro;
        // Only the two widest instruction sets are tried. A third, at a quarter of the width, would
        // never win.
        let isas = || Isa::available().take(2);
        SearchSpace {
            work_group_sizes: heights
                .flat_map(|&m| widths.iter().map(move |&n| [m, n, 1]))
                .collect(),
            vector_widths: isas().map(|isa| micro(isa).lanes()).collect(),
            unroll_factors: isas()
                .map(|isa| micro(isa).largest()[0])
                .chain([4])
                .collect(),
            shared_memory_configs: (4..=11).map(|power| 1024 << power).collect(),
        }
    }

    fn axes(&self) -> Vec<Axis> {
        vec![Axis::new(
            METHOD,
            [Method::Packed, Method::HalfPacked, Method::Streamed].map(Method::name),
        )]
    }

    fn admits(&self, configuration: &Configuration) -> bool {
        let suits = || {
            let method: Method = configuration.name(METHOD)?.parse().ok()?;
            let depth = configuration.shared_memory()?
                / configuration.work_group_size()?[1]
                / size_of::<T::Acc>();
            let is_ready = T::DTYPE == T::Acc::DTYPE;
            let depths = match method {
                Method::Streamed if is_ready && self.size.m.min(self.size.n) <= 128 => 8..=64,
                Method::HalfPacked if is_ready => 64..=1024,
                Method::Packed => 64..=1024,
                _ => return None,
            };
            // All depths that cover the whole of k give the same blocks, so only the least is
            // tried.
            let is_new = depth / 2 < self.size.k.max(*depths.start());
            plan_options::<T>(configuration, self.size)
                .filter(|_| depths.contains(&depth) && is_new)
        };
        suits().is_some()
    }

    fn prepare(&mut self, configuration: &Configuration) -> Result<GemmPlan<T>, Failure> {
        let options =
            plan_options::<T>(configuration, self.size).ok_or("not a dense CPU configuration")?;
        Ok(GemmPlan::new(self.size, &options)?)
    }

    fn poison(&mut self) -> Result<(), Failure> {
        self.c.as_mut_slice().fill(Element::from_f64(f64::INFINITY));
        Ok(())
    }

    fn run(&mut self, plan: &mut GemmPlan<T>) -> Result<(), Failure> {
        let (a, b) = (
            view(&self.a, self.layouts[0])?,
            view(&self.b, self.layouts[1])?,
        );
        Ok(plan.run(self.c.matrix_mut()?, a, b, &Epilogue::new(), self.executor)?)
    }

    fn is_right(&mut self) -> Result<bool, Failure> {
        Ok(times(self.c.matrix()?, &self.probe) == self.expected)
    }
}

impl<T: Element> fmt::Debug for GemmTuning<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GemmTuning({} {})", self.size, T::DTYPE)
    }
}
