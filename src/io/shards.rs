//! A sharded checkpoint's index, which says in which `.safetensors` file each tensor is.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::atomic::folder;
use super::error::Result;
use super::memory::Limit;
use super::safetensors::read_index;
use super::source::Source;

#[derive(serde::Deserialize)]
pub(super) struct Shards {
    pub(super) weight_map: BTreeMap<String, String>,
}

impl Shards {
    pub(super) fn open(mut index: Source, limit: Limit) -> Result<Self> {
        let length = index
            .len()
            .ok_or_else(|| fault!(Unsupported, "an index must be a file beside its shards"))?;
        read_index(&mut index, length, limit)
    }

    /// The names of each shard's tensors.
    pub(super) fn by_shard(self) -> BTreeMap<String, Vec<String>> {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for (name, shard) in self.weight_map {
            shards.entry(shard).or_default().push(name);
        }
        shards
    }
}

/// The path of the file that the index at `index` calls `shard`, which must be in its folder.
///
/// In Hugging Face's cache the index and the shards are all links into one other folder, so the
/// folder that the index itself leads to counts as its own.
pub(super) fn locate(index: &Path, shard: &str) -> Result<PathBuf> {
    let outside = || {
        fault!(
            Malformed,
            "the shard {shard:?} is outside the index's folder"
        )
    };
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    Path::new(shard)
        .components()
        .all(is_plain)
        .then_some(())
        .ok_or_else(outside)?;
    let path = folder(index).join(shard);
    ensure!(path.is_file(), Malformed, "the shard {shard:?} is missing");
    let (target, real_index) = (path.canonicalize()?, index.canonicalize()?);
    let is_inside =
        target.starts_with(folder(index).canonicalize()?) || folder(&target) == folder(&real_index);
    is_inside.then_some(path).ok_or_else(outside)
}
