//! The owned tensor.

use alloc::vec::Vec;
use core::fmt;
use core::ops::{Index, IndexMut};

use crate::{
    AlignedVec, DType, Element, Error, Layout, MatrixView, MatrixViewMut, Result, Shape,
    TensorView, TensorViewMut,
};

/// A dense tensor that owns its elements, packed in row-major order.
///
/// ```
/// let mut a = tilewise_core::Tensor::<f32>::zeros([2, 3])?;
/// a[[1, 0]] = 5.0;
/// assert_eq!((a[[1, 0]], a.as_slice()[3], a.get([2, 0])), (5.0, 5.0, None));
/// # Ok::<(), tilewise_core::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Tensor<T: Element> {
    data: AlignedVec<T>,
    layout: Layout,
}

impl<T: Element> Tensor<T> {
    /// A tensor of zeros.
    ///
    /// # Errors
    ///
    /// If the rank is too high or the memory cannot be allocated.
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::packed(shape)?;
        Ok(Self {
            data: AlignedVec::zeroed(layout.len())?,
            layout,
        })
    }

    /// A tensor with `value` everywhere.
    ///
    /// # Errors
    ///
    /// As for [`zeros`](Self::zeros).
    pub fn filled(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        let mut tensor = Self::zeros(shape)?;
        tensor.data.fill(value);
        Ok(tensor)
    }

    /// A tensor whose elements are `element(coordinates)`, called in row-major order.
    ///
    /// # Errors
    ///
    /// As for [`zeros`](Self::zeros).
    pub fn from_fn<const RANK: usize>(
        shape: [usize; RANK],
        mut element: impl FnMut([usize; RANK]) -> T,
    ) -> Result<Self> {
        let mut tensor = Self::zeros(shape)?;
        let mut coordinates = [0; RANK];
        for slot in tensor.as_mut_slice() {
            *slot = element(coordinates);
            for (coordinate, size) in coordinates.iter_mut().zip(shape).rev() {
                *coordinate += 1;
                if *coordinate < size {
                    break;
                }
                *coordinate = 0;
            }
        }
        Ok(tensor)
    }

    /// Adopts row-major elements without copying them.
    ///
    /// # Errors
    ///
    /// If the shape does not hold exactly that many elements.
    pub fn from_vec(data: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::adopt(data.into(), shape.as_ref())
    }

    fn adopt(data: AlignedVec<T>, shape: &[usize]) -> Result<Self> {
        let layout = Layout::packed(shape)?;
        if layout.len() != data.len() {
            return Err(Error::LengthMismatch {
                shape: layout.shape(),
                found: data.len(),
            });
        }
        Ok(Self { data, layout })
    }

    /// A packed copy of a view, with each element converted by [`Element::cast`].
    ///
    /// # Errors
    ///
    /// If the memory cannot be allocated.
    pub fn from_view<U: Element>(view: TensorView<'_, U>) -> Result<Self> {
        let mut tensor = Self::zeros(view.shape())?;
        tensor.view_mut().copy_from(view)?;
        Ok(tensor)
    }

    /// A copy with each element converted by [`Element::cast`].
    ///
    /// # Errors
    ///
    /// If the memory cannot be allocated.
    pub fn cast<U: Element>(&self) -> Result<Tensor<U>> {
        Tensor::from_view(self.view())
    }

    /// The same elements in another shape.
    ///
    /// # Errors
    ///
    /// If the shape holds another number of elements.
    pub fn reshaped(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::adopt(self.data, shape.as_ref())
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.layout.shape()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.data.len()
    }

    /// Whether some axis has size zero.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// The element at `coordinates`, or `None` outside the tensor.
    pub fn get(&self, coordinates: impl AsRef<[usize]>) -> Option<T> {
        Some(self.data[self.layout.offset_of(coordinates)?])
    }

    /// The elements in row-major order.
    #[inline]
    pub fn as_slice(&self) -> &[T] {
        &self.data
    }

    /// The elements in row-major order, for writing.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.data
    }

    /// Gives up the elements, in row-major order.
    pub fn into_vec(self) -> Vec<T> {
        self.data.into_vec()
    }

    /// Borrows the whole tensor.
    #[inline]
    pub fn view(&self) -> TensorView<'_, T> {
        TensorView::packed(&self.data, self.layout)
    }

    /// Borrows the whole tensor for writing.
    #[inline]
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        TensorViewMut::packed(&mut self.data, self.layout)
    }

    /// Borrows the tensor as a matrix.
    ///
    /// # Errors
    ///
    /// If its rank is not 2.
    #[inline]
    pub fn matrix(&self) -> Result<MatrixView<'_, T>> {
        self.view().into_matrix()
    }

    /// Borrows the tensor as a matrix, for writing.
    ///
    /// # Errors
    ///
    /// If its rank is not 2.
    #[inline]
    pub fn matrix_mut(&mut self) -> Result<MatrixViewMut<'_, T>> {
        self.view_mut().into_matrix()
    }
}

/// Panics outside the tensor, where [`get`](Tensor::get) gives `None`.
impl<T: Element, const RANK: usize> Index<[usize; RANK]> for Tensor<T> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, coordinates: [usize; RANK]) -> &T {
        &self.data[offset_or_panic(&self.layout, &coordinates)]
    }
}

impl<T: Element, const RANK: usize> IndexMut<[usize; RANK]> for Tensor<T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, coordinates: [usize; RANK]) -> &mut T {
        &mut self.data[offset_or_panic(&self.layout, &coordinates)]
    }
}

#[inline]
#[track_caller]
fn offset_or_panic(layout: &Layout, coordinates: &[usize]) -> usize {
    let Some(offset) = layout.offset_of(coordinates) else {
        panic!("{coordinates:?} is outside shape {}", layout.shape());
    };
    offset
}

impl<'a, T: Element> From<&'a Tensor<T>> for TensorView<'a, T> {
    #[inline]
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view()
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for TensorViewMut<'a, T> {
    #[inline]
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl<T: Element> fmt::Display for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.view(), f)
    }
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.view(), f)
    }
}
