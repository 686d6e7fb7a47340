//! What writing does to the files that are already there, and the Rust source that it makes.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use tilewise::Operand;
use tilewise::io::{self, ErrorKind, Matrix, Writer};
use tilewise_core::{Tensor, c64};
use tilewise_sparse::{Coo, Csr, Format};

use crate::support::{Scratch, elements, message, succeed};

fn counting(shape: &[usize]) -> Tensor<f32> {
    let values = (0..shape.iter().product())
        .map(|n: usize| n as f32)
        .collect();
    Tensor::from_vec(values, shape).unwrap()
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let scratch = Scratch::new();
    let old = |name| Writer::new(scratch.file(name, "old")).unwrap();
    let wide = Csr::<f32>::new((1, 1 << 20), vec![0, 0], vec![], vec![]).unwrap();
    let failures = [
        old("a.mtx").write(&counting(&[2, 2, 2])),
        old("b.npy").sparse(Format::Csr).write(&counting(&[2, 2])),
        old("c.npy").with_memory_limit(1000).write(&wide),
        old("d.npz").sparse(Format::Ell).write(&counting(&[2, 2])),
        old("e.safetensors").write(&Tensor::<c64>::zeros([1]).unwrap()),
        io::write(
            scratch.file("f.npz", "old").with_extension("npz:x"),
            &counting(&[1]),
        ),
        io::write(scratch.path("missing/g.npy"), &counting(&[1])),
    ];
    assert_eq!(
        scratch.names(),
        ["a.mtx", "b.npy", "c.npy", "d.npz", "e.safetensors", "f.npz"]
    );
    assert!(
        scratch
            .names()
            .iter()
            .all(|name| fs::read(scratch.path(name)).unwrap() == b"old")
    );
    insta::assert_snapshot!(
        failures
            .map(|failure| message(&failure.unwrap_err()))
            .join("\n")
    );
}

#[test]
fn a_named_array_joins_or_replaces_those_of_an_archive() {
    let scratch = Scratch::new();
    for file in ["m.npz", "m.safetensors"] {
        let path = |name| scratch.path(&format!("{file}:{name}"));
        io::write(path("a"), &counting(&[3]).cast::<i8>().unwrap()).unwrap();
        io::write(path("b"), &counting(&[2, 2])).unwrap();
        io::write(path("b"), &counting(&[5])).unwrap();
        let refusal = io::write(path(""), &counting(&[1])).unwrap_err();
        assert!(
            refusal.to_string().ends_with("after the colon is empty"),
            "{refusal}"
        );
        assert_eq!(io::read(path("a")).unwrap(), Matrix::Dense(counting(&[3])));
        assert_eq!(io::read(path("b")).unwrap(), Matrix::Dense(counting(&[5])));
    }
}

#[test]
fn only_a_colon_after_an_archive_starts_a_name() {
    let scratch = Scratch::new();
    for (location, file) in [
        ("m.safetensors:fc.w", "m.safetensors"),
        ("A.NPZ:kernel:0", "A.NPZ"),
        ("arrays.npz:table", "arrays.npz"),
        ("12:30.MTX.GZ", "12:30.MTX.GZ"),
        ("12:30.txt:table", "12:30.txt"),
    ] {
        let writer = Writer::new(scratch.path(location)).unwrap();
        assert_eq!(writer.file(), scratch.path(file));
    }
}

#[test]
fn writers_of_one_archive_take_turns() {
    let scratch = Scratch::new();
    for file in ["m.npz", "m.safetensors", "m.rs"] {
        std::thread::scope(|scope| {
            for name in 0..8 {
                let path = scratch.path(&format!("{file}:w{name}"));
                scope.spawn(move || io::write(path, &counting(&[999])).unwrap());
            }
        });
        let refusal = Writer::new(scratch.path(file)).unwrap_err();
        assert!(
            message(&refusal)
                .to_lowercase()
                .contains("holds w0, w1, w2, w3, w4, w5, w6, w7;"),
            "{refusal}"
        );
    }
    assert_eq!(scratch.names(), ["m.npz", "m.rs", "m.safetensors"]);
}

#[test]
fn a_stopped_write_leaves_the_old_file() {
    let scratch = Scratch::new();
    let writer = Writer::new(scratch.file("a.npz", "old")).unwrap();
    let refusal = writer
        .with_stop(Arc::new(true.into()))
        .write(&counting(&[9]))
        .unwrap_err();
    assert_eq!(message(&refusal), "a.npz: the write was stopped");
    assert_eq!(scratch.names(), ["a.npz"]);
    assert_eq!(fs::read(scratch.path("a.npz")).unwrap(), b"old");
}

#[test]
fn every_copy_is_under_the_limit() {
    let scratch = Scratch::new();
    let dense = counting(&[40, 40]);
    let sparse: Csr<f32> = Csr::from_dense(dense.matrix().unwrap()).unwrap();
    let tall = Coo::<f32>::from_triplets((1 << 30, 4), [(7, 1, 1.0)]).unwrap();
    let corners = Coo::<f32>::from_triplets((4, 900), [(0, 899, 1.0), (3, 0, 1.0)]).unwrap();
    let limited = |name| {
        Writer::new(scratch.path(name))
            .unwrap()
            .with_memory_limit(5000)
    };
    for outcome in [
        limited("a.npy").write(&dense.view().transposed()),
        limited("a.npz").sparse(Format::Csr).write(&dense),
        limited("a.npz").sparse(Format::Coo).write(&sparse),
        limited("a.npz").sparse(Format::Csr).write(&tall),
        limited("a.npz").sparse(Format::Dia).write(&corners),
        limited("a.rs").write(&tall),
    ] {
        assert!(matches!(
            outcome.unwrap_err().kind(),
            ErrorKind::TooLarge { .. }
        ));
    }
}

#[test]
fn i64_is_exact_in_every_format() {
    let scratch = Scratch::new();
    let dense = Tensor::from_vec(vec![i64::MIN, 0, (1 << 53) + 1, i64::MAX], [2, 2]).unwrap();
    let sparse: Csr<i64> = Csr::from_dense(dense.matrix().unwrap()).unwrap();
    for matrix in [Matrix::Dense(dense.clone()), Matrix::Sparse(sparse)] {
        for path in [
            "a.mtx",
            "a.npy",
            "a.npz",
            "a.safetensors",
            "a.csv:table",
            "a.txt:edges",
        ]
        .map(|name| scratch.path(name))
        {
            io::write(&path, &matrix).unwrap();
            assert_eq!(elements::<i64>(io::read(&path).unwrap()), dense.as_slice());
        }
    }
}

#[test]
fn strided_views_and_empty_matrices_are_written() {
    let (scratch, matrix) = (Scratch::new(), counting(&[2, 3]));
    for path in ["a.mtx", "a.npy", "a.npz", "a.safetensors"].map(|name| scratch.path(name)) {
        io::write(&path, &matrix.view().transposed()).unwrap();
        assert_eq!(
            elements::<f32>(io::read(&path).unwrap()),
            [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]
        );
        for empty in [counting(&[0, 3]), counting(&[3, 0])] {
            io::write(&path, &empty).unwrap();
            assert_eq!(io::read(&path).unwrap(), Matrix::Dense(empty));
        }
    }
}

#[test]
fn a_conjugated_view_is_refused_by_its_cause() {
    let (scratch, matrix) = (Scratch::new(), Tensor::<c64>::zeros([2]).unwrap());
    let view = (&matrix as &dyn Operand).view().conjugated();
    let refusal = io::write(scratch.path("a.npy"), &view).unwrap_err();
    assert!(message(&refusal).contains("a conjugate"), "{refusal}");
}

#[cfg(unix)]
#[test]
fn links_and_permissions_survive() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let scratch = Scratch::new();
    let (file, link) = (scratch.file("file.npy", "old"), scratch.path("link.npy"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("file.npy", &link).unwrap();
    io::write(&link, &counting(&[2])).unwrap();
    assert!(link.is_symlink());
    assert_eq!(elements::<f32>(io::read(&file).unwrap()), [0.0, 1.0]);
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn rust_statics_compile_to_the_same_values() {
    let scratch = Scratch::new();
    let dense = Tensor::from_vec(vec![0.1, -1e30, f32::INFINITY, f32::NAN], [2, 2]).unwrap();
    let sparse = Csr::<i8>::new((2, 3), vec![0, 2, 3], vec![0, 2, 1], vec![-128, 7, 9]).unwrap();
    io::write(scratch.path("1st-layer.rs"), &dense).unwrap();
    for (name, matrix) in [
        ("pruned", &dense as &dyn Operand),
        ("kept", &dense),
        ("pruned", &sparse),
    ] {
        io::write(scratch.path(&format!("second.rs:{name}")), matrix).unwrap();
    }
    let program = r#"
        include!("1st-layer.rs");
        include!("second.rs");
        fn main() {
            assert_eq!(KEPT_VALUES.len(), KEPT_SHAPE.iter().product());
            let indices: &[u16] = &PRUNED_INDICES;
            print!("{MATRIX_1ST_LAYER_SHAPE:?} {MATRIX_1ST_LAYER_VALUES:?} ");
            print!("{PRUNED_SHAPE:?} {PRUNED_OFFSETS:?} {indices:?} {PRUNED_VALUES:?}");
        }"#;
    let (source, binary) = (scratch.file("main.rs", program), scratch.path("main.exe"));
    succeed(
        Command::new("rustc")
            .args(["--edition=2024", "-Dwarnings", "-o"])
            .args([&binary, &source]),
    );
    assert_eq!(
        succeed(&mut Command::new(binary)),
        "[2, 2] [0.1, -1e30, inf, NaN] (2, 3) [0, 2, 3] [0, 2, 1] [-128, 7, 9]"
    );
}

#[test]
fn what_is_read_is_an_operand_and_any_result_can_be_written() {
    let (scratch, context) = (
        Scratch::new(),
        tilewise::Context::on(tilewise::Device::Cpu).unwrap(),
    );
    let text = "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 3\n2 1 5\n";
    let a = io::read::<f32>(scratch.file("a.mtx", text)).unwrap();
    io::write(scratch.path("c.npz"), &context.matmul(&a, &a).unwrap()).unwrap();
    assert_eq!(
        elements::<f32>(io::read(scratch.path("c.npz")).unwrap()),
        [15.0, 0.0, 0.0, 15.0]
    );
}
