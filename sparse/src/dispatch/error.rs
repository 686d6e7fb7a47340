//! What can go wrong in registering and calling.

use alloc::{boxed::Box, format, string::String, string::ToString, vec::Vec};
use core::{error::Error, fmt::Display, time::Duration};

use tilewise_core::{DType, Map};

use super::SchemaError;

/// Why a registration or a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say what each field is")]
pub enum DispatchError {
    /// A schema or an operator name is malformed.
    #[error(transparent)]
    Schema(#[from] SchemaError),
    /// Nothing is registered under the name.
    #[error(
        "there is no operator {operator}{}",
        listed("; did you mean ", suggestions, "?")
    )]
    UnknownOperator {
        operator: String,
        suggestions: Vec<String>,
    },
    /// The name has an entry but no schema.
    #[error("{operator} is registered but has no schema; declare it with `register_def`")]
    NoSchema { operator: String },
    /// The call's highest key has no kernel, catch-all or fallback.
    #[error(
        "{operator} has no kernel for {}{}",
        key.as_deref().unwrap_or("a call without keys"),
        listed("; it has kernels for ", available, "")
    )]
    NoKernel {
        operator: String,
        key: Option<String>,
        available: Vec<String>,
    },
    /// A schema, fallback or namespace was registered a second time.
    #[error("{what} {name} is registered twice: first by {first}, then by {second}")]
    Duplicate {
        what: &'static str,
        name: String,
        first: String,
        second: String,
    },
    /// A typed kernel or handle differs from the schema.
    #[error("`{schema}` does not fit the types of {origin}: {problem}")]
    SignatureMismatch {
        schema: String,
        origin: String,
        problem: String,
    },
    /// A stack of arguments or results differs from the schema.
    #[error("in a call of `{schema}`: {problem}")]
    StackMismatch { schema: String, problem: String },
    /// A typed kernel was offered as a fallback.
    #[error("the fallback for {key} serves every operator, so it must be boxed")]
    TypedFallback { key: String },
    /// A key's name is in use.
    #[error("there is a key called {name} already")]
    KeyTaken { name: String },
    /// All the keys of this kind are claimed.
    #[error("cannot claim a key for {name}: the limit of {limit} is reached")]
    TooManyKeys { name: String, limit: usize },
    /// A wait ended before the registration came.
    #[error("{operator} did not get {awaited} within {timeout:?}")]
    Timeout {
        operator: String,
        awaited: String,
        timeout: Duration,
    },
    /// Cached tables differ from the registrations.
    #[error("the dispatch tables of {} are out of date", operators.join(", "))]
    StaleTables { operators: Vec<String> },
    /// A kernel was given an argument that it cannot take.
    #[error("expected {expected}, found {found}")]
    WrongOperand { expected: String, found: String },
    /// Operands have different element types.
    #[error("the operands are {a} and {b}; give them one type with `cast`")]
    MixedTypes { a: DType, b: DType },
    /// An integer result does not fit its type.
    #[error("the result, {value}, overflows {dtype}; {}", remedy(*dtype))]
    Overflow { value: String, dtype: DType },
    /// A value is beyond the integer type that it is to be converted to.
    #[error("{value} is beyond the range of {dtype}; convert to a wider type")]
    OutOfRange { value: String, dtype: DType },
    /// An integer was to be divided by zero.
    #[error("cannot divide the integer {dividend} by zero")]
    DivisionByZero { dividend: i64 },
    /// An element-wise function was given a sparse operand and a dense one.
    #[error(
        "{function} takes two dense operands or two sparse ones, not one of each; convert one with \
         `to_dense` or `to_sparse`, or scale by a vector with `scale_rows` or `scale_columns`"
    )]
    SparseAndDense { function: Map },
    /// Operands are on two devices, neither of which is the CPU.
    #[error(
        "the operands are on {first} and on {second}; bring them together with `upload` or `download`"
    )]
    MixedDevices { first: String, second: String },
    /// A device lacks a kernel, and the CPU may not stand in.
    #[error("{lack}, and the fallback to the CPU is forbidden")]
    FallbackForbidden { lack: String },
    /// A kernel could not make or view a tensor.
    #[error(transparent)]
    Core(#[from] tilewise_core::Error),
    /// A dense product failed.
    #[error(transparent)]
    Gemm(#[from] tilewise_stage::GemmError),
    /// A sparse operation failed.
    #[error(transparent)]
    Sparse(#[from] crate::SparseError),
    /// The kernel failed, with an error of its own.
    #[error(transparent)]
    Kernel(Box<dyn Error + Send + Sync>),
}

impl DispatchError {
    /// Says that an argument is `found` where a kernel needs `expected`.
    pub fn wrong_operand(expected: impl Display, found: impl Display) -> Self {
        Self::WrongOperand {
            expected: expected.to_string(),
            found: found.to_string(),
        }
    }

    /// Turns `OutOfRange` into `Overflow`, for a value that is a computed result and not an
    /// operand's element.
    pub(super) fn of_result(self) -> Self {
        match self {
            Self::OutOfRange { value, dtype } => Self::Overflow { value, dtype },
            other => other,
        }
    }

    /// An [`Overflow`](Self::Overflow) from a kernel that does not know the value.
    pub fn overflow_in(dtype: DType) -> Self {
        let value = "in one of its entries".into();
        Self::Overflow { value, dtype }
    }

    /// Wraps a kernel's own error, or a message.
    pub fn kernel(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Kernel(error.into())
    }
}

/// What to do about a result that overflows `dtype`.
fn remedy(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "use i32 (`cast`, or `--dtype i32`)",
        DType::I32 => "cast the operands to i64 (`--dtype i64`)",
        _ => "for a rounded result, cast the operands to f64 (`--dtype f64`)",
    }
}

fn listed(before: &str, names: &[String], after: &str) -> String {
    if names.is_empty() {
        String::new()
    } else {
        format!("{before}{}{after}", names.join(", "))
    }
}
