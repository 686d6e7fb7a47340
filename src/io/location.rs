//! Taking `FILE` or `FILE:NAME` apart, and telling the format from the extension.

use std::path::{Path, PathBuf};

use super::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileFormat {
    /// Text, whose syntax is `None` if only its contents can tell.
    Text(Option<Syntax>),
    Npy,
    Npz,
    Safetensors,
    /// The index of a checkpoint in several `.safetensors` files.
    Shards,
    Rust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    MatrixMarket,
    Edges,
    Table,
}

/// The extension in lower case, and whether `.gz` follows it.
pub(super) fn extension(path: &Path) -> (String, bool) {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase();
    let mut parts = name.split('.').skip(1).collect::<Vec<_>>();
    let gzip = parts.pop_if(|last| *last == "gz").is_some();
    (parts.pop().unwrap_or_default().to_owned(), gzip)
}

impl FileFormat {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let (extension, gzip) = extension(path);
        match (&*extension, gzip) {
            ("mtx" | "mm", _) => Ok(Self::Text(Some(Syntax::MatrixMarket))),
            ("npy", false) => Ok(Self::Npy),
            ("npz", false) => Ok(Self::Npz),
            ("safetensors", false) => Ok(Self::Safetensors),
            ("json", false) if path.with_extension("").extension() == Some("index".as_ref()) => {
                Ok(Self::Shards)
            }
            ("rs", false) => Ok(Self::Rust),
            ("tar" | "tgz" | "zip", _) => Err(fault!(
                Unsupported,
                "this is an archive; unpack it and name the matrix file inside"
            )),
            ("pt" | "pth" | "pkl", _) => Err(fault!(
                Unsupported,
                "pickles are not read, since they can run any code; save the tensor as .safetensors"
            )),
            _ => Ok(Self::Text(None)),
        }
    }

    pub(super) fn has_names(self) -> bool {
        matches!(
            self,
            Self::Npz | Self::Safetensors | Self::Shards | Self::Rust
        )
    }
}

/// A file, and perhaps one array in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) path: PathBuf,
    pub(super) name: Option<String>,
    pub(super) format: FileFormat,
}

impl Location {
    /// Splits at the first colon that follows the extension of a format with names, or before the
    /// `edges` or `table` that ends that of a text. Other colons belong to the path or to the name.
    pub(super) fn parse(location: &Path) -> Result<Self> {
        let text = location
            .to_str()
            .filter(|_| !location.is_file())
            .unwrap_or_default();
        for (colon, _) in text.match_indices(':') {
            let (path, name) = (PathBuf::from(&text[..colon]), &text[colon + 1..]);
            let (format, name) = match (FileFormat::of(&path), name) {
                (Ok(FileFormat::Text(_)), "edges") => (FileFormat::Text(Some(Syntax::Edges)), None),
                (Ok(FileFormat::Text(_)), "table") => (FileFormat::Text(Some(Syntax::Table)), None),
                (Ok(format), _) if format.has_names() => (format, Some(name.to_owned())),
                _ => continue,
            };
            // A script's unset variable would otherwise replace a whole archive.
            ensure!(
                name.as_deref() != Some(""),
                Unsupported,
                "the name after the colon is empty"
            );
            return Ok(Self { path, name, format });
        }
        Ok(Self {
            format: FileFormat::of(location)?,
            path: location.to_owned(),
            name: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(location: &str, path: &str, name: Option<&str>) {
        let location = Location::parse(Path::new(location)).unwrap();
        assert_eq!(
            (location.path.to_str(), location.name.as_deref()),
            (Some(path), name)
        );
    }

    #[test]
    fn only_a_colon_after_an_archive_starts_a_name() {
        check("m.safetensors:fc.w", "m.safetensors", Some("fc.w"));
        check(r"C:\d\A.NPZ:kernel:0", r"C:\d\A.NPZ", Some("kernel:0"));
        check("arrays.npz:table", "arrays.npz", Some("table"));
        check("12:30/a.MTX.GZ", "12:30/a.MTX.GZ", None);
        check("12:30/a.txt:table", "12:30/a.txt", None);
    }
}
