//! The first call of each kind on a device that has just been opened.

use std::time::Instant;

use anyhow::Result;
use tilewise::{Array, Context, Csr};
use tilewise_vulkan::Device;

use crate::matrices::{self, times_vector};
use crate::{Bench, random};

/// Multiplies a matrix by a vector, once or twice.
type Call = fn(&Context, &Array, &Array) -> tilewise::Result<Array>;

pub fn run(bench: &Bench) -> Result<()> {
    let calls: [(&str, Call, bool); 3] = [
        ("SpMV", |context, a, x| context.matmul(a, x), false),
        (
            "planned SpMV",
            |context, a, x| {
                let mut y = context.duplicate(x)?;
                context.prepare_left(a)?.run(&mut y, x).map(|()| y)
            },
            false,
        ),
        (
            "SpGEMM, then SpMV",
            |context, a, x| context.matmul(&context.matmul(a, a)?, x),
            true,
        ),
    ];
    let a: Csr<f32> = matrices::read("wiki-Vote", bench)?;
    let x = random::<f32>(&[a.shape().1], 1)?;
    let once = times_vector(&a, |row| x.as_slice()[row].into());
    let twice = times_vector(&a, |row| once[row]);
    for (name, call, is_twice) in calls {
        let device = Device::new()?;
        let context = Context::builder().with_vulkan(device.clone()).build()?;
        let clock = Instant::now();
        let y =
            context.to_vec::<f32>(&call(&context, &context.upload(&a)?, &context.upload(&x)?)?)?;
        let (seconds, pipelines) = (clock.elapsed().as_secs_f64(), device.statistics().pipelines);
        bench.verify(name, &y, if is_twice { &twice } else { &once })?;
        println!(
            "The first {name}: {:.0} ms, with {pipelines} pipelines",
            1e3 * seconds
        );
    }
    Ok(())
}
