//! A folder of small files, in which the `tilewise` command runs.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use tilewise::io::{self, Reader};
use tilewise::{Array, DType, c64};

use crate::support::*;

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        io::write(folder.path("a.mtx.gz"), &sparse::<f64>([30, 20], 1)).unwrap();
        io::write(folder.path("b.npy"), &dense::<f32>([20, 5], 2)).unwrap();
        io::write(folder.path("x.npy"), &dense::<f32>([20], 3)).unwrap();
        let bad = "%%MatrixMarket matrix coordinate real general\n20 20 2\n1 1 1\n0 2 1\n";
        fs::write(folder.path("bad.mtx"), bad).unwrap();
        folder
    }

    pub(crate) fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilewise"));
        command
            .current_dir(&self.0)
            .env("TILEWISE_CACHE_DIR", self.path("cache"))
            .args(line.split_whitespace());
        command
    }

    /// Standard output and standard error of a run that must end with `status`.
    #[track_caller]
    pub(crate) fn run(&self, line: &str, status: i32) -> (String, String) {
        let Output {
            status: found,
            stdout,
            stderr,
        } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            found.code(),
            Some(status),
            "tilewise {line}\n{stdout}{stderr}"
        );
        (stdout, stderr)
    }

    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line, 0).0).unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> Array {
        io::read::<c64>(self.path(name)).unwrap().into()
    }

    #[track_caller]
    pub(crate) fn assert_product(&self, c: &str, a: &Array, b: &Array, dtype: DType) {
        assert_eq!(elements(&self.read(c)), reference(a, b));
        assert_eq!(Reader::open(self.path(c)).unwrap().dtype(), dtype);
    }
}
