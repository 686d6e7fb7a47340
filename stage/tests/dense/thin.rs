//! A few rows times a large matrix, in each layout of that matrix.

use tilewise_core::simd::{Extension, Isa};
use tilewise_core::{Element, Epilogue, Mnk, Serial, bf16, f16};
use tilewise_stage::{GemmOptions, GemmPlan, Method, Operand, Packed, PlanOptions, gemm};

use crate::support::{Matrix, Order, check, for_each_type, reference};

for_each_type!(every_height_and_every_remainder, panels_serve_every_height);

/// Options that force each thin kernel that the host has for `T`.
fn every_thin_kernel<T: Element>() -> impl Iterator<Item = PlanOptions> {
    Isa::available().flat_map(|isa| {
        let options = PlanOptions::new()
            .with_isa(isa)
            .with_method(Method::MatrixVector);
        let is_thin =
            |extension: &Extension| !matches!(extension, Extension::Amx | Extension::Bf16);
        (isa.extensions(T::DTYPE).filter(is_thin))
            .map(move |extension| options.with_extension(extension))
    })
}

fn every_height_and_every_remainder<T: Element>() {
    for options in every_thin_kernel::<T>() {
        for order in [Order::Rows, Order::Columns, Order::Reversed] {
            let heights = (1..=9).chain([32]).map(|m| Mnk::new(m, 131, 75));
            let widths = (3..=67).map(|n| Mnk::new(3, n, 33));
            let depths = (0..=67).map(|k| Mnk::new(2, 65, k));
            // These span several pieces of the columns, and several passes along k.
            let large = [Mnk::new(5, 1700, 35), Mnk::new(7, 19, 4700)];
            for (nth, size) in heights.chain(widths).chain(depths).chain(large).enumerate() {
                let other = Order::ALL[nth % 4];
                assert!(check::<T>(size, [other, order, other], Some(&options)));
            }
        }
    }
}

fn panels_serve_every_height<T: Element>() {
    for [n, k] in [[131, 150], [33, 1301], [900, 21]] {
        let b = Matrix::<T>::whole([k, n], Order::Columns, 2);
        let packed = Packed::rhs(b.view()).unwrap();
        for m in 1..=9 {
            let a = Matrix::<T>::whole([m, k], Order::Rows, 1);
            let expected = reference(a.view(), b.view());
            for options in every_thin_kernel::<T>() {
                let mut c = Matrix::<T::Acc>::poisoned([m, n], Order::Rows);
                let run = GemmOptions::new().with_plan_options(&options);
                gemm(c.view_mut(), a.view(), &packed, &Epilogue::new(), run).unwrap();
                assert!(c.values() == expected, "{m}×{n}×{k} with {options:?}");
            }
        }
    }
}

#[test]
fn an_infinity_in_the_last_row_meets_no_padding() {
    fn check_type<T: Element>() {
        let a = Matrix::from_fn([3, 67], Order::Rows, |_, _| T::ONE);
        let weight = |row, _| T::from_f64(if row == 66 { f64::INFINITY } else { 1.0 });
        for order in [Order::Rows, Order::Columns] {
            let b = Matrix::from_fn([67, 300], order, weight);
            let packed = Packed::rhs(b.view()).unwrap();
            for options in every_thin_kernel::<T>() {
                for b in [Operand::from(b.view()), (&packed).into()] {
                    let mut c = Matrix::<T::Acc>::poisoned([3, 300], Order::Rows);
                    let run = GemmOptions::new().with_plan_options(&options);
                    gemm(c.view_mut(), a.view(), b, &Epilogue::new(), run).unwrap();
                    assert!(c.values().iter().all(|sum| sum.re == f64::INFINITY));
                }
            }
        }
    }
    check_type::<f32>();
    check_type::<f16>();
    check_type::<bf16>();
}

#[test]
fn up_to_eight_narrow_rows_copy_no_weights() {
    fn check_type<T: Element>() {
        for order in [Order::Rows, Order::Columns] {
            let b = Matrix::<T>::whole([200, 300], order, 2);
            let packed = Packed::rhs(b.view()).unwrap();
            for (m, is_packed) in (1..=8).flat_map(|m| [(m, false), (m, true)]) {
                let b = if is_packed {
                    Operand::from(&packed)
                } else {
                    b.view().into()
                };
                let a = Matrix::<T>::whole([m, 200], Order::Rows, 1);
                let mut c = Matrix::<T::Acc>::poisoned([m, 300], Order::Rows);
                let mut plan =
                    GemmPlan::<T>::new(Mnk::new(m, 300, 200), &PlanOptions::new()).unwrap();
                plan.run(c.view_mut(), a.view(), b, &Epilogue::new(), &Serial)
                    .unwrap();
                // AMX copies the rows, but it reads panels in place.
                let has_tiles = is_packed && plan.extension() == Extension::Amx;
                assert!(
                    plan.method() == Method::MatrixVector || has_tiles,
                    "{plan:?}"
                );
            }
        }
    }
    check_type::<f16>();
    check_type::<bf16>();
    check_type::<i8>();
}
