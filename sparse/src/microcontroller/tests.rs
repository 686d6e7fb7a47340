//! The portable kernels against plain loops. `cargo xtask embedded` checks the assembly.

extern crate std;

use std::vec;
use std::vec::Vec;

use fastrand::Rng;
use tilewise_core::{
    Channels, Element, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar, ScopedThreads, Serial,
};

use super::multiply;
use crate::{BsrView, CsrView, SparseView};

/// Small integers, whose sums are exact in every type.
fn values<T: Element>(random: &mut Rng, len: usize) -> Vec<T> {
    (0..len).map(|_| T::from_i64(random.i64(-9..=9))).collect()
}

/// Checks products of random matrices, in CSR if the blocks are 1×1.
fn check<T: Element>(block: (usize, usize), epilogue: Epilogue<'_, T::Acc>) {
    let random = &mut Rng::with_seed(1);
    let executors: [&dyn Executor; 2] = [&Serial, &ScopedThreads::new(3)];
    for case in 0..100 {
        let [lanes, places, n] = [[0, 1, 33, 131], [0, 5, 40, 1100], [0, 1, 4, 7]]
            .map(|sizes| sizes[random.usize(..sizes.len())]);
        let (mut offsets, mut indices) = (vec![0], Vec::new());
        for _ in 0..lanes {
            let density = [0.0, 0.1, 0.1, 1.0][random.usize(..4)];
            indices.extend((0..places as u32).filter(|_| random.f32() < density));
            offsets.push(indices.len() as u32);
        }
        let (m, k) = (lanes * block.0, places * block.1);
        let entries = values::<T>(random, indices.len() * block.0 * block.1);
        let a = match block {
            (1, 1) => {
                CsrView::from_slices((m, k), &offsets, &indices, &entries).map(SparseView::Csr)
            }
            _ => BsrView::from_slices((m, k), block, &offsets, &indices, &entries)
                .map(SparseView::Bsr),
        };
        let (a, b) = (a.unwrap(), values::<T>(random, k * n));
        let b = match random.bool() {
            true => MatrixView::row_major(&b[..], k, n).unwrap(),
            false => MatrixView::column_major(&b[..], k, n).unwrap(),
        };
        let biases = values::<T::Acc>(random, m);
        let epilogue = epilogue.with_bias(Channels::PerRow(&biases));

        let [a_zero, b_zero] = epilogue.zero_points();
        let mut expected: Vec<_> = (0..m * n).map(|index| biases[index / n]).collect();
        for (i, p, value) in crate::SparseTensor::entries(&a) {
            for (j, sum) in expected[i * n..][..n].iter_mut().enumerate() {
                let factor = b.get(p, j).unwrap().widen().minus(b_zero);
                *sum = sum.plus(value.widen().minus(a_zero).times(factor));
            }
        }
        let mut found = values::<T::Acc>(random, m * n);
        let c = MatrixViewMut::row_major(&mut found[..], m, n).unwrap();
        let executor = executors[usize::from(case % 7 == 0)];
        let outcome = multiply::<_, _, _, false>(c, &a, b, &epilogue, executor);
        assert_eq!((outcome, found), (Some(Ok(())), expected), "{m}×{n}×{k}");
    }
}

#[test]
fn products_match_plain_loops() {
    check::<f32>((1, 1), Epilogue::new());
    for block in [(1, 1), (1, 4), (2, 3)] {
        check::<i8>(block, Epilogue::new().with_zero_points(-128, 127));
    }
}

#[test]
fn a_long_row_keeps_its_last_terms() {
    const LEN: u32 = 1_000_000;
    let (indices, tenths): (Vec<u32>, Vec<f32>) = (0..LEN).map(|column| (column, 0.1)).unzip();
    let a = CsrView::from_slices((1, indices.len()), &[0, LEN], &indices, &tenths).unwrap();
    let (a, x, mut sum) = (
        SparseView::Csr(a),
        MatrixView::column_vector(&tenths[..]),
        [0f32],
    );
    let y = MatrixViewMut::column_vector(&mut sum);
    multiply::<_, _, _, true>(y, &a, x, &Epilogue::new(), &Serial);
    assert!((sum[0] / 10_000.0 - 1.0).abs() < 1e-4, "{sum:?}");
}
