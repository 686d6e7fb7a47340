//! A recursive-descent parser for schemas, with one method for each rule of the grammar.

use alloc::{boxed::Box, format, string::String, vec::Vec};
use core::str::FromStr;

use super::{FunctionSchema, Literal, Parameter, Type};
use crate::dispatch::Value;

/// Why a schema or an operator name was refused, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("column {column} of `{text}`: {problem}")]
pub struct SchemaError {
    text: String,
    column: usize,
    problem: String,
}

impl SchemaError {
    /// The position of the fault in characters, counted from 1.
    pub fn column(&self) -> usize {
        self.column
    }
}

type Parsed<T> = Result<T, SchemaError>;

impl FromStr for FunctionSchema {
    type Err = SchemaError;

    fn from_str(text: &str) -> Parsed<Self> {
        let mut parser = Parser {
            text,
            rest: text.trim_start(),
        };
        let schema = parser.schema()?;
        parser.skip_space();
        parser.end().map(|()| schema)
    }
}

/// Accepts exactly `namespace::name` or `namespace::name.overload`.
pub(in crate::dispatch) fn check_name(text: &str) -> Parsed<()> {
    let mut parser = Parser { text, rest: text };
    parser.name()?;
    parser.end()
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn schema(&mut self) -> Parsed<FunctionSchema> {
        let name = self.name()?.into();
        self.expect("(")?;
        let arguments = self.arguments()?;
        self.expect("->")?;
        let mut returns = Vec::new();
        if self.eat("(") {
            self.list(")", |parser| {
                parser.typed_name().map(|ret| returns.push(ret))
            })?;
        } else {
            returns.push(self.typed_name()?);
        }
        Ok(FunctionSchema::new(name, arguments, returns))
    }

    /// A name has no spaces, so that its text identifies the operator.
    fn name(&mut self) -> Parsed<&'a str> {
        let start = self.rest;
        self.ident("a namespace")?;
        self.rest = self
            .rest
            .strip_prefix("::")
            .ok_or_else(|| self.expected("`::`"))?;
        self.ident("an operator name")?;
        if let Some(rest) = self.rest.strip_prefix('.') {
            self.rest = rest;
            self.ident("an overload name")?;
        }
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn arguments(&mut self) -> Parsed<Vec<Parameter>> {
        let mut arguments: Vec<Parameter> = Vec::new();
        let mut keyword_only = false;
        self.list(")", |parser| {
            let start = parser.skip_space();
            if parser.eat("*") {
                return match core::mem::replace(&mut keyword_only, true) {
                    true => Err(parser.error(start, "there is a `*` already".into())),
                    false => Ok(()),
                };
            }
            let argument = parser.argument()?;
            if arguments
                .iter()
                .any(|earlier| earlier.name == argument.name)
            {
                return Err(parser.error(start, format!("`{}` is named twice", argument.name)));
            }
            arguments.push(Parameter {
                keyword_only,
                ..argument
            });
            Ok(())
        })?;
        Ok(arguments)
    }

    fn argument(&mut self) -> Parsed<Parameter> {
        let mut argument = self.typed_name()?;
        if argument.name.is_empty() {
            return Err(self.expected("an argument name"));
        }
        if self.eat("=") {
            let start = self.skip_space();
            let default = self.literal(0)?;
            if !argument.ty.accepts(&Value::from_literal(&default)) {
                return Err(self.error(start, format!("{default} is not of type {}", argument.ty)));
            }
            argument.default = Some(default);
        }
        Ok(argument)
    }

    /// A type, and the name after it if there is one.
    fn typed_name(&mut self) -> Parsed<Parameter> {
        let start = self.skip_space();
        let mut ty = match self.ident("a type")? {
            "Tensor" => Type::Tensor,
            "int" => Type::Int,
            "float" => Type::Float,
            "bool" => Type::Bool,
            "str" => Type::Str,
            "Scalar" => Type::Scalar,
            "Options" => Type::Options,
            "Plan" => Type::Plan,
            other => {
                let known = "Tensor, int, float, bool, str, Scalar, Options and Plan";
                return Err(
                    self.error(start, format!("`{other}` is not a type; there are {known}"))
                );
            }
        };
        let mut alias = None;
        if self.eat("(") {
            self.skip_space();
            alias = Some(self.ident("an alias name")?.into());
            if self.eat("!") {
                if ty != Type::Tensor {
                    return Err(self.error(start, "only a Tensor can be written".into()));
                }
                ty = Type::WrittenTensor;
            }
            self.expect(")")?;
        }
        let ty = self.suffixes(ty)?;
        let name = self.ident("a name").unwrap_or_default().into();
        Ok(Parameter {
            name,
            kinds: ty.kinds(),
            ty,
            alias,
            default: None,
            keyword_only: false,
        })
    }

    fn suffixes(&mut self, mut ty: Type) -> Parsed<Type> {
        let mut depth = 0;
        loop {
            let start = self.skip_space();
            ty = if self.eat("?") {
                Type::Optional(Box::new(ty))
            } else if self.eat("[") {
                Type::List(Box::new(ty), self.list_length()?)
            } else {
                return Ok(ty);
            };
            depth = self.deeper(start, depth)?;
        }
    }

    fn list_length(&mut self) -> Parsed<Option<usize>> {
        let start = self.skip_space();
        let length = match self.take_while(|c| c.is_ascii_digit()) {
            "" => None,
            digits => Some(
                digits
                    .parse()
                    .map_err(|_| self.error(start, "too long".into()))?,
            ),
        };
        self.expect("]").map(|()| length)
    }

    fn literal(&mut self, depth: usize) -> Parsed<Literal> {
        let start = self.skip_space();
        if self.eat("[") {
            let depth = self.deeper(start, depth)?;
            let mut items = Vec::new();
            self.list("]", |parser| {
                parser.literal(depth).map(|item| items.push(item))
            })?;
            return Ok(Literal::List(items));
        }
        if let Some(quote) = self.rest.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            return self.string(quote).map(Literal::Str);
        }
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.'));
        let literal = match word {
            "" => return Err(self.expected("a default value")),
            "None" => Some(Literal::None),
            "True" => Some(Literal::Bool(true)),
            "False" => Some(Literal::Bool(false)),
            _ if !word.contains(['.', 'e', 'E']) => word.parse().ok().map(Literal::Int),
            _ => word
                .parse()
                .ok()
                .filter(|float: &f64| float.is_finite())
                .map(Literal::Float),
        };
        let problem = || format!("`{word}` is not None, True, False or a number in range");
        literal.ok_or_else(|| self.error(start, problem()))
    }

    /// A backslash makes the next character stand for itself.
    fn string(&mut self, quote: char) -> Parsed<String> {
        let mut text = String::new();
        let mut chars = self.rest[quote.len_utf8()..].chars();
        while let Some(c) = chars.next() {
            if c == quote {
                self.rest = chars.as_str();
                return Ok(text);
            }
            text.extend(if c == '\\' { chars.next() } else { Some(c) });
        }
        Err(self.error(self.rest, "the string is not closed".into()))
    }

    /// Items with commas between them, up to and including `close`.
    fn list(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if self.eat(close) {
                return Ok(());
            }
            if !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
    }

    fn ident(&mut self, what: &str) -> Parsed<&'a str> {
        if !self
            .rest
            .starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        {
            return Err(self.expected(what));
        }
        Ok(self.take_while(|c| c.is_ascii_alphanumeric() || c == '_'))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn skip_space(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.rest
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_space()
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{token}`")))
        }
    }

    fn end(&self) -> Parsed<()> {
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(self.expected("the end"))
        }
    }

    fn deeper(&self, at: &str, depth: usize) -> Parsed<usize> {
        match depth < FunctionSchema::MAX_NESTING {
            true => Ok(depth + 1),
            false => Err(self.error(at, format!("nested more than {depth} deep"))),
        }
    }

    fn expected(&self, what: &str) -> SchemaError {
        let found = self
            .rest
            .chars()
            .next()
            .map_or("the end".into(), |c| format!("`{c}`"));
        self.error(self.rest, format!("expected {what}, found {found}"))
    }

    /// `at` is the tail of the text that starts with the fault.
    fn error(&self, at: &str, problem: String) -> SchemaError {
        let column = self.text[..self.text.len() - at.len()].chars().count() + 1;
        SchemaError {
            text: self.text.into(),
            column,
            problem,
        }
    }
}
