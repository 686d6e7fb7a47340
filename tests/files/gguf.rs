//! GGUF files, with the `gguf` package as the judge.

use std::fs;

use tilewise::io::{self, ErrorKind, ReadOptions, Reader};
use tilewise::{Quantized, Tensor, WeightFormat};

use crate::support::{Scratch, elements, message, script};

#[test]
fn every_format_reads_and_writes_as_in_the_gguf_package() {
    let scratch = Scratch::new();
    if script("models.py", "write", &[scratch.folder()]).is_none() {
        return;
    }
    let (at, read) = (
        |name: &str| scratch.path(&format!("m.gguf:{name}")),
        |path| io::read::<f32>(path).unwrap(),
    );
    for name in [
        "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "BF16", "F16", "cube",
    ] {
        let expected = read(scratch.path(&format!("{name}.npy")));
        assert_eq!(read(at(name)), expected, "{name}");
        match Reader::open(at(name)).unwrap().read_quantized() {
            Ok(weights) => {
                assert_eq!(weights.view().format().name(), name.to_lowercase());
                io::write(scratch.path("decoded.npy"), &weights).unwrap();
                assert_eq!(read(scratch.path("decoded.npy")), expected, "{name}");
                io::write(at(name), &weights).unwrap();
            }
            Err(error) => assert!(
                !name.starts_with('Q') && message(&error).contains("not a quantised matrix")
            ),
        }
    }
    assert!(message(&Reader::open(at("Q2_K")).unwrap_err()).contains("`Q2_K` is stored as Q2_K;"));

    let values = read(scratch.path("values.npy")).into_dense().unwrap();
    io::write(at("new_plain"), &values).unwrap();
    for (name, format) in [("new_8", WeightFormat::Q8_0), ("new_4", WeightFormat::Q4_0)] {
        io::write(
            at(name),
            &Quantized::from_matrix(format, values.matrix().unwrap()).unwrap(),
        )
        .unwrap();
    }
    let listed = script("models.py", "check", &[scratch.folder()]).unwrap();
    assert!(
        listed.starts_with("Q8_0:Q8_0 Q4_0:Q4_0")
            && listed
                .trim()
                .ends_with("Q2_K:Q2_K cube:F32 new_plain:F32 new_8:Q8_0 new_4:Q4_0"),
        "{listed}"
    );
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let (scratch, ones) = (Scratch::new(), Tensor::filled([8, 64], 1.0f32).unwrap());
    let weights = Quantized::from_matrix(WeightFormat::Q4_0, ones.matrix().unwrap()).unwrap();
    io::write(scratch.path("a.gguf:w"), &weights).unwrap();
    let good = fs::read(scratch.path("a.gguf")).unwrap();
    assert_eq!(
        elements(io::read::<i8>(scratch.path("a.gguf")).unwrap()),
        [1; 512]
    );

    let changed =
        |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    let cases = [
        (changed(0, b"GGML"), "not a GGUF file"),
        (changed(4, &[1]), "version 1"),
        (changed(4, &[0, 0, 0, 3]), "big-endian"),
        (changed(24, &[0xFF; 8]), "a name has"),
        (changed(33, &[9]), "9 axes"),
        (changed(37, &[65]), "a multiple of 32 weights, not of 65"),
        (changed(45, &[0xFF; 8]), "address"),
        (changed(53, &[99]), "the unknown type 99"),
        (changed(57, &[0xFF; 8]), "reaches past its end"),
    ];
    let cut = (1..good.len()).map(|length| (good[..length].to_vec(), "cut short"));
    for (bytes, cause) in cases.into_iter().chain(cut) {
        let error = message(&io::read::<f32>(scratch.file("b.gguf", bytes)).unwrap_err());
        assert!(error.contains(cause), "{cause}: {error}");
    }

    let within = |limit| {
        ReadOptions::new()
            .with_memory_limit(limit)
            .open(scratch.path("a.gguf"))
            .unwrap()
    };
    assert!(within(300).read_quantized().unwrap() == weights);
    for error in [
        within(300).read::<f32>().unwrap_err(),
        within(200).read_quantized().unwrap_err(),
    ] {
        assert!(matches!(error.kind(), ErrorKind::TooLarge { .. }));
    }
    assert!(
        message(&io::write(scratch.path("a.gguf:t"), &weights.transposed()).unwrap_err())
            .contains("transposed")
    );
    assert_eq!(fs::read(scratch.path("a.gguf")).unwrap(), good);
}

#[test]
fn a_write_keeps_overlapping_tensors_whole_and_pads_none_that_is_cut_short() {
    const SECOND_OFFSET: usize = 82;
    let scratch = Scratch::new();
    let at = |name: &str| scratch.path(&format!("a.gguf:{name}"));
    let values = Tensor::from_fn([16], |[nth]| 1.0 + nth as f32).unwrap();
    io::write(at("a"), &values).unwrap();
    io::write(at("b"), &values).unwrap();
    let mut bytes = fs::read(scratch.path("a.gguf")).unwrap();

    let cut = &bytes[..bytes.len() - 4];
    let file = scratch.file("a.gguf", cut);
    assert!(message(&io::write(at("c"), &values).unwrap_err()).contains("cut short"));
    assert_eq!(fs::read(file).unwrap(), cut);

    assert_eq!(std::mem::replace(&mut bytes[SECOND_OFFSET], 32), 64);
    scratch.file("a.gguf", bytes);
    let both = || ["a", "b"].map(|name| io::read::<f32>(at(name)).unwrap());
    let before = both();
    io::write(at("c"), &values).unwrap();
    assert_eq!(both(), before);
}
