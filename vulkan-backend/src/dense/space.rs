//! What the tuner may vary in a dense product.
//!
//! | Axis | `tiled` | `matrix-cores` | `matrix-vector` |
//! |---|---|---|---|
//! | `work_group_size` | Invocations across and down | Subgroups across and down | Invocations along k and m |
//! | `vector_width` | An invocation's columns | A subgroup's columns | |
//! | `rows` | An invocation's rows | A subgroup's rows | |
//! | `unroll_factor` | The steps of k in a stage | The tiles of k in a stage | The loads in flight |
//! | `shared_memory` | Room for one stage or for two | | |
//! | `buffers` | | The stages in registers | |
//! | `stage` | | `registers` or `shared` | |
//! | `slices` | The parts of k | The parts of k | The parts of k |

use tilewise_core::{DType, Mnk, Tiling, TilingLayout};
use tilewise_stage::tune::{Axis, Configuration, SearchSpace};

use super::cores::{self, Scheme};
use super::forms::UNIT;
use super::{GemmKernel, GemmOptions, matvec, tiled};
use crate::tensor::part_type;
use crate::{DeviceInfo, Limits, Precision};

/// The most sums of a workgroup, and of an invocation. With more, the registers of any GPU spill,
/// and the kernel is slow both to compile and to run.
const MOST_SUMS: usize = 1 << 15;
const MOST_OWN_SUMS: usize = 128;

/// The configurations of the kernel that suits a dense product on a device.
#[derive(Clone, Copy, Debug)]
pub struct GemmSpace {
    kernel: GemmKernel,
    /// `None` unless the kernel is on matrix cores.
    scheme: Option<Scheme>,
    tile: Mnk,
    size: Mnk,
    precision: Precision,
    /// The bytes of an element in shared memory.
    element: usize,
    limits: Limits,
    subgroup_size: usize,
    compute_units: usize,
}

impl GemmSpace {
    /// The space of a product of this size and element type.
    pub fn new(device: &DeviceInfo, size: Mnk, dtype: DType, precision: Precision) -> Self {
        // A complex product runs as a real one, with twice the depth and twice the shorter side.
        let size = match size {
            Mnk { m, n, k } if dtype.is_complex() && m < n => Mnk::new(2 * m, n, 2 * k),
            Mnk { m, n, k } if dtype.is_complex() => Mnk::new(m, 2 * n, 2 * k),
            real => real,
        };
        let (dtype, vectors, limits) = (part_type(dtype), size.m.min(size.n), device.limits());
        let scheme = Scheme::of(device, dtype, precision).ok();
        let scheme = scheme.filter(|scheme| vectors > scheme.most_vectors_left());
        let (kernel, tile) = match scheme {
            Some(scheme) => (GemmKernel::MatrixCores, scheme.tile),
            None if matvec::suits(size, dtype) => (
                GemmKernel::MatrixVector,
                Mnk::new(4, vectors.next_power_of_two(), 4),
            ),
            None => (GemmKernel::Tiled, tiled::TILE),
        };
        Self {
            kernel,
            scheme,
            tile,
            size,
            precision,
            element: dtype.accumulator().size(),
            limits,
            subgroup_size: device.subgroup_size(),
            compute_units: device.compute_units(),
        }
    }

    /// The values to try on the common axes.
    pub fn space(&self) -> SearchSpace {
        let grid = |xs: &[usize], ys: &[usize]| {
            xs.iter()
                .flat_map(|&x| ys.iter().map(move |&y| [x, y, 1]))
                .collect()
        };
        match self.kernel {
            GemmKernel::Tiled => SearchSpace {
                work_group_sizes: grid(&[8, 16, 32], &[4, 8, 16, 32]),
                vector_widths: vec![4, 8, 16],
                unroll_factors: vec![8, 16, 32],
                shared_memory_configs: (1..=7).map(|power| 1024 << power).collect(),
            },
            GemmKernel::MatrixCores => SearchSpace {
                work_group_sizes: grid(&[1, 2, 4], &[1, 2, 4]),
                vector_widths: [2, 4, 8].map(|tiles| tiles * self.tile.n).into(),
                unroll_factors: vec![1, 2, 4, 8],
                ..SearchSpace::default()
            },
            GemmKernel::MatrixVector => SearchSpace {
                work_group_sizes: grid(&[1, 4, 8, 16, 32, 64, 128, 256], &[1, 2, 4, 8, 16, 32, 64]),
                unroll_factors: vec![1, 2, 4, 8],
                ..SearchSpace::default()
            },
        }
    }

    /// The kernel's further axes.
    pub fn axes(&self) -> Vec<Axis> {
        let rows = |tiles: [usize; 3]| Axis::new("rows", tiles.map(|tiles| tiles * self.tile.m));
        let mut axes = vec![
            Axis::new("kernel", [self.kernel.name()]),
            Axis::new("slices", [1, 2, 4, 8, 16, 32]),
        ];
        if self.kernel == GemmKernel::Tiled {
            axes.push(rows([1, 2, 4]));
        } else if let Some(scheme) = self.scheme {
            let is_thin = self.size.m <= self.tile.m;
            axes.extend([
                rows(if is_thin { [1, 2, 4] } else { [2, 4, 8] }),
                Axis::new("buffers", [1, 2]),
            ]);
            let stages = [
                (scheme.can_stream(), "registers"),
                (scheme.can_stage(), "shared"),
            ];
            axes.push(Axis::new(
                "stage",
                stages
                    .into_iter()
                    .filter_map(|(can, name)| can.then_some(name)),
            ));
        }
        axes
    }

    /// Whether `configuration` is worth trying: it fits, and differs in effect from the others.
    pub fn admits(&self, configuration: &Configuration) -> bool {
        let (Some(tiling), Some(slices)) =
            (self.tiling(configuration), configuration.number("slices"))
        else {
            return false;
        };
        let (Mnk { m, n, k }, stage, tiles) = (
            self.size,
            tiling.elements_per_stage(),
            tiling.tiles_per_partition(),
        );
        let [down, across] = tiling.partitions_per_stage();
        let (invocations, groups, fits) = match self.kernel {
            GemmKernel::Tiled => {
                // Several shared-memory budgets give this tiling, so only the least is tried.
                let least = tiled::shared_bytes(&tiling, self.element).next_power_of_two();
                (
                    down * across,
                    m.div_ceil(stage.m) * n.div_ceil(stage.n),
                    configuration.shared_memory() == Some(least),
                )
            }
            GemmKernel::MatrixCores => {
                let units = self
                    .scheme
                    .map_or(0, |scheme| scheme.shared_units(&tiling, [true; 2]));
                let steps_fit = match cores::is_staged(&tiling) {
                    true => {
                        tiling.buffers() == 1
                            && self
                                .scheme
                                .is_some_and(|scheme| tiles.k % scheme.steps_in(64) == 0)
                    }
                    false => tiles.k % tiling.buffers() == 0 && tiles.k <= 4,
                };
                let fits = tiles.m * tiles.n <= 16
                    && steps_fit
                    && units * UNIT <= self.limits.shared_memory;
                (
                    down * across * self.subgroup_size,
                    m.div_ceil(stage.m) * n.div_ceil(stage.n),
                    fits,
                )
            }
            GemmKernel::MatrixVector => (down * tiles.k, m.max(n).div_ceil(stage.m), true),
        };
        let has_registers = stage.m * stage.n <= MOST_SUMS.min(MOST_OWN_SUMS * invocations);
        // Slices only help a product that has too few work groups to fill the device.
        let may_slice = slices * groups <= 8 * self.compute_units && slices * stage.k <= k;
        fits && has_registers
            && (self.subgroup_size..=self.limits.invocations).contains(&invocations)
            && (slices == 1 || may_slice)
    }

    /// The options that force `configuration`, or `None` if it is not of this space. The product
    /// checks them against the device.
    pub fn options(&self, configuration: &Configuration) -> Option<GemmOptions> {
        let options = GemmOptions::new().with_precision(self.precision);
        let slices = configuration
            .number("slices")
            .filter(|&slices| slices > 0)?;
        Some(
            options
                .with_tiling(self.kernel, self.tiling(configuration)?)
                .with_slices(slices),
        )
    }

    fn tiling(&self, configuration: &Configuration) -> Option<Tiling> {
        configuration
            .name("kernel")
            .filter(|&name| name == self.kernel.name())?;
        let ([x, y, _], unroll) = (
            configuration.work_group_size()?,
            configuration.unroll_factor()?,
        );
        let tiling = Tiling::new(self.tile);
        if self.kernel == GemmKernel::MatrixVector {
            let tiling = tiling.with_tiles_per_partition(Mnk::new(1, 1, x));
            return tiling
                .with_partitions_per_stage([y, 1])
                .with_buffers(unroll)
                .finish()
                .ok();
        }
        let (rows, columns) = (configuration.number("rows")?, configuration.vector_width()?);
        let tiles = Mnk::new(rows / self.tile.m, columns / self.tile.n, unroll);
        let tiling = tiling
            .with_tiles_per_partition(tiles)
            .with_partitions_per_stage([y, x]);
        if self.kernel == GemmKernel::MatrixCores {
            let tiling = match configuration.name("stage") {
                Some("shared") => tiling.with_layout(TilingLayout::Strided { padding: 1 }),
                _ => tiling,
            };
            return tiling
                .with_buffers(configuration.number("buffers")?)
                .with_vector_size(8)
                .finish()
                .ok();
        }
        let tiling = tiling
            .with_layout(TilingLayout::Strided { padding: 1 })
            .with_vector_size(4);
        let budget = configuration
            .shared_memory()?
            .min(self.limits.shared_memory);
        let mut buffered = [2, 1]
            .into_iter()
            .filter_map(|buffers| tiling.with_buffers(buffers).finish().ok());
        buffered.find(|tiling| tiled::shared_bytes(tiling, self.element) <= budget)
    }
}
