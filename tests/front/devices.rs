//! Finding devices, choosing among them and vouching for them.

use tilewise::dispatch::{Algorithm, DispatchError, DispatchKey, Kernel, Value, ops};
use tilewise::{Array, DType, Tensor};

use crate::support::*;

#[test]
fn the_check_names_the_kernels_that_are_wrong_and_no_others() {
    let kernel = Kernel::boxed(|call, stack| {
        let product = call.product(stack)?;
        let name = match (product.options.algorithm, product.b.weight_format()) {
            (Algorithm::Named(name), _) => name,
            (_, Some(format)) => format.name(),
            _ => panic!("the check left a kernel to be chosen"),
        };
        let mut c = reference(product.a, product.b);
        match (name, product.dtype) {
            ("packed", DType::F16) => c.as_mut_slice()[85].re += 1.0,
            ("streamed", DType::F32) => c.as_mut_slice()[0].re = f64::NAN,
            ("direct", DType::F64) => c = c.cast::<f32>().and_then(|c| c.cast())?,
            ("direct", DType::I32) => c = Tensor::zeros([2, 2])?,
            ("half-packed", DType::C32) => return Err(DispatchError::kernel("it broke")),
            _ => {}
        }
        *stack = vec![Value::Array(Array::new(c))];
        Ok(())
    });
    let context = cpu();
    let dispatcher = context.dispatcher();
    let guard = dispatcher.register_impl(ops::MATMUL.name(), DispatchKey::CPU, kernel, file!());
    guard.unwrap().keep();

    let failures = context.check_kernels().into_iter().filter_map(|check| {
        Some(format!(
            "{}, {}: {}\n",
            check.kernel, check.dtype, check.failure?
        ))
    });
    insta::assert_snapshot!(failures.collect::<String>());
}

#[cfg(feature = "cli")]
#[test]
fn the_command_checks_every_device() {
    let folder = crate::folder::Folder::new();
    let mut command = folder.command("devices --check");
    // The products are small, so compiling their shaders is what takes lavapipe's time.
    let output = command.env("GALLIVM_PERF", "nopt").output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{report}");
    let devices = every_device().count();
    for operation in [
        "dense · dense",
        "sparse · sparse",
        "sampled",
        "min-plus",
        "solve",
        "other",
    ] {
        assert!(report.matches(operation).count() >= devices, "{report}");
    }
}

#[cfg(feature = "vulkan")]
#[test]
fn auto_takes_a_gpu_only_if_its_rate_repays_the_copies() {
    use tilewise::dispatch::Subject;
    use tilewise::{Context, Device};

    let Ok(devices) = tilewise::vulkan::devices().map_err(skip) else {
        return;
    };
    let a = dense::<f32>([384, 384], 1);
    let choice = |rate: f64| {
        let device = devices[0].clone().with_rate(rate).open().unwrap();
        let builder = Context::builder().with_vulkan(device).with_threads(1);
        let context = builder.with_device(Device::Auto).build().unwrap();
        let (_, mut heard) = choices(&context, |context| context.matmul(&a, &a).unwrap());
        heard.retain(|choice| choice.subject == Subject::Device);
        assert_eq!(heard.len(), 1, "{heard:?}");
        heard[0].to_string()
    };
    for (rate, device, reason) in [
        (0.0, "cpu", "only a discrete GPU is assumed to be faster"),
        (1e10, "cpu", "the GPU is too slow"),
        (1e13, "vulkan:0", "large enough to repay"),
    ] {
        let choice = choice(rate);
        assert!(
            choice.starts_with(&format!("device: {device}")) && choice.contains(reason),
            "{choice}"
        );
    }
}

#[cfg(all(feature = "cli", feature = "vulkan", target_os = "linux"))]
#[test]
fn the_loader_is_found_in_the_sdk() {
    use std::{env, fs};

    if vulkan().is_none() {
        return;
    }
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut words = maps.split_whitespace();
    let loader = words.find(|word| word.contains("/libvulkan.so")).unwrap();
    let folder = crate::folder::Folder::new();
    fs::create_dir(folder.path("lib")).unwrap();
    std::os::unix::fs::symlink(loader, folder.path("lib/libvulkan.so.1")).unwrap();

    // An empty file that comes first in the search hides the system's loader.
    fs::create_dir(folder.path("first")).unwrap();
    fs::write(folder.path("first/libvulkan.so.1"), "").unwrap();
    let rest = env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let search = format!("{}:{rest}", folder.path("first").display());
    let lists_vulkan = |sdk: &str| {
        let mut command = folder.command("devices");
        command
            .env("LD_LIBRARY_PATH", &search)
            .env("VULKAN_SDK", folder.path(sdk));
        String::from_utf8(command.output().unwrap().stdout)
            .unwrap()
            .contains("vulkan:0")
    };
    assert_eq!([lists_vulkan("."), lists_vulkan("first")], [true, false]);
}
