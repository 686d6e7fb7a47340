//! One checked SpMV: cutting its rows for threads, and writing their sums through the epilogue.

use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, Executor, Scalar};

use super::{Input, RowSums};
use crate::Result;
use crate::error::{check_inner, check_operand};
use crate::lanes::{WINDOW, is_plain};
use crate::split::{Apart, Bands, SharedOutput, take};

/// The rows of a window, for a layout that needs many at once.
#[cfg(feature = "alloc")]
pub(super) const TALL_WINDOW: usize = 4 * WINDOW;

/// Everything about one call but the matrix.
pub(crate) struct SpmvCall<'a, T: Element> {
    /// The output as bytes. Only `writer` knows its type, so nothing else is compiled for each
    /// output type.
    y: &'a mut [u8],
    writer: Writer<'a, T::Acc>,
    pub(super) input: Input<'a, T>,
    pub(super) executor: &'a dyn Executor,
}

struct Writer<'a, A> {
    epilogue: &'a Epilogue<'a, A>,
    element_bytes: usize,
    /// `None` if the sums themselves are the output.
    write: Option<Write<A>>,
}

/// Writes the bytes of some elements of `y`, given their sums and the row of the first.
type Write<A> = fn(&Epilogue<'_, A>, &mut [u8], &mut [A], usize);

fn write<O: Element>(
    epilogue: &Epilogue<'_, O::Acc>,
    y: &mut [u8],
    sums: &mut [O::Acc],
    first: usize,
) {
    // `y` is a column, and a row of the transposed product.
    epilogue
        .transposed()
        .write_row::<O>(bytemuck::cast_slice_mut(y), sums, 0, first);
}

impl<'a, T: Element> SpmvCall<'a, T> {
    #[inline]
    pub(crate) fn new<O: Element<Acc = T::Acc>>(
        y: &'a mut [O],
        shape: (usize, usize),
        x: &'a [T],
        epilogue: &'a Epilogue<'a, T::Acc>,
        isa: Isa,
        executor: &'a dyn Executor,
    ) -> Result<Self> {
        check(y.len(), shape, x.len(), epilogue)?;
        Ok(Self {
            y: bytemuck::cast_slice_mut(y),
            writer: Writer {
                epilogue,
                element_bytes: size_of::<O>(),
                write: if is_plain::<O>(epilogue) {
                    None
                } else {
                    Some(write::<O>)
                },
            },
            input: Input {
                x,
                zero_points: epilogue.zero_points(),
                isa,
            },
            executor,
        })
    }

    pub(super) fn has_zero_points(&self) -> bool {
        self.input.zero_points != [T::Acc::ZERO; 2]
    }

    /// Sums and writes a window of rows at a time.
    ///
    /// A product on many threads can be over in 3 µs. So each thread finds its own band, and what it
    /// needs is passed by value: every reference to this stack would cost it a cache miss.
    #[allow(unsafe_code)]
    pub(super) fn run(self, layout: &dyn RowSums<T>) {
        let Self {
            y,
            writer,
            input,
            executor,
        } = self;
        let (size, height) = (writer.element_bytes, y.len() / writer.element_bytes);
        let count = Bands::new(height, executor, &|row| layout.work_before(row)).len();
        let output = SharedOutput(y.as_mut_ptr());
        let job = Apart(move |band| {
            let work_before = |row| layout.work_before(row);
            let bands = Bands::exactly(count, height, &work_before);
            let rows = layout.cut_at(bands.start_of(band))..layout.cut_at(bands.start_of(band + 1));
            // SAFETY: each band is taken once, and the cuts never fall and stay within the rows.
            let mut y = unsafe {
                core::slice::from_raw_parts_mut(
                    output.get().add(rows.start * size),
                    rows.len() * size,
                )
            };
            let mut run_windows = |height: usize, buffer: &mut [T::Acc]| {
                let mut first = rows.start;
                while first < rows.end {
                    let len = layout.cut_at(rows.end.min(first + height)) - first;
                    let y = take(&mut y, len * size);
                    if let Some(write) = writer.write {
                        layout.sum_rows(first, input, &mut buffer[..len]);
                        write(writer.epilogue, y, &mut buffer[..len], first);
                    } else {
                        layout.sum_rows(first, input, bytemuck::cast_slice_mut(y));
                    }
                    first += len;
                }
            };
            #[cfg(feature = "alloc")]
            if layout.has_tall_windows() {
                return writer.with_buffer::<TALL_WINDOW>(&mut run_windows);
            }
            writer.with_buffer::<WINDOW>(&mut run_windows);
        });
        executor.for_each_number(count, &job.0);
    }

    /// Lets `sum_all` overwrite the sums of all rows at once, and then writes them.
    #[cfg(feature = "alloc")]
    pub(super) fn run_whole(
        self,
        limit: u64,
        sum_all: &mut dyn FnMut(&mut [T::Acc]) -> Result<()>,
    ) -> Result<()> {
        let Some(write) = self.writer.write else {
            return sum_all(bytemuck::cast_slice_mut(self.y));
        };
        let rows = self.y.len() / self.writer.element_bytes;
        crate::memory::check_limit::<T::Acc>(rows as u64, limit)?;
        let mut sums = crate::memory::zeroed(rows)?;
        sum_all(&mut sums)?;
        write(self.writer.epilogue, self.y, &mut sums, 0);
        Ok(())
    }
}

impl<A: Scalar> Writer<'_, A> {
    /// Calls `run` with the height of its windows, and with a buffer for their sums. The buffer is
    /// empty if the sums go straight into the output.
    #[inline(never)]
    fn with_buffer<const ROWS: usize>(&self, run: &mut dyn FnMut(usize, &mut [A])) {
        match self.write {
            Some(_) => run(ROWS, &mut [A::ZERO; ROWS]),
            None => run(ROWS, &mut []),
        }
    }
}

fn check<A: Scalar>(
    y_len: usize,
    shape: (usize, usize),
    x_len: usize,
    epilogue: &Epilogue<'_, A>,
) -> Result<()> {
    check_inner(shape, (x_len, 1))?;
    check_operand("the output", (y_len, 1), (shape.0, 1))?;
    Ok(epilogue.check(y_len, 1)?)
}
