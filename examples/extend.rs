//! Extends tilewise from outside: a new operator, an override for a scope, and a new mode.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tilewise::dispatch::ops::{self, In};
use tilewise::dispatch::{DispatchKey, Kernel, Operator};
use tilewise::{Array, Context, Device, Result, Tensor};

/// The schema of the new operator, with its Rust types.
const CLAMP: Operator<(In, f64), Array> =
    Operator::new("demo::clamp(Tensor x, float limit=1) -> Tensor", &[]);

fn main() -> Result<()> {
    let context = Context::on(Device::Cpu)?;
    let dispatcher = context.dispatcher();
    let x = Tensor::from_vec(vec![-3.0f64, 0.5, 4.0], [3])?;

    // An operator with a CPU kernel. On a GPU's operands it would run through the CPU fallback.
    CLAMP.define(dispatcher, file!())?.keep();
    let kernel = CLAMP.implement(dispatcher, DispatchKey::CPU, file!(), |_, (x, limit)| {
        let mut y = Tensor::<f64>::from_view(x.dense::<f64>()?)?;
        y.as_mut_slice()
            .iter_mut()
            .for_each(|value| *value = value.clamp(-limit, limit));
        Ok(Array::new(y))
    });
    kernel?.keep();
    let clamp = CLAMP.handle(dispatcher)?;
    let clamped = clamp.call(&context.scope(), (&x, 2.0))?;
    println!("clamped: {clamped}");
    assert_eq!(clamped.into_tensor::<f64>()?.as_slice(), [-2.0, 0.5, 2.0]);

    // The built-in norm, replaced by the largest magnitude for as long as the guard lives.
    let norm = || context.item(&context.norm(&x)?).map(|norm| norm.re());
    {
        let _guard = ops::NORM.implement(dispatcher, DispatchKey::CPU, file!(), |_, (x,)| {
            let largest = x.dense::<f64>()?.iter().map(f64::abs).fold(0.0, f64::max);
            Ok(Array::new(Tensor::filled([], largest)?))
        })?;
        assert_eq!(norm()?, 4.0);
    }
    assert_eq!(norm()?, 25.25f64.sqrt());

    // A mode that counts the elements that every operator reads, the new one included.
    let (meter, elements) = (
        dispatcher.claim_mode("Meter")?,
        Arc::new(AtomicUsize::new(0)),
    );
    let total = elements.clone();
    let count = Kernel::boxed(move |call, stack| {
        let read: usize = stack
            .iter()
            .filter_map(|value| Some(value.as_tensor()?.stored()))
            .sum();
        println!("{} reads {read} elements", call.operator().name());
        total.fetch_add(read, Ordering::Relaxed);
        call.redispatch_boxed(stack)
    });
    dispatcher.register_fallback(meter, count, file!())?.keep();

    let metered = context.including(meter);
    metered.matmul(&x, &x)?;
    clamp.call(&metered.scope(), (&x, 1.0))?;
    context.matmul(&x, &x)?;
    assert_eq!(elements.load(Ordering::Relaxed), 9);
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
