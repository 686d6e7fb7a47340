//! A picture of where a matrix has its entries.

use std::path::PathBuf;

use anyhow::Result;
use tilewise::SparseTensor;

/// The pixels along the longer side, and the fewest along the shorter.
const LONG_SIDE: usize = 1024;
const SHORT_SIDE: usize = 32;
/// The ink for a cell with next to nothing in it, so that one entry in a million rows shows.
const FAINTEST: f64 = 0.3;

pub(crate) fn parse_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_png = text.to_ascii_lowercase().ends_with(".png");
    is_png
        .then(|| text.into())
        .ok_or("the name must end in .png")
}

/// A greyscale PNG, white where there is no entry. Ink grows with the logarithm of a cell's entries.
pub(crate) fn png(pattern: &dyn SparseTensor<i8>) -> Result<Vec<u8>> {
    let (rows, columns) = pattern.shape();
    let [down, across] = [rows, columns].map(|size| Axis::new(size, rows.max(columns)));
    let mut counts = vec![0u64; down.cells * across.cells];
    for (row, column, _) in pattern.entries() {
        counts[down.cell_of_index(row) * across.cells + across.cell_of_index(column)] += 1;
    }
    let fullest = (counts.iter().copied().max().unwrap_or(0) as f64).ln_1p();
    let shade = |count: u64| match count {
        0 => u8::MAX,
        _ => (255.0 * (1.0 - FAINTEST) * (1.0 - (count as f64).ln_1p() / fullest)) as u8,
    };
    let mut pixels = Vec::new();
    for y in 0..down.pixels {
        let line = &counts[down.cell_of_pixel(y) * across.cells..];
        pixels.extend((0..across.pixels).map(|x| shade(line[across.cell_of_pixel(x)])));
    }

    let mut file = Vec::new();
    let mut writer =
        png::Encoder::new(&mut file, across.pixels as u32, down.pixels as u32).write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(file)
}

/// One side of the picture. A cell is several indices of a large matrix, or several pixels of a small one.
struct Axis {
    size: usize,
    cells: usize,
    pixels: usize,
}

impl Axis {
    fn new(size: usize, longer: usize) -> Self {
        let pixels = scaled(size, LONG_SIDE, longer.max(1)).max(SHORT_SIDE);
        Self {
            size,
            cells: size.clamp(1, pixels),
            pixels,
        }
    }

    fn cell_of_index(&self, index: usize) -> usize {
        scaled(index, self.cells, self.size)
    }

    fn cell_of_pixel(&self, pixel: usize) -> usize {
        scaled(pixel, self.cells, self.pixels)
    }
}

fn scaled(value: usize, numerator: usize, denominator: usize) -> usize {
    (value as u64 * numerator as u64 / denominator as u64) as usize
}
