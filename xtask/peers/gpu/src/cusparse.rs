//! CSR products through cuSPARSE's generic interface.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr::{self, null_mut};

use anyhow::Result;
use libloading::Library;
use tilewise_sparse::{Csr, SparseTensor};

use crate::cuda::{self, Cuda, Dense, Handle, Memory, Real, call};

/// `CSR_ALG1` and up, for a product with this many dense columns.
pub fn algorithms(columns: usize) -> &'static [i32] {
    if columns == 1 { &[2, 3] } else { &[4, 6, 12] }
}

pub const SPGEMM_ALGORITHMS: [i32; 3] = [3, 4, 5];

const PLAIN: i32 = 0;

/// A product that has been analysed, and can be queued.
pub type Prepared<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// Descriptors are a few bytes each, and are left for the end of the process.
pub struct Cusparse<'a, T> {
    pub cuda: &'a Cuda,
    library: Library,
    handle: Handle,
    element: PhantomData<T>,
}

pub struct Sparse<'a> {
    shape: [i64; 2],
    nnz: i64,
    /// Offsets, indices and values.
    pub arrays: [Memory<'a>; 3],
}

/// Memory that is kept from one run to the next, as ours is.
#[derive(Default)]
pub struct Pool<'a>(RefCell<[Option<Memory<'a>>; 6]>);

/// Calls a product's three functions: for the size of its buffer, to analyse if that is `$wanted`,
/// and then to run.
macro_rules! prepare {
    ($self:ident, $size:ident, $preprocess:ident if $wanted:expr, $run:ident($($argument:expr),*)) => {{
        let mut bytes = 0usize;
        call!($self.library, $size($self.handle, $($argument,)* &raw mut bytes));
        let buffer = $self.cuda.allocate(bytes)?;
        if $wanted {
            call!($self.library, $preprocess($self.handle, $($argument,)* buffer.address));
        }
        Ok(Box::new(move || {
            let buffer = &buffer;
            call!($self.library, $run($self.handle, $($argument,)* buffer.address));
            Ok(())
        }))
    }};
}

impl<'a, T: Real> Cusparse<'a, T> {
    pub fn new(cuda: &'a Cuda) -> Result<Self> {
        let (library, mut handle) = (cuda::load("cusparse")?, null_mut());
        call!(library, cusparseCreate(&raw mut handle));
        Ok(Self {
            cuda,
            library,
            handle,
            element: PhantomData,
        })
    }

    pub fn upload(&self, csr: &Csr<T>) -> Result<Sparse<'a>> {
        let arrays = [
            self.cuda.upload(csr.offsets())?,
            self.cuda.upload(csr.indices())?,
            self.cuda.upload(csr.values())?,
        ];
        Ok(Sparse {
            shape: [csr.shape().0 as i64, csr.shape().1 as i64],
            nnz: csr.nnz() as i64,
            arrays,
        })
    }

    /// A descriptor holds an analysis, so each product gets a new one.
    fn sparse(&self, matrix: &Sparse<'_>) -> Result<Handle> {
        self.csr(
            matrix.shape,
            matrix.nnz,
            matrix.arrays.each_ref().map(|array| array.address),
        )
    }

    fn csr(
        &self,
        [rows, columns]: [i64; 2],
        nnz: i64,
        [offsets, indices, values]: [Handle; 3],
    ) -> Result<Handle> {
        const INDEX_32: i32 = 2;
        let mut descriptor = null_mut();
        call!(
            self.library,
            cusparseCreateCsr(
                &raw mut descriptor,
                rows,
                columns,
                nnz,
                offsets,
                indices,
                values,
                INDEX_32,
                INDEX_32,
                0i32,
                T::CODE,
            )
        );
        Ok(descriptor)
    }

    fn dense(&self, matrix: Dense) -> Result<Handle> {
        let ([rows, columns], mut descriptor) = (matrix.shape.map(|size| size as i64), null_mut());
        let (pitch, order) = if matrix.column_major {
            (rows, 1i32)
        } else {
            (columns, 2)
        };
        call!(
            self.library,
            cusparseCreateDnMat(
                &raw mut descriptor,
                rows,
                columns,
                pitch,
                matrix.address,
                T::CODE,
                order
            )
        );
        Ok(descriptor)
    }

    fn vector(&self, vector: Dense) -> Result<Handle> {
        let mut descriptor = null_mut();
        call!(
            self.library,
            cusparseCreateDnVec(
                &raw mut descriptor,
                vector.shape[0] as i64,
                vector.address,
                T::CODE
            )
        );
        Ok(descriptor)
    }

    /// SpMV for one dense column, and otherwise SpMM.
    pub fn multiply(
        &self,
        [c, b]: [Dense; 2],
        a: &Sparse<'_>,
        algorithm: i32,
        analyses: bool,
    ) -> Result<Prepared<'_>> {
        let a = self.sparse(a)?;
        if b.shape[1] == 1 {
            let (y, x) = (self.vector(c)?, self.vector(b)?);
            return prepare!(
                self,
                cusparseSpMV_bufferSize,
                cusparseSpMV_preprocess if analyses,
                cusparseSpMV(PLAIN, &T::ONE, a, x, &T::ZERO, y, T::CODE, algorithm)
            );
        }
        let (c, b) = (self.dense(c)?, self.dense(b)?);
        prepare!(
            self,
            cusparseSpMM_bufferSize,
            cusparseSpMM_preprocess if analyses,
            cusparseSpMM(PLAIN, PLAIN, &T::ONE, a, b, &T::ZERO, c, T::CODE, algorithm)
        )
    }

    pub fn sddmm(&self, c: &Sparse<'_>, a: Dense, b: Dense) -> Result<Prepared<'_>> {
        let (c, a, b) = (self.sparse(c)?, self.dense(a)?, self.dense(b)?);
        prepare!(
            self,
            cusparseSDDMM_bufferSize,
            cusparseSDDMM_preprocess if true,
            cusparseSDDMM(PLAIN, PLAIN, &T::ONE, a, b, &T::ZERO, c, T::CODE, 0i32)
        )
    }

    /// Analyses a lower triangle, and solves with it so many times, until that is finished.
    pub fn solve(&self, [x, b]: [Dense; 2], lower: &Sparse<'_>, solves: usize) -> Result<()> {
        // A descriptor's fill mode starts as lower, and its diagonal as stored.
        let (a, x, b) = (self.sparse(lower)?, self.vector(x)?, self.vector(b)?);
        let (mut state, mut bytes): (Handle, usize) = (null_mut(), 0);
        call!(self.library, cusparseSpSV_createDescr(&raw mut state));
        macro_rules! step {
            ($name:ident($($argument:expr),*)) => {
                call!(self.library, $name(self.handle, PLAIN, &T::ONE, a, b, x, T::CODE, 0i32, state, $($argument),*))
            };
        }
        step!(cusparseSpSV_bufferSize(&raw mut bytes));
        let buffer = self.cuda.allocate(bytes)?;
        step!(cusparseSpSV_analysis(buffer.address));
        for _ in 0..solves {
            step!(cusparseSpSV_solve());
        }
        self.cuda.wait()?;
        call!(self.library, cusparseSpSV_destroyDescr(state));
        Ok(())
    }

    /// `a · b` from the start, until it is finished. Returns the result's number of entries.
    pub fn spgemm(
        &self,
        [a, b]: [&Sparse<'_>; 2],
        algorithm: i32,
        pool: &Pool<'a>,
    ) -> Result<usize> {
        let mut slots = pool.0.borrow_mut();
        let mut take = |slot: usize, bytes: usize| {
            if slots[slot]
                .as_ref()
                .is_none_or(|memory| memory.bytes < bytes)
            {
                slots[slot] = None;
                slots[slot] = Some(self.cuda.allocate(bytes)?);
            }
            anyhow::Ok(
                slots[slot]
                    .as_ref()
                    .map_or(null_mut(), |memory| memory.address),
            )
        };
        let (offsets, none): (Handle, Handle) =
            (take(0, 4 * (a.shape[0] as usize + 1))?, null_mut());
        let (left, right, c, mut state) = (
            self.sparse(a)?,
            self.sparse(b)?,
            self.csr([a.shape[0], b.shape[1]], 0, [offsets, none, none])?,
            none,
        );
        call!(self.library, cusparseSpGEMM_createDescr(&raw mut state));
        macro_rules! step {
            ($name:ident($($argument:expr),*)) => {
                call!(self.library, $name(self.handle, PLAIN, PLAIN, &T::ONE, left, right, &T::ZERO, c, T::CODE, algorithm, state, $($argument),*))
            };
        }

        let [mut analysis, mut estimate, mut work] = [0usize; 3];
        step!(cusparseSpGEMM_workEstimation(&raw mut analysis, none));
        step!(cusparseSpGEMM_workEstimation(
            &raw mut analysis,
            take(1, analysis)?
        ));
        if algorithm == SPGEMM_ALGORITHMS[0] {
            step!(cusparseSpGEMM_compute(&raw mut work, none));
        } else {
            const CHUNK_FRACTION: f32 = 0.2;
            step!(cusparseSpGEMM_estimateMemory(
                CHUNK_FRACTION,
                &raw mut estimate,
                none,
                ptr::null_mut::<usize>()
            ));
            step!(cusparseSpGEMM_estimateMemory(
                CHUNK_FRACTION,
                &raw mut estimate,
                take(2, estimate)?,
                &raw mut work
            ));
        }
        step!(cusparseSpGEMM_compute(&raw mut work, take(3, work)?));

        let [mut rows, mut columns, mut nnz] = [0i64; 3];
        call!(
            self.library,
            cusparseSpMatGetSize(c, &raw mut rows, &raw mut columns, &raw mut nnz)
        );
        call!(
            self.library,
            cusparseCsrSetPointers(
                c,
                offsets,
                take(4, 4 * nnz as usize)?,
                take(5, size_of::<T>() * nnz as usize)?
            )
        );
        step!(cusparseSpGEMM_copy());
        self.cuda.wait()?;
        call!(self.library, cusparseSpGEMM_destroyDescr(state));
        Ok(nnz as usize)
    }
}
