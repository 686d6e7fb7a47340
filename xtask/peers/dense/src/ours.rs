//! tilewise, through `Context`.

use anyhow::Result;
use tilewise::base::{TensorView, TensorViewMut};
use tilewise::tune::Cache;
use tilewise::{Context, Device, Element, MatmulOptions};

use crate::operands::Operands;
use crate::shape::Shape;
use crate::{Multiply, Prepare};

/// Single calls, or if `is_planned` the runs of a plan that has packed B.
pub fn open<T: Element>(threads: usize, is_planned: bool) -> Result<Prepare<T>> {
    let builder = Context::builder().with_tuning_cache(Cache::in_memory());
    let context = builder
        .with_device(Device::Cpu)
        .with_threads(threads)
        .build()?;
    Ok(Box::new(move |operands| {
        prepare(context.clone(), operands, is_planned).ok()
    }))
}

fn prepare<T: Element>(
    context: Context,
    operands: Operands<'_, T>,
    is_planned: bool,
) -> Result<Multiply<'_>> {
    let Operands { shape, a, b, c } = operands;
    let (Shape { m, n, k, batch, .. }, [a_strides, b_strides]) = (shape, shape.strides());
    // A single product has no batch axis.
    let first = usize::from(batch == 1);
    let view = |values, [rows, columns]: [usize; 2], [down, across]: [usize; 2]| {
        let strides = [rows * columns, down, across].map(|stride| stride as isize);
        let view = TensorView::new(values, &[batch, rows, columns][first..]);
        view.with_strides(&strides[first..]).finish()
    };
    let mut c = TensorViewMut::new(c, &[batch, m, n][first..]).finish()?;
    let a = view(a, [m, k], a_strides)?;
    let b = (b.into_iter().map(|b| view(b, [k, n], b_strides))).collect::<Result<Vec<_>, _>>()?;
    if is_planned {
        let mut plans =
            (b.iter().map(|b| context.prepare_right(b))).collect::<Result<Vec<_>, _>>()?;
        return Ok(Box::new(move |copy| {
            plans[copy].run(&mut c, &a).expect("the shapes agree")
        }));
    }
    Ok(Box::new(move |copy| {
        let outcome = context.matmul_into(&mut c, &a, &b[copy], MatmulOptions::new());
        outcome.expect("the shapes agree");
    }))
}
