//! Kernels in plain Rust, for every type and core. The panel holds B's values as they are summed.

use core::mem::MaybeUninit;
use core::ptr;

use tilewise_core::{DType, Element, Scalar};

use super::{Factor, Panel, TILE};

const CAPACITY: usize = 128;

/// For each step of the depth, the value of each column.
pub(super) struct Values<A>([MaybeUninit<A>; CAPACITY]);

impl<T: Element> Panel<T> for Values<T::Acc> {
    const CAPACITY: usize = CAPACITY;

    #[inline(always)]
    fn new() -> Self {
        Self([MaybeUninit::uninit(); CAPACITY])
    }

    #[inline(never)]
    unsafe fn load(&mut self, b: &Factor<'_, T>, zero_point: T::Acc) {
        let ([width, depth], [across, down]) = (b.matrix.size(), b.matrix.strides());
        for column in 0..width {
            let mut from = b.matrix.as_ptr().wrapping_offset(column as isize * across);
            let mut to = self.0.as_mut_ptr().wrapping_add(column);
            for _ in 0..depth {
                // SAFETY: the position is inside `b`, which fits the panel.
                unsafe {
                    let value = match T::DTYPE.is_integer() {
                        true => b.read(from).minus(zero_point),
                        false => b.read(from),
                    };
                    to.write(MaybeUninit::new(value));
                }
                (from, to) = (from.wrapping_offset(down), to.wrapping_add(width));
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply(&self, a: &Factor<'_, T>, b: &Factor<'_, T>, sums: &mut [T::Acc]) {
        let panel = self.0.as_ptr().cast::<T::Acc>();
        // SAFETY: the caller's promises.
        unsafe {
            if b.matrix.rows() == 1 {
                tiles::<T, TILE, 1>(a, panel.cast(), sums);
            } else if const { matches!(T::Acc::DTYPE, DType::F32) } {
                // A floating-point unit's 32 registers hold 4×4 sums; the core has only a dozen.
                tiles::<T, TILE, TILE>(a, panel.cast(), sums);
            } else {
                tiles::<T, 1, TILE>(a, panel.cast(), sums);
            }
        }
    }
}

/// Repeats `$body` for `$index` from zero to below `$count`, which is at most four. A build for
/// size does not unroll a loop, and an array that a loop indexes cannot live in registers.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!($index < $count => $body; 0 1 2 3)
    };
    ($index:ident < $count:expr => $body:expr; $($value:literal)*) => {{$(
        let $index: usize = $value;
        if $index < $count {
            $body;
        }
    )*}};
}

/// [`Panel::multiply`] for a panel of `WIDTH` columns, with `ROWS` rows of sums in registers.
#[inline(never)]
unsafe fn tiles<T: Element, const ROWS: usize, const WIDTH: usize>(
    a: &Factor<'_, T>,
    panel: *const [T::Acc; WIDTH],
    sums: &mut [T::Acc],
) {
    let (rows, down) = (a.matrix.rows(), a.matrix.strides()[0]);
    let (height, mut corner) = (sums.len() / WIDTH, sums.as_mut_ptr());
    let (mut row, mut top) = (a.matrix.as_ptr(), 0);
    while top < rows {
        let (mut starts, mut tile) = ([ptr::null(); ROWS], [[T::Acc::ZERO; WIDTH]; ROWS]);
        // SAFETY: `sums` is padded to whole tiles, and a tile that overhangs `a` repeats its last
        // row. The panel is as deep as `a`.
        unsafe {
            unrolled!(i < ROWS => {
                starts[i] = row;
                top += 1;
                if top < rows {
                    row = row.offset(down);
                }
                unrolled!(j < WIDTH => tile[i][j] = *corner.add(j * height + i));
            });
            add_products(&mut tile, a, starts, panel);
            unrolled!(i < ROWS => unrolled!(j < WIDTH => *corner.add(j * height + i) = tile[i][j]));
            corner = corner.add(ROWS);
        }
    }
}

/// Adds the products of the rows of `a` that begin at `starts` with the panel to `tile`.
#[inline(always)]
unsafe fn add_products<T: Element, const ROWS: usize, const WIDTH: usize>(
    tile: &mut [[T::Acc; WIDTH]; ROWS],
    a: &Factor<'_, T>,
    mut starts: [*const T; ROWS],
    mut panel: *const [T::Acc; WIDTH],
) {
    let (mut depth, along) = (a.matrix.columns(), a.matrix.strides()[1]);
    // SAFETY: the rows and the panel are as deep as `a`, which is not empty.
    unsafe {
        #[cfg(arm_thumb1)]
        if const { matches!(T::DTYPE, DType::I8) } {
            let sums = &mut *ptr::from_mut(tile).cast();
            let rows = &*ptr::from_ref(&starts).cast::<[*const i8; ROWS]>();
            return super::thumb1::add_products(sums, rows, (along, depth), panel.cast());
        }
        // Takes one step of any stride, or several along contiguous rows.
        macro_rules! advance {
            ($steps:expr, $stride:expr) => {
                unrolled!(step < $steps => {
                    let values = *panel.add(step);
                    unrolled!(i < ROWS => {
                        let factor = a.read(starts[i].add(step));
                        unrolled!(j < WIDTH => {
                            tile[i][j] = tile[i][j].plus(factor.times(values[j]));
                        });
                    });
                });
                unrolled!(i < ROWS => starts[i] = starts[i].wrapping_offset($steps * $stride));
                (panel, depth) = (panel.add($steps), depth - $steps);
            };
        }
        // A small tile does too little work in a step to pay for advancing its pointers, so it
        // takes four steps at a time.
        while ROWS * WIDTH <= TILE && along == 1 && depth >= 4 {
            advance!(4, 1);
        }
        while depth > 0 {
            advance!(1, along);
        }
    }
}
