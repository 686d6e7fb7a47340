//! The sparse workloads.

use std::path::Path;

use anyhow::Result;
use tilewise::io::Reader;
use tilewise_sparse::{Csr, generate};

pub const NAMES: [&str; 8] = [
    "stencil",
    "fem",
    "rmat",
    "uniform",
    "pruned",
    "usroads",
    "email-Enron",
    "bayer10",
];

/// The matrix of that name. One that is `to_square` is made smaller if its square would otherwise
/// have more than 200 million entries.
pub fn make(name: &str, folder: &Path, shrink: usize, to_square: bool) -> Result<Csr<f32>> {
    let choose = |full: usize, smaller: usize| if to_square { smaller } else { full };
    let halvings = 2 * shrink.ilog2() as usize;
    Ok(match name {
        "stencil" => generate::stencil(160usize.div_ceil(shrink), 1)?,
        "fem" => generate::fem(48usize.div_ceil(shrink), 1)?,
        "rmat" => generate::rmat((choose(20, 16) - halvings) as u32, 16, 1)?,
        "uniform" => {
            let order = 1 << (choose(20, 19) - halvings);
            generate::uniform((order, order), 16, 1)?
        }
        "pruned" => generate::pruned((8192 / shrink, 8192 / shrink), 0.9, 1)?,
        _ => {
            let mut tile = Reader::open(folder.join(format!("{name}.mtx.gz")))?
                .read::<f32>()?
                .into_sparse()?;
            let values = crate::random::<f32>(&[tile.values().len()], 1)?;
            tile.values_mut().copy_from_slice(values.as_slice());
            let entries = if name == "email-Enron" {
                choose(16_000_000, 2_000_000)
            } else {
                16_000_000
            };
            generate::tiled(&tile, entries >> halvings)?
        }
    })
}
