//! Sparse parts in `.npz` files as other tools save them, and checkpoints.

use std::fs::{self, File};
use std::io::Write;

use proptest::prelude::*;
use tilewise::io::{self, ReadOptions, Reader, Writer};
use tilewise_core::{DType, Tensor};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::support::{Scratch, elements, message, npy, read_with, safetensors};

type Member = (String, Vec<u8>);

fn member(name: &str, descr: &str, shape: &str, bytes: &[u8]) -> Member {
    (
        format!("{name}.npy"),
        npy(&format!("'{descr}'"), "False", shape, bytes),
    )
}

fn vector(name: &str, values: &[u8]) -> Member {
    member(name, "|u1", &format!("({},)", values.len()), values)
}

fn npz(scratch: &Scratch, members: &[Member]) {
    let mut archive = ZipWriter::new(File::create(scratch.path("a.npz")).unwrap());
    for (name, bytes) in members {
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap();
}

/// The elements at `location`, or the error's message.
fn read(scratch: &Scratch, location: &str) -> Result<Vec<f64>, String> {
    io::read(scratch.path(location))
        .map(elements)
        .map_err(|error| message(&error))
}

fn csr_parts(prefix: &str, shape: [u8; 2]) -> Vec<Member> {
    let indptr = &[0, 1, 1, 2][..=shape[0].into()];
    let parts = [
        ("data", &[2, 3][..]),
        ("indices", &[1, 0]),
        ("indptr", indptr),
        ("shape", &shape),
    ];
    parts
        .map(|(part, values)| vector(&format!("{prefix}{part}"), values))
        .into()
}

#[test]
fn a_fill_value_other_than_zero_is_refused_by_name() {
    let scratch = Scratch::new();
    for (fill, format) in [
        (0.0, false),
        (0.0, true),
        (1.0, false),
        (1.0, true),
        (f64::NAN, true),
    ] {
        let mut members = vec![
            vector("shape", &[2, 2]),
            member("coords", "|u1", "(2, 2)", &[0, 1, 1, 0]),
            vector("data", &[3, 4]),
            member("fill_value", "<f8", "()", &f64::to_le_bytes(fill)),
        ];
        members.extend(format.then(|| member("format", "|S3", "()", b"coo")));
        npz(&scratch, &members);
        match read(&scratch, "a.npz") {
            Ok(values) => assert_eq!((fill, values), (0.0, vec![0.0, 3.0, 4.0, 0.0])),
            Err(refusal) => assert!(
                fill != 0.0 && refusal.contains(&format!("`fill_value` is {fill}")),
                "{refusal}"
            ),
        }
    }
}

#[test]
fn coordinates_with_a_row_for_each_entry_are_refused() {
    let scratch = Scratch::new();
    let coords = member("coords", "|u1", "(3, 2)", &[0, 0, 0, 1, 1, 1]);
    npz(
        &scratch,
        &[coords, vector("shape", &[2, 2]), vector("data", &[3, 4, 5])],
    );
    assert_eq!(
        read(&scratch, "a.npz").unwrap_err(),
        "a.npz: `coords` is 3×2, but must be 2×3, with a row for each axis"
    );
}

#[test]
fn repeated_booleans_are_true_once() {
    let scratch = Scratch::new();
    let data = member("data", "|b1", "(300,)", &[0, 1, 1].repeat(100));
    let cols = |name| vector(name, &[1; 300]);
    for index in [
        vec![
            vector("shape", &[1, 2]),
            vector("row", &[0; 300]),
            cols("col"),
        ],
        vec![vector("shape", &[2]), cols("coords")],
        vec![
            vector("shape", &[1, 2]),
            member("indptr", "<u2", "(2,)", &[0, 0, 44, 1]),
            cols("indices"),
        ],
    ] {
        npz(
            &scratch,
            &[&index[..], std::slice::from_ref(&data)].concat(),
        );
        assert_eq!(
            elements::<i8>(io::read(scratch.path("a.npz")).unwrap()),
            [0, 1]
        );
    }
}

#[test]
fn parts_without_a_format_are_told_by_their_lengths_or_chosen() {
    let scratch = Scratch::new();
    npz(&scratch, &csr_parts("", [3, 2]));
    assert_eq!(
        read(&scratch, "a.npz").unwrap(),
        [0.0, 2.0, 0.0, 0.0, 3.0, 0.0]
    );
    assert_eq!(read(&scratch, "a.npz:data").unwrap(), [2.0, 3.0]);
    assert_eq!(
        read(&scratch, "a.npz:csc").unwrap_err(),
        "a.npz: the parts are csr, not csc"
    );

    let (by_rows, by_columns) = ([0.0, 2.0, 0.0, 0.0], [0.0, 0.0, 2.0, 0.0]);
    for (prefix, name) in [("", ""), ("adj_", ":adj")] {
        npz(&scratch, &csr_parts(prefix, [2, 2]));
        let refusal = read(&scratch, "a.npz").unwrap_err();
        assert!(
            refusal.contains("could be CSR or CSC")
                && refusal.ends_with(&format!("FILE{name}:csc")),
            "{refusal}"
        );
        assert_eq!(
            read(&scratch, &format!("a.npz{name}:csr")).unwrap(),
            by_rows
        );
        assert_eq!(
            read(&scratch, &format!("a.npz{name}:csc")).unwrap(),
            by_columns
        );
    }
    for (axis, expected) in [(0, by_rows), (1, by_columns)] {
        npz(
            &scratch,
            &[
                csr_parts("", [2, 2]),
                vec![vector("compressed_axes", &[axis])],
            ]
            .concat(),
        );
        assert_eq!(read(&scratch, "a.npz").unwrap(), expected);
    }
}

#[test]
fn an_image_with_a_format_is_no_sparse_matrix() {
    let scratch = Scratch::new();
    npz(
        &scratch,
        &[
            vector("data", &[1, 2, 3]),
            vector("shape", &[1, 1]),
            member("format", "|S3", "()", b"rgb"),
        ],
    );
    assert!(
        read(&scratch, "a.npz")
            .unwrap_err()
            .ends_with("from data, format, shape")
    );
    io::write(
        scratch.path("a.npz:more"),
        &Tensor::<f32>::zeros([1]).unwrap(),
    )
    .unwrap();
    assert_eq!(read(&scratch, "a.npz:data").unwrap(), [1.0, 2.0, 3.0]);
}

#[test]
fn a_write_keeps_sparse_parts_and_files_that_are_no_arrays() {
    let (scratch, zero) = (Scratch::new(), Tensor::<f32>::zeros([1]).unwrap());
    npz(
        &scratch,
        &[vector("x", &[1]), ("notes.txt".into(), b"dear".into())],
    );
    io::write(scratch.path("a.npz"), &zero).unwrap();
    assert_eq!(read(&scratch, "a.npz:x").unwrap(), [0.0]);
    let archive = ZipArchive::new(File::open(scratch.path("a.npz")).unwrap()).unwrap();
    assert!(archive.index_for_name("notes.txt").is_some());

    npz(&scratch, &csr_parts("adj_", [3, 2]));
    for name in ["a.npz:adj", "a.npz:adj_data"] {
        assert!(
            message(&io::write(scratch.path(name), &zero).unwrap_err()).ends_with("another name")
        );
    }
    io::write(scratch.path("a.npz:x"), &zero).unwrap();
    assert!(message(&Writer::new(scratch.path("a.npz")).unwrap_err()).contains("holds adj, x;"));
}

#[test]
fn a_directory_beyond_the_memory_limit_is_refused() {
    let scratch = Scratch::new();
    let members: Vec<_> = (0..30)
        .map(|nth| vector(&format!("{nth:60000}"), &[1]))
        .collect();
    npz(&scratch, &members);
    let refusal = ReadOptions::new()
        .with_memory_limit(1 << 20)
        .open(scratch.path("a.npz"))
        .unwrap_err();
    assert!(
        message(&refusal).ends_with("the memory limit of 1.0 MiB"),
        "{refusal}"
    );
}

#[test]
fn an_8_bit_float_reads_as_f16_and_its_scale_is_pointed_out() {
    let index = r#"{"w":{"dtype":"F8_E4M3","shape":[2,2],"data_offsets":[0,4]},
        "w_scale":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[4,6]}}"#;
    let scratch = Scratch::new();
    scratch.file(
        "m.safetensors",
        safetensors(index, &[0x38, 0x40, 0xB0, 0x44, 0x7F, 0xFF]),
    );
    let path = scratch.path("m.safetensors:w");
    assert_eq!(Reader::open(&path).unwrap().dtype(), DType::F16);
    let (matrix, warnings) = read_with::<f32>(ReadOptions::new(), &path).unwrap();
    assert_eq!(elements(matrix), [1.0, 2.0, -0.5, 3.0]);
    assert!(
        warnings[0]
            .to_string()
            .ends_with("without the scale \"w_scale\"")
    );
    assert!(
        read(&scratch, "m.safetensors:w_scale")
            .unwrap()
            .iter()
            .all(|value| value.is_nan())
    );
}

/// A folder `model` with a shard, and beside it a file that no index there may lead to.
fn checkpoint() -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("model")).unwrap();
    for (file, values) in [
        ("model/1.safetensors:w", [0.0, 2.0, 3.0, 0.0]),
        ("other.safetensors:w", [9.0; 4]),
    ] {
        io::write(
            scratch.path(file),
            &Tensor::<f32>::from_vec(values.into(), [2, 2]).unwrap(),
        )
        .unwrap();
    }
    scratch
}

fn read_through_index(scratch: &Scratch, shard: &str) -> Result<Vec<f64>, String> {
    let index =
        serde_json::json!({ "metadata": {}, "weight_map": { "w": shard, "v": "2.safetensors" } });
    scratch.file("model/m.safetensors.index.json", index.to_string());
    read(scratch, "model/m.safetensors.index.json:w")
}

#[test]
fn an_index_leads_to_its_shards_and_never_outside_its_folder() {
    let scratch = checkpoint();
    assert_eq!(
        read_through_index(&scratch, "1.safetensors").unwrap(),
        [0.0, 2.0, 3.0, 0.0]
    );
    let arrays = ReadOptions::new()
        .list(scratch.path("model/m.safetensors.index.json"))
        .unwrap();
    assert_eq!(*arrays["w"].as_ref().unwrap().shape, [2, 2]);
    assert!(message(arrays["v"].as_ref().unwrap_err()).ends_with("\"2.safetensors\" is missing"));

    let other = scratch.path("other.safetensors");
    #[cfg(unix)]
    std::os::unix::fs::symlink(&other, scratch.path("model/link.safetensors")).unwrap();
    let ways_out = [
        "../other.safetensors",
        other.to_str().unwrap(),
        #[cfg(unix)]
        "link.safetensors",
    ];
    for shard in ways_out {
        assert!(
            read_through_index(&scratch, shard)
                .unwrap_err()
                .ends_with("outside the index's folder")
        );
    }
}

#[cfg(unix)]
#[test]
fn a_checkpoint_of_links_into_one_folder_is_read() {
    let scratch = checkpoint();
    read_through_index(&scratch, "1.safetensors").unwrap();
    fs::create_dir(scratch.path("snapshot")).unwrap();
    for name in ["1.safetensors", "m.safetensors.index.json"] {
        std::os::unix::fs::symlink(
            format!("../model/{name}"),
            scratch.path("snapshot").join(name),
        )
        .unwrap();
    }
    assert_eq!(
        read(&scratch, "snapshot/m.safetensors.index.json:w").unwrap(),
        [0.0, 2.0, 3.0, 0.0]
    );
}

#[test]
fn no_name_of_a_shard_reaches_the_file_outside() {
    let scratch = checkpoint();
    proptest!(|(shard in r"((\.\.?|model|)[/\\]){0,3}(1|other)\.safetensors")| {
        prop_assert_ne!(read_through_index(&scratch, &shard), Ok(vec![9.0; 4]));
    });
}

#[test]
fn blocks_and_diagonals_may_be_in_fortran_order() {
    let scratch = Scratch::new();
    let data = |shape| {
        (
            "data.npy".into(),
            npy("'|u1'", "True", shape, &[1, 3, 2, 4]),
        )
    };
    let (shape, format) = (
        vector("shape", &[2, 2]),
        member("format", "|S3", "()", b"bsr"),
    );
    let (indptr, indices) = (vector("indptr", &[0, 1]), vector("indices", &[0]));
    npz(
        &scratch,
        &[data("(1, 2, 2)"), shape.clone(), format, indptr, indices],
    );
    assert_eq!(read(&scratch, "a.npz").unwrap(), [1.0, 2.0, 3.0, 4.0]);
    npz(
        &scratch,
        &[data("(2, 2)"), shape, vector("offsets", &[0, 1])],
    );
    assert_eq!(read(&scratch, "a.npz").unwrap(), [1.0, 4.0, 0.0, 2.0]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn each_tensor_of_a_checkpoint_comes_from_its_own_shard(
        shards in prop::collection::btree_map("[a-z.:é]{1,6}", 0..3_u8, 1..6),
    ) {
        let (scratch, mut map) = (Scratch::new(), serde_json::Map::new());
        // Every shard has every name, with its own number as the value.
        let tensor = serde_json::json!({ "dtype": "U8", "shape": [1], "data_offsets": [0, 1] });
        let index = serde_json::Value::from_iter(shards.keys().map(|name| (name, tensor.clone())));
        for (name, &shard) in &shards {
            let file = format!("{shard}.safetensors");
            scratch.file(&file, safetensors(&index.to_string(), &[shard]));
            map.insert(name.clone(), file.into());
        }
        let index = serde_json::json!({ "weight_map": map }).to_string();
        let listed = ReadOptions::new().list(scratch.file("m.index.json", index))?;
        prop_assert!(listed.keys().eq(shards.keys()) && listed.values().all(Result::is_ok));
        for (name, shard) in shards {
            prop_assert_eq!(read(&scratch, &format!("m.index.json:{name}")), Ok(vec![shard.into()]));
        }
    }
}

proptest! {
    #[test]
    fn coordinates_under_any_prefix_are_summed_into_their_places(
        name in "[a-z]{1,4}",
        joint in "[_./-]",
        entries in prop::collection::vec((0..2_u8, 0..3_u8, 0..4_u8, any::<u8>()), 0..30),
    ) {
        let mut expected = vec![0.0; 24];
        let (mut coords, mut data) = (vec![Vec::new(); 3], Vec::new());
        for (i, j, k, value) in entries {
            expected[usize::from(12 * i + 4 * j + k)] += f64::from(value);
            coords.iter_mut().zip([i, j, k]).for_each(|(axis, index)| axis.push(index));
            data.push(value);
        }
        let (scratch, part) = (Scratch::new(), |part| format!("{name}{joint}{part}"));
        let coords = member(&part("coords"), "|u1", &format!("(3, {})", data.len()), &coords.concat());
        npz(&scratch, &[coords, vector(&part("data"), &data), vector(&part("shape"), &[2, 3, 4])]);
        prop_assert_eq!(read(&scratch, &format!("a.npz:{name}")), Ok(expected));
    }
}
