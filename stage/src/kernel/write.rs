//! The epilogue, applied to blocks of finished sums.

use tilewise_core::simd::{Kernel, Simd};
use tilewise_core::{Element, Epilogue, MatrixViewMut, Scalar};

/// Takes sums that are already scaled and in place through the rest of the epilogue.
pub(crate) struct Finish<'a, A: Scalar> {
    /// With contiguous rows.
    pub(crate) values: MatrixViewMut<'a, A>,
    pub(crate) epilogue: &'a Epilogue<'a, A>,
    /// Where the block lies in the whole output.
    pub(crate) origin: [usize; 2],
}

impl<A: Scalar> Kernel for Finish<'_, A> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, _: S) {
        let [top, left] = self.origin;
        for row in 0..self.values.rows() {
            let values = self.values.row_mut(row).expect("its rows are contiguous");
            self.epilogue.finish_row(values, top + row, left);
        }
    }
}

/// Takes plain sums through the whole epilogue, into an output of any type and strides.
pub(crate) struct Write<'a, O: Element> {
    pub(crate) out: MatrixViewMut<'a, O>,
    /// With contiguous rows; overwritten.
    pub(crate) sums: MatrixViewMut<'a, O::Acc>,
    pub(crate) epilogue: &'a Epilogue<'a, O::Acc>,
    /// Where the block lies in the whole output.
    pub(crate) origin: [usize; 2],
}

impl<O: Element> Kernel for Write<'_, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, _: S) {
        let [top, left] = self.origin;
        for row in 0..self.out.rows() {
            let sums = self.sums.row_mut(row).expect("its rows are contiguous");
            if let Some(out) = self.out.row_mut(row) {
                self.epilogue.write_row(out, sums, top + row, left);
                continue;
            }
            for (column, &sum) in sums.iter().enumerate() {
                if let Some(out) = self.out.get_mut(row, column) {
                    self.epilogue.write(out, sum, top + row, left + column);
                }
            }
        }
    }
}
