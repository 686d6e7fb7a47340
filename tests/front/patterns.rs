//! A pattern gives what the matrix of its ones gives, on every device.

use tilewise::tune::{self, Cache};
use tilewise::{
    Array, ArrayView, Context, Csr, DType, Format, MatmulOptions, Operand, Pattern, Semiring,
    SparseTensor, Tensor, Triangle, io,
};

use crate::support::*;

type Work<'a> = dyn Fn(&dyn Operand) -> tilewise::Result<Array> + 'a;

fn pattern(shape: [usize; 2]) -> Pattern {
    sparse::<f32>(shape, 0).pattern().clone()
}

fn ones(pattern: &Pattern, dtype: DType) -> Array {
    let ones = pattern.clone().with_values(vec![1.0f32; pattern.nnz()]);
    cpu().cast(&ones.unwrap(), dtype).unwrap()
}

/// Results are the same in type, shape, stored positions and values.
#[track_caller]
fn assert_same(context: &Context, [found, expected]: [tilewise::Result<Array>; 2]) {
    let [found, expected] = [found, expected].map(|x| context.download(&x.unwrap()).unwrap());
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
    assert_eq!(found.stored(), expected.stored());
    assert_eq!(elements(&found), elements(&expected));
}

#[test]
fn it_takes_the_type_of_the_other_factor_over_every_semiring() {
    let (edges, mask) = (pattern([9, 30]), pattern([9, 12]));
    let others = [
        Array::new(dense::<f32>([30, 12], 1)),
        Array::new(sparse::<f32>([30, 12], 2)),
    ];
    for context in every_device() {
        let up = |x: &dyn Operand| context.upload(x).unwrap();
        let (verified, a, mask) = (context.verified(), up(&edges), up(&mask));
        let turned_mask = mask.view().transposed();
        for dtype in [DType::F16, DType::F32, DType::F64, DType::I32] {
            let valued = up(&ones(&edges, dtype));
            for (other, &semiring) in others
                .iter()
                .flat_map(|x| Semiring::ALL.iter().map(move |it| (x, it)))
            {
                let b = up(&cpu().cast(other, dtype).unwrap());
                let over = MatmulOptions::new().with_semiring(semiring);
                let left = |a| verified.matmul_with(a, &b, over.with_mask(&mask));
                assert_same(&context, [left(&a), left(&valued)]);
                let right = |a: &Array| {
                    let [b, a] = [&b, a].map(|x| x.view().transposed());
                    verified.matmul_with(&b, &a, over.with_complemented_mask(&turned_mask))
                };
                assert_same(&context, [right(&a), right(&valued)]);
            }
        }
        assert_eq!(context.fallbacks(), 0);
    }
}

#[test]
fn two_patterns_count_in_the_type_of_the_left_one() {
    let lower = Tensor::from_fn([50, 50], |[i, j]| f32::from(j < i)).unwrap();
    let bare = Csr::<f32>::from_dense(lower.matrix().unwrap()).unwrap();
    let bare = bare.pattern();
    for context in every_device() {
        let typed = context
            .to_pattern(&context.upload(&lower).unwrap())
            .unwrap();
        let wide = typed.view().retyped(DType::I64);
        let cases: [(&dyn Operand, _); 3] = [
            (bare, DType::I32),
            (&typed, DType::F32),
            (&wide, DType::I64),
        ];
        for (left, dtype) in cases {
            let options = MatmulOptions::new().with_semiring(Semiring::PlusPair);
            let right = ArrayView::new(bare).transposed();
            let shared = context.matmul_with(left, &right, options.with_mask(bare));
            let triangles = context.sum(&shared.unwrap()).unwrap();
            assert_eq!(triangles.dtype(), dtype);
            assert_eq!(context.to_f64(&triangles).unwrap(), 19600.0);
        }
    }
}

#[test]
fn ordinary_products_take_it_in_every_type() {
    let (edges, options) = (pattern([12, 12]), MatmulOptions::new().with_alpha(2));
    for (context, &dtype) in
        every_device().flat_map(|it| DType::ALL.iter().map(move |dtype| (it.clone(), dtype)))
    {
        let up = |x: &dyn Operand| context.upload(&cpu().cast(x, dtype).unwrap()).unwrap();
        let others = [
            up(&dense::<f32>([12], 1)),
            up(&dense::<f32>([2, 12, 12], 2)),
            up(&sparse::<f32>([12, 12], 3)),
        ];
        let (resident, valued) = (context.upload(&edges).unwrap(), up(&edges));
        for a in [resident.view(), ArrayView::new(&edges)] {
            let both = |work: &Work<'_>| {
                assert_same(&context, [work(&a), work(&valued)]);
            };
            for b in &others {
                both(&|a| context.verified().matmul(a, b));
                both(&|a| context.matmul_with(b, &a.view().transposed(), options));
            }
            both(&|a| {
                let mut c = context.zeros([12], dtype.accumulator())?;
                context.matmul_into(&mut c, a, &others[0], options)?;
                Ok(c)
            });
            both(&|a| context.download(context.plan_sparse(a, &others[2])?.run(a, &others[2])?));
            let square = others[1].view().select(0, 0).unwrap();
            both(&|mask| context.sddmm(mask, &square, &square));
        }
    }
}

#[test]
fn other_operations_see_a_matrix_of_ones() {
    let (a, x) = (sparse::<f32>([12, 12], 1), dense::<f32>([12], 2));
    for context in every_device() {
        let valued = context.upload(&ones(a.pattern(), DType::F32)).unwrap();
        let edges = context.to_pattern(&context.upload(&a).unwrap()).unwrap();
        let works: [&Work<'_>; 12] = [
            &|it| context.duplicate(it),
            &|it| context.download(&it.view().transposed()),
            &|it| context.transpose(it),
            &|it| context.cast(it, DType::F64),
            &|it| context.cast(it, DType::I8),
            &|it| context.to_dense(it),
            &|it| context.diagonal(it),
            &|it| context.add(it, &a),
            &|it| context.sum_along(it, 0),
            &|it| context.top_n(it, &a, 2),
            &|it| context.solve_triangular(it, &x, Triangle::new(true, true)),
            &|it| {
                let (mut plan, mut y) = (context.prepare_left(it)?, context.upload(&x)?);
                plan.update(it)?;
                plan.run(&mut y, &x).map(|()| y)
            },
        ];
        for work in works {
            assert_same(&context, [work(&edges), work(&valued)]);
        }
    }
}

#[test]
fn it_is_taken_from_any_matrix_and_stays_one_on_any_device() {
    let (host, expected) = (cpu(), ones(&pattern([9, 30]), DType::F32));
    let zeros = pattern([9, 30])
        .with_values(vec![0i64; expected.stored()])
        .unwrap();
    let sources = [
        Array::new(zeros.to_index::<u16>().unwrap()),
        host.to_sparse(&zeros, Format::Coo).unwrap(),
        host.to_sparse(&expected, Format::Csc).unwrap(),
        host.to_dense(&expected).unwrap(),
    ];
    for (context, source) in
        every_device().flat_map(|it| sources.iter().map(move |x| (it.clone(), x)))
    {
        let taken = context
            .to_pattern(&context.upload(source).unwrap())
            .unwrap();
        let turned = context.transpose(&taken).unwrap();
        let copies = [
            context.upload(&host.to_pattern(source).unwrap()),
            context.upload(&turned.view().transposed()),
            context.upload(&host.upload(&taken).unwrap()),
            Ok(taken),
        ];
        for copy in copies.map(Result::unwrap) {
            assert_eq!(
                format!("{copy:?}"),
                format!("pattern {} 9×30", source.dtype())
            );
            assert_eq!(copy.keys(), turned.keys());
            assert_eq!(
                elements(&context.download(&copy).unwrap()),
                elements(&expected)
            );
        }
    }
}

#[test]
fn it_has_no_values_to_write_or_to_lend() {
    let (edges, weights) = (pattern([6, 6]), sparse::<i32>([6, 6], 1));
    let error = (&edges as &dyn Operand).sparse::<i32>().unwrap_err();
    assert!(error.to_string().contains("has no values"), "{error}");
    for context in every_device() {
        let mut fixed = context.upload(&edges).unwrap();
        let mut floats = context
            .to_pattern(&context.cast(&fixed, DType::F32).unwrap())
            .unwrap();
        let refusals = [
            context.scale(&mut fixed, 2),
            context.fill(&mut fixed, 2),
            context.copy(&mut fixed, &weights),
            context.scale(&mut floats, 2),
        ];
        for refusal in refusals {
            let error = refusal.unwrap_err().to_string();
            assert!(
                error.contains("pattern") && error.contains("writable"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_long_row_keeps_its_digits() {
    const TERMS: usize = 1 << 21;
    let row: Pattern = Pattern::new(
        (1, TERMS),
        vec![0, TERMS as u32],
        (0..TERMS as u32).collect(),
    )
    .unwrap();
    let (host, x) = (cpu(), vec![0.1f32; TERMS]);
    let sum = host.to_f64(&host.matmul(&row, &x).unwrap()).unwrap();
    assert!((sum / (0.1 * TERMS as f64) - 1.0).abs() < 1e-4, "{sum}");
}

#[cfg(feature = "vulkan")]
#[test]
fn a_gpu_holds_only_the_positions() {
    let Some(context) = vulkan() else { return };
    let (edges, x) = (pattern([1000, 1000]), dense::<f64>([1000], 1));
    let reserved = || context.vulkan().unwrap().statistics().reserved_bytes;
    let (before, options) = (
        reserved(),
        MatmulOptions::new().with_semiring(Semiring::MinPlus),
    );
    context
        .matmul_with(&context.upload(&edges).unwrap(), &x, options)
        .unwrap();
    assert!(reserved() - before < 6 * edges.nnz() as u64);
}

#[test]
fn it_is_read_back_and_written_as_its_ones() {
    let edges = pattern([9, 30]);
    let expected = ones(&edges, DType::I32).into_csr::<i32>().unwrap();
    for context in every_device() {
        let copy = context.upload(&context.upload(&edges).unwrap()).unwrap();
        assert_eq!(copy.into_csr::<i32>().unwrap(), expected);
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["edges.mtx", "edges.npz"] {
        let path = folder.path().join(name);
        io::write(&path, &ArrayView::new(&edges).transposed()).unwrap();
        let read = io::read::<i32>(&path).unwrap().into_sparse().unwrap();
        assert_eq!(read, expected.clone().transposed().to_csr().unwrap());
    }
}

#[test]
fn its_products_can_be_tuned() {
    let (edges, x) = (pattern([60, 60]), dense::<f32>([60], 1));
    for device in every_device().map(|context| context.device().device) {
        let builder = Context::builder().with_tuning_cache(Cache::in_memory());
        let mut context = builder.with_device(device).build().unwrap();
        let tuner = tune::tuner().with_evaluations(3);
        context
            .tune(&edges, &x, MatmulOptions::new(), tuner)
            .unwrap();
        let valued = ones(&edges, DType::F32);
        assert_same(
            &context,
            [context.matmul(&edges, &x), context.matmul(&valued, &x)],
        );
    }
}
