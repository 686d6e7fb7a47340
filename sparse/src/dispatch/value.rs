//! Boxed arguments and results, and the check of a stack against a schema.

use alloc::{borrow::Cow, boxed::Box, format, string::String, string::ToString, vec::Vec};

use super::schema::{Commas, Literal};
use super::{
    Array, DispatchError, DispatchKeySet, FunctionSchema, MatmulOptions, Operand, Parameter,
    Prepared, Type,
};

/// A boxed call's arguments on the way in, and its results on the way out.
pub type Stack<'a> = Vec<Value<'a>>;

/// One argument or result of a boxed call.
#[derive(Debug, Default)]
#[non_exhaustive]
#[repr(u8)] // A plain tag, which is cheaper to test than a niche.
pub enum Value<'a> {
    /// An absent optional.
    #[default]
    None,
    /// A `bool`.
    Bool(bool),
    /// An `int`, `float` or `Scalar`.
    Int(i64),
    /// A `float` or `Scalar`.
    Float(f64),
    /// A `Scalar`: its real and imaginary parts.
    Complex(f64, f64),
    /// A borrowed `Tensor`.
    Tensor(&'a dyn Operand),
    /// A borrowed `Tensor` that may be written.
    TensorMut(&'a mut dyn Operand),
    /// A `Tensor` that the stack owns, as results are.
    Array(Array),
    /// A `str`.
    Str(Cow<'a, str>),
    /// A list.
    List(Vec<Value<'a>>),
    /// A product's `Options`. Its bias is an argument of its own, and is not read from here.
    Options(Box<MatmulOptions<'a>>),
    /// A `Plan`.
    Plan(Box<dyn Prepared>),
}

/// One bit for each variant of [`Value`].
mod kind {
    pub(super) const NONE: u16 = 1;
    pub(super) const BOOL: u16 = 1 << 1;
    pub(super) const INT: u16 = 1 << 2;
    pub(super) const FLOAT: u16 = 1 << 3;
    pub(super) const COMPLEX: u16 = 1 << 4;
    pub(super) const TENSOR: u16 = 1 << 5;
    pub(super) const TENSOR_MUT: u16 = 1 << 6;
    pub(super) const ARRAY: u16 = 1 << 7;
    pub(super) const STR: u16 = 1 << 8;
    pub(super) const LIST: u16 = 1 << 9;
    pub(super) const OPTIONS: u16 = 1 << 10;
    pub(super) const PLAN: u16 = 1 << 11;
}

impl Value<'_> {
    /// The tensor, however it is held.
    #[inline]
    pub fn as_tensor(&self) -> Option<&dyn Operand> {
        match self {
            Self::Tensor(tensor) => Some(*tensor),
            Self::TensorMut(tensor) => Some(&**tensor),
            Self::Array(array) => Some(&**array),
            _ => None,
        }
    }

    /// The tensor, if it may be written.
    #[inline]
    pub fn as_tensor_mut(&mut self) -> Option<&mut dyn Operand> {
        match self {
            Self::TensorMut(tensor) => Some(&mut **tensor),
            Self::Array(array) => Some(&mut **array),
            _ => None,
        }
    }

    /// The string.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// Calls `visit` on this tensor, or on every tensor of this list.
    pub fn for_each_tensor<'s>(&'s self, visit: &mut dyn FnMut(&'s dyn Operand)) {
        match self {
            Self::List(items) => items.iter().for_each(|item| item.for_each_tensor(visit)),
            other => other.as_tensor().into_iter().for_each(visit),
        }
    }

    /// The same value, borrowed from this one. A mode that needs the arguments after the call
    /// redispatches a stack of these.
    pub fn reborrow(&mut self) -> Value<'_> {
        match self {
            Self::None => Value::None,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Int(int) => Value::Int(*int),
            Self::Float(float) => Value::Float(*float),
            Self::Complex(re, im) => Value::Complex(*re, *im),
            Self::Tensor(tensor) => Value::Tensor(*tensor),
            Self::TensorMut(tensor) => Value::TensorMut(&mut **tensor),
            Self::Array(array) => Value::TensorMut(&mut **array),
            Self::Str(text) => Value::Str(Cow::Borrowed(text)),
            Self::List(items) => Value::List(items.iter_mut().map(Self::reborrow).collect()),
            Self::Options(options) => Value::Options(options.clone()),
            // A plan is only ever a result.
            Self::Plan(_) => Value::None,
        }
    }

    /// The same value with any lifetime, or `None` if it may borrow a tensor.
    pub fn into_owned<'b>(self) -> Option<Value<'b>> {
        Some(match self {
            Self::None => Value::None,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(int) => Value::Int(int),
            Self::Float(float) => Value::Float(float),
            Self::Complex(re, im) => Value::Complex(re, im),
            Self::Tensor(_) | Self::TensorMut(_) | Self::Options(_) => return None,
            Self::Plan(plan) => Value::Plan(plan),
            Self::Array(array) => Value::Array(array),
            Self::Str(text) => Value::Str(text.into_owned().into()),
            Self::List(items) => Value::List(
                items
                    .into_iter()
                    .map(Self::into_owned)
                    .collect::<Option<_>>()?,
            ),
        })
    }

    /// The union of the keys of the tensors in this value.
    #[inline(always)]
    pub fn keys(&self) -> DispatchKeySet {
        match self {
            Self::Tensor(tensor) => tensor.keys(),
            Self::TensorMut(tensor) => tensor.keys(),
            Self::None => DispatchKeySet::EMPTY,
            rarer => owned_keys(rarer),
        }
    }

    pub(super) fn from_literal(literal: &Literal) -> Self {
        match literal {
            Literal::None => Self::None,
            Literal::Bool(flag) => Self::Bool(*flag),
            Literal::Int(int) => Self::Int(*int),
            Literal::Float(float) => Self::Float(*float),
            Literal::Str(text) => Self::Str(text.clone().into()),
            Literal::List(items) => Self::List(items.iter().map(Self::from_literal).collect()),
        }
    }

    #[inline]
    fn kind(&self) -> u16 {
        match self {
            Self::None => kind::NONE,
            Self::Bool(_) => kind::BOOL,
            Self::Int(_) => kind::INT,
            Self::Float(_) => kind::FLOAT,
            Self::Complex(..) => kind::COMPLEX,
            Self::Tensor(_) => kind::TENSOR,
            Self::TensorMut(_) => kind::TENSOR_MUT,
            Self::Array(_) => kind::ARRAY,
            Self::Str(_) => kind::STR,
            Self::List(_) => kind::LIST,
            Self::Options(_) => kind::OPTIONS,
            Self::Plan(_) => kind::PLAN,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::None => "None".into(),
            Self::Bool(_) => "a bool".into(),
            Self::Int(_) => "an int".into(),
            Self::Float(_) => "a float".into(),
            Self::Complex(..) => "a complex number".into(),
            Self::Tensor(_) => "a read-only Tensor".into(),
            Self::TensorMut(_) | Self::Array(_) => "a Tensor".into(),
            Self::Str(_) => "a str".into(),
            Self::Options(_) => "Options".into(),
            Self::Plan(_) => "a Plan".into(),
            Self::List(items) => {
                format!(
                    "[{}]",
                    Commas(&items.iter().map(Self::describe).collect::<Vec<_>>())
                )
            }
        }
    }
}

#[cold]
fn owned_keys(value: &Value<'_>) -> DispatchKeySet {
    let mut keys = DispatchKeySet::EMPTY;
    value.for_each_tensor(&mut |tensor| keys = keys | tensor.keys());
    keys
}

impl Type {
    /// The kinds of value that are known to fit this type from their variant alone. Lists are left
    /// out, since their items must be checked too.
    pub(super) fn kinds(&self) -> u16 {
        match self {
            Self::Tensor => kind::TENSOR | kind::TENSOR_MUT | kind::ARRAY,
            Self::WrittenTensor => kind::TENSOR_MUT | kind::ARRAY,
            Self::Int => kind::INT,
            Self::Float => kind::INT | kind::FLOAT,
            Self::Bool => kind::BOOL,
            Self::Str => kind::STR,
            Self::Scalar => kind::INT | kind::FLOAT | kind::COMPLEX,
            Self::Options => kind::OPTIONS,
            Self::Plan => kind::PLAN,
            Self::Optional(inner) => kind::NONE | inner.kinds(),
            Self::List(..) => 0,
        }
    }

    pub(super) fn accepts(&self, value: &Value<'_>) -> bool {
        match (self, value) {
            (Self::Optional(inner), Value::List(_)) => inner.accepts(value),
            (Self::List(inner, length), Value::List(items)) => {
                length.is_none_or(|length| length == items.len())
                    && items.iter().all(|item| inner.accepts(item))
            }
            _ => self.kinds() & value.kind() != 0,
        }
    }
}

impl FunctionSchema {
    /// Completes `stack` with defaults, and returns the keys that it carries. The types are left
    /// for the kernel to check. A stack that is refused here is left as it was.
    #[inline(always)]
    pub(super) fn bind(&self, stack: &mut Stack<'_>) -> Result<DispatchKeySet, DispatchError> {
        if stack.len() != self.arguments().len() {
            self.fill_defaults(stack)?;
        }
        let (mut keys, values) = (DispatchKeySet::EMPTY, stack.as_slice());
        for &position in self.tensor_positions() {
            keys = keys | values[position].keys();
        }
        Ok(keys)
    }

    #[inline(never)]
    fn fill_defaults(&self, stack: &mut Stack<'_>) -> Result<(), DispatchError> {
        self.check_closely("argument", self.arguments(), stack)?;
        let missing = self.arguments().get(stack.len()..);
        let missing =
            missing.ok_or_else(|| self.wrong_count("arguments", self.arguments(), stack))?;
        if let Some(required) = missing.iter().find(|argument| argument.default().is_none()) {
            return Err(self.misfit(format!("argument `{required}` is missing")));
        }
        stack.extend(
            missing
                .iter()
                .filter_map(Parameter::default)
                .map(Value::from_literal),
        );
        Ok(())
    }

    /// Checks what a boxed kernel is about to be given.
    #[inline]
    pub(super) fn check_arguments(&self, stack: &[Value<'_>]) -> Result<(), DispatchError> {
        self.check(["arguments", "argument"], self.arguments(), stack)
    }

    /// Checks what a boxed kernel left on the stack.
    #[inline]
    pub(super) fn check_results(&self, stack: &[Value<'_>]) -> Result<(), DispatchError> {
        self.check(
            ["results from the kernel", "the kernel's result"],
            self.returns(),
            stack,
        )
    }

    #[inline(always)]
    fn check(
        &self,
        [all, one]: [&str; 2],
        wanted: &[Parameter],
        found: &[Value<'_>],
    ) -> Result<(), DispatchError> {
        if found.len() != wanted.len() {
            return Err(self.wrong_count(all, wanted, found));
        }
        match wanted
            .iter()
            .zip(found)
            .all(|(wanted, found)| wanted.kinds() & found.kind() != 0)
        {
            true => Ok(()),
            false => self.check_closely(one, wanted, found),
        }
    }

    #[cold]
    fn check_closely(
        &self,
        role: &str,
        parameters: &[Parameter],
        values: &[Value<'_>],
    ) -> Result<(), DispatchError> {
        for (index, (parameter, value)) in parameters.iter().zip(values).enumerate() {
            if !parameter.ty().accepts(value) {
                let found = value.describe();
                return Err(self.misfit(format!("{role} {index} is {found}, not `{parameter}`")));
            }
        }
        Ok(())
    }

    #[cold]
    fn wrong_count(&self, role: &str, wanted: &[Parameter], found: &[Value<'_>]) -> DispatchError {
        self.misfit(format!(
            "{} {role} against the schema's {}",
            found.len(),
            wanted.len()
        ))
    }

    #[cold]
    pub(super) fn misfit(&self, problem: String) -> DispatchError {
        DispatchError::StackMismatch {
            schema: self.to_string(),
            problem,
        }
    }
}
