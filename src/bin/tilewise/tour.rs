//! `tilewise bench` without files: generated products, verified and timed on each device.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tilewise::sparse::generate;
use tilewise::{Array, Csr, DType, Device, DeviceKind, Tensor, Trace};

use crate::bench::Bench;
use crate::console;
use crate::product::Options;

const BUDGET: Duration = Duration::from_millis(200);

pub(crate) fn run(options: &Options, trace: &Trace) -> Result<()> {
    let devices = match options.device {
        Device::Auto => tilewise::devices().iter().map(|info| info.device).collect(),
        one => vec![one],
    };
    let dtype = options.dtype.unwrap_or(DType::F32);
    let mut results = Vec::new();
    for device in devices {
        let context = options.context(device)?;
        let info = context.device();
        let bench = Bench {
            options,
            context: &context,
            trace,
            verify: true,
            budget: BUDGET,
        };
        if !options.json {
            console::print(format_args!("{}: {}", info.device, info.name))?;
        }
        for (name, a, b) in products(info.kind)? {
            let mut timing = bench.measure(&context.cast(&a, dtype)?, &context.cast(&b, dtype)?)?;
            if !options.json {
                let (time, shapes) = (
                    console::time(timing.seconds),
                    format!("{} · {}", a.shape(), b.shape()),
                );
                console::print(format_args!(
                    "  {name:16} {dtype} {shapes:30} {time:>9} {:9.1} GFLOP/s  verified  {}",
                    timing.gflops, timing.kernel
                ))?;
            }
            timing.json["product"] = json!(name);
            results.push(timing.json);
        }
    }
    if options.json {
        console::print(json!({ "results": results }))
    } else {
        Ok(())
    }
}

/// Sized to take a moment on that kind of device.
fn products(kind: DeviceKind) -> Result<[(&'static str, Array, Array); 4]> {
    let (order, grid, graph) = match kind {
        DeviceKind::Software => (256, 16, 11),
        DeviceKind::Discrete => (4096, 64, 17),
        _ => (1024, 32, 14),
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut dense = |shape: &[usize]| -> Result<Array> {
        let mut tensor = Tensor::<f32>::zeros(shape)?;
        tensor.as_mut_slice().fill_with(|| 8.0 * random.f32() - 4.0);
        Ok(Array::new(tensor))
    };
    let (stencil, graph): (Csr<f32>, Csr<f32>) =
        (generate::stencil(grid, 1)?, generate::rmat(graph, 16, 1)?);
    let (x, features) = (dense(&[stencil.shape().1])?, dense(&[graph.shape().1, 64])?);
    let stencil = || Array::new(stencil.clone());
    Ok([
        (
            "dense · dense",
            dense(&[order, order])?,
            dense(&[order, order])?,
        ),
        ("sparse · vector", stencil(), x),
        ("sparse · dense", Array::new(graph), features),
        ("sparse · sparse", stencil(), stencil()),
    ])
}
