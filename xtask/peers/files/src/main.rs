//! `read-time FILE THREADS` prints the seconds that reading a sparse matrix takes, the process's peak
//! memory and the matrix's size. `cargo xtask bench files` runs it beside SciPy.

use std::error::Error;
use std::time::Instant;

use tilewise::io::ReadOptions;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [file, threads, ..] = &arguments[..] else {
        return Err("run this through `cargo xtask bench files`".into());
    };
    let options = ReadOptions::new().with_threads(threads.parse()?);
    let start = Instant::now();
    let matrix = options.open(file)?.read::<f64>()?.into_sparse()?;
    let seconds = start.elapsed().as_secs_f64();

    let bytes = size_of_val(matrix.offsets())
        + size_of_val(matrix.indices())
        + size_of_val(matrix.values());
    println!("{seconds} {} {bytes}", peak_bytes().unwrap_or(f64::NAN));
    Ok(())
}

/// Only Linux tells.
fn peak_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}
