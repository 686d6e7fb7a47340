//! Files and products that cannot fit, given to a command that may map 2 GB.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::folder::Folder;

const BANNER: &str = "%%MatrixMarket matrix coordinate pattern general\n";

fn run(folder: &Folder, line: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#"ulimit -v 2000000 && exec "$@" --threads 2"#,
        "sh",
        env!("CARGO_BIN_EXE_tilewise"),
    ]);
    shell.args(line.split(' ')).current_dir(folder.path(""));
    shell.env("TILEWISE_CACHE_DIR", folder.path("cache"));
    shell.output().unwrap()
}

/// The command must fail with one line that has each of `parts`.
#[track_caller]
fn check(folder: &Folder, line: &str, parts: &[&str]) {
    let output = run(folder, line);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        (output.status.code(), message.lines().count()),
        (Some(1), 1),
        "{line}: {message}"
    );
    assert!(
        parts.iter().all(|part| message.contains(part)),
        "{line}: {message}"
    );
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape})}}");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn npz(folder: &Folder, name: &str, members: &[(&str, Vec<u8>)]) {
    let mut archive = ZipWriter::new(File::create(folder.path(name)).unwrap());
    for (name, bytes) in members {
        archive
            .start_file(format!("{name}.npy"), SimpleFileOptions::default())
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap();
}

#[test]
fn a_header_that_claims_a_trillion_entries_is_refused() {
    let folder = Folder::new();
    let index = 50_000_000u64;
    for (name, bytes) in [
        (
            "sparse.mtx",
            format!("{BANNER}1000000 1000000 1000000000000\n1 1\n").into(),
        ),
        ("rows.mtx", format!("{BANNER}4000000000 1 1\n1 1\n").into()),
        (
            "dense.mtx",
            "%%MatrixMarket matrix array real general\n1000000 1000000\n1\n".into(),
        ),
        ("dense.npy", npy("<f8", "1000000, 1000000", &[0; 8])),
        (
            "index.safetensors",
            [&index.to_le_bytes()[..], &vec![b'['; index as usize]].concat(),
        ),
    ] {
        fs::write(folder.path(name), bytes).unwrap();
        check(
            &folder,
            &format!("info {name}"),
            &[name, "the data needs", "the memory limit is"],
        );
    }
}

#[test]
fn a_gzip_bomb_is_refused() {
    let folder = Folder::new();
    // Members that follow one another unpack as one stream, here of 4 GiB.
    let bomb = |start: &str, filler: &str| {
        let rest = gzip(filler.repeat((4 << 20) / filler.len()).as_bytes()).repeat(1 << 10);
        fs::write(
            folder.path("bomb.mtx.gz"),
            [gzip(start.as_bytes()), rest].concat(),
        )
        .unwrap();
    };
    let comment = format!("%{}\n", "x".repeat(62));
    for (start, filler, cause) in [
        ("", &*comment, "comments or blanks"),
        ("9 9 50000000\n1 1\n", &comment, "comments or blanks"),
        ("9 9 1\n", "1 1\n", "more entries than the 1"),
        ("9 9 1\n", "1", "the line is longer than"),
        ("9 9 1073741824\n", "1 1\n", "the memory limit is"),
    ] {
        bomb(&format!("{BANNER}{start}"), filler);
        check(&folder, "info bomb.mtx.gz", &["bomb.mtx.gz", cause]);
    }
}

#[test]
fn a_zip_bomb_is_refused_before_it_is_unpacked() {
    let (folder, zeros) = (Folder::new(), vec![0; 1 << 20]);
    npz(
        &folder,
        "dense.npz",
        &[("a", npy("<f8", "1000000000,", &zeros))],
    );
    check(
        &folder,
        "info dense.npz",
        &["needs 7.5 GiB", "the memory limit is"],
    );
    npz(&folder, "tail.npz", &[("a", npy("<f8", "1,", &zeros))]);
    check(
        &folder,
        "info tail.npz",
        &["more data than its shape holds"],
    );

    let sparse = |shape, indptr| {
        let (format, data) = (npy("|S3", "", b"csr"), npy("<f8", "0,", &[]));
        npz(
            &folder,
            "sparse.npz",
            &[
                ("format", format),
                ("shape", shape),
                ("data", data),
                ("indptr", indptr),
            ],
        );
    };
    let long = || npy("|i1", "200000000,", &zeros);
    sparse(long(), long());
    check(&folder, "info sparse.npz", &["rank 200000000"]);
    sparse(npy("|i1", "2,", &[2, 2]), long());
    check(
        &folder,
        "info sparse.npz",
        &["`indptr` has 200000000 values where 3 are needed"],
    );
}

#[test]
fn a_product_too_large_to_hold_is_refused() {
    let folder = Folder::new();
    // A full first row and column, whose square is full.
    for (name, order) in [("large.mtx", 100_000), ("small.mtx", 20_000)] {
        let column: String = (1..=order).map(|row| format!("{row} 1\n")).collect();
        let banner = BANNER.replace("general", "symmetric");
        fs::write(
            folder.path(name),
            format!("{banner}{order} {order} {order}\n{column}"),
        )
        .unwrap();
    }
    fs::write(
        folder.path("column.npy"),
        npy("<f8", "100000, 1", &vec![0; 800_000]),
    )
    .unwrap();
    for (line, cause) in [
        (
            "matmul column.npy column.npy --transpose-b -o c.npy",
            "needs 80000000000 bytes, over the limit of",
        ),
        (
            "matmul small.mtx small.mtx -o c.mtx",
            "needs 4800000000 bytes, over the limit of",
        ),
        (
            "matmul large.mtx large.mtx -o c.mtx",
            "10000000000 does not fit a 32-bit index",
        ),
        (
            "convert large.mtx c.npy",
            "needs 74.5 GiB, but the memory limit is",
        ),
    ] {
        check(&folder, line, &[cause]);
    }
    assert!(!folder.path("c.npy").exists() && !folder.path("c.mtx").exists());
}

#[test]
fn a_billion_empty_columns_cost_nothing_or_are_refused() {
    let folder = Folder::new();
    let text = format!("{BANNER}4 1000000000 2\n1 999999999\n3 999999999\n");
    fs::write(folder.path("wide.mtx"), text).unwrap();
    let output = run(&folder, "matmul wide.mtx wide.mtx --transpose-b -o c.mtx");
    assert!(output.status.success(), "{output:?}");
    assert_eq!(folder.read("c.mtx").stored(), 4);
    check(
        &folder,
        "convert wide.mtx c.npz --format csc",
        &["needs 3.7 GiB"],
    );
}
