//! Boxed and typed calls.

use std::panic::{AssertUnwindSafe, catch_unwind};

use insta::assert_snapshot;
use tilewise_sparse::dispatch::{Array, Number};

use super::*;

#[test]
fn each_tensor_reaches_its_own_kernel() {
    let (dispatcher, who) = with_who();
    implement(&who, CPU, typed("cpu"));
    implement(&who, VULKAN, boxed("vulkan"));
    assert_eq!(call(&who, CPU).unwrap(), "cpu");
    assert_eq!(call(&who, VULKAN).unwrap(), "vulkan");
    let npu = dispatcher.claim_backend("Npu").unwrap();
    assert_snapshot!(call(&who, npu.dense()).unwrap_err(), @"test::who has no kernel for Npu; it has kernels for Vulkan, CPU");
}

#[test]
fn a_named_key_overrides_the_arguments() {
    let (_dispatcher, who) = with_who();
    implement(&who, CPU, typed("cpu"));
    implement(&who, VULKAN, typed("vulkan"));
    let tensor = On(VULKAN);
    let no_cpu = Scope::new().excluding(CPU);

    let mut stack = vec![Value::Tensor(&tensor)];
    who.call_boxed_for_dispatch_key(&no_cpu, CPU, &mut stack)
        .unwrap();
    assert_eq!(stack[0].as_str(), Some("cpu"));

    let mut stack = vec![Value::Tensor(&tensor)];
    who.redispatch_boxed(&no_cpu, CPU.into(), &mut stack)
        .unwrap();
    assert_eq!(stack[0].as_str(), Some("cpu"));
}

#[test]
fn optional_and_listed_tensors_carry_keys_and_an_empty_set_reaches_only_a_catch_all() {
    type Tensors = (Vec<&'static dyn Operand>, Option<&'static dyn Operand>);
    let dispatcher = Dispatcher::new();
    let all = define(&dispatcher, "test::all(Tensor[] xs, Tensor? y=None) -> str");
    implement(&all, CPU, boxed("cpu"));
    implement(&all, VULKAN, boxed("vulkan"));
    let typed_all = all.typed::<Tensors, String>().unwrap();
    let both_ways = |xs: &[On], y: Option<&dyn Operand>| {
        let list = Value::List(xs.iter().map(|x| Value::Tensor(x)).collect());
        let mut stack = vec![list, y.map_or(Value::None, Value::Tensor)];
        let by_stack = all.call_boxed(&Scope::new(), &mut stack);
        let by_types = typed_all.call(&Scope::new(), (xs.iter().map(|x| x as _).collect(), y));
        assert_eq!(
            by_stack.ok().and(stack[0].as_str()),
            by_types.as_deref().ok()
        );
        by_types
    };

    assert_eq!(both_ways(&[On(CPU)], None).unwrap(), "cpu");
    assert_eq!(both_ways(&[On(CPU), On(VULKAN)], None).unwrap(), "vulkan");
    assert_eq!(both_ways(&[On(CPU)], Some(&On(VULKAN))).unwrap(), "vulkan");
    assert_snapshot!(both_ways(&[], None).unwrap_err(), @"test::all has no kernel for a call without keys; it has kernels for Vulkan, CPU");
    implement(&all, None, boxed("any"));
    assert_eq!(both_ways(&[], None).unwrap(), "any");
}

#[test]
fn every_type_crosses_between_boxed_and_typed() {
    type In = (
        &'static mut dyn Operand,
        [i64; 2],
        f64,
        bool,
        &'static str,
        Number,
    );
    type Out = (Array, Vec<i64>, Option<String>, Number);
    let dispatcher = Dispatcher::new();
    let echo = define(
        &dispatcher,
        "test::echo(Tensor(a!) x, int[2] n=[3, 4], float f=2, *, bool b=True, str s='hi', \
         Scalar z=0.5) -> (Tensor, int[], str?, Scalar)",
    );
    let kernel = Kernel::typed::<In, Out>(|_, (x, n, f, b, s, z)| {
        let copy = Array::new(On(x.keys().highest().unwrap()));
        Ok((copy, n.into(), b.then(|| format!("{s} {f}")), z))
    });
    implement(&echo, CPU, kernel);
    implement(
        &echo,
        DispatchKey::TRACE,
        Kernel::boxed(|call, stack| call.redispatch_boxed(stack)),
    );

    let mut tensor = On(CPU);
    let mut stack = vec![Value::TensorMut(&mut tensor)];
    echo.call_boxed(&Scope::new(), &mut stack).unwrap();
    assert_snapshot!(format!("{stack:?}"), @r#"[Array(dense f32 scalar), List([Int(3), Int(4)]), Str("hi 2"), Float(0.5)]"#);
    drop(stack);

    let (through_a_stack, z) = (
        Scope::new().including(DispatchKey::TRACE),
        Number::complex(1., 2.),
    );
    let echo = echo.typed::<In, Out>().unwrap();
    let out = echo
        .call(&through_a_stack, (&mut tensor, [5, 6], 1.5, false, "", z))
        .unwrap();
    assert_eq!(
        (out.0.keys(), out.1, out.2, out.3),
        (CPU.into(), vec![5, 6], None, z)
    );
}

#[test]
fn a_stack_that_does_not_fit_is_refused_and_left_alone() {
    let dispatcher = Dispatcher::new();
    let op = define(
        &dispatcher,
        "test::op(Tensor(a!) x, int[2] n, str? s=None) -> ()",
    );
    implement(&op, None, Kernel::boxed(|_, _| unreachable!()));
    let refuse = |mut stack: Vec<Value>| {
        let before = format!("{stack:?}");
        let error = op.call_boxed(&Scope::new(), &mut stack).unwrap_err();
        assert_eq!(format!("{stack:?}"), before);
        error
    };
    let x = || Value::Array(Array::new(On(CPU)));
    let pair = |second| Value::List(vec![Value::Int(1), second]);

    assert_snapshot!(refuse(vec![x()]), @"in a call of `test::op(Tensor(a!) x, int[2] n, str? s=None) -> ()`: argument `int[2] n` is missing");
    assert_snapshot!(refuse(vec![x(), pair(Value::Int(2)), Value::None, Value::None]), @"in a call of `test::op(Tensor(a!) x, int[2] n, str? s=None) -> ()`: 4 arguments against the schema's 3");
    assert_snapshot!(refuse(vec![Value::Tensor(&On(CPU)), pair(Value::Int(2))]), @"in a call of `test::op(Tensor(a!) x, int[2] n, str? s=None) -> ()`: argument 0 is a read-only Tensor, not `Tensor(a!) x`");
    assert_snapshot!(refuse(vec![x(), pair(Value::Float(2.))]), @"in a call of `test::op(Tensor(a!) x, int[2] n, str? s=None) -> ()`: argument 1 is [an int, a float], not `int[2] n`");
    assert_snapshot!(refuse(vec![x(), Value::List(vec![])]), @"in a call of `test::op(Tensor(a!) x, int[2] n, str? s=None) -> ()`: argument 1 is [], not `int[2] n`");
}

#[test]
fn a_boxed_kernel_must_leave_the_declared_results() {
    let (_dispatcher, who) = with_who();
    implement(&who, CPU, Kernel::boxed(|_, _| Ok(())));
    implement(
        &who,
        VULKAN,
        Kernel::boxed(|_, stack| {
            stack.clear();
            Ok(())
        }),
    );
    assert_snapshot!(call(&who, CPU).unwrap_err(), @"in a call of `test::who(Tensor x) -> str`: the kernel's result 0 is a read-only Tensor, not `str`");
    assert_snapshot!(call(&who, VULKAN).unwrap_err(), @"in a call of `test::who(Tensor x) -> str`: 0 results from the kernel against the schema's 1");
    assert_snapshot!(who.typed::<OneTensor, i64>().unwrap_err(), @"`test::who(Tensor x) -> str` does not fit the types of a typed handle: the schema's return 0 is str against int");
}

#[test]
fn a_panic_in_a_kernel_or_listener_leaves_the_dispatcher_usable() {
    let (dispatcher, who) = with_who();
    implement(&who, CPU, Kernel::boxed(|_, _| panic!("on purpose")));
    assert!(catch_unwind(AssertUnwindSafe(|| call(&who, CPU))).is_err());
    let listen = || dispatcher.add_registration_listener(|_, _| panic!("on purpose"));
    assert!(catch_unwind(AssertUnwindSafe(listen)).is_err());

    let log = Log::default();
    let writer = log.clone();
    dispatcher
        .add_registration_listener(move |_, schema| writer.push(schema.name()))
        .keep();
    implement(&who, CPU, typed("sound"));
    assert_eq!(
        (call(&who, CPU).unwrap(), log.take()),
        ("sound".into(), vec![WHO.into()])
    );
    dispatcher.check_invariants().unwrap();
}
