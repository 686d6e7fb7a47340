//! Values that vary along one axis of the output.

use crate::{Error, Result};

/// A value for the whole output, or one for each of its rows or columns.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Channels<'a, T> {
    /// The same value everywhere.
    Uniform(T),
    /// One value for each row.
    PerRow(&'a [T]),
    /// One value for each column.
    PerColumn(&'a [T]),
}

impl<T: Copy> Channels<'_, T> {
    /// The value for one element of the output.
    ///
    /// # Panics
    ///
    /// If there is no value for that row or column.
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> T {
        match *self {
            Self::Uniform(value) => value,
            Self::PerRow(values) => values[row],
            Self::PerColumn(values) => values[column],
        }
    }

    pub(super) fn transposed(self) -> Self {
        match self {
            Self::Uniform(_) => self,
            Self::PerRow(values) => Self::PerColumn(values),
            Self::PerColumn(values) => Self::PerRow(values),
        }
    }

    pub(super) fn check(&self, what: &'static str, rows: usize, columns: usize) -> Result<()> {
        let (axis, expected, found) = match self {
            Self::Uniform(_) => return Ok(()),
            Self::PerRow(values) => ("rows", rows, values.len()),
            Self::PerColumn(values) => ("columns", columns, values.len()),
        };
        if expected == found {
            Ok(())
        } else {
            Err(Error::ChannelCount {
                what,
                axis,
                expected,
                found,
            })
        }
    }
}
