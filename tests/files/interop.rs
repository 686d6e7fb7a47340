//! Other crates' matrices, in memory.

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_of_any_strides_share_their_memory() {
    use ndarray::{Array3, ArrayD, s};
    use tilewise::interop::ndarray::{into_array, to_view, view, view_mut};

    let mut array = Array3::from_shape_fn((3, 4, 5), |(i, j, k)| (100 * i + 10 * j + k) as f32);
    let reversed = array.slice(s![..;-1, 1.., ..;-2]);
    let (empty, row) = (
        reversed.slice(s![.., ..0, ..]),
        array.slice(s![..1, ..1, ..]),
    );
    for part in [
        array.view(),
        array.t(),
        reversed,
        empty,
        row.broadcast((2, 3, 5)).unwrap(),
    ] {
        let ours = view(part).unwrap();
        assert!(*ours.shape() == *part.shape() && ours.iter().eq(part.iter().copied()));
        assert_eq!(to_view(ours), part.into_dyn());
        assert!(part.is_empty() || [ours.as_ptr(), to_view(ours).as_ptr()] == [part.as_ptr(); 2]);
    }
    *view_mut(array.slice_mut(s![..;-1, 2, ..;2]))
        .unwrap()
        .get_mut([0, 1])
        .unwrap() = -1.0;
    assert_eq!(array[[2, 2, 2]], -1.0);

    let tensor = tilewise::Tensor::<f32>::from_view(view(&array).unwrap()).unwrap();
    assert_eq!(into_array(tensor), array.into_dyn());
    assert!(view(&ArrayD::<f32>::zeros(vec![1; 7])).is_err());
}

#[cfg(feature = "nalgebra")]
#[test]
fn nalgebra_views_share_their_memory() {
    use tilewise::interop::nalgebra::{to_view, view, view_mut};

    let mut matrix = nalgebra::DMatrix::from_fn(4, 5, |i, j| (10 * i + j) as f64);
    let part = matrix.view_with_steps((1, 0), (2, 3), (1, 1));
    let ours = view(&part).unwrap();
    assert!(ours.iter().eq([10.0, 12.0, 14.0, 30.0, 32.0, 34.0]));
    assert_eq!(
        (to_view(ours).unwrap(), ours.as_ptr()),
        (part, part.as_ptr())
    );
    assert_eq!(
        to_view(ours.select(0, 1).unwrap()).unwrap(),
        part.row(1).transpose()
    );
    assert_eq!(to_view(ours.stepped(1, -1).unwrap()), None);

    *view_mut(&mut matrix).unwrap().get_mut([3, 1]).unwrap() = -1.0;
    assert_eq!(matrix[(3, 1)], -1.0);

    let side = usize::MAX / 2;
    assert!(
        view(&nalgebra::DMatrixView::from_slice_with_strides(
            &[1.0],
            side,
            side,
            0,
            0
        ))
        .is_err()
    );
}

#[cfg(feature = "sprs")]
#[test]
fn sprs_matrices_share_their_arrays_where_the_indices_agree() {
    use tilewise::SparseTensor;
    use tilewise::interop::sprs::{into_matrix, to_csr, to_view, view};

    let rows =
        sprs::CsMatI::<f32, u32>::new((2, 3), vec![0, 2, 3], vec![0, 2, 1], vec![5.0, 7.0, 9.0]);
    let ours = to_csr(rows.to_other_types::<usize, f32, usize>().view()).unwrap();
    assert!(ours.entries().eq([(0, 0, 5.0), (0, 2, 7.0), (1, 1, 9.0)]));
    for theirs in [&rows, &rows.to_csc()] {
        assert_eq!(view(theirs).unwrap().to_csr().unwrap(), ours);
        assert_eq!(
            view(theirs).unwrap().values().as_ptr(),
            theirs.data().as_ptr()
        );
    }
    assert!(view(&rows.slice_outer(1..)).is_err());
    assert!(
        to_csr(rows.slice_outer(1..))
            .unwrap()
            .entries()
            .eq([(0, 1, 9.0)])
    );

    let values = ours.values().as_ptr();
    assert_eq!(to_view(&ours).data().as_ptr(), values);
    let back = into_matrix(ours);
    assert_eq!((back.data().as_ptr(), back), (values, rows));
}
