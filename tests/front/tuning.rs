//! Tuning products, and the cache that keeps the results.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tilewise::dispatch::{self, Subject};
use tilewise::tune::{self, Cache, CacheError, Choice, Key, Outcome, Strategy, Tuned};
use tilewise::{Array, Context, Device, MatmulOptions, Operand};

use crate::support::*;

const VERSION_1: &str = include_str!("fixtures/tuning-1.json");

fn folder_with(contents: &str) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tuning.json");
    fs::write(&path, contents).unwrap();
    (folder, path)
}

fn choice(text: &str) -> Choice {
    Choice::new(text.parse().unwrap(), 0.5, Some(1.0))
}

fn context_with(device: Device, cache: Cache) -> Context {
    Context::builder()
        .with_device(device)
        .with_threads(2)
        .with_tuning_cache(cache)
        .build()
        .unwrap()
}

fn devices() -> impl Iterator<Item = Device> {
    every_device().map(|context| context.device().device)
}

/// The shortest search for `a·a`, which gives its key.
fn tune_square(context: &mut Context, a: &dyn Operand) -> Tuned {
    let tuner = tune::tuner().with_evaluations(1);
    context.tune(a, a, MatmulOptions::new(), tuner).unwrap()
}

fn force(context: &Context, key: &Key, configuration: &str) {
    context
        .tuning_cache()
        .insert(key.clone(), choice(configuration))
        .unwrap();
}

fn kernel(heard: &[dispatch::Choice]) -> String {
    heard
        .iter()
        .rfind(|choice| choice.subject == Subject::Kernel)
        .unwrap()
        .to_string()
}

/// What a product says about tuning, and its kernel's account of itself.
#[track_caller]
fn explain(context: &Context, a: &dyn Operand, b: &dyn Operand) -> (Option<String>, String) {
    let (c, heard) = choices(context, |context| context.matmul(a, b).unwrap());
    assert_eq!(elements(&c), reference(a, b));

    (
        chosen(&heard, Subject::Tuning).map(String::from),
        kernel(&heard),
    )
}

#[test]
fn every_product_is_tuned_and_later_contexts_follow_the_choice() {
    let folder = TempDir::new().unwrap();
    let (a, s) = (
        Array::new(dense::<f32>([70, 70], 1)),
        Array::new(sparse::<f32>([70, 70], 2)),
    );
    let x = Array::new(dense::<f32>([70, 1], 3));
    for device in devices() {
        for (a, b) in [(&a, &a), (&a, &x), (&s, &x), (&s, &a), (&a, &s), (&s, &s)] {
            let mut context = context_with(device, Cache::open(folder.path()));
            assert_eq!(explain(&context, a, b).0, None);
            let tuned = context
                .tune(
                    a,
                    b,
                    MatmulOptions::new(),
                    tune::tuner().with_evaluations(4),
                )
                .unwrap();
            let trials = tuned.report.trials();
            assert!(
                trials
                    .iter()
                    .all(|trial| *trial.outcome() != Outcome::Wrong),
                "{trials:?}"
            );
            assert!(
                trials[0].seconds().is_some() && tuned.unsaved.is_none(),
                "{trials:?}"
            );
            for context in [context, context_with(device, Cache::open(folder.path()))] {
                assert_eq!(
                    explain(&context, a, b).0.as_deref(),
                    Some("tuned"),
                    "{a:?} {b:?} on {device}"
                );
            }
        }
    }
}

#[test]
fn each_candidate_runs_when_it_is_the_cached_choice() {
    let a = dense::<f32>([130, 130], 1);
    for device in devices() {
        let mut context = context_with(device, Cache::in_memory());
        let tuner = tune::tuner()
            .with_strategy(Strategy::Random)
            .with_evaluations(6);
        let tuned = context.tune(&a, &a, MatmulOptions::new(), tuner).unwrap();
        let kernels = tuned.report.trials().iter().map(|trial| {
            force(&context, &tuned.key, &trial.configuration().to_string());
            assert!(trial.seconds().is_some(), "{trial:?}");
            let (tuning, kernel) = explain(&context, &a, &a);
            assert_eq!(tuning.as_deref(), Some("tuned"));
            kernel
        });
        assert!(kernels.collect::<std::collections::HashSet<_>>().len() > 2);
    }
}

#[test]
fn a_plan_follows_its_own_choice_unless_a_kernel_is_named() {
    let (a, x, options) = (
        sparse::<f64>([40, 40], 1),
        dense::<f64>([40, 1], 2),
        MatmulOptions::new(),
    );
    let mut context = context_with(Device::Cpu, Cache::in_memory());
    let tuned = context.tune_plan(&a, &x, options, tune::tuner()).unwrap();
    assert_eq!(
        tuned
            .report
            .trials()
            .iter()
            .filter_map(|trial| trial.seconds())
            .count(),
        6
    );
    for name in ["ell", "diagonal"] {
        force(&context, &tuned.key, &format!("kernel={name}"));
        assert_eq!(context.plan(&a, [40], options).unwrap().kernel(), name);
    }
    assert_eq!(
        context
            .plan(&a, [40], options.with_kernel("csr"))
            .unwrap()
            .kernel(),
        "csr"
    );
    assert_eq!(explain(&context, &a, &x).0, None);
}

#[test]
fn a_choice_that_does_not_fit_or_is_another_devices_leaves_the_default() {
    let a = dense::<f32>([40, 40], 1);
    for device in devices() {
        let mut context = context_with(device, Cache::in_memory());
        let default = explain(&context, &a, &a).1;
        let key = tune_square(&mut context, &a).key;
        let absurd =
            "method=packed shared_memory=0 unroll_factor=999 vector_width=0 work_group_size=0x0x0";
        let foreign = ["device", "driver", "source"]
            .map(|fact| (key.clone().with(fact, "other"), "kernel=packed"));
        for (key, text) in [(key.clone(), absurd), (key, "kernel=unheard-of")]
            .into_iter()
            .chain(foreign)
        {
            context.tuning_cache().clear().unwrap();
            force(&context, &key, text);
            assert_eq!(
                explain(&context, &a, &a),
                (Some("ignored".into()), default.clone())
            );
        }
    }
}

#[test]
fn a_plans_tuned_choice_gives_way_where_it_cannot_run() {
    let (a, mut c) = (dense::<f32>([40, 40], 1), dense::<f32>([40, 40], 2));
    let mut context = context_with(Device::Cpu, Cache::in_memory());
    let key = tune_square(&mut context, &a).key;
    force(&context, &key, "kernel=streamed");
    let (mut plan, strided) = (
        context.plan(&a, [40, 40], MatmulOptions::new()).unwrap(),
        a.view().transposed(),
    );
    assert_eq!(plan.kernel(), "streamed");
    plan.run(&mut c, &strided).unwrap();
    assert_eq!(elements(&c), reference(&a, &strided));

    let forced = context.plan(&a, [40, 40], MatmulOptions::new().with_kernel("streamed"));
    assert!(forced.unwrap().run(&mut c, &strided).is_err());
}

#[test]
fn a_file_of_version_1_is_read_and_written_as_it_is() {
    let (folder, path) = folder_with(VERSION_1);
    let cache = Cache::open(folder.path());
    let (key, choice) = cache.table().pop_first().unwrap();
    assert_eq!(
        (key.kernel(), key.get("size")),
        ("dense", Some("1024x1024x1024"))
    );
    assert_eq!(
        (choice.configuration().work_group_size(), choice.speedup()),
        (Some([192, 256, 1]), Some(1.25))
    );
    cache.insert(key, choice).unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), VERSION_1);
}

#[test]
fn the_first_releases_names_of_vulkan_kernels_take_effect() {
    let (a, options) = (sparse::<f32>([40, 40], 1), MatmulOptions::new());
    // The CPU has kernels of the same names, so the test does not depend on a driver.
    for device in devices() {
        let (folder, path) = folder_with(VERSION_1);
        let mut context = context_with(device, Cache::open(folder.path()));
        let (x, tuner) = (dense::<f32>([40, 1], 2), tune::tuner().with_evaluations(1));
        let key = context.tune_plan(&a, &x, options, tuner).unwrap().key;
        for (old, new) in [
            ("blocks", "block"),
            ("diagonals", "diagonal"),
            ("sliced", "ell"),
        ] {
            force(&context, &key, &format!("kernel={old}"));
            assert!(
                fs::read_to_string(&path)
                    .unwrap()
                    .contains(&format!("kernel={old}"))
            );
            let later = context_with(device, Cache::open(folder.path()));
            assert_eq!(later.tuning_cache().table().len(), 3);
            assert_eq!(later.plan(&a, [40], options).unwrap().kernel(), new);
        }
    }
}

#[test]
fn a_damaged_file_gives_a_warning_and_is_set_aside_whole() {
    let misspelt = VERSION_1.replace("kernel=ell", "ell");
    for contents in [
        "",
        &VERSION_1[..300],
        "[1, 2]",
        r#"{"format": "other", "version": 1}"#,
        &misspelt,
    ] {
        let (folder, path) = folder_with(contents);
        let cache = Cache::open(folder.path());
        assert!(cache.is_empty() && matches!(cache.warning(), Some(CacheError::Damaged { .. })));
        assert_eq!(fs::read_to_string(&path).unwrap(), contents);

        cache.insert(Key::new("new"), choice("default")).unwrap();
        assert_eq!(Cache::open(folder.path()).table().len(), 1);
        assert_eq!(
            fs::read_to_string(path.with_extension("damaged-1.json")).unwrap(),
            contents
        );
    }
}

#[test]
fn a_newer_file_is_left_alone() {
    let newer = r#"{"format": "tilewise tuning cache", "version": 2, "choices": {}}"#;
    let (folder, path) = folder_with(newer);
    let cache = Cache::open(folder.path());
    assert!(matches!(
        cache.warning(),
        Some(CacheError::Newer { version: 2, .. })
    ));
    assert!(cache.insert(Key::new("new"), choice("default")).is_err());
    assert_eq!(
        (cache.table().len(), &*fs::read_to_string(path).unwrap()),
        (1, newer)
    );
}

#[test]
fn a_folder_that_cannot_be_written_is_no_error() {
    let (folder, path) = folder_with(VERSION_1);
    let set_read_only = |is_read_only| {
        let mut permissions = fs::metadata(&folder).unwrap().permissions();
        permissions.set_readonly(is_read_only);
        fs::set_permissions(&folder, permissions).unwrap();
    };
    // Permissions do not stop the administrator, but a folder in the lock's place does.
    fs::create_dir(path.with_extension("lock")).unwrap();
    set_read_only(true);
    let (mut context, a) = (
        context_with(Device::Cpu, Cache::open(folder.path())),
        dense::<f32>([9, 9], 1),
    );
    let tuned = tune_square(&mut context, &a);
    set_read_only(false);
    assert!(matches!(tuned.unsaved, Some(CacheError::Unwritable { .. })));
    assert_eq!(explain(&context, &a, &a).0.as_deref(), Some("tuned"));
    assert_eq!(fs::read_to_string(path).unwrap(), VERSION_1);
}

/// Not a test of its own: the process that [`writer`] starts, which adds choices one by one.
#[test]
#[ignore = "another test runs it"]
fn write_choices() {
    let Ok(task) = std::env::var("WRITE_CHOICES") else {
        return;
    };
    let (name, count) = task.split_once(' ').unwrap();
    let cache = Cache::for_user();
    for number in 0..count.parse().unwrap() {
        cache
            .insert(Key::new(name).with("number", number), choice("default"))
            .unwrap();
    }
}

fn writer(folder: &Path, task: &str) -> std::process::Child {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command
        .args(["--ignored", "--exact", "tuning::write_choices"])
        .stdout(std::process::Stdio::null());
    command
        .env("TILEWISE_CACHE_DIR", folder)
        .env("WRITE_CHOICES", task)
        .spawn()
        .unwrap()
}

#[test]
fn processes_that_write_at_once_lose_nothing() {
    let (folder, _) = folder_with(VERSION_1);
    for mut child in ["one 40", "other 40"].map(|task| writer(folder.path(), task)) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(Cache::open(folder.path()).table().len(), 2 + 80);
}

#[test]
fn a_writer_that_is_killed_leaves_a_whole_file_and_no_lock() {
    let (folder, _) = folder_with(VERSION_1);
    for round in 0..5 {
        let before = Cache::open(folder.path()).table().len();
        let mut child = writer(folder.path(), &format!("round-{round} 2000"));
        while Cache::open(folder.path()).table().len() == before
            && child.try_wait().unwrap().is_none()
        {
            std::hint::spin_loop();
        }
        child.kill().unwrap();
        child.wait().unwrap();

        let cache = Cache::open(folder.path());
        assert!(cache.warning().is_none() && cache.table().len() >= before);
        cache
            .insert(Key::new("survivor"), choice("default"))
            .unwrap();
    }
}

#[test]
fn each_field_changes_the_shader_that_products_and_plans_launch() {
    let Some(gpu) = vulkan() else { return };
    let (mut context, a) = (
        context_with(gpu.device().device, Cache::in_memory()),
        dense::<f32>([70, 70], 1),
    );
    let tuned = tune_square(&mut context, &a);
    let base = "kernel=tiled rows=4 slices=1 work_group_size=8x8x1 vector_width=4 unroll_factor=8 shared_memory=4096";
    let changes = [
        "",
        "work_group_size=16x8x1",
        "vector_width=8",
        "unroll_factor=16 shared_memory=8192",
        "shared_memory=8192",
    ];
    let launched = changes.map(|change| {
        force(&context, &tuned.key, &format!("{base} {change}"));
        let (tuning, kernel) = explain(&context, &a, &a);
        let (_, heard) = choices(&context, |context| {
            let mut plan = context.plan(&a, a.shape(), MatmulOptions::new()).unwrap();
            plan.run(&mut a.clone(), &a).unwrap();
        });

        assert_eq!(
            (tuning.as_deref(), &self::kernel(&heard)),
            (Some("tuned"), &kernel)
        );
        kernel
    });
    assert_eq!(
        std::collections::HashSet::from(launched).len(),
        changes.len()
    );
}
