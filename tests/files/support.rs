//! What the tests of this binary share.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use tilewise::io::{Error, Matrix, ReadOptions, Warning};
use tilewise_core::Element;

/// Reports that the running test cannot run, past the harness's capture of its output.
pub(crate) fn skip<T>(reason: &str) -> Option<T> {
    let line = format!(
        "SKIPPED: {}: {reason}\n",
        thread::current().name().unwrap_or("?")
    );
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    None
}

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A folder of reference matrices beside the repository, and the rows of its index.
pub(crate) fn collection(name: &str) -> Option<(PathBuf, Vec<Vec<String>>)> {
    let folder = root().join("../shared").join(name);
    let Ok(index) = fs::read_to_string(folder.join("INDEX.tsv")) else {
        return skip(&format!("no ../shared/{name}"));
    };
    let rows = index
        .lines()
        .skip(1)
        .map(|row| row.split('\t').map(str::to_owned).collect());
    Some((folder, rows.collect()))
}

/// Runs a command of `peers.py` and returns what it printed.
pub(crate) fn python(command: &str, paths: &[&Path]) -> Option<String> {
    script("peers.py", command, paths)
}

/// The same for any script of this folder.
pub(crate) fn script(name: &str, command: &str, paths: &[&Path]) -> Option<String> {
    let interpreter = env::var_os("TILEWISE_PYTHON").unwrap_or_else(|| "python3".into());
    let imports = ["-c", "import gguf, ml_dtypes, safetensors, scipy"];
    let probe = Command::new(&interpreter).args(imports).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        return skip("no NumPy, SciPy, safetensors or gguf; `cargo xtask python` installs them");
    }
    let script = root().join("tests/files").join(name);
    Some(succeed(
        Command::new(interpreter)
            .arg(script)
            .arg(command)
            .args(paths),
    ))
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

pub(crate) fn safetensors(index: &str, data: &[u8]) -> Vec<u8> {
    [&(index.len() as u64).to_le_bytes(), index.as_bytes(), data].concat()
}

/// A folder that is deleted at the end of the test.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub(crate) fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

/// Reads a file under `options`, collecting its warnings.
pub(crate) fn read_with<T: Element>(
    options: ReadOptions,
    path: &Path,
) -> Result<(Matrix<T>, Vec<Warning>), Error> {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&warnings);
    let options = options.on_warning(move |warning| sink.lock().unwrap().push(warning.clone()));
    let matrix = options.open(path)?.read()?;
    let warnings = warnings.lock().unwrap().clone();
    Ok((matrix, warnings))
}

/// Every element, row by row.
pub(crate) fn elements<T: Element>(matrix: Matrix<T>) -> Vec<T> {
    matrix.into_dense().unwrap().into_vec()
}

/// An error's message without the folder of its file.
pub(crate) fn message(error: &Error) -> String {
    let folder = error.path().parent().unwrap().join("");
    error.to_string().replace(folder.to_str().unwrap(), "")
}
