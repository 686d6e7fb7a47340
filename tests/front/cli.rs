//! The `tilewise` command, run in a folder of small files.

use std::fs;

use insta::assert_snapshot;
use serde_json::{Value, json};
use tilewise::io::{self, Reader};
use tilewise::{DType, Format};

use crate::folder::Folder;
use crate::support::*;

#[test]
fn matmul_writes_the_product_in_the_wider_or_the_named_type() {
    let folder = Folder::new();
    let (a, b) = (folder.read("a.mtx.gz"), folder.read("b.npy"));
    for (option, dtype) in [
        ("", DType::F64),
        ("--dtype f16", DType::F32),
        ("--dtype i8", DType::I32),
        ("--dtype c32", DType::C32),
    ] {
        assert_eq!(
            folder.run(&format!("matmul a.mtx.gz b.npy -o c.npy {option}"), 0),
            Default::default()
        );
        folder.assert_product("c.npy", &a, &b, dtype);
    }
    folder.run(
        "matmul a.mtx.gz a.mtx.gz --transpose-b -o c.mtx --verify --threads 1",
        0,
    );
    folder.assert_product("c.mtx", &a, &cpu().transpose(&a).unwrap(), DType::F64);
    assert!(folder.read("c.mtx").is_sparse());
}

#[test]
fn top_keeps_the_largest_entries_of_each_row() {
    let folder = Folder::new();
    let banner = "%%MatrixMarket matrix coordinate real general";
    let entries = "2 2 3\n1 1 1\n1 2 2\n2 2 -3\n";
    fs::write(folder.path("small.mtx"), format!("{banner}\n{entries}")).unwrap();
    let line = "matmul small.mtx small.mtx --transpose-b -o c.npz --top 1";
    folder.run(line, 0);
    let c = io::read::<f64>(folder.path("c.npz")).unwrap();
    let c = c.into_sparse().unwrap();
    assert_eq!((c.indices(), c.values()), (&[0, 1][..], &[5.0, 9.0][..]));

    folder.run(&format!("{line} --verify"), 2);
    let (_, stderr) = folder.run("matmul a.mtx.gz b.npy -o c.npz --top 1", 1);
    assert!(stderr.contains("expected two sparse factors"), "{stderr}");
}

#[test]
fn either_operand_of_any_layout_can_be_transposed() {
    let folder = Folder::new();
    folder.run("convert a.mtx.gz a.npy", 0);
    let a = folder.read("a.npy");
    let transpose = cpu().transpose(&a).unwrap();
    for device in every_device().map(|context| context.device().device) {
        for files in [
            "a.npy a.npy",
            "a.npy a.mtx.gz",
            "a.mtx.gz a.npy",
            "a.mtx.gz a.mtx.gz",
        ] {
            let line = format!("matmul {files} -o c.npy --dtype f32 --verify --device {device}");
            folder.run(&format!("{line} --transpose-a"), 0);
            folder.assert_product("c.npy", &transpose, &a, DType::F32);
            folder.run(&format!("{line} --transpose-b"), 0);
            folder.assert_product("c.npy", &a, &transpose, DType::F32);
        }
    }
}

#[cfg(feature = "vulkan")]
#[test]
fn matmul_on_vulkan_runs_there_or_warns_of_the_fallback() {
    let Some(_) = vulkan() else { return };
    let folder = Folder::new();
    let (a, b) = (folder.read("a.mtx.gz"), folder.read("b.npy"));
    let (stdout, stderr) = folder.run(
        "matmul a.mtx.gz b.npy -o c.npy --device vulkan --dtype f32 --explain",
        0,
    );
    assert!(
        stdout.starts_with("device: vulkan:") && stdout.contains("\nkernel: "),
        "{stdout}"
    );
    assert!(!(stdout + &stderr).contains("fallback"));
    folder.assert_product("c.npy", &a, &b, DType::F32);

    folder.run(
        "matmul a.mtx.gz b.npy -o c.npy --device vulkan --dtype c64 --no-fallback",
        0,
    );
    folder.assert_product("c.npy", &a, &b, DType::C64);

    let integers = "matmul a.mtx.gz b.npy -o c.npy --device vulkan --dtype i64 --explain";
    let (stdout, stderr) = folder.run(integers, 0);
    assert!(stdout.contains("\nfallback: cpu") && stderr.contains("warning: fallback"));
    folder.assert_product("c.npy", &a, &b, DType::I64);
    folder.run(&format!("{integers} --no-fallback"), 1);

    let report = folder.json("bench a.mtx.gz x.npy --device vulkan --dtype f32 --verify --json");
    assert!(report["device"].as_str().unwrap().starts_with("vulkan:"));
    folder.run("matmul a.mtx.gz b.npy -o c.npy --device vulkan:99", 1);
}

#[test]
fn without_a_driver_auto_uses_the_cpu_and_vulkan_is_an_error() {
    let folder = Folder::new();
    let run = |device| {
        let mut command = folder.command("matmul a.mtx.gz b.npy -o c.npy --device");
        let nothing = folder.path("no-driver.json");
        command
            .arg(device)
            .env("VK_DRIVER_FILES", &nothing)
            .env("VK_ICD_FILENAMES", &nothing)
            .output()
            .unwrap()
    };
    let refusal = run("vulkan");
    assert!(
        String::from_utf8_lossy(&refusal.stderr).contains("error: cannot use the device vulkan")
    );
    assert_eq!(
        (refusal.status.code(), run("auto").status.code()),
        (Some(1), Some(0))
    );
}

#[test]
fn an_error_is_one_line_and_leaves_the_output_alone() {
    let folder = Folder::new();
    fs::write(folder.path("c.npy"), "precious").unwrap();
    let errors = [
        "matmul a.mtx.gz a.mtx.gz -o c.npy",
        "matmul a.mtx.gz b.npy --transpose-a -o c.npy",
        "matmul b.npy a.mtx.gz -o c.npy",
        "matmul b.npy x.npy --transpose-b -o c.npy",
        "matmul a.mtx.gz bad.mtx -o c.npy",
        "matmul a.mtx.gz b.pt -o c.npy",
        "convert a.mtx.gz c.mtx --symmetric",
        "matmul a.mtx.gz b.npy -o c.csv",
        "matmul a.mtx.gz b.npy -o c.npy --kernel quick",
        "convert a.mtx.gz c.npy --memory-limit 4K",
        "info x.npy --spy x.png",
    ]
    .map(|line| {
        let (stdout, stderr) = folder.run(line, 1);
        assert_eq!((&*stdout, stderr.lines().count()), ("", 1), "{stderr}");
        format!("$ tilewise {line}\n{stderr}")
    });
    assert_snapshot!("errors", errors.concat());
    assert!(
        folder
            .run("matmul missing.npy b.npy -o c.npy", 1)
            .1
            .contains("missing.npy")
    );
    assert_eq!(fs::read(folder.path("c.npy")).unwrap(), b"precious");
}

#[test]
fn wrong_usage_has_status_2() {
    let folder = Folder::new();
    let errors = [
        "matmul a.mtx.gz b.npy",
        "bench a.mtx.gz",
        "bench --device cuda",
        "bench --dtype f128",
        "bench --threads 0",
        "bench --memory-limit lots",
        "info a.mtx.gz --spy a.jpg",
    ];
    let errors = errors.map(|line| {
        format!(
            "$ tilewise {line}\n{}\n",
            folder.run(line, 2).1.split("\n\n").next().unwrap()
        )
    });
    assert_snapshot!("usage", errors.concat());
}

#[test]
fn help_has_examples() {
    let folder = Folder::new();
    let help = [
        "", "matmul", "solve", "factor", "bench", "convert", "info", "devices",
    ]
    .map(|command| folder.run(&format!("{command} --help"), 0).0);
    assert!(help.iter().all(|text| text.contains("Examples:")));
    assert_snapshot!("help", help.join("\n"));
}

#[cfg(feature = "vulkan")]
#[test]
fn ops_lists_schemas_and_keys() {
    assert_snapshot!("ops", Folder::new().run("ops", 0).0);
}

#[test]
fn explain_and_trace_name_the_kernel() {
    let folder = Folder::new();
    let (stdout, _) = folder.run("matmul a.mtx.gz x.npy -o y.npy --device cpu --kernel ell --explain --verify --trace t.json", 0);
    for part in [
        "CPU > ell",
        "\ndevice: cpu",
        "\nkernel: ell",
        "\nmode: verified",
    ] {
        assert!(stdout.contains(part), "{stdout}");
    }
    let trace: Value = serde_json::from_slice(&fs::read(folder.path("t.json")).unwrap()).unwrap();
    assert_eq!(
        trace["traceEvents"][0]["args"]["operands"],
        json!(["sparse f64 30×20", "dense f64 20"])
    );
}

#[test]
fn bench_prints_one_object() {
    let folder = Folder::new();
    for files in [
        "a.mtx.gz x.npy",
        "x.npy a.mtx.gz --transpose-b",
        "a.mtx.gz a.mtx.gz --transpose-a",
    ] {
        let report = folder.json(&format!("bench {files} --json --explain"));
        assert!(report["seconds"].as_f64().unwrap() > 0.0 && report["plan_seconds"].is_f64());
        assert_eq!(report["device"], "cpu");
        let line = format!("kernel: {}", report["kernel"].as_str().unwrap());
        assert_eq!(
            report["choices"].to_string().matches(&line).count(),
            1,
            "{report}"
        );
    }
}

#[test]
fn the_tour_verifies_four_products_on_each_device() {
    let folder = Folder::new();
    let devices = folder.json("devices --json");
    assert_eq!(devices[0]["device"], "cpu");
    let tour = folder.json("bench --json");
    let results = tour["results"].as_array().unwrap();
    assert_eq!(results.len(), 4 * devices.as_array().unwrap().len());
    assert!(
        results
            .iter()
            .all(|result| result["choices"].to_string().contains("mode: verified"))
    );
}

#[test]
fn convert_changes_the_format_and_the_type() {
    let folder = Folder::new();
    folder.run("convert a.mtx.gz a.npz --format csc --dtype f32", 0);
    let reader = Reader::open(folder.path("a.npz")).unwrap();
    assert_eq!(
        (reader.summary().format, reader.dtype()),
        (Some(Format::Csc), DType::F32)
    );
    folder.run("convert a.npz dense.mtx --format dense", 0);
    assert!(!folder.read("dense.mtx").is_sparse());
    assert_eq!(
        elements(&folder.read("dense.mtx")),
        elements(&folder.read("a.mtx.gz"))
    );
}

#[test]
fn convert_writes_statics_for_firmware() {
    let folder = Folder::new();
    let text = "%%MatrixMarket matrix array real general\n2 2\n0\n-7\n5\n0\n";
    fs::write(folder.path("w.mtx"), text).unwrap();
    folder.run("convert w.mtx pruned.rs --format csr --dtype i8", 0);
    folder.run("convert w.mtx layer.rs:fc1.weight --dtype f32", 0);
    let sources =
        ["pruned.rs", "layer.rs"].map(|name| fs::read_to_string(folder.path(name)).unwrap());
    assert_snapshot!("statics", sources.join("\n"));
}

#[test]
fn info_describes_a_matrix() {
    let folder = Folder::new();
    assert_snapshot!(
        "info",
        ["a.mtx.gz", "b.npy", "x.npy"]
            .map(|file| folder.run(&format!("info {file}"), 0).0)
            .join("\n")
    );
    let info = folder.json("info a.mtx.gz --json");
    assert_eq!(
        (&info["shape"], &info["entries"]),
        (&json!([30, 20]), &json!(folder.read("a.mtx.gz").stored()))
    );
}

#[test]
fn one_entry_among_a_million_rows_shows_in_the_picture() {
    let folder = Folder::new();
    let diagonal: String = (1..=900).map(|i| format!("{i} {i}\n")).collect();
    let header =
        "%%MatrixMarket matrix coordinate pattern general\n1000000 500000 901\n1000000 1\n";
    fs::write(folder.path("big.mtx"), header.to_owned() + &diagonal).unwrap();
    folder.run("info big.mtx --spy big.png", 0);

    let file = std::io::Cursor::new(fs::read(folder.path("big.png")).unwrap());
    let mut pixels = vec![0; 1024 * 512];
    let frame = png::Decoder::new(file)
        .read_info()
        .unwrap()
        .next_frame(&mut pixels)
        .unwrap();
    assert_eq!((frame.width, frame.height), (512, 1024));
    let inked: Vec<_> = pixels
        .into_iter()
        .enumerate()
        .filter(|&(_, shade)| shade != 255)
        .collect();
    assert!(
        matches!(inked[..], [(0, 0), (523_776, 100..=180)]),
        "{inked:?}"
    );
}

#[cfg(unix)]
#[test]
fn text_is_read_from_a_pipe() {
    let folder = Folder::new();
    fs::write(folder.path("x.txt"), "1\n10\n").unwrap();
    for (name, text, product) in [
        (
            "/dev/stdin",
            "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 3\n",
            "30.0\n0.0\n",
        ),
        (
            "/dev/stdin:edges",
            "# Directed graph\n# From To\n0\t1\n1\t0\n",
            "10.0\n1.0\n",
        ),
    ] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::io::Write::write_all(&mut writer, text.as_bytes()).unwrap();
        drop(writer);
        let mut command = folder.command(&format!("matmul {name} x.txt -o y.txt:table"));
        assert!(command.stdin(reader).status().unwrap().success());
        assert_eq!(fs::read_to_string(folder.path("y.txt")).unwrap(), product);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = folder
        .command("matmul a.mtx.gz b.npy -o c.npy --explain")
        .stdout(writer)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty() && folder.path("c.npy").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_and_no_panic() {
    let (folder, full) = (Folder::new(), || fs::File::create("/dev/full").unwrap());
    let output = folder.command("ops").stdout(full()).output().unwrap();
    assert_snapshot!(String::from_utf8_lossy(&output.stderr), @"error: cannot write to standard output: No space left on device (os error 28)");
    assert_eq!(
        folder
            .command("ops")
            .stdout(full())
            .stderr(full())
            .status()
            .unwrap()
            .code(),
        Some(1)
    );
}

#[test]
fn tuning_is_used_listed_and_cleared() {
    let folder = Folder::new();
    let matmul = "matmul a.mtx.gz b.npy -o c.npy --device cpu --explain";
    assert!(!folder.run(matmul, 0).0.contains("tuning"));
    let (table, _) = folder.run("tune a.mtx.gz b.npy --device cpu", 0);
    assert!(
        table.contains("spmm f64 plan") && table.contains("spmm f64 once"),
        "{table}"
    );
    assert!(folder.run(matmul, 0).0.contains("tuning: tuned"));
    assert!(
        folder
            .run("bench a.mtx.gz b.npy --device cpu --explain", 0)
            .0
            .contains("tuning: tuned")
    );
    assert_eq!(
        folder.json("tune --list --json")["choices"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    let cache = folder.path("cache/tuning.json");
    let text = fs::read_to_string(&cache).unwrap();
    for (contents, warning) in [
        (
            &*text.replace(r#""driver": ""#, r#""driver": "old "#),
            "another device",
        ),
        (&text[..99], "damaged"),
    ] {
        fs::write(&cache, contents).unwrap();
        assert!(folder.run(matmul, 0).1.contains(warning));
    }
    folder.run("tune --clear", 0);
    assert_eq!(
        folder.run("tune --list", 0),
        ("nothing is tuned\n".into(), String::new())
    );
}

#[cfg(unix)]
#[test]
fn an_interrupted_tuning_keeps_what_it_learnt() {
    use std::process::{Command, Stdio};

    let folder = Folder::new();
    let mut command = folder.command("tune --device cpu --budget 1000 --json");
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // The first of the searches has ended, and the long ones are still to come.
    let is_saved = || {
        std::thread::sleep(std::time::Duration::from_millis(20));
        folder.path("cache/tuning.json").exists()
    };
    assert!((0..10_000).any(|_| is_saved()));
    let interrupt = format!("kill -INT {}", child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &interrupt])
            .status()
            .unwrap()
            .success()
    );

    let output = child.wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let searches = report["results"].as_array().unwrap().len();
    assert!(output.status.success() && (1..8).contains(&searches));
    assert_eq!(
        folder.json("tune --list --json")["choices"]
            .as_array()
            .unwrap()
            .len(),
        searches
    );
}
