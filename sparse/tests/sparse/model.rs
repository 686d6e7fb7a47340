//! The specification: a dense table in which a position is absent or holds a value.
//!
//! Values are small whole numbers, which every element type holds and sums exactly in any order, so
//! results are compared for equality.

use std::fmt::Debug;
use std::sync::LazyLock;

use fastrand::Rng;
use proptest::prelude::*;
use tilewise_core::{Element, Executor, Serial, ThreadPool, c64};
use tilewise_sparse::{Coo, Csr, SparseIndex, SparseMatrix, SparseTensor};

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub rows: usize,
    pub cols: usize,
    cells: Vec<Option<c64>>,
}

/// Which values a model may hold besides whole numbers from −3 to 3, zero included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Values {
    Finite,
    NotFinite,
    Complex,
}

impl Values {
    pub(crate) fn draw(self, rng: &mut Rng) -> c64 {
        let mut small = || f64::from(rng.i8(-3..=3));
        let value = c64::new(small(), if self == Self::Complex { small() } else { 0.0 });
        match rng.u8(..150) {
            odd @ ..3 if self == Self::NotFinite => {
                [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][usize::from(odd)].into()
            }
            _ => value,
        }
    }
}

/// The product of two values, with no imaginary part to turn a real infinity into NaN.
pub(crate) fn times(left: c64, right: c64) -> c64 {
    if left.im == 0.0 && right.im == 0.0 {
        (left.re * right.re).into()
    } else {
        left * right
    }
}

impl Model {
    pub(crate) fn from_fn(
        rows: usize,
        cols: usize,
        mut cell: impl FnMut(usize, usize) -> Option<c64>,
    ) -> Self {
        let cells = (0..rows * cols)
            .map(|index| cell(index / cols, index % cols))
            .collect();
        Self { rows, cols, cells }
    }

    pub(crate) fn dense(rows: usize, cols: usize, values: Values, rng: &mut Rng) -> Self {
        Self::from_fn(rows, cols, |_, _| Some(values.draw(rng)))
    }

    /// One of [`PATTERNS`] patterns, each of which some kernel treats specially.
    pub(crate) fn sparse(
        rows: usize,
        cols: usize,
        pattern: u8,
        values: Values,
        rng: &mut Rng,
    ) -> Self {
        let (seed, density, side) = (rng.u64(..), rng.f64().powi(2), rng.usize(2..=5));
        let chance = |key: usize| Rng::with_seed(seed ^ key as u64).f64();
        Self::from_fn(rows, cols, |row, col| {
            let is_stored = match pattern {
                0 => rng.f64() < density,
                1 => rng.f64() < 3.0 / cols as f64,
                // Empty rows, short ones and full ones.
                2 => chance(row) > 0.3 && rng.f64() < chance(row).powi(20) + 0.03,
                3 => chance(row / side * cols + col / side) < density,
                // Diagonals with a few gaps.
                _ => chance(rows + col - row) < 5.0 / cols as f64 && rng.u8(..100) > 0,
            };
            is_stored.then(|| values.draw(rng))
        })
    }

    pub(crate) fn of<T: Element, I: SparseIndex>(matrix: &dyn SparseTensor<T, I>) -> Self {
        let (rows, cols) = matrix.shape();
        let mut model = Self::from_fn(rows, cols, |_, _| None);
        for (row, col, value) in matrix.entries() {
            *model.cells[row * cols + col].get_or_insert_default() += value.to_c64();
        }
        model
    }

    pub(crate) fn get(&self, row: usize, col: usize) -> Option<c64> {
        self.cells[row * self.cols + col]
    }

    pub(crate) fn map(&self, mut cell: impl FnMut(usize, usize, c64) -> Option<c64>) -> Self {
        Self::from_fn(self.rows, self.cols, |row, col| {
            cell(row, col, self.get(row, col)?)
        })
    }

    pub(crate) fn transposed(&self) -> Self {
        Self::from_fn(self.cols, self.rows, |row, col| self.get(col, row))
    }

    /// The same values, with zeros in the absent positions.
    pub(crate) fn filled(&self) -> Self {
        Self::from_fn(self.rows, self.cols, |row, col| {
            Some(self.get(row, col).unwrap_or_default())
        })
    }

    pub(crate) fn times(&self, other: &Self) -> Self {
        Self::from_fn(self.rows, other.cols, |row, col| {
            let product = |inner| Some(times(self.get(row, inner)?, other.get(inner, col)?));
            (0..self.cols)
                .filter_map(product)
                .reduce(|sum, product| sum + product)
        })
    }

    /// The row-major elements.
    pub(crate) fn elements<T: Element>(&self) -> Vec<T> {
        self.cells
            .iter()
            .map(|cell| T::from_c64(cell.unwrap_or_default()))
            .collect()
    }

    fn triplets<T: Element>(&self) -> Vec<(usize, usize, T)> {
        let triplet = |(index, cell): (usize, &Option<c64>)| {
            Some((index / self.cols, index % self.cols, T::from_c64((*cell)?)))
        };
        self.cells.iter().enumerate().filter_map(triplet).collect()
    }

    pub(crate) fn csr<T: Element, I: SparseIndex>(&self) -> Csr<T, I> {
        Coo::from_triplets((self.rows, self.cols), self.triplets())
            .unwrap()
            .to_csr()
            .unwrap()
    }

    /// The matrix in every format. BSR and DIA have more stored zeros than the model.
    pub(crate) fn formats<T: Element, I: SparseIndex>(
        &self,
        rng: &mut Rng,
    ) -> Vec<SparseMatrix<T, I>> {
        let csr = self.csr::<T, I>();
        let mut triplets = self.triplets::<T>();
        for index in (0..triplets.len()).step_by(3) {
            let (row, col, value) = triplets[index];
            triplets[index].2 = T::from_c64(value.to_c64() + 1.0);
            triplets.push((row, col, T::from_f64(-1.0)));
        }
        rng.shuffle(&mut triplets);
        let mut divisor = |size: usize| {
            (1..=rng.usize(1..=6))
                .rfind(|&side| size.is_multiple_of(side))
                .unwrap()
        };
        let block = (divisor(self.rows), divisor(self.cols));
        vec![
            Coo::from_triplets(csr.shape(), triplets).unwrap().into(),
            csr.to_coo().unwrap().into(),
            csr.to_csc().unwrap().into(),
            csr.to_bsr(block).unwrap().into(),
            csr.to_dia().unwrap().into(),
            csr.to_ell(rng.usize(1..=20)).unwrap().into(),
            csr.into(),
        ]
    }

    #[track_caller]
    pub(crate) fn assert_is(&self, expected: &Self, context: impl Debug) {
        assert_eq!(
            (self.rows, self.cols),
            (expected.rows, expected.cols),
            "{context:?}"
        );
        for (index, (found, expected)) in self.cells.iter().zip(&expected.cells).enumerate() {
            let both_nan = [found, expected]
                .iter()
                .all(|cell| cell.is_some_and(c64::is_nan));
            let position = (index / self.cols, index % self.cols);
            assert!(
                found == expected || both_nan,
                "{found:?} at {position:?} should be {expected:?}: {context:?}"
            );
        }
    }

    /// Checks a result, and that its arrays would pass the strict constructor.
    #[track_caller]
    pub(crate) fn assert_matches<T: Element, I: SparseIndex>(
        &self,
        result: &dyn SparseTensor<T, I>,
        context: impl Debug,
    ) {
        let (offsets, indices, values) = result.to_csr().unwrap().into_parts();
        Csr::new(result.shape(), offsets, indices, values).unwrap();
        Self::of(result).assert_is(self, context);
    }
}

pub(crate) const PATTERNS: u8 = 5;

/// A random product: its dimensions, and the seed of the rest.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub size: [usize; 3],
    pub pattern: u8,
    pub values: Values,
    pub seed: u64,
}

impl Case {
    pub(crate) fn any() -> impl Strategy<Value = Self> {
        let dimension = || {
            prop_oneof![
                0..4usize,
                4..100usize,
                (1..15usize).prop_map(|blocks| 6 * blocks)
            ]
        };
        let values = prop_oneof![Just(Values::Finite), Just(Values::NotFinite)];
        (
            [dimension(), dimension(), dimension()],
            0..PATTERNS,
            values,
            any::<u64>(),
        )
            .prop_map(|(size, pattern, values, seed)| Self {
                size,
                pattern,
                values,
                seed,
            })
    }

    /// One case of each pattern, for the types that are not worth a search.
    pub(crate) fn fixed(values: Values) -> impl Iterator<Item = Self> {
        (0..PATTERNS).map(move |pattern| Self {
            size: [78, 66, 147],
            pattern,
            values,
            seed: pattern.into(),
        })
    }

    pub(crate) fn sparse(&self, rows: usize, cols: usize, rng: &mut Rng) -> Model {
        Model::sparse(rows, cols, self.pattern, self.values, rng)
    }
}

pub(crate) const SERIAL: &dyn Executor = &Serial;

pub(crate) fn threads() -> &'static dyn Executor {
    static POOL: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::new(3).unwrap());
    &*POOL
}
