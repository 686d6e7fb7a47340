//! Operator schemas: their parts and their printed form.

mod parse;

use alloc::{boxed::Box, string::String, vec::Vec};
use core::fmt::{self, Write};

pub use parse::SchemaError;
pub(super) use parse::check_name;

/// An operator's name, arguments and returns, parsed from text:
///
/// ```text
/// schema  := name '(' [item {',' item}] ')' '->' (ret | '(' [ret {',' ret}] ')')
/// name    := ident '::' ident ['.' ident]
/// item    := '*' | type ident ['=' default]
/// ret     := type [ident]
/// type    := base ['(' ident ['!'] ')'] {'?' | '[' [int] ']'}
/// base    := Tensor | int | float | bool | str | Scalar
/// default := None | True | False | number | string | '[' [default {',' default}] ']'
/// ```
///
/// `*` makes the later arguments keyword-only, and `(a!)` marks a tensor that is written.
/// Printing a schema and parsing the text gives the same schema.
///
/// ```
/// # use tilewise_sparse::dispatch::FunctionSchema;
/// let schema: FunctionSchema = "demo::scale(Tensor(a!) x, *, float by=2.0) -> ()".parse()?;
/// assert!(schema.arguments()[0].is_written() && schema.arguments()[1].is_keyword_only());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSchema {
    name: String,
    arguments: Vec<Parameter>,
    returns: Vec<Parameter>,
    /// The arguments that can carry keys, kept because every boxed call needs them.
    tensor_positions: Vec<usize>,
}

impl FunctionSchema {
    /// How deeply types and default values may nest.
    pub const MAX_NESTING: usize = 8;

    fn new(name: String, arguments: Vec<Parameter>, returns: Vec<Parameter>) -> Self {
        let is_tensor = |&index: &usize| {
            matches!(
                arguments[index].ty.base(),
                Type::Tensor | Type::WrittenTensor
            )
        };
        let tensor_positions = (0..arguments.len()).filter(is_tensor).collect();
        Self {
            name,
            arguments,
            returns,
            tensor_positions,
        }
    }

    #[inline]
    pub(super) fn tensor_positions(&self) -> &[usize] {
        &self.tensor_positions
    }

    /// `namespace::name`, or `namespace::name.overload`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments, in the order in which they lie on a stack.
    pub fn arguments(&self) -> &[Parameter] {
        &self.arguments
    }

    /// The returns.
    pub fn returns(&self) -> &[Parameter] {
        &self.returns
    }

    /// The position of the argument called `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.arguments
            .iter()
            .position(|argument| argument.name == name)
    }
}

/// One argument or return of a [`FunctionSchema`].
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    name: String,
    ty: Type,
    alias: Option<String>,
    default: Option<Literal>,
    keyword_only: bool,
    /// `ty.kinds()`, kept because every boxed call needs it.
    kinds: u16,
}

impl Parameter {
    /// The name; empty for a return that has none.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// Whether the kernel writes to it.
    pub fn is_written(&self) -> bool {
        *self.ty.base() == Type::WrittenTensor
    }

    /// Whether it comes after the `*`.
    pub fn is_keyword_only(&self) -> bool {
        self.keyword_only
    }

    pub(super) fn default(&self) -> Option<&Literal> {
        self.default.as_ref()
    }

    #[inline]
    pub(super) fn kinds(&self) -> u16 {
        self.kinds
    }
}

/// The type of a [`Parameter`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type {
    /// `Tensor`: a dense or sparse operand on any backend.
    Tensor,
    /// `Tensor(a!)`: an operand that the kernel writes.
    WrittenTensor,
    /// `int`.
    Int,
    /// `float`; an `int` is accepted too.
    Float,
    /// `bool`.
    Bool,
    /// `str`.
    Str,
    /// `Scalar`: an integer, real or complex number.
    Scalar,
    /// `Options`: the [`MatmulOptions`](super::MatmulOptions) of a product, but for its bias.
    Options,
    /// `Plan`: a [`Prepared`](super::Prepared) product.
    Plan,
    /// `T?`.
    Optional(Box<Type>),
    /// `T[]`, or `T[n]` for a fixed length.
    List(Box<Type>, Option<usize>),
}

impl Type {
    fn base(&self) -> &Self {
        match self {
            Self::Optional(inner) | Self::List(inner, _) => inner.base(),
            base => base,
        }
    }

    fn write(&self, alias: Option<&str>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = match self {
            Self::Tensor => "Tensor",
            Self::WrittenTensor => return write!(f, "Tensor({}!)", alias.unwrap_or("a")),
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Str => "str",
            Self::Scalar => "Scalar",
            Self::Options => "Options",
            Self::Plan => "Plan",
            Self::Optional(inner) => return inner.write(alias, f).and_then(|()| f.write_char('?')),
            Self::List(inner, length) => {
                inner.write(alias, f)?;
                return match length {
                    Some(length) => write!(f, "[{length}]"),
                    None => f.write_str("[]"),
                };
            }
        };
        f.write_str(base)?;
        alias.map_or(Ok(()), |alias| write!(f, "({alias})"))
    }
}

/// A default value. Floats are finite, so equality is reflexive.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
    List(Vec<Literal>),
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(None, f)
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(true) => f.write_str("True"),
            Self::Bool(false) => f.write_str("False"),
            Self::Int(int) => write!(f, "{int}"),
            // `Debug` keeps the point or exponent that tells a float from an int.
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Str(text) => write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            Self::List(items) => write!(f, "[{}]", Commas(items)),
        }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty.write(self.alias.as_deref(), f)?;
        if !self.name.is_empty() {
            write!(f, " {}", self.name)?;
        }
        self.default
            .as_ref()
            .map_or(Ok(()), |default| write!(f, "={default}"))
    }
}

impl fmt::Display for FunctionSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split = self
            .arguments
            .partition_point(|argument| !argument.keyword_only);
        let (positional, keyword) = self.arguments.split_at(split);
        write!(f, "{}({}", self.name, Commas(positional))?;
        if !keyword.is_empty() {
            let comma = if positional.is_empty() { "" } else { ", " };
            write!(f, "{comma}*, {}", Commas(keyword))?;
        }
        match self.returns.as_slice() {
            [only] => write!(f, ") -> {only}"),
            returns => write!(f, ") -> ({})", Commas(returns)),
        }
    }
}

/// Prints a list with commas between its items.
pub(super) struct Commas<'a, T>(pub(super) &'a [T]);

impl<T: fmt::Display> fmt::Display for Commas<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| match index {
                0 => write!(f, "{item}"),
                _ => write!(f, ", {item}"),
            })
    }
}
