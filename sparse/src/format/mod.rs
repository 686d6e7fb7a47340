//! The six formats, and the enums that hold any of them.

mod any;
mod bsr;
mod coo;
mod csc;
mod csr;
mod dia;
mod display;
mod ell;
mod entries;
mod pattern;
mod screen;
pub(crate) mod validate;

use core::fmt;
use core::str::FromStr;

pub use any::SparseView;
#[cfg(feature = "alloc")]
pub(crate) use bsr::block_grid;
pub use bsr::{BsrBase, BsrView};
pub(crate) use coo::offsets_of_sorted;
pub use coo::{CooBase, CooView};
pub use csc::{CscBase, CscView};
pub use csr::{CsrBase, CsrView, CsrViewMut};
pub use dia::{DiaBase, DiaView};
pub(crate) use dia::{column_on_diagonal, rows_on_diagonal};
pub use ell::{EllBase, EllView};
pub use entries::Entries;
#[cfg(feature = "alloc")]
pub(crate) use pattern::work_before;
pub use pattern::{PatternBase, PatternView};
#[cfg(feature = "alloc")]
pub use {
    any::SparseMatrix, bsr::Bsr, coo::Coo, csc::Csc, csr::Csr, csr::CsrCow, dia::Dia, ell::Ell,
    pattern::Pattern, pattern::PatternCow,
};

/// The name of a sparse format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Coordinate triplets: [`CooBase`].
    Coo,
    /// Compressed sparse rows: [`CsrBase`].
    Csr,
    /// Compressed sparse columns: [`CscBase`].
    Csc,
    /// Block sparse rows: [`BsrBase`].
    Bsr,
    /// Stored diagonals: [`DiaBase`].
    Dia,
    /// Sliced ELLPACK: [`EllBase`].
    Ell,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Coo,
        Self::Csr,
        Self::Csc,
        Self::Bsr,
        Self::Dia,
        Self::Ell,
    ];

    /// The format's name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Coo => "coo",
            Self::Csr => "csr",
            Self::Csc => "csc",
            Self::Bsr => "bsr",
            Self::Dia => "dia",
            Self::Ell => "ell",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The text does not name a [`Format`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of coo, csr, csc, bsr, dia and ell")]
#[non_exhaustive]
pub struct ParseFormatError;

/// ```
/// # use tilewise_sparse::Format;
/// assert_eq!("dia".parse(), Ok(Format::Dia));
/// assert!("dense".parse::<Format>().is_err());
/// ```
impl FromStr for Format {
    type Err = ParseFormatError;

    fn from_str(name: &str) -> Result<Self, ParseFormatError> {
        let named = Self::ALL.iter().find(|format| format.name() == name);
        named.copied().ok_or(ParseFormatError)
    }
}
