//! Matrices in awkward layouts, and the product by its definition.

use tilewise_core::simd::Isa;
use tilewise_core::{
    Element, Epilogue, MatrixView, MatrixViewMut, Mnk, TensorView, TensorViewMut, c64,
};
use tilewise_stage::{CacheSizes, GemmError, GemmOptions, PlanOptions, gemm};

/// Caches so small that a few dozen rows and columns span several blocks.
pub(crate) fn tiny_caches() -> CacheSizes {
    CacheSizes::new(1024, 4096)
}

/// Options that force each instruction set that the host has, with each of its extensions for `T`.
pub(crate) fn every_kernel<T: Element>() -> impl Iterator<Item = PlanOptions> {
    Isa::available().flat_map(|isa| {
        let options = PlanOptions::new().with_isa(isa);
        (isa.extensions(T::DTYPE)).map(move |extension| options.with_extension(extension))
    })
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Order {
    Rows,
    Columns,
    /// Rows, from the last to the first.
    Reversed,
    /// Neither axis is contiguous.
    Scattered,
}

impl Order {
    pub(crate) const ALL: [Self; 4] = [Self::Rows, Self::Columns, Self::Reversed, Self::Scattered];
}

/// NaN, or for integers a value that no test produces.
pub(crate) fn poison<T: Element>() -> T {
    T::from_f64(if T::DTYPE.is_integer() { 1e9 } else { f64::NAN })
}

/// A matrix with poison around and between its rows.
#[derive(Clone)]
pub(crate) struct Matrix<T> {
    buffer: Vec<T>,
    size: [usize; 2],
    strides: [isize; 2],
    offset: usize,
}

impl<T: Element> Matrix<T> {
    pub(crate) fn from_fn(
        size: [usize; 2],
        order: Order,
        mut value: impl FnMut(usize, usize) -> T,
    ) -> Self {
        let [rows, columns] = size.map(|side| side as isize);
        let (strides, offset) = match order {
            Order::Rows => ([columns + 1, 1], 3),
            Order::Columns => ([1, rows + 1], 3),
            Order::Reversed => ([-columns - 1, 1], size[0] * (size[1] + 1)),
            Order::Scattered => ([2 * columns + 1, 2], 3),
        };
        let buffer = vec![poison(); 2 * (size[0] + 1) * (size[1] + 1) + 70];
        let mut matrix = Self {
            buffer,
            size,
            strides,
            offset,
        };
        let mut view = matrix.view_mut();
        for (row, column) in positions(size) {
            *view.get_mut(row, column).unwrap() = value(row, column);
        }
        matrix
    }

    /// Small whole numbers, whose sums are exact in any order.
    pub(crate) fn whole(size: [usize; 2], order: Order, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut part = || f64::from(random.i8(-4..=4));
        Self::from_fn(size, order, |_, _| T::from_c64(c64::new(part(), part())))
    }

    /// Fractions, whose sums depend on their order.
    pub(crate) fn random(size: [usize; 2], order: Order, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut part = || random.f64() - 0.5;
        Self::from_fn(size, order, |_, _| T::from_c64(c64::new(part(), part())))
    }

    /// Integers of all magnitudes that an `i8` has.
    pub(crate) fn bytes(size: [usize; 2], order: Order, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self::from_fn(size, order, |_, _| T::from_i64(random.i8(..).into()))
    }

    pub(crate) fn poisoned(size: [usize; 2], order: Order) -> Self {
        Self::from_fn(size, order, |_, _| poison())
    }

    pub(crate) fn view(&self) -> MatrixView<'_, T> {
        let view = TensorView::new(&self.buffer[..], self.size).with_strides(self.strides);
        view.with_offset(self.offset)
            .finish()
            .unwrap()
            .into_matrix()
            .unwrap()
    }

    pub(crate) fn view_mut(&mut self) -> MatrixViewMut<'_, T> {
        let view = TensorViewMut::new(&mut self.buffer[..], self.size).with_strides(self.strides);
        view.with_offset(self.offset)
            .finish()
            .unwrap()
            .into_matrix()
            .unwrap()
    }

    /// The elements, row by row, after checking that the poison around them is intact.
    pub(crate) fn values(&self) -> Vec<c64> {
        let mut rest = self.clone();
        let mut view = rest.view_mut();
        let take = |(row, column)| {
            std::mem::replace(view.get_mut(row, column).unwrap(), poison()).to_c64()
        };
        let values = positions(self.size).map(take).collect();
        let intact = |x: &T| bytemuck::bytes_of(x) == bytemuck::bytes_of(&poison::<T>());
        assert!(rest.buffer.iter().all(intact), "written outside the matrix");
        values
    }
}

pub(crate) fn positions([rows, columns]: [usize; 2]) -> impl Iterator<Item = (usize, usize)> {
    (0..rows).flat_map(move |row| (0..columns).map(move |column| (row, column)))
}

/// `A·B`, row by row.
pub(crate) fn reference<T: Element>(a: MatrixView<'_, T>, b: MatrixView<'_, T>) -> Vec<c64> {
    let rows = |matrix: MatrixView<'_, T>| -> Vec<c64> {
        positions(matrix.size())
            .map(|(i, j)| matrix.get(i, j).unwrap().to_c64())
            .collect()
    };
    let (size, k) = ([a.rows(), b.columns()], a.columns());
    let (a, b) = (rows(a), rows(b.transposed()));
    positions(size)
        .map(|(i, j)| (0..k).map(|p| a[i * k + p] * b[j * k + p]).sum())
        .collect()
}

/// Multiplies whole numbers into a poisoned output, and demands the exact product. Says whether
/// the options suited the operands.
pub(crate) fn check<T: Element>(
    size: Mnk,
    orders: [Order; 3],
    options: Option<&PlanOptions>,
) -> bool {
    let Mnk { m, n, k } = size;
    let (a, b) = (
        Matrix::<T>::whole([m, k], orders[0], 1),
        Matrix::<T>::whole([k, n], orders[1], 2),
    );
    let mut c = Matrix::<T::Acc>::poisoned([m, n], orders[2]);
    let run = options.map_or_else(GemmOptions::new, |options| {
        GemmOptions::new().with_plan_options(options)
    });
    match gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), run) {
        Err(GemmError::Unsuitable { .. }) => return false,
        other => other.unwrap(),
    }
    assert!(
        c.values() == reference(a.view(), b.view()),
        "{} {size} in {orders:?} with {options:?}",
        T::DTYPE
    );
    true
}

/// Makes a test of a generic function for each element type.
macro_rules! for_each_type {
    ($($test:ident),+) => {$(
        mod $test {
            crate::support::for_each_type!(@ $test: f32, f64, f16, bf16, c32, c64, i8, i32, i64);
        }
    )+};
    (@ $test:ident: $($type:ident),+) => {$(
        #[test]
        fn $type() {
            #[allow(unused_imports)]
            use tilewise_core::{bf16, c32, c64, f16};
            super::$test::<$type>();
        }
    )+};
}
pub(crate) use for_each_type;
