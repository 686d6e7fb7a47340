//! The plain product, on every instruction set, method and layout.

use proptest::prelude::*;
use tilewise_core::simd::Isa;
use tilewise_core::{Element, Epilogue, MatrixView, MatrixViewMut, Mnk, TensorView, Tiling, c32};
use tilewise_stage::{GemmOptions, GemmPlan, Method, Operand, PlanOptions, gemm};

use crate::support::{Matrix, Order, check, every_kernel, for_each_type, reference, tiny_caches};

const ROW_MAJOR: [Order; 3] = [Order::Rows; 3];

for_each_type!(
    either_side_of_every_edge,
    every_layout_by_every_method,
    within_the_error_bound
);

fn either_side_of_every_edge<T: Element>() {
    for options in every_kernel::<T>() {
        let options = options.with_caches(tiny_caches());
        let packed = options.with_method(Method::Packed);
        let tiling = GemmPlan::<T>::new(Mnk::new(64, 999, 999), &packed)
            .unwrap()
            .tiling()
            .unwrap();
        let (tile, stage) = (tiling.elements_per_tile(), tiling.elements_per_stage());
        // A word holds up to four steps along k.
        let pass = tile.k * size_of::<T::Acc>() / size_of::<T>();
        let around = |edges: [usize; 2]| {
            (0..3).chain(edges.into_iter().flat_map(|edge| edge - 1..=edge + 1))
        };
        let is_edge = |m: &usize| *m < 10 || matches!(m % 16, 15 | 0 | 1);
        for m in (0..=tile.m + 1).filter(is_edge).chain([2 * tile.m + 1]) {
            for n in around([tile.n, stage.n]) {
                for k in around([pass, 2 * pass]) {
                    assert!(check::<T>(Mnk::new(m, n, k), ROW_MAJOR, Some(&options)));
                    assert!(check::<T>(Mnk::new(m, n, k), ROW_MAJOR, Some(&packed)));
                }
            }
        }
        for n in 0..=2 * tile.n + 1 {
            assert!(check::<T>(Mnk::new(15, n, 35), ROW_MAJOR, Some(&options)));
        }
    }
}

fn every_layout_by_every_method<T: Element>() {
    let sizes = [
        Mnk::new(19, 53, 37),
        Mnk::new(1, 70, 45),
        Mnk::new(70, 1, 45),
        Mnk::new(3, 130, 66),
    ];
    for isa in Isa::available() {
        for &method in Method::ALL {
            let options = PlanOptions::new()
                .with_isa(isa)
                .with_caches(tiny_caches())
                .with_method(method);
            let mut ran = 0;
            for (size, nth) in sizes
                .into_iter()
                .flat_map(|size| (0..64).map(move |nth| (size, nth)))
            {
                let orders = [nth % 4, nth / 4 % 4, nth / 16].map(|index| Order::ALL[index]);
                ran += usize::from(check::<T>(size, orders, Some(&options)));
            }
            let possible = T::DTYPE == T::Acc::DTYPE
                || !matches!(method, Method::Streamed | Method::HalfPacked);
            assert_eq!(ran > 0, possible, "{method}");
        }
    }
}

fn within_the_error_bound<T: Element>() {
    let Mnk { m, n, k } = Mnk::new(33, 70, 1100);
    let (a, b) = (
        Matrix::<T>::random([m, k], Order::Rows, 1),
        Matrix::<T>::random([k, n], Order::Rows, 2),
    );
    let mut c = Matrix::<T::Acc>::poisoned([m, n], Order::Rows);
    gemm(
        c.view_mut(),
        a.view(),
        b.view(),
        &Epilogue::new(),
        GemmOptions::new(),
    )
    .unwrap();
    // No term exceeds a half.
    let bound = k as f64 * T::Acc::DTYPE.epsilon() * (k as f64).sqrt();
    for (found, expected) in c.values().into_iter().zip(reference(a.view(), b.view())) {
        assert!(
            (found - expected).magnitude() <= bound,
            "{found} for {expected}"
        );
    }
}

#[test]
fn either_side_of_the_callers_own_blocks() {
    let tiling = Tiling::new(Mnk::new(5, 7, 3)).with_tiles_per_partition(Mnk::new(2, 1, 1));
    let tiling = tiling
        .with_partitions_per_stage([1, 3])
        .with_buffers(2)
        .finish()
        .unwrap();
    let options = PlanOptions::new()
        .with_tiling(tiling)
        .with_method(Method::Packed);
    for size in [9, 10, 11, 20, 21, 22, 43] {
        for order in Order::ALL {
            assert!(check::<f32>(
                Mnk::new(size, size, size),
                [order; 3],
                Some(&options)
            ));
            assert!(check::<i8>(
                Mnk::new(size, size, size),
                [order; 3],
                Some(&options)
            ));
        }
    }
}

#[test]
fn long_vectors_span_several_pieces() {
    for order in Order::ALL {
        for size in [
            Mnk::new(1, 4100, 9),
            Mnk::new(4100, 1, 9),
            Mnk::new(1, 3, 4100),
            Mnk::new(1, 1, 4100),
        ] {
            assert!(check::<f32>(size, [order; 3], None));
            assert!(check::<i8>(size, [order; 3], None));
        }
    }
}

#[test]
fn reversed_and_broadcast_views_are_read_as_they_say() {
    let (data, x) = ([1.0f64, 2.0, 3.0, 4.0], [1.0, 10.0]);
    for (offset, stride, expected) in [(2, -2, [43.0, 21.0]), (0, 0, [21.0, 21.0])] {
        let a = TensorView::new(&data[..], [2, 2])
            .with_strides([stride, 1])
            .with_offset(offset);
        let (a, mut y) = (a.finish().unwrap().into_matrix().unwrap(), [f64::NAN; 2]);
        let (c, b) = (
            MatrixViewMut::column_vector(&mut y),
            MatrixView::column_vector(&x),
        );
        gemm(c, a, b, &Epilogue::new(), GemmOptions::new()).unwrap();
        assert_eq!(y, expected);
    }
}

#[test]
fn either_operand_can_be_conjugated() {
    for [m, n] in [[1, 20], [20, 1], [9, 20]] {
        let (a, b) = (
            Matrix::<c32>::whole([m, 30], Order::Rows, 1),
            Matrix::<c32>::whole([30, n], Order::Rows, 2),
        );
        for flags in [[true, false], [false, true], [true, true]] {
            let operands = [(&a, flags[0]), (&b, flags[1])];
            let [x, y] = operands.map(|(matrix, flag)| {
                let operand = Operand::from(matrix.view());
                if flag { operand.conjugated() } else { operand }
            });
            let mut c = Matrix::<c32>::poisoned([m, n], Order::Rows);
            gemm(c.view_mut(), x, y, &Epilogue::new(), GemmOptions::new()).unwrap();
            let [x, y] = operands.map(|(matrix, flag)| {
                let view = matrix.view();
                Matrix::from_fn(view.size(), Order::Rows, |i, j| {
                    view.get(i, j)
                        .map(|z| if flag { Element::conj(z) } else { z })
                        .unwrap()
                })
            });
            assert_eq!(c.values(), reference(x.view(), y.view()));
        }
    }
}

#[test]
fn a_nan_or_an_infinity_reaches_its_row_and_no_other() {
    for isa in Isa::available() {
        for method in [
            Method::Direct,
            Method::Streamed,
            Method::HalfPacked,
            Method::Packed,
        ] {
            let a = Matrix::from_fn([9, 21], Order::Rows, |i, p| match (i, p) {
                (2, 20) => f32::NAN,
                (8, 0) => f32::INFINITY,
                _ => 1.0,
            });
            let b = Matrix::from_fn([21, 19], Order::Rows, |_, _| 1.0);
            let mut c = Matrix::<f32>::poisoned([9, 19], Order::Rows);
            let options = PlanOptions::new().with_isa(isa).with_method(method);
            let options = GemmOptions::new().with_plan_options(&options);
            gemm(c.view_mut(), a.view(), b.view(), &Epilogue::new(), options).unwrap();
            for (row, values) in c.values().chunks(19).enumerate() {
                assert!(values.iter().all(|value| match row {
                    2 => value.re.is_nan(),
                    8 => value.re == f64::INFINITY,
                    _ => value.re == 21.0,
                }));
            }
        }
    }
}

proptest! {
    #[test]
    fn any_size_and_layout(m in 0..150usize, n in 0..150usize, k in 0..150usize, orders in [0..4usize, 0..4, 0..4]) {
        let orders = orders.map(|index| Order::ALL[index]);
        prop_assert!(check::<f32>(Mnk::new(m, n, k), orders, None));
    }
}
