//! Counts the instructions of single layers, with their weights in flash.
//!
//! An int8 layer has a zero point on its input, and a bias and a scale for each row. Every size,
//! stride and option is hidden from the compiler. `products` checks these kernels' results.
#![no_std]
#![no_main]

use core::hint::black_box;

use cortex_m_semihosting::hprintln;
use firmware::checks::hash;
use firmware::{Clock, table};
use tilewise_core::Channels::PerRow;
use tilewise_core::{
    Activation, Element, Epilogue, FixedScale, MatrixView, MatrixViewMut, Requantization, Rounding,
    Serial,
};
use tilewise_sparse::{BsrView, CsrView, SparseIndex, SparseTensor, spmm, spmv};
use tilewise_stage::{GemmOptions, gemm};

const ROWS: usize = 128;
const DEPTH: usize = 256;

static BYTES: [i8; ROWS * DEPTH] = table!(|index| hash(index) as i8);
static FLOATS: [f32; 64 * 64] = table!(|index| hash(index) as i8 as f32 / 64.0);
static BIASES: [i32; ROWS] = table!(|row| hash(row) as i16 as i32);
static SCALES: [FixedScale; ROWS] =
    table!(|row| FixedScale::from_f64(5e-4 + row as f64 * 1e-6).unwrap());

/// The offsets and indices of [`ROWS`] rows of `$columns`, with `$entries` at random places.
macro_rules! pattern {
    ($index:ty, $columns:expr, $entries:expr) => {{
        static PATTERN: ([$index; ROWS + 1], [$index; $entries]) = {
            let (mut offsets, mut indices) = ([0; ROWS + 1], [0; $entries]);
            let (mut place, mut taken) = (0, 0);
            while place < ROWS * $columns {
                // Knuth's selection sampling.
                if hash(place) as usize % (ROWS * $columns - place) < $entries - taken {
                    indices[taken] = (place % $columns) as $index;
                    taken += 1;
                }
                offsets[place / $columns + 1] = taken as $index;
                place += 1;
            }
            (offsets, indices)
        };
        (&PATTERN.0[..], &PATTERN.1[..])
    }};
}

/// Whether A, and whether B, is row-major.
type Layouts = [bool; 2];

const BY_ROWS: Layouts = [true, true];

fn matrix<T: Element>(values: &[T], size: [usize; 2], by_rows: bool) -> Option<MatrixView<'_, T>> {
    let ([rows, columns], values) = (size, &values[..size[0] * size[1]]);
    match by_rows {
        true => MatrixView::row_major(values, rows, columns).ok(),
        false => MatrixView::column_major(values, rows, columns).ok(),
    }
}

fn int8(rows: usize, rounding: Rounding) -> Epilogue<'static, i32> {
    let requantization = Requantization::new(PerRow(&SCALES[..rows]), -5);
    Epilogue::new()
        .with_zero_points(0, 3)
        .with_bias(PerRow(&BIASES[..rows]))
        .with_requantization(requantization.with_rounding(rounding))
}

fn float(rows: usize) -> Epilogue<'static, f32> {
    Epilogue::new()
        .with_bias(PerRow(&FLOATS[..rows]))
        .with_activation(Activation::Relu)
}

struct Bench(Clock);

impl Bench {
    /// Prints what `product` takes, given an output of this size.
    #[inline(never)]
    fn report<T: Element>(
        &mut self,
        name: &str,
        [m, n, k]: [usize; 3],
        mut product: impl FnMut(&mut [T]) -> bool,
    ) -> Option<()> {
        let (mut words, mut is_done) = ([0u32; 1024], false);
        let c = &mut bytemuck::cast_slice_mut(&mut words)[..m * n];
        let count = self.0.count(&mut || is_done = product(black_box(c)))?;
        hprintln!("instructions {} {}×{}×{} {}", count, m, n, k, name);
        is_done.then_some(())
    }

    #[inline(never)]
    fn dense<T: Element>(
        &mut self,
        name: &str,
        size @ [m, n, k]: [usize; 3],
        layouts: Layouts,
        (values, epilogue): (&[T], Epilogue<'_, T::Acc>),
    ) -> Option<()> {
        let a = matrix(values, [m, k], layouts[0])?;
        let b = matrix(values, [k, n], layouts[1])?;
        self.report::<T>(name, size, |c| {
            let (a, b, epilogue) = black_box((a, b, &epilogue));
            MatrixViewMut::row_major(c, m, n)
                .is_ok_and(|c| gemm(c, a, b, epilogue, GemmOptions::new()).is_ok())
        })
    }

    #[inline(never)]
    fn pruned<T: Element, I: SparseIndex>(
        &mut self,
        name: &str,
        a: &impl SparseTensor<T, I>,
        n: usize,
        (values, epilogue): (&[T], Epilogue<'_, T::Acc>),
    ) -> Option<()> {
        let (m, k) = a.shape();
        let b = matrix(values, [k, n], true)?;
        self.report::<T>(name, [m, n, k], |c| {
            let (a, b, epilogue) = black_box((a, b, &epilogue));
            match n {
                1 => spmv(c, a, &values[..k], epilogue, &Serial).is_ok(),
                _ => MatrixViewMut::row_major(c, m, n)
                    .is_ok_and(|c| spmm(c, a, b, epilogue, &Serial).is_ok()),
            }
        })
    }
}

fn count_every_layer() -> Option<()> {
    const SHAPE: (usize, usize) = (ROWS, DEPTH);
    const TENTH: usize = ROWS * DEPTH / 10 + 1;

    let mut bench = Bench(Clock::start()?);
    let bytes = |rows| (&BYTES[..], int8(rows, Rounding::HalfUp));
    let floats = |rows| (&FLOATS[..], float(rows));
    for size in [[ROWS, 1, DEPTH], [64, 64, 64]] {
        let tflite = (&BYTES[..], int8(size[0], Rounding::Tflite));
        bench.dense("i8", size, BY_ROWS, bytes(size[0]))?;
        bench.dense("i8, TFLite's rounding", size, BY_ROWS, tflite)?;
        bench.dense("i8, both by columns", size, [false, false], bytes(size[0]))?;
    }
    bench.dense("i8, B by columns", [64, 64, 64], [true, false], bytes(64))?;
    bench.dense("i8, A by columns", [64, 64, 64], [false, true], bytes(64))?;
    for size in [
        [127, 1, 255],
        [10, 1, 32],
        [30, 1, 1001],
        [16, 99, 27],
        [32, 7, 300],
    ] {
        bench.dense("i8", size, BY_ROWS, bytes(size[0]))?;
    }

    let (offsets, indices) = pattern!(u16, DEPTH, TENTH);
    let csr = CsrView::from_slices(SHAPE, offsets, indices, &BYTES[..TENTH]).ok()?;
    bench.pruned("i8, 90% pruned", &csr, 1, bytes(ROWS))?;
    bench.pruned("i8, 90% pruned", &csr, 8, bytes(ROWS))?;
    let csr = CsrView::from_slices(SHAPE, offsets, indices, &FLOATS[..TENTH]).ok()?;
    bench.pruned("f32, 90% pruned", &csr, 1, floats(ROWS))?;
    bench.pruned("f32, 90% pruned", &csr, 8, floats(ROWS))?;
    let (offsets, indices) = pattern!(u32, DEPTH, TENTH);
    let csr = CsrView::from_slices(SHAPE, offsets, indices, &BYTES[..TENTH]).ok()?;
    bench.pruned("i8, 90% pruned, u32 indices", &csr, 1, bytes(ROWS))?;
    let (offsets, indices) = pattern!(u16, DEPTH / 4, TENTH / 4);
    let values = &BYTES[..4 * indices.len()];
    let bsr = BsrView::from_slices(SHAPE, (1, 4), offsets, indices, values).ok()?;
    bench.pruned("i8, 90% pruned in blocks of 1×4", &bsr, 1, bytes(ROWS))?;

    bench.dense("f32", [64, 1, 64], BY_ROWS, floats(64))?;
    bench.dense(
        "f32, both by columns",
        [64, 1, 64],
        [false, false],
        floats(64),
    )?;
    bench.dense("f32", [32, 32, 32], BY_ROWS, floats(32))
}

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::finish(count_every_layer().ok_or("a layer was refused, or took too long to count"))
}
