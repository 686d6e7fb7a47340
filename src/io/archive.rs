//! Files with named arrays: `.npz`, `.safetensors`, `.gguf` and sharded checkpoints.

use tilewise_core::DType;

use super::entries::Entries;
use super::error::{ErrorKind, Fault, Result, list};
use super::summary::{Opened, Summary};

pub(super) trait Archive: Send {
    /// The arrays, in an order in which they are quick to describe.
    fn names(&self) -> Vec<String>;

    fn describe(&mut self, name: &str) -> Result<Summary>;

    fn read(&mut self, name: &str, dtype: DType) -> Result<Entries>;

    fn no_such_array(&self, name: &str) -> Fault {
        let mut names = self.names();
        names.sort();
        match list(&names) {
            _ if names.is_empty() => fault!("the file holds no array"),
            list => fault!("no array is named `{name}`; the file holds {list}"),
        }
    }
}

/// Opens the array `name`. An only array needs no name, and neither does one that has none.
pub(super) fn pick(mut archive: Box<dyn Archive>, name: Option<&str>) -> Result<Opened> {
    let mut names = archive.names();
    names.sort();
    let name = match (name, &names[..]) {
        (Some(name), _) => name.to_owned(),
        (None, []) => return Err(archive.no_such_array("")),
        (None, [first, others @ ..]) if others.is_empty() || first.is_empty() => first.clone(),
        _ => return Err(ErrorKind::NameNeeded(names).into()),
    };
    let mut summary = archive.describe(&name)?;
    summary.name = Some(name.clone());
    Ok((summary, Box::new(move |dtype| archive.read(&name, dtype))))
}
