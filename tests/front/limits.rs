//! Files and products that cannot fit, given to a command that may map 2 GB.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::folder::Folder;
use crate::support::skip;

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
fn a_hypersparse_matrix_takes_memory_by_its_entries() {
    let folder = Folder::new();
    // A cycle through a thousand of the billion vertices.
    let vertex = |step: usize| step % 1000 * 1_000_000 + 7;
    let lines = |from: usize, to: usize| {
        let mut pairs: Vec<_> = (0..1000)
            .map(|step| (vertex(step + from), vertex(step + to)))
            .collect();
        pairs.sort();
        let lines = pairs
            .iter()
            .map(|(row, column)| format!("{row} {column} 1.0\n"));
        "%%MatrixMarket matrix coordinate real general\n1000000000 1000000000 1000\n".to_owned()
            + &lines.collect::<String>()
    };
    fs::write(folder.path("h.mtx"), lines(0, 1)).unwrap();
    let succeed = |line: &str| {
        let output = run(&folder, &format!("{line} --memory-limit 10M"));
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    succeed("convert h.mtx h.npz --dtype f32");
    for (line, from, to) in [
        ("convert h.npz c.mtx", 0, 1),
        ("matmul h.mtx h.npz -o c.mtx --verify", 0, 2),
        ("matmul h.mtx h.mtx -o c.mtx --transpose-a", 0, 0),
        ("matmul h.mtx h.mtx -o c.mtx --transpose-b", 0, 0),
        (
            "matmul h.mtx h.mtx -o c.mtx --transpose-a --transpose-b",
            2,
            0,
        ),
    ] {
        succeed(line);
        assert!(
            fs::read_to_string(folder.path("c.mtx")).unwrap() == lines(from, to),
            "{line}"
        );
    }
    let info = succeed("info h.mtx --spy h.png");
    assert!(info.contains("999999000 empty"), "{info}");
    check(
        &folder,
        "convert h.mtx c.npz --format csr",
        &["needs 3.7 GiB"],
    );
}

#[test]
fn a_long_row_with_one_entry_takes_memory_by_that_entry() {
    let folder = Folder::new();
    fs::write(
        folder.path("row.mtx"),
        format!("{BANNER}1 2000000000 1\n1 77\n"),
    )
    .unwrap();
    fs::write(folder.path("one.mtx"), format!("{BANNER}1 1 1\n1 1\n")).unwrap();
    for (operands, entry) in [
        ("one.mtx row.mtx", "1 77 1.0"),
        ("row.mtx row.mtx --transpose-a", "77 77 1.0"),
    ] {
        let output = run(
            &folder,
            &format!("matmul {operands} -o c.mtx --verify --memory-limit 100M"),
        );
        assert!(output.status.success(), "{output:?}");
        let text = fs::read_to_string(folder.path("c.mtx")).unwrap();
        assert_eq!(text.lines().skip(2).collect::<Vec<_>>(), [entry]);
    }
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

/// The groups are plain folders, which the command is shown in a mount namespace of its own.
#[test]
fn the_limit_is_that_of_the_nested_control_group() {
    let folder = Folder::new();
    let groups = folder.path("groups");
    fs::create_dir_all(groups.join("job/step")).unwrap();
    for (group, limit) in [("", "max"), ("job", "104857600"), ("job/step", "max")] {
        for (file, text) in [("max", limit), ("current", "0"), ("stat", "anon 0")] {
            fs::write(
                groups.join(group).join(format!("memory.{file}")),
                format!("{text}\n"),
            )
            .unwrap();
        }
    }
    let mount = format!("1 0 0:1 / {} rw - cgroup2 cgroup2 rw\n", groups.display());
    fs::write(folder.path("mountinfo"), mount).unwrap();
    fs::write(folder.path("cgroup"), "0::/job/step\n").unwrap();
    fs::write(folder.path("large.npy"), npy("<f8", "20000000,", &[])).unwrap();
    let inside = |line: &str| {
        let script = "mount --bind cgroup /proc/$$/cgroup && mount --bind mountinfo /proc/$$/mountinfo && exec";
        let mut shell = Command::new("unshare");
        shell.args([
            "-rm",
            "sh",
            "-c",
            &format!("{script} \"$0\" {line}"),
            env!("CARGO_BIN_EXE_tilewise"),
        ]);
        shell.current_dir(folder.path("")).output()
    };
    if !inside("--version").is_ok_and(|output| output.status.success()) {
        return skip("no mount namespaces");
    }
    let refusal = String::from_utf8(inside("info large.npy").unwrap().stderr).unwrap();
    assert!(
        refusal.ends_with("the memory limit is 100.0 MiB\n"),
        "{refusal}"
    );
}
