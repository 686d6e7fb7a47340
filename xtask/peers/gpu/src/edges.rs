//! Dense products that have no peer: sizes off the tiles, matrix-vector products against a copy, and
//! small products.

use std::time::Instant;

use anyhow::{Result, ensure};
use tilewise_core::Tensor;
use tilewise_vulkan::{DeviceEpilogue, GemmOptions, Precision};

use crate::timing::{race, timer};
use crate::{Bench, random};

pub fn run(bench: &Bench) -> Result<()> {
    let (device, plain) = (&bench.device, DeviceEpilogue::new());
    let side = 4096 / bench.shrink;
    let product = |side: usize, precision| {
        let (a, mut c) = (
            device.upload(&random::<f32>(&[side, side], 0)?)?,
            device.allocate::<f32>([side, side])?,
        );
        let options = GemmOptions::new().with_precision(precision);
        anyhow::Ok(timer(device.record(|| {
            device.gemm(&mut c, &a, &a, &plain, options).map(drop)
        })?))
    };
    for precision in [Precision::Exact, Precision::Split] {
        let sides = [side - 1, side, side + 1, side + 128];
        let seconds = race(
            &sides
                .into_iter()
                .map(|side| product(side, precision))
                .collect::<Result<Vec<_>>>()?,
        )?;
        for at in [0, 2] {
            println!(
                "{precision}: {}³ takes {:.2} of the time of {}³",
                sides[at],
                seconds[at] / seconds[at + 1],
                sides[at + 1]
            );
        }
    }

    let side = 16384 / bench.shrink;
    let (a, x) = (
        device.upload(&random::<f32>(&[side, side], 0)?)?,
        device.upload(&random::<f32>(&[side], 1)?)?,
    );
    let mut y = device.allocate::<f32>([side])?;
    for (name, a) in [("A·x", a.view()), ("Aᵀ·x", a.view().transposed())] {
        let sequence = device.record(|| {
            device
                .gemm(&mut y, a, &x, &plain, GemmOptions::new())
                .map(drop)
        })?;
        let share = 4.0 * (side * side) as f64 / race(&[timer(sequence)])?[0] / bench.copy_rate;
        println!("{name} at {side}²: {:.0}% of the copy rate", 100.0 * share);
    }

    // A cyclic shift keeps the chain's values finite, and its result known.
    let shift = device.upload(&Tensor::from_fn([50, 50], |[row, column]| {
        f32::from((row + 1) % 50 == column)
    })?)?;
    let start = random::<f32>(&[50, 64], 0)?;
    let chain = |runs: u32| {
        let (mut x, mut y) = (device.upload(&start)?, device.allocate::<f32>([50, 64])?);
        let clock = Instant::now();
        for _ in 0..1000 * runs {
            device.gemm(&mut y, &shift, &x, &plain, GemmOptions::new())?;
            std::mem::swap(&mut x, &mut y);
        }
        ensure!(x.to_host()? == start, "the chain of products is wrong");
        Ok(clock.elapsed().as_secs_f64() / f64::from(runs))
    };
    println!(
        "1000 chained 50×64×50 products, by the host's clock: {:.1} µs each",
        1e3 * race(&[Box::new(chain)])?[0]
    );
    Ok(())
}
