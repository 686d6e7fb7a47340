//! Taking `FILE` or `FILE:NAME` apart, and telling the format from the extension.

use std::path::{Path, PathBuf};

use self::FileFormat::*;
use super::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileFormat {
    /// Text whose contents must tell its format.
    Text,
    MatrixMarket,
    Edges,
    Table,
    Npy,
    Npz,
    Safetensors,
    /// The index of a checkpoint in several `.safetensors` files.
    Shards,
    Gguf,
    Rust,
}

pub(super) const UNKNOWN_FORMAT: &str = "unknown kind of file; the extension must be .mtx, .mtx.gz, .npy, .npz, .safetensors or .gguf, or text be named as FILE:edges or FILE:table";

/// The extension in lower case, and whether `.gz` follows it.
pub(super) fn extension(path: &Path) -> (String, bool) {
    let name = path.file_name().unwrap_or_default().to_ascii_lowercase();
    let name = name.to_string_lossy();
    let plain = name.strip_suffix(".gz");
    let (_, extension) = plain.unwrap_or(&name).rsplit_once('.').unwrap_or_default();
    (extension.to_owned(), plain.is_some())
}

impl FileFormat {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let (extension, gzip) = extension(path);
        let is_index = path.with_extension("").extension() == Some("index".as_ref());
        Ok(match (&*extension, gzip) {
            ("mtx" | "mm", _) => MatrixMarket,
            ("npy", false) => Npy,
            ("npz", false) => Npz,
            ("safetensors", false) => Safetensors,
            ("gguf", false) => Gguf,
            ("json", false) if is_index => Shards,
            ("rs", false) => Rust,
            ("tar" | "tgz" | "zip", _) => {
                bail!("this is an archive; unpack it and name the matrix file inside")
            }
            ("pt" | "pth" | "pkl", _) => bail!(
                "pickles are not read, since they can run any code; save the tensor as .safetensors"
            ),
            _ => Text,
        })
    }

    pub(super) fn has_names(self) -> bool {
        matches!(self, Npz | Safetensors | Shards | Gguf | Rust)
    }
}

/// A file, and perhaps one array in it.
#[derive(Clone, Debug)]
pub(super) struct Location {
    pub(super) path: PathBuf,
    pub(super) name: Option<String>,
    pub(super) format: FileFormat,
}

impl Location {
    /// Splits at the first colon that follows the extension of a format with names, or before the
    /// `edges` or `table` that ends that of a text. Other colons belong to the path or to the name.
    pub(super) fn parse(location: &Path) -> Result<Self> {
        let text = location.to_str().filter(|_| !location.is_file());
        let text = text.unwrap_or_default();
        for (colon, _) in text.match_indices(':') {
            let (path, name) = (PathBuf::from(&text[..colon]), &text[colon + 1..]);
            let (format, name) = match (FileFormat::of(&path), name) {
                // A script's unset variable would otherwise replace a whole archive.
                (Ok(format), "") if format.has_names() => {
                    bail!("the name after the colon is empty")
                }
                (Ok(format), _) if format.has_names() => (format, Some(name.to_owned())),
                (Ok(Text | MatrixMarket), "edges") => (Edges, None),
                (Ok(Text | MatrixMarket), "table") => (Table, None),
                _ => continue,
            };
            return Ok(Self { path, name, format });
        }
        Ok(Self {
            format: FileFormat::of(location)?,
            path: location.to_owned(),
            name: None,
        })
    }
}
