//! The command loses no stored array, name or digit.

use std::fs;

use serde_json::json;
use tilewise::io::{self, Reader};
use tilewise::{DType, Format, Tensor};

use crate::folder::Folder;
use crate::support::dense;

#[test]
fn commands_that_add_to_one_archive_at_once_lose_nothing() {
    let folder = Folder::new();
    io::write(folder.path("m.npy"), &dense::<f64>([300, 300], 1)).unwrap();
    for file in ["r.npz", "r.safetensors"] {
        let start = |name| {
            folder
                .command(&format!("convert m.npy {file}:{name}"))
                .spawn()
                .unwrap()
        };
        for mut child in ["w", "x", "y", "z"].map(start) {
            assert!(child.wait().unwrap().success());
        }
        let listing = folder.json(&format!("info {file} --json"));
        assert_eq!(listing["arrays"].as_array().unwrap().len(), 4);
        assert_eq!(listing["arrays"][3]["shape"], json!([300, 300]));
    }
    assert!(
        folder
            .run("info r.npz", 0)
            .0
            .starts_with("w  300×300  float64, dense\nx ")
    );
}

#[test]
fn no_output_drops_arrays_or_lands_on_an_input() {
    let folder = Folder::new();
    for name in [
        "d.npz:A",
        "d.npz:B",
        "m.safetensors:v",
        "m.safetensors:w",
        "lone.npz:A",
        "p.png.npy",
    ] {
        io::write(folder.path(name), &dense::<f32>([4, 4], 1)).unwrap();
    }
    fs::hard_link(folder.path("p.png.npy"), folder.path("p.png")).unwrap();
    let contents = || {
        ["d.npz", "m.safetensors", "lone.npz", "b.npy", "p.png"]
            .map(|name| fs::read(folder.path(name)).unwrap())
    };
    let before = contents();
    for (line, cause) in [
        (
            "matmul d.npz:A d.npz:B -o d.npz",
            "holds A, B; write to FILE:NAME",
        ),
        (
            "convert m.safetensors:w m.safetensors",
            "holds v, w; write to FILE:NAME",
        ),
        (
            "convert m.safetensors:w lone.npz",
            "holds A; write to FILE:NAME",
        ),
        ("convert a.mtx.gz lone.npz", "holds A; write to FILE:NAME"),
        (
            "matmul a.mtx.gz b.npy -o c.npy --trace ./b.npy",
            "--trace would overwrite b.npy",
        ),
        (
            "matmul a.mtx.gz b.npy -o c.npy --trace ./c.npy",
            "--trace would overwrite c.npy",
        ),
        (
            "bench d.npz:A d.npz:B --trace d.npz",
            "--trace would overwrite d.npz",
        ),
        (
            "matmul a.mtx.gz b.npy -o c.npy --trace d.npz",
            "the file holds arrays",
        ),
        (
            "info p.png.npy --spy p.png",
            "--spy would overwrite p.png.npy",
        ),
    ] {
        let (_, error) = folder.run(line, 1);
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert!(contents() == before && !folder.path("c.npy").exists());
}

#[test]
fn convert_keeps_the_name_the_metadata_and_the_format() {
    let folder = Folder::new();
    let index =
        r#"{"__metadata__":{"by":"Ada"},"w":{"dtype":"I8","shape":[1],"data_offsets":[0,1]}}"#;
    let file = [&(index.len() as u64).to_le_bytes(), index.as_bytes(), &[7]].concat();
    fs::write(folder.path("m.safetensors"), file).unwrap();
    for line in [
        "m.safetensors c.safetensors --dtype f32",
        "x.npy c.safetensors",
    ] {
        folder.run(&format!("convert {line}"), 0);
        folder.read("c.safetensors:w");
        let bytes = fs::read(folder.path("c.safetensors")).unwrap();
        assert!(String::from_utf8_lossy(&bytes).contains(r#""__metadata__":{"by":"Ada"}"#));
    }
    for (file, format) in [
        ("a.mtx.gz", Format::Csc),
        ("x.npy", Format::Csr),
        ("x.npy", Format::Coo),
    ] {
        folder.run(&format!("convert {file} first.npz --format {format}"), 0);
        folder.run("convert first.npz second.npz", 0);
        let reader = Reader::open(folder.path("second.npz")).unwrap();
        assert_eq!(
            (reader.summary().format, reader.shape()),
            (Some(format), folder.read(file).shape())
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_interrupted_write_leaves_nothing() {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};

    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    let text = "%%MatrixMarket matrix coordinate real general\n5000 5000 0\n";
    fs::write(folder.path("zeros.mtx"), text).unwrap();
    let out = folder.path("out").canonicalize().unwrap();
    for signal in [Signal::INT, Signal::TERM] {
        let mut child = folder
            .command("convert zeros.mtx out/c.mtx --format dense")
            .spawn()
            .unwrap();
        let descriptors = format!("/proc/{}/fd", child.id());
        let is_writing = || {
            let open = fs::read_dir(&descriptors).into_iter().flatten().flatten();
            open.flat_map(|file| fs::read_link(file.path()))
                .any(|path| path.parent() == Some(&out))
        };
        while !is_writing() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_archive_that_cannot_be_written_gives_one_line() {
    let folder = Folder::new();
    io::write(folder.path("m.npy"), &dense::<f64>([300, 300], 1)).unwrap();
    for line in ["b.npy c.npz", "m.npy c.npz", "m.npy c.npz --format csr"] {
        // With the signal ignored, a write past the limit on a file's size fails as on a full disk.
        let script = format!("trap '' XFSZ; ulimit -f 0; exec \"$0\" convert {line}");
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_tilewise")]);
        let output = shell.current_dir(folder.path("")).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "error: c.npz: File too large (os error 27)\n"
        );
    }
}

#[test]
fn integer_files_give_the_exact_product_or_say_what_to_do() {
    let folder = Folder::new();
    let row = Tensor::from_vec(vec![1_000_000_007_i64, 1_000_000_006], [1, 2]).unwrap();
    let column = Tensor::from_vec(vec![1_000_000_007_i64, -1_000_000_008], [2, 1]).unwrap();
    io::write(folder.path("row.npy"), &row).unwrap();
    io::write(folder.path("column.npy"), &column).unwrap();
    io::write(folder.path("column.mtx"), &column).unwrap();
    for (name, value) in [
        ("small", "3"),
        ("large", "94906267"),
        ("long", "9007199254740993"),
        ("half", "2.5"),
    ] {
        let text =
            format!("%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 {value}\n");
        fs::write(folder.path(&format!("{name}.mtx")), text).unwrap();
    }
    for (operands, dtype, product) in [
        ("row.npy column.npy", DType::I64, 1),
        ("row.npy column.mtx", DType::I64, 1),
        ("small.mtx small.mtx", DType::F64, 9),
        ("large.mtx large.mtx", DType::I64, 9_007_199_515_875_289),
        (
            "long.mtx small.mtx --dtype i64",
            DType::I64,
            27_021_597_764_222_979,
        ),
        ("long.mtx small.mtx --dtype f64", DType::F64, 3 << 53),
        ("half.mtx large.mtx", DType::F64, 237_265_667),
    ] {
        folder.run(&format!("matmul {operands} -o c.npy"), 0);
        let reader = Reader::open(folder.path("c.npy")).unwrap();
        assert_eq!(reader.dtype(), dtype, "{operands}");
        let found = match dtype {
            DType::I64 => reader
                .read::<i64>()
                .unwrap()
                .into_dense()
                .unwrap()
                .as_slice()[0],
            _ => reader
                .read::<f64>()
                .unwrap()
                .into_dense()
                .unwrap()
                .as_slice()[0] as i64,
        };
        assert_eq!(found, product, "{operands}");
    }
    for line in [
        "matmul long.mtx small.mtx -o c.npy",
        "convert long.mtx c.npy",
    ] {
        assert!(folder.run(line, 1).1.contains("use --dtype i64"));
    }
}
