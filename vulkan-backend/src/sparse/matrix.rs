//! A sparse matrix that stays on a device.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use tilewise_core::Scalar;
use tilewise_sparse::{Csr, SparseIndex, SparseTensor};

use super::entries::{Entries, Operation, scatter};
use super::pattern::Pattern;
use crate::runtime::Work;
use crate::shader::Address;
use crate::{
    Device, DeviceBuffer, DeviceTensor, Error, Result, TensorViewExpand, TensorViewExpandMut,
};

/// A CSR matrix of `f32` or `f64` in a device's memory. Its pattern is fixed; its values are a
/// vector that any operation can write, so `device.scale(a.values_mut(), 2.0)` scales it.
pub struct DeviceCsr<T: Scalar> {
    pub(super) pattern: Arc<Pattern>,
    values: DeviceTensor<T>,
}

/// Indices that are known to fit 32 bits, in 32 bits.
fn words<I: SparseIndex>(indices: &[I]) -> Cow<'_, [u32]> {
    match I::BITS {
        32 => bytemuck::cast_slice(indices).into(),
        _ => indices.iter().map(|index| index.index() as u32).collect(),
    }
}

impl Device {
    /// Copies a sparse matrix of any format to the device.
    ///
    /// # Errors
    /// If the device has no kernels for the type or no room, or the matrix has 2³¹ rows, columns or
    /// entries.
    pub fn upload_sparse<T: Scalar, I: SparseIndex>(
        &self,
        matrix: &dyn SparseTensor<T, I>,
    ) -> Result<DeviceCsr<T>> {
        self.type_code(T::DTYPE)?;
        // Shaders trust the shape, so it comes from the arrays and not from the caller's methods.
        let matrix = matrix.as_sparse();
        Pattern::check_size(matrix.shape(), matrix.nnz())?;
        // Anyone can implement the trait, so only the validated arrays are believed.
        let csr = matrix.as_csr()?;
        Pattern::check_size(csr.shape(), csr.values().len())?;
        let pattern = Pattern::upload(
            self,
            csr.shape(),
            words(csr.offsets()).into_owned(),
            &words(csr.indices()),
        )?;
        let values = DeviceTensor::from_buffer(
            DeviceBuffer::from_slice(self, csr.values())?,
            [pattern.nnz()],
        )?;
        Ok(DeviceCsr {
            pattern: pattern.into(),
            values,
        })
    }
}

impl<T: Scalar> DeviceCsr<T> {
    /// A matrix with unspecified values.
    pub(super) fn allocate(pattern: &Arc<Pattern>) -> Result<Self> {
        Ok(Self {
            values: pattern.device().allocate([pattern.nnz()])?,
            pattern: pattern.clone(),
        })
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

    /// Waits for the matrix and copies it to the host.
    ///
    /// # Errors
    /// If the host has no room, the device is lost, or this thread is recording.
    pub fn to_host(&self) -> Result<Csr<T>> {
        let (offsets, indices) = (
            self.pattern.host_offsets()?.to_vec(),
            self.pattern.indices.to_vec()?,
        );
        Ok(Csr::new(
            self.shape(),
            offsets,
            indices,
            self.values.to_host()?.into_vec(),
        )?)
    }

    /// The transpose. The first call for a pattern waits, and sorts the pattern on the host; later
    /// ones only move the values, on the device, and their results share one pattern.
    ///
    /// # Errors
    /// If there is no room, or the device is lost.
    pub fn transposed(&self) -> Result<Self> {
        let transposition = self.pattern.transposition()?;
        let (transposed, mut work) = (
            Self::allocate(&transposition.pattern)?,
            self.device().work(),
        );
        let addresses = [
            transposed.values_address(&mut work)?,
            self.values_address(&mut work)?,
        ];
        scatter(&mut work, T::DTYPE, addresses, &transposition.slots)?;
        work.queue().map(|()| transposed)
    }

    /// The diagonal that lies `offset` above the main one, with zeros for absent entries.
    ///
    /// # Errors
    /// If the device has no room.
    pub fn diagonal(&self, offset: isize) -> Result<DeviceTensor<T>> {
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

    /// Fails unless the matrix has `pattern`, itself and not a copy.
    pub(super) fn check_pattern(&self, pattern: &Arc<Pattern>) -> Result<()> {
        if Arc::ptr_eq(&self.pattern, pattern) {
            Ok(())
        } else {
            Err(Error::WrongPattern)
        }
    }
}

impl<T: Scalar> fmt::Debug for DeviceCsr<T> {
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
