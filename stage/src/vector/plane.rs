//! Strided rectangles of elements, and the buffers in which they become contiguous.

use core::mem::MaybeUninit;
use core::slice;

use bytemuck::Pod;

use super::IS_BARE_METAL;
use super::routines::Convert;

/// Room on the stack for elements that are gathered or converted on their way to a routine.
#[repr(align(64))]
pub(super) struct Buffer(MaybeUninit<[u8; Self::BYTES]>);

impl Buffer {
    /// The five buffers of a map fit the first-level cache together.
    pub(super) const BYTES: usize = if IS_BARE_METAL { 128 } else { 4096 };

    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(super) fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// A rectangle of one operand's elements. Its shape is passed beside it, as rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub(super) start: *mut u8,
    /// The bytes to the next row, and to the next column.
    pub(super) strides: [isize; 2],
    /// The bytes in one element.
    pub(super) size: usize,
}

// SAFETY: a plane is only an address; the unsafe code that accesses it must avoid races.
unsafe impl Sync for Plane {}

impl Plane {
    /// Rows of `columns` elements, with no gaps.
    #[inline]
    pub(super) fn packed(start: *mut u8, size: usize, columns: usize) -> Self {
        Self {
            start,
            strides: [(columns * size) as isize, size as isize],
            size,
        }
    }

    /// The same plane, starting `bytes` further on.
    #[inline]
    pub(super) fn offset(self, bytes: isize) -> Self {
        Self {
            start: self.start.wrapping_offset(bytes),
            ..self
        }
    }

    /// The part that starts at this row and column.
    #[inline]
    pub(super) fn at(self, row: usize, column: usize) -> Self {
        self.offset(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// Whether the elements follow one another, row by row.
    #[inline]
    pub(super) fn is_packed(&self, [rows, columns]: [usize; 2]) -> bool {
        (columns == 1 || self.strides[1] == self.size as isize)
            && (rows == 1 || self.strides[0] == (columns * self.size) as isize)
    }

    /// The address of the elements in packed form: their own, or that of a copy in `buffer`.
    ///
    /// # Safety
    ///
    /// The elements must be readable, and fit the buffer unless they are packed.
    #[inline]
    pub(super) unsafe fn gathered(self, shape: [usize; 2], buffer: &mut Buffer) -> *const u8 {
        if self.is_packed(shape) {
            return self.start;
        }
        let copy = Self::packed(buffer.start(), self.size, shape[1]);
        // SAFETY: the caller's promise.
        unsafe { copy.copy_from(self, shape) };
        copy.start
    }

    /// Like [`gathered`](Self::gathered), but the elements also pass through `convert`, if any.
    ///
    /// # Safety
    ///
    /// As for `gathered`. Elements that are converted must fit the buffer in both forms.
    #[inline]
    pub(super) unsafe fn converted(
        self,
        shape: [usize; 2],
        convert: Option<Convert>,
        buffer: &mut Buffer,
        spare: &mut Buffer,
    ) -> *const u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(convert) = convert else {
                return self.gathered(shape, buffer);
            };
            let source = self.gathered(shape, spare);
            convert(buffer.start(), source, shape[0] * shape[1]);
        }
        buffer.start()
    }

    /// Copies elements of the same size.
    ///
    /// # Safety
    ///
    /// This plane must be writable and `source` readable, and they must share no element.
    pub(super) unsafe fn copy_from(self, source: Self, shape: [usize; 2]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.size {
                1 => self.copy_as::<[u8; 1]>(source, shape),
                2 => self.copy_as::<[u8; 2]>(source, shape),
                4 => self.copy_as::<[u8; 4]>(source, shape),
                8 => self.copy_as::<[u8; 8]>(source, shape),
                _ => self.copy_as::<[u8; 16]>(source, shape),
            }
        }
    }

    unsafe fn copy_as<E: Pod>(self, source: Self, [rows, columns]: [usize; 2]) {
        /// A row shorter than this is copied faster element by element than by a call to `memcpy`.
        const LONG: usize = 16;
        let size = size_of::<E>() as isize;
        let is_run = columns >= LONG && self.strides[1] == size;
        for row in 0..rows {
            let mut to = self.at(row, 0).start.cast::<E>();
            let mut from = source.at(row, 0).start.cast::<E>();
            // SAFETY: the promise of `copy_from`.
            unsafe {
                if is_run && source.strides[1] == size {
                    to.copy_from_nonoverlapping(from, columns);
                } else if is_run && source.strides[1] == 0 {
                    let run = slice::from_raw_parts_mut(to.cast::<MaybeUninit<E>>(), columns);
                    run.fill(MaybeUninit::new(from.read()));
                } else {
                    for _ in 0..columns {
                        to.write(from.read());
                        to = to.wrapping_byte_offset(self.strides[1]);
                        from = from.wrapping_byte_offset(source.strides[1]);
                    }
                }
            }
        }
    }
}
