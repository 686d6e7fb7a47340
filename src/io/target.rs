//! What a file holds before it is written, so that a write drops none of it unasked.

use std::fs;

use super::archive::Archive;
use super::error::{Fault, Result, list};
use super::gguf::{self, Gguf};
use super::location::{FileFormat, Location};
use super::npz::Npz;
use super::rust;
use super::safetensors::Safetensors;
use super::source::Source;
use crate::memory::Limit;

/// The names of arrays that were saved without one: a sparse matrix's, NumPy's and ours.
const UNNAMED: [&str; 3] = ["", "arr_0", "tensor"];

/// The old contents of an output, if it is of a format with named arrays.
#[derive(Default)]
pub(super) struct Target {
    pub(super) names: Vec<String>,
    pub(super) npz: Option<Npz>,
    pub(super) safetensors: Option<Safetensors>,
    pub(super) gguf: Option<Gguf>,
    pub(super) rust: String,
}

impl Target {
    pub(super) fn open(location: &Location, limit: Limit) -> Result<Self> {
        let mut target = Self::default();
        let metadata = fs::metadata(&location.path).ok();
        let len = metadata.filter(|it| it.is_file()).map_or(0, |it| it.len());
        if len == 0 || !location.format.has_names() {
            return Ok(target);
        }
        let mut source = Source::open(&location.path, limit)?;
        // A file that does not even start like an archive has no arrays, and is replaced like any.
        let (start, joins) = (source.peek()?, location.name.is_some());
        match location.format {
            FileFormat::Npz if joins || start.starts_with(b"PK") => {
                target.names = target.npz.insert(Npz::open(source)?).names();
            }
            FileFormat::Safetensors if joins || start.get(8) == Some(&b'{') => {
                let tensors = Safetensors::open(source)?;
                target.names = target.safetensors.insert(tensors).names();
            }
            FileFormat::Gguf if joins || start.starts_with(gguf::MAGIC) => {
                target.names = target.gguf.insert(Gguf::open(source)?).names();
            }
            FileFormat::Rust => {
                limit.admit(&[(len, 1)])?;
                target.rust = fs::read_to_string(&location.path)?;
                let names = rust::sections(&target.rust).filter_map(|(name, _)| name);
                target.names = names.map(str::to_owned).collect();
            }
            _ => {}
        }
        target.names.sort();
        if !joins && target.names.len() > 1 {
            return Err(target.occupied());
        }
        Ok(target)
    }

    /// The name of an array that takes the place of the whole file: the one that the file's only
    /// array has, or its `own`. It is an error if these differ, since one would be lost.
    pub(super) fn only_name<'a>(&'a self, own: Option<&'a str>) -> Result<Option<&'a str>> {
        let old = self.names.first().map(String::as_str);
        match (old.filter(|name| is_named(name)), own) {
            (Some(old), Some(own)) if old != own => Err(self.occupied()),
            (old, own) => Ok(old.or(own)),
        }
    }

    fn occupied(&self) -> Fault {
        let names = list(&self.names);
        fault!("the file holds {names}; write to FILE:NAME to keep that, or delete the file first")
    }
}

pub(super) fn is_named(name: &str) -> bool {
    !UNNAMED.contains(&name)
}
