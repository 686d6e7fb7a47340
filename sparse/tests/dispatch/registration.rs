//! Registering and dropping.

use std::collections::HashMap;

use insta::assert_snapshot;
use tilewise_sparse::dispatch::{Provider, Registration};

use super::*;

fn permutations(n: usize) -> Vec<Vec<usize>> {
    let Some(last) = n.checked_sub(1) else {
        return vec![vec![]];
    };
    let inserted =
        |order: Vec<usize>| (0..n).map(move |at| [&order[..at], &[last], &order[at..]].concat());
    permutations(last).into_iter().flat_map(inserted).collect()
}

#[test]
fn registrations_commute() {
    let dispatcher = Dispatcher::new();
    let register = |part: usize| {
        let keys = [None, Some(CPU), Some(VULKAN), Some(DispatchKey::TRACE)];
        let names = ["any", "cpu", "vulkan", "trace"];
        match keys.get(part) {
            Some(&key) => dispatcher.register_impl(WHO, key, typed(names[part]), names[part]),
            None => dispatcher.register_def(WHO_SCHEMA, "the test", &["pure"]),
        }
    };
    let mut dumps = HashMap::new();
    let mut check = |live: &[Option<Registration>; 5]| {
        dispatcher.check_invariants().unwrap();
        let dump = dispatcher.find_op(WHO).map(|who| who.dump());
        let first = dumps
            .entry(live.each_ref().map(Option::is_some))
            .or_insert(dump.clone());
        assert_eq!(*first, dump);
    };
    let orders = permutations(5);
    assert_eq!(orders.len(), 120);
    for (adding, dropping) in orders
        .iter()
        .flat_map(|a| orders.iter().map(move |d| (a, d)))
    {
        let mut live = [const { None }; 5];
        for &part in adding {
            live[part] = Some(register(part).unwrap());
            check(&live);
        }
        for &part in dropping {
            live[part] = None;
            check(&live);
        }
        assert!(dispatcher.all_op_names().is_empty());
    }
    assert_eq!(dumps.len(), 32);
    assert_snapshot!(dumps[&[true; 5]].as_ref().unwrap(), @r"
    schema: test::who(Tensor x) -> str [pure] (the test)
    kernel: Trace: trace (typed)
    kernel: Vulkan: vulkan (typed)
    kernel: CPU: cpu (typed)
    kernel: catch-all: any (typed)
    table: Trace -> trace (Kernel)
    table: SparseVulkan -> any (CatchAll)
    table: Vulkan -> vulkan (Kernel)
    table: SparseCPU -> any (CatchAll)
    table: CPU -> cpu (Kernel)
    ");
}

#[test]
fn a_schema_alone_is_found_but_cannot_be_called() {
    let (dispatcher, who) = with_who();
    assert!(dispatcher.find_dangling_impls().is_empty());
    assert_snapshot!(call(&who, CPU).unwrap_err(), @"test::who has no kernel for CPU");
}

#[test]
fn a_kernel_alone_is_dangling() {
    let (dispatcher, _) = with_who();
    let _kernel = dispatcher
        .register_impl("test::early", CPU, typed("f"), "f")
        .unwrap();
    assert!(dispatcher.find_schema("test::early").is_none());
    assert_eq!(dispatcher.find_dangling_impls(), ["test::early"]);
    let early = dispatcher.find_op("test::early").unwrap();
    assert!(matches!(
        call(&early, CPU),
        Err(DispatchError::NoSchema { .. })
    ));
    assert_snapshot!(dispatcher.find_schema_or_err("test::early").unwrap_err(), @"test::early is registered but has no schema; declare it with `register_def`");
}

#[test]
fn an_unknown_name_gets_suggestions() {
    let (dispatcher, _) = with_who();
    define(&dispatcher, "test::who.else() -> ()");
    let error = |name| dispatcher.find_schema_or_err(name).unwrap_err();
    assert_snapshot!(error("test::woh"), @"there is no operator test::woh; did you mean test::who?");
    assert_snapshot!(error("who"), @"there is no operator who; did you mean test::who, test::who.else?");
    assert_snapshot!(error("other::thing"), @"there is no operator other::thing");
}

#[test]
fn a_second_claim_fails_with_both_origins_and_changes_nothing() {
    let (dispatcher, who) = with_who();
    let _fallback = dispatcher
        .register_fallback(CPU, boxed("first"), "alpha.rs")
        .unwrap();
    let library = dispatcher.register_library("test", "alpha.rs").unwrap();
    let before = who.dump();

    assert_snapshot!(dispatcher.register_def("test::who() -> ()", "beta.rs", &[]).unwrap_err(), @"a schema for test::who is registered twice: first by the test, then by beta.rs");
    assert_snapshot!(dispatcher.register_fallback(CPU, boxed("second"), "beta.rs").unwrap_err(), @"a fallback for CPU is registered twice: first by alpha.rs, then by beta.rs");
    assert_snapshot!(dispatcher.register_library("test", "beta.rs").unwrap_err(), @"the namespace test is registered twice: first by alpha.rs, then by beta.rs");
    assert_snapshot!(dispatcher.register_fallback(VULKAN, typed("f"), "beta.rs").unwrap_err(), @"the fallback for Vulkan serves every operator, so it must be boxed");

    assert_eq!(who.dump(), before);
    assert_eq!(call(&who, CPU).unwrap(), "first");
    drop(library);
    dispatcher
        .register_library("test", "beta.rs")
        .unwrap()
        .keep();
}

#[test]
fn a_typed_kernel_must_fit_the_schema_whichever_comes_second() {
    let mismatch = |schema| {
        let dispatcher = Dispatcher::new();
        let definition = dispatcher.register_def(schema, "schema.rs", &[]).unwrap();
        let kernel_second = dispatcher
            .register_impl(WHO, CPU, typed("f"), "f.rs")
            .unwrap_err();
        drop(definition);
        assert!(dispatcher.all_op_names().is_empty());

        let _kernel = dispatcher
            .register_impl(WHO, CPU, typed("f"), "f.rs")
            .unwrap();
        let schema_second = dispatcher
            .register_def(schema, "schema.rs", &[])
            .unwrap_err();
        assert!(dispatcher.find_schema(WHO).is_none());
        assert_eq!(kernel_second.to_string(), schema_second.to_string());
        schema_second
    };
    assert_snapshot!(mismatch("test::who(Tensor x, Tensor y) -> str"), @"`test::who(Tensor x, Tensor y) -> str` does not fit the types of f.rs: the schema's argument count is 2 against 1");
    assert_snapshot!(mismatch("test::who(Tensor x) -> ()"), @"`test::who(Tensor x) -> ()` does not fit the types of f.rs: the schema's return count is 0 against 1");
    assert_snapshot!(mismatch("test::who(Tensor(a!) x) -> str"), @"`test::who(Tensor(a!) x) -> str` does not fit the types of f.rs: the schema's argument 0 is Tensor(a!) against Tensor");
    assert_snapshot!(mismatch("test::who(Tensor x) -> int[]"), @"`test::who(Tensor x) -> int[]` does not fit the types of f.rs: the schema's return 0 is int[] against str");
}

#[test]
fn the_newest_surviving_kernel_runs() {
    let (dispatcher, who) = with_who();
    let add = |name| {
        dispatcher
            .register_impl(WHO, CPU, typed(name), name)
            .unwrap()
    };
    let (f, g) = (add("f"), add("g"));
    assert_eq!(call(&who, CPU).unwrap(), "g");
    assert_snapshot!(who.dump(), @r"
    schema: test::who(Tensor x) -> str [] (the test)
    kernel: CPU: g (typed)
    kernel: CPU: f (typed, shadowed)
    table: CPU -> g (Kernel)
    ");
    drop(g);
    assert_eq!(call(&who, CPU).unwrap(), "f");

    let (_g, h) = (add("g"), add("h"));
    drop(f);
    assert_eq!(call(&who, CPU).unwrap(), "h");
    drop(h);
    assert_eq!(call(&who, CPU).unwrap(), "g");
}

#[test]
fn a_keyed_kernel_beats_a_catch_all_which_beats_a_fallback() {
    let (dispatcher, who) = with_who();
    let outcome = || (call(&who, CPU).unwrap(), who.provider(CPU).unwrap());
    let keyed = dispatcher
        .register_impl(WHO, CPU, typed("keyed"), "")
        .unwrap();
    let any = dispatcher
        .register_impl(WHO, None, typed("any"), "")
        .unwrap();
    let _fallback = dispatcher
        .register_fallback(CPU, boxed("fallback"), "")
        .unwrap();

    let tracing = Scope::new().including(DispatchKey::TRACE);
    assert_snapshot!(call_in(&who, tracing, CPU).unwrap_err(), @"test::who has no kernel for Trace; it has kernels for CPU");
    assert_eq!(outcome(), ("keyed".into(), Provider::Kernel));
    drop(keyed);
    assert_eq!(outcome(), ("any".into(), Provider::CatchAll));
    drop(any);
    assert_eq!(outcome(), ("fallback".into(), Provider::Fallback));
}

#[test]
fn the_registry_answers_queries() {
    let (dispatcher, who) = with_who();
    implement(&who, CPU, typed("cpu"));
    let name = dispatcher.register_name("test::kept").unwrap();
    let _any = dispatcher
        .register_impl("test::any", None, typed("any"), "")
        .unwrap();
    let fallback = dispatcher
        .register_fallback(VULKAN, boxed("f"), "")
        .unwrap();

    assert_eq!(dispatcher.all_op_names(), ["test::any", "test::kept", WHO]);
    assert_eq!(
        dispatcher.registrations_for_dispatch_key(None),
        dispatcher.all_op_names()
    );
    assert_eq!(dispatcher.registrations_for_dispatch_key(Some(CPU)), [WHO]);
    assert!(
        dispatcher
            .registrations_for_dispatch_key(Some(VULKAN))
            .is_empty()
    );
    assert!(dispatcher.has_backend_fallback_for_dispatch_key(VULKAN));

    drop((name, fallback));
    assert!(dispatcher.find_op("test::kept").is_none());
    assert!(!dispatcher.has_backend_fallback_for_dispatch_key(VULKAN));
    assert_snapshot!(dispatcher.register_name("test:: spaced").unwrap_err(), @"column 7 of `test:: spaced`: expected an operator name, found ` `");
}

#[test]
fn a_handle_outlives_its_operator_and_finds_it_again() {
    let dispatcher = Dispatcher::new();
    let definition = dispatcher.register_def(WHO_SCHEMA, "", &["pure"]).unwrap();
    let who = dispatcher.find_schema(WHO).unwrap();
    let typed_who = who.typed::<OneTensor, String>().unwrap();
    assert_eq!(who.tags(), ["pure"]);
    drop(definition);
    assert!(matches!(
        call(&who, CPU),
        Err(DispatchError::UnknownOperator { .. })
    ));

    let other_schema = dispatcher
        .register_def("test::who(int n) -> str", "", &[])
        .unwrap();
    implement(&who, CPU, boxed("back"));
    let stale = typed_who.call(&Scope::new(), (&On(CPU),));
    assert!(matches!(stale, Err(DispatchError::StackMismatch { .. })));

    drop(other_schema);
    define(&dispatcher, WHO_SCHEMA);
    drop(dispatcher);
    assert_eq!(typed_who.call(&Scope::new(), (&On(CPU),)).unwrap(), "back");
}

#[test]
fn the_singleton_is_shared_and_new_dispatchers_are_not() {
    let _name = Dispatcher::singleton()
        .register_name("test::global")
        .unwrap();
    assert!(Dispatcher::singleton().find_op("test::global").is_some());
    assert!(Dispatcher::new().find_op("test::global").is_none());
}

#[test]
fn keys_are_claimed_by_name_up_to_the_limit() {
    let dispatcher = Dispatcher::new();
    let npu = dispatcher.claim_backend("Npu").unwrap();
    dispatcher.claim_mode("Count").unwrap();
    let names: Vec<_> = dispatcher
        .keys()
        .iter()
        .map(|key| dispatcher.key_name(key))
        .collect();
    assert_snapshot!(names.join(" > "), @"Count > Trace > Verify > Autocast > BackendSelect > SparseNpu > Npu > SparseVulkan > Vulkan > SparseCPU > CPU");
    assert_eq!(dispatcher.find_key("SparseNpu"), Some(npu.sparse()));
    assert_snapshot!(dispatcher.claim_mode("Npu").unwrap_err(), @"there is a key called Npu already");

    let backends = (1..)
        .map_while(|i| dispatcher.claim_backend(&format!("B{i}")).ok())
        .count();
    let modes = (1..)
        .map_while(|i| dispatcher.claim_mode(&format!("M{i}")).ok())
        .count();
    assert_eq!(backends + 1, DispatchKey::MAX_USER_BACKENDS);
    assert_eq!(modes + 1, DispatchKey::MAX_USER_MODES);
    assert_snapshot!(dispatcher.claim_mode("Late").unwrap_err(), @"cannot claim a key for Late: the limit of 16 is reached");
}

fn listen(dispatcher: &Dispatcher) -> (Log, Registration) {
    let log = Log::default();
    let writer = log.clone();
    let guard = dispatcher.add_registration_listener(move |event, schema| {
        writer.push(format!("{event:?} {}", schema.name()));
    });
    (log, guard)
}

#[test]
fn listeners_hear_of_schemas_only() {
    let dispatcher = Dispatcher::new();
    let (early, early_guard) = listen(&dispatcher);
    let _kernel = dispatcher.register_impl(WHO, CPU, typed("f"), "").unwrap();
    assert!(early.take().is_empty());

    let definition = dispatcher.register_def(WHO_SCHEMA, "", &[]).unwrap();
    let (late, _late_guard) = listen(&dispatcher);
    drop(definition);
    for log in [&early, &late] {
        assert_eq!(
            log.take(),
            ["Registered test::who", "Deregistered test::who"]
        );
    }

    drop(early_guard);
    define(&dispatcher, WHO_SCHEMA);
    assert_eq!((early.take().len(), late.take().len()), (0, 1));
}

#[test]
fn listeners_kernels_and_destructors_may_register() {
    let dispatcher = Dispatcher::new();
    let inner = dispatcher.clone();
    let _listener = dispatcher.add_registration_listener(move |_, schema| {
        if schema.name() == WHO {
            define(&inner, "test::from_listener() -> ()");
        }
    });
    let (log, _logging) = listen(&dispatcher);
    define(&dispatcher, WHO_SCHEMA);
    assert_eq!(
        log.take(),
        ["Registered test::who", "Registered test::from_listener"]
    );

    let owned_by_kernel = dispatcher.register_name("test::owned").unwrap();
    let kernel = Kernel::typed::<OneTensor, String>(move |call, _| {
        let _ = &owned_by_kernel;
        Ok(define(call.dispatcher(), "test::from_kernel() -> ()")
            .name()
            .into())
    });
    let guard = dispatcher.register_impl(WHO, CPU, kernel, "").unwrap();
    assert_eq!(
        call(&dispatcher.find_op(WHO).unwrap(), CPU).unwrap(),
        "test::from_kernel"
    );
    drop(guard);
    assert!(dispatcher.find_op("test::owned").is_none());
}
