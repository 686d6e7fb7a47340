//! Taking `FILE` or `FILE:NAME` apart, and telling the format from the extension.

use std::path::{Path, PathBuf};

use super::error::{ErrorKind, Result, fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileFormat {
    MatrixMarket { gzip: bool },
    Npy,
    Npz,
    Safetensors,
    Rust,
}

impl FileFormat {
    fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_ascii_lowercase();
        let (name, gzip) = name
            .strip_suffix(".gz")
            .map_or((&*name, false), |rest| (rest, true));
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        match (extension, gzip) {
            ("mtx" | "mm", _) => Ok(Self::MatrixMarket { gzip }),
            ("npy", false) => Ok(Self::Npy),
            ("npz", false) => Ok(Self::Npz),
            ("safetensors", false) => Ok(Self::Safetensors),
            ("rs", false) => Ok(Self::Rust),
            ("tar" | "tgz" | "zip", _) => Err(fault!(
                Unsupported,
                "this is an archive; unpack it and name the matrix file inside"
            )),
            ("pt" | "pth" | "pkl", _) => Err(fault!(
                Unsupported,
                "pickles are not read, since they can run any code; save the tensor as .safetensors"
            )),
            _ => Err(ErrorKind::UnknownExtension.into()),
        }
    }

    fn has_names(self) -> bool {
        matches!(self, Self::Npz | Self::Safetensors | Self::Rust)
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
    /// Splits at the first colon that follows the extension of a format with names. Other colons
    /// belong to the path or to the name.
    pub(super) fn parse(location: &Path) -> Result<Self> {
        let text = location
            .to_str()
            .filter(|_| !location.is_file())
            .unwrap_or_default();
        let named = text.match_indices(':').find_map(|(colon, _)| {
            let path = Path::new(&text[..colon]);
            Some(Self {
                format: FileFormat::of(path)
                    .ok()
                    .filter(|format| format.has_names())?,
                path: path.to_owned(),
                name: Some(text[colon + 1..].to_owned()),
            })
        });
        match named {
            None => Self::whole_file(location),
            // A script's unset variable would otherwise replace a whole archive.
            Some(Self {
                name: Some(name), ..
            }) if name.is_empty() => Err(fault!(Unsupported, "the name after the colon is empty")),
            Some(named) => Ok(named),
        }
    }

    fn whole_file(path: &Path) -> Result<Self> {
        Ok(Self {
            format: FileFormat::of(path)?,
            path: path.to_owned(),
            name: None,
        })
    }
}

/// The one of an archive's `available` arrays that `name` means. An only array needs no name.
pub(super) fn choose(name: Option<&str>, mut available: Vec<String>) -> Result<String> {
    match (name, &available[..]) {
        (Some(name), names) if names.iter().any(|known| known == name) => Ok(name.to_owned()),
        (None, [only]) => Ok(only.clone()),
        _ => {
            available.sort();
            let name = name.map(str::to_owned);
            Err(ErrorKind::NoSuchArray { name, available }.into())
        }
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
        check(
            "model.safetensors:fc.weight",
            "model.safetensors",
            Some("fc.weight"),
        );
        check(
            r"C:\data\A.NPZ:kernel:0",
            r"C:\data\A.NPZ",
            Some("kernel:0"),
        );
        check("arrays.npz:x.npy", "arrays.npz", Some("x.npy"));
        check("run-12:30/a.MTX.GZ", "run-12:30/a.MTX.GZ", None);
    }
}
