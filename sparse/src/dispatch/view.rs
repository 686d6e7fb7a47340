//! Slices, reshapes and transposes of any operand, without a copy.

use core::fmt;
use core::ops::Range;

use tilewise_core::{DType, Layout, Shape, WeightFormat};

use super::{
    BackendKeys, DeviceView, DispatchError, DispatchKeySet, HostView, HostViewMut, Operand,
};

type Result<T> = core::result::Result<T, DispatchError>;

/// A borrowed part or rearrangement of an operand, on whichever device that is. It is an operand
/// itself. A sparse or quantised matrix can only be transposed and conjugated.
///
/// ```
/// use tilewise_core::Tensor;
/// use tilewise_sparse::dispatch::{Array, Operand};
///
/// let x = Array::new(Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], [6])?);
/// let corner = x.view().reshaped([2, 3])?.sliced(1, 1..3)?.transposed();
/// assert!((&corner as &dyn Operand).dense::<i32>()?.iter().eq([2, 5, 3, 6]));
/// # Ok::<(), tilewise_sparse::dispatch::DispatchError>(())
/// ```
pub type ArrayView<'a> = ArrayViewBase<'a, HostView<'a>>;

/// An [`ArrayView`] of a dense operand that operators can write to.
pub type ArrayViewMut<'a> = ArrayViewBase<'a, HostViewMut<'a>>;

/// What [`ArrayView`] and [`ArrayViewMut`] have in common.
#[derive(Clone, Copy)]
pub struct ArrayViewBase<'a, H> {
    /// `None` if the operand provides neither a host view nor a device view. Every operator then
    /// refuses this view, with an error that says so.
    lent: Option<Lent<'a, H>>,
    keys: DispatchKeySet,
    dtype: DType,
    format: Option<WeightFormat>,
    is_pattern: bool,
    /// Kept for a sparse or quantised operand, which has no layout to take the shape from.
    shape: Shape,
    stored: usize,
}

#[derive(Clone, Copy)]
enum Lent<'a, H> {
    Host(H),
    Device(DeviceView<'a>),
}

/// The ways to derive one layout from another. None of them adds an element or repeats one.
#[derive(Clone, Debug)]
pub enum Change<'a> {
    Slice(usize, Range<usize>),
    Select(usize, usize),
    Step(usize, isize),
    Permute(&'a [usize]),
    Reshape(&'a [usize]),
    Transpose,
}

impl Change<'_> {
    pub(super) fn applied_to(self, layout: &Layout) -> tilewise_core::Result<Layout> {
        match self {
            Self::Slice(axis, range) => layout.sliced(axis, range),
            Self::Select(axis, index) => layout.select(axis, index),
            Self::Step(axis, step) => layout.stepped(axis, step),
            Self::Permute(permutation) => layout.permuted(permutation),
            Self::Reshape(shape) => layout.reshaped(shape),
            Self::Transpose => Ok(layout.transposed()),
        }
    }
}

/// [`HostView`] or [`HostViewMut`].
pub trait HostBorrow: Sized + Send + Sync {
    /// Whether the borrow allows writing.
    const IS_MUTABLE: bool;

    fn read(&self) -> HostView<'_>;
    fn write(&mut self) -> Option<HostViewMut<'_>>;
    fn change(self, change: Change<'_>) -> tilewise_core::Result<Option<Self>>;
}

impl HostBorrow for HostView<'_> {
    const IS_MUTABLE: bool = false;

    fn read(&self) -> HostView<'_> {
        *self
    }
    fn write(&mut self) -> Option<HostViewMut<'_>> {
        None
    }
    fn change(self, change: Change<'_>) -> tilewise_core::Result<Option<Self>> {
        self.changed(change)
    }
}

impl HostBorrow for HostViewMut<'_> {
    const IS_MUTABLE: bool = true;

    fn read(&self) -> HostView<'_> {
        self.view()
    }
    fn write(&mut self) -> Option<HostViewMut<'_>> {
        Some(self.view_mut())
    }
    fn change(self, change: Change<'_>) -> tilewise_core::Result<Option<Self>> {
        self.changed(change).map(Some)
    }
}

impl<'a> ArrayView<'a> {
    /// The whole of `x`.
    pub fn new(x: &'a dyn Operand) -> Self {
        let on_device = || x.device().map(Lent::Device);
        Self::outline(x).lending(x.host().map(Lent::Host).or_else(on_device))
    }

    /// The complex conjugate. A real operand is its own.
    #[must_use]
    pub fn conjugated(mut self) -> Self {
        match &mut self.lent {
            Some(Lent::Host(view)) => view.is_conjugated ^= self.dtype.is_complex(),
            Some(Lent::Device(view)) => view.is_conjugated ^= self.dtype.is_complex(),
            None => {}
        }
        self
    }

    /// The conjugate transpose.
    #[must_use]
    pub fn adjoint(self) -> Self {
        self.transposed().conjugated()
    }

    /// A [pattern](Operand::is_pattern) whose ones have this type. Any other operand keeps its own.
    #[must_use]
    pub fn retyped(self, dtype: DType) -> Self {
        match self.is_pattern {
            true => Self { dtype, ..self },
            false => self,
        }
    }
}

impl<'a> ArrayViewMut<'a> {
    /// The whole of `x`.
    pub fn new(x: &'a mut dyn Operand) -> Self {
        let outline = Self::outline(x);
        outline.lending(match x.keys() {
            keys if keys.has_sparse() => None,
            keys if keys.backend() == Some(BackendKeys::CPU) => x.host_mut().map(Lent::Host),
            _ => x.device_mut().map(Lent::Device),
        })
    }
}

/// Each method that can fail does so if the axis or the indices do not exist, or if the operand is
/// sparse or quantised.
#[expect(
    clippy::missing_errors_doc,
    reason = "the block's documentation says it once"
)]
impl<'a, H: HostBorrow> ArrayViewBase<'a, H> {
    /// The elements whose index along an axis is in `range`.
    pub fn sliced(self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.changed(Change::Slice(axis, range))
    }

    /// The elements at `index` along an axis, without that axis.
    pub fn select(self, axis: usize, index: usize) -> Result<Self> {
        self.changed(Change::Select(axis, index))
    }

    /// Every `step`-th element along an axis; a negative step runs backwards from the last.
    pub fn stepped(self, axis: usize, step: isize) -> Result<Self> {
        self.changed(Change::Step(axis, step))
    }

    /// The view whose axis `d` walks this one's axis `permutation[d]`.
    pub fn permuted(self, permutation: impl AsRef<[usize]>) -> Result<Self> {
        self.changed(Change::Permute(permutation.as_ref()))
    }

    /// The same elements, in the same row-major order, in another shape. It also fails if no
    /// strides describe the result, as when two axes with a gap between them would become one.
    pub fn reshaped(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.changed(Change::Reshape(shape.as_ref()))
    }

    /// Swaps the last two axes, if there are two.
    #[must_use]
    pub fn transposed(self) -> Self {
        let transposed = self.changed(Change::Transpose);
        transposed.expect("every view can be transposed")
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    fn outline(x: &dyn Operand) -> Self {
        Self {
            lent: None,
            keys: x.keys(),
            dtype: x.dtype(),
            format: x.weight_format(),
            is_pattern: x.is_pattern(),
            shape: x.shape(),
            stored: x.stored(),
        }
    }

    fn lending(self, lent: Option<Lent<'a, H>>) -> Self {
        // A view with no data gets the CPU's key, so that it reaches kernels that can refuse it
        // with a clear error.
        let keys = match lent {
            Some(_) => self.keys,
            None => BackendKeys::CPU.key_for(&self).into(),
        };
        Self { lent, keys, ..self }
    }

    fn changed(mut self, change: Change<'_>) -> Result<Self> {
        let lent = match self.lent.take() {
            Some(Lent::Host(view)) => view.change(change)?.map(Lent::Host),
            Some(Lent::Device(view)) => view.changed(change)?.map(Lent::Device),
            None => return Ok(self),
        };
        let layout = match &lent {
            Some(Lent::Host(view)) => view.read().layout().copied(),
            Some(Lent::Device(view)) => view.layout(),
            None => {
                let expected = "a dense operand to slice, permute or reshape";
                return Err(DispatchError::wrong_operand(
                    expected,
                    format_args!("{self:?}"),
                ));
            }
        };
        let (shape, stored) = match (layout, &*self.shape) {
            (Some(layout), _) => (layout.shape(), layout.len()),
            (None, &[rows, columns]) => (Shape::matrix(columns, rows), self.stored),
            (None, _) => (self.shape, self.stored),
        };
        Ok(Self {
            lent,
            shape,
            stored,
            ..self
        })
    }
}

impl<H: HostBorrow> Operand for ArrayViewBase<'_, H> {
    fn keys(&self) -> DispatchKeySet {
        self.keys
    }
    fn dtype(&self) -> DType {
        self.dtype
    }
    fn shape(&self) -> Shape {
        self.shape
    }
    fn stored(&self) -> usize {
        self.stored
    }
    fn weight_format(&self) -> Option<WeightFormat> {
        self.format
    }
    fn is_pattern(&self) -> bool {
        self.is_pattern
    }
    fn host(&self) -> Option<HostView<'_>> {
        match self.lent.as_ref()? {
            Lent::Host(view) => Some(view.read()),
            Lent::Device(_) => None,
        }
    }
    fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
        match self.lent.as_mut()? {
            Lent::Host(view) => view.write(),
            Lent::Device(_) => None,
        }
    }
    fn device(&self) -> Option<DeviceView<'_>> {
        match self.lent.as_ref()? {
            Lent::Host(_) => None,
            Lent::Device(view) => Some(*view),
        }
    }
    fn device_mut(&mut self) -> Option<DeviceView<'_>> {
        self.device().filter(|_| H::IS_MUTABLE)
    }
}

impl<H: HostBorrow> fmt::Debug for ArrayViewBase<'_, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self as &dyn Operand, f)
    }
}
