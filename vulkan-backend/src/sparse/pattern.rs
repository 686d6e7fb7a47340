//! The positions of a device matrix's entries, and what has been worked out from them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use tilewise_core::{DType, Element, Shape};
use tilewise_sparse::{Csr, PatternView, SparseIndex};

use super::entries::{Entries, Operation};
use super::profile::Profile;
use super::spmm::Method;
use super::transpose::Transposition;
use crate::runtime::{Work, lock};
use crate::shader::Address;
use crate::{Device, DeviceBuffer, Error, Result};

/// CSR offsets and sorted, unique column indices. They never change, so matrices share them.
pub(crate) struct Pattern {
    pub(super) shape: (usize, usize),
    pub(super) offsets: DeviceBuffer<u32>,
    pub(super) indices: Arc<DeviceBuffer<u32>>,
    profile: OnceLock<Profile>,
    entry_rows: OnceLock<DeviceBuffer<u32>>,
    transposition: OnceLock<Transposition>,
    /// How unplanned products run, by the columns of their dense factor and whether it is complex.
    methods: Mutex<HashMap<(usize, bool), Arc<Method>>>,
}

/// The value in `cell`, which `make` supplies the first time.
fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// Indices that are known to fit 32 bits, in 32 bits.
fn words<I: SparseIndex>(indices: &[I]) -> Cow<'_, [u32]> {
    match I::BITS {
        32 => bytemuck::cast_slice(indices).into(),
        _ => indices.iter().map(|index| index.index() as u32).collect(),
    }
}

impl Pattern {
    pub(super) fn new(
        shape: (usize, usize),
        offsets: DeviceBuffer<u32>,
        indices: Arc<DeviceBuffer<u32>>,
    ) -> Self {
        Self {
            shape,
            offsets,
            indices,
            profile: OnceLock::new(),
            entry_rows: OnceLock::new(),
            transposition: OnceLock::new(),
            methods: Mutex::default(),
        }
    }

    pub(crate) fn upload<I: SparseIndex>(
        device: &Device,
        pattern: PatternView<'_, I>,
    ) -> Result<Arc<Self>> {
        Self::check_size(pattern.shape(), pattern.nnz())?;
        let upload = |indices| DeviceBuffer::from_slice(device, &words(indices));
        let (offsets, indices) = (upload(pattern.offsets())?, upload(pattern.indices())?);
        Ok(Self::new(pattern.shape(), offsets, indices.into()).into())
    }

    pub(crate) fn check_size((rows, columns): (usize, usize), nnz: usize) -> Result<()> {
        Error::check_count("number of rows", rows)?;
        Error::check_count("number of columns", columns)?;
        Error::check_count("number of entries", nnz).map(drop)
    }

    pub(crate) fn device(&self) -> &Device {
        self.offsets.device()
    }

    pub(crate) fn nnz(&self) -> usize {
        self.indices.len()
    }

    pub(crate) fn dense_shape(&self) -> Shape {
        Shape::matrix(self.shape.0, self.shape.1)
    }

    /// The mean number of entries in a row, rounded down.
    pub(super) fn mean_row(&self) -> usize {
        self.nnz() / self.shape.0.max(1)
    }

    /// The share of positions that hold an entry.
    pub(super) fn density(&self) -> f64 {
        self.nnz() as f64 / (self.shape.0 as f64 * self.shape.1 as f64).max(1.0)
    }

    /// The addresses of the offsets and the indices.
    pub(super) fn addresses(&self, work: &mut Work<'_>) -> Result<[Address; 2]> {
        Ok([
            work.address(self.offsets.block())?,
            work.address(self.indices.block())?,
        ])
    }

    pub(super) fn profile(&self) -> Result<&Profile> {
        cached(&self.profile, || Profile::new(self))
    }

    /// The pattern on the host, with these values.
    pub(crate) fn to_host<T: Element>(&self, values: Vec<T>) -> Result<Csr<T>> {
        Ok(Csr::new(
            self.shape,
            self.offsets.to_vec()?,
            self.indices.to_vec()?,
            values,
        )?)
    }

    /// The row of each entry.
    pub(super) fn entry_rows(&self) -> Result<&DeviceBuffer<u32>> {
        cached(&self.entry_rows, || {
            let (rows, mut work) = (
                DeviceBuffer::new(self.device(), self.nnz())?,
                self.device().work(),
            );
            let entries = Entries {
                target: work.address(rows.block())?,
                words: self.addresses(&mut work)?,
                rows: self.shape.0,
                ..Entries::new(self.nnz(), DType::F32)
            };
            entries.launch(&mut work, Operation::FindRows)?;
            work.queue_unrecorded().map(|()| rows)
        })
    }

    /// The addresses of the arrays that hold each entry's row and each entry's column.
    pub(super) fn coordinates(&self, work: &mut Work<'_>) -> Result<[Address; 2]> {
        Ok([
            work.address(self.entry_rows()?.block())?,
            work.address(self.indices.block())?,
        ])
    }

    pub(super) fn transposition(&self) -> Result<&Transposition> {
        cached(&self.transposition, || Transposition::new(self))
    }

    /// The pattern itself, or else its transpose, which is sorted once and kept with it.
    pub(crate) fn transposed_if(self: &Arc<Self>, transposes: bool) -> Result<&Arc<Self>> {
        match transposes {
            true => Ok(&self.transposition()?.pattern),
            false => Ok(self),
        }
    }

    /// How to multiply by `columns` dense columns with the matrix as it is.
    pub(crate) fn method_in_place(&self, columns: usize, dtype: DType) -> Result<Arc<Method>> {
        /// Each method holds lists that grow with the number of rows, so only a few are kept.
        const MAX_KEPT: usize = 4;
        let (mut methods, key) = (lock(&self.methods), (columns, dtype.is_complex()));
        if let Some(method) = methods.get(&key) {
            return Ok(method.clone());
        } else if methods.len() == MAX_KEPT {
            methods.clear();
        }
        let method = Arc::new(Method::in_place(self, columns, dtype)?);
        Ok(methods.entry(key).or_insert(method).clone())
    }
}
