//! Products over a semiring or under a mask. A dense A runs as `Cᵀ = Bᵀ·Aᵀ`.

use tilewise_core::{DType, Mnk};
use tilewise_sparse::dispatch::{
    Algorithm, Array, ArrayView, Choice, Operand, Product, Scope, SemiringProduct, Subject, ops,
};

use super::operands::{self, Matrix, sparse_array, widened, written};
use super::patterns::{self, Ones};
use super::{BOTH, Registrar, Result, sparse_options};
use crate::Device;
use crate::device::Kernels;
use crate::sparse::semiring::{Factor, Problem};

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.where_able(
        BOTH,
        ops::SEMIRING_MATMUL,
        |device, (a, ..)| device.has(Kernels::Semiring, a.dtype()),
        |device, call, arguments| multiply(device, call.scope(), &SemiringProduct::new(arguments)?),
    )
}

/// An ordinary product of `i32` with a sparse factor, which only these kernels compute.
pub(super) fn of_integers<'a>(product: &Product<'a>) -> Option<SemiringProduct<'a>> {
    if product.dtype != DType::I32 {
        return None;
    }
    let arguments = SemiringProduct::arguments(product.a, product.b, product.options);
    arguments.and_then(SemiringProduct::new).ok()
}

pub(super) fn multiply(
    device: &Device,
    scope: &Scope<'_>,
    product: &SemiringProduct<'_>,
) -> Result<Array> {
    let is_transposed = !product.a.is_sparse();
    let (a, b) = match is_transposed {
        true => (product.b, product.a),
        false => (product.a, product.b),
    };
    let turned = |mask: ArrayView<'_>| match is_transposed {
        true => patterns::pattern(device, &mask.transposed()),
        false => patterns::pattern(device, &mask),
    };
    let (a, mask) = (
        factor(a, is_transposed)?,
        product.mask.map(turned).transpose()?,
    );
    let algorithm = product
        .kernel
        .map_or(Algorithm::Automatic, Algorithm::Named);
    let problem = Problem {
        a: &a,
        dtype: product.dtype,
        semiring: product.semiring,
        mask: mask.as_ref(),
        is_complemented: product.is_complemented,
        is_transposed,
        options: sparse_options(algorithm)?,
    };
    if b.is_sparse() {
        let (c, choice) = problem.times_sparse(&factor(b, false)?)?;
        scope.report(|| Choice::new(Subject::Kernel, choice.name(), choice));
        return sparse_array(c, product.dtype);
    }

    let (Mnk { m, n, k }, spare) = (product.shape.size, &mut None);
    let b = widened(device, b, spare)?;
    written(device, product.shape.result(), product.dtype, &mut |c| {
        let c = c.with_layout(c.layout.reshaped([m, n])?);
        let choice = match is_transposed {
            true => {
                let a = b.with_layout(b.layout.reshaped([m, k])?);
                problem.times_dense(c.transposed(), a.transposed())?
            }
            false => problem.times_dense(c, b.with_layout(b.layout.reshaped([k, n])?))?,
        };
        scope.report(|| Choice::new(Subject::Kernel, choice.name(), choice));
        Ok(())
    })
}

/// A sparse operand in the type of its sums, or its transpose.
fn factor(x: &dyn Operand, transposes: bool) -> Result<Factor> {
    let is_transposed = operands::is_transposed(x);
    if let Some(stored) = Ones::under(x) {
        return Ok(Factor::ones(stored.clone(), is_transposed != transposes));
    }
    let stored = match is_transposed {
        true => x.view().transposed(),
        false => x.view(),
    };
    let stored = Matrix::widened(&stored)?;
    Ok(Factor::matrix(stored.raw(), is_transposed != transposes))
}
