//! The operator dispatcher, through its public API.
#![cfg(feature = "alloc")]

mod calls;
mod integers;
mod modes;
mod products;
mod registration;
mod schemas;
mod threads;

use std::sync::{Arc, Mutex};

use tilewise_core::{DType, Shape};
use tilewise_sparse::dispatch::{
    DispatchError, DispatchKey, DispatchKeySet, Dispatcher, Kernel, Operand, OperatorHandle, Scope,
    Value,
};

const CPU: DispatchKey = DispatchKey::CPU;
const VULKAN: DispatchKey = DispatchKey::VULKAN;

/// An operator whose kernels return their own names.
const WHO: &str = "test::who";
const WHO_SCHEMA: &str = "test::who(Tensor x) -> str";
type OneTensor = (&'static dyn Operand,);

/// A tensor that has nothing but a key.
#[derive(Debug)]
struct On(DispatchKey);

impl Operand for On {
    fn keys(&self) -> DispatchKeySet {
        self.0.into()
    }
    fn dtype(&self) -> DType {
        DType::F32
    }
    fn shape(&self) -> Shape {
        Shape::default()
    }
}

fn define(dispatcher: &Dispatcher, schema: &str) -> OperatorHandle {
    dispatcher
        .register_def(schema, "the test", &[])
        .unwrap()
        .keep();
    dispatcher
        .find_schema(schema.split('(').next().unwrap())
        .unwrap()
}

fn with_who() -> (Dispatcher, OperatorHandle) {
    let dispatcher = Dispatcher::new();
    let who = define(&dispatcher, WHO_SCHEMA);
    (dispatcher, who)
}

fn typed(name: &'static str) -> Kernel {
    Kernel::typed::<OneTensor, String>(move |_, _| Ok(name.into()))
}

fn boxed(name: &'static str) -> Kernel {
    Kernel::boxed(move |_, stack| {
        *stack = vec![Value::Str(name.into())];
        Ok(())
    })
}

fn implement(operator: &OperatorHandle, key: impl Into<Option<DispatchKey>>, kernel: Kernel) {
    let registered = operator
        .dispatcher()
        .register_impl(operator.name(), key, kernel, "the test");
    registered.unwrap().keep();
}

fn call_in(who: &OperatorHandle, scope: Scope, key: DispatchKey) -> Result<String, DispatchError> {
    let tensor = On(key);
    let mut stack = vec![Value::Tensor(&tensor)];
    who.call_boxed(&scope, &mut stack)?;
    Ok(stack[0].as_str().unwrap().into())
}

fn call(who: &OperatorHandle, key: DispatchKey) -> Result<String, DispatchError> {
    call_in(who, Scope::new(), key)
}

/// Lines that kernels and listeners write and a test reads.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
