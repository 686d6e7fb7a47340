//! The vector operations, element-wise functions and reductions.

use tilewise_core::{
    Element, Map, MatrixView, Normalization, Reduction, Scalar, Shape, Tensor, TensorView,
};
use tilewise_stage::vector::{self, strided};

use super::slices::{slice, update};
use super::{CpuBackend, Registrar, Result};
use crate::dispatch::ops::{self, inputs_shape, same_shape, same_type, scaled_axis};
use crate::dispatch::{Array, DispatchError, DispatchKey, Number, Operand};
use crate::exact::Rule;

/// The kernels for one element type. Each takes [plain](CpuBackend::plain) operands.
#[expect(clippy::type_complexity, reason = "each is a plain function")]
pub(super) struct Table {
    fill: fn(&CpuBackend, &mut dyn Operand, Number) -> Result<()>,
    scale: fn(&CpuBackend, &mut dyn Operand, Number) -> Result<()>,
    axpby: fn(&CpuBackend, &mut dyn Operand, &dyn Operand, [Number; 2]) -> Result<()>,
    map: fn(&CpuBackend, &mut dyn Operand, Map, [&dyn Operand; 3], bool) -> Result<()>,
    reduce: fn(&CpuBackend, &mut dyn Operand, Reduction, &dyn Operand, usize) -> Result<()>,
    total: fn(&CpuBackend, Total<'_>, &dyn Operand) -> Result<Array>,
    /// These four work in the type of the sums.
    normalize: fn(&CpuBackend, &mut dyn Operand, Normalization, f64) -> Result<()>,
    map_sparse: fn(&CpuBackend, Map, [&dyn Operand; 2]) -> Result<Array>,
    scale_sparse: fn(&CpuBackend, &dyn Operand, usize, &dyn Operand) -> Result<Array>,
    sum_sparse: fn(&CpuBackend, &dyn Operand, usize) -> Result<Array>,
}

impl Table {
    pub(super) fn of<T: Element>() -> Self {
        Self {
            fill: |cpu, x, value| {
                strided::fill(x.stored_mut::<T>()?, value.to()?, cpu.executor());
                Ok(())
            },
            scale: scale::<T>,
            axpby: axpby::<T>,
            map: map::<T>,
            reduce: reduce::<T>,
            total: total::<T>,
            normalize: normalize::<T::Acc>,
            map_sparse: map_sparse::<T::Acc>,
            scale_sparse: scale_sparse::<T::Acc>,
            sum_sparse: sum_sparse::<T::Acc>,
        }
    }
}

/// A reduction of a whole operand to one number.
#[derive(Clone, Copy)]
enum Total<'a> {
    Sum,
    Norm,
    DotWith(&'a dyn Operand),
}

pub(super) fn register(add: &Registrar<'_>) -> Result<()> {
    add.both(ops::FILL, |cpu, _, (x, value)| {
        (cpu.elementwise(x)?.fill)(cpu, x, value)
    })?;
    add.both(ops::SCALE, |cpu, _, (x, alpha, s)| {
        (cpu.elementwise(x)?.scale)(cpu, x, cpu.factor(alpha, s)?)
    })?;
    add.both(ops::AXPBY, |cpu, _, (y, x, alpha, beta, s, t)| {
        same_type(y, x).and_then(|_| same_shape(y, x))?;
        let factors = [cpu.factor(alpha, s)?, cpu.factor(beta, t)?];
        (cpu.elementwise(y)?.axpby)(cpu, y, &*cpu.plain(x)?, factors)
    })?;
    add.both(ops::MAP_INTO, |cpu, _, (out, function, a, b, c)| {
        inputs_shape(function, a, [b, c]).and_then(|_| same_type(out, a))?;
        cpu.map(out, function, [Some(a), b, c], false)
    })?;
    add.both(ops::MAP, |cpu, _, (function, a, b, c)| {
        let shape = inputs_shape(function, a, [b, c])?;
        if !a.is_sparse() {
            let mut out = cpu.zeros(shape, a.dtype())?;
            cpu.map(&mut *out, function, [Some(a), b, c], true)?;
            return Ok(out);
        }
        let wide = [cpu.widened(a)?, cpu.widened(b.unwrap_or(a))?];
        cpu.narrowed(
            (cpu.elementwise(a)?.map_sparse)(cpu, function, [&*wide[0], &*wide[1]])?,
            a,
        )
    })?;
    let sparse = DispatchKey::SPARSE_CPU.into();
    add.on(sparse, ops::SCALE_ALONG, |cpu, _, (x, axis, factors)| {
        let (axis, wide) = (
            scaled_axis(x, axis, factors)?,
            [cpu.widened(x)?, cpu.widened(factors)?],
        );
        cpu.narrowed(
            (cpu.elementwise(x)?.scale_sparse)(cpu, &*wide[0], axis, &*wide[1])?,
            x,
        )
    })?;
    add.both(ops::NORMALIZE, |cpu, _, (function, x, epsilon)| {
        ops::normalized_size(function, x, epsilon)?;
        let mut rows = cpu.cast(x, x.dtype().accumulator())?;
        (cpu.elementwise(x)?.normalize)(cpu, &mut *rows, function, epsilon)?;
        cpu.narrowed(rows, x)
    })?;
    add.both(ops::REDUCE, |cpu, _, (reduction, x, axis)| {
        let (axis, shape) = ops::reduced_shape(reduction, x, axis)?;
        if x.is_sparse() {
            return (cpu.elementwise(x)?.sum_sparse)(cpu, &*cpu.widened(x)?, axis);
        }
        let mut out = cpu.zeros(shape, x.dtype().accumulator())?;
        (cpu.elementwise(x)?.reduce)(cpu, &mut *out, reduction, &*cpu.plain(x)?, axis)?;
        Ok(out)
    })?;
    add.both(ops::SUM, |cpu, _, (x,)| {
        (cpu.elementwise(x)?.total)(cpu, Total::Sum, &*cpu.plain(x)?)
    })?;
    add.both(ops::NORM, |cpu, _, (x,)| {
        (cpu.elementwise(x)?.total)(cpu, Total::Norm, &*cpu.plain(x)?)
    })?;
    add.both(ops::DOT, |cpu, _, (x, y)| {
        same_type(x, y).and_then(|_| same_shape(x, y))?;
        (cpu.elementwise(x)?.total)(cpu, Total::DotWith(&*cpu.plain(y)?), &*cpu.plain(x)?)
    })
}

/// An empty placeholder for an input that the function does not take.
fn out_of_use() -> &'static dyn Operand {
    &[0i8; 0]
}

impl CpuBackend {
    fn elementwise(&self, x: &dyn Operand) -> Result<&Table> {
        Ok(&self.table(x.dtype())?.elementwise)
    }

    /// Writes `function` of dense `inputs` to `out`, which a refused call may spoil if it `is_new`.
    fn map(
        &self,
        out: &mut dyn Operand,
        function: Map,
        inputs: [Option<&dyn Operand>; 3],
        is_new: bool,
    ) -> Result<()> {
        let [a, b, c] = inputs.map(|x| self.plain(x.unwrap_or(out_of_use())));
        (self.elementwise(out)?.map)(self, out, function, [&*a?, &*b?, &*c?], is_new)
    }

    /// `number`, times the one element of `tensor` if there is a tensor.
    fn factor(&self, number: Number, tensor: Option<&dyn Operand>) -> Result<Number> {
        tensor.map_or(
            Ok(number),
            |tensor| Ok(number * self.plain(tensor)?.item()?),
        )
    }

    /// `x`, plain and in the type of its sums.
    pub(super) fn widened<'a>(&self, x: &'a dyn Operand) -> Result<super::Plain<'a>> {
        match x.dtype().accumulator() {
            sums if sums == x.dtype() => self.plain(x),
            sums => self.cast(x, sums).map(super::Plain::Copy),
        }
    }

    /// A result that was computed in the type of the sums, in the type of `like`.
    fn narrowed(&self, wide: Array, like: &dyn Operand) -> Result<Array> {
        match wide.dtype() == like.dtype() {
            true => Ok(wide),
            false => self
                .cast(&wide, like.dtype())
                .map_err(DispatchError::of_result),
        }
    }
}

fn scale<T: Element>(cpu: &CpuBackend, x: &mut dyn Operand, alpha: Number) -> Result<()> {
    let (alpha, x) = (alpha.to()?, x.stored_mut::<T>()?);
    cpu.exact()
        .elementwise(Rule::linear(alpha, Element::ZERO), x.view(), x.view())?;
    strided::scale(x, alpha, cpu.executor());
    Ok(())
}

fn axpby<T: Element>(
    cpu: &CpuBackend,
    y: &mut dyn Operand,
    x: &dyn Operand,
    [alpha, beta]: [Number; 2],
) -> Result<()> {
    let (alpha, beta, x, y) = (alpha.to()?, beta.to()?, x.dense::<T>()?, y.dense_mut()?);
    cpu.exact()
        .elementwise(Rule::linear(alpha, beta), x, y.view())?;
    Ok(strided::axpby(y, alpha, x, beta, cpu.executor())?)
}

/// How `function` can take integers out of their range, if it can.
fn overflow_rule(function: Map) -> Option<Rule> {
    match function {
        Map::Add => Some(Rule::linear(1, 1)),
        Map::Sub => Some(Rule::linear(1, -1)),
        Map::Mul => Some(Rule::Product),
        Map::Div => Some(Rule::Quotient),
        Map::Abs => Some(Rule::Magnitude),
        _ => None,
    }
}

fn map<T: Element>(
    cpu: &CpuBackend,
    out: &mut dyn Operand,
    function: Map,
    inputs: [&dyn Operand; 3],
    is_new: bool,
) -> Result<()> {
    let (count, mut views) = (function.inputs(), [inputs[0].dense::<T>()?; 3]);
    for (view, input) in views.iter_mut().zip(inputs).take(count).skip(1) {
        *view = input.dense()?;
    }
    if const { T::DTYPE.is_integer() }
        && let Some(rule) = overflow_rule(function)
    {
        let [x, y] = [
            views[0].broadcast(out.shape())?,
            views[1].broadcast(out.shape())?,
        ];
        if is_new
            && cpu
                .exact()
                .map_new(out.dense_mut()?, (function, rule), [x, y])?
        {
            return Ok(());
        }
        cpu.exact().elementwise(rule, x, y)?;
    }
    Ok(vector::map(
        out.dense_mut()?,
        function,
        &views[..count],
        cpu.executor(),
    )?)
}

fn normalize<A: Scalar>(
    cpu: &CpuBackend,
    x: &mut dyn Operand,
    function: Normalization,
    epsilon: f64,
) -> Result<()> {
    let shape = x.shape();
    update(x.dense_mut::<A>()?, &mut |values| {
        Ok(vector::normalize(
            values,
            shape,
            function,
            epsilon,
            cpu.executor(),
        )?)
    })
}

fn reduce<T: Element>(
    cpu: &CpuBackend,
    out: &mut dyn Operand,
    reduction: Reduction,
    x: &dyn Operand,
    axis: usize,
) -> Result<()> {
    let x = x.dense::<T>()?;
    if reduction == Reduction::Sum {
        cpu.exact().sums_along(x, axis)?;
    }
    Ok(vector::reduce(
        out.dense_mut()?,
        reduction,
        x,
        axis,
        cpu.executor(),
    )?)
}

fn total<T: Element>(cpu: &CpuBackend, total: Total<'_>, x: &dyn Operand) -> Result<Array> {
    let ([spare_x, spare_y], executor) = (&mut [None, None], cpu.executor());
    let (sparse, values);
    let x: TensorView<'_, T> = if x.is_sparse() && !matches!(total, Total::DotWith(_)) {
        sparse = x.sparse::<T>()?;
        values = cpu.compact().split(&sparse)?.1;
        MatrixView::row_vector(&values[..]).into()
    } else {
        x.dense()?
    };
    match total {
        Total::Sum if const { T::DTYPE.is_integer() } => {
            scalar(cpu.exact().dot(slice(x, spare_x)?, None)?)
        }
        Total::DotWith(y) if const { T::DTYPE.is_integer() } => scalar(
            cpu.exact()
                .dot(slice(x, spare_x)?, Some(slice(y.dense()?, spare_y)?))?,
        ),
        Total::Norm if const { T::DTYPE.is_integer() } => scalar(strided::norm(x, executor)),
        Total::Sum => scalar(strided::sum(x, executor)),
        Total::Norm => scalar(T::Acc::from_f64(strided::norm(x, executor))),
        Total::DotWith(y) => scalar(strided::dot_conjugated(x, y.dense()?, executor)?),
    }
}

fn scalar<T: Element>(value: T) -> Result<Array> {
    Ok(Array::new(Tensor::filled(Shape::default(), value)?))
}

fn map_sparse<T: Scalar>(
    cpu: &CpuBackend,
    function: Map,
    [a, b]: [&dyn Operand; 2],
) -> Result<Array> {
    let (a, b, compact) = (&a.sparse::<T>()?, &b.sparse()?, cpu.compact());
    if let Some(rule) = overflow_rule(function) {
        cpu.exact().sparse_elementwise(rule, *a, *b)?;
    }
    Ok(Array::of_sparse(match function {
        Map::Add => compact.add(a, b)?,
        Map::Sub => compact.sub(a, b)?,
        _ => compact.mul(a, b)?,
    }))
}

fn scale_sparse<T: Scalar>(
    cpu: &CpuBackend,
    x: &dyn Operand,
    axis: usize,
    factors: &dyn Operand,
) -> Result<Array> {
    let (x, spare) = (x.sparse::<T>()?, &mut None);
    let factors = slice(factors.dense::<T>()?, spare)?;
    cpu.exact().scaling(x, axis, factors)?;
    Ok(Array::of_sparse(match axis {
        0 => cpu.compact().scale_rows(&x, factors)?,
        _ => cpu.compact().scale_columns(&x, factors)?,
    }))
}

fn sum_sparse<T: Scalar>(cpu: &CpuBackend, x: &dyn Operand, axis: usize) -> Result<Array> {
    let x = x.sparse::<T>()?;
    cpu.exact().sparse_sums_along(x, axis)?;
    let sums = match axis {
        0 => cpu.compact().column_sums(&x)?,
        _ => cpu.compact().row_sums(&x)?,
    };
    let shape = Shape::vector(sums.len());
    Ok(Array::new(Tensor::from_vec(sums, shape)?))
}
