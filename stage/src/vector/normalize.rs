//! Softmax, and layer and RMS normalisation, of each row of a tensor.

use tilewise_core::simd::{Isa, Kernel, MAX_LANES, Simd};
use tilewise_core::{DType, Element, Error, Executor, Normalization, Result, Scalar, Shape};

use super::BLOCK;
use super::routines::Arithmetic;

/// Normalises each row of `values` in place. They are a row-major tensor of `f32` or `f64`, of this
/// shape. `epsilon` is the `ε` of the layer and RMS normalisations.
///
/// ```
/// use tilewise_core::{Normalization, Serial, Shape};
///
/// let mut scores = [1.0f32, 9.0, 2.0, 2.0];
/// let shape = Shape::matrix(2, 2);
/// tilewise_stage::vector::normalize(&mut scores, shape, Normalization::CausalSoftmax, 0.0, &Serial)?;
/// assert_eq!(scores, [1.0, 0.0, 0.5, 0.5]);
/// # Ok::<(), tilewise_core::Error>(())
/// ```
///
/// # Errors
///
/// If the shape does not hold the values, or [`Normalization::matrix_size`] refuses it.
pub fn normalize<A: Scalar>(
    values: &mut [A],
    shape: Shape,
    function: Normalization,
    epsilon: f64,
    executor: &dyn Executor,
) -> Result<()> {
    let (size, found) = (function.matrix_size(shape, A::DTYPE)?, values.len());
    if shape.element_count() != Some(found) {
        return Err(Error::LengthMismatch { shape, found });
    }
    match A::DTYPE {
        _ if found == 0 => {}
        DType::F32 => single(
            bytemuck::cast_slice_mut(values),
            (size, function, epsilon),
            executor,
        ),
        _ => double(
            bytemuck::cast_slice_mut(values),
            (size, function, epsilon),
            executor,
        ),
    }
    Ok(())
}

/// The size of each matrix, the function and its `ε`.
type Task = ([usize; 2], Normalization, f64);

#[inline(never)]
fn single(values: &mut [f32], task: Task, executor: &dyn Executor) {
    share(values, task, executor);
}

#[inline(never)]
fn double(values: &mut [f64], task: Task, executor: &dyn Executor) {
    share(values, task, executor);
}

fn share<A: Arithmetic>(values: &mut [A], task: Task, executor: &dyn Executor) {
    let ([rows, columns], function, epsilon) = task;
    let (together, isa) = ((BLOCK / columns).max(1), Isa::detect());
    executor.for_each(
        values.chunks_mut(together * columns).enumerate(),
        |(nth, part)| {
            for (row, values) in (nth * together..).zip(part.chunks_mut(columns)) {
                let hidden = match function {
                    Normalization::CausalSoftmax => rows - 1 - row % rows,
                    _ => 0,
                };
                let (seen, hidden) = values.split_at_mut(columns - hidden);
                hidden.fill(A::ZERO);
                isa.run(Row(seen, function, epsilon));
            }
        },
    );
}

struct Row<'a, A>(&'a mut [A], Normalization, f64);

impl<A: Arithmetic> Kernel for Row<'_, A> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self(row, function, epsilon) = self;
        let count = row.len() as f64;
        let (mean, factor) = if let Normalization::Layer | Normalization::Rms = function {
            let mean = match function {
                Normalization::Layer => total(row, |x| x) / count,
                _ => 0.0,
            };
            let variance = total(row, |x| (x - mean) * (x - mean)) / count;
            (mean, 1.0 / libm::sqrt(variance + epsilon))
        } else {
            // With the peak subtracted, no exponential overflows, and one of them is 1.
            let mut peaks = [row[0]; MAX_LANES];
            for chunk in row.chunks(MAX_LANES) {
                for (peak, &value) in peaks.iter_mut().zip(chunk) {
                    *peak = peak.larger(value);
                }
            }
            let peak = peaks.into_iter().fold(row[0], A::larger);
            for value in &mut *row {
                *value = value.minus(peak).exponential();
            }
            (0.0, 1.0 / total(row, |x| x))
        };
        for value in row {
            *value = A::from_f64((value.to_f64() - mean) * factor);
        }
    }
}

/// `Σ term(x)` in `f64`, in an order that is the same on every instruction set.
#[inline(always)]
fn total<A: Element>(row: &[A], term: impl Fn(f64) -> f64) -> f64 {
    let (mut sums, (chunks, rest)) = ([0.0; MAX_LANES], row.as_chunks::<MAX_LANES>());
    for chunk in chunks {
        repeat!(lane < MAX_LANES => sums[lane] += term(chunk[lane].to_f64()));
    }
    let rest = rest.iter().map(|value| term(value.to_f64()));
    sums.into_iter().chain(rest).sum()
}
