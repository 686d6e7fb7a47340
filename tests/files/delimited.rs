//! Edge lists and tables as programs, spreadsheets and people save them.

use std::fmt::Write;
use std::fs;

use proptest::prelude::*;
use tilewise::io::{self, Error, ErrorKind, Matrix, ReadOptions, Warning};
use tilewise_core::{Element, Tensor, c32};
use tilewise_sparse::{Coo, SparseTensor};

use crate::support::{Scratch, elements, gzip, message, read_with};

/// `suffix` is `:edges`, `:table` or empty.
fn parse<T: Element>(
    suffix: &str,
    text: impl AsRef<[u8]>,
) -> Result<(Matrix<T>, Vec<Warning>), Error> {
    let scratch = Scratch::new();
    scratch.file("a.csv", text);
    let options = ReadOptions::new()
        .with_threads(3)
        .with_memory_limit(8 << 20);
    read_with(options, &scratch.path(&format!("a.csv{suffix}")))
}

#[track_caller]
fn check(suffix: &str, text: impl AsRef<[u8]>, expected: &[f64]) {
    let shown = String::from_utf8_lossy(text.as_ref()).into_owned();
    let (matrix, warnings) =
        parse::<f64>(suffix, text).unwrap_or_else(|error| panic!("{shown:?}: {error}"));
    assert_eq!(
        (&elements(matrix)[..], &warnings[..]),
        (expected, &[][..]),
        "{shown:?}"
    );
}

#[test]
fn an_untidy_table_reads_like_a_clean_one() {
    let clean = "0.5,2\n-3,0\n";
    for text in [
        "5.000000000000000000e-01 2.000000000000000000e+00\n-3.000000000000000000e+00 0.0\n",
        "  0.5 \t 2\n -3   0  ",
        "0.5\t2\n-3 0\n",
        "0.5, \"2\"\r-3 , 0\r",
        "sep=;\r\n0,5;2\r\n;\r\n-3;0\r\n",
        "0.5|2\n-3|0\n",
        "\u{feff}\"0.5\",\"2\"\n\"-3\",\"0\"\n",
        "Results for 2024,\n,\n\"Mass, dry\",\"Length\n(mm)\"\n0.5,2\n\n-3,0\n,\n",
        "% a \"remark\n0.5,2 # first\n  # another\n-3,0\n",
        ",0.5,2,,\n,-3,0,,\n",
        "\x0C\n0.5,2\n-3,0\n",
        "Results for this year\t\t\n0.5\t2\t\n-3\t0\t\n",
        "Results, dry, final\n,a,b\n,0.5,2\n,-3,0\n",
    ] {
        check(":table", text, &[0.5, 2.0, -3.0, 0.0]);
    }
    let utf16: Vec<_> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        utf16,
        gzip(clean.as_bytes()),
        [b"Gr\xF6\xDFe,\xB5\n", clean.as_bytes()].concat(),
    ] {
        check(":table", bytes, &[0.5, 2.0, -3.0, 0.0]);
    }
    check("", "x\n1\n10\n", &[1.0, 10.0]);
    check(
        "",
        "0 1 2 3\n4 5 6 7\n",
        &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0],
    );
}

#[test]
fn an_edge_list_is_square_to_its_largest_vertex() {
    check(
        ":edges",
        "# Directed graph\n# From To\n0\t1\n1\t0\n",
        &[0.0, 1.0, 1.0, 0.0],
    );
    check(
        ":edges",
        "source;target;weight\n0;1;2,5\n0;1;1\n",
        &[0.0, 3.5, 0.0, 0.0],
    );
    check(":edges", "Friends\n0,1\n", &[0.0, 1.0, 0.0, 0.0]);
    check(":edges", "1.0e+00 0.0e+00 7\n", &[0.0, 0.0, 7.0, 0.0]);
    let expected = Coo::from_triplets((4_294_967_295, 4_294_967_295), [(4_294_967_294, 3, 1.0)]);
    assert_eq!(
        parse(":edges", "4294967294 3").unwrap().0,
        Matrix::Hypersparse(expected.unwrap())
    );
}

#[test]
fn what_is_wrong_or_ambiguous_names_the_line_and_the_cause() {
    let messages = [
        ("", "1,2\n3,4\n"),
        ("", "# nothing\n"),
        (
            ":table",
            "%%MatrixMarket matrix array real general\n1 1\n1\n",
        ),
        (":table", "1,2\n\n3\n"),
        (":table", "1,2,3\n4,,6\n"),
        (":table", "1\t2\t3\n4\t\t6\t7\n"),
        (":table", ",1,2\n3,4,\n"),
        (":table", ",0,1\n0,5,6\n"),
        (":table", "1,2\r\n3,x\r\n"),
        (":table", "1,x\n3,4\n"),
        (":table", "a,1\nb,2\n"),
        (":table", "NA,NA\n3,4\n"),
        (":table", "1,2\n#N/A,4\n"),
        (":table", "1,2\n3,50%\n"),
        (":table", "1,2\n3,\"4\n5,6\n"),
        (":table", "1,5 2,5\n"),
        (":table", "\"1,500\",2\n"),
        (":table", "1.500;2,5\n"),
        (":table", "1 500\t2 500\n"),
        (":table", "2024-01-02,2\n"),
        (":table", "1e999\n"),
        (":edges", "alice bob\nbob carol\n"),
        (":edges", "0 1 1 1700000000\n"),
        (":edges", "0 1\n1 2 3\n"),
        (":edges", "0 1\n-1 2\n"),
        (":edges", "0 1.5\n"),
        (":edges", "about 0\t1\n1\t2\n"),
        (":edges", "Weight,From,To\n1,2,3\n"),
        (":table", "1\n−2\n"),
        (":edges", "0 4294967295\n"),
        (":edges", ",source,target\n0,1,2\n1,2,0\n"),
        (":table", "\tdry mass\twet mass\n0\t0.5\t2\n"),
        (":table", "\"a\" \"b\"\n\"1\" 0.5 2\n"),
        (":edges", "source,target,weight\n0,1,\n1,0,\n"),
        (":table", "Masse\n1,5\n2,25\n"),
        (":edges", "to,from\nid,id\n0,1\n"),
    ]
    .map(|(suffix, text)| {
        format!(
            "{text:?}\n    {}",
            message(&parse::<f64>(suffix, text).unwrap_err())
        )
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_numbered_first_row_and_a_rounded_integer_give_a_warning() {
    assert_eq!(
        parse::<f64>(":table", "0,1\n0.5,2.0\n").unwrap().1,
        [Warning::NumberedRow]
    );
    let (_, warnings) = parse::<f64>("", "9007199254740993").unwrap();
    assert!(matches!(warnings[..], [Warning::RoundedInteger(..)]));
}

#[test]
fn threads_change_neither_the_result_nor_the_line_of_an_error() {
    let (mut random, mut text) = (
        fastrand::Rng::with_seed(7),
        String::from("from,to,weight\r\n"),
    );
    let edges: Vec<_> = (0..30_000)
        .map(|nth| (random.usize(..900), nth % 900, random.i64(..) >> 8))
        .collect();
    for (source, target, weight) in &edges {
        write!(text, "{source},{target},{weight}\r\n").unwrap();
    }
    let expected = Coo::from_triplets((900, 900), edges)
        .unwrap()
        .to_csr()
        .unwrap();
    assert!(parse::<i64>(":edges", &text).unwrap().0 == Matrix::Sparse(expected));
    assert_eq!(
        parse::<i64>(":edges", text + "1,2").unwrap_err().line(),
        Some(30_002)
    );
}

#[test]
fn a_stream_is_refused_as_soon_as_it_passes_the_limit() {
    let bomb = gzip("1 1\n".repeat(1 << 16).as_bytes()).repeat(1 << 12);
    for (suffix, most_lines) in [(":edges", 400_000), (":table", 600_000)] {
        let refusal = parse::<f64>(suffix, &bomb).unwrap_err();
        assert!(
            matches!(refusal.kind(), ErrorKind::TooLarge { .. })
                && refusal.line() < Some(most_lines),
            "{refusal}"
        );
    }
}

#[test]
fn the_name_picks_the_separator_and_no_shape_is_lost() {
    let scratch = Scratch::new();
    let graph = |order| Coo::<i32>::from_triplets((order, order), [(0, 1, 1), (1, 0, 1)]).unwrap();
    for (order, file, suffix, text) in [
        (2, "a.csv", "table", "0,1\n1,0\n"),
        (2, "a.tsv", "edges", "0\t1\n1\t0\n"),
        (4, "a.txt", "edges", "0 1 1\n1 0 1\n3 3 0\n"),
    ] {
        io::write(scratch.path(&format!("{file}:{suffix}")), &graph(order)).unwrap();
        assert_eq!(fs::read_to_string(scratch.path(file)).unwrap(), text);
    }
    let wide = Tensor::<f32>::zeros([1, 2]).unwrap();
    assert!(
        message(&io::write(scratch.path("a.txt:edges"), &wide).unwrap_err())
            .contains("cannot be 1×2")
    );
    let complex = wide.cast::<c32>().unwrap();
    assert!(
        message(&io::write(scratch.path("a.txt:table"), &complex).unwrap_err()).contains("complex")
    );
}

fn square() -> impl Strategy<Value = Tensor<f64>> {
    let value = prop_oneof![
        Just(0.0),
        (-9..9).prop_map(f64::from),
        prop::num::f64::NORMAL
    ];
    (1..6_usize).prop_flat_map(move |order| {
        prop::collection::vec(value.clone(), order * order)
            .prop_map(move |values| Tensor::from_vec(values, [order, order]).unwrap())
    })
}

proptest! {
    #[test]
    fn text_round_trips_exactly(matrix in square(), name in r"a\.(csv|tsv|txt)(\.gz)?:(edges|table)") {
        let scratch = Scratch::new();
        io::write(scratch.path(&name), &matrix)?;
        prop_assert_eq!(io::read(scratch.path(&name))?.into_dense()?, matrix);
    }

    #[test]
    fn every_dialect_gives_the_same_table(
        matrix in square(),
        separator in "[,;\t ] ?",
        quote in "\"?",
        end in "(\n|\r|\r\n)(# remark\n)?\n?",
        heading in "\u{feff}?(A title\n)?(x,y\n)?",
    ) {
        let order = matrix.shape()[0];
        let mark = if separator.starts_with(';') && order > 1 { "," } else { "." };
        let cell = |value: &f64| format!("{quote}{value:e}{quote}").replace('.', mark);
        let row = |row: &[f64]| row.iter().map(cell).collect::<Vec<_>>().join(&separator) + &end;
        let rows: String = matrix.as_slice().chunks(order).map(row).collect();
        prop_assert_eq!(parse(":table", heading + &rows)?.0, Matrix::Dense(matrix));
    }

    #[test]
    fn one_spoilt_cell_is_an_error(
        separator in "[,;\t]",
        place in 0..9_usize,
        spoilt in r"|x|NA|1\.2\.3|5%|#N/A|1-2|\$4",
    ) {
        let mut cells = ["7"; 9];
        cells[place] = &spoilt;
        let rows: Vec<_> = cells.chunks(3).map(|row| row.join(&separator)).collect();
        prop_assert!(parse::<f64>(":table", rows.join("\n")).is_err());
    }
}
