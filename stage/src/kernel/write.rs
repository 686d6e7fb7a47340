//! The epilogue, applied to blocks of finished sums.

use core::any::Any;
use core::ops::Range;
use core::ptr::NonNull;

use tilewise_core::simd::{Isa, Kernel, Simd};
use tilewise_core::{Element, Epilogue, MatrixViewMut, Scalar, with_dtype};

/// The elements of a strided row that are made contiguous at a time, on the stack.
const PIECE: usize = if cfg!(target_os = "none") { 8 } else { 64 };

/// Takes sums that are already scaled and in place through the rest of the epilogue.
pub(crate) struct Finish<'a, A: Scalar> {
    /// The sums, whose rows are contiguous.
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

/// An output matrix of any element type whose accumulator is `A`. Only the routine that writes it
/// knows the element type, so the levels above are compiled once for all output types.
pub(crate) struct Output<'a, A: Scalar> {
    /// Invariant: each `i8` here is the first byte of an element of the format's type, and the
    /// whole of that element is borrowed.
    bytes: MatrixViewMut<'a, i8>,
    format: &'static Format<A>,
}

/// What depends on an output's element type.
struct Format<A: Scalar> {
    /// The bytes in one element.
    size: usize,
    /// Applies the epilogue and stores the results. The output must be of this format.
    write: unsafe fn(Isa, Output<'_, A>, Finish<'_, A>),
}

impl<'a, A: Scalar> Output<'a, A> {
    #[inline]
    pub(crate) fn new<O: Element<Acc = A>>(mut matrix: MatrixViewMut<'a, O>) -> Self {
        let format = with_dtype!(O::DTYPE, E => {
            #[inline(never)]
            fn format() -> &'static Format<<E as Element>::Acc> {
                &Format { size: size_of::<E>(), write: write::<E> }
            }
            format() as &dyn Any
        });
        let [down, across] = matrix.strides();
        let size = size_of::<O>() as isize;
        // An axis with one element may have any stride, which is never taken.
        let strides = [down.wrapping_mul(size), across.wrapping_mul(size)];
        Self {
            // SAFETY: they are the first bytes of the view's elements, whose borrow they take over.
            bytes: unsafe { view_at(matrix.as_mut_ptr().cast(), matrix.size(), strides) },
            format: format.downcast_ref().expect("it is the format of `O`"),
        }
    }

    /// The rows and columns.
    #[inline]
    pub(crate) fn size(&self) -> [usize; 2] {
        self.bytes.size()
    }

    /// Whether the elements are of the type that is summed.
    #[inline]
    pub(crate) fn holds_sums(&self) -> bool {
        self.format.size == size_of::<A>()
    }

    /// Whether the rows are contiguous, and whether the columns are.
    #[inline]
    pub(crate) fn contiguous_axes(&self) -> [bool; 2] {
        let ([rows, columns], [down, across]) = (self.size(), self.bytes.strides());
        let size = self.format.size as isize;
        [across == size || columns <= 1, down == size || rows <= 1]
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        Self {
            bytes: self.bytes.transposed(),
            ..self
        }
    }

    /// The part that lies within both ranges.
    #[inline]
    pub(crate) fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> Output<'_, A> {
        Output {
            bytes: self.bytes.view_mut().block(rows, columns),
            format: self.format,
        }
    }

    /// The matrix of the same layout that lies `bytes` further on.
    ///
    /// # Safety
    ///
    /// Such a matrix must exist and be borrowed in the same way as this one, and no two views may
    /// write the same element of it.
    #[inline]
    pub(crate) unsafe fn shifted(&self, bytes: isize) -> Self {
        let origin = self.bytes.as_ptr().cast_mut().wrapping_offset(bytes);
        Self {
            // SAFETY: the caller's promise.
            bytes: unsafe { view_at(origin, self.size(), self.bytes.strides()) },
            format: self.format,
        }
    }

    /// The element at a position in each of `count` matrices that lie `bytes` apart, as one row.
    ///
    /// # Safety
    ///
    /// As for [`shifted`](Self::shifted), for each of those matrices. The position must exist.
    #[inline]
    pub(crate) unsafe fn across(
        &mut self,
        [row, column]: [usize; 2],
        count: usize,
        bytes: isize,
    ) -> Self {
        let mut element = self
            .bytes
            .view_mut()
            .block(row..row + 1, column..column + 1);
        Self {
            // SAFETY: the caller's promise.
            bytes: unsafe { view_at(element.as_mut_ptr(), [1, count], [0, bytes]) },
            format: self.format,
        }
    }

    /// The matrix itself, which must [hold sums](Self::holds_sums).
    #[inline]
    pub(crate) fn into_sums(self) -> MatrixViewMut<'a, A> {
        assert!(self.holds_sums());
        // SAFETY: of the types that are summed as `A`, only `A` has its size.
        unsafe { self.typed() }
    }

    /// Applies the whole epilogue to `sums`, which has this output's size, and stores the results
    /// here. `sums` is overwritten as scratch.
    #[inline]
    pub(crate) fn write(self, isa: Isa, sums: Finish<'_, A>) {
        // SAFETY: it is this output's format.
        unsafe { (self.format.write)(isa, self, sums) }
    }

    /// `O` must be the format's type.
    #[inline]
    unsafe fn typed<O: Element>(mut self) -> MatrixViewMut<'a, O> {
        let ([down, across], size) = (self.bytes.strides(), size_of::<O>() as isize);
        let origin = self.bytes.as_mut_ptr().cast();
        // SAFETY: the invariant, and the caller's promise.
        unsafe { view_at(origin, self.size(), [down / size, across / size]) }
    }
}

/// [`MatrixViewMut::from_raw_parts`], for an address that came from a view.
#[inline]
unsafe fn view_at<'a, T: Element>(
    origin: *mut T,
    size: [usize; 2],
    strides: [isize; 2],
) -> MatrixViewMut<'a, T> {
    // SAFETY: the caller's promise.
    unsafe { MatrixViewMut::from_raw_parts(NonNull::new_unchecked(origin), size, strides) }
}

unsafe fn write<O: Element>(isa: Isa, out: Output<'_, O::Acc>, sums: Finish<'_, O::Acc>) {
    // SAFETY: the caller's promise.
    let out = unsafe { out.typed::<O>() };
    isa.run(Write { out, sums });
}

struct Write<'a, O: Element> {
    out: MatrixViewMut<'a, O>,
    sums: Finish<'a, O::Acc>,
}

impl<O: Element> Kernel for Write<'_, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { mut out, mut sums } = self;
        let ([top, left], epilogue) = (sums.origin, sums.epilogue);
        let is_strided = !out.has_contiguous_rows();
        let step = if is_strided { PIECE } else { usize::MAX };
        let mut copy = [O::ZERO; PIECE];
        for row in 0..out.rows() {
            let sums = sums.values.row_mut(row).expect("its rows are contiguous");
            let mut column = 0;
            for sums in sums.chunks_mut(step) {
                let length = sums.len();
                if is_strided && epilogue.beta() != Element::ZERO {
                    gather(&mut copy[..length], &out, row, column);
                }
                let values = out.row_mut(row).unwrap_or(&mut copy);
                epilogue.write_row(&mut values[..length], sums, top + row, left + column);
                if is_strided {
                    scatter(&mut out, row, column, &copy[..length]);
                }
                column += length;
            }
        }
    }
}

#[inline(never)]
fn gather<O: Element>(values: &mut [O], matrix: &MatrixViewMut<'_, O>, row: usize, left: usize) {
    for (nth, value) in values.iter_mut().enumerate() {
        *value = matrix.get(row, left + nth).unwrap_or_default();
    }
}

#[inline(never)]
fn scatter<O: Element>(matrix: &mut MatrixViewMut<'_, O>, row: usize, left: usize, values: &[O]) {
    let mut line = matrix.view_mut().block(row..row + 1, left..usize::MAX);
    for (nth, &value) in values.iter().enumerate() {
        if let Some(element) = line.get_mut(0, nth) {
            *element = value;
        }
    }
}
