//! A sharded checkpoint, whose index says in which `.safetensors` file each tensor is.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use tilewise_core::DType;

use super::archive::Archive;
use super::atomic::folder;
use super::entries::Entries;
use super::error::Result;
use super::safetensors::{Safetensors, note_scale, read_index};
use super::source::Source;
use super::summary::Summary;

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

pub(super) struct Shards {
    file: Source,
    index: Index,
    /// The shard that was used last, and its name.
    open: Option<(Safetensors, String)>,
}

impl Shards {
    pub(super) fn open(mut file: Source) -> Result<Self> {
        let length = file.len.unwrap_or(0);
        let (index, open) = (read_index(&mut file, length)?, None);
        Ok(Self { file, index, open })
    }

    fn shard_of(&mut self, name: &str) -> Result<&mut Safetensors> {
        let shard = self.index.weight_map.get(name);
        let shard = shard.ok_or_else(|| self.no_such_array(name))?;
        let tensors = match self.open.take() {
            Some((tensors, open)) if open == *shard => tensors,
            _ => {
                let mut file = Source::open(&locate(&self.file.path, shard)?, self.file.limit)?;
                file.on_progress = self.file.on_progress.clone();
                Safetensors::open(file)?
            }
        };
        let (tensors, _) = self.open.insert((tensors, shard.clone()));
        ensure!(tensors.has(name), "{shard:?} lacks {name:?}");
        Ok(tensors)
    }
}

impl Archive for Shards {
    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.index.weight_map.keys().cloned().collect();
        names.sort_by_cached_key(|name| &self.index.weight_map[name]);
        names
    }

    fn describe(&mut self, name: &str) -> Result<Summary> {
        self.shard_of(name)?.describe(name)
    }

    fn read(&mut self, name: &str, dtype: DType) -> Result<Entries> {
        let entries = self.shard_of(name)?.read(name, dtype)?;
        Ok(note_scale(entries, name, self.names()))
    }
}

/// The path of the file that the index at `index` calls `shard`, which must be in its folder.
///
/// In Hugging Face's cache the index and the shards are all links into one other folder, so the
/// folder that the index itself leads to counts as its own.
fn locate(index: &Path, shard: &str) -> Result<PathBuf> {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if Path::new(shard).components().all(is_plain) {
        let path = folder(index).join(shard);
        ensure!(path.is_file(), "the shard {shard:?} is missing");
        let target = path.canonicalize()?;
        if target.starts_with(folder(index).canonicalize()?)
            || folder(&target) == folder(&index.canonicalize()?)
        {
            return Ok(path);
        }
    }
    bail!("the shard {shard:?} is outside the index's folder")
}
