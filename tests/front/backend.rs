//! A whole backend written outside the library: a key, a storage type, three kernels, a fallback.

use std::any::Any;

use tilewise::dispatch::ops::{self, CpuFallback};
use tilewise::dispatch::{BackendKeys, DispatchError, DispatchKeySet, Subject};
use tilewise::{Array, Context, DType, MatmulOptions, Operand, Shape, Tensor};

use crate::support::*;

/// Dense `f32` kept as big-endian bytes, which no kernel of the library can read.
struct Tape {
    backend: BackendKeys,
    shape: Shape,
    words: Vec<[u8; 4]>,
}

impl Tape {
    fn record(backend: BackendKeys, x: &dyn Operand) -> Result<Self, DispatchError> {
        let words = x.dense::<f32>()?.iter().map(f32::to_be_bytes).collect();
        Ok(Self {
            backend,
            shape: x.shape(),
            words,
        })
    }

    fn play(&self) -> Result<Tensor<f32>, DispatchError> {
        Ok(Tensor::from_vec(
            self.words.iter().copied().map(f32::from_be_bytes).collect(),
            self.shape,
        )?)
    }
}

impl Operand for Tape {
    fn keys(&self) -> DispatchKeySet {
        self.backend.dense().into()
    }
    fn dtype(&self) -> DType {
        DType::F32
    }
    fn shape(&self) -> Shape {
        self.shape
    }
    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
    fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
        Some(self)
    }
}

fn install(context: &Context) -> Result<(BackendKeys, CpuFallback), DispatchError> {
    let dispatcher = context.dispatcher();
    let backend = dispatcher.claim_backend("Tape")?;
    let (key, fallback) = (backend.dense(), CpuFallback::new());
    let registrations = [
        ops::UPLOAD.implement(dispatcher, key, file!(), move |_, (x,)| {
            Ok(Array::new(Tape::record(backend, x)?))
        }),
        ops::UPLOAD_INTO.implement(dispatcher, key, file!(), move |_, (to, x)| {
            *to.downcast_mut().unwrap() = Tape::record(backend, x)?;
            Ok(())
        }),
        ops::DOWNLOAD.implement(dispatcher, key, file!(), |_, (x,)| {
            Ok(Array::new(x.downcast_ref::<Tape>().unwrap().play()?))
        }),
        dispatcher.register_fallback(key, fallback.kernel(), file!()),
    ];
    for registration in registrations {
        registration?.keep();
    }
    Ok((backend, fallback))
}

#[test]
fn built_in_operators_run_on_it_through_the_fallback() {
    let context = cpu().verified();
    let (backend, fallback) = install(&context).unwrap();
    let (a, b) = (dense::<f32>([5, 7], 1), dense::<f32>([7, 3], 2));
    let [tape_a, tape_b] = [&a, &b].map(|x| Tape::record(backend, x).unwrap());

    let (c, choices) = choices(&context, |context| {
        context.matmul(&tape_a, &tape_b).unwrap()
    });
    assert_eq!(chosen(&choices, Subject::Fallback), Some("cpu"));
    let mut c: Tape = c.downcast().unwrap();
    assert_eq!(elements(&c.play().unwrap()), reference(&a, &b));

    // An output that is written in place comes back too: c = 2·c − 2·a·b.
    let before = fallback.count();
    context.scale(&mut c, 2.0).unwrap();
    context
        .matmul_into(
            &mut c,
            &tape_a,
            &tape_b,
            MatmulOptions::new().with_alpha(-2.0).with_beta(1.0),
        )
        .unwrap();
    assert_eq!(
        (c.play().unwrap(), fallback.count()),
        (Tensor::zeros([5, 3]).unwrap(), before + 2)
    );

    // A host operand joins the others, and a plan needs no kernel of its own either.
    let mixed: Tape = context.matmul(&tape_a, &b).unwrap().downcast().unwrap();
    assert_eq!(elements(&mixed.play().unwrap()), reference(&a, &b));
    let (mut plan, mut planned) = (
        context.prepare_left(&tape_a).unwrap(),
        dense::<f32>([5, 3], 3),
    );
    plan.run(&mut planned, &tape_b).unwrap();
    assert_eq!(elements(&planned), reference(&a, &b));

    let other = context.dispatcher().claim_backend("Disk").unwrap();
    insta::assert_snapshot!(context.matmul(&tape_a, &Tape::record(other, &b).unwrap()).unwrap_err(), @"the operands are on Disk and on Tape; bring them together with `upload` or `download`");
    insta::assert_snapshot!(context.norm(&tilewise::ArrayView::new(&c)).unwrap_err(), @"expected a dense f32 operand in host memory, found dense f32 5×3, a view of an operand that lends none");
    fallback.forbid(true);
    insta::assert_snapshot!(context.norm(&c).unwrap_err(), @"Tape has no kernel for tilewise::norm(dense f32 5×3), and the fallback to the CPU is forbidden");
}

#[test]
fn a_kernel_of_its_own_takes_the_fallbacks_place() {
    let context = cpu();
    let (backend, fallback) = install(&context).unwrap();
    let fill = ops::FILL.implement(
        context.dispatcher(),
        backend.dense(),
        file!(),
        |_, (x, value)| {
            x.downcast_mut::<Tape>()
                .unwrap()
                .words
                .fill(value.to::<f32>()?.to_be_bytes());
            Ok(())
        },
    );
    let (_guard, mut x) = (
        fill.unwrap(),
        Tape::record(backend, &dense::<f32>([2], 1)).unwrap(),
    );
    context.fill(&mut x, 7.0).unwrap();
    assert_eq!(
        (x.play().unwrap().into_vec(), fallback.count()),
        (vec![7.0, 7.0], 0)
    );
}
