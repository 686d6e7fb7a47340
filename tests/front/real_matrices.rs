//! Every real matrix of the reference collection times a vector, a dense matrix and its transpose.

use std::path::Path;

use tilewise::dispatch::Subject;
use tilewise::io::Reader;
use tilewise::{Context, Csr, Element, SparseTensor, Tensor};

use crate::support::{choices, chosen, cpu, skip};

#[test]
fn agree_with_a_plain_reference_on_the_cpu() {
    check_all::<f64>(&cpu());
}

#[cfg(feature = "vulkan")]
#[test]
fn agree_with_a_plain_reference_on_vulkan() {
    crate::support::vulkan().iter().for_each(check_all::<f32>);
}

fn check_all<T: Element>(context: &Context) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/matrices");
    let Ok(entries) = folder.read_dir() else {
        return skip("there is no ../shared/matrices");
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut checked = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "gz")) {
        let reader = Reader::open(&path).unwrap();
        if !reader.dtype().is_complex() {
            println!("{}", path.display());
            let a = reader.read::<T>().unwrap().into_sparse().unwrap();
            times_dense(context, &a, &[a.shape().1]);
            times_dense(context, &a, &[a.shape().1, 19]);
            times_transpose(context, &a);
            checked += 1;
        }
    }
    assert!(checked >= 17, "only {checked} real matrices were found");
}

/// A sum in `f64`, with what its rounding error is bounded by.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    magnitude: f64,
    terms: usize,
}

impl Sum {
    fn add<T: Element>(&mut self, a: T, b: T) {
        let term = a.to_f64() * b.to_f64();
        *self = Self {
            value: self.value + term,
            magnitude: self.magnitude + term.abs(),
            terms: self.terms + 1,
        };
    }

    #[track_caller]
    fn check<T: Element>(self, found: T, place: (usize, usize)) {
        // Some products of these matrices are beyond the range of `f32`.
        if !found.is_finite() && !T::from_f64(self.magnitude).is_finite() {
            return;
        }
        // A GPU may flush a term that is too small for a normal `f32`.
        let flushed = if size_of::<T>() == 4 {
            f32::MIN_POSITIVE.into()
        } else {
            f64::MIN_POSITIVE
        };
        let bound = (self.terms + 1) as f64 * (T::DTYPE.epsilon() * self.magnitude + flushed);
        assert!(
            (found.to_f64() - self.value).abs() <= bound,
            "{place:?} is {found}, not {}",
            self.value
        );
    }
}

fn times_dense<T: Element>(context: &Context, a: &Csr<T>, shape: &[usize]) {
    let (mut b, mut random) = (
        Tensor::<T>::zeros(shape).unwrap(),
        fastrand::Rng::with_seed(1),
    );
    b.as_mut_slice()
        .fill_with(|| T::from_f64(random.f64() - 0.5));
    let (c, choices) = choices(context, |context| context.matmul(a, &b).unwrap());
    assert!(chosen(&choices, Subject::Kernel).is_some());
    assert_eq!(chosen(&choices, Subject::Fallback), None);
    if context.device().device.is_vulkan() {
        assert!(
            chosen(&choices, Subject::Device)
                .unwrap()
                .starts_with("vulkan")
        );
    }
    assert_eq!(*c.shape(), [&[a.shape().0], &shape[1..]].concat());

    let n = shape.get(1).copied().unwrap_or(1);
    let mut sums = vec![Sum::default(); a.shape().0 * n];
    for (row, inner, value) in a.entries() {
        (0..n)
            .for_each(|column| sums[row * n + column].add(value, b.as_slice()[inner * n + column]));
    }
    for (index, (sum, found)) in sums
        .into_iter()
        .zip(c.dense::<T>().unwrap().iter())
        .enumerate()
    {
        sum.check(found, (index / n, index % n));
    }
}

fn times_transpose<T: Element>(context: &Context, a: &Csr<T>) {
    let c = context
        .matmul(a, &a.view().transposed())
        .unwrap()
        .into_csr::<T>()
        .unwrap();
    let (rows, columns) = a.shape();
    assert_eq!(c.shape(), (rows, rows));

    let mut by_column = vec![Vec::new(); columns];
    a.entries()
        .for_each(|(row, column, value)| by_column[column].push((row, value)));
    let mut sums = vec![Sum::default(); rows];
    for row in 0..rows {
        let ((inners, values), mut entries) = (a.row(row).unwrap(), 0);
        for (&inner, &left) in inners.iter().zip(values) {
            for &(column, right) in &by_column[inner as usize] {
                entries += usize::from(sums[column].terms == 0);
                sums[column].add(left, right);
            }
        }
        let (columns, values) = c.row(row).unwrap();
        assert!(
            columns.len() == entries && columns.is_sorted(),
            "row {row} has another pattern"
        );
        for (&column, &found) in columns.iter().zip(values) {
            let sum = std::mem::take(&mut sums[column as usize]);
            assert!(sum.terms > 0, "({row}, {column}) should be absent");
            sum.check(found, (row, column as usize));
        }
    }
}
