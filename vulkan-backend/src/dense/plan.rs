//! Choosing a kernel, a tiling and the slices of k.

use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::sync::Mutex;

use tilewise_core::{DType, Mnk, Tiling, WeightFormat};

use super::cores::{self, Scheme, fused};
use super::problem::Problem;
use super::shaders::Shader;
use super::{GemmKernel, GemmOptions, matvec, weights};
use crate::runtime::lock;
use crate::{DeviceInfo, Precision, Result};

/// The longest side of a stage that any kernel takes. Within it, the kernels' checks of a tiling
/// cannot overflow.
const LARGEST_STAGE: usize = 1 << 14;

/// The matrix cores must promise this share of the plain kernel's time, since estimates are rough and
/// allowing a lower precision should never cost time.
const WORTH_THE_CORES: f64 = 0.9;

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
    /// Whether a plain kernel stands in for `split`, and can afford to sum as accurately as that does.
    pub(super) is_careful: bool,
    reason: &'static str,
}

/// All of a problem that its plan depends on.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    size: Mnk,
    batch: usize,
    /// Of A, B and C.
    dtypes: [DType; 3],
    formats: [Option<WeightFormat>; 2],
    /// For A, B and C: whether memory runs along the depth, and whether the batch shares it.
    layouts: [[bool; 2]; 3],
    /// For A and B: whether the matrix cores can read it as it is, and whether its forms are kept.
    is_readable: [bool; 2],
    is_kept: [bool; 2],
    is_fused: bool,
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
                dtypes: [a.dtype, b.dtype, c.dtype],
                formats: [a.format, b.format],
                layouts,
                is_readable: problem.lines().each_ref().map(cores::is_readable),
                is_kept: problem.is_kept,
                is_fused: fused::takes(device, problem, options.precision),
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
        if let Some(kernel) = options.kernel {
            return because(best(kernel)?, "forced");
        }
        if fused::takes(device, problem, options.precision)
            && let Ok(cores) = best(GemmKernel::MatrixCores)
        {
            return because(cores, "`int8` lets one launch decode, round and multiply");
        }
        let is_thin = matvec::suits(problem.size, problem.real()) || weights::suits(problem);
        let (plain, reason) = match is_thin {
            true => (
                best(GemmKernel::MatrixVector)?,
                Some("one factor is a few vectors, so memory is the limit"),
            ),
            false => (best(GemmKernel::Tiled)?, None),
        };
        let is_wide = match Scheme::of(device, problem.dtype(), options.precision) {
            Ok(scheme) => m.min(n) > scheme.most_vectors_left() || problem.has_blocks(),
            Err(lack) => return because(plain, reason.unwrap_or(lack)),
        };
        match best(GemmKernel::MatrixCores) {
            Ok(cores) if is_wide && cores.1 < WORTH_THE_CORES * plain.1 => {
                because(cores, "matrix cores are faster, any packing included")
            }
            _ => because(
                plain,
                reason.unwrap_or("too small or thin to gain from the matrix cores"),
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
        let is_fused =
            kernel == GemmKernel::MatrixCores && fused::takes(device, problem, options.precision);
        let transposes = match kernel {
            _ if is_fused => problem.b.format.is_some(),
            GemmKernel::MatrixVector => problem.size.m < problem.size.n,
            _ => !problem.c.runs_along_depth(),
        };
        let problem = &if transposes {
            problem.transposed()
        } else {
            *problem
        };
        let shader = match kernel {
            GemmKernel::MatrixCores if is_fused => Shader::Fused,
            GemmKernel::MatrixCores => Scheme::of(device, problem.dtype(), options.precision)
                .map(Shader::Cores)
                .map_err(|lack| kernel.refusal(lack))?,
            GemmKernel::MatrixVector if weights::takes(problem) => Shader::Weights,
            GemmKernel::MatrixVector => Shader::Vectors,
            GemmKernel::Tiled => Shader::Tiled,
        };
        let wants_care = device.limits().matrix_cores
            && (problem.dtype(), options.precision) == (DType::F32, Precision::Split);
        let tilings = match options.tiling {
            Some(tiling) => {
                let Mnk { m, n, k } = tiling.elements_per_stage();
                kernel.require(m.max(n).max(k) <= LARGEST_STAGE, "its stage is too large")?;
                vec![tiling]
            }
            None => shader.tilings(device, problem)?,
        };

        let (mut plans, mut refusal) = (Vec::new(), None);
        for tiling in tilings {
            let estimates = shader.estimates(device, problem, &tiling, options);
            let Ok(estimates) = estimates.map_err(|error| refusal = Some(error)) else {
                continue;
            };
            plans.extend(estimates.into_iter().map(|estimate| {
                let plan = Self {
                    kernel,
                    tiling,
                    precision: shader.precision(),
                    slices: problem.size.k.div_ceil(estimate.slice_depth).max(1),
                    slice_depth: estimate.slice_depth,
                    slices_at_once: estimate.slices_at_once,
                    transposes,
                    is_careful: wants_care && shader.affords_care(&tiling),
                    reason: "",
                };
                (plan, estimate.time)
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
