//! The largest entries in each row of a product.

use fastrand::Rng;
use tilewise_core::{Scalar, c64};
use tilewise_sparse::{Coo, Csr, KernelDispatcher, SparseError, SparseTensor, generate, top_n};

use crate::model::{SERIAL, threads};

type Entries<T> = Vec<(usize, usize, T)>;

fn best<T: Scalar>(a: &dyn SparseTensor<T>, b: &dyn SparseTensor<T>, n: usize) -> Entries<T> {
    let kept = top_n(a, b, n, threads(), u64::MAX).unwrap();
    kept.as_sparse().entries().collect()
}

fn row<T: Scalar>(values: &[T]) -> Coo<T> {
    let triplets = values.iter().enumerate().map(|(col, &x)| (0, col, x));
    Coo::from_triplets((1, values.len()), triplets).unwrap()
}

#[test]
fn light_and_heavy_rows_keep_what_sorting_the_whole_product_does() {
    let mut rng = Rng::with_seed(1);
    let graph: Csr<f64> = generate::rmat(11, 6, 1).unwrap();
    // Small integers make ties, and sums that cancel.
    let a = graph.map(|_| f64::from(rng.i8(-2..=2))).unwrap();
    let whole = KernelDispatcher::optimal_matmul(&a, &a).unwrap();
    let mut entries: Entries<f64> = whole.as_sparse().entries().collect();
    entries.retain(|entry| entry.2 != 0.0);
    entries.sort_by(|x, y| x.0.cmp(&y.0).then(y.2.total_cmp(&x.2)));
    for n in [0, 1, 7, usize::MAX] {
        let rows = entries.chunk_by(|x, y| x.0 == y.0);
        let mut expected: Entries<f64> = rows.flat_map(|row| row.iter().take(n)).copied().collect();
        expected.sort_by_key(|&(row, col, _)| (row, col));
        assert_eq!(best(&a, &a, n), expected, "n = {n}");
    }
}

#[test]
fn nan_ranks_first_and_large_integers_are_told_apart() {
    let floats = row(&[f32::NEG_INFINITY, 1.0, -f32::NAN, f32::INFINITY]);
    let columns = |n| Vec::from_iter(best(&row(&[1.0]), &floats, n).iter().map(|it| it.1));
    assert_eq!([1, 2, 4].map(columns), [&[2][..], &[2, 3], &[0, 1, 2, 3]]);
    let integers = row(&[i64::MAX - 1, i64::MAX, i64::MIN]);
    assert_eq!(best(&row(&[1]), &integers, 1), [(0, 1, i64::MAX)]);
    assert_eq!(best(&row(&[1]), &integers, 3).len(), 3);
}

#[test]
fn a_long_row_keeps_its_accuracy() {
    let tenths = row(&vec![0.1f32; 1 << 20]);
    let ones = row(&vec![1.0; 1 << 20]).transposed();
    let sum = best(&tenths, &ones, 1)[0].2;
    assert!((sum / 104_857.6 - 1.0).abs() < 1e-4, "{sum}");
}

#[test]
fn memory_follows_the_entries_and_what_is_kept() {
    let side = 1 << 31;
    let vast = Coo::<f32>::from_triplets((side, side), [(7, side - 1, 2.0), (side - 1, 9, 3.0)]);
    let vast = vast.unwrap();
    let kept = top_n(&vast, &vast, 1, SERIAL, 1000).unwrap();
    assert!(kept.as_sparse().entries().eq([(7, 9, 6.0)]));

    let ones = row(&[1.0f32; 2000]);
    let outer = |n| top_n(&ones.clone().transposed(), &ones, n, SERIAL, 100_000);
    assert_eq!(outer(2).unwrap().nnz(), 4000);
    assert!(matches!(outer(100), Err(SparseError::MemoryLimit { .. })));
}

#[test]
fn complex_values_have_no_order() {
    let a = row(&[c64::new(1.0, 1.0)]);
    let error = top_n(&a, &a, 1, SERIAL, u64::MAX).unwrap_err();
    assert!(error.to_string().contains("not defined for c64"), "{error}");
}
