//! What SpMV and SpMM cost in the 16-bit and complex types, with no plan, beside `f32`.

use anyhow::{Result, ensure};
use tilewise::{Csr, DType, MatmulOptions};

use crate::matrices::{self, times_vector};
use crate::timing::{Ratios, race, timer};
use crate::{Bench, random, relative_error};

const TYPES: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::C32, DType::C64];

pub fn run(bench: &Bench) -> Result<()> {
    let mut ratios = Ratios::default();
    println!("| Matrix | Columns | Type | µs | `f32` µs | Ratio |");
    for (name, a) in &matrices::generated::<f32>(bench, false)? {
        for columns in [1, 16] {
            let seconds = time(bench, a, columns)?;
            for (dtype, &own) in TYPES.iter().zip(&seconds).skip(1) {
                let ratio = ratios.note(&format!("{dtype} × {columns}"), own, Some(seconds[0]));
                println!(
                    "| {name} | {columns} | {dtype} | {:.1} | {ratio} |",
                    1e6 * own
                );
            }
        }
        bench.device.trim()?;
    }
    ratios.print();
    Ok(())
}

/// The seconds of a product in each type, whose first column is checked.
fn time(bench: &Bench, a: &Csr<f32>, columns: usize) -> Result<Vec<f64>> {
    let (context, b) = (&bench.context, random::<f32>(&[a.shape().1, columns], 1)?);
    let expected = times_vector(a, |row| b.as_slice()[row * columns].into());
    let (a, b) = (context.upload(a)?, context.upload(&b)?);
    let timers = TYPES.map(|dtype| {
        let (a, b) = (context.cast(&a, dtype)?, context.cast(&b, dtype)?);
        let mut c = context.matmul(&a, &b)?;
        let first = context.cast(&c.view().sliced(1, 0..1)?, DType::F64)?;
        let error = relative_error(context.to_vec(&first)?.into_iter(), &expected);
        ensure!(
            error < dtype.epsilon() + 1e-5,
            "{dtype} is wrong by {error:e}"
        );
        let run = || anyhow::Ok(context.matmul_into(&mut *c, &a, &b, MatmulOptions::new())?);
        Ok(timer(bench.device.record(run)?))
    });
    race(&timers.into_iter().collect::<Result<Vec<_>>>()?)
}
