//! Choosing a kernel, a tiling and the slices of k.

use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::sync::Mutex;

use tilewise_core::{DType, Mnk, Tiling};

use super::problem::Problem;
use super::{GemmKernel, GemmOptions, matvec, packed, tiled};
use crate::runtime::lock;
use crate::{DeviceInfo, Precision, Result};

/// The longest side of a stage that any kernel takes. Within it, the kernels' checks of a tiling
/// cannot overflow.
const LARGEST_STAGE: usize = 1 << 14;

/// How a dense product runs, and why. It prints as one line, and converts to the options that force it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GemmPlan {
    kernel: GemmKernel,
    tiling: Tiling,
    precision: Precision,
    slices: usize,
    pub(super) slice_depth: usize,
    /// The slices in one round, which have partial sums of their own.
    pub(super) slices_at_once: usize,
    /// Whether the kernel computes `Cᵀ = Bᵀ·Aᵀ`.
    pub(super) transposes: bool,
    /// Whether a plain kernel stands in for `split`, and so has to sum as accurately as that does.
    pub(super) is_careful: bool,
    reason: &'static str,
}

/// All of a problem that its plan depends on.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    size: Mnk,
    batch: usize,
    /// Of the factors and of the output.
    dtypes: [DType; 2],
    /// For A, B and C: whether memory runs along the depth, and whether the batch shares it.
    layouts: [[bool; 2]; 3],
    options: GemmOptions,
}

/// A device's recent plans. They are cached because comparing tilings takes longer than running a
/// small product.
#[derive(Default)]
pub(crate) struct Plans(Mutex<HashMap<Signature, GemmPlan>>);

impl Plans {
    const MAX_KEPT: usize = 1024;

    pub(super) fn get(
        &self,
        device: &DeviceInfo,
        problem: &Problem,
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let Problem {
            size,
            batch,
            a,
            b,
            c,
            ..
        } = *problem;
        let layouts = [a, b, c].map(|operand| [operand.runs_along_depth(), operand.batch == 0]);
        let mut plans = lock(&self.0);
        if plans.len() == Self::MAX_KEPT {
            plans.clear();
        }
        Ok(
            match plans.entry(Signature {
                size,
                batch,
                dtypes: [a.dtype, c.dtype],
                layouts,
                options,
            }) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(entry) => *entry.insert(GemmPlan::new(device, problem, options)?),
            },
        )
    }
}

impl GemmPlan {
    fn new(device: &DeviceInfo, problem: &Problem, options: GemmOptions) -> Result<Self> {
        let best = |kernel| Self::best_of(kernel, device, problem, options);
        let because = |(plan, _), reason| Ok(Self { reason, ..plan });
        let Mnk { m, n, .. } = problem.size;
        let dtype = problem.a.dtype;
        if let Some(kernel) = options.kernel {
            return because(best(kernel)?, "forced");
        } else if m.min(n) <= matvec::MAX_VECTORS {
            return because(
                best(GemmKernel::MatrixVector)?,
                "one factor is a few vectors, so memory is the limit",
            );
        }
        let plain = best(GemmKernel::Tiled)?;
        if !packed::suits(dtype, options.precision) {
            return because(plain, "plain arithmetic in the type of the sums");
        } else if !device.limits().matrix_cores {
            return because(plain, "the device has no matrix cores");
        }
        match best(GemmKernel::MatrixCores) {
            Ok(cores) if cores.1 < plain.1 => {
                because(cores, "matrix cores are faster, packing included")
            }
            _ => because(
                plain,
                "too small or thin to pay for packing for the matrix cores",
            ),
        }
    }

    /// The fastest plan for `kernel`, and its time.
    fn best_of(
        kernel: GemmKernel,
        device: &DeviceInfo,
        problem: &Problem,
        options: GemmOptions,
    ) -> Result<(Self, f64)> {
        let transposes = match kernel {
            GemmKernel::MatrixVector => problem.size.m < problem.size.n,
            _ => !problem.c.runs_along_depth(),
        };
        let problem = &if transposes {
            problem.transposed()
        } else {
            *problem
        };
        let precision = match kernel {
            GemmKernel::MatrixCores if problem.a.dtype != DType::F16 => options.precision,
            _ => Precision::Exact,
        };
        let is_careful = kernel != GemmKernel::MatrixCores
            && device.limits().matrix_cores
            && (problem.a.dtype, options.precision) == (DType::F32, Precision::Split);
        let tilings = match (options.tiling, kernel) {
            (Some(tiling), _) => {
                let Mnk { m, n, k } = tiling.elements_per_stage();
                kernel.require(m.max(n).max(k) <= LARGEST_STAGE, "its stage is too large")?;
                vec![tiling]
            }
            (None, GemmKernel::Tiled) => tiled::tilings(device, problem, is_careful),
            (None, GemmKernel::MatrixVector) => matvec::tilings(device, problem)?,
            (None, GemmKernel::MatrixCores) => packed::tilings(device, problem, precision)?,
        };

        let (mut plans, mut refusal) = (Vec::new(), None);
        for tiling in tilings {
            let assessed = match kernel {
                GemmKernel::Tiled => {
                    tiled::assess(device, problem, &tiling, is_careful).map(|group| (group, 0.0))
                }
                GemmKernel::MatrixVector => {
                    matvec::assess(device, problem, &tiling).map(|group| (group, 0.0))
                }
                GemmKernel::MatrixCores => packed::assess(device, problem, &tiling, precision),
            };
            let Ok((group, preparation)) = assessed.map_err(|error| refusal = Some(error)) else {
                continue;
            };
            plans.extend(group.slice_counts(device, problem).map(|slices| {
                let slice_depth = group.slice_depth(problem, options.slices.unwrap_or(slices));
                let slices = problem.size.k.div_ceil(slice_depth).max(1);
                let plan = Self {
                    kernel,
                    tiling,
                    precision,
                    slices,
                    slice_depth,
                    slices_at_once: group.slices_at_once(problem, slices),
                    transposes,
                    is_careful,
                    reason: "",
                };
                (plan, preparation + group.time(device, problem, slices))
            }));
        }
        let fastest = plans
            .into_iter()
            .min_by(|one, other| one.1.total_cmp(&other.1));
        fastest.ok_or_else(|| refusal.expect("each tiling gave a plan or a refusal"))
    }

    /// The kernel that runs.
    pub fn kernel(&self) -> GemmKernel {
        self.kernel
    }

    /// Its tiling.
    pub fn tiling(&self) -> Tiling {
        self.tiling
    }

    /// The precision that it computes in, which may be higher than the one that was allowed.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The parts that k is cut into.
    pub fn slices(&self) -> usize {
        self.slices
    }

    /// Why this kernel was chosen.
    pub fn reason(&self) -> &'static str {
        self.reason
    }
}

impl From<GemmPlan> for GemmOptions {
    fn from(plan: GemmPlan) -> Self {
        Self::new()
            .with_precision(if plan.is_careful {
                Precision::Split
            } else {
                plan.precision
            })
            .with_tiling(plan.kernel, plan.tiling)
            .with_slices(plan.slices)
    }
}

impl fmt::Display for GemmPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} ({})", self.kernel, self.precision, self.tiling)?;
        if self.is_careful {
            write!(f, ", careful sums")?;
        }
        if self.slices > 1 {
            write!(f, ", k in {} slices", self.slices)?;
        }
        write!(f, ": {}", self.reason)
    }
}
