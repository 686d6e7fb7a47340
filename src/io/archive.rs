//! Files with named arrays: `.npz`, `.safetensors` and sharded checkpoints.

use std::collections::HashMap;

use tilewise_core::DType;

use super::entries::Entries;
use super::error::{ErrorKind, Fault, Result};
use super::job::{Job, Opened, Summary};

pub(super) trait Archive: Send {
    /// The arrays, in an order in which they are quick to describe.
    fn names(&self) -> Vec<String>;

    fn describe(&mut self, name: &str) -> Result<Summary>;

    fn read(&mut self, name: &str, dtype: DType, job: &mut Job) -> Result<Entries>;

    /// The notes in the file of the array that was described last.
    fn metadata(&self) -> Option<HashMap<String, String>> {
        None
    }

    /// The error for an array that is not there, or for a name that is needed.
    fn no_such_array(&self, name: Option<&str>) -> Fault {
        let (name, mut available) = (name.map(str::to_owned), self.names());
        available.sort();
        ErrorKind::NoSuchArray { name, available }.into()
    }
}

/// Opens the array `name`. An only array needs no name, and neither does one that has none.
pub(super) fn pick(mut archive: Box<dyn Archive>, name: Option<&str>) -> Result<Opened> {
    let name = match (name, &archive.names()[..]) {
        (Some(name), _) => name.to_owned(),
        (None, [only]) => only.clone(),
        (None, names) if names.contains(&String::new()) => String::new(),
        _ => return Err(archive.no_such_array(None)),
    };
    let mut summary = archive.describe(&name)?;
    (summary.name, summary.metadata) = (Some(name.clone()), archive.metadata());
    let read = move |dtype, job: &mut Job| archive.read(&name, dtype, job);
    Ok((summary, Box::new(read)))
}
