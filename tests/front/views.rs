//! Slices, reshapes, transposes and conjugates as operands, on every device.

use insta::assert_snapshot;
use tilewise::{
    Array, ArrayView, Context, DType, Format, Map, MatmulOptions, Operand, Tensor, Trace, c32, c64,
};

use crate::support::*;

#[path = "../../examples/gmres.rs"]
#[expect(dead_code, reason = "its `main` is the example's")]
mod gmres;

fn on_host(context: &Context, x: &dyn Operand) -> Tensor<c64> {
    elements(&context.download(x).unwrap())
}

/// The operands of the traced calls that moved data or fell back.
fn transfers(trace: &Trace) -> Vec<String> {
    let events = trace.events().into_iter();
    let moving = events
        .filter(|event| event.operator.contains("load") || event.kernel().contains("fallback"));
    moving.map(|event| event.operands.join(", ")).collect()
}

#[test]
fn a_view_is_the_same_on_every_device() {
    // Rows of 10 are those that a device would like to pad.
    let host = dense::<f32>([3, 4, 10], 1);
    let expected = host
        .view()
        .reshaped([6, 20])
        .unwrap()
        .sliced(1, 3..17)
        .unwrap();
    let expected = expected
        .stepped(0, -2)
        .unwrap()
        .reshaped([3, 2, 7])
        .unwrap();
    let expected = expected
        .permuted([1, 2, 0])
        .unwrap()
        .select(0, 1)
        .unwrap()
        .transposed();
    for context in every_device() {
        let x = context.upload(&host).unwrap();
        let view = x
            .view()
            .reshaped([6, 20])
            .unwrap()
            .sliced(1, 3..17)
            .unwrap();
        let view = view.stepped(0, -2).unwrap().reshaped([3, 2, 7]).unwrap();
        let view = view
            .permuted([1, 2, 0])
            .unwrap()
            .select(0, 1)
            .unwrap()
            .transposed();
        assert_eq!(on_host(&context, &view), elements(&expected));
        assert_eq!(
            on_host(&context, &context.duplicate(&view).unwrap()),
            elements(&expected)
        );
        let gram = context
            .verified()
            .matmul(&view, &view.transposed())
            .unwrap();
        assert_eq!(
            on_host(&context, &gram),
            reference(&expected, &expected.transposed())
        );
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn a_mutable_view_writes_its_elements_and_no_others() {
    for context in every_device() {
        let mut x = context.zeros([3, 3], DType::F32).unwrap();
        context
            .fill(&mut x.view_mut().select(1, 0).unwrap(), 7.0)
            .unwrap();
        let mut corner = x
            .view_mut()
            .sliced(0, 1..3)
            .unwrap()
            .sliced(1, 1..3)
            .unwrap()
            .transposed();
        let (column, row) = (
            Tensor::from_vec(vec![1.0f32, 2.0], [2, 1]).unwrap(),
            Tensor::from_vec(vec![1.0f32, 10.0], [1, 2]).unwrap(),
        );
        context
            .matmul_into(&mut corner, &column, &row, MatmulOptions::new())
            .unwrap();
        context
            .upload_into(
                &mut x.view_mut().select(0, 0).unwrap().sliced(0, 2..3).unwrap(),
                &[5.0f32],
            )
            .unwrap();
        assert_eq!(
            context.to_vec::<f32>(&x).unwrap(),
            [7., 0., 5., 7., 1., 2., 7., 10., 20.]
        );
    }
}

#[test]
fn the_adjoint_of_any_format_multiplies_without_being_made() {
    let (a, x) = (sparse::<c32>([12, 18], 1), dense::<c32>([12, 3], 2));
    let mut adjoint = Tensor::<c64>::from_view(elements(&a).view().transposed()).unwrap();
    adjoint.as_mut_slice().iter_mut().for_each(|z| z.im = -z.im);
    let expected = reference(&adjoint, &x);
    for context in every_device().map(|context| context.verified()) {
        let forms = Format::ALL
            .iter()
            .map(|&format| context.to_sparse(&a, format).unwrap());
        for a in forms.chain([context.to_dense(&a).unwrap()]) {
            let on_device = context.upload(&a).unwrap();
            for view in [a.view().adjoint(), on_device.view().adjoint()] {
                assert_eq!(on_host(&context, &view), adjoint);
                assert_eq!(
                    on_host(&context, &context.matmul(&view, &x).unwrap()),
                    expected
                );
                let mut y = dense::<c32>([18, 3], 3);
                context
                    .prepare_left(&view)
                    .unwrap()
                    .run(&mut y, &x)
                    .unwrap();
                assert_eq!(elements(&y), expected);
            }
        }
    }
}

#[test]
fn every_operator_heeds_a_conjugate() {
    let z = [c32::new(1.0, 2.0), c32::new(3.0, -4.0)];
    for context in every_device() {
        let x = context.upload(&z).unwrap();
        let (conjugate, values) = (x.view().conjugated(), |x: &Array| {
            context.to_vec::<c32>(x).unwrap()
        });
        assert_eq!(
            values(&context.add(&x, &conjugate).unwrap()),
            [2.0, 6.0].map(c32::from)
        );
        assert_eq!(
            values(&context.sum(&conjugate).unwrap()),
            [c32::new(4.0, 2.0)]
        );
        assert_eq!(
            values(&context.transpose(&conjugate).unwrap()),
            z.map(|z| z.conj())
        );
        assert_eq!(
            values(&context.gather_rows(&conjugate, &[1]).unwrap()),
            [z[1].conj()]
        );
        assert_eq!(values(&context.map(Map::Conj, &[&conjugate]).unwrap()), z);
        let mut copy = [c32::ZERO; 2];
        context.download_into(&mut copy, &conjugate).unwrap();
        assert_eq!(copy, z.map(|z| z.conj()));
        let biased = context.matmul_with(
            &[c32::ZERO],
            &Tensor::<c32>::zeros([1, 2]).unwrap(),
            MatmulOptions::new().with_bias(&conjugate),
        );
        assert_eq!(values(&biased.unwrap()), copy);
    }
}

#[test]
fn a_transposed_sparse_matrix_stays_on_its_device() {
    let (a, x) = (sparse::<f32>([12, 18], 1), dense::<f32>([12, 1], 2));
    let transpose = a.view().transposed();
    for context in every_device() {
        let a = context.upload(&a).unwrap();
        let view = a.view().transposed();
        assert_eq!(
            on_host(&context, &context.matmul(&view, &x).unwrap()),
            reference(&transpose, &x)
        );
        assert_eq!(
            on_host(&context, &context.matmul(&view, &a).unwrap()),
            reference(&transpose, &on_host(&context, &a))
        );
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn impossible_views_are_explained() {
    let (matrix, sparse) = (
        Array::new(dense::<c32>([2, 3], 1)),
        Array::new(sparse::<f32>([4, 4], 1)),
    );
    let (start, end, conjugate) = (2, 1, ArrayView::new(&matrix).conjugated());
    let errors = [
        matrix.view().sliced(1, 2..4).unwrap_err(),
        matrix.view().sliced(1, start..end).unwrap_err(),
        matrix.view().transposed().reshaped([6]).unwrap_err(),
        sparse.view().sliced(0, 0..2).unwrap_err(),
        (&conjugate as &dyn Operand).dense::<c32>().unwrap_err(),
    ];
    assert_snapshot!(errors.map(|error| error.to_string()).join("\n"), @r"
    2 elements from index 2 do not fit axis 1, which has 3
    the range 2..1 ends before it starts
    this view of shape 3×2 cannot take shape 6 without a copy
    expected a dense operand to slice, permute or reshape, found sparse f32 4×4
    expected a dense c32 operand in host memory, found dense c32 2×3, a view that `download` must copy first
    ");
    assert!(
        cpu()
            .fill(
                &mut Array::new(sparse.into_csr::<f32>().unwrap()).view_mut(),
                0
            )
            .is_err()
    );
}

const TOKENS: usize = 7;
const HEADS: usize = 3;
const WIDTH: usize = 4;

/// Attention of each head, from the queries, keys and values side by side in one array.
fn attention(context: &Context, qkv: &Array, out: &mut Array) -> tilewise::Result<()> {
    let parts = qkv
        .view()
        .reshaped([TOKENS, 3, HEADS, WIDTH])?
        .permuted([1, 2, 0, 3])?;
    let (q, k, v) = (
        parts.select(0, 0)?,
        parts.select(0, 1)?,
        parts.select(0, 2)?,
    );
    let scale = MatmulOptions::new().with_alpha(1.0 / (WIDTH as f64).sqrt());
    let scores = context.matmul_with(&q, &k.transposed(), scale)?;
    let (largest, column) = (context.max_along(&scores, 2)?, [HEADS, TOKENS, 1]);
    let weights = context.exp(&context.sub(&scores, &largest.view().reshaped(column)?)?)?;
    let totals = context.sum_along(&weights, 2)?;
    let weights = context.div(&weights, &totals.view().reshaped(column)?)?;
    let mut heads = out
        .view_mut()
        .reshaped([TOKENS, HEADS, WIDTH])?
        .permuted([1, 0, 2])?;
    context.matmul_into(&mut heads, &weights, &v, MatmulOptions::new())
}

#[test]
fn multi_head_attention_runs_on_views_with_no_transfer() {
    let qkv = dense::<f32>([TOKENS, 3 * HEADS * WIDTH], 1);
    let at = |token, part, head, i| {
        f64::from(qkv.get([token, (part * HEADS + head) * WIDTH + i]).unwrap())
    };
    let expected = Tensor::from_fn([TOKENS, HEADS, WIDTH], |[token, head, i]| {
        let score = |other| {
            (0..WIDTH)
                .map(|j| at(token, 0, head, j) * at(other, 1, head, j))
                .sum::<f64>()
        };
        let weight = |other| (score(other) / (WIDTH as f64).sqrt()).exp();
        let total: f64 = (0..TOKENS).map(weight).sum();
        (0..TOKENS)
            .map(|other| weight(other) / total * at(other, 2, head, i))
            .sum::<f64>()
    });
    let expected = expected.unwrap();
    for context in every_device() {
        let (qkv, trace) = (context.upload(&qkv).unwrap(), Trace::new());
        let mut out = context.zeros([TOKENS, HEADS * WIDTH], DType::F32).unwrap();
        attention(&context.traced(&trace), &qkv, &mut out).unwrap();
        assert_eq!((transfers(&trace), context.fallbacks()), (vec![], 0));
        let found = context.to_vec::<f32>(&out).unwrap();
        for (found, expected) in found.into_iter().zip(expected.as_slice()) {
            assert!(
                (f64::from(found) - expected).abs() < 1e-4,
                "{found} for {expected}"
            );
        }
    }
}

#[test]
fn gmres_moves_only_scalars_and_hessenberg_columns() {
    let a = gmres::convection_and_diffusion(12).unwrap();
    for context in every_device() {
        let trace = Trace::new();
        let steps = gmres::run(&context.traced(&trace), &a).unwrap();
        assert!(steps > 30, "{steps} steps do not test a restart");
        let order = a.shape().0.to_string();
        let large: Vec<_> = transfers(&trace)
            .into_iter()
            .filter(|x| x.contains(&order))
            .collect();
        assert_eq!(
            (large, context.fallbacks()),
            (vec![format!("sparse f64 {order}×{order}")], 0)
        );
    }
}
