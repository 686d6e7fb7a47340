//! Checks every product that needs no heap against plain loops, in f32 and in i8.
#![no_std]
#![no_main]

use firmware::checks::{self, BYTES, POOL};

static FLOATS: [f32; POOL] = firmware::table!(|index| BYTES[index] as f32);

fn check_all() -> Result<(), &'static str> {
    checks::dense::<i8, i8>(&BYTES, 1500)?;
    checks::dense::<i8, i32>(&BYTES, 300)?;
    checks::dense::<f32, f32>(&FLOATS, 200)?;
    checks::sparse::<i8, u16, i8>(&BYTES, 1000)?;
    checks::sparse::<i8, u32, i32>(&BYTES, 1000)?;
    checks::sparse::<f32, u16, f32>(&FLOATS, 200)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::finish(check_all())
}
