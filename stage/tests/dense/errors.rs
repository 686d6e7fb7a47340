//! What a refused product says, and that it leaves the output alone.

use tilewise_core::simd::Extension;
use tilewise_core::{Channels, Epilogue, MatrixViewMut, Mnk, Serial, Shape, Tiling};
use tilewise_stage::{
    GemmError, GemmOptions, GemmPlan, Method, Packed, PlanOptions, gemm, product_shape,
};

use crate::support::{Matrix, Order};

fn refusal(run: impl FnOnce(MatrixViewMut<'_, f32>) -> Result<(), GemmError>) -> String {
    let mut c = Matrix::whole([4, 6], Order::Rows, 3);
    let before = c.values();
    let error = run(c.view_mut()).unwrap_err();
    assert_eq!(c.values(), before);
    error.to_string()
}

#[test]
fn each_refusal_names_its_cause() {
    let (a, b) = (
        Matrix::<f32>::whole([4, 5], Order::Rows, 1),
        Matrix::<f32>::whole([5, 6], Order::Rows, 2),
    );
    let (a, b, plain) = (a.view(), b.view(), &Epilogue::new());
    let with = |options: PlanOptions| {
        refusal(|c| {
            gemm(
                c,
                a,
                b,
                plain,
                GemmOptions::new()
                    .with_plan_options(&options)
                    .with_workspace(&mut [0; 8]),
            )
        })
    };
    let tiling = Tiling::new(Mnk::new(2, 4, 2));
    let deep = tiling
        .with_tiles_per_partition(Mnk::new(1, 1, 2))
        .finish()
        .unwrap();
    let messages = [
        refusal(|c| gemm(c, b, b, plain, GemmOptions::new())),
        refusal(|c| gemm(c.transposed(), a, b, plain, GemmOptions::new())),
        refusal(|c| {
            gemm(
                c,
                a,
                b,
                &plain.with_bias(Channels::PerRow(&[1.0])),
                GemmOptions::new(),
            )
        }),
        refusal(|c| gemm(c, a, &Packed::lhs(b)?, plain, GemmOptions::new())),
        refusal(|c| {
            GemmPlan::<f32>::new(Mnk::new(4, 6, 7), &PlanOptions::new())?
                .run(c, a, b, plain, &Serial)
        }),
        refusal(|c| {
            let [a, b] = [a, b].map(|x| Matrix::whole(x.size(), Order::Scattered, 1));
            let options = PlanOptions::new().with_method(Method::MatrixVector);
            let options = GemmOptions::new().with_plan_options(&options);
            gemm::<f32, _, _>(c, a.view(), b.view(), plain, options)
        }),
        with(PlanOptions::new().with_extension(Extension::Vnni)),
        with(PlanOptions::new().with_tiling(deep)),
        with(
            PlanOptions::new()
                .with_tiling(tiling.finish().unwrap())
                .with_method(Method::Packed),
        ),
        "fastest".parse::<Method>().unwrap_err().to_string(),
        product_shape(
            Shape::new([2, 3, 4]).unwrap(),
            Shape::new([3, 4, 5]).unwrap(),
        )
        .unwrap_err()
        .to_string(),
    ];
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn every_method_parses_from_its_name() {
    let listed = "".parse::<Method>().unwrap_err().to_string();
    for &method in Method::ALL {
        assert_eq!(method.to_string().parse(), Ok(method));
        assert!(listed.contains(method.name()));
    }
}

#[test]
fn a_plan_for_matrices_that_cannot_exist_is_refused() {
    let options = PlanOptions::new().with_threads(4);
    for size in [Mnk::new(usize::MAX, 1, 1), Mnk::new(0, usize::MAX / 4, 4)] {
        assert!(GemmPlan::<f32>::new(size, &options).is_err(), "{size}");
    }
    assert!(GemmPlan::<f32>::new(Mnk::new(2, usize::MAX / 8, 2), &options).is_ok());
}
