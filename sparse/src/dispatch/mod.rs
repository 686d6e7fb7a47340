//! The operator dispatcher: which registered kernel serves a call.
//!
//! An operator is declared by a [schema](FunctionSchema), and [kernels](Kernel) are registered for
//! it on [keys](DispatchKey). A call goes to the kernel of the highest key among those that its
//! operands carry and its [`Scope`] includes. So an operator, a backend or a mode that cuts across
//! all operators can be added from outside. The design follows PyTorch's `c10::Dispatcher`.
//!
//! ```
//! use tilewise_core::Tensor;
//! use tilewise_sparse::dispatch::{DispatchKey, Dispatcher, Kernel, Operand, Scope};
//!
//! type Arguments = (&'static dyn Operand,);
//!
//! let dispatcher = Dispatcher::new();
//! let _schema = dispatcher.register_def("demo::largest(Tensor x) -> float", file!(), &[])?;
//! let kernel = Kernel::typed::<Arguments, f64>(|_, (x,)| {
//!     Ok(x.dense::<f64>()?.iter().fold(f64::NEG_INFINITY, f64::max))
//! });
//! let _kernel = dispatcher.register_impl("demo::largest", DispatchKey::CPU, kernel, file!())?;
//!
//! let largest = dispatcher.find_schema_or_err("demo::largest")?.typed::<Arguments, f64>()?;
//! let x = Tensor::from_vec(vec![1.0, 7.0, 3.0], [3])?;
//! assert_eq!(largest.call(&Scope::new(), (&x,))?, 7.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array;
mod boxing;
mod cpu;
mod describe;
mod device;
mod dispatcher;
mod error;
mod handle;
mod host;
mod host_operands;
mod kernel;
mod key;
mod listener;
mod number;
mod operand;
mod operator;
pub mod ops;
mod product;
mod schema;
mod scope;
mod signature;
mod state;
mod table;
mod typed_handle;
mod value;
mod view;
#[cfg(feature = "std")]
mod wait;

pub use array::Array;
pub use boxing::{Argument, Arguments, Return, Returns};
pub use cpu::CpuBackend;
pub use device::DeviceView;
pub use dispatcher::{Dispatcher, Registration};
pub use error::DispatchError;
pub use handle::OperatorHandle;
pub use host::{HostView, HostViewMut};
pub use kernel::Kernel;
pub use key::{BackendKeys, DispatchKey, DispatchKeySet};
pub use listener::Event;
pub use number::Number;
pub use operand::Operand;
pub use operator::Operator;
pub use product::{
    Algorithm, Bias, MatmulOptions, Outline, Precision, Prepared, Product, ProductEpilogue,
    SemiringArguments, SemiringProduct, Side,
};
pub use schema::{FunctionSchema, Parameter, SchemaError, Type};
pub use scope::{Call, Choice, Scope, Subject};
pub use table::Provider;
pub use typed_handle::TypedHandle;
pub use value::{Stack, Value};
pub use view::{ArrayView, ArrayViewBase, ArrayViewMut};
