//! The CPU's kernels for the [library's operators](super::ops).
//!
//! A registered kernel checks its arguments and looks up the element type's [`Table`], whose
//! functions are the only code that is compiled for each type.

mod copies;
mod dense;
mod dense_plan;
mod elementwise;
mod indices;
mod mixed;
mod mixed_plan;
mod patterns;
mod plans;
mod product;
mod semiring;
mod slices;
mod sparse;
mod tiny;
mod triangular;
mod weights;
mod weights_plan;

use alloc::{boxed::Box, format, sync::Arc, vec::Vec};
use core::fmt;
use core::ops::Deref;

use tilewise_core::{DType, Element, Executor, Shape};

use self::indices::IndexTable;
use super::{
    Algorithm, Arguments, Array, BackendKeys, Call, DispatchError, DispatchKeySet, Dispatcher,
    Operand, Operator, Returns,
};
use crate::exact::Exact;
use crate::{Compact, SparseError, SparseIndex, SparseOptions};

type Result<T> = core::result::Result<T, DispatchError>;

/// Registers the CPU's kernels, for the element types that are asked for. Firmware that names only
/// `f32` carries no products of the others.
///
/// ```
/// use tilewise_core::Serial;
/// use tilewise_sparse::dispatch::{CpuBackend, Dispatcher, Scope, ops};
///
/// let dispatcher = Dispatcher::new();
/// ops::define(&dispatcher)?;
/// CpuBackend::new(Serial).with_type::<f32>().register(&dispatcher)?;
///
/// let norm = ops::NORM.handle(&dispatcher)?.call(&Scope::new(), (&[3.0f32, 4.0],))?;
/// assert_eq!(norm.item()?.re(), 5.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct CpuBackend {
    executor: Box<dyn Executor + Send>,
    memory_limit: u64,
    products: Vec<product::Table>,
    types: Vec<Table>,
    index_types: Vec<IndexTable>,
    weights: Option<weights::Table>,
    /// Registers the operators that `types` serves. Only `with_type` names that function, so a
    /// program that never calls it links none of them.
    register_others: Option<fn(&Registrar<'_>) -> Result<()>>,
}

/// The kernels for one element type, other than its plain products.
struct Table {
    dtype: DType,
    copies: copies::Table,
    elementwise: elementwise::Table,
    patterns: patterns::Table,
    plans: plans::Table,
    semiring: Option<semiring::Multiply>,
    sparse: sparse::Table,
    triangular: Option<triangular::Table>,
}

impl CpuBackend {
    /// A backend on this executor's threads, with no element type yet.
    pub fn new(executor: impl Executor + Send + 'static) -> Self {
        Self {
            executor: Box::new(executor),
            memory_limit: u64::MAX,
            products: Vec::new(),
            types: Vec::new(),
            index_types: Vec::new(),
            weights: None,
            register_others: None,
        }
    }

    /// Adds the kernels for `T`, with sparse indices of 32 bits. Products of `T` also need the type
    /// that they are summed in.
    pub fn with_type<T: Element>(mut self) -> Self {
        self.register_others = Some(register_others);
        // At the front, so that it comes before any from `with_products`.
        self.products.insert(0, product::Table::of::<T, true>());
        self.types.push(Table {
            dtype: T::DTYPE,
            copies: copies::Table::of::<T>(),
            elementwise: elementwise::Table::of::<T>(),
            patterns: patterns::Table::of::<T>(),
            plans: plans::Table::of::<T>(),
            semiring: const { semiring::kernel_of::<T>() },
            sparse: sparse::Table::of::<T::Acc>(),
            triangular: triangular::Table::of::<T>(),
        });
        self
    }

    /// Adds only [`MATMUL`](super::ops::MATMUL) and [`MATMUL_INTO`](super::ops::MATMUL_INTO) for
    /// `T`, in a fraction of the code of [`with_type`](Self::with_type).
    ///
    /// They take matrices and vectors, of which one may be sparse. Batches, forced kernels and
    /// operands that must first be copied are refused with an error.
    pub fn with_products<T: Element>(mut self) -> Self {
        self.products.push(product::Table::of::<T, false>());
        self
    }

    /// Also accepts sparse matrices of `T` with indices of the type `I`. An `f32` or `f64` matrix
    /// is multiplied by a vector without a copy. Every other operation works on a copy with 32-bit
    /// indices.
    pub fn with_index<T: Element, I: SparseIndex>(mut self) -> Self {
        self.index_types.push(IndexTable::of::<T, I>());
        self
    }

    /// Also multiplies `f32` by weights that are quantised, `f16` or `bf16`. It needs
    /// `with_type::<f32>`, and for a plan the weights' own type too.
    pub fn with_narrow_weights(self) -> Self {
        Self {
            weights: Some(weights::Table::new()),
            ..self
        }
    }

    /// Adds every element type, with every type of index, and narrow weights.
    #[cfg(feature = "all-types")]
    pub fn with_all_types(self) -> Self {
        DType::ALL
            .iter()
            .rev()
            .fold(self.with_narrow_weights(), |cpu, &dtype| {
                tilewise_core::with_dtype!(dtype, T => {
                    cpu.with_type::<T>().with_index::<T, u16>().with_index::<T, u64>()
                })
            })
    }

    /// Refuses to make a result or a copy of more than this many bytes.
    pub fn with_memory_limit(self, bytes: u64) -> Self {
        Self {
            memory_limit: bytes,
            ..self
        }
    }

    /// Registers the kernels on both CPU keys, permanently.
    ///
    /// # Errors
    /// If one of the library's names has a schema that [`define`](super::ops::define) did not give it.
    pub fn register(self, dispatcher: &Dispatcher) -> Result<()> {
        let registrar = Registrar {
            dispatcher,
            cpu: Arc::new(self),
        };
        product::register(&registrar)?;
        let others = registrar.cpu.register_others;
        others.map_or(Ok(()), |register| register(&registrar))
    }

    #[inline]
    fn products(&self, dtype: DType) -> Result<&product::Table> {
        let found = self.products.iter().find(|table| table.dtype == dtype);
        found.ok_or_else(|| made_without(&dtype))
    }

    fn table(&self, dtype: DType) -> Result<&Table> {
        let found = self.types.iter().find(|table| table.dtype == dtype);
        found.ok_or_else(|| made_without(&format_args!("`with_type::<{dtype}>`")))
    }

    fn weights(&self) -> Result<&weights::Table> {
        let table = self.weights.as_ref();
        table.ok_or_else(|| made_without(&"`with_narrow_weights`"))
    }

    /// `x` itself if its `dense` or `sparse` method can borrow it, and otherwise a copy that they
    /// can. Quantised weights stay as they are, for those methods to refuse.
    #[inline(never)]
    fn plain<'a>(&self, x: &'a dyn Operand) -> Result<Plain<'a>> {
        match x
            .host()
            .is_none_or(|view| view.is_plain() || view.quantized().is_some())
        {
            true => Ok(Plain::Same(x)),
            false => self.duplicate(x).map(Plain::Copy),
        }
    }

    fn executor(&self) -> &dyn Executor {
        &*self.executor
    }

    fn compact(&self) -> Compact<'_> {
        Compact::new(self.executor()).with_memory_limit(self.memory_limit)
    }

    fn exact(&self) -> Exact<'_> {
        Exact {
            executor: self.executor(),
            memory_limit: self.memory_limit,
        }
    }

    fn sparse_options<'a>(&'a self, algorithm: Algorithm<'a>) -> Result<SparseOptions<'a>> {
        let options = SparseOptions::new()
            .with_memory_limit(self.memory_limit)
            .with_executor(self.executor());
        Ok(algorithm
            .name()?
            .map_or(options, |name| options.with_kernel(name)))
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

fn register_others(add: &Registrar<'_>) -> Result<()> {
    copies::register(add)?;
    elementwise::register(add)?;
    patterns::register(add)?;
    plans::register(add)?;
    semiring::register(add)?;
    sparse::register(add)?;
    triangular::register(add)
}

#[cold]
fn made_without(what: &dyn fmt::Display) -> DispatchError {
    DispatchError::kernel(format!("the CPU backend was made without {what}"))
}

impl fmt::Debug for CpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types: Vec<_> = self.products.iter().map(|table| table.dtype).collect();
        f.debug_struct("CpuBackend")
            .field("executor", &self.executor)
            .field("memory_limit", &self.memory_limit)
            .field("types", &types)
            .finish()
    }
}

/// An operand, or the copy that stands in for it.
enum Plain<'a> {
    Same(&'a dyn Operand),
    Copy(Array),
}

impl<'a> Deref for Plain<'a> {
    type Target = dyn Operand + 'a;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Same(x) => *x,
            Self::Copy(copy) => &**copy,
        }
    }
}

struct Registrar<'a> {
    dispatcher: &'a Dispatcher,
    cpu: Arc<CpuBackend>,
}

/// A kernel. The backend is shared so that a plan can keep it.
type Function<A, R> =
    for<'a> fn(&Arc<CpuBackend>, &Call<'_>, <A as Arguments>::Borrowed<'a>) -> Result<R>;

impl Registrar<'_> {
    /// Registers `kernel` for dense and sparse operands.
    fn both<A: Arguments, R: Returns>(
        &self,
        operator: Operator<A, R>,
        kernel: Function<A, R>,
    ) -> Result<()> {
        self.on(BackendKeys::CPU.both(), operator, kernel)
    }

    fn on<A: Arguments, R: Returns>(
        &self,
        keys: DispatchKeySet,
        operator: Operator<A, R>,
        kernel: Function<A, R>,
    ) -> Result<()> {
        let cpu = self.cpu.clone();
        let kernel = operator.kernel(move |call, arguments| kernel(&cpu, call, arguments));
        self.dispatcher
            .register_for_good(operator.name(), keys, &kernel, "tilewise CPU")
    }
}
