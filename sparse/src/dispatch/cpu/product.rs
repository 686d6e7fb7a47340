//! Products with a dense result: what the dense and the sparse ones share.

use tilewise_core::{Channels, DType, Element, Epilogue, Scalar, Shape, Tensor, TensorViewMut};

use super::slices::slice;
use super::{CpuBackend, Registrar, Result, dense, made_without, mixed};
use crate::dispatch::ops::{self, parse_dtype, parse_shape};
use crate::dispatch::{
    Array, Bias, Choice, DispatchError, DispatchKey, Number, Operand, Product, Scope, Subject,
};
use crate::exact::Factor;

/// The products of one element type that are not prepared in advance.
pub(super) struct Table {
    pub(super) dtype: DType,
    zeros: fn(Shape) -> Result<Array>,
    dense: fn(&CpuBackend, &Scope<'_>, &mut dyn Operand, &Product<'_>) -> Result<()>,
    pub(super) mixed: mixed::Multiply,
}

impl Table {
    /// Only if `ALL` do they take batches and forced kernels, which need most of the code.
    pub(super) fn of<T: Element, const ALL: bool>() -> Self {
        Self {
            dtype: T::DTYPE,
            zeros: |shape| Ok(Array::new(Tensor::<T>::zeros(shape)?)),
            dense: dense::matmul::<T, ALL>,
            mixed: mixed::multiply::<T, ALL>,
        }
    }
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.on(
        DispatchKey::CPU.into(),
        ops::ZEROS,
        |cpu, _, (shape, dtype)| cpu.zeros(parse_shape(&shape)?, parse_dtype(dtype)?),
    )?;
    add.both(ops::MATMUL_INTO, |cpu, call, (c, ref product)| {
        product.check_output(c)?;
        match product.sparse_side() {
            None => (cpu.products(product.dtype)?.dense)(cpu, call.scope(), c, product),
            Some(side) => mixed::matmul(cpu, call.scope(), c, product, side),
        }
    })
}

impl CpuBackend {
    pub(super) fn zeros(&self, shape: Shape, dtype: DType) -> Result<Array> {
        self.check_room(shape, dtype)?;
        (self.products(dtype)?.zeros)(shape)
    }
}

/// The error for a product that only a backend made by `with_type` computes.
#[cold]
pub(super) fn not_plain(dtype: DType) -> DispatchError {
    made_without(&format_args!(
        "`with_type::<{dtype}>`, which batches and forced kernels need"
    ))
}

/// Lets `multiply` write to a copy of `c` in the type of the sums, and then narrows that into `c`.
/// It serves the types of output that a kernel is not compiled for.
pub(super) fn through_sums(
    cpu: &CpuBackend,
    c: &mut dyn Operand,
    product: &Product<'_>,
    multiply: &mut dyn FnMut(&mut dyn Operand) -> Result<()>,
) -> Result<()> {
    let mut sums = cpu.zeros(c.shape(), c.dtype().accumulator())?;
    if product.reads_output() {
        cpu.copy(&mut *sums, c)?;
    }
    multiply(&mut *sums)?;
    cpu.copy(c, &sums).map_err(DispatchError::of_result)
}

/// The product's epilogue in the type of its sums. `spare` keeps alive a copy of a strided bias.
#[inline]
pub(super) fn epilogue<'a, A: Scalar>(
    cpu: &CpuBackend,
    product: &Product<'a>,
    spare: &'a mut Option<Tensor<A>>,
) -> Result<Epilogue<'a, A>> {
    let own = &product.options.epilogue;
    let bias = match product.bias() {
        None => None,
        Some(Bias::PerRow(bias)) => Some(Channels::PerRow(bias_values(cpu, bias, spare)?)),
        Some(Bias::PerColumn(bias)) => Some(Channels::PerColumn(bias_values(cpu, bias, spare)?)),
    };
    Ok(own.replacing(factor(own.alpha())?, factor(own.beta())?, bias))
}

/// An alpha or a beta in the type of the sums.
#[inline(always)]
pub(super) fn factor<A: Scalar>(number: Number) -> Result<A> {
    match number {
        Number::ZERO => Ok(A::ZERO),
        Number::ONE => Ok(A::ONE),
        number => number.to(),
    }
}

fn bias_values<'a, A: Scalar>(
    cpu: &CpuBackend,
    bias: &'a dyn Operand,
    spare: &'a mut Option<Tensor<A>>,
) -> Result<&'a [A]> {
    match bias.dense() {
        Ok(view) => slice(view, spare),
        Err(_) => Ok(spare.insert(cpu.duplicate(bias)?.into_tensor()?).as_slice()),
    }
}

/// Checks that an integer product will be exact. Returns `true` if the check has already written
/// the result to `c`.
#[inline]
pub(super) fn is_settled<T: Element, O: Element<Acc = T::Acc>>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    c: TensorViewMut<'_, O>,
    factors: [Factor<'_, T>; 2],
    epilogue: &Epilogue<'_, T::Acc>,
    insists: bool,
) -> Result<bool> {
    let computed = cpu.exact().product(c, factors, epilogue, insists)?;
    if let Some(done) = computed {
        scope.report(|| Choice::new(Subject::Kernel, done.method, done.reason));
    }
    Ok(computed.is_some())
}
