//! Patterns that matrices and plans share.

use tilewise_core::{Epilogue, MatrixView};
use tilewise_sparse::{
    Csr, CsrView, KernelDispatcher, Pattern, SddmmPlan, SparseError, SparseOptions, SparseTensor,
    generate, ops,
};

use crate::model::{SERIAL, threads};

#[test]
fn a_pattern_is_validated_once_and_then_shared() {
    let unsorted = Pattern::<u32>::new((1, 3), vec![0, 2], vec![2, 1]);
    assert!(matches!(
        unsorted,
        Err(SparseError::Unsorted { position: 1, .. })
    ));

    let pattern: Pattern = Pattern::new((2, 3), vec![0, 2, 3], vec![0, 2, 1]).unwrap();
    let too_few = pattern.clone().with_values(vec![1.0]);
    assert!(matches!(
        too_few,
        Err(SparseError::Length {
            found: 1,
            expected: 3,
            ..
        })
    ));

    let a: Csr<f64> = pattern.clone().with_values(vec![5.0, 7.0, 9.0]).unwrap();
    let relatives = [
        (Ok(a.clone()), [5.0, 7.0, 9.0]),
        (a.map(|value| -value), [-5.0, -7.0, -9.0]),
        (ops::add(&a, &a, SERIAL), [10.0, 14.0, 18.0]),
        (ops::scale_rows(&a, &[2.0, 3.0], SERIAL), [10.0, 14.0, 27.0]),
        (
            ops::scale_columns(&a, &[2.0, 3.0, 4.0], SERIAL),
            [10.0, 28.0, 27.0],
        ),
    ];
    for (relative, values) in relatives {
        let relative = relative.unwrap();
        assert_eq!(relative.values(), values);
        assert!(std::ptr::eq(relative.indices(), pattern.indices()));
    }
    assert_eq!(a.into_parts().1, pattern.indices());
}

#[test]
fn an_owned_plan_keeps_the_shared_pattern() {
    let mask: Csr<f64> = ops::identity(2).unwrap();
    let from_matrix = KernelDispatcher::plan_sddmm(&mask, 2, SparseOptions::new());
    let from_pattern = SddmmPlan::new(mask.pattern().clone(), 2, SparseOptions::new());
    for plan in [from_matrix, from_pattern] {
        let mut plan = plan.unwrap().into_owned().unwrap();
        assert!(std::ptr::eq(plan.pattern().indices(), mask.indices()));
        let (a, mut values) = (
            MatrixView::row_major(&[1.0, 2.0, 3.0, 4.0], 2, 2).unwrap(),
            [0.0; 2],
        );
        plan.run(&mut values, a, a.transposed(), &Epilogue::new(), SERIAL)
            .unwrap();
        assert_eq!(values, [5.0, 25.0]);
    }
}

#[test]
fn a_symbolic_plan_multiplies_any_values_on_its_patterns() {
    let a: Csr<f64> = generate::fem(4, 1).unwrap();
    let other = generate::fem(4, 2).unwrap();
    let plan = KernelDispatcher::plan_spgemm(&a, &a, SparseOptions::new()).unwrap();
    let (first, mut symbolic) = plan.into_symbolic(SERIAL).unwrap();
    let mut values = vec![f64::NAN; first.nnz()];
    symbolic
        .run(&mut values, &other, &a.to_csc().unwrap(), threads())
        .unwrap();
    let expected = KernelDispatcher::optimal_matmul(&other, &a).unwrap();
    assert_eq!(values, expected.as_sparse().values());

    let eye = ops::identity(a.shape().0).unwrap();
    let changed = symbolic.run(&mut values, &a, &eye, SERIAL);
    assert_eq!(changed, Err(SparseError::PatternChanged { row: 0 }));
}

#[test]
fn narrow_types_are_combined_in_their_accumulator() {
    let row = |cols, values| Csr::<i8>::new((1, 3), vec![0, 2], cols, values).unwrap();
    let (a, b) = (row(vec![0, 1], vec![100, 3]), row(vec![1, 2], vec![5, -7]));
    assert_eq!(ops::sub(&a, &b, SERIAL).unwrap().values(), [100, -2, 7]);
    assert_eq!(ops::mul(&a, &b, SERIAL).unwrap().values(), [15]);
    assert_eq!(
        ops::add_scaled(2, &a, -1, &a, SERIAL).unwrap().values(),
        [100, 3]
    );
    let error = ops::scale_rows(&a, &[1, 2], SERIAL).unwrap_err();
    assert_eq!(
        error.to_string(),
        "expected 1 factors, one for each row, found 2"
    );
}

#[test]
fn one_wrong_index_anywhere_is_found() {
    // Enough rows for several of the check's blocks, a third of them empty.
    let lengths = (0..700).map(|row| row * 7 % 3 * 2);
    let mut offsets = vec![0u32];
    let mut indices = Vec::new();
    for (row, length) in lengths.enumerate() {
        indices.extend((0..length).map(|nth| (row % 5 + 2 * nth) as u32));
        offsets.push(indices.len() as u32);
    }
    for position in 0..indices.len() {
        for value in [0, indices[position] + 2, 11] {
            let mut changed = indices.clone();
            changed[position] = value;
            let mut rows = offsets
                .windows(2)
                .map(|ends| &changed[ends[0] as usize..ends[1] as usize]);
            let is_valid = value < 11 && rows.all(|row| row.is_sorted_by(|a, b| a < b));
            let checked = Pattern::<u32>::new((700, 11), offsets.clone(), changed);
            assert_eq!(checked.is_ok(), is_valid, "{value} at {position}");
        }
    }
}

#[test]
fn threads_find_a_wrong_offset_or_index_as_one_thread_does() {
    let a: Csr<f32> = ops::diags((40_000, 40_000), &[(-1, &[1.0]), (2, &[1.0])]).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let mut arrays = [a.offsets().to_vec(), a.indices().to_vec()];
        let slot = &mut arrays[round % 2][random.usize(..40_000)];
        *slot = [*slot, *slot + 1, slot.wrapping_sub(3), 0, u32::MAX][round % 5];
        let [offsets, indices] = arrays.each_ref().map(Vec::as_slice);
        assert_eq!(
            CsrView::new_on(a.shape(), offsets, indices, a.values(), threads()).err(),
            CsrView::from_slices(a.shape(), offsets, indices, a.values()).err(),
        );
    }
}
