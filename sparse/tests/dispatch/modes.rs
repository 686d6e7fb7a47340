//! Fallbacks, fallthrough, scopes and redispatch.

use super::*;

#[test]
fn a_fallback_sees_a_later_operator_and_can_edit_the_stack() {
    let dispatcher = Dispatcher::new();
    let fallback = Kernel::boxed(|call, stack| {
        stack[0] = Value::Str(format!("{} by fallback", call.schema().name()).into());
        Ok(())
    });
    let _fallback = dispatcher.register_fallback(VULKAN, fallback, "").unwrap();
    let who = define(&dispatcher, WHO_SCHEMA);
    assert_eq!(call(&who, VULKAN).unwrap(), "test::who by fallback");
    assert!(matches!(
        call(&who, CPU),
        Err(DispatchError::NoKernel { .. })
    ));
}

#[test]
fn only_the_operator_with_a_kernel_enters_a_fallthrough_mode() {
    let (dispatcher, who) = with_who();
    let other = define(&dispatcher, "test::other(Tensor x) -> str");
    let mode = dispatcher.claim_mode("Mode").unwrap();
    let _skip = dispatcher
        .register_fallback(mode, Kernel::fallthrough(), "")
        .unwrap();
    implement(&who, CPU, typed("cpu"));
    implement(&other, CPU, typed("cpu"));
    implement(&who, mode, typed("mode"));

    let scope = Scope::new().including(mode);
    assert_eq!(call_in(&who, scope, CPU).unwrap(), "mode");
    assert_eq!(call_in(&other, scope, CPU).unwrap(), "cpu");
    implement(&who, mode, Kernel::fallthrough());
    assert_eq!(call_in(&who, scope, CPU).unwrap(), "cpu");
}

#[test]
fn a_mode_that_excludes_itself_sees_top_level_calls_only() {
    let (dispatcher, who) = with_who();
    implement(&who, CPU, typed("cpu"));
    let outer = define(&dispatcher, "test::outer(Tensor x) -> str");
    let inner = who.clone();
    implement(
        &outer,
        CPU,
        Kernel::boxed(move |call, stack| inner.call_boxed(call.scope(), stack)),
    );

    let (mode, log) = (dispatcher.claim_mode("Count").unwrap(), Log::default());
    let writer = log.clone();
    let count = Kernel::boxed(move |call, stack| {
        writer.push(call.operator().name());
        call.operator()
            .call_boxed(&call.scope().excluding(mode), stack)
    });
    let _count = dispatcher.register_fallback(mode, count, "").unwrap();

    for operator in [&outer, &who] {
        assert_eq!(
            call_in(operator, Scope::new().including(mode), CPU).unwrap(),
            "cpu"
        );
    }
    assert_eq!(log.take(), ["test::outer", WHO]);
}

#[test]
fn stacked_modes_run_in_order_boxed_or_typed() {
    let layer = |name: &'static str, is_typed: bool| match is_typed {
        true => Kernel::typed::<OneTensor, String>(move |call, arguments| {
            Ok(format!(
                "{name} {}",
                call.redispatch::<OneTensor, String>(arguments)?
            ))
        }),
        false => Kernel::boxed(move |call, stack| {
            call.redispatch_boxed(stack)?;
            stack[0] = Value::Str(format!("{name} {}", stack[0].as_str().unwrap()).into());
            Ok(())
        }),
    };
    for styles in 0..8 {
        let (dispatcher, who) = with_who();
        let lower = dispatcher.claim_mode("Lower").unwrap();
        let upper = dispatcher.claim_mode("Upper").unwrap();
        implement(
            &who,
            CPU,
            if styles & 1 == 0 {
                typed("cpu")
            } else {
                boxed("cpu")
            },
        );
        implement(&who, lower, layer("lower", styles & 2 == 0));
        implement(&who, upper, layer("upper", styles & 4 == 0));

        let scope = Scope::new().including(lower).including(upper);
        assert_eq!(call_in(&who, scope, CPU).unwrap(), "upper lower cpu");
        let who = who.typed::<OneTensor, String>().unwrap();
        assert_eq!(who.call(&scope, (&On(CPU),)).unwrap(), "upper lower cpu");
    }
}

#[test]
fn exclusion_beats_inclusion() {
    let (_dispatcher, who) = with_who();
    implement(&who, CPU, typed("cpu"));
    implement(&who, DispatchKey::TRACE, typed("trace"));
    let excluded = Scope::new().excluding(DispatchKey::TRACE);
    assert_eq!(
        call_in(&who, excluded.including(DispatchKey::TRACE), CPU).unwrap(),
        "cpu"
    );
}
