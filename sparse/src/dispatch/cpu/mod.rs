//! The CPU's kernels for the [library's operators](super::ops).

mod copies;
mod dense;
mod elementwise;
mod mixed;
mod planned;
mod product;
mod sparse;

use alloc::{boxed::Box, format, sync::Arc, vec::Vec};
use core::fmt;

use tilewise_core::{DType, Element, Executor, Shape};

use self::elementwise::{Arithmetic, Reduction};
use super::ops::{Planning, Product};
use super::{
    Arguments, Array, BackendKeys, Call, DispatchError, Dispatcher, Number, Operand, Operator,
    Returns,
};
use crate::{SparseError, SparseOptions};

type Result<T> = core::result::Result<T, DispatchError>;

/// Registers the CPU's kernels, for the element types that are asked for. Firmware that names only
/// `f32` carries no code for the others.
///
/// ```
/// use tilewise_core::{Serial, Tensor};
/// use tilewise_sparse::dispatch::{CpuBackend, Dispatcher, Scope, ops};
///
/// let dispatcher = Dispatcher::new();
/// ops::define(&dispatcher)?;
/// CpuBackend::new(Serial).with_type::<f32>().register(&dispatcher)?;
///
/// let x = Tensor::from_vec(vec![3.0f32, 4.0], [2])?;
/// let norm = ops::NORM.handle(&dispatcher)?.call(&Scope::new(), (&x,))?;
/// assert_eq!(norm.item()?.re(), 5.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct CpuBackend {
    executor: Box<dyn Executor + Send>,
    memory_limit: u64,
    types: Vec<Kernels>,
}

/// The kernels for one element type.
#[expect(clippy::type_complexity, reason = "each is a plain function")]
struct Kernels {
    dtype: DType,
    zeros: fn(&CpuBackend, Shape) -> Result<Array>,
    duplicate: fn(&dyn Operand) -> Result<Array>,
    copy: fn(&mut dyn Operand, &dyn Operand) -> Result<()>,
    cast_sparse: fn(&dyn Operand) -> Result<Array>,
    transpose: fn(&CpuBackend, &dyn Operand) -> Result<Array>,
    convert: fn(&CpuBackend, &dyn Operand, &str) -> Result<Array>,
    diagonal: fn(&CpuBackend, &dyn Operand) -> Result<Array>,
    fill: fn(&CpuBackend, &mut dyn Operand, Number) -> Result<()>,
    scale: fn(&CpuBackend, &mut dyn Operand, Number) -> Result<()>,
    axpby: fn(&CpuBackend, &mut dyn Operand, &dyn Operand, [Number; 2]) -> Result<()>,
    combine: fn(&CpuBackend, Arithmetic, &mut dyn Operand, Pair<'_>) -> Result<()>,
    combine_sparse: fn(&CpuBackend, Arithmetic, Pair<'_>) -> Result<Array>,
    reduce: fn(&CpuBackend, Reduction<'_>, &dyn Operand) -> Result<Array>,
    matmul: fn(&CpuBackend, &Call<'_>, Product<'_>) -> Result<()>,
    plan: fn(&CpuBackend, &Call<'_>, Planning<'_>) -> Result<Array>,
    spgemm: fn(&CpuBackend, &Call<'_>, Pair<'_>, Option<&str>, bool) -> Result<Array>,
    spgemm_into: fn(&CpuBackend, &Call<'_>, &mut dyn Operand, Pair<'_>) -> Result<()>,
    sddmm: fn(&CpuBackend, &Call<'_>, Array, Pair<'_>) -> Result<Array>,
}

type Pair<'a> = [&'a dyn Operand; 2];

impl CpuBackend {
    /// A backend on this executor's threads, with no element type yet.
    pub fn new(executor: impl Executor + Send + 'static) -> Self {
        Self {
            executor: Box::new(executor),
            memory_limit: u64::MAX,
            types: Vec::new(),
        }
    }

    /// Adds the kernels for `T`. Products of `T` also need the type that they are summed in.
    pub fn with_type<T: Element>(mut self) -> Self {
        self.types.push(Kernels {
            dtype: T::DTYPE,
            zeros: copies::zeros::<T>,
            duplicate: copies::duplicate::<T>,
            copy: copies::copy::<T>,
            cast_sparse: copies::cast_sparse::<T>,
            transpose: copies::transpose::<T>,
            convert: copies::convert::<T>,
            diagonal: copies::diagonal::<T>,
            fill: elementwise::fill::<T>,
            scale: elementwise::scale::<T>,
            axpby: elementwise::axpby::<T>,
            combine: elementwise::combine::<T>,
            combine_sparse: elementwise::combine_sparse::<T>,
            reduce: elementwise::reduce::<T>,
            matmul: product::matmul::<T>,
            plan: product::plan::<T>,
            spgemm: sparse::spgemm::<T::Acc>,
            spgemm_into: sparse::spgemm_into::<T::Acc>,
            sddmm: sparse::sddmm::<T::Acc>,
        });
        self
    }

    /// Refuses to make a product or a dense result of more than this many bytes.
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            memory_limit: bytes,
            ..self
        }
    }

    /// Registers the kernels on both CPU keys, for good.
    ///
    /// # Errors
    /// If one of the library's names has a schema that [`define`](super::ops::define) did not give it.
    pub fn register(self, dispatcher: &Dispatcher) -> Result<()> {
        let registrar = Registrar {
            dispatcher,
            cpu: Arc::new(self),
        };
        copies::register(&registrar)?;
        elementwise::register(&registrar)?;
        product::register(&registrar)?;
        sparse::register(&registrar)
    }

    fn kernels(&self, dtype: DType) -> Result<&Kernels> {
        let found = self.types.iter().find(|kernels| kernels.dtype == dtype);
        found.ok_or_else(|| {
            DispatchError::kernel(format!("the CPU backend was made without {dtype}"))
        })
    }

    fn executor(&self) -> &dyn Executor {
        &*self.executor
    }

    fn sparse_options<'a>(&self, kernel: Option<&'a str>) -> SparseOptions<'a> {
        let options = SparseOptions::new().with_memory_limit(self.memory_limit);
        kernel.map_or(options, |name| options.with_kernel(name))
    }

    fn check_room(&self, shape: Shape, dtype: DType) -> Result<()> {
        let grow = |bytes: u64, &size| bytes.saturating_mul(size as u64);
        let (bytes, limit) = (
            shape.iter().fold(dtype.size() as u64, grow),
            self.memory_limit,
        );
        if bytes > limit {
            return Err(SparseError::MemoryLimit { bytes, limit }.into());
        }
        Ok(())
    }
}

impl fmt::Debug for CpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types: Vec<_> = self.types.iter().map(|kernels| kernels.dtype).collect();
        f.debug_struct("CpuBackend")
            .field("executor", &self.executor)
            .field("memory_limit", &self.memory_limit)
            .field("types", &types)
            .finish()
    }
}

struct Registrar<'a> {
    dispatcher: &'a Dispatcher,
    cpu: Arc<CpuBackend>,
}

impl Registrar<'_> {
    /// Registers `kernel` for dense and sparse operands.
    fn both<A: Arguments, R: Returns>(
        &self,
        operator: Operator<A, R>,
        kernel: impl Fn(&CpuBackend, &Call<'_>, A::Borrowed<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        self.on(BackendKeys::CPU.both(), operator, kernel)
    }

    fn on<A: Arguments, R: Returns>(
        &self,
        keys: impl Into<super::DispatchKeySet>,
        operator: Operator<A, R>,
        kernel: impl Fn(&CpuBackend, &Call<'_>, A::Borrowed<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        let cpu = self.cpu.clone();
        let kernel = operator.kernel(move |call, arguments| kernel(&cpu, call, arguments));
        for key in keys.into().iter() {
            self.dispatcher
                .register_impl(operator.name(), key, kernel.clone(), "tilewise CPU")?
                .keep();
        }
        Ok(())
    }
}
