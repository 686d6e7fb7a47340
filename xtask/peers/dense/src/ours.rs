//! tilewise, through `Context`.

use anyhow::{Context as _, Result};
use tilewise::base::simd::{Extension, Isa};
use tilewise::base::{Epilogue, TensorView, TensorViewMut};
use tilewise::stage::{GemmOptions, PlanOptions, batched_gemm};
use tilewise::tune::Cache;
use tilewise::{Context, Device, Element, MatmulOptions};

use crate::operands::Operands;
use crate::shape::Shape;
use crate::{Multiply, Prepare};

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Call,
    /// The runs of a plan that has packed B.
    Planned,
    /// Calls that keep to AVX2, which only the lower layer can be told to do.
    Avx2,
}

pub fn open<T: Element>(threads: usize, way: Way) -> Result<Prepare<T>> {
    let builder = Context::builder().with_tuning_cache(Cache::in_memory());
    let context = builder
        .with_device(Device::Cpu)
        .with_threads(threads)
        .build()?;
    Ok(Box::new(move |operands| {
        prepare(context.clone(), operands, way).ok()
    }))
}

fn prepare<T: Element>(
    context: Context,
    operands: Operands<'_, T>,
    way: Way,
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
    if way == Way::Avx2 {
        let isa = Isa::available().find(|isa| isa.name() == "avx2");
        let plan = PlanOptions::new().with_extension(Extension::None);
        let plan = plan.with_isa(isa.context("this CPU has no AVX2")?);
        return Ok(Box::new(move |copy| {
            let options = GemmOptions::new()
                .with_executor(&context)
                .with_plan_options(&plan);
            let outcome = batched_gemm(c.view_mut(), a, b[copy], &Epilogue::new(), options);
            outcome.expect("the shapes agree");
        }));
    }
    if way == Way::Planned {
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
