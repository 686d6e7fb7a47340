//! Products on borrowed arrays, which take other paths without the `alloc` feature.

use tilewise_core::{Epilogue, MatrixView, MatrixViewMut, Serial};
use tilewise_sparse::{
    BsrView, CooView, CscView, CsrView, DiaView, EllView, Result, SparseTensor, spmm, spmv,
};

/// Every matrix here is `[[1, 2], [0, 3]]`.
fn check(a: &dyn SparseTensor<f32, u16>) -> Result<()> {
    let mut y = [1.0f32; 2];
    spmv(
        &mut y,
        a,
        &[1.0, 10.0],
        &Epilogue::new().with_beta(100.0),
        &Serial,
    )?;
    assert_eq!(y, [121.0, 130.0], "{a:?}");

    let by_rows = MatrixView::row_major(&[1.0, 2.0, 10.0, 20.0], 2, 2)?;
    let by_columns = MatrixView::column_major(&[1.0, 10.0, 2.0, 20.0], 2, 2)?;
    for b in [by_rows, by_columns] {
        let mut c = [f32::NAN; 4];
        spmm(
            MatrixViewMut::row_major(&mut c, 2, 2)?,
            a,
            b,
            &Epilogue::new(),
            &Serial,
        )?;
        assert_eq!(c, [21.0, 42.0, 30.0, 60.0], "{a:?}");
        spmm(
            MatrixViewMut::column_major(&mut c, 2, 2)?,
            a,
            b,
            &Epilogue::new().with_alpha(-1.0),
            &Serial,
        )?;
        assert_eq!(c, [-21.0, -30.0, -42.0, -60.0], "{a:?}");
    }
    Ok(())
}

#[test]
fn every_borrowed_format_multiplies() -> Result<()> {
    const SHAPE: (usize, usize) = (2, 2);
    /// In the slots that must not be read.
    const NAN: f32 = f32::NAN;

    check(&CooView::from_slices(
        SHAPE,
        &[1, 0, 0, 1],
        &[1, 1, 0, 1],
        &[1.0, 2.0, 1.0, 2.0],
    )?)?;
    check(&CsrView::from_slices(
        SHAPE,
        &[0, 2, 3],
        &[0, 1, 1],
        &[1.0, 2.0, 3.0],
    )?)?;
    check(&CscView::from_slices(
        SHAPE,
        &[0, 1, 3],
        &[0, 0, 1],
        &[1.0, 2.0, 3.0],
    )?)?;
    check(&BsrView::from_slices(
        SHAPE,
        (2, 2),
        &[0, 1],
        &[0],
        &[1.0, 2.0, 0.0, 3.0],
    )?)?;
    check(&DiaView::from_slices(
        SHAPE,
        &[0, 1],
        &[1.0, 3.0, NAN, 2.0],
    )?)?;
    check(&EllView::from_slices(
        SHAPE,
        2,
        &[0, 4],
        &[2, 1],
        &[0, 1, 1, 0],
        &[1.0, 3.0, 2.0, NAN],
    )?)
}

#[test]
fn repeated_triplets_share_one_zero_point() -> Result<()> {
    // `[[1, 2], [_, 3]]` after the zero point, with its last entry in two parts.
    let a = CooView::<i8, u16>::from_slices((2, 2), &[1, 0, 0, 1], &[1, 1, 0, 1], &[6, 7, 6, 2])?;
    let epilogue = Epilogue::new().with_zero_points(5, 0);
    let mut y = [0i32; 2];
    spmv(&mut y, &a, &[1, 10], &epilogue, &Serial)?;
    assert_eq!(y, [21, 30]);

    let (b, mut c) = (MatrixView::row_major(&[1, 2, 10, 20], 2, 2)?, [0i32; 4]);
    spmm(
        MatrixViewMut::row_major(&mut c, 2, 2)?,
        &a,
        b,
        &epilogue,
        &Serial,
    )?;
    assert_eq!(c, [21, 42, 30, 60]);
    Ok(())
}
