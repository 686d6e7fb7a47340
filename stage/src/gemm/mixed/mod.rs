//! Products of `f32` activations and narrower weights: the entry point, and the choices behind it.

mod operand;
#[cfg(feature = "alloc")]
mod packed;
mod schedule;

use core::fmt;

use tilewise_core::simd::Extension;
use tilewise_core::{Element, Epilogue, MatrixViewMut, Shape};

pub use self::operand::MixedOperand;
#[cfg(feature = "alloc")]
pub use self::packed::PackedQuantized;
pub use self::schedule::mixed_workspace_bytes;
use super::driver::Setting;
use super::{GemmOptions, Method};
use crate::GemmError;
use crate::error::Result;
use crate::kernel::Output;
use crate::level::Role;
use crate::level::mixed::Schedule;

/// What becomes of the activations before they meet quantised weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// Nothing. The result is that of the decoded weights in `f32`.
    #[default]
    Exact,
    /// Each 32 along k are rounded to 8 bits, which moves a value by at most 1/254 of the largest
    /// among them. An infinity becomes NaN.
    Int8,
}

/// How a [`mixed_gemm`] ran. It prints as one line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MixedRun(Schedule);

impl MixedRun {
    /// `MatrixVector` if the weights were decoded in registers, and otherwise `Packed`.
    pub fn method(&self) -> Method {
        match self.0.is_thin {
            true => Method::MatrixVector,
            false => Method::Packed,
        }
    }
}

impl fmt::Display for MixedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Schedule {
            isa,
            extension,
            threads,
            rounds,
            ..
        } = self.0;
        write!(f, "{} on {isa}", self.method())?;
        if extension != Extension::None {
            write!(f, " with {extension}")?;
        }
        write!(
            f,
            ", {threads} thread{}",
            if threads == 1 { "" } else { "s" }
        )?;
        f.write_str(if rounds {
            ", activations rounded to 8 bits"
        } else {
            ""
        })
    }
}

/// `C = epilogue(A·B)`, where one factor is `f32` and the other is `f16`, `bf16` or quantised. No
/// widened copy of the weights is made.
///
/// ```
/// use tilewise_stage::base::{Epilogue, MatrixView, MatrixViewMut, QuantizedView};
/// use tilewise_stage::{Activations, GemmOptions, mixed_gemm};
///
/// let weights = QuantizedView::per_channel(&[1, 2, 3, 4, 5, 6], &[0.5, 10.0], [2, 3])?;
/// let (x, mut y) = (MatrixView::row_vector(&[1.0, 1.0, 1.0]), [0.0f32; 2]);
///
/// let c = MatrixViewMut::row_vector(&mut y);
/// mixed_gemm(c, x, weights.transposed(), Activations::Exact, &Epilogue::new(), GemmOptions::new())?;
/// assert_eq!(y, [3.0, 150.0]);
/// # Ok::<(), tilewise_stage::GemmError>(())
/// ```
///
/// # Errors
///
/// As for [`gemm`](crate::gemm), and unless exactly one factor is `f32`. A workspace needs
/// [`mixed_workspace_bytes`].
pub fn mixed_gemm<'a, O: Element<Acc = f32>>(
    c: MatrixViewMut<'_, O>,
    a: impl Into<MixedOperand<'a>>,
    b: impl Into<MixedOperand<'a>>,
    activations: Activations,
    epilogue: &Epilogue<'_, f32>,
    options: GemmOptions<'_>,
) -> Result<MixedRun> {
    run(
        Output::new(c),
        [a.into(), b.into()],
        activations,
        epilogue,
        options.setting,
    )
}

#[inline(never)]
fn run(
    c: Output<'_, f32>,
    [a, b]: [MixedOperand<'_>; 2],
    activations: Activations,
    epilogue: &Epilogue<'_, f32>,
    setting: Setting<'_>,
) -> Result<MixedRun> {
    let shape = |[rows, columns]: [usize; 2]| Shape::matrix(rows, columns);
    let ([m, k], [depth, n]) = (a.size(), b.size());
    if k != depth {
        let [a, b] = [a.size(), b.size()].map(shape);
        return Err(GemmError::Operands { a, b });
    }
    if c.size() != [m, n] {
        let [expected, found] = [[m, n], c.size()].map(shape);
        return Err(GemmError::Output { expected, found });
    }
    epilogue.check(m, n)?;
    // Weights on the left run as `Cᵀ = Bᵀ·Aᵀ`.
    let (c, rows, weights, epilogue) = match (a.activations(), b.activations()) {
        (Some(rows), _) => (c, rows, b.weights(Role::Rhs)?, *epilogue),
        (_, Some(columns)) => {
            let weights = a.weights(Role::Lhs)?;
            (
                c.transposed(),
                columns.transposed(),
                weights,
                epilogue.transposed(),
            )
        }
        (None, None) => return Err(operand::UNMIXED),
    };
    let schedule = schedule::choose(
        [rows.rows(), c.size()[1], k],
        &weights,
        activations,
        &setting,
    )?;
    if m > 0 && n > 0 {
        let executor = setting.executor;
        setting.in_workspace(schedule::bytes(&schedule), |workspace| {
            schedule.run(c, (rows, weights), &epilogue, workspace, executor);
            Ok(())
        })?;
    }
    Ok(MixedRun(schedule))
}
