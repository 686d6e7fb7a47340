//! Checks every product that needs no heap against plain loops, in f32 and in i8.
#![no_std]
#![no_main]

use core::array;

use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut, Mnk, Serial};
use tilewise_sparse::{CsrView, spmm, spmv};
use tilewise_stage::{GemmOptions, gemm, workspace_bytes};

// Odd sizes that leave a ragged tile on each side, and more than one panel of depth.
const M: usize = 3;
const N: usize = 5;
const K: usize = 131;
/// One column in this many holds an entry of A.
const SPACING: usize = 3;
const ROW_ENTRIES: usize = K / SPACING;
const WORKSPACE: usize = workspace_bytes::<f32>(Mnk::new(M, N, K));

/// Small integers, whose sums are exact in f32.
fn value(index: usize) -> i32 {
    (index * 37 % 23) as i32 - 11
}

/// The column of A's stored entry number `entry`.
fn column(entry: usize) -> usize {
    entry % ROW_ENTRIES * SPACING + entry / ROW_ENTRIES % SPACING
}

/// Element (`i`, `j`) of A·B, where B's elements are `value(0..)` with the given strides.
fn expected(i: usize, j: usize, strides: [usize; 2]) -> i32 {
    let entries = i * ROW_ENTRIES..(i + 1) * ROW_ENTRIES;
    entries
        .map(|entry| value(entry) * value(column(entry) * strides[0] + j * strides[1]))
        .sum()
}

/// Runs `product` on a poisoned output of `columns` columns, and compares.
fn check<A: Element>(
    columns: usize,
    strides: [usize; 2],
    product: impl FnOnce(&mut [A]) -> Option<()>,
) -> Option<()> {
    let c = &mut [A::from_f64(1e9); M * N][..M * columns];
    product(c)?;
    let is_right =
        |at: usize| c[at].to_f64() == expected(at / columns, at % columns, strides).into();
    (0..c.len()).all(is_right).then_some(())
}

#[inline(never)]
fn check_all<T: Element>() -> Result<(), &'static str> {
    let element = |index| T::from_f64(value(index).into());
    let b: [T; K * N] = array::from_fn(element);
    let values: [T; M * ROW_ENTRIES] = array::from_fn(element);
    let indices: [u16; M * ROW_ENTRIES] = array::from_fn(|entry| column(entry) as u16);
    let offsets: [u16; M + 1] = array::from_fn(|row| (row * ROW_ENTRIES) as u16);
    let mut dense = [[T::ZERO; K]; M];
    for (entry, &value) in values.iter().enumerate() {
        dense[entry / ROW_ENTRIES][column(entry)] = value;
    }
    let dense = MatrixView::row_major(dense.as_flattened(), M, K).or(Err("the dense view"))?;
    let sparse =
        CsrView::from_slices((M, K), &offsets, &indices, &values).or(Err("the CSR view"))?;
    let epilogue = Epilogue::new();

    let row_major = MatrixView::row_major(&b, K, N);
    let column_major = MatrixView::column_major(&b, K, N);
    let one_column = MatrixView::row_major(&b[..K], K, 1);
    for (b, strides) in [
        (row_major, [N, 1]),
        (column_major, [1, K]),
        (one_column, [1, 0]),
    ] {
        let b = b.or(Err("the view of B"))?;
        check::<T::Acc>(b.columns(), strides, |c| {
            let mut workspace = [0; WORKSPACE];
            let c = MatrixViewMut::row_major(c, M, b.columns()).ok()?;
            gemm(
                c,
                dense,
                b,
                &epilogue,
                GemmOptions::new().with_workspace(&mut workspace),
            )
            .ok()
        })
        .ok_or("gemm")?;
        check::<T::Acc>(b.columns(), strides, |c| {
            let c = MatrixViewMut::row_major(c, M, b.columns()).ok()?;
            spmm(c, &sparse, b, &epilogue, &Serial).ok()
        })
        .ok_or("spmm")?;
    }
    check::<T::Acc>(1, [1, 0], |y| {
        spmv(y, &sparse, &b[..K], &epilogue, &Serial).ok()
    })
    .ok_or("spmv")
}

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::finish(check_all::<f32>().and_then(|()| check_all::<i8>()))
}
