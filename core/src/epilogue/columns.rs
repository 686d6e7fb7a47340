//! The epilogue for a core without SIMD, where it is fastest to apply all the steps in one loop.
//!
//! In an int8 layer of ordinary depth, calling [`Epilogue::write`] for each element would cost as
//! much as computing the sums. So the usual cases (alpha 1, beta 0, no GELU, scales from 0 to ¼)
//! have fast loops, which test the options once for each column and requantise in 32-bit
//! arithmetic.
#![allow(unsafe_code)]

use core::slice;

use super::{Activation, Channels, Epilogue, FixedScale, Rounding};
use crate::{DType, Element, MatrixViewMut, Scalar};

impl<A: Scalar> Epilogue<'_, A> {
    /// Writes a block of the output from its sums, whose columns start `height` apart. The block's
    /// corner is the element at (`top`, `left`) of the whole output.
    ///
    /// # Panics
    ///
    /// If there are too few sums, or the block is outside the size that [`check`](Self::check)
    /// accepts.
    #[inline(never)]
    pub fn write_columns<O: Element<Acc = A>>(
        &self,
        out: &mut MatrixViewMut<'_, O>,
        (sums, height): (&[A], usize),
        [top, left]: [usize; 2],
    ) {
        if out.is_empty() {
            return;
        }
        let ([rows, columns], [down, across]) = (out.size(), out.strides());
        let is_usual = self.alpha == A::ONE
            && self.beta == A::ZERO
            && (A::DTYPE.is_integer() || self.activation != Activation::Gelu);
        let (no_bias, is_relu) = (
            Channels::Uniform(A::ZERO),
            self.activation == Activation::Relu,
        );
        let bias = self.bias.as_ref().unwrap_or(&no_bias);
        for index in 0..columns {
            let (sums, column) = (&sums[index * height..][..rows], left + index);
            let line = Column {
                out: Cursor {
                    at: out.as_mut_ptr().wrapping_offset(index as isize * across),
                    step: down,
                },
                bias: Cursor::down(bias, top, column, rows),
                sums,
            };
            // SAFETY: the view has an element for each sum, and `Cursor::down` checks the others.
            let done = unsafe {
                match &self.requantization {
                    _ if !is_usual => 0,
                    Some(steps) if A::DTYPE == DType::I32 => {
                        let scales = Cursor::down(&steps.scales, top, column, rows);
                        let clamp = Clamp::new(steps.zero_point, steps.range, is_relu);
                        match steps.rounding {
                            Rounding::HalfUp => line.requantize::<false>(scales, &clamp),
                            Rounding::Tflite => line.requantize::<true>(scales, &clamp),
                        }
                    }
                    _ => line.add_bias(is_relu),
                }
            };
            if done < rows {
                // SAFETY: as above.
                unsafe { self.write_each(line.out, sums, done, [top, column]) };
            }
        }
    }

    /// Writes a column's elements from row `first` on, for the cases that the fast loops leave out.
    ///
    /// # Safety
    ///
    /// `out` must reach one element for each sum.
    #[inline(never)]
    unsafe fn write_each<O: Element<Acc = A>>(
        &self,
        out: Cursor<O>,
        sums: &[A],
        first: usize,
        [top, column]: [usize; 2],
    ) {
        for (row, &sum) in sums.iter().enumerate().skip(first) {
            // SAFETY: the caller's promise.
            let out = unsafe { &mut *out.at.offset(row as isize * out.step) };
            self.write(out, sum, top + row, column);
        }
    }
}

/// A pointer that moves down a column.
#[derive(Clone, Copy)]
struct Cursor<T> {
    at: *mut T,
    step: isize,
}

impl<T> Cursor<T> {
    /// A read-only cursor over the values that `channels` has for `rows` elements of a column.
    #[inline(always)]
    fn down(channels: &Channels<'_, T>, row: usize, column: usize, rows: usize) -> Self {
        let (values, step) = match channels {
            Channels::Uniform(value) => (slice::from_ref(value), 0),
            Channels::PerRow(values) => (&values[row..][..rows], 1),
            Channels::PerColumn(values) => (slice::from_ref(&values[column]), 0),
        };
        let at = values.as_ptr().cast_mut();
        Self { at, step }
    }

    #[inline(always)]
    fn next(&mut self) -> *mut T {
        let at = self.at;
        self.at = at.wrapping_offset(self.step);
        at
    }
}

/// Adding the zero point and clamping, arranged so that both comparisons are with zero: each is
/// then one instruction on Arm.
struct Clamp {
    /// `2 · (zero point − least value) + 1`. It counts in halves, and the last half does the
    /// rounding.
    offset: i32,
    /// The greatest value, less the least.
    width: i32,
    most: i32,
}

impl Clamp {
    #[inline(always)]
    fn new(zero_point: i8, range: [i8; 2], is_relu: bool) -> Self {
        let (zero, mut least, most) = (zero_point.into(), range[0].into(), range[1].into());
        // The fast loop takes no negative scale, so ReLU is the same as clamping at the zero point.
        if is_relu {
            least = i32::max(least, zero).min(most);
        }
        Self {
            offset: 2 * (zero - least) + 1,
            width: most - least,
            most,
        }
    }
}

/// What the fast loops read and write for one column. Each loop returns how many elements it wrote,
/// and is safe to call if every cursor reaches one element for each sum.
#[derive(Clone, Copy)]
struct Column<'a, O: Element> {
    out: Cursor<O>,
    bias: Cursor<O::Acc>,
    sums: &'a [O::Acc],
}

impl<O: Element> Column<'_, O> {
    #[inline(always)]
    unsafe fn add_bias(mut self, is_relu: bool) -> usize {
        for sum in self.sums {
            // SAFETY: the caller's promise.
            unsafe {
                let value = sum.plus(*self.bias.next());
                *self.out.next() = O::narrow(if is_relu { value.relu() } else { value });
            }
        }
        self.sums.len()
    }

    /// Requantises `i32` sums, and stops early at the first scale that has no usable
    /// [high shift](FixedScale::high_shifts).
    #[inline(never)]
    unsafe fn requantize<const TWICE: bool>(
        &self,
        mut scales: Cursor<FixedScale>,
        clamp: &Clamp,
    ) -> usize {
        let (
            Self {
                mut out,
                mut bias,
                sums,
            },
            &Clamp {
                offset,
                width,
                most,
            },
        ) = (*self, clamp);
        let mut rest = sums.iter();
        while let [sum, ..] = rest.as_slice() {
            // SAFETY: the caller's promise.
            let (bias, scale) = unsafe { (*bias.next(), &*scales.next()) };
            let shift = scale.high_shifts[usize::from(TWICE)];
            if shift > 31 {
                break;
            }
            let sum: i32 = bytemuck::cast(sum.plus(bias));
            let mut product = i64::from(sum) * i64::from(scale.multiplier);
            if TWICE {
                product += i64::from(FixedScale::nudge(sum < 0));
            }
            // The low word lies below the bit that decides the rounding.
            let halves = (product >> 32) as i32 >> shift;
            let above_least = ((halves + offset) >> 1).max(0);
            let value = (above_least - width).min(0) + most;
            let value = match O::DTYPE {
                DType::I8 => bytemuck::cast(value as i8),
                _ => bytemuck::cast(value),
            };
            // SAFETY: the caller's promise.
            unsafe { out.next().write(value) };
            rest.next();
        }
        sums.len() - rest.len()
    }
}
