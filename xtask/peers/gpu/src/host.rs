//! What a product of host operands pays beside its arithmetic, by the host's clock.

use anyhow::{Result, ensure};
use tilewise_core::{Epilogue, Tensor};
use tilewise_vulkan::GemmOptions;

use crate::timing::{self, Timer, race};
use crate::{Bench, random};

/// Times work that waits for its own result.
fn clocked<'a>(work: impl FnMut() -> Result<()> + 'a) -> Timer<'a> {
    timing::clocked(work, || Ok(()))
}

pub fn run(bench: &Bench) -> Result<()> {
    let device = &bench.device;
    let ones = Tensor::filled([64, 64], 1.0f32)?;
    let small = clocked(|| {
        let mut c = Tensor::<f32>::zeros([64, 64])?;
        device.gemm_host(&mut c, &ones, &ones, &Epilogue::new(), GemmOptions::new())?;
        ensure!(
            c.as_slice() == [64.0; 64 * 64],
            "the small product is wrong"
        );
        Ok(())
    });
    println!(
        "Opening the device: {:.2} s; the first product: {:.2} s",
        bench.opening.as_secs_f64(),
        small(1)?
    );

    let large = random::<f32>(&[4096 / bench.shrink; 2], 0)?;
    let there = device.upload(&large)?;
    let up = clocked(|| Ok(device.upload(&large).and_then(|_| device.wait())?));
    let down = clocked(|| Ok(there.to_host().map(drop)?));
    let mut kept = there.to_host()?;
    ensure!(
        kept.as_slice() == large.as_slice(),
        "the tensor has changed on its way"
    );
    let down_again = clocked(|| Ok(there.view().read_into(&mut kept)?));
    let timers = [small, up, down, down_again];
    let gigabytes = 1e-9 * size_of_val(large.as_slice()) as f64;
    let seconds = race(&timers)?;
    println!("A 64³ product there and back: {:.0} µs", 1e6 * seconds[0]);
    let [up, down, down_again] = [1, 2, 3].map(|timer| gigabytes / seconds[timer]);
    println!(
        "Uploads: {up:.1} GB/s; downloads: {down:.1} GB/s to new memory, {down_again:.1} to used"
    );
    Ok(())
}
