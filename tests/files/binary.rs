//! `.npy`, `.npz` and `.safetensors` files that are odd, damaged or too large.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::prelude::*;
use tilewise::io::{self, ReadOptions, Writer};
use tilewise_core::Tensor;
use tilewise_sparse::Format;

use crate::support::{Scratch, elements, message, npy, read_with, safetensors};

fn sample() -> Tensor<f64> {
    Tensor::from_fn([4, 4], |[i, j]| ((i + 2 * j) % 3) as f64).unwrap()
}

#[test]
fn fortran_order_is_not_read_as_row_major() {
    let scratch = Scratch::new();
    let path = scratch.file(
        "a.npy",
        npy("'|u1'", "True", "(2L, 3L)", &[3, 1, 1, 5, 4, 9]),
    );
    assert_eq!(
        elements::<f32>(io::read(path).unwrap()),
        [3.0, 1.0, 4.0, 1.0, 5.0, 9.0]
    );
}

proptest! {
    #[test]
    fn a_header_reads_the_same_however_it_is_spelt(
        shape in prop::collection::vec(0..4_usize, 0..4),
        keys in Just(vec![0, 1, 2]).prop_shuffle(),
        (quote, blank, long) in ("['\"]", " {0,2}", "L?"),
    ) {
        let lengths: String = shape.iter().map(|len| format!("{len}{long},{blank}")).collect();
        let fields = ["'descr':'>i2'", "'fortran_order':False", &format!("'shape':({lengths})")];
        let fields: Vec<_> = keys.into_iter().map(|key| fields[key]).collect();
        let header = format!("{{{}}}", fields.join(",")).replace('\'', &quote);
        let header = header.replace(':', &format!("{blank}:{blank}"));
        let values: Vec<_> = (0..shape.iter().product::<usize>() as i32).collect();
        let data: Vec<_> = values.iter().flat_map(|&it| (it as i16).to_be_bytes()).collect();
        let length = (header.len() as u32).to_le_bytes();
        let bytes = [b"\x93NUMPY\x02\x00", &length[..], header.as_bytes(), &data].concat();
        let matrix = io::read::<i32>(Scratch::new().file("a.npy", bytes))?;
        prop_assert_eq!(matrix.into_dense()?, Tensor::from_vec(values, shape)?);
    }
}

#[test]
fn bad_files_name_the_cause() {
    let scratch = Scratch::new();
    let tensor = |dtype, shape, end| {
        let index =
            format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,{end}]}}}}"#);
        safetensors(&index, &[0; 8])
    };
    for name in ["two.npz:a", "two.npz:b"] {
        io::write(scratch.path(name), &sample()).unwrap();
    }
    let archive = fs::read(scratch.path("two.npz")).unwrap();
    let mut flipped = archive.clone();
    flipped[250] ^= 1;
    let paths = [
        scratch.file("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\r"),
        scratch.file("a.tar.gz", "x"),
        scratch.file("a.pt", "x"),
        scratch.file("text.npy", "1 2 3"),
        scratch.file("short.npy", npy("'<f8'", "False", "(1000000,)", &[0; 8])),
        scratch.file(
            "huge.npy",
            npy("'<f8'", "False", "(1000000, 1000000)", &[0; 8]),
        ),
        scratch.file(
            "vast.npy",
            npy("'<f8'", "False", "(4294967296, 4294967296)", &[]),
        ),
        scratch.file("nested.npy", npy(&"(".repeat(500), "False", "(1,)", &[])),
        scratch.file("order.npy", npy("'<f8'", "Maybe", "(1,)", &[])),
        scratch.file("negative.npy", npy("'<f8'", "False", "(-1,)", &[])),
        scratch.file(
            "rank.npy",
            npy("'|u1'", "False", "(1, 1, 1, 1, 1, 1, 1)", &[0]),
        ),
        scratch.file("object.npy", npy("'|O'", "False", "(1,)", &[])),
        scratch.file("strings.npy", npy("'<U3'", "False", "(1,)", &[])),
        scratch.file("fields.npy", npy("[('x', '<f8')]", "False", "(1,)", &[])),
        scratch.path("two.npz"),
        scratch.path("two.npz:c"),
        scratch.file("text.npz", "1 2 3"),
        scratch.file("short.npz", &archive[..archive.len() - 30]),
        scratch.file("flipped.npz", flipped).with_extension("npz:a"),
        scratch.file(
            "text.safetensors",
            "version https://git-lfs.github.com/spec/v1",
        ),
        scratch.file("json.safetensors", safetensors("{\"w\":", &[])),
        scratch.file("short.safetensors", tensor("F32", "[4]", 16)),
        scratch.file("size.safetensors", tensor("F32", "[3]", 8)),
        scratch.file("type.safetensors", tensor("F4", "[16]", 8)),
    ];
    let read = |path| read_with::<f64>(ReadOptions::new().with_memory_limit(2 << 30), path);
    let messages: Vec<_> = paths
        .iter()
        .map(|path| message(&read(path).unwrap_err()))
        .collect();
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn one_tensor_is_read_without_the_others() {
    let scratch = Scratch::new();
    io::write(
        scratch.path("m.safetensors:large"),
        &Tensor::<f64>::zeros([1 << 18]).unwrap(),
    )
    .unwrap();
    io::write(scratch.path("m.safetensors:small"), &sample()).unwrap();

    let bytes_read = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&bytes_read);
    let options =
        ReadOptions::new().on_progress(move |done, _| counter.store(done, Ordering::Relaxed));
    let (small, _) = read_with::<f64>(
        options.with_memory_limit(128),
        &scratch.path("m.safetensors:small"),
    )
    .unwrap();
    assert_eq!(elements(small), sample().as_slice());
    assert!((128..1000).contains(&bytes_read.load(Ordering::Relaxed)));
}

/// A valid file of each format, with its name.
fn valid_files() -> Vec<(&'static str, Vec<u8>)> {
    let scratch = Scratch::new();
    let sparse = [
        ("b.mtx", Format::Coo),
        ("b.npz", Format::Csr),
        ("c.npz", Format::Dia),
    ];
    let dense = ["a.mtx", "a.mtx.gz", "a.npy", "a.npz", "a.safetensors"].map(|name| (name, None));
    let write = |(name, format): (_, Option<Format>)| {
        let writer = Writer::new(scratch.path(name)).unwrap();
        format
            .into_iter()
            .fold(writer, Writer::sparse)
            .write(&sample())
            .unwrap();
        (name, fs::read(scratch.path(name)).unwrap())
    };
    dense
        .into_iter()
        .chain(sparse.map(|(name, format)| (name, Some(format))))
        .map(write)
        .collect()
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let scratch = Scratch::new();
    for (name, bytes) in valid_files() {
        // Text that is cut within its last number is still a valid file.
        let harmless = if name.ends_with(".mtx") {
            ".0\n".len()
        } else {
            0
        };
        for len in 0..bytes.len() - harmless {
            assert!(
                io::read::<f64>(scratch.file(name, &bytes[..len])).is_err(),
                "{len} bytes of {name}"
            );
        }
    }
}

#[test]
fn damage_gives_an_error_or_a_matrix_of_the_announced_shape() {
    let (scratch, files) = (Scratch::new(), valid_files());
    let damage = prop::collection::vec(
        (
            any::<prop::sample::Index>(),
            prop_oneof![any::<u8>(), b'+'..=b'9'],
        ),
        1..4,
    );
    proptest!(ProptestConfig::with_cases(3000), |((name, mut bytes) in prop::sample::select(files), damage in damage)| {
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(reader) = ReadOptions::new().with_memory_limit(1 << 20).open(scratch.file(name, bytes)) {
            let shape = reader.shape();
            prop_assert!(reader.read::<f32>().ok().is_none_or(|matrix| matrix.shape() == shape));
        }
    });
}
