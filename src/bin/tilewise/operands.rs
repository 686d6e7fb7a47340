//! From two files to the two factors of a product.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tilewise::base::ProductShape;
use tilewise::dispatch::{DispatchKeySet, HostView};
use tilewise::io::Summary;
use tilewise::{
    Array, Context, Coo, DType, Element, MatmulOptions, Operand, Precision, Quantized, Shape,
    Tensor, with_dtype,
};

use crate::files::{Input, Resources, one_of};
use crate::integers;

// The options that say which product of two operands is meant.
#[derive(Debug, clap::Args)]
pub(crate) struct Form {
    /// How a GPU may compute f32, f64 and complex products; int8 also rounds what meets quantised weights
    #[arg(long, default_value_t, value_parser = one_of(Precision::ALL, Precision::name))]
    precision: Precision,
    /// Use the transpose of A
    #[arg(long, requires = "a")]
    transpose_a: bool,
    /// Use the transpose of B
    #[arg(long, requires = "b")]
    transpose_b: bool,
}

impl Form {
    pub(crate) fn options(&self) -> MatmulOptions<'static> {
        MatmulOptions::new().with_precision(self.precision)
    }
}

/// Opens both files, unless their headers show that they cannot be multiplied.
pub(crate) fn open(resources: &Resources, paths: [&Path; 2], form: &Form) -> Result<[Input; 2]> {
    let inputs = [resources.open(paths[0])?, resources.open(paths[1])?];
    let shapes = inputs.each_ref().map(|input| input.reader.shape());
    check_shapes(paths, shapes, [form.transpose_a, form.transpose_b])?;
    Ok(inputs)
}

/// Reads both factors as `dtype`, or else as a type that rounds no integer. In a dense product of `f32`,
/// weights that are narrower stay so if that is allowed.
pub(crate) fn read(
    context: &Context,
    [a, b]: [Input; 2],
    form: &Form,
    dtype: Option<DType>,
    allows_narrow: bool,
) -> Result<[Array; 2]> {
    let (is_named, own) = (dtype.is_some(), [a.reader.dtype(), b.reader.dtype()]);
    let is_exact = !is_named && a.reader.summary().is_integer && b.reader.summary().is_integer;
    let dtype = match dtype {
        None if is_exact && own.contains(&DType::I64) => DType::I64,
        _ => dtype.unwrap_or(own[0].promote(own[1])),
    };
    let is_dense = [&a, &b]
        .iter()
        .all(|input| input.reader.summary().format.is_none());
    let read = |input: Input, may_be_narrow: bool| match input.reader.summary() {
        _ if !may_be_narrow => input.read(dtype, is_named),
        summary if summary.weight_format.is_some() => input.read_quantized(),
        &Summary {
            dtype: own @ (DType::F16 | DType::BF16),
            ..
        } => input.read(own, is_named),
        _ => input.read(dtype, is_named),
    };
    let may_be_narrow = allows_narrow && is_dense && dtype == DType::F32;
    let b = read(b, may_be_narrow)?;
    let a = read(
        a,
        may_be_narrow && b.dtype() == dtype && b.weight_format().is_none(),
    )?;
    // The kernels for a sparse A read both factors by rows, and would copy a transposed one in
    // every product. But rows that are nearly all empty would cost more than the product does.
    let needs_rows = a.is_sparse();
    let has_idle_rows = b.is_sparse() && b.shape()[1] / 16 > b.stored();
    let oriented = |x, flip, needs_rows| match (flip, needs_rows) {
        (false, _) => Ok(x),
        (true, false) => transposed_in_place(x),
        (true, true) => Ok(context.transpose(&x)?),
    };
    let a = oriented(a, form.transpose_a, needs_rows)?;
    let b = oriented(b, form.transpose_b, needs_rows && !has_idle_rows)?;
    match is_exact && dtype == DType::F64 {
        true => integers::widened(context, [a, b]),
        false => Ok([a, b]),
    }
}

/// Reads A as `f32`, and B as `i8` weights that have one of the `scales` for each column of the product.
pub(crate) fn read_scaled(
    context: &Context,
    [a, b]: [Input; 2],
    scales: Input,
    form: &Form,
) -> Result<[Array; 2]> {
    let (a, b) = (a.read(DType::F32, true)?, b.read(DType::I8, false)?);
    let scales = context.to_vec(&scales.read(DType::F32, true)?)?;
    ensure!(
        b.shape().rank() == 2,
        "--scales needs a matrix of weights, but B has shape {}",
        b.shape()
    );
    let by_channel = if form.transpose_b {
        b
    } else {
        context.transpose(&b)?
    };
    let size = [0, 1].map(|axis| by_channel.shape()[axis]);
    let weights = Quantized::per_channel(by_channel.into_tensor()?.into_vec(), scales, size)?;
    let a = if form.transpose_a {
        transposed_in_place(a)?
    } else {
        a
    };
    Ok([a, Array::new(weights.transposed())])
}

fn transposed_in_place(x: Array) -> Result<Array> {
    let x = match x.downcast::<Quantized>() {
        Ok(weights) => return Ok(Array::new(weights.transposed())),
        Err(x) => x,
    };
    Ok(with_dtype!(x.dtype(), T => match x.downcast::<Coo<T>>() {
        Ok(coo) => Array::new(coo.transposed()),
        Err(x) if x.is_sparse() => Array::new(x.into_csr::<T>()?.transposed()),
        Err(x) => Array::new(Transposed(x.into_tensor::<T>()?)),
    }))
}

/// A tensor that passes for its transpose.
struct Transposed<T: Element>(Tensor<T>);

impl<T: Element> Operand for Transposed<T> {
    fn keys(&self) -> DispatchKeySet {
        self.0.keys()
    }

    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn shape(&self) -> Shape {
        self.0.view().transposed().shape()
    }

    fn host(&self) -> Option<HostView<'_>> {
        Some(self.0.view().transposed().into())
    }
}

fn check_shapes(paths: [&Path; 2], shapes: [Shape; 2], flips: [bool; 2]) -> Result<()> {
    let oriented = |side: usize, flip: bool| {
        let mut sizes = shapes[side].to_vec();
        if let ([.., rows, columns], true) = (&mut sizes[..], flip) {
            std::mem::swap(rows, columns);
        }
        Shape::new(sizes).unwrap_or(shapes[side])
    };
    let fits = |[a, b]: [bool; 2]| ProductShape::of(oriented(0, a), oriented(1, b)).is_ok();
    if fits(flips) {
        return Ok(());
    }
    let [a, b] = [0, 1].map(|side| {
        let is_flipped = flips[side] && shapes[side].rank() > 1;
        let transposed = if is_flipped { " when transposed" } else { "" };
        format!(
            "{} ({}{transposed})",
            paths[side].display(),
            oriented(side, flips[side])
        )
    });
    let changes = [[false, true], [true, false], [true, true]];
    let cure = changes
        .into_iter()
        .find(|change| fits([flips[0] ^ change[0], flips[1] ^ change[1]]));
    let hint = cure.map_or(String::new(), |change| {
        let steps = (0..2).filter(|&side| change[side]).map(|side| {
            let word = if flips[side] { "without" } else { "with" };
            format!("{word} --transpose-{}", ["a", "b"][side])
        });
        format!(
            "; they would fit {}",
            steps.collect::<Vec<_>>().join(" and ")
        )
    });
    bail!("cannot multiply {a} by {b}{hint}")
}
