//! Matrices that are nearly all empty rows, and the memory limit.

use tilewise_core::{Epilogue, MatrixView, MatrixViewMut};
use tilewise_sparse::{
    Compact, Coo, Csr, Dia, Format, KernelDispatcher, Result, SparseError, SparseOptions,
    SparseTensor, Structure, generate, is_hypersparse, ops, spmm_within, spmv_within,
};

use crate::model::SERIAL;

const SIDE: usize = 1_000_000_000;

/// The result of `Compact` on a matrix that is only just hypersparse can be checked against CSR.
#[test]
fn compact_operations_agree_with_those_on_csr() {
    const ROWS: usize = 90_000;
    let scattered = |step: usize| {
        let triplets = (0..300).map(|n| (n * step % 200 * 449, n % 6, n as f64));
        Coo::<f64>::from_triplets((ROWS, 6), triplets).unwrap()
    };
    let (a, b, compact) = (scattered(7), scattered(11), Compact::new(SERIAL));
    assert!(is_hypersparse(ROWS, 600));
    let factors: Vec<_> = (0..ROWS).map(|row| row as f64).collect();
    for format in [
        Format::Coo,
        Format::Csr,
        Format::Csc,
        Format::Bsr,
        Format::Ell,
    ] {
        let a = a.to_format(format).unwrap();
        let wide = compact.transpose(&a).unwrap();
        assert_eq!(
            wide,
            ops::transpose(&a.to_csr().unwrap(), SERIAL).unwrap().into()
        );
        let pairs = [
            (compact.copy(&a), a.to_csr()),
            (compact.transpose(&wide), a.to_csr()),
            (compact.add(&a, &b), ops::add(&a, &b, SERIAL)),
            (compact.sub(&a, &b), ops::sub(&a, &b, SERIAL)),
            (compact.mul(&a, &b), ops::mul(&a, &b, SERIAL)),
            (
                compact.scale_rows(&a, &factors),
                ops::scale_rows(&a, &factors, SERIAL),
            ),
            (
                compact.scale_columns(&a, &factors[..6]),
                ops::scale_columns(&a, &factors[..6], SERIAL),
            ),
        ];
        for (found, expected) in pairs {
            let (found, expected) = (found.unwrap(), expected.unwrap());
            assert_eq!(found.format(), Format::Coo);
            assert!(found.entries().eq(expected.entries()), "{format}");
        }
        let mut sums = vec![0.0; ROWS];
        a.entries().for_each(|(row, _, value)| sums[row] += value);
        assert!(compact.row_sums(&a).unwrap() == sums, "{format}");
    }

    let small = generate::pruned((6, 6), 0.5, 1).unwrap();
    let mut plan = KernelDispatcher::plan_spgemm(&a, &small, SparseOptions::new()).unwrap();
    let product = KernelDispatcher::optimal_matmul(&a, &small)
        .unwrap()
        .to_csr()
        .unwrap();
    for _ in 0..2 {
        assert!(plan.run(SERIAL).unwrap() == product.view());
    }
}

#[test]
fn a_vast_matrix_is_measured_and_summed_by_its_entries() {
    let tall: Coo<i8> =
        Coo::from_triplets((SIDE, 3), [(SIDE - 1, 2, 5), (1, 1, 7), (SIDE - 1, 0, 1)]).unwrap();
    let structure = Structure::of(&tall).unwrap();
    assert_eq!((structure.empty_rows, structure.longest_row), (SIDE - 2, 2));
    assert_eq!(
        (structure.bandwidth, structure.diagonals),
        ((SIDE - 1, 0), Some(3))
    );

    let compact = Compact::new(SERIAL).with_memory_limit(1000);
    assert_eq!(compact.column_sums(&tall).unwrap(), [1, 7, 5]);
    assert_eq!(compact.diagonal(&tall).unwrap(), [0, 7, 0]);
    assert_eq!(
        compact
            .convert(&tall, Format::Csc)
            .unwrap()
            .as_sparse()
            .values(),
        [1, 7, 5]
    );

    let far: Dia<i8> = Dia::new((SIDE, 1), vec![1 - SIDE as i64, 0], vec![2, 3]).unwrap();
    assert!(
        compact
            .copy(&far)
            .unwrap()
            .entries()
            .eq([(0, 0, 3), (SIDE - 1, 0, 2)])
    );

    let twice: Coo<i8> = Coo::from_triplets((SIDE, 3), [(SIDE - 1, 2, 100); 2]).unwrap();
    assert_eq!(
        twice.to_coo(),
        Err(SparseError::SumOverflow {
            row: SIDE - 1,
            column: 2
        })
    );
}

#[test]
fn plans_keep_within_the_limit_or_refuse() {
    fn is_refused<R>(result: Result<R>) -> bool {
        matches!(result, Err(SparseError::MemoryLimit { limit: 4000, .. }))
    }
    let a: Csr<f64> = generate::pruned((300, 300), 0.3, 1).unwrap();
    let (csc, options) = (
        a.to_csc().unwrap(),
        SparseOptions::new().with_memory_limit(4000),
    );
    assert_eq!(
        KernelDispatcher::plan_spmv(&a, options).unwrap().kernel(),
        "csr"
    );
    assert_eq!(
        KernelDispatcher::plan_spmm(&a, 64, options)
            .unwrap()
            .kernel(),
        "rows"
    );
    assert_eq!(
        KernelDispatcher::plan_sddmm(&a, 64, options)
            .unwrap()
            .kernel(),
        "dots"
    );
    assert_eq!(
        KernelDispatcher::plan_spgemm(&a, &a, options)
            .unwrap()
            .kernel(),
        "adaptive"
    );

    for kernel in ["ell", "diagonal", "block", "sweep"] {
        assert!(
            is_refused(KernelDispatcher::plan_spmv(&a, options.with_kernel(kernel))),
            "{kernel}"
        );
    }
    let dense = options.with_kernel("dense");
    assert!(is_refused(KernelDispatcher::plan_spmm(&a, 64, dense)));
    assert!(is_refused(KernelDispatcher::plan_sddmm(&a, 64, dense)));
    assert!(is_refused(KernelDispatcher::plan_spgemm(&a, &a, dense)));
    assert!(is_refused(KernelDispatcher::plan_spmv(&csc, options)));
    assert!(is_refused(KernelDispatcher::plan_spgemm(&a, &csc, options)));
    let wide = generate::uniform((300, 100_000), 1, 1).unwrap();
    assert!(is_refused(KernelDispatcher::plan_spgemm(
        &a,
        &wide,
        options.with_kernel("accumulator")
    )));
}

/// A converted copy would pass the limit, so an answer shows that there was none.
#[test]
fn no_format_is_converted() {
    let a: Csr<f64> = generate::fem(4, 1).unwrap();
    let (order, plain) = (a.shape().0, &Epilogue::new());
    let (b, mut c, limit) = (
        vec![1.0; order * 40],
        vec![0.0; order * 40],
        100 * order as u64,
    );
    let kernels = ["csr", "csr", "scatter", "block", "diagonal", "ell"];
    for (&format, kernel) in Format::ALL.iter().zip(kernels) {
        let a = a.to_format(format).unwrap();
        let selected = spmv_within(&mut c[..order], &a, &b[..order], plain, SERIAL, limit);
        assert_eq!(selected.unwrap().name(), kernel);
        let mut multiply = |columns: usize| {
            let b = MatrixView::row_major(&b[..order * columns], order, columns)?;
            let c = MatrixViewMut::row_major(&mut c[..order * columns], order, columns)?;
            spmm_within(c, &a, b, plain, SERIAL, limit).map(|selected| selected.name())
        };
        assert!(multiply(4).is_ok(), "{format}");
        let kernel = match format {
            Format::Coo | Format::Csr => "block",
            Format::Csc => "scatter",
            _ => "rows",
        };
        assert_eq!(multiply(40), Ok(kernel), "{format}");
    }
}
