//! One checked SpMM: cutting its rows for threads, and writing their sums through the epilogue.

use core::ops::Range;
use core::ptr::NonNull;

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, MatrixViewMut, Scalar};

use crate::Result;
use crate::error::{check_inner, check_operand};
use crate::lanes::{WINDOW, is_plain};
use crate::split::{Apart, Bands, SharedOutput, WorkBefore};

/// Everything about one call but its factors.
pub(super) struct SpmmCall<'a, A: Scalar> {
    pub c: &'a mut dyn Output<A>,
    /// The rows of C that are being written. The kernels count rows from the first of these.
    pub rows: Range<usize>,
    pub epilogue: &'a Epilogue<'a, A>,
    pub isa: Isa,
    pub executor: &'a dyn Executor,
}

/// Overwrites a tile with the sums from a row and a column on. The tile's rows are contiguous.
type SumTile<'a, A> = dyn Fn(usize, usize, MatrixViewMut<'_, A>) + Sync + 'a;

/// The output C, as a trait object, so that only these methods are compiled for each output type.
pub(super) trait Output<A: Scalar> {
    fn size(&self) -> [usize; 2];

    /// C itself, if it has the type of the sums.
    #[cfg(feature = "alloc")]
    fn as_sums(&mut self) -> Option<MatrixViewMut<'_, A>>;

    /// Whether the kernels' tiles are parts of C.
    fn is_written_in_place(&self, epilogue: &Epilogue<'_, A>) -> bool;

    /// Writes a `part` of C: its first row, the bands that are counted from there, and its columns.
    fn write_tiles(
        &mut self,
        part: (usize, Bands<'_>, Range<usize>),
        sum_tile: &SumTile<'_, A>,
        epilogue: &Epilogue<'_, A>,
        executor: &dyn Executor,
    );
}

impl<O: Element> Output<O::Acc> for MatrixViewMut<'_, O> {
    fn size(&self) -> [usize; 2] {
        [self.rows(), self.columns()]
    }

    #[cfg(feature = "alloc")]
    fn as_sums(&mut self) -> Option<MatrixViewMut<'_, O::Acc>> {
        self.view_mut().downcast().ok()
    }

    fn is_written_in_place(&self, epilogue: &Epilogue<'_, O::Acc>) -> bool {
        is_plain::<O>(epilogue) && self.has_contiguous_rows()
    }

    /// As in SpMV, each thread finds its own band, and is passed what it needs by value.
    #[allow(unsafe_code)]
    fn write_tiles(
        &mut self,
        (top, bands, columns): (usize, Bands<'_>, Range<usize>),
        sum_tile: &SumTile<'_, O::Acc>,
        epilogue: &Epilogue<'_, O::Acc>,
        executor: &dyn Executor,
    ) {
        let (left, in_place) = (columns.start, self.is_written_in_place(epilogue));
        let mut c = self.view_mut().block(top..usize::MAX, columns);
        if c.is_empty() {
            return;
        }
        let (origin, width, strides) = (SharedOutput(c.as_mut_ptr()), c.columns(), c.strides());
        let count = bands.len();
        let job = Apart(move |number| {
            let rows = bands.start_of(number)..bands.start_of(number + 1);
            if rows.is_empty() {
                return;
            }
            // SAFETY: each band is taken once, and the bands are rows of C that do not overlap.
            let mut band = unsafe {
                let corner = origin.get().offset(rows.start as isize * strides[0]);
                MatrixViewMut::from_raw_parts(
                    NonNull::new_unchecked(corner),
                    [rows.len(), width],
                    strides,
                )
            };
            if in_place && let Ok(sums) = band.view_mut().downcast() {
                return sum_tile(rows.start, left, sums);
            }
            let sum_tile = &|row, left, sums: MatrixViewMut<'_, _>| sum_tile(row - top, left, sums);
            through_buffer(band, (top + rows.start, left), epilogue, sum_tile);
        });
        executor.for_each_number(count, &job.0);
    }
}

/// Fails unless C, the factors and the epilogue fit one another.
pub(super) fn check<A: Scalar>(
    c: [usize; 2],
    a: (usize, usize),
    b: [usize; 2],
    epilogue: &Epilogue<'_, A>,
) -> Result<()> {
    check_inner(a, b.into())?;
    check_operand("the output", c.into(), (a.0, b[1]))?;
    Ok(epilogue.check(c[0], c[1])?)
}

impl<'a, A: Scalar> SpmmCall<'a, A> {
    #[inline]
    pub(super) fn new(
        c: &'a mut dyn Output<A>,
        a: (usize, usize),
        b: [usize; 2],
        epilogue: &'a Epilogue<'a, A>,
        isa: Isa,
        executor: &'a dyn Executor,
    ) -> Result<Self> {
        check(c.size(), a, b, epilogue)?;
        Ok(Self {
            c,
            rows: 0..a.0,
            epilogue,
            isa,
            executor,
        })
    }

    /// Writes some columns of C from the tiles that `sum_tile` makes.
    pub(super) fn run_tiles(
        &mut self,
        columns: Range<usize>,
        work_before: WorkBefore<'_>,
        sum_tile: &SumTile<'_, A>,
    ) {
        let bands = Bands::new(self.rows.len(), self.executor, work_before);
        self.c.write_tiles(
            (self.rows.start, bands, columns),
            sum_tile,
            self.epilogue,
            self.executor,
        );
    }
}

/// Writes `band`, whose corner is at (`top`, `left`), a small tile at a time.
fn through_buffer<O: Element>(
    band: MatrixViewMut<'_, O>,
    (top, left): (usize, usize),
    epilogue: &Epilogue<'_, O::Acc>,
    sum_tile: &SumTile<'_, O::Acc>,
) {
    let mut buffer = [O::Acc::ZERO; WINDOW];
    // A tile that will be transposed is square, so that it fills the cache lines that it touches.
    let width = band.columns().min(if band.has_contiguous_rows() {
        WINDOW / 4
    } else {
        WINDOW.isqrt()
    });
    let height = WINDOW / width;
    for (top, strip) in (top..).step_by(height).zip(band.row_chunks(height)) {
        for (left, mut tile) in (left..).step_by(width).zip(strip.column_chunks(width)) {
            let [rows, columns] = tile.size();
            let sums = &mut buffer[..rows * columns];
            let Ok(view) = MatrixViewMut::row_major(&mut *sums, rows, columns) else {
                unreachable!("the buffer was cut to the tile's size");
            };
            sum_tile(top, left, view);
            if tile.has_contiguous_rows() {
                for (row, sums) in sums.chunks_exact_mut(columns).enumerate() {
                    epilogue.write_row(
                        tile.row_mut(row).unwrap_or_default(),
                        sums,
                        top + row,
                        left,
                    );
                }
                continue;
            }
            let plain = is_plain::<O>(epilogue);
            for column in 0..columns {
                for (row, sums) in sums.chunks_exact(columns).enumerate() {
                    match tile.get_mut(row, column) {
                        Some(out) if plain => *out = O::narrow(sums[column]),
                        Some(out) => epilogue.write(out, sums[column], top + row, left + column),
                        None => {}
                    }
                }
            }
        }
    }
}
