//! A sparse matrix that stays on a device.

use std::fmt;
use std::sync::Arc;

use tilewise_core::{DType, Element, Layout};
use tilewise_sparse::{Csr, SparseIndex, SparseTensor, SparseView};

use super::entries::{Entries, Operation};
use super::pattern::Pattern;
use crate::device::Kernels;
use crate::runtime::{Block, Work};
use crate::shader::Address;
use crate::tensor::RawView;
use crate::vector::Function;
use crate::{
    Device, DeviceBuffer, DeviceTensor, Error, Result, TensorViewExpand, TensorViewExpandMut,
};

/// A CSR matrix of floats or `i32` in a device's memory. Its pattern is fixed; its values are a vector that
/// any operation can write, so `device.scale(a.values_mut(), 2.0)` scales it.
///
/// Every float type can be cast, transposed, and multiplied by a dense factor. The other operations
/// take `f32` and `f64`. A matrix of `i32` serves the dispatcher's products, and can be transposed.
pub struct DeviceCsr<T: Element> {
    pub(super) pattern: Arc<Pattern>,
    values: DeviceTensor<T>,
}

/// A borrowed [`DeviceCsr`] without its element type. The values are a packed vector.
#[derive(Clone, Copy)]
pub(crate) struct RawCsr<'a> {
    pub(crate) pattern: &'a Arc<Pattern>,
    pub(crate) values: RawView<'a>,
}

impl RawCsr<'_> {
    /// The addresses of the offsets, the indices and the values.
    pub(super) fn addresses(&self, work: &mut Work<'_>) -> Result<[Address; 3]> {
        let [offsets, indices] = self.pattern.addresses(work)?;
        Ok([offsets, indices, self.values.address(work)?])
    }

    /// Fails unless the values are of a type that all the sparse kernels take.
    pub(super) fn require_real(&self) -> Result<()> {
        match self.values.dtype {
            dtype @ (DType::F32 | DType::F64) => {
                self.pattern.device().require(Kernels::Real, dtype)
            }
            dtype => Err(Error::UnsupportedType { dtype }),
        }
    }

    /// A matrix that shares the pattern, and has the values in `dtype`.
    pub(crate) fn cast(&self, dtype: DType) -> Result<OwnedCsr> {
        let cast = OwnedCsr::allocate(self.pattern, dtype)?;
        let outcome =
            self.pattern
                .device()
                .map_raw(cast.raw().values, Function::Cast, &[self.values]);
        outcome.map(|()| cast)
    }

    pub(crate) fn transposed(&self) -> Result<OwnedCsr> {
        let mut work = self.pattern.device().work();
        let transposed = self.transposing(&mut work)?;
        work.queue().map(|()| transposed)
    }

    /// The transpose, whose values `work` writes as they are stored.
    fn transposing(&self, work: &mut Work<'_>) -> Result<OwnedCsr> {
        let transposition = self.pattern.transposition()?;
        let transposed = OwnedCsr::allocate(&transposition.pattern, self.values.dtype)?;
        let sources = RawView::new(transposition.sources.block(), transposed.layout, DType::I32);
        work.gather_rows(transposed.raw().values, self.values, sources)?;
        Ok(transposed)
    }
}

/// A new [`DeviceCsr`] that has yet to be given its element type.
pub(crate) struct OwnedCsr {
    pattern: Arc<Pattern>,
    values: Arc<Block>,
    layout: Layout,
    dtype: DType,
}

impl OwnedCsr {
    /// A matrix with unspecified values.
    pub(crate) fn allocate(pattern: &Arc<Pattern>, dtype: DType) -> Result<Self> {
        pattern.device().require(Kernels::Sparse, dtype)?;
        Ok(Self {
            values: Block::array(pattern.device(), pattern.nnz(), dtype.size())?,
            layout: Layout::packed([pattern.nnz()])?,
            pattern: pattern.clone(),
            dtype,
        })
    }

    /// A matrix of floats whose values are all one.
    pub(crate) fn ones(pattern: &Arc<Pattern>, dtype: DType) -> Result<Self> {
        let (ones, device) = (Self::allocate(pattern, dtype)?, pattern.device());
        device.map_raw(ones.raw().values, Function::Fill(1.0.into()), &[])?;
        Ok(ones)
    }

    pub(crate) fn raw(&self) -> RawCsr<'_> {
        RawCsr {
            pattern: &self.pattern,
            values: RawView::new(&self.values, self.layout, self.dtype),
        }
    }
}

impl Device {
    /// Copies a sparse matrix of any format to the device.
    ///
    /// # Errors
    /// If the device has no kernels for the type or no room, or the matrix has 2³¹ rows, columns or
    /// entries.
    pub fn upload_sparse<T: Element, I: SparseIndex>(
        &self,
        matrix: &dyn SparseTensor<T, I>,
    ) -> Result<DeviceCsr<T>> {
        self.require(Kernels::Sparse, T::DTYPE)?;
        // Shaders trust the shape, so it comes from the arrays and not from the caller's methods.
        let matrix = matrix.as_sparse();
        Pattern::check_size(matrix.shape(), matrix.nnz())?;
        if let SparseView::Csc(by_columns) = matrix {
            let stored = self.upload_sparse(&by_columns.transposed())?;
            let mut work = self.work();
            let transposed = stored.raw().transposing(&mut work)?;
            work.queue_unrecorded()?;
            return DeviceCsr::sharing(transposed.raw());
        }
        // Anyone can implement the trait, so only the validated arrays are believed.
        let csr = matrix.as_csr()?;
        let pattern = Pattern::upload(self, csr.pattern().view())?;
        let values = DeviceTensor::from_buffer(
            DeviceBuffer::from_slice(self, csr.values())?,
            [pattern.nnz()],
        )?;
        Ok(DeviceCsr { pattern, values })
    }
}

impl<T: Element> DeviceCsr<T> {
    /// A matrix with unspecified values.
    pub(super) fn allocate(pattern: &Arc<Pattern>) -> Result<Self> {
        Self::sharing(OwnedCsr::allocate(pattern, T::DTYPE)?.raw())
    }

    /// A matrix with the memory of `matrix`, whose type must be `T`.
    pub(crate) fn sharing(matrix: RawCsr<'_>) -> Result<Self> {
        assert_eq!(matrix.values.dtype, T::DTYPE);
        let nnz = matrix.pattern.nnz();
        Ok(Self {
            values: DeviceTensor::from_buffer(
                DeviceBuffer::from_block(matrix.values.block.clone(), nnz),
                [nnz],
            )?,
            pattern: matrix.pattern.clone(),
        })
    }

    pub(crate) fn raw(&self) -> RawCsr<'_> {
        RawCsr {
            pattern: &self.pattern,
            values: self.values().into_raw(),
        }
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.pattern.shape
    }

    /// The number of stored entries.
    pub fn nnz(&self) -> usize {
        self.pattern.nnz()
    }

    /// The device that holds the matrix.
    pub fn device(&self) -> &Device {
        self.pattern.device()
    }

    /// The values, row by row.
    pub fn values(&self) -> TensorViewExpand<'_, T> {
        self.values.view()
    }

    /// The values, for writing.
    pub fn values_mut(&mut self) -> TensorViewExpandMut<'_, T> {
        self.values.view_mut()
    }

    /// A matrix that shares this one's pattern, and so its plans, and has a copy of its values.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            values: self.values().to_tensor()?,
            pattern: self.pattern.clone(),
        })
    }

    /// A matrix that shares this one's pattern, and has its values rounded to another type.
    ///
    /// # Errors
    /// If the device has no kernels for that type, or no room.
    pub fn cast<U: Element>(&self) -> Result<DeviceCsr<U>> {
        DeviceCsr::sharing(self.raw().cast(U::DTYPE)?.raw())
    }

    /// Waits for the matrix and copies it to the host.
    ///
    /// # Errors
    /// If the host has no room, the device is lost, or this thread is recording.
    pub fn to_host(&self) -> Result<Csr<T>> {
        self.pattern.to_host(self.values.to_host()?.into_vec())
    }

    /// The transpose. The first call for a pattern sorts it; later ones only move the values, and
    /// their results share one pattern.
    ///
    /// # Errors
    /// If there is no room, or the device is lost.
    pub fn transposed(&self) -> Result<Self> {
        Self::sharing(self.raw().transposed()?.raw())
    }

    /// The diagonal that lies `offset` above the main one, with zeros for absent entries.
    ///
    /// # Errors
    /// Unless the type is `f32` or `f64`, and the device has room.
    pub fn diagonal(&self, offset: isize) -> Result<DeviceTensor<T>> {
        self.raw().require_real()?;
        let ((rows, columns), mut work) = (self.shape(), self.device().work());
        let [below, above] = [offset.min(0), offset.max(0)].map(isize::unsigned_abs);
        let len = rows
            .saturating_sub(below)
            .min(columns.saturating_sub(above));
        let diagonal = self.device().zeros([len])?;
        let entries = Entries {
            target: diagonal.view().raw().address(&mut work)?,
            source: self.values_address(&mut work)?,
            words: self.pattern.coordinates(&mut work)?,
            size: offset,
            ..Entries::new(if len == 0 { 0 } else { self.nnz() }, T::DTYPE)
        };
        entries.launch(&mut work, Operation::Diagonal)?;
        work.queue().map(|()| diagonal)
    }

    pub(super) fn values_address(&self, work: &mut Work<'_>) -> Result<Address> {
        self.values().raw().address(work)
    }

    /// Fails unless the matrix shares `pattern`. An equal copy of it does not count.
    pub(super) fn check_pattern(&self, pattern: &Arc<Pattern>) -> Result<()> {
        if Arc::ptr_eq(&self.pattern, pattern) {
            Ok(())
        } else {
            Err(Error::WrongPattern)
        }
    }
}

impl<T: Element> fmt::Debug for DeviceCsr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shape, device) = (self.pattern.dense_shape(), self.device().info().name());
        write!(
            f,
            "{} {shape} with {} entries on {device}",
            T::DTYPE,
            self.nnz()
        )
    }
}
