//! Matrix Market as people write it.

use std::fmt::Write;

use proptest::prelude::*;
use tilewise::io::{self, Error, Matrix, ReadOptions, Warning, Writer};
use tilewise_core::{Element, Tensor, c64, f16};
use tilewise_sparse::{Coo, SparseTensor};

use crate::support::{Scratch, elements, gzip, message, read_with};

const REAL: &str = "%%MatrixMarket matrix coordinate real general\n";
const CLEAN: &str =
    "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 250\n1 3 -0.5\n2 2 1\n";

fn parse<T: Element>(text: impl AsRef<[u8]>) -> Result<(Matrix<T>, Vec<Warning>), Error> {
    let options = ReadOptions::new()
        .with_threads(3)
        .with_memory_limit(1 << 30);
    read_with(options, &Scratch::new().file("a.mtx", text))
}

/// A file with the banner's last three words and the lines separated by semicolons.
fn file(kind: &str, lines: &str) -> String {
    format!(
        "%%MatrixMarket matrix {kind}\n{}\n",
        lines.replace("; ", "\n")
    )
}

#[track_caller]
fn check<T: Element>(text: impl AsRef<[u8]>, expected: &[T], warning: &str) {
    let shown = String::from_utf8_lossy(text.as_ref()).into_owned();
    let (matrix, warnings) = parse::<T>(text).unwrap_or_else(|error| panic!("{shown:?}: {error}"));
    assert_eq!(elements(matrix), expected, "{shown:?}");
    assert_eq!(
        warnings.iter().map(Warning::to_string).collect::<String>(),
        warning
    );
}

#[test]
fn untidy_files_read_like_a_clean_one() {
    let variants = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(' ', "\t"),
        format!("  {}", CLEAN.replace('\n', " \n\t ")),
        format!("\n% first\n{}", CLEAN.replace('\n', "\n\n% comment\n")),
        CLEAN
            .replace("250", "250 % a remark")
            .replace("-0.5", "-0.5%another"),
        CLEAN.to_lowercase(),
        CLEAN.to_uppercase(),
        CLEAN.replace("%%", "%"),
        CLEAN.replace("real", "float"),
        CLEAN.replace("real", "double"),
        CLEAN.replace("250", "2.5D+02").replace("-0.5", "-5.0d-1"),
        CLEAN
            .replace("-0.5", "-.5")
            .replace("2 2 1", "+2 000000002 +1."),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("250", "0.25+003").replace("-0.5", "-5Q-1"),
        CLEAN
            .replace("2 3 3", "2.0 3.0 3.0")
            .replace("1 3 ", "1e+00 3.000 "),
        format!("{REAL}2 3 4\n2 2 1\n1 3 -0.5\n1 1 200\n1 1 50\n"),
    ];
    for text in variants {
        check(text, &[250.0, 0.0, -0.5, 0.0, 1.0, 0.0], "");
    }
}

#[test]
fn the_contents_tell_gzip_the_encoding_and_the_format() {
    let scratch = Scratch::new();
    let (head, tail) = CLEAN.as_bytes().split_at(50);
    let expected = parse::<f64>(CLEAN).unwrap().0;
    for (name, bytes) in [
        ("A.MTX", CLEAN.into()),
        ("a.txt", format!("% first\n{CLEAN}").into()),
        ("a.npy", CLEAN.into()),
        ("a", gzip(CLEAN.as_bytes())),
        (
            "utf-16.mtx",
            format!("\u{feff}{CLEAN}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("plain.mtx.gz", CLEAN.into()),
        ("packed.mtx", gzip(CLEAN.as_bytes())),
        ("two-members.Mtx.GZ", [gzip(head), gzip(tail)].concat()),
    ] {
        assert_eq!(
            io::read::<f64>(scratch.file(name, bytes)).unwrap(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn long_and_special_numbers() {
    check(
        format!("{REAL}1 1 1\n1 1 1.00000000000000005551115123125783e-01"),
        &[0.1],
        "",
    );
    let text = file("array real general", "4 1; inf; -Infinity; NaN; 1e-999");
    assert_eq!(
        format!("{:?}", elements(parse::<f64>(text).unwrap().0)),
        "[inf, -inf, NaN, 0.0]"
    );
}

#[test]
fn long_integers_stay_exact() {
    let odd = (1_i64 << 53) + 1;
    check(
        file("array real general", &format!("2 1; {odd}; {odd}.00")),
        &[odd; 2],
        "",
    );
    check(
        file("array integer skew-symmetric", &format!("2 2; {odd}")),
        &[0, -odd, odd, 0],
        "",
    );
    let twice = format!("coordinate integer general\n1 2\n1 {odd}\n1 2");
    check(format!("%%MatrixMarket vector {twice}"), &[odd + 2], "");
}

#[test]
fn a_hypersparse_matrix_is_read_as_sorted_triplets() {
    let text = file(
        "coordinate real general",
        "4000000000 9 3; 4000000000 2 1; 5 9 2; 4000000000 2 4",
    );
    let expected = Coo::from_triplets((4_000_000_000, 9), [(4, 8, 2.0), (3_999_999_999, 1, 5.0)]);
    assert_eq!(
        parse(text).unwrap().0,
        Matrix::Hypersparse(expected.unwrap())
    );
}

#[test]
fn vectors_have_one_axis() {
    for body in [
        "array real general\n3\n1\n0\n2",
        "coordinate real general\n3 3\n3 1\n1 1\n3 1",
        "coordinate real general\n3\n1 1\n3 2",
    ] {
        let vector = Tensor::from_vec(vec![1.0, 0.0, 2.0], [3]).unwrap();
        assert_eq!(
            parse(format!("%%MatrixMarket vector {body}")).unwrap().0,
            Matrix::Dense(vector)
        );
    }
}

#[test]
fn what_has_one_meaning_is_read() {
    check(
        file("coordinate pattern general", "2 2 2; 1 2 1; 2 1 1.0"),
        &[0, 1, 1, 0],
        "",
    );
    check(
        file("array real general", "2 1; 0.25-104; 0.5+101"),
        &[2.5e-105, 5e100],
        "",
    );
    check(
        "%%MatrixMarket vector array real general\n2 1\n4\n5",
        &[4, 5],
        "",
    );
    check(
        "%%MatrixMarket vector coordinate real general\n2 1 1\n2 1 5",
        &[0, 5],
        "",
    );
}

#[test]
fn a_symmetry_is_written_if_the_matrix_has_one() {
    let (scratch, z) = (Scratch::new(), c64::new);
    let write = |matrix: &Matrix<c64>| {
        Writer::new(scratch.path("a.mtx"))
            .unwrap()
            .symmetric()
            .write(matrix)
    };
    for (values, symmetry, lines) in [
        (
            [z(1.0, 1.0), z(2.0, 3.0), z(2.0, 3.0), z(4.0, 0.0)],
            "complex symmetric",
            3,
        ),
        (
            [z(0.0, 0.0), z(2.0, 3.0), z(-2.0, -3.0), z(0.0, 0.0)],
            "skew-symmetric",
            1,
        ),
        (
            [z(1.0, 0.0), z(2.0, 3.0), z(2.0, -3.0), z(4.0, 0.0)],
            "hermitian",
            3,
        ),
    ] {
        let dense = Matrix::Dense(Tensor::from_vec(values.into(), [2, 2]).unwrap());
        let csr = dense.clone().into_sparse().unwrap();
        for matrix in [
            Matrix::Hypersparse(csr.to_coo().unwrap()),
            Matrix::Sparse(csr),
            dense,
        ] {
            write(&matrix).unwrap();
            let text = std::fs::read_to_string(scratch.path("a.mtx")).unwrap();
            assert!(
                text.contains(symmetry) && text.lines().count() == 2 + lines,
                "{text}"
            );
            check(text, &values, "");
        }
    }
    let upper = Coo::from_triplets((2, 2), [(0, 1, z(5.0, 0.0))]).unwrap();
    let refusal = write(&Matrix::Hypersparse(upper)).unwrap_err();
    assert!(
        message(&refusal).contains("not symmetric: (1, 2) is 5"),
        "{refusal}"
    );
}

#[test]
fn symmetry_is_expanded() {
    let z = c64::new;
    check(
        file("coordinate real symmetric", "2 2 2; 1 2 5; 2 2 1"),
        &[0.0, 5.0, 5.0, 1.0],
        "",
    );
    check(
        file("coordinate integer hermitian", "2 2 1; 2 1 5"),
        &[0, 5, 5, 0],
        "",
    );
    check(
        file("coordinate pattern symmetric", "3 3 2; 2 1; 2 3"),
        &[0, 1, 0, 1, 0, 1, 0, 1, 0],
        "",
    );
    check(
        file("array real skew-symmetric", "2 2; 5"),
        &[0.0, -5.0, 5.0, 0.0],
        "",
    );
    let hermitian = [z(1.0, 0.0), z(2.0, -3.0), z(2.0, 3.0), z(4.0, 0.0)];
    check(
        file("array complex hermitian", "2 2; 1 0; 2 3; 4 0"),
        &hermitian,
        "",
    );
}

#[test]
fn oddities_are_read_with_a_warning() {
    check(
        file("coordinate real skew-symmetric", "2 2 2; 2 2 7; 2 1 5"),
        &[0.0, -5.0, 5.0, 7.0],
        "skew-symmetric, but entry (2, 2) is not zero; read as written",
    );
    check(
        file("coordinate complex hermitian", "1 1 1; 1 1 1 2"),
        &[c64::new(1.0, 2.0)],
        "Hermitian, but entry (1, 1) is not real; read as written",
    );
    check(
        file("array integer general", "3 1; 2.0; 2.5; 3.5"),
        &[2.0, 2.5, 3.5],
        "the field is `integer`, but a value is 2.5; read as written",
    );
    check(
        file(
            "array integer general",
            "2 1; 9007199254740992; 9007199254740993",
        ),
        &[2_f64.powi(53); 2],
        "f64 cannot hold the integer 9007199254740993 exactly; it was rounded",
    );
    check(
        file("array integer general", "1 1; -16777217"),
        &[-16_777_216_f32],
        "f32 cannot hold the integer -16777217 exactly; it was rounded",
    );
}

#[test]
fn bad_files_name_the_line_and_the_cause() {
    let real = |lines| file("coordinate real general", lines).into_bytes();
    let packed = gzip(CLEAN.as_bytes());
    let files = [
        Vec::new(),
        b"2 2 1\n1 1 1\n".to_vec(),
        b"% only a comment".to_vec(),
        REAL.into(),
        file("coordinate real", "1 1 0").into(),
        file("sparse real general", "1 1 0").into(),
        file("array pattern general", "1 1").into(),
        file("coordinate real symmetric", "2 3 0").into(),
        file("coordinate real symmetric", "2 2 2; 1 2 5; 2 1 5").into(),
        file("coordinate complex general", "1 1 1; 1 1 1").into(),
        file("coordinate pattern general", "1 1 1; 1 1 2").into(),
        file("array real general", "100000 100000; 1").into(),
        real("2 2"),
        real("2 -2 1"),
        real("2 2 1; 0 1 1"),
        real("2 2 1; 1 3 1"),
        real("2 2 1; 1.5 1 1"),
        real("2 2 1; 1"),
        real("2 2 1; 1 1"),
        real("2 2 1; 1 1 2,5"),
        real("2 2 1; 1 1 2.5x"),
        real("2 2 1; 1 1 25-104"),
        real("2 2 1; 1 1 1 1"),
        real("2 2 1; 1 1 1e310"),
        real("2 2 3; 1 1 1; 2 2 1"),
        real("2 2 1; 1 1 1; % comment; 2 2 1"),
        real("2 2 1000000000000; 1 1 1"),
        real("1 5000000000 1; 1 1 1"),
        packed[..packed.len() - 10].to_vec(),
        packed[..packed.len() - 2].to_vec(),
    ];
    let messages = files.map(|text| message(&parse::<f64>(text).unwrap_err()));
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_value_that_the_type_cannot_hold_is_an_error() {
    fn refusal<T: Element>(kind: &str, lines: &str) -> String {
        message(&parse::<T>(file(kind, lines)).unwrap_err())
    }
    let messages = [
        refusal::<f32>("array real general", "1 1; 1e39"),
        refusal::<f16>("array integer general", "1 1; 70000"),
        refusal::<i8>("array integer general", "2 1; 127; 128"),
        refusal::<i8>("array real general", "1 1; 0.5"),
        refusal::<i8>("array integer skew-symmetric", "2 2; -128"),
        refusal::<i8>("coordinate integer general", "1 1 2; 1 1 100; 1 1 100"),
        refusal::<f64>("array complex general", "2 1; 1 0; 1 -2"),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}

/// Enough entries for many blocks and several threads, in random order and with repeats.
fn long_file(line_end: &str) -> (String, Matrix<f64>) {
    let (mut random, count) = (fastrand::Rng::with_seed(7), 150_000);
    let entry = |_| {
        (
            random.usize(..9000),
            random.usize(..500),
            f64::from(random.i16(..)) / 64.0,
        )
    };
    let triplets: Vec<_> = (0..count).map(entry).collect();
    let mut text = format!("{REAL}9000 500 {count}{line_end}");
    for (row, col, value) in &triplets {
        write!(text, "{} {} {value}{line_end}", row + 1, col + 1).unwrap();
    }
    let expected = Coo::from_triplets((9000, 500), triplets)
        .unwrap()
        .to_csr()
        .unwrap();
    (text, Matrix::Sparse(expected))
}

#[test]
fn threads_change_neither_the_result_nor_the_line_of_an_error() {
    let scratch = Scratch::new();
    for (line_end, threads) in [("\n", 1), ("\n", 4), ("\r\n", 2), ("\r", 3)] {
        let read = |text: &str| {
            read_with(
                ReadOptions::new().with_threads(threads),
                &scratch.file("a.mtx", text),
            )
        };
        let (text, expected) = long_file(line_end);
        assert!(read(&text).unwrap().0 == expected);

        let too_long = text.replacen(" 150000", " 100000", 1) + "nonsense";
        assert_eq!(read(&too_long).unwrap_err().line(), Some(100_003));
        let mut lines: Vec<_> = text
            .split_inclusive(line_end.chars().last().unwrap())
            .collect();
        (lines[70_000], lines[140_000]) = ("1 1 one\n", "1 1 two\n");
        assert!(message(&read(&lines.concat()).unwrap_err()).contains("`one`"));
    }
}

#[test]
fn a_compressed_stream_cannot_run_on_without_entries() {
    let bomb = |filler| {
        [
            gzip(CLEAN.as_bytes()),
            gzip(&vec![filler; 1 << 20]).repeat(64),
        ]
        .concat()
    };
    let read = |filler| {
        let options = ReadOptions::new().with_memory_limit(1 << 20);
        read_with::<f64>(options, &Scratch::new().file("a.mtx.gz", bomb(filler))).unwrap_err()
    };
    assert!(message(&read(b'\n')).contains("MiB for 3 entries; nearly all of it is comments"));
    assert_eq!(
        message(&read(b'7')),
        "a.mtx.gz: line 6: the line is longer than 16.0 MiB"
    );
}

/// Numbers are parsed where they lie in the text, so what follows their line must not matter.
#[test]
fn a_line_reads_the_same_wherever_it_lies() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (blanks, comment) = ([" ", " ", " ", "\t", "  ", ""], format!("%{:99}\n", ""));
    let words = "1 2 3 03 0 4 -1 +2 2.5 -.5 1e2 1e 3- 123456789 x %"
        .split(' ')
        .collect::<Vec<_>>();
    let kinds = [
        ("coordinate real", "3 3 1", 3),
        ("coordinate integer", "3 3 1", 3),
        ("coordinate pattern", "3 3 1", 2),
        ("coordinate complex", "3 3 1", 4),
        ("array real", "1 1", 1),
    ];
    for (kind, size, fields) in kinds {
        let mut accepted = 0;
        for _ in 0..200 {
            let mut line = String::new();
            for _ in 0..fields {
                let choices = if rng.bool() { 3 } else { words.len() };
                line += words[rng.usize(..choices)];
                line += blanks[rng.usize(..blanks.len())];
            }
            line += ["\n", "\r\n"][rng.usize(..2)];
            let [last, within] = ["", &comment].map(|after| {
                let text = file(
                    &format!("{kind} general"),
                    &format!("{size}\n{comment}{line}{after}"),
                );
                parse::<c64>(text).map(|(matrix, _)| elements(matrix)).ok()
            });
            assert_eq!(last, within, "{kind}: {line:?}");
            accepted += usize::from(last.is_some());
        }
        assert!(accepted > 10, "{kind}: {accepted}");
    }
}

proptest! {
    #[test]
    fn text_round_trips_exactly(bits in prop::collection::vec(any::<u64>(), 1..60)) {
        let values: Vec<_> = bits.into_iter().map(f64::from_bits).filter(|x| !x.is_nan()).collect();
        let scratch = Scratch::new();
        io::write(scratch.path("a.mtx"), &Tensor::from_vec(values.clone(), [values.len()])?)?;
        let read = elements::<f64>(io::read(scratch.path("a.mtx"))?);
        prop_assert_eq!(bytemuck::cast_slice::<_, u64>(&read), bytemuck::cast_slice::<_, u64>(&values));
    }

    #[test]
    fn decimals_round_as_the_standard_library_does(
        numbers in prop::collection::vec("[-+]?[0-9]{1,10}(\\.[0-9]{0,24})?([eE][-+]?[12]?[0-8]{1,2})?", 40)
    ) {
        let expected: Vec<f64> = numbers.iter().map(|number| number.parse().unwrap()).collect();
        check(file("array real general", &format!("40 1; {}", numbers.join("; "))), &expected, "");
    }
}
