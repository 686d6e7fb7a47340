//! Single-precision sums of very many terms. Each term is a multiple of 0.1, whose rounding errors
//! do not cancel.

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, MatrixView, MatrixViewMut, Scalar, c32};
use tilewise_sparse::{
    Coo, Csr, KernelDispatcher, SparseError, SparseIndex, SparseMatrix, SparseOptions,
    SparseTensor, dense_times_sparse, ops, spmm, spmv, spmv_within,
};

use crate::model::{SERIAL, threads};

/// Rows on either side of each length at which a kernel starts to take blocks, among short ones.
const LENGTHS: [usize; 12] = [
    3, 1024, 1025, 0, 4097, 8193, 7, 240_000, 30_000, 30_000, 1, 9000,
];
const WIDTH: usize = 240_000;

/// A matrix whose rows start with so many entries of 0.1.
fn tenths<T: Element, I: SparseIndex>(lengths: &[usize], width: usize) -> Csr<T, I> {
    let index = |value| I::try_from_usize(value).unwrap();
    let (mut offsets, mut cols) = (vec![index(0)], Vec::new());
    for &len in lengths {
        cols.extend((0..len).map(index));
        offsets.push(index(cols.len()));
    }
    let values = vec![T::from_f64(0.1); cols.len()];
    Csr::new((lengths.len(), width), offsets, cols, values).unwrap()
}

/// Checks that `run` gives a tenth of each length, `columns` times over, whatever the threads.
fn check<T: Scalar>(
    what: impl std::fmt::Debug,
    (lengths, columns): (&[usize], usize),
    mut run: impl FnMut(&mut [T], &dyn Executor),
) {
    let [serial, threaded] = [SERIAL, threads()].map(|executor| {
        let mut sums = vec![T::from_f64(f64::NAN); lengths.len() * columns];
        run(&mut sums, executor);
        sums
    });
    for (place, sum) in serial.iter().enumerate() {
        let exact = 0.1 * lengths[place / columns] as f64;
        assert!(
            (sum.to_f64() - exact).abs() <= 1e-4 * exact,
            "{what:?}: {sum} for {exact}"
        );
    }
    assert!(serial == threaded, "{what:?}");
}

fn formats<T: Element>(a: &Csr<T>) -> Vec<SparseMatrix<T>> {
    let backwards: Vec<_> = a.entries().collect();
    vec![
        a.clone().into(),
        a.to_csc().unwrap().into(),
        a.to_coo().unwrap().into(),
        Coo::from_triplets(a.shape(), backwards.into_iter().rev())
            .unwrap()
            .into(),
        a.to_ell(4).unwrap().into(),
        a.to_bsr((2, 2)).unwrap().into(),
        a.to_bsr((1, 8)).unwrap().into(),
        a.to_bsr((1, WIDTH)).unwrap().into(),
    ]
}

fn forced(kernels: &'static [&'static str]) -> impl Iterator<Item = SparseOptions<'static>> {
    let on_each_isa = |kernel: &&'static str| {
        let options = SparseOptions::new().with_kernel(kernel);
        Isa::available().map(move |isa| options.with_isa(isa))
    };
    kernels.iter().flat_map(on_each_isa)
}

#[test]
fn forty_million_terms_are_within_the_bound() {
    const TERMS: usize = 40_000_000;
    let (a, ones, plain) = (
        tenths::<f32, u32>(&[TERMS], TERMS),
        vec![1.0; TERMS],
        &Epilogue::new(),
    );
    let (mut sums, b) = ([0.0f32; 6], MatrixView::column_vector(&ones[..]));
    spmv(&mut sums[..1], &a, &ones, plain, SERIAL).unwrap();
    spmm(
        MatrixViewMut::row_vector(&mut sums[1..2]),
        &a,
        b,
        plain,
        SERIAL,
    )
    .unwrap();
    sums[2] = ops::row_sums(&a, SERIAL).unwrap()[0];
    let csc = a.to_csc().unwrap();
    spmv(&mut sums[3..4], &csc, &ones, plain, SERIAL).unwrap();
    let column = csc.transposed().with_values(ones.clone()).unwrap();
    sums[4] = KernelDispatcher::optimal_matmul(&a, &column)
        .unwrap()
        .as_sparse()
        .values()[0];
    let mut plan = KernelDispatcher::plan_sddmm(
        &ops::identity::<f32, u32>(1).unwrap(),
        TERMS,
        SparseOptions::new(),
    )
    .and_then(|plan| plan.into_owned())
    .unwrap();
    plan.run(
        &mut sums[5..],
        MatrixView::row_vector(a.values()),
        b,
        plain,
        SERIAL,
    )
    .unwrap();
    assert!(
        sums.iter().all(|sum| (sum - 4e6).abs() <= 400.0),
        "{sums:?}"
    );
}

#[test]
fn every_format_sums_long_rows() {
    let (a, plain) = (tenths::<f32, u32>(&LENGTHS, WIDTH), &Epilogue::new());
    let (ones, rows) = (vec![1.0; WIDTH * 5], LENGTHS.len());
    for (number, a) in formats(&a).iter().enumerate() {
        let what = (number, a.format());
        check(what, (&LENGTHS, 1), |y: &mut [f32], on| {
            spmv(y, a, &ones[..WIDTH], plain, on).unwrap();
        });
        check(what, (&LENGTHS, 1), |y: &mut [f32], on| {
            y.copy_from_slice(&ops::row_sums(a, on).unwrap());
        });
        for columns in [2, 5] {
            check(what, (&LENGTHS, columns), |c: &mut [f32], on| {
                let b = MatrixView::row_major(&ones[..WIDTH * columns], WIDTH, columns).unwrap();
                spmm(
                    MatrixViewMut::row_major(c, rows, columns).unwrap(),
                    a,
                    b,
                    plain,
                    on,
                )
                .unwrap();
            });
        }
    }
}

#[test]
fn scattered_sums_are_accurate_with_and_without_room_for_doubles() {
    let (a, ones) = (
        tenths::<c32, u32>(&LENGTHS, WIDTH).to_csc().unwrap(),
        vec![c32::ONE; WIDTH],
    );
    for limit in [u64::MAX, 100] {
        check(limit, (&LENGTHS, 1), |y: &mut [c32], on| {
            spmv_within(y, &a, &ones, &Epilogue::new(), on, limit).unwrap();
        });
    }
}

#[test]
fn every_format_sums_long_columns() {
    let a = ops::transpose(&tenths::<f32, u32>(&LENGTHS, WIDTH), SERIAL).unwrap();
    let (ones, plain) = (vec![1.0; WIDTH], &Epilogue::new());
    for &format in tilewise_sparse::Format::ALL {
        let a = a.to_format(format).unwrap();
        check(format, (&LENGTHS, 1), |y: &mut [f32], on| {
            y.copy_from_slice(&ops::column_sums(&a, on).unwrap());
        });
        check(format, (&LENGTHS, 1), |y: &mut [f32], on| {
            let x = MatrixView::row_vector(&ones[..]);
            dense_times_sparse(MatrixViewMut::row_vector(y), x, &a, plain, on).unwrap();
        });
    }
}

#[test]
fn a_row_of_very_many_diagonals_is_summed_in_blocks() {
    const ORDER: usize = 5000;
    let mut values = vec![0.0f32; ORDER * ORDER];
    values
        .iter_mut()
        .step_by(ORDER + 1)
        .for_each(|value| *value = 1.0);
    // One large term first makes every later one round the same way.
    values[0] = 2e7;
    let a =
        tilewise_sparse::Dia::<f32>::new((1, ORDER), (0..ORDER as i64).collect(), values).unwrap();
    let mut y = [0.0f32];
    spmv(&mut y, &a, &[1.0; ORDER], &Epilogue::new(), SERIAL).unwrap();
    assert!((y[0] - 20_004_999.0).abs() <= 2000.0, "{y:?}");
}

fn check_plans<T: Scalar, I: SparseIndex>() {
    let (a, plain) = (tenths::<T, I>(&LENGTHS, WIDTH), &Epilogue::new());
    let (ones, rows) = (vec![T::ONE; WIDTH * 9], LENGTHS.len());
    for options in forced(KernelDispatcher::SPMV_KERNELS) {
        match KernelDispatcher::plan_spmv(&a, options) {
            // No room holds this matrix's diagonals.
            Err(SparseError::UnfitKernel {
                kernel: "diagonal", ..
            }) => {}
            plan => {
                let plan = plan.unwrap();
                check(options, (&LENGTHS, 1), |y: &mut [T], on| {
                    plan.run(y, &ones[..WIDTH], plain, on).unwrap();
                });
            }
        }
    }
    for options in forced(KernelDispatcher::SPMM_KERNELS) {
        let mut plan = KernelDispatcher::plan_spmm(&a, 9, options).unwrap();
        check(options, (&LENGTHS, 9), |c: &mut [T], on| {
            let b = MatrixView::row_major(&ones[..], WIDTH, 9).unwrap();
            plan.run(MatrixViewMut::row_major(c, rows, 9).unwrap(), b, plain, on)
                .unwrap();
        });
    }
}

#[test]
fn every_planned_kernel_sums_long_rows() {
    check_plans::<f32, u32>();
    check_plans::<c32, u64>();
}

#[test]
fn sampled_products_sum_long_dots() {
    let mask: Csr<f32> = tenths(&[5, 5], 5);
    let (a, b) = (vec![0.1; 2 * WIDTH], vec![1.0; 5 * WIDTH]);
    for options in forced(KernelDispatcher::SDDMM_KERNELS) {
        let mut plan = KernelDispatcher::plan_sddmm(&mask, WIDTH, options).unwrap();
        check(options, (&[WIDTH; 2], 5), |values, on| {
            let a = MatrixView::row_major(&a[..], 2, WIDTH).unwrap();
            let b = MatrixView::column_major(&b[..], WIDTH, 5).unwrap();
            plan.run(values, a, b, &Epilogue::new(), on).unwrap();
        });
    }
}

#[test]
fn sparse_products_sum_long_rows_to_the_same_bits() {
    let lengths: Vec<_> = LENGTHS.into_iter().filter(|&len| len > 0).collect();
    let a: Csr<f32> = tenths(&lengths, WIDTH);
    // The first column sums each row of A. The others make the result's rows long.
    let b = (0..WIDTH).flat_map(|row| [(row, 0, 1.0), (row, 1 + row / 2, 1.0)]);
    let b = Coo::from_triplets((WIDTH, WIDTH), b)
        .unwrap()
        .to_csr()
        .unwrap();
    let expected = KernelDispatcher::optimal_matmul(&a, &b)
        .unwrap()
        .to_csr()
        .unwrap();
    for kernel in KernelDispatcher::SPGEMM_KERNELS
        .iter()
        .filter(|&&kernel| kernel != "dense")
    {
        let mut plan =
            KernelDispatcher::plan_spgemm(&a, &b, SparseOptions::new().with_kernel(kernel))
                .unwrap();
        check(kernel, (&lengths, 1), |sums, on| {
            let c = plan.run(on).unwrap();
            assert!(c == expected.view(), "{kernel}");
            (0..)
                .zip(sums)
                .for_each(|(row, sum)| *sum = c.get(row, 0).unwrap());
        });
    }

    // Among so many empty rows, the product is light enough to take one pass.
    let mut lengths = vec![0; 5000];
    lengths[7] = WIDTH;
    let column = tenths::<f32, u32>(&vec![1; WIDTH], 1).map(|_| 1.0).unwrap();
    let light = KernelDispatcher::optimal_matmul(&tenths(&lengths, WIDTH), &column).unwrap();
    assert!(f32::abs(light.as_sparse().values()[0] - 24_000.0) <= 2.4);
}

#[test]
fn duplicates_are_summed_within_the_bound() {
    let a: Coo<f32> = Coo::from_triplets((1, 1), vec![(0, 0, 0.1); WIDTH]).unwrap();
    check("converted", (&[WIDTH], 1), |sum, _| {
        sum[0] = a.to_csr().unwrap().values()[0];
    });
    check("as stored", (&[WIDTH], 1), |y: &mut [f32], on| {
        spmv(y, &a, &[1.0], &Epilogue::new(), on).unwrap();
    });
}

#[test]
fn an_infinity_stays_one_in_a_long_sum() {
    let mut x = vec![1.0; WIDTH];
    x[2] = f32::INFINITY;
    for a in formats(&tenths::<f32, u32>(&[WIDTH; 2], WIDTH)) {
        let mut y = [0.0f32; 2];
        spmv(&mut y, &a, &x, &Epilogue::new(), SERIAL).unwrap();
        assert_eq!(y, [f32::INFINITY; 2], "{}", a.format());
    }
}
