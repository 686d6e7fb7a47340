//! The forms of a factor that many products use.

use std::mem::discriminant;
use std::sync::Arc;

use super::{Form, Lines, Recipe, passes};
use crate::Result;
use crate::runtime::{Block, Work};
use crate::tensor::Operand;

/// Whoever writes the factor must then call [`refresh`](Self::refresh).
pub(crate) struct Kept {
    source: Arc<Block>,
    forms: Vec<Form>,
    /// Whether a recorded sequence writes the factor. Its replays refresh only the forms that there
    /// were when it was recorded, so no others may be kept.
    is_replayed: bool,
}

impl Kept {
    /// For a factor that has `source` to itself, and has just been written.
    pub(crate) fn new(source: &Arc<Block>) -> Self {
        Self {
            is_replayed: source.device().recordings().is_active(),
            source: source.clone(),
            forms: Vec::new(),
        }
    }

    pub(super) fn holds(&self, operand: &Operand) -> bool {
        let start = self.source.address().0;
        !self.is_replayed
            && (start..start + self.source.buffer().size()).contains(&operand.stored_address().0)
    }

    pub(super) fn form(&mut self, lines: Lines, recipe: Recipe) -> Result<Form> {
        if let Some(form) = self.forms.iter().find(|form| form.is(lines, recipe)) {
            return Ok(form.clone());
        }
        // Planes in another format are dropped, unless a recorded sequence still reads them.
        self.forms.retain(|form| {
            form.recipe == recipe
                || discriminant(&form.recipe) != discriminant(&recipe)
                || form.blocks().any(|block| Arc::strong_count(block) > 1)
        });
        let form = Form::allocate(self.source.device(), lines, recipe, None)?;
        self.making(std::slice::from_ref(&form))?
            .queue_unrecorded()?;
        self.forms.push(form.clone());
        Ok(form)
    }

    /// Makes the forms again, in place, from the factor's new values.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        self.is_replayed |= self.source.device().recordings().is_active();
        let outcome = self.making(&self.forms).and_then(Work::queue);
        outcome.inspect_err(|_| self.forms.clear())
    }

    fn making(&self, forms: &[Form]) -> Result<Work<'_>> {
        let mut work = self.source.device().work();
        for block in forms.iter().flat_map(Form::blocks).chain([&self.source]) {
            work.address(block)?;
        }
        passes::make(&mut work, forms).map(|()| work)
    }
}
