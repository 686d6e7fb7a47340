//! Edge lists and tables: rows of numbers, as programs, spreadsheets and people save them.

mod dialect;
mod read;
mod write;

pub(super) use self::dialect::uncommented;
pub(super) use self::read::open;
pub(super) use self::write::write;
