//! The file readers: an error, or a valid matrix of the announced shape, within the memory limit.

use std::fs;
use std::io::{Cursor, Read, Write};

use tilewise::io::{Matrix, ReadOptions, Writer};
use tilewise::{CsrView, Element, Format, Quantized, Tensor, WeightFormat, c64, f16};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Target, scratch};

pub const MTX: Target = Target {
    check: |input| {
        check("a.mtx", "", input);
        agrees_with_spaced_text(input);
    },
    seeds: || {
        let texts = [
            "matrix coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 1 2.5D+02 -.5\n",
            "matrix array integer skew-symmetric\r\n% remark\r\n3 3\r\n1\r\n-20\r\n3\r\n",
            "matrix coordinate pattern symmetric\n3 3 3\n3 1\n1 2\n3 1\n",
            "vector coordinate real general\n4 2\n1 inf\n4 -1.2345678901234567e-101\n",
        ];
        let long = "matrix array real general\n12 1\n".to_owned()
            + &"-1.2345678901234567e-11\n0.5\n".repeat(6);
        let texts = texts
            .into_iter()
            .chain([&*long])
            .map(|text| format!("%%MatrixMarket {text}").into_bytes());
        texts
            .chain([
                written("a.mtx", Some(Format::Coo)),
                written("a.mtx.gz", None),
            ])
            .collect()
    },
};

pub const EDGES: Target = Target {
    check: |input| delimited(":edges", input),
    seeds: || {
        let texts = [
            "# From To\n0\t1\n4000000000\t0\n",
            "source;target;weight\r\n0;1;2,5\r\n;;\r\n0;1;9007199254740993\r\n",
        ];
        texts
            .map(Vec::from)
            .into_iter()
            .chain([written("a.csv.gz:edges", None)])
            .collect()
    },
};

pub const TABLE: Target = Target {
    check: |input| {
        ["", ":table"]
            .into_iter()
            .for_each(|name| delimited(name, input))
    },
    seeds: || {
        let texts = [
            "\u{feff}Title 1\n\"a,\nb\",c\n,\"1.5\", 2e3,\n% remark\n,nan,-0 # another\n",
            "0 1 2 3\r 4\t5  6 0.25-104",
            "1\n10\n",
        ];
        texts
            .map(Vec::from)
            .into_iter()
            .chain([written("a.tsv:table", None)])
            .collect()
    },
};

/// Whatever is read is also written, and reads the same again.
fn delimited(name: &str, input: &[u8]) {
    check("a.txt", name, input);
    if let Some(matrix) = read::<f64>(&format!("a.txt{name}")) {
        let copy = if name == ":edges" {
            "b.csv:edges"
        } else {
            "b.csv:table"
        };
        let writer = Writer::new(scratch(copy))
            .unwrap()
            .with_memory_limit(1 << 20);
        writer.write(&matrix).unwrap();
        // As text, since a NaN equals nothing.
        assert_eq!(
            format!("{:?}", read::<f64>(copy)),
            format!("{:?}", Some(matrix))
        );
    }
}

/// The index is in a folder of its own, with one shard of i8 and beside a file of f32.
pub const SHARDS: Target = Target {
    check: |input| {
        let index = "model/m.safetensors.index.json";
        check(index, ":tensor", input);
        let arrays = ReadOptions::new()
            .with_memory_limit(1 << 18)
            .list(scratch(index));
        let mut readable = arrays
            .into_iter()
            .flatten()
            .flat_map(|(_, summary)| summary);
        assert!(readable.all(|summary| summary.stored_type == "int8"));
    },
    seeds: || {
        fs::create_dir_all(scratch("model")).unwrap();
        written("a.safetensors", None);
        let inside = Tensor::<i8>::zeros([2]).unwrap();
        tilewise::io::write(scratch("model/a.safetensors"), &inside).unwrap();
        let index = |shard| {
            format!(r#"{{"metadata":{{}},"weight_map":{{"tensor":"{shard}"}}}}"#).into_bytes()
        };
        ["a.safetensors", "../a.safetensors"].map(index).into()
    },
};

pub const NPY: Target = Target {
    check: |input| check("a.npy", "", input),
    seeds: || {
        vec![
            written("a.npy", None),
            npy(
                "'>i2', 'fortran_order': True, 'shape': (2L, 1, 3)",
                &[1; 12],
            ),
        ]
    },
};

pub const SAFETENSORS: Target = Target {
    check: |input| {
        ["", ":tensor"]
            .into_iter()
            .for_each(|name| check("a.safetensors", name, input))
    },
    seeds: || {
        ["a.safetensors", "a.safetensors:b"]
            .map(|name| written(name, None))
            .into()
    },
};

/// A file that opens also takes one more tensor, and keeps the others.
pub const GGUF: Target = Target {
    check: |input| {
        for name in ["", ":tensor", ":weights"] {
            check("a.gguf", name, input);
        }
        let options = ReadOptions::new().with_memory_limit(1 << 18);
        let weights = || {
            options
                .open(scratch("a.gguf:weights"))
                .and_then(|it| it.read_quantized())
                .ok()
        };
        // A huge alignment is valid, but would fill the disk.
        let is_aligned_as_usual = !input.windows(9).any(|bytes| bytes == b"alignment");
        if let Some(before) = weights().filter(|_| is_aligned_as_usual)
            && tilewise::io::write(scratch("a.gguf:more"), &[1.0f32]).is_ok()
        {
            assert_eq!(
                weights().map(|it| it.view().size()),
                Some(before.view().size())
            );
        }
    },
    seeds: || {
        let plain = written("a.gguf", None);
        let weights = Quantized::new(WeightFormat::Q6K, vec![1; 210], [1, 256]).unwrap();
        tilewise::io::write(scratch("a.gguf:weights"), &weights).unwrap();
        let strings = [
            &b"\x01\0\0\0\0\0\0\0k\x09\0\0\0\x08\0\0\0"[..],
            &1u64.to_le_bytes(),
            &7u64.to_le_bytes(),
            b"strings",
        ]
        .concat();
        let with_metadata = [
            &plain[..16],
            &1u64.to_le_bytes(),
            &strings,
            &plain[24..],
            &[0; 32],
        ]
        .concat();
        vec![plain, with_metadata, fs::read(scratch("a.gguf")).unwrap()]
    },
};

/// Checksums stop nearly all damage to an archive, so an input that is not one lists its members.
pub const NPZ: Target = Target {
    check: |input| match input.starts_with(b"PK") {
        true => check("a.npz", "", input),
        false => {
            let archive = zipped(input);
            ["", ":csc", ":adj"]
                .into_iter()
                .for_each(|name| check("a.npz", name, &archive));
        }
    },
    seeds: || {
        let formats = [
            Format::Coo,
            Format::Csr,
            Format::Csc,
            Format::Bsr,
            Format::Dia,
        ];
        let archives = formats
            .map(Some)
            .into_iter()
            .chain([None])
            .map(|format| written("a.npz", format));
        let bytes = |shape: &str, data| {
            npy(
                &format!("'|i1', 'fortran_order': False, 'shape': ({shape})"),
                data,
            )
        };
        let three_axes = listed([
            ("format", bytes("", b"coo")),
            ("shape", bytes("3,", &[2, 3, 2])),
            ("data", bytes("2,", &[5, 7])),
            ("coords", bytes("3, 2", &[0, 1, 2, 0, 1, 1])),
        ]);
        let parts = listed([
            ("adj_shape", bytes("2,", &[2, 2])),
            ("adj_data", bytes("2,", &[5, 7])),
            ("adj_indices", bytes("2,", &[1, 1])),
            ("adj_indptr", bytes("3,", &[0, 2, 2])),
            ("adj_compressed_axes", bytes("1,", &[1])),
            ("adj_fill_value", bytes("", &[0])),
        ]);
        archives
            .flat_map(|archive| [unzipped(&archive), archive])
            .chain([three_axes, parts])
            .collect()
    },
};

fn check(file: &str, name: &str, input: &[u8]) {
    fs::write(scratch(file), input).unwrap();
    let location = format!("{file}{name}");
    // One type for each way of converting.
    match input.len() % 4 {
        0 => drop(read::<f64>(&location)),
        1 => drop(read::<c64>(&location)),
        2 => drop(read::<f16>(&location)),
        _ => drop(read::<i8>(&location)),
    }
}

fn read<T: Element>(location: &str) -> Option<Matrix<T>> {
    let options = ReadOptions::new()
        .with_threads(1)
        .with_memory_limit(1 << 18);
    let explain = |error: tilewise::io::Error| assert!(!error.to_string().is_empty());
    let reader = options.open(scratch(location)).map_err(explain).ok()?;
    let (shape, is_sparse) = (
        reader.shape(),
        reader.summary().format.is_some() && reader.shape().rank() == 2,
    );
    let matrix = reader.read::<T>().map_err(explain).ok()?;
    assert_eq!(
        (matrix.shape(), !matches!(matrix, Matrix::Dense(_))),
        (shape, is_sparse)
    );
    if let Matrix::Sparse(csr) = &matrix {
        CsrView::from_slices(csr.shape(), csr.offsets(), csr.indices(), csr.values()).unwrap();
    }
    assert!(!matches!(&matrix, Matrix::Hypersparse(coo) if !coo.is_canonical()));
    Some(matrix)
}

/// Numbers are parsed where they lie in the text, so blank lines after it must change nothing.
fn agrees_with_spaced_text(input: &[u8]) {
    if matches!(input, [0x1F, 0x8B, ..] | [0xFE | 0xFF, ..]) {
        return;
    }
    let [plain, spaced] = [&[][..], &[b'\n'; 256]].map(|more| {
        fs::write(scratch("a.mtx"), [input, more].concat()).unwrap();
        read::<c64>("a.mtx").map(|matrix| {
            let (values, pattern) = match &matrix {
                Matrix::Sparse(csr) => (csr.values(), [csr.offsets(), csr.indices()].concat()),
                Matrix::Hypersparse(coo) => (
                    coo.values(),
                    [coo.row_indices(), coo.column_indices()].concat(),
                ),
                Matrix::Dense(tensor) => (tensor.as_slice(), Vec::new()),
                _ => unreachable!(),
            };
            let bits = values
                .iter()
                .map(|value| [value.re, value.im].map(f64::to_bits));
            (bits.collect::<Vec<_>>(), pattern)
        })
    });
    assert_eq!(plain, spaced);
}

/// A small matrix as tilewise writes it to `location`.
fn written(location: &str, format: Option<Format>) -> Vec<u8> {
    let matrix = Tensor::from_fn([4, 4], |[i, j]| {
        if i / 2 == j / 2 {
            (i + j + 1) as f32
        } else {
            0.0
        }
    });
    let writer = format
        .into_iter()
        .fold(Writer::new(scratch(location)).unwrap(), Writer::sparse);
    writer.write(&matrix.unwrap()).unwrap();
    fs::read(scratch(location.split(':').next().unwrap())).unwrap()
}

fn npy(fields: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {fields}}}");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

/// Ends each name and each content in a list of members.
const END: u8 = 0xFE;

fn listed<N: AsRef<str>>(members: impl IntoIterator<Item = (N, Vec<u8>)>) -> Vec<u8> {
    let member =
        |(name, bytes): (N, Vec<u8>)| [name.as_ref().as_bytes(), &[END], &bytes, &[END]].concat();
    members.into_iter().flat_map(member).collect()
}

fn unzipped(archive: &[u8]) -> Vec<u8> {
    let mut archive = ZipArchive::new(Cursor::new(archive)).unwrap();
    let names: Vec<String> = archive
        .file_names()
        .flatten()
        .map(|name| name.into())
        .collect();
    listed(names.iter().map(|name| {
        let mut bytes = Vec::new();
        archive
            .by_name(name)
            .unwrap()
            .read_to_end(&mut bytes)
            .unwrap();
        (name.trim_end_matches(".npy"), bytes)
    }))
}

fn zipped(list: &[u8]) -> Vec<u8> {
    let (mut archive, mut parts) = (
        ZipWriter::new(Cursor::new(Vec::new())),
        list.split(|&byte| byte == END).take(20),
    );
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    while let (Some(name), Some(bytes)) = (parts.next(), parts.next()) {
        // A repeated name is refused.
        if archive
            .start_file(format!("{}.npy", String::from_utf8_lossy(name)), stored)
            .is_ok()
        {
            archive.write_all(bytes).unwrap();
        }
    }
    archive.finish().unwrap().into_inner()
}
