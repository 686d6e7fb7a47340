//! Constructors and conversions.

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_sparse::{
    Bsr, Coo, Csc, Csr, Dia, Ell, Format, Result, SparseError, SparseTensor, generate,
};

use crate::model::{Case, Model};

proptest! {
    #[test]
    fn every_format_converts_to_every_other(case in Case::any()) {
        let (rng, [rows, cols, _]) = (&mut Rng::with_seed(case.seed), case.size);
        let model = case.sparse(rows, cols, rng);
        for from in model.formats::<f64, u32>(rng) {
            let stored = Model::of(&from);
            stored.filled().assert_is(&model.filled(), from.format());
            prop_assert_eq!(from.nnz(), from.entries().count());
            for &format in Format::ALL {
                let to = from.to_format(format).unwrap();
                prop_assert_eq!(to.format(), format);
                let may_pad = matches!(format, Format::Bsr | Format::Dia);
                let is_padding = |row, col, value| may_pad && stored.get(row, col).is_none() && value == 0.0.into();
                let kept = Model::of(&to).map(|row, col, value| (!is_padding(row, col, value)).then_some(value));
                kept.assert_is(&stored, (from.format(), format));
            }
            let dense = from.to_dense().unwrap();
            let without_zeros = model.map(|_, _, value| (value != 0.0.into()).then_some(value));
            without_zeros.assert_matches(&Csr::<f64>::from_dense(dense.matrix().unwrap()).unwrap(), from.format());
        }
    }
}

#[test]
fn long_unsorted_rows_are_sorted_and_summed() {
    let cols: Vec<u32> = (0..2000)
        .map(|position| position * 7919 % 1000 * 70)
        .collect();
    let row = Csr::from_unsorted(
        (1, 70_000),
        vec![0, 2000],
        cols.clone(),
        cols.iter().map(|&col| f64::from(col)).collect(),
    )
    .unwrap();
    assert!(
        row.entries()
            .eq((0..1000).map(|step| (0, step * 70, (step * 140) as f64)))
    );
}

#[test]
fn a_transposed_csr_is_a_csc_over_the_same_arrays() {
    let csr: Csr<f64> = generate::uniform((5, 9), 3, 1).unwrap();
    let csc = csr.view().transposed();
    assert_eq!((csc.format(), csc.shape()), (Format::Csc, (9, 5)));
    assert!(std::ptr::eq(csc.values(), csr.values()) && std::ptr::eq(csc.indices(), csr.indices()));
}

#[test]
fn faults_are_named() {
    fn message<M>(result: Result<M>) -> String {
        result
            .err()
            .map_or("accepted".into(), |error: SparseError| error.to_string())
    }
    let ones = |count| vec![1.0f64; count];
    let csr = |offsets: &[u32], indices: &[u32]| {
        message(Csr::new(
            (2, 3),
            offsets.into(),
            indices.into(),
            ones(indices.len()),
        ))
    };
    let random: Csr<f64> = generate::uniform((4096, 4096), 2, 1).unwrap();
    let messages = [
        csr(&[0, 1], &[0]),
        csr(&[1, 1, 1], &[0]),
        csr(&[0, 2, 1], &[0, 1]),
        csr(&[0, 1, 2], &[0, 3]),
        csr(&[0, 0, 2], &[2, 1]),
        csr(&[0, 2, 2], &[1, 1]),
        message(Csr::<f64>::new((1, 3), vec![0, 1], vec![0], ones(2))),
        message(Csc::<f64>::new((3, 1), vec![0, 2], vec![2, 0], ones(2))),
        message(Coo::<f64>::from_triplets(
            (2, 2),
            [(0, 0, 1.0), (2, 1, 1.0)],
        )),
        message(Coo::<f64, u16>::from_triplets((2, 70_000), [])),
        message(
            Coo::<i8>::from_triplets((1, 1), [(0, 0, 100), (0, 0, 100)])
                .unwrap()
                .to_csr(),
        ),
        message(Bsr::<f64>::new(
            (4, 5),
            (2, 2),
            vec![0, 0, 0],
            vec![],
            vec![],
        )),
        message(Dia::<f64>::new((2, 2), vec![1, 0], ones(4))),
        message(Ell::<f64>::new(
            (2, 2),
            2,
            vec![0, 2],
            vec![1, 2],
            vec![0, 0],
            ones(2),
        )),
        message(random.to_ell(0)),
        message(random.to_dia()),
        message(random.to_bsr((64, 64))),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}
