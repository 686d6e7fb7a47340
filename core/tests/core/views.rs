//! Views name exactly the elements that their strides say.

use std::collections::HashSet;

use proptest::prelude::*;
use tilewise_core::{ClampMode, MatrixView, Tensor, TensorView, TensorViewMut};

fn counting(length: usize) -> Vec<i32> {
    (0..length as i32).collect()
}

/// The offset of every coordinate, last axis fastest.
fn offsets(shape: &[usize], strides: &[isize], offset: usize) -> Vec<isize> {
    shape
        .iter()
        .zip(strides)
        .fold(vec![offset as isize], |starts, (&size, &stride)| {
            let steps = |start: isize| (0..size as isize).map(move |index| start + index * stride);
            starts.into_iter().flat_map(steps).collect()
        })
}

fn axes() -> impl Strategy<Value = (Vec<usize>, Vec<isize>)> {
    prop::collection::vec((1..4usize, -9..10isize), 0..=4).prop_map(|axes| axes.into_iter().unzip())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_view_is_accepted_exactly_when_it_fits((shape, strides) in axes(), offset in 0..40usize) {
        let (mut data, expected) = (counting(40), offsets(&shape, &strides, offset));
        let fits = expected.iter().all(|offset| (0..40).contains(offset));
        let view = TensorView::new(&data[..], &shape).with_strides(&strides).with_offset(offset).finish();
        let read = view.ok().map(|view| view.iter().map(|x| x as isize).collect::<Vec<_>>());
        prop_assert_eq!(read.as_ref(), fits.then_some(&expected));

        let distinct = expected.iter().collect::<HashSet<_>>().len() == expected.len();
        let mutable = TensorViewMut::new(&mut data[..], &shape).with_strides(&strides).with_offset(offset);
        prop_assert_eq!(mutable.finish().is_ok(), fits && distinct);
    }

    #[test]
    fn a_reshape_keeps_the_order_or_is_refused((shape, strides) in axes(), rows in 1..5usize) {
        let data = counting(200);
        let view = TensorView::new(&data[..], &shape).with_strides(&strides).with_offset(100).finish().unwrap();
        let count = view.iter().len();
        match view.reshaped([rows, count / rows]) {
            Ok(reshaped) => prop_assert!(reshaped.iter().eq(view.iter())),
            Err(_) => prop_assert!(!count.is_multiple_of(rows) || view.as_slice().is_none()),
        }
    }

    #[test]
    fn slices_and_permutations_commute(
        permutation in Just(vec![0, 1, 2]).prop_shuffle(),
        starts in [0..3usize, 0..3, 0..3],
        sizes in [0..3usize, 0..3, 0..3],
    ) {
        let data = counting(4 * 5 * 6);
        let view = TensorView::new(&data[..], [4, 5, 6]).finish().unwrap();
        let reorder = |values: [usize; 3]| [0, 1, 2].map(|axis| values[permutation[axis]]);
        let one = view.slice(starts, sizes).unwrap().permuted(&permutation).unwrap();
        let other = view.permuted(&permutation).unwrap().slice(reorder(starts), reorder(sizes)).unwrap();
        let strides = reorder([30, 6, 1]).map(|stride| stride as isize);
        let expected = offsets(&reorder(sizes), &strides, 30 * starts[0] + 6 * starts[1] + starts[2]);
        prop_assert!(one.iter().map(|x| x as isize).eq(expected));
        prop_assert!(one.iter().eq(other.iter()));
    }
}

#[test]
fn each_clamp_mode_reads_past_both_ends() {
    let view = TensorView::new(&[0, 1, 2, 3][..], [4]).finish().unwrap();
    for (mode, expected) in [
        (ClampMode::default(), [0, 0, 0, 0, 0]),
        (ClampMode::Constant(9), [9, 9, 9, 9, 9]),
        (ClampMode::Edge, [0, 0, 3, 3, 3]),
        (ClampMode::Repeat, [2, 3, 0, 1, 2]),
        (ClampMode::MirroredRepeat, [2, 1, 2, 1, 0]),
    ] {
        assert_eq!(
            [-2, -1, 4, 5, 6].map(|index| view.with_clamp_mode(mode).load([index]).unwrap()),
            expected
        );
    }
    assert_eq!(ClampMode::<i32>::MirroredRepeat.resolve(5, 1), Some(0));
}

#[test]
fn an_overhanging_tile_drops_its_outer_stores() {
    let mut tensor = Tensor::<i32>::zeros([2, 2]).unwrap();
    let mut tile = tensor.view_mut().tile([1, -1], [2, 2]).unwrap();
    for (value, position) in [[0, 0], [0, 1], [1, 0], [1, 1]].into_iter().enumerate() {
        tile.store(position, value as i32 + 1).unwrap();
    }
    assert_eq!(tensor.as_slice(), [0, 0, 2, 0]);
}

#[test]
fn steps_broadcasts_and_splits() {
    let mut data = counting(6);
    let view = TensorView::new(&data[..], [2, 3]).finish().unwrap();
    assert!(view.stepped(1, -2).unwrap().iter().eq([2, 0, 5, 3]));
    assert!(view.transposed().iter().eq([0, 3, 1, 4, 2, 5]));
    assert!(
        view.select(1, 2)
            .unwrap()
            .broadcast([2, 2])
            .unwrap()
            .iter()
            .eq([2, 5, 2, 5])
    );

    let (mut left, mut right) = TensorViewMut::new(&mut data[..], [2, 3])
        .finish()
        .unwrap()
        .split_at(1, 1)
        .unwrap();
    left.fill(7);
    right.fill(8);
    assert_eq!(data, [7, 8, 8, 7, 8, 8]);
}

#[test]
fn each_refusal_names_its_cause() {
    let mut data = counting(6);
    let view = TensorView::new(&data[..], [2, 3]).finish().unwrap();
    let mut errors = vec![
        TensorView::new(&data[..], [3, 3]).finish().err(),
        TensorView::new(&data[..], [usize::MAX, 2]).finish().err(),
        TensorView::new(&data[..], [3, 2])
            .with_strides([isize::MAX, 1])
            .finish()
            .err(),
        TensorView::new(&data[..], [2, 3])
            .with_strides([1])
            .finish()
            .err(),
        TensorView::new(&data[..], [1; 9]).finish().err(),
        view.slice([1, 1], [1, 3]).err(),
        view.slice([usize::MAX, 0], [2, 1]).err(),
        view.permuted([1, 1]).err(),
        view.broadcast([4, 3]).err(),
        view.transposed().reshaped([6]).err(),
        view.stepped(0, 0).err(),
        MatrixView::column_major(&data, 2, 2).err(),
    ];
    errors.push(
        TensorViewMut::new(&mut data[..], [2, 2])
            .with_strides([1, 1])
            .finish()
            .err(),
    );
    let messages: Vec<_> = errors
        .into_iter()
        .map(|error| error.unwrap().to_string())
        .collect();
    insta::assert_snapshot!(messages.join("\n"));
}
