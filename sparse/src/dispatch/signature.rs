//! Comparing the Rust types of a typed kernel or handle with a schema.

use alloc::{format, string::String, string::ToString, vec::Vec};

use super::{Arguments, DispatchError, FunctionSchema, Parameter, Returns, Type};

/// The schema types that a typed kernel or handle stands for.
pub(super) struct Signature {
    arguments: Vec<Type>,
    returns: Vec<Type>,
}

impl Signature {
    pub(super) fn of<A: Arguments, R: Returns>() -> Self {
        Self {
            arguments: A::types(),
            returns: R::types(),
        }
    }

    /// `origin` says whose signature this is.
    pub(super) fn check(&self, schema: &FunctionSchema, origin: &str) -> Result<(), DispatchError> {
        let problem = difference("argument", schema.arguments(), &self.arguments)
            .or_else(|| difference("return", schema.returns(), &self.returns));
        problem.map_or(Ok(()), |problem| {
            let (schema, origin) = (schema.to_string(), origin.into());
            Err(DispatchError::SignatureMismatch {
                schema,
                origin,
                problem,
            })
        })
    }
}

fn difference(role: &str, declared: &[Parameter], typed: &[Type]) -> Option<String> {
    if declared.len() != typed.len() {
        return Some(format!(
            "the schema's {role} count is {} against {}",
            declared.len(),
            typed.len()
        ));
    }
    let index = declared
        .iter()
        .zip(typed)
        .position(|(declared, ty)| declared.ty() != ty)?;
    Some(format!(
        "the schema's {role} {index} is {} against {}",
        declared[index].ty(),
        typed[index]
    ))
}
