//! The library's own operators, and the parts that backends share.
//!
//! [`define`] declares them. A backend is complete once it has kernels for [`UPLOAD`],
//! [`UPLOAD_INTO`] and [`DOWNLOAD`] and a [`CpuFallback`]; each further kernel makes it faster.
//! An operator that allocates its result has a catch-all kernel that calls [`ZEROS`] and then the
//! operator's `into` form, so a backend needs only the latter.

mod check;
mod composite;
mod names;
mod product;
mod transfer;

use alloc::vec::Vec;

pub use check::{common_backend, same_shape, same_type};
pub(super) use names::by_name;
pub use names::{Precision, parse_activation, parse_dtype, parse_shape, shape_argument};
pub use product::{Bias, Planning, Product, ProductShape, Side};
pub use transfer::{CpuFallback, owned_results, run_on};

use super::{Array, DispatchError, Dispatcher, Number, Operand, Operator};

/// The Rust type of a `Tensor` argument.
pub type In = &'static dyn Operand;
/// The Rust type of a `Tensor(a!)` argument.
pub type Out = &'static mut dyn Operand;
/// The Rust type of a `str` argument.
pub type Str = &'static str;
/// The arguments of [`MATMUL`].
pub type MatmulArguments = (In, In, Number, Option<In>, Option<Str>, Str, Option<Str>);
/// The arguments of [`MATMUL_INTO`], which [`Product::new`] checks and names.
pub type MatmulIntoArguments = (
    Out,
    In,
    In,
    Number,
    Number,
    Option<In>,
    Option<Str>,
    Str,
    Option<Str>,
);
/// The arguments of [`MATMUL_PLAN`], which [`Planning::new`] checks and names.
pub type PlanArguments = (In, Vec<i64>, bool, Str, Option<Str>);

/// The tag of the operators that multiply matrices, and whose backend a context may choose.
pub const PRODUCT: &str = "product";
/// The tag of the operators that move data between the host and a device.
pub const TRANSFER: &str = "transfer";

const ORIGIN: &str = "tilewise";

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident: $arguments:ty => $returns:ty, $tags:expr, $schema:literal;)*) => {
        $(
            $(#[$doc])*
            #[doc = concat!("\n\n```text\ntilewise::", $schema, "\n```")]
            pub const $name: Operator<$arguments, $returns> =
                Operator::new(concat!("tilewise::", $schema), &$tags);
        )*

        const SCHEMAS: &[(&str, &[&str])] = &[$((concat!("tilewise::", $schema), &$tags)),*];
    };
}

operators! {
    /// Copies a host operand to the backend whose key the call is dispatched on.
    UPLOAD: (In,) => Array, [TRANSFER], "upload(Tensor x) -> Tensor";
    /// Overwrites `to` with a host operand of the same shape, type and pattern.
    UPLOAD_INTO: (Out, In) => (), [TRANSFER], "upload.into(Tensor(a!) to, Tensor x) -> ()";
    /// Copies an operand to host memory.
    DOWNLOAD: (In,) => Array, [TRANSFER], "download(Tensor x) -> Tensor";
    /// Overwrites the host operand `to` with one of the same shape, type and pattern.
    DOWNLOAD_INTO: (Out, In) => (), [TRANSFER], "download.into(Tensor(a!) to, Tensor x) -> ()";

    /// Waits until the backend whose key the call is dispatched on has finished all its work.
    SYNCHRONIZE: () => (), [TRANSFER], "synchronize() -> ()";

    /// `activation(alpha·a·b + bias)`, sparse if both operands are and otherwise dense.
    MATMUL: MatmulArguments => Array, [PRODUCT],
        "matmul(Tensor a, Tensor b, *, Scalar alpha=1, Tensor? bias=None, str? activation=None, \
         str precision='exact', str? kernel=None) -> Tensor";
    /// `c = activation(alpha·a·b + beta·c + bias)` for a dense `c`: every dense, batched and
    /// sparse-dense product.
    MATMUL_INTO: MatmulIntoArguments => (), [PRODUCT],
        "matmul.into(Tensor(a!) c, Tensor a, Tensor b, *, Scalar alpha=1, Scalar beta=0, \
         Tensor? bias=None, str? activation=None, str precision='exact', str? kernel=None) -> ()";
    /// A copy of `x` that remembers how best to multiply it by dense operands of the shape `other`,
    /// with `x` on the left or on the `right`. Every operator takes the copy for `x`;
    /// [`MATMUL_INTO`] also uses what it remembers.
    MATMUL_PLAN: PlanArguments => Array, [],
        "matmul.plan(Tensor x, int[] other, *, bool right=False, str precision='exact', \
         str? kernel=None) -> Tensor";
    /// The product of two sparse matrices.
    SPGEMM: (In, In, Option<Str>) => Array, [PRODUCT],
        "spgemm(Tensor a, Tensor b, *, str? kernel=None) -> Tensor";
    /// Like [`SPGEMM`], but the result remembers the symbolic pass for [`SPGEMM_INTO`].
    SPGEMM_PLAN: (In, In, Option<Str>) => Array, [],
        "spgemm.plan(Tensor a, Tensor b, *, str? kernel=None) -> Tensor";
    /// Recomputes the values of `c`, an earlier product of operands with the same patterns.
    SPGEMM_INTO: (Out, In, In) => (), [PRODUCT],
        "spgemm.into(Tensor(a!) c, Tensor a, Tensor b) -> ()";
    /// The entries of the dense product `a·b` where `mask` has entries, each times the mask's value.
    SDDMM: (In, In, In) => Array, [PRODUCT], "sddmm(Tensor mask, Tensor a, Tensor b) -> Tensor";

    /// A dense tensor of zeros, on the backend whose key the call is dispatched on.
    ZEROS: (Vec<i64>, Str) => Array, [], "zeros(int[] shape, str dtype) -> Tensor";
    /// Sets every stored element.
    FILL: (Out, Number) => (), [], "fill(Tensor(a!) x, Scalar value) -> ()";
    /// Overwrites `to` with an operand of the same shape and pattern, converting dense elements.
    COPY: (Out, In) => (), [], "copy(Tensor(a!) to, Tensor x) -> ()";
    /// A copy with each element converted to the nearest of `dtype`.
    CAST: (In, Str) => Array, [], "cast(Tensor x, str dtype) -> Tensor";
    /// A copy with the last two axes swapped.
    TRANSPOSE: (In,) => Array, [], "transpose(Tensor x) -> Tensor";
    /// A copy in `format`: `dense`, or the name of a sparse format.
    CONVERT: (In, Str) => Array, [], "convert(Tensor x, str format) -> Tensor";
    /// The main diagonal of a matrix, as a dense vector.
    DIAGONAL: (In,) => Array, [], "diagonal(Tensor x) -> Tensor";

    /// `x = alpha·s·x` for every stored element, where `s` has one element.
    SCALE: (Out, Number, Option<In>) => (), [],
        "scale(Tensor(a!) x, Scalar alpha, Tensor? s=None) -> ()";
    /// `y = alpha·s·x + beta·t·y`, where `s` and `t` have one element each.
    AXPBY: (Out, In, Number, Number, Option<In>, Option<In>) => (), [],
        "axpby(Tensor(a!) y, Tensor x, Scalar alpha=1, Scalar beta=1, Tensor? s=None, \
         Tensor? t=None) -> ()";
    /// `a + b`, for two dense operands that broadcast or two sparse ones.
    ADD: (In, In) => Array, [], "add(Tensor a, Tensor b) -> Tensor";
    /// `a − b`, for two dense operands that broadcast or two sparse ones.
    SUB: (In, In) => Array, [], "sub(Tensor a, Tensor b) -> Tensor";
    /// The element-wise product of two dense operands that broadcast, or of two sparse ones.
    MUL: (In, In) => Array, [], "mul(Tensor a, Tensor b) -> Tensor";
    /// The element-wise quotient of two dense operands that broadcast.
    DIV: (In, In) => Array, [], "div(Tensor a, Tensor b) -> Tensor";
    /// [`ADD`] into a dense tensor, to whose shape the operands broadcast.
    ADD_INTO: (Out, In, In) => (), [], "add.into(Tensor(a!) c, Tensor a, Tensor b) -> ()";
    /// [`SUB`] into a dense tensor, to whose shape the operands broadcast.
    SUB_INTO: (Out, In, In) => (), [], "sub.into(Tensor(a!) c, Tensor a, Tensor b) -> ()";
    /// [`MUL`] into a dense tensor, to whose shape the operands broadcast.
    MUL_INTO: (Out, In, In) => (), [], "mul.into(Tensor(a!) c, Tensor a, Tensor b) -> ()";
    /// [`DIV`] into a dense tensor, to whose shape the operands broadcast.
    DIV_INTO: (Out, In, In) => (), [], "div.into(Tensor(a!) c, Tensor a, Tensor b) -> ()";

    /// `Σ conj(x)·y` over two dense tensors of one shape, as a tensor of rank 0.
    DOT: (In, In) => Array, [], "dot(Tensor x, Tensor y) -> Tensor";
    /// `√Σ |x|²`, as a tensor of rank 0: of the accumulator type, or `f64` for integers.
    NORM: (In,) => Array, [], "norm(Tensor x) -> Tensor";
    /// `Σ x`, as a tensor of rank 0.
    SUM: (In,) => Array, [], "sum(Tensor x) -> Tensor";
}

/// Claims the namespace `tilewise` and declares the operators of this module, for good.
///
/// # Errors
/// If the dispatcher has them already.
pub fn define(dispatcher: &Dispatcher) -> Result<(), DispatchError> {
    dispatcher.register_library("tilewise", ORIGIN)?.keep();
    for (schema, tags) in SCHEMAS {
        dispatcher.register_def(schema, ORIGIN, tags)?.keep();
    }
    composite::register(dispatcher)
}
