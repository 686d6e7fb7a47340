//! Reads handwritten digits with an int8 network of a dense layer and a pruned one. Its weights are
//! in flash, and there is no heap.
#![no_std]
#![no_main]

use core::hint::black_box;

use firmware::{Clock, report};

mod digits {
    include!("../../model/digits.rs");
}

/// Images that the network was not trained on.
static IMAGES: &[u8] = include_bytes!("../../model/images.bin");
static LABELS: &[u8] = include_bytes!("../../model/labels.bin");
/// What TensorFlow Lite Micro's interpreter makes of them.
static SCORES: &[u8] = include_bytes!("../../model/scores.bin");

fn read_every_image() -> Result<(), &'static str> {
    // As with a camera's, the compiler must not know the pixels.
    let (images, _) = bytemuck::cast_slice(black_box(IMAGES)).as_chunks();
    let (expected, _) = bytemuck::cast_slice::<_, i8>(SCORES).as_chunks();
    let mut clock = Clock::start().ok_or("the clock does not run")?;
    let (mut right, mut most) = (0, 0);
    for (index, image) in images.iter().enumerate() {
        let mut scores = None;
        let count = clock.count(&mut || scores = digits::run(image));
        most = most.max(count.ok_or("an image took too long to count")?);
        let scores = scores.ok_or("a layer was refused")?;
        if scores != expected[index] {
            return Err("the scores are not the interpreter's");
        }
        let digit = (0..digits::OUTPUTS)
            .rev()
            .max_by_key(|&digit| scores[digit]);
        right += u32::from(digit == Some(LABELS[index].into()));
    }
    report("instructions", most, "network, one image");
    report("right", right, "images");
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::finish(read_every_image())
}
