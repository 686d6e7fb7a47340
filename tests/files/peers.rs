//! Files that NumPy, SciPy and safetensors wrote, and their reading of ours.

use serde::{Deserialize, Serialize};
use tilewise::io::{self, Matrix, Reader, Writer};
use tilewise_core::{DType, Element, Tensor, c64, with_dtype};
use tilewise_sparse::Format;

use crate::support::{Scratch, elements, python};

/// A file and what it must hold; `peers.py` has the same record.
#[derive(Debug, Deserialize, Serialize)]
struct Case {
    file: String,
    shape: Vec<usize>,
    /// SciPy's name for the sparse format, or `dense`.
    format: String,
    dtype: String,
    /// The bits of each element's real and imaginary part as f64, row by row.
    bits: Vec<[u64; 2]>,
}

fn bits<T: Element>(values: &[T]) -> Vec<[u64; 2]> {
    // Adding zero drops the sign of a zero, which a sparse format does not store.
    let parts = |value: c64| [value.re, value.im].map(|part| (part + 0.0).to_bits());
    values.iter().map(|value| parts(value.to_c64())).collect()
}

#[test]
fn we_read_what_they_write() {
    let scratch = Scratch::new();
    let Some(cases) = python("write", &[scratch.folder()]) else {
        return;
    };
    let cases: Vec<Case> = serde_json::from_str(&cases).unwrap();
    assert!(cases.len() > 200);
    for case in &cases {
        let reader = Reader::open(scratch.path(&case.file)).unwrap();
        let format = reader
            .summary()
            .format
            .map_or("dense".into(), |format| format.to_string());
        assert_eq!(
            (
                &*reader.shape(),
                format.to_lowercase(),
                reader.dtype().name()
            ),
            (&case.shape[..], case.format.clone(), case.dtype.as_str()),
            "{}",
            case.file
        );
        let native = with_dtype!(reader.dtype(), T => bits(&elements(reader.read::<T>().unwrap())));
        let converted = bits(&elements(
            io::read::<c64>(scratch.path(&case.file)).unwrap(),
        ));
        assert_eq!(
            (&native, &converted),
            (&case.bits, &case.bits),
            "{}",
            case.file
        );
    }
    // SciPy finds each sparse array in its own format and shape after a conversion.
    let mut sparse = cases;
    sparse.retain(|case| case.file.starts_with("sparse-"));
    let (copies, list) = (Scratch::new(), scratch.path("cases.json"));
    for case in &mut sparse {
        let reader = Reader::open(scratch.path(&case.file)).unwrap();
        let writer = Writer::new(copies.path(&case.file)).unwrap().like(&reader);
        with_dtype!(reader.dtype(), T => writer.write(&reader.read::<T>().unwrap()).unwrap());
        case.file = copies.path(&case.file).display().to_string();
    }
    std::fs::write(&list, serde_json::to_string(&sparse).unwrap()).unwrap();
    assert_eq!(
        python("check", &[&list]).unwrap().trim(),
        sparse.len().to_string()
    );
    for name in ["pickled.npy", "pickled.npz"] {
        let refusal = Reader::open(scratch.path(name)).unwrap_err();
        assert!(refusal.to_string().contains("is pickled"), "{refusal}");
    }
}

/// Writes one matrix of `T`, with values that have no short decimal form, in every way.
fn write_all<T: Element>(scratch: &Scratch) -> Vec<Case> {
    let element = |[i, j]: [usize; 2]| match (i + j / 2) % 3 {
        0 => T::ZERO,
        _ => T::from_c64(c64::new((i * 6 + j) as f64 * 1.1 - 9.0, 1.0 / 3.0)),
    };
    let matrix = Matrix::Dense(Tensor::from_fn([4, 6], element).unwrap());
    let mut targets = ["mtx", "mtx.gz", "npy", "npz", "npz:second"]
        .map(|end| (end, None))
        .to_vec();
    if T::DTYPE != DType::C64 {
        targets.extend([("safetensors", None), ("safetensors:second", None)]);
    }
    targets.push(("mtx", Some(Format::Coo)));
    let formats = [
        Format::Coo,
        Format::Csr,
        Format::Csc,
        Format::Bsr,
        Format::Dia,
    ];
    targets.extend(formats.map(|format| ("npz", Some(format))));

    let write = |(extension, sparse): (&str, Option<Format>)| {
        let format = sparse.map_or("dense".into(), |format| format.to_string().to_lowercase());
        let file = format!("{}-{format}.{extension}", T::DTYPE);
        let writer = Writer::new(scratch.path(&file)).unwrap();
        sparse
            .into_iter()
            .fold(writer, Writer::sparse)
            .write(&matrix)
            .unwrap();
        let bits = bits(&elements(matrix.clone()));
        Case {
            file,
            shape: vec![4, 6],
            format,
            dtype: T::DTYPE.to_string(),
            bits,
        }
    };
    targets.into_iter().map(write).collect()
}

#[test]
fn they_read_what_we_write() {
    let scratch = Scratch::new();
    let each_type = DType::ALL
        .iter()
        .map(|&dtype| with_dtype!(dtype, T => write_all::<T>(&scratch)));
    let cases: Vec<_> = each_type.flatten().collect();
    let list = scratch.file("cases.json", serde_json::to_string(&cases).unwrap());
    let Some(checked) = python("check", &[&list]) else {
        return;
    };
    assert_eq!(checked.trim(), cases.len().to_string());
}
