//! Products over a semiring or under a mask.
//!
//! The kernels want a sparse factor on the left, and a sparse vector as a row. Any other product runs
//! as `Cᵀ = Bᵀ·Aᵀ`.

use tilewise_core::{DType, Element, Mnk, Tensor};

use super::{CpuBackend, Plain, Registrar, Result};
use crate::SparseError;
use crate::dispatch::{
    Algorithm, Array, ArrayView, Choice, DispatchError, HostView, Operand, Scope, SemiringProduct,
    Subject, ops,
};
use crate::semiring::{self, Algebra, Factor, Mask, Ordered, SemiringPlan};

pub(super) type Multiply = fn(&CpuBackend, &Scope<'_>, &Oriented<'_>) -> Result<Array>;

/// The kernel for one element type. Only the types that real numbers are summed in have one.
pub(super) const fn kernel_of<T: Element>() -> Option<Multiply> {
    match T::DTYPE {
        DType::F32 => Some(multiply::<f32>),
        DType::F64 => Some(multiply::<f64>),
        DType::I32 => Some(multiply::<i32>),
        DType::I64 => Some(multiply::<i64>),
        _ => None,
    }
}

/// A product as it runs.
pub(super) struct Oriented<'a> {
    product: &'a SemiringProduct<'a>,
    is_transposed: bool,
    /// The factors, which are patterns, or else plain and in the type of the sums.
    a: &'a dyn Operand,
    b: &'a dyn Operand,
    mask: Mask<'a>,
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::SEMIRING_MATMUL, |cpu, call, arguments| {
        let product = &SemiringProduct::new(arguments)?;
        let Mnk { m, n, .. } = product.shape.size;
        let is_transposed =
            !product.a.is_sparse() || product.has_sparse_result() && n == 1 && m > 1;
        let [a, b] = match is_transposed {
            true => [product.b, product.a].map(|x| x.view().transposed()),
            false => [product.a, product.b].map(|x| x.view()),
        };
        let readable = |x| match Operand::is_pattern(x) {
            true => Ok(Plain::Same(x)),
            false => cpu.widened(x),
        };
        let (a, b) = (readable(&a)?, readable(&b)?);

        let turned = |mask| {
            if is_transposed {
                ArrayView::transposed(mask)
            } else {
                mask
            }
        };
        let mask = product.mask.map(turned);
        let pattern = mask.as_ref().map(|mask| cpu.pattern(mask)).transpose()?;
        let oriented = Oriented {
            product,
            is_transposed,
            a: &*a,
            b: &*b,
            mask: match &pattern {
                None => Mask::All,
                Some(pattern) if product.is_complemented => Mask::Outside(pattern.view()),
                Some(pattern) => Mask::Within(pattern.view()),
            },
        };
        let multiply = cpu.table(product.dtype)?.semiring;
        multiply.expect("the product's type is that of real sums")(cpu, call.scope(), &oriented)
    })
}

fn multiply<T: Ordered>(
    cpu: &CpuBackend,
    scope: &Scope<'_>,
    &Oriented {
        product,
        is_transposed,
        a,
        b,
        mask,
    }: &Oriented<'_>,
) -> Result<Array> {
    let loops = match is_transposed {
        true => product.semiring.swapped_loops::<T, u32>(),
        false => Algebra::<T>::loops(&product.semiring),
    };
    let algorithm = product
        .kernel
        .map_or(Algorithm::Automatic, Algorithm::Named);
    let (a, options) = (factor::<T>(a)?, cpu.sparse_options(algorithm)?);
    if b.is_sparse() {
        let plan = SemiringPlan::new(loops, [a, factor(b)?], mask, &options)?;
        scope.report(|| Choice::new(Subject::Kernel, plan.kernel(), &plan));
        let c = plan.run(cpu.executor()).map_err(of_sums::<T>)?;
        return Ok(match is_transposed {
            true => Array::new(c.transposed()),
            false => Array::new(c),
        });
    }
    let (Mnk { m, n, k }, shape) = (product.shape.size, product.shape.result());
    cpu.check_room(shape, T::DTYPE)?;
    let mut c = Tensor::<T>::zeros([m, n])?;
    let (output, width) = match is_transposed {
        true => (c.matrix_mut()?.transposed(), m),
        false => (c.matrix_mut()?, n),
    };
    let b = b.dense::<T>()?.reshaped([k, width])?.into_matrix()?;
    let choice = semiring::spmm_by(loops, output, a, b, mask, &options).map_err(of_sums::<T>)?;
    scope.report(|| Choice::new(Subject::Kernel, choice.name(), choice));
    Ok(Array::new(c.reshaped(shape)?))
}

fn factor<T: Element>(x: &dyn Operand) -> Result<Factor<'_, T>> {
    Ok(match x.host().and_then(HostView::pattern) {
        Some((pattern, false)) => Factor::pattern(pattern),
        Some((pattern, true)) => Factor::pattern(pattern).transposed(),
        None => x.sparse::<T>()?.into(),
    })
}

/// Words an overflow as that of any other product.
fn of_sums<T: Element>(error: SparseError) -> DispatchError {
    match error {
        SparseError::SumOverflow { .. } => DispatchError::overflow_in(T::DTYPE),
        other => other.into(),
    }
}
