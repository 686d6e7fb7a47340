//! The library's own operators, and the parts that backends share.
//!
//! [`define`] declares them. A backend is complete once it has kernels for [`UPLOAD`],
//! [`UPLOAD_INTO`] and [`DOWNLOAD`] and a [`CpuFallback`]; each further kernel makes it faster.
//! An operator that allocates its result has a catch-all kernel that calls [`ZEROS`] and then the
//! operator's `into` form, so a backend needs only the latter.

mod check;
mod composite;
mod fallback;
mod names;
mod transfer;
mod unprepared;

use alloc::{boxed::Box, vec::Vec};

pub use check::{
    check_indices, check_solve, check_triangular, gathered_shape, inputs_shape, normalized_size,
    reduced_shape, same_shape, same_type, scaled_axis,
};
pub use fallback::CpuFallback;
pub(super) use names::by_name;
#[doc(hidden)]
pub use names::{parse_dtype, parse_shape, shape_argument};
use tilewise_core::{Map, Normalization, Reduction};
pub use transfer::visit;
#[doc(hidden)]
pub use transfer::{call_on, owned_results, run_on};

use super::{
    Array, DispatchError, Dispatcher, Number, Operand, Operator, Prepared, Registration,
    SemiringArguments, Side,
};
use crate::Triangle;

/// The Rust type of a `Tensor` argument.
pub type In = &'static dyn Operand;
/// The Rust type of a `Tensor(a!)` argument.
pub type Out = &'static mut dyn Operand;
/// The Rust type of a `str` argument.
pub type Str = &'static str;
/// The Rust type of the four arguments that describe a [`Product`](super::Product).
pub type Factors = super::Product<'static>;

/// The tag of the operators that multiply or solve, and whose backend a context may choose.
pub const PRODUCT: &str = "product";
/// The tag of the operators that prepare a product.
pub const PLAN: &str = "plan";
/// The tag of the operators that move data between the host and a device.
pub const TRANSFER: &str = "transfer";
/// The tag of the operators that do not read the old values of a dense output, unless it is a
/// product's and beta is not zero. Those values then need not travel to a device.
pub const OVERWRITES: &str = "overwrites";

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
    /// Copies a host operand to the backend whose key the call is dispatched on. A pattern stays one.
    UPLOAD: (In,) => Array, [TRANSFER], "upload(Tensor x) -> Tensor";
    /// Overwrites `to` with a host operand of the same shape, type and pattern.
    UPLOAD_INTO: (Out, In) => (), [TRANSFER], "upload.into(Tensor(a!) to, Tensor x) -> ()";
    /// Copies an operand to host memory. The copy of a pattern has values.
    DOWNLOAD: (In,) => Array, [TRANSFER], "download(Tensor x) -> Tensor";
    /// Overwrites the host operand `to` with one of the same shape, type and pattern.
    DOWNLOAD_INTO: (Out, In) => (), [TRANSFER], "download.into(Tensor(a!) to, Tensor x) -> ()";

    /// Waits until the backend whose key the call is dispatched on has finished all its work.
    SYNCHRONIZE: () => (), [TRANSFER], "synchronize() -> ()";

    /// A product in a new array, which is sparse if both factors are and otherwise dense.
    MATMUL: Factors => Array, [PRODUCT],
        "matmul(Tensor a, Tensor b, *, Tensor? bias=None, Options? options=None) -> Tensor";
    /// Writes a product to a dense `c`: every dense, batched and sparse-dense product. A kernel
    /// starts with [`check_output`](super::Product::check_output).
    MATMUL_INTO: (Out, Factors) => (), [PRODUCT, OVERWRITES],
        "matmul.into(Tensor(a!) c, Tensor a, Tensor b, *, Tensor? bias=None, \
         Options? options=None) -> ()";
    /// Prepares the factor on the `fixed` side for many products with a dense result. The other
    /// factor is given as an [`Outline`](super::Outline): the shape and type that the first run is
    /// expected to have.
    MATMUL_PLAN: (Side, Factors) => Box<dyn Prepared>, [PLAN],
        "matmul.plan(str fixed, Tensor a, Tensor b, *, Tensor? bias=None, \
         Options? options=None) -> Plan";
    /// The product of two sparse matrices. Its caller applies alpha.
    SPGEMM: Factors => Array, [PRODUCT],
        "spgemm(Tensor a, Tensor b, *, Tensor? bias=None, Options? options=None) -> Tensor";
    /// Like [`SPGEMM`], with a plan that recomputes the result from factors of the same patterns.
    SPGEMM_PLAN: Factors => (Array, Box<dyn Prepared>), [PLAN],
        "spgemm.plan(Tensor a, Tensor b, *, Tensor? bias=None, Options? options=None) \
         -> (Tensor, Plan)";
    /// Recomputes the values of `c`, an earlier product of factors with the same patterns.
    SPGEMM_INTO: (Out, Factors) => (), [PRODUCT],
        "spgemm.into(Tensor(a!) c, Tensor a, Tensor b, *, Tensor? bias=None, \
         Options? options=None) -> ()";
    /// The `n` largest entries in each row of the product of two sparse matrices.
    TOP_N: (In, In, i64) => Array, [], "top_n(Tensor a, Tensor b, int n) -> Tensor";
    /// The entries of a dense product where `mask` has entries, each times the mask's value.
    SDDMM: (In, Factors) => Array, [PRODUCT],
        "sddmm(Tensor mask, Tensor a, Tensor b, *, Tensor? bias=None, \
         Options? options=None) -> Tensor";
    /// A product over a semiring or under a mask, which is sparse if both factors are. A kernel starts
    /// with [`SemiringProduct::new`](super::SemiringProduct::new).
    SEMIRING_MATMUL: SemiringArguments<'static> => Array, [PRODUCT],
        "matmul.semiring(Tensor a, Tensor b, str semiring, Tensor? mask=None, \
         bool complement=False, str? kernel=None) -> Tensor";

    /// Solves `a·x = b` with one triangle of `a`. A kernel starts with [`check_solve`].
    SOLVE: (Out, In, In, Triangle) => (), [PRODUCT, OVERWRITES],
        "solve_triangular(Tensor(a!) x, Tensor a, Tensor b, str triangle) -> ()";
    /// Prepares one triangle of `a` for many solves.
    SOLVE_PLAN: (In, Triangle) => Box<dyn Prepared>, [PLAN],
        "solve_triangular.plan(Tensor a, str triangle) -> Plan";
    /// Both factors of the [incomplete LU factorisation](crate::ilu0), in one matrix.
    ILU0: (In,) => Array, [], "ilu0(Tensor a) -> Tensor";
    /// The lower factor of the [incomplete Cholesky factorisation](crate::ic0).
    IC0: (In,) => Array, [], "ic0(Tensor a) -> Tensor";

    /// A dense tensor of zeros, on the backend whose key the call is dispatched on.
    ZEROS: (Vec<i64>, Str) => Array, [], "zeros(int[] shape, str dtype) -> Tensor";
    /// Sets every stored element.
    FILL: (Out, Number) => (), [OVERWRITES], "fill(Tensor(a!) x, Scalar value) -> ()";
    /// Overwrites `to` with an operand of the same shape and pattern, converting dense elements.
    COPY: (Out, In) => (), [OVERWRITES], "copy(Tensor(a!) to, Tensor x) -> ()";
    /// A copy with each element converted to the nearest of `dtype`.
    CAST: (In, Str) => Array, [], "cast(Tensor x, str dtype) -> Tensor";
    /// A copy with the last two axes swapped.
    TRANSPOSE: (In,) => Array, [], "transpose(Tensor x) -> Tensor";
    /// A copy in `format`: `dense`, or the name of a sparse format.
    CONVERT: (In, Str) => Array, [], "convert(Tensor x, str format) -> Tensor";
    /// The positions of a matrix's entries, as a pattern whose ones have the matrix's type.
    PATTERN: (In,) => Array, [], "pattern(Tensor x) -> Tensor";
    /// The main diagonal of a matrix, as a dense vector.
    DIAGONAL: (In,) => Array, [], "diagonal(Tensor x) -> Tensor";

    /// `x = alpha·s·x` for every stored element, where `s` has one element.
    SCALE: (Out, Number, Option<In>) => (), [],
        "scale(Tensor(a!) x, Scalar alpha, Tensor? s=None) -> ()";
    /// `y = alpha·s·x + beta·t·y`, where `s` and `t` have one element each.
    AXPBY: (Out, In, Number, Number, Option<In>, Option<In>) => (), [],
        "axpby(Tensor(a!) y, Tensor x, Scalar alpha=1, Scalar beta=1, Tensor? s=None, \
         Tensor? t=None) -> ()";
    /// Applies a function to dense operands that broadcast. Two sparse ones can be added,
    /// subtracted or multiplied.
    MAP: (Map, In, Option<In>, Option<In>) => Array, [],
        "map(str function, Tensor a, Tensor? b=None, Tensor? c=None) -> Tensor";
    /// [`MAP`] into a dense tensor, to whose shape the operands broadcast.
    MAP_INTO: (Out, Map, In, Option<In>, Option<In>) => (), [OVERWRITES],
        "map.into(Tensor(a!) out, str function, Tensor a, Tensor? b=None, Tensor? c=None) -> ()";
    /// A copy of a matrix with each row (axis 0) or column (axis 1) times its element of `factors`.
    SCALE_ALONG: (In, i64, In) => Array, [],
        "scale.along(Tensor x, int axis, Tensor factors) -> Tensor";
    /// The rows of `table` that the integers in `indices` name.
    GATHER: (In, In) => Array, [], "gather(Tensor table, Tensor indices) -> Tensor";

    /// A softmax, or a layer or RMS normalisation, along the last axis of a dense operand.
    NORMALIZE: (Normalization, In, f64) => Array, [],
        "normalize(str function, Tensor x, float epsilon=0.0) -> Tensor";

    /// Folds an axis away, in the accumulator type. A sparse matrix can only be summed.
    REDUCE: (Reduction, In, i64) => Array, [], "reduce(str reduction, Tensor x, int axis) -> Tensor";
    /// `Σ conj(x)·y` over two dense tensors of one shape, as a tensor of rank 0.
    DOT: (In, In) => Array, [], "dot(Tensor x, Tensor y) -> Tensor";
    /// `√Σ |x|²`, as a tensor of rank 0: of the accumulator type, or `f64` for integers.
    NORM: (In,) => Array, [], "norm(Tensor x) -> Tensor";
    /// `Σ x`, as a tensor of rank 0.
    SUM: (In,) => Array, [], "sum(Tensor x) -> Tensor";
}

/// The names of the operators of this module that have none of the `tags`.
#[doc(hidden)]
pub fn names_without(tags: &[&str]) -> impl Iterator<Item = &'static str> {
    let untagged = SCHEMAS
        .iter()
        .filter(|(_, own)| !own.iter().any(|tag| tags.contains(tag)));
    untagged.filter_map(|(schema, _)| schema.split('(').next())
}

/// Claims the namespace `tilewise` and declares the operators of this module, permanently.
///
/// # Errors
/// If the dispatcher has them already.
pub fn define(dispatcher: &Dispatcher) -> Result<(), DispatchError> {
    dispatcher.register_library("tilewise", ORIGIN)?.keep();
    for (schema, tags) in SCHEMAS {
        dispatcher.register_def(schema, ORIGIN, tags)?.keep();
    }
    unprepared::register(dispatcher)?;
    composite::register(dispatcher)
}
