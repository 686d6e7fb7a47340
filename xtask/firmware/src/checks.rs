//! Random products against plain loops that share no code with tilewise.
//!
//! The operands are windows, of every layout and alignment, on one table of values that stays in
//! flash. The values are integers, so the sums are exact in every type. The WebAssembly module runs
//! these checks too.

use core::ptr::NonNull;

use fastrand::Rng;
use tilewise_core::{
    Activation, Channels, DType, Element, Epilogue, FixedScale, MatrixView, MatrixViewMut,
    Requantization, Rounding, Serial,
};
use tilewise_sparse::{BsrView, CscView, CsrView, SparseIndex, SparseView, spmm, spmv};
use tilewise_stage::{GemmOptions, gemm};

/// An array with `$value` at each `$index`, made at compile time.
#[macro_export]
macro_rules! table {
    (|$index:ident| $value:expr) => {{
        let mut $index = 0;
        let mut table = [$value; _];
        while $index < (&table as &[_]).len() {
            table[$index] = $value;
            $index += 1;
        }
        table
    }};
}

/// Pseudo-random bits for each index.
pub const fn hash(index: usize) -> u32 {
    let bits = (index as u32 + 1).wrapping_mul(0x9e37_79b1);
    let bits = (bits ^ bits >> 15).wrapping_mul(0x85eb_ca6b);
    bits ^ bits >> 13
}

/// The length of the table of values.
pub const POOL: usize = 1 << 14;

/// The values. A check takes a copy of them in its own type.
pub static BYTES: [i8; POOL] = table!(|index| hash(index) as i8);

/// Sizes on both sides of the kernels' steps, tiles and blocks.
const SIDES: [usize; 14] = [0, 1, 1, 1, 2, 3, 4, 5, 7, 8, 13, 33, 128, 131];
const DEPTHS: [usize; 16] = [
    0, 1, 3, 4, 5, 14, 16, 31, 33, 64, 67, 130, 256, 258, 515, 1104,
];

/// The most outputs and sparse entries for which the smallest board has room.
const OUTPUTS: usize = 600;
const ENTRIES: usize = 1200;

/// The multiplier and the shift of each channel. A few have short shifts or are negative, which
/// the quick way to requantise declines.
const fn factor(channel: usize) -> (i32, u8) {
    let bits = hash(channel);
    match channel % 32 {
        9 => (bits as i32 >> 16, 24),
        20 => (bits as i32, 32),
        _ => ((bits >> 1) as i32, 38 + (bits % 5) as u8),
    }
}

static SCALES: [FixedScale; 131] =
    table!(|channel| FixedScale::new(factor(channel).0, factor(channel).1).unwrap());

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Where a matrix lies in the table.
#[derive(Clone, Copy)]
struct Window {
    start: isize,
    size: [usize; 2],
    strides: [isize; 2],
}

impl Window {
    /// Row-major or column-major, perhaps with padding, gaps, repeats or an axis reversed.
    fn draw(random: &mut Rng, size: [usize; 2]) -> Option<Self> {
        let (inner, step) = (random.usize(..2), pick(random, &[1, 1, 1, 1, 1, 2, -1, 0]));
        let mut strides = [size[inner] as isize * step + random.isize(0..3); 2];
        strides[inner] = step;
        let reach = [0, 1].map(|axis| size[axis].saturating_sub(1) as isize * strides[axis]);
        let start = random.isize(0..8) - reach[0].min(0) - reach[1].min(0);
        let fits = start + reach[0].max(0) + reach[1].max(0) < POOL as isize;
        fits.then_some(Self {
            start,
            size,
            strides,
        })
    }

    fn at(&self, row: usize, column: usize) -> i32 {
        let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
        BYTES[(self.start + offset) as usize].into()
    }

    fn view<'a, T: Element>(&self, pool: &'a [T; POOL]) -> MatrixView<'a, T> {
        // SAFETY: `draw` has kept every position inside the table.
        unsafe {
            let origin = NonNull::from(pool).cast().offset(self.start);
            MatrixView::from_raw_parts(origin, self.size, self.strides)
        }
    }
}

/// Writes a product to an output, and says whether it ran.
type Product<'a, O> =
    dyn FnMut(MatrixViewMut<'_, O>, &Epilogue<'_, <O as Element>::Acc>) -> bool + 'a;

/// An output and its epilogue.
struct Output {
    size: [usize; 2],
    by_rows: bool,
    /// Alpha and beta.
    factors: [i32; 2],
    zero_points: [i8; 2],
    /// For the bias and for the scales: the same everywhere (0), by rows (1) or by columns (2).
    axes: [usize; 2],
    is_relu: bool,
    /// The rounding, the zero point, and the least and the greatest value.
    requantization: Option<(Rounding, [i8; 3])>,
}

impl Output {
    fn draw<T: Element>(random: &mut Rng) -> Option<Self> {
        let size = [pick(random, &SIDES), pick(random, &SIDES)];
        let is_quantized = T::DTYPE == DType::I8 && random.u8(..4) > 0;
        let rounding = pick(random, &[Rounding::HalfUp, Rounding::Tflite]);
        let limits = [random.i8(..), random.i8(..-64), random.i8(64..)];
        let mut zero_point = || pick(random, &[0, 0, -128, 127, 3]) * i8::from(is_quantized);
        (size[0] * size[1] <= OUTPUTS).then_some(Self {
            size,
            zero_points: [zero_point(), zero_point()],
            by_rows: random.bool(),
            factors: pick(random, &[[1, 0], [1, 0], [1, 0], [-1, 0], [2, 3]]),
            axes: [random.usize(..3), random.usize(..3)],
            is_relu: !T::DTYPE.is_complex() && random.bool(),
            requantization: is_quantized.then_some((rounding, limits)),
        })
    }

    fn channels<'a, V: Copy>(&self, axis: usize, values: &'a [V]) -> Channels<'a, V> {
        match axis {
            0 => Channels::Uniform(values[0]),
            1 => Channels::PerRow(&values[..self.size[0]]),
            _ => Channels::PerColumn(&values[..self.size[1]]),
        }
    }

    /// What becomes of the sum at (`i`, `j`), where C was `old`.
    fn finish(&self, sum: i32, old: i32, i: usize, j: usize) -> i64 {
        let [bias, scale] = self.axes.map(|axis| [0, i, j][axis]);
        let value = self.factors[0] * sum + self.factors[1] * old + 9 * i32::from(BYTES[bias]);
        let value = i64::from(if self.is_relu { value.max(0) } else { value });
        let Some((rounding, [zero, least, most])) = self.requantization else {
            return value;
        };
        let half_up = |value: i64, shift: u8| (value + (1 << (shift - 1))) >> shift;
        let (product, shift) = (value * i64::from(factor(scale).0), factor(scale).1);
        let high = half_up(product, 31);
        let scaled = match rounding {
            Rounding::Tflite if shift > 31 => high.signum() * half_up(high.abs(), shift - 31),
            _ => half_up(product, shift),
        };
        (scaled + i64::from(zero)).clamp(least.into(), most.into())
    }

    /// Whether `product` writes what `sum` says, and nothing beyond C.
    #[inline(never)]
    fn is_right<O: Element>(
        &self,
        sum: &dyn Fn(usize, usize) -> i32,
        product: &mut Product<'_, O>,
    ) -> bool {
        let ([m, n], number) = (self.size, |value: i32| O::Acc::from_i64(value.into()));
        let biases: [_; 131] = core::array::from_fn(|index| number(9 * i32::from(BYTES[index])));
        let mut epilogue = Epilogue::new()
            .with_alpha(number(self.factors[0]))
            .with_beta(number(self.factors[1]))
            .with_bias(self.channels(self.axes[0], &biases))
            .with_activation(Activation::ALL[usize::from(self.is_relu)]);
        if let Some((rounding, [zero, least, most])) = self.requantization {
            let steps = Requantization::new(self.channels(self.axes[1], &SCALES), zero);
            let steps = steps.with_rounding(rounding).with_range(least..=most);
            let [a_zero, b_zero] = self.zero_points;
            epilogue = epilogue
                .with_zero_points(a_zero, b_zero)
                .with_requantization(steps);
        }
        let old = O::from_i64(-7);
        let mut buffer = [old; OUTPUTS + 4];
        let (c, rest) = buffer.split_at_mut(m * n);
        let view = match self.by_rows {
            true => MatrixViewMut::row_major(&mut *c, m, n),
            false => MatrixViewMut::column_major(&mut *c, m, n),
        };
        view.is_ok_and(|view| product(view, &epilogue))
            && rest.iter().all(|&value| value == old)
            && c.iter().enumerate().all(|(at, &found)| {
                let (i, j) = if self.by_rows {
                    (at / n, at % n)
                } else {
                    (at % m, at / m)
                };
                found == O::from_i64(self.finish(sum(i, j), -7, i, j))
            })
    }
}

/// Checks so many dense products, given [`BYTES`] in the type `T`.
#[inline(never)]
pub fn dense<T: Element, O: Element<Acc = T::Acc>>(
    pool: &[T; POOL],
    mut cases: usize,
) -> Result<(), &'static str> {
    let random = &mut Rng::with_seed(1);
    while cases > 0 {
        let Some(output) = Output::draw::<T>(random) else {
            continue;
        };
        let ([m, n], k) = (output.size, pick(random, &DEPTHS));
        let [Some(a), Some(b)] = [[m, k], [k, n]].map(|size| Window::draw(random, size)) else {
            continue;
        };
        let [a_zero, b_zero] = output.zero_points.map(i32::from);
        let sum = |i, j| {
            (0..k)
                .map(|p| (a.at(i, p) - a_zero) * (b.at(p, j) - b_zero))
                .sum()
        };
        let is_right = output.is_right::<O>(&sum, &mut |c, epilogue| {
            let options = GemmOptions::new();
            gemm(c, a.view(pool), b.view(pool), epilogue, options).is_ok()
        });
        is_right.then_some(()).ok_or("gemm")?;
        cases -= 1;
    }
    Ok(())
}

/// The structure of a sparse matrix, in blocks.
struct Pattern<I> {
    offsets: [I; 132],
    indices: [I; ENTRIES],
}

impl<I: SparseIndex> Pattern<I> {
    /// Lanes that are empty, sparse or full, for as long as there is room.
    fn draw(&mut self, random: &mut Rng, lanes: usize, places: usize, room: usize) -> Option<()> {
        let mut len = 0;
        for lane in 0..lanes {
            let density = pick(random, &[0, 10, 25, 25, 100, 256]);
            for place in 0..places {
                if len < room && random.u32(..256) < density {
                    self.indices[len] = I::try_from_usize(place)?;
                    len += 1;
                }
            }
            self.offsets[lane + 1] = I::try_from_usize(len)?;
        }
        Some(())
    }

    fn span(&self, lane: usize) -> core::ops::Range<usize> {
        self.offsets[lane].index()..self.offsets[lane + 1].index()
    }
}

/// Checks so many sparse products in CSR, BSR and CSC, given [`BYTES`] in the type `T`.
#[inline(never)]
pub fn sparse<T: Element, I: SparseIndex, O: Element<Acc = T::Acc>>(
    pool: &[T; POOL],
    mut cases: usize,
) -> Result<(), &'static str> {
    let random = &mut Rng::with_seed(2);
    let mut pattern = Pattern {
        offsets: [I::default(); 132],
        indices: [I::default(); ENTRIES],
    };
    while cases > 0 {
        let Some(output) = Output::draw::<T>(random) else {
            continue;
        };
        let ([m, n], k) = (output.size, pick(random, &DEPTHS));
        let block @ (height, width) = pick(random, &[(1, 1), (1, 1), (1, 4), (1, 16), (2, 2)]);
        let Some(b) = Window::draw(random, [k, n]).filter(|_| m % height + k % width == 0) else {
            continue;
        };
        let is_csc = block == (1, 1) && k < 131 && random.u8(..8) == 0;
        let (lanes, places) = if is_csc {
            (k, m)
        } else {
            (m / height, k / width)
        };
        let (area, first) = (height * width, random.usize(..4));
        let room = ENTRIES.min(POOL / 2 / area);
        pattern
            .draw(random, lanes, places, room)
            .ok_or("an index")?;
        let offsets = &pattern.offsets[..=lanes];
        let indices = &pattern.indices[..offsets[lanes].index()];
        let values = &pool[first..][..indices.len() * area];
        let a = match block {
            _ if is_csc => {
                CscView::from_slices((m, k), offsets, indices, values).map(SparseView::Csc)
            }
            (1, 1) => CsrView::from_slices((m, k), offsets, indices, values).map(SparseView::Csr),
            _ => BsrView::from_slices((m, k), block, offsets, indices, values).map(SparseView::Bsr),
        };
        let a = a.or(Err("the sparse view"))?;

        let [a_zero, b_zero] = output.zero_points.map(i32::from);
        let term =
            |slot: usize, p, j| (i32::from(BYTES[first + slot]) - a_zero) * (b.at(p, j) - b_zero);
        let sum = |i: usize, j| -> i32 {
            if is_csc {
                let slots = (0..k).flat_map(|p| pattern.span(p).map(move |slot| (slot, p)));
                let in_row = slots.filter(|&(slot, _)| indices[slot].index() == i);
                return in_row.map(|(slot, p)| term(slot, p, j)).sum();
            }
            let line = |entry: usize| -> i32 {
                let (slot, p) = (
                    entry * area + i % height * width,
                    indices[entry].index() * width,
                );
                (0..width).map(|step| term(slot + step, p + step, j)).sum()
            };
            pattern.span(i / height).map(line).sum()
        };
        let b = b.view(pool);
        let is_right = output.is_right::<O>(&sum, &mut |c, epilogue| match (n, b.as_slice()) {
            (1, Some(x)) => c
                .into_slice()
                .is_some_and(|y| spmv(y, &a, x, epilogue, &Serial).is_ok()),
            _ => spmm(c, &a, b, epilogue, &Serial).is_ok(),
        });
        is_right.then_some(()).ok_or("spmv or spmm")?;
        cases -= 1;
    }
    Ok(())
}
