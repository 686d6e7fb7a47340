//! Matrices with far more rows than entries. Under a small memory limit, whatever goes by the rows
//! is refused, so an answer shows that the operation went by the entries.

use tilewise::{Array, Context, Coo, Csr, DType, Device, Format, SparseTensor};

const SIDE: usize = 1_000_000_000;
const ENTRIES: usize = 1000;

fn limited() -> Context {
    let builder = Context::builder().with_device(Device::Cpu).with_threads(2);
    builder.with_memory_limit(1 << 20).build().unwrap()
}

fn vertex(step: usize) -> usize {
    step % ENTRIES * 999_983
}

/// The triplets that join each vertex of a ring to the one `stride` further on, in order.
fn ring(stride: usize, weight: f64) -> Vec<(usize, usize, f64)> {
    (0..ENTRIES)
        .map(|step| (vertex(step), vertex(step + stride), weight))
        .collect()
}

fn unsorted(triplets: Vec<(usize, usize, f64)>) -> Coo<f64> {
    Coo::from_triplets((SIDE, SIDE), triplets.into_iter().rev()).unwrap()
}

fn triplets(array: tilewise::Result<Array>) -> Vec<(usize, usize, f64)> {
    let array = array.unwrap();
    let matrix = array.sparse::<f64>().unwrap();
    assert_eq!(matrix.format(), Format::Coo);
    matrix.entries().collect()
}

#[test]
fn operators_go_by_the_entries() {
    let (cx, a) = (limited(), unsorted(ring(1, 3.0)));
    assert_eq!(triplets(cx.matmul(&a, &a)), ring(2, 9.0));
    assert_eq!(triplets(cx.transpose(&a)), ring(ENTRIES - 1, 3.0));
    assert_eq!(triplets(cx.to_sparse(&a, Format::Coo)), ring(1, 3.0));
    assert_eq!(triplets(cx.download(&cx.upload(&a).unwrap())), ring(1, 3.0));
    assert_eq!(
        triplets(cx.cast(&cx.cast(&a, DType::I8).unwrap(), DType::F64)),
        ring(1, 3.0)
    );
    assert_eq!(triplets(cx.add(&a, &a)), ring(1, 6.0));
    assert_eq!(triplets(cx.sub(&a, &unsorted(ring(1, 1.0)))), ring(1, 2.0));
    assert_eq!(triplets(cx.mul(&a, &a)), ring(1, 9.0));
    assert_eq!(triplets(cx.mul(&a, &unsorted(ring(2, 1.0)))), []);
    assert_eq!(cx.item(&cx.sum(&a).unwrap()).unwrap().re(), 3000.0);

    let mut copy = cx.upload(&a).unwrap();
    cx.copy(&mut copy, &unsorted(ring(1, 4.0))).unwrap();
    cx.scale(&mut copy, 2.0).unwrap();
    assert_eq!(triplets(Ok(copy)), ring(1, 8.0));
}

#[test]
fn a_plan_takes_new_values_and_refuses_other_positions() {
    let (cx, a) = (limited(), unsorted(ring(1, 3.0)));
    let mut plan = cx.plan_sparse(&a, &a).unwrap();
    let c = plan.run(&unsorted(ring(1, 5.0)), &a).unwrap();
    assert_eq!(triplets(cx.download(c)), ring(2, 15.0));

    let mut moved = ring(1, 3.0);
    moved[2].0 += 1;
    let error = plan.run(&unsorted(moved), &a).unwrap_err().to_string();
    assert!(error.contains("row 1999966 has other columns"), "{error}");
}

#[test]
fn one_entry_in_a_very_wide_row_multiplies_its_transpose() {
    let cx = limited();
    let row: Csr<f64> =
        Csr::new((1, 200_000_000), vec![0, 1], vec![123_456_789], vec![3.0]).unwrap();
    let square = [(123_456_789, 123_456_789, 9.0)];
    assert_eq!(triplets(cx.matmul(&row.view().transposed(), &row)), square);
    let column = cx.transpose(&row).unwrap();
    assert_eq!(triplets(cx.matmul(&column, &row)), square);
    assert_eq!(
        cx.matmul(&row, &column)
            .unwrap()
            .into_csr::<f64>()
            .unwrap()
            .values(),
        [9.0]
    );
}

#[test]
fn formats_with_offsets_are_refused_over_the_limit() {
    let (cx, a) = (limited(), unsorted(ring(1, 3.0)));
    for &format in Format::ALL.iter().filter(|&&format| format != Format::Coo) {
        let error = cx.to_sparse(&a, format).unwrap_err().to_string();
        assert!(
            error.contains("4000000004 bytes, over the limit"),
            "{format}: {error}"
        );
    }
}

#[test]
fn a_result_in_coo_still_converts_to_csr() {
    let tall: Coo<f64> = Coo::from_triplets((100_000, 2), [(99_999, 1, 2.0)]).unwrap();
    let sum = limited().add(&tall, &tall).unwrap();
    assert_eq!(sum.sparse::<f64>().unwrap().format(), Format::Coo);
    assert_eq!(sum.into_csr::<f64>().unwrap().get(99_999, 1), Some(4.0));
}
