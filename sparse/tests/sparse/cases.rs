//! Faults that other libraries have had, and shapes that are hard in other ways.

use tilewise_core::{Epilogue, MatrixViewMut, Tensor, TensorView};
use tilewise_sparse::{
    Coo, Csr, Format, KernelDispatcher, SparseError, SparseOptions, SparseTensor, SparseView,
    generate, ops, spmm, spmv,
};

use crate::model::{SERIAL, threads};

fn coo(shape: (usize, usize), triplets: &[(usize, usize, f64)]) -> Coo<f64> {
    Coo::from_triplets(shape, triplets.iter().copied()).unwrap()
}

#[test]
fn empty_dimensions_give_empty_results_with_all_their_offsets() {
    for (rows, depth, cols) in [(0, 4, 3), (3, 4, 0), (3, 0, 2)] {
        let (a, b) = (coo((rows, depth), &[]), coo((depth, cols), &[]));
        let plan = KernelDispatcher::plan_spgemm(&a, &b, SparseOptions::new()).unwrap();
        let product = plan.into_product(threads()).unwrap();
        assert_eq!(
            (product.shape(), product.offsets()),
            ((rows, cols), &vec![0; rows + 1][..])
        );
    }
}

#[test]
fn empty_rows_keep_their_offsets() {
    assert_eq!(coo((5, 3), &[]).to_csr().unwrap().offsets(), [0; 6]);
    assert_eq!(
        coo((5, 3), &[(1, 2, 1.0)]).to_csr().unwrap().offsets(),
        [0, 0, 1, 1, 1, 1]
    );
}

#[test]
fn repeated_columns_are_refused_or_summed() {
    let (offsets, cols, values) = (vec![0u32, 3, 3], vec![2, 0, 2], vec![10.0, 20.0, 30.0]);
    assert!(Csr::new((2, 3), offsets.clone(), cols.clone(), values.clone()).is_err());
    let summed = Csr::from_unsorted((2, 3), offsets, cols, values).unwrap();
    assert_eq!(
        summed.to_dense().unwrap().as_slice()[..3],
        [20.0, 0.0, 40.0]
    );
}

#[test]
fn triplets_may_come_in_any_order() {
    let (a, mut y) = (
        coo(
            (3, 3),
            &[(2, 0, 3.0), (0, 1, 1.0), (1, 1, 4.0), (2, 2, 2.0)],
        ),
        [f64::NAN; 3],
    );
    spmv(&mut y, &a, &[1.0, 10.0, 100.0], &Epilogue::new(), SERIAL).unwrap();
    assert_eq!(y, [10.0, 40.0, 203.0]);
}

#[test]
fn blocks_come_out_sorted() {
    assert_eq!(
        coo((2, 6), &[(0, 5, 8.0), (1, 0, 9.0)])
            .to_bsr((2, 2))
            .unwrap()
            .indices(),
        [0, 2]
    );
}

#[test]
fn nothing_is_dropped_for_being_small() {
    let tiny = coo((1, 1), &[(0, 0, 1e-20)]);
    assert!(
        KernelDispatcher::optimal_matmul(&tiny, &tiny)
            .unwrap()
            .entries()
            .eq([(0, 0, 1e-20 * 1e-20)])
    );
}

#[test]
fn reversed_and_broadcast_operands_are_read_right() {
    let a = coo((1, 2), &[(0, 0, 1.0), (0, 1, 10.0)]).to_csr().unwrap();
    let square = TensorView::new(&[1.0, 2.0, 3.0, 4.0], [2, 2])
        .finish()
        .unwrap();
    let cases = [
        (square.stepped(0, -1), [13.0, 24.0]),
        (square.stepped(1, -1), [42.0, 31.0]),
        (
            square.slice([0, 0], [1, 2]).unwrap().broadcast([2, 2]),
            [11.0, 22.0],
        ),
    ];
    for (b, expected) in cases {
        let mut c = [f64::NAN; 2];
        let b = b.unwrap().into_matrix().unwrap();
        spmm(
            MatrixViewMut::row_vector(&mut c),
            &a,
            b,
            &Epilogue::new(),
            SERIAL,
        )
        .unwrap();
        assert_eq!(c, expected);
    }
}

#[test]
fn vast_and_nearly_empty_operands_cost_only_their_entries() {
    const SIDE: usize = 1 << 31;
    let a = coo(
        (SIDE, SIDE),
        &[(7, SIDE - 1, 2.0), (SIDE - 1, 7, 3.0), (SIDE - 1, 9, 5.0)],
    );
    let product = KernelDispatcher::optimal_matmul(&a, &a).unwrap();
    assert_eq!(
        (product.format(), product.shape()),
        (Format::Coo, (SIDE, SIDE))
    );
    assert!(
        product
            .entries()
            .eq([(7, 7, 6.0), (7, 9, 10.0), (SIDE - 1, SIDE - 1, 6.0)])
    );
}

#[test]
fn a_product_too_large_is_refused_before_it_is_allocated() {
    let column: Csr<f64> = generate::pruned((100_000, 1), 0.0, 1).unwrap();
    let row = column.view().transposed();
    let too_many = SparseError::IndexOverflow {
        what: "entry count",
        value: 10_000_000_000,
        bits: 32,
    };
    assert_eq!(
        KernelDispatcher::optimal_matmul(&column, &row).err(),
        Some(too_many)
    );

    let short: Csr<f64> = generate::pruned((10, 1), 0.0, 1).unwrap();
    let row = row.to_csr().unwrap();
    let plan =
        KernelDispatcher::plan_spgemm(&short, &row, SparseOptions::new().with_memory_limit(1000))
            .unwrap();
    assert_eq!(
        plan.into_product(SERIAL),
        Err(SparseError::MemoryLimit {
            bytes: 12_000_000,
            limit: 1000
        })
    );
}

#[test]
fn rows_too_wide_for_narrow_indices_are_summed_right() {
    let a = generate::uniform::<f64, u32>((9000, 200_000), 9, 1)
        .unwrap()
        .map(|value| (4.0 * value).round())
        .unwrap();
    let x = Tensor::from_fn([200_000], |[col]| (col % 1009) as f64).unwrap();
    let mut sums = vec![0.0; 9000];
    a.entries()
        .for_each(|(row, col, value)| sums[row] += value * x.as_slice()[col]);
    for kernel in ["ell", "sweep"] {
        let plan =
            KernelDispatcher::plan_spmv(&a, SparseOptions::new().with_kernel(kernel)).unwrap();
        for (alpha, executor) in [(1.0, SERIAL), (2.0, SERIAL), (2.0, threads())] {
            let (mut y, epilogue) = (vec![f64::NAN; 9000], Epilogue::new().with_alpha(alpha));
            plan.run(&mut y, x.as_slice(), &epilogue, executor).unwrap();
            assert!(
                y.into_iter().eq(sums.iter().map(|sum| alpha * sum)),
                "{plan}"
            );
        }
    }
}

/// An aligned output that is larger than the caches is written past them.
#[test]
fn a_streamed_output_is_right() {
    const ORDER: usize = 60_000;
    let a = generate::uniform::<f64, u32>((ORDER, 3000), 2, 1)
        .unwrap()
        .map(|value| (4.0 * value).round())
        .unwrap();
    let b = Tensor::from_fn([3000, 56], |[row, col]| (row + 7 * col) as f64).unwrap();
    let (mut c, mut expected) = (
        Tensor::filled([ORDER, 56], f64::NAN).unwrap(),
        vec![0.0; ORDER * 56],
    );
    for (row, inner, value) in a.entries() {
        (0..56).for_each(|col| expected[row * 56 + col] += value * (inner + 7 * col) as f64);
    }
    spmm(
        c.matrix_mut().unwrap(),
        &a,
        b.matrix().unwrap(),
        &Epilogue::new(),
        threads(),
    )
    .unwrap();
    assert!(c.as_slice() == expected);
}

#[test]
fn a_product_of_more_rows_than_there_are_stamps_is_right() {
    // Columns 1 and 2 come up only in rows that are 65,535 apart.
    let rows = 3 * 65_535;
    let a = (0..rows).flat_map(|row| {
        [
            (row, 0, 1.0),
            (row, if row % 65_535 == 0 { 1 } else { 2 }, 1.0),
        ]
    });
    let a: Coo<f64> = Coo::from_triplets((rows, 3), a).unwrap();
    let b = coo(
        (3, 3),
        &[(0, 0, 1.0), (1, 1, 1.0), (1, 2, 1.0), (2, 0, 1.0)],
    );
    assert_eq!(
        KernelDispatcher::optimal_matmul(&a, &b).unwrap().nnz(),
        rows + 3 * 2
    );
}

#[test]
fn a_matrix_that_misstates_its_shape_yields_no_invalid_result() {
    struct Understated(Coo<f64>);
    impl SparseTensor for Understated {
        fn as_sparse(&self) -> SparseView<'_, f64> {
            self.0.as_sparse()
        }
        fn shape(&self) -> (usize, usize) {
            (1, 1)
        }
    }
    let (wide, one) = (
        Understated(coo((1, 900), &[(0, 899, 1.0)])),
        coo((1, 1), &[(0, 0, 1.0)]),
    );
    assert!(ops::add(&one, &wide, SERIAL).is_err());
    for result in [ops::slice_rows(&wide, 0..1), ops::kron(&one, &wide, SERIAL)] {
        assert_eq!(result, wide.0.to_csr());
    }
}

#[test]
fn a_matrix_prints_its_first_entries() {
    let small = coo((2, 3), &[(1, 2, 0.25), (0, 0, 1e-30)]);
    assert_eq!(
        small.to_string(),
        "coo f64 2×3, 2 stored\n  (1, 2)  0.25\n  (0, 0)  1e-30"
    );
    let large: Csr<f32> = ops::identity(100).unwrap();
    assert!(format!("{large:.2}").ends_with("(11, 11)  1.00\n  …"));
    assert!(format!("{large:#}").ends_with("(99, 99)  1.0"));
}
