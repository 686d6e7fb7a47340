//! Borrowed views of host memory whose element and index types are known only at run time.
//!
//! `Any` cannot hide a type that borrows. So a view keeps its typed parts as plain bytes, beside
//! tags that say which types may read them back.
#![allow(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use tilewise_core::{
    Buffer, ClampMode, DType, Element, Layout, MatrixView, MatrixViewBase, MatrixViewMut,
    QuantizedView, Result, TensorView, TensorViewBase, TensorViewMut,
};

use super::view::Change;
use crate::{PatternView, SparseIndex, SparseView};

/// The bytes of a value whose type its holder remembers.
#[derive(Clone, Copy)]
struct Slot<const WORDS: usize>([MaybeUninit<u64>; WORDS]);

impl<const WORDS: usize> Slot<WORDS> {
    #[inline]
    fn new<V: Copy>(value: V) -> Self {
        const { assert!(size_of::<V>() <= size_of::<Self>() && align_of::<V>() <= align_of::<Self>()) };
        let mut words = [MaybeUninit::uninit(); WORDS];
        // SAFETY: the assertion above.
        unsafe { words.as_mut_ptr().cast::<V>().write(value) };
        Self(words)
    }

    /// # Safety
    /// `V` must be the type that the slot was made from, and what that borrows must be alive.
    #[inline]
    unsafe fn get<V: Copy>(&self) -> V {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ptr().cast::<V>().read() }
    }
}

/// A `TensorViewBase` without its element type and its borrow.
#[derive(Clone, Copy)]
struct Strided {
    dtype: DType,
    base: NonNull<u8>,
    layout: Layout,
    clamp_mode: Slot<3>,
}

// SAFETY: elements are `Send` and `Sync`, and the holder's lifetime stands for the borrow.
unsafe impl Send for Strided {}
// SAFETY: as above.
unsafe impl Sync for Strided {}

impl Strided {
    #[inline]
    fn of<B: Buffer>(view: TensorViewBase<B>) -> Self {
        let layout = *view.layout();
        let base = view.as_ptr().wrapping_sub(layout.offset()).cast_mut();
        Self {
            dtype: B::Element::DTYPE,
            // SAFETY: that is the view's own base, from which its offset led to `as_ptr`.
            base: unsafe { NonNull::new_unchecked(base) }.cast(),
            layout,
            clamp_mode: Slot::new(view.clamp_mode()),
        }
    }

    /// # Safety
    /// `B` must grant no more access, and for no longer, than the view that this was made from.
    #[inline]
    unsafe fn typed<B: Buffer>(self) -> Option<TensorViewBase<B>> {
        // SAFETY: `Element` is sealed, so the tag names the one type that the view had. The layout
        // is the view's own or was derived from it by `Change`, which never adds an element or
        // repeats one.
        (self.dtype == B::Element::DTYPE).then(|| unsafe {
            TensorViewBase::from_raw_parts(self.base.cast(), self.layout)
                .with_clamp_mode(self.clamp_mode.get::<ClampMode<B::Element>>())
        })
    }

    /// The view as one matrix, unless it has more axes. A vector is a row if `is_row`, and
    /// otherwise a column.
    ///
    /// # Safety
    /// As for [`typed`](Self::typed).
    #[inline(always)]
    unsafe fn matrix<B: Buffer>(&self, is_row: bool) -> Option<MatrixViewBase<B>> {
        let (size, strides) = match (self.layout.sizes(), self.layout.strides()) {
            _ if self.dtype != B::Element::DTYPE => return None,
            (&[rows, columns], &[down, across]) => ([rows, columns], [down, across]),
            (&[len], &[stride]) if is_row => ([1, len], [1, stride]),
            (&[len], &[stride]) => ([len, 1], [stride, 1]),
            ([], _) => ([1, 1], [1, 1]),
            _ => return None,
        };
        // SAFETY: as in `typed`; the matrix names the same elements as the layout.
        Some(unsafe {
            let origin = self.base.cast().add(self.layout.offset());
            MatrixViewBase::from_raw_parts(origin, size, strides)
        })
    }

    fn changed(self, change: Change<'_>) -> Result<Self> {
        let layout = change.applied_to(&self.layout)?;
        Ok(Self { layout, ..self })
    }
}

/// A `SparseView` without its element and index types.
#[derive(Clone, Copy)]
struct Entries {
    dtype: DType,
    index_bits: u32,
    view: Slot<14>,
    is_transposed: bool,
    /// Whether the format can be transposed without a copy.
    can_transpose: bool,
}

#[derive(Clone, Copy)]
enum Data<'a> {
    Dense(Strided),
    Sparse(Entries),
    /// With whether it is transposed.
    Pattern(PatternView<'a>, bool),
    Quantized(QuantizedView<'a>),
}

/// What an [`Operand`](super::Operand) in host memory lends to the CPU kernels.
/// Make one with `into` from a [`TensorView`], a [`SparseView`], a [`PatternView`] or a [`QuantizedView`].
#[derive(Clone, Copy)]
pub struct HostView<'a> {
    data: Data<'a>,
    pub(super) is_conjugated: bool,
    borrow: PhantomData<&'a [u8]>,
}

/// A dense [`HostView`] for writing. Make one with `into` from a [`TensorViewMut`].
pub struct HostViewMut<'a> {
    data: Strided,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> HostView<'a> {
    #[inline]
    fn new(data: Data<'a>) -> Self {
        Self {
            data,
            is_conjugated: false,
            borrow: PhantomData,
        }
    }

    /// The layout of a dense view.
    #[inline]
    pub fn layout(&self) -> Option<&Layout> {
        match &self.data {
            Data::Dense(strided) => Some(&strided.layout),
            _ => None,
        }
    }

    /// Whether the operand's `dense` or `sparse` method can borrow it without a copy. They cannot
    /// represent a conjugate, indices other than `u32`, the transpose of a padded format, a pattern, or
    /// quantised weights.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_plain_but_for_transposing() && !self.needs_transposing()
    }

    #[inline]
    pub(super) fn is_plain_but_for_transposing(&self) -> bool {
        match &self.data {
            Data::Dense(_) => !self.is_conjugated,
            Data::Sparse(entries) => !self.is_conjugated && entries.index_bits == u32::BITS,
            Data::Pattern(..) | Data::Quantized(_) => false,
        }
    }

    /// The width of a sparse view's indices.
    #[inline]
    pub(super) fn index_bits(&self) -> Option<u32> {
        match &self.data {
            Data::Sparse(entries) => Some(entries.index_bits),
            _ => None,
        }
    }

    /// Whether [`sparse`](Self::sparse) gives the transpose of what this view stands for.
    #[inline]
    pub(super) fn needs_transposing(&self) -> bool {
        matches!(&self.data, Data::Sparse(entries) if entries.is_transposed && !entries.can_transpose)
    }

    /// The elements as they are stored, so not conjugated.
    #[inline]
    pub(super) fn dense<T: Element>(self) -> Option<TensorView<'a, T>> {
        match self.data {
            // SAFETY: `self` borrows the elements for reading.
            Data::Dense(strided) => unsafe { strided.typed() },
            _ => None,
        }
    }

    /// Like [`dense`](Self::dense), for at most two axes. A vector is a row if `is_row`.
    #[inline(always)]
    pub(super) fn matrix<T: Element>(&self, is_row: bool) -> Option<MatrixView<'a, T>> {
        match &self.data {
            // SAFETY: `self` borrows the elements for reading.
            Data::Dense(strided) => unsafe { strided.matrix(is_row) },
            _ => None,
        }
    }

    pub(super) fn quantized(self) -> Option<QuantizedView<'a>> {
        match self.data {
            Data::Quantized(view) => Some(view),
            _ => None,
        }
    }

    /// The stored positions of a pattern, and whether the view is their transpose.
    pub fn pattern(self) -> Option<(PatternView<'a>, bool)> {
        match self.data {
            Data::Pattern(pattern, is_transposed) => Some((pattern, is_transposed)),
            _ => None,
        }
    }

    /// Swaps the axes of a sparse view.
    #[inline]
    pub(super) fn transpose_sparse(&mut self) {
        if let Data::Sparse(Entries { is_transposed, .. }) | Data::Pattern(_, is_transposed) =
            &mut self.data
        {
            *is_transposed ^= true;
        }
    }

    /// The entries as they are stored, so not conjugated, and transposed only if that is free.
    #[inline]
    pub(super) fn sparse<T: Element, I: SparseIndex>(&self) -> Option<SparseView<'a, T, I>> {
        let Data::Sparse(entries) = &self.data else {
            return None;
        };
        if (entries.dtype, entries.index_bits) != (T::DTYPE, I::BITS) {
            return None;
        }
        // SAFETY: both traits are sealed, so the tags name the view's types; `self` has its borrow.
        let view: SparseView<'a, T, I> = unsafe { entries.view.get() };
        let transposed = entries.is_transposed.then(|| view.transposed()).flatten();
        Some(transposed.unwrap_or(view))
    }

    /// The view after `change`, or `None` if the view has no layout and the change is not a
    /// transposition.
    pub(super) fn changed(mut self, change: Change<'_>) -> Result<Option<Self>> {
        match (&mut self.data, change) {
            (Data::Dense(strided), change) => *strided = strided.changed(change)?,
            (Data::Sparse(_) | Data::Pattern(..), Change::Transpose) => self.transpose_sparse(),
            (Data::Quantized(view), Change::Transpose) => *view = view.transposed(),
            _ => return Ok(None),
        }
        Ok(Some(self))
    }
}

impl<'a> HostViewMut<'a> {
    #[inline]
    fn new(data: Strided) -> Self {
        Self {
            data,
            borrow: PhantomData,
        }
    }

    #[inline]
    pub(super) fn dense<T: Element>(self) -> Option<TensorViewMut<'a, T>> {
        // SAFETY: `self` borrows the elements for writing, and is consumed.
        unsafe { self.data.typed() }
    }

    /// Like [`dense`](Self::dense), for at most two axes. A vector is a row if `is_row`.
    #[inline(always)]
    pub(super) fn matrix<T: Element>(&mut self, is_row: bool) -> Option<MatrixViewMut<'_, T>> {
        // SAFETY: `self` borrows the elements for writing, and stays borrowed.
        unsafe { self.data.matrix(is_row) }
    }

    #[inline]
    pub(super) fn layout(&self) -> &Layout {
        &self.data.layout
    }

    pub(super) fn view(&self) -> HostView<'_> {
        HostView::new(Data::Dense(self.data))
    }

    pub(super) fn view_mut(&mut self) -> HostViewMut<'_> {
        HostViewMut::new(self.data)
    }

    pub(super) fn changed(self, change: Change<'_>) -> Result<Self> {
        self.data.changed(change).map(Self::new)
    }
}

impl<'a, T: Element> From<TensorView<'a, T>> for HostView<'a> {
    #[inline]
    fn from(view: TensorView<'a, T>) -> Self {
        Self::new(Data::Dense(Strided::of(view)))
    }
}

impl<'a, T: Element, I: SparseIndex> From<SparseView<'a, T, I>> for HostView<'a> {
    #[inline]
    fn from(view: SparseView<'a, T, I>) -> Self {
        Self::new(Data::Sparse(Entries {
            dtype: T::DTYPE,
            index_bits: I::BITS,
            view: Slot::new(view),
            is_transposed: false,
            can_transpose: view.transposed().is_some(),
        }))
    }
}

impl<'a> From<PatternView<'a>> for HostView<'a> {
    fn from(pattern: PatternView<'a>) -> Self {
        Self::new(Data::Pattern(pattern, false))
    }
}

impl<'a> From<QuantizedView<'a>> for HostView<'a> {
    fn from(view: QuantizedView<'a>) -> Self {
        Self::new(Data::Quantized(view))
    }
}

impl<'a, T: Element> From<TensorViewMut<'a, T>> for HostViewMut<'a> {
    #[inline]
    fn from(view: TensorViewMut<'a, T>) -> Self {
        Self::new(Strided::of(view))
    }
}

impl fmt::Debug for HostView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostView").finish_non_exhaustive()
    }
}

impl fmt::Debug for HostViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostViewMut").finish_non_exhaustive()
    }
}
