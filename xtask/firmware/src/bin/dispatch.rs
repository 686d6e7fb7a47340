//! Calls a dense and a sparse product through the operator dispatcher, under a mode of its own.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cortex_m_semihosting::hprintln;
use embedded_alloc::LlffHeap;
use tilewise_core::{Serial, Tensor};
use tilewise_sparse::Csr;
use tilewise_sparse::dispatch::{
    CpuBackend, DispatchError, Dispatcher, Kernel, MatmulOptions, Product, Scope, Value, ops,
};

#[global_allocator]
static HEAP: LlffHeap = LlffHeap::empty();
static CALLS: AtomicUsize = AtomicUsize::new(0);

fn is_right() -> Result<bool, DispatchError> {
    let dispatcher = Dispatcher::singleton();
    ops::define(dispatcher)?;
    CpuBackend::new(Serial)
        .with_products::<f32>()
        .register(dispatcher)?;
    let counting = dispatcher.claim_mode("Count")?;
    let count = Kernel::boxed(|call, stack| {
        CALLS.fetch_add(1, Relaxed);
        call.redispatch_boxed(stack)
    });
    dispatcher
        .register_fallback(counting, count, file!())?
        .keep();

    let dense = Tensor::from_vec(vec![1.0f32, 0.0, 3.0, 4.0], [2, 2])?;
    let sparse: Csr<f32> = Csr::from_dense(dense.matrix()?)?;
    let matmul = ops::MATMUL.handle(dispatcher)?;
    let square = matmul.call(
        &Scope::new(),
        Product::new(&dense, &dense, MatmulOptions::new())?,
    )?;

    let mut stack = vec![Value::Tensor(&sparse), Value::Array(square)];
    matmul
        .operator()
        .call_boxed(&Scope::new().including(counting), &mut stack)?;
    let Some(Value::Array(cube)) = stack.pop() else {
        return Ok(false);
    };
    hprintln!("heap {}", HEAP.used());
    Ok(cube.into_tensor::<f32>()?.as_slice() == [1.0, 0.0, 63.0, 64.0] && CALLS.load(Relaxed) == 1)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: this runs once, before anything allocates.
    unsafe {
        embedded_alloc::init!(HEAP, 128 << 10);
    }
    firmware::finish(match is_right() {
        Ok(true) => Ok(()),
        Ok(false) => Err("a wrong result"),
        Err(error) => {
            hprintln!("{}", error);
            Err("a call")
        }
    })
}
