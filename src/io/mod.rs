//! Reading and writing Matrix Market, NumPy, SciPy, safetensors and GGUF files, edge lists and tables.
//!
//! The extension picks the format: `.mtx`, `.mtx.gz`, `.npy`, `.npz`, `.safetensors` or `.gguf`, and
//! for writing also `.rs`. `FILE:NAME` picks one array of an archive, or of a sharded
//! checkpoint's `.index.json`. `FILE:edges` and `FILE:table` are delimited text.
//!
//! ```
//! use tilewise::io::{self, Matrix};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (text, archive) = (folder.path().join("a.mtx"), folder.path().join("a.npz"));
//! std::fs::write(&text, "%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 0.5\n")?;
//!
//! let Matrix::Sparse(a) = io::read::<f32>(&text)? else { unreachable!() };
//! assert_eq!(a.get(0, 1), Some(0.5));
//! io::write(&archive, &a)?; // for `scipy.sparse.load_npz`
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Reader`] tells what a file holds before its values are read, [`ReadOptions`] sets limits and
//! receives warnings, and [`Writer`] chooses how a matrix is stored.

#[macro_use]
mod error;

mod archive;
mod array;
mod atomic;
mod delimited;
mod entries;
mod gguf;
mod location;
mod matrix;
mod mtx;
mod npy;
mod npz;
mod number;
mod reader;
mod rust;
mod safetensors;
mod scalar;
mod shards;
mod source;
mod stored;
mod summary;
mod target;
mod text;
mod warning;
mod writer;

use std::path::Path;

use tilewise_core::Element;
use tilewise_sparse::dispatch::Operand;

pub(crate) use self::atomic::lock;
pub use self::error::{Error, ErrorKind};
pub use self::matrix::Matrix;
pub use self::reader::{ReadOptions, Reader};
pub use self::summary::Summary;
pub use self::warning::Warning;
pub use self::writer::{Writer, write_bytes};

/// Reads a file with the default [`ReadOptions`], converting its values to `T`.
///
/// # Errors
/// As for [`Reader::open`] and [`Reader::read`].
pub fn read<T: Element>(path: impl AsRef<Path>) -> Result<Matrix<T>, Error> {
    Reader::open(path)?.read()
}

/// Writes a dense, sparse or quantised operand that is in host memory. The file appears whole or not at all.
///
/// # Errors
/// As for [`Writer::new`] and [`Writer::write`].
pub fn write(path: impl AsRef<Path>, matrix: &dyn Operand) -> Result<(), Error> {
    Writer::new(path)?.write(matrix)
}
