//! The tests of products with quantised weights.

use super::answers::Matrix;
use super::{COLUMNS, SMALL, Tester};
use crate::{Quantized, QuantizedView, WeightFormat, f16};

/// One block of the largest formats.
const DEPTH: usize = 256;

impl Tester<'_> {
    /// The answers are those of the plain decoder. With scales of one, every sum is exact.
    pub(super) fn weights(&mut self) {
        for &format in WeightFormat::ALL {
            let (weights, decoded) = weights(format).expect("the blocks fit their size");
            for (operation, rows) in [("vector · quantised", 1), ("dense · quantised", 40)] {
                let x = Matrix::random([rows, DEPTH], self.dtype, SMALL);
                self.check(operation, format.name(), &x.times(&decoded), &|this| {
                    (this.context).matmul(&this.upload(&x)?, &this.context.upload(&weights)?)
                });
            }
        }
    }
}

/// The right factor of a product, and what it decodes to.
fn weights(format: WeightFormat) -> tilewise_core::Result<(Quantized, Matrix)> {
    let (size, mut random) = ([COLUMNS, DEPTH], fastrand::Rng::with_seed(1));
    let mut bytes = vec![0; QuantizedView::bytes_for(format, size)?];
    random.fill(&mut bytes);
    let weights = if format == WeightFormat::PerChannel {
        Quantized::per_channel(
            bytemuck::cast_slice(&bytes).into(),
            vec![1.0; COLUMNS],
            size,
        )?
    } else {
        for block in bytes.chunks_mut(format.block_bytes()) {
            // A second scale follows the first, or else quants do, or nothing.
            for scale in block[format.scale_offset()..].chunks_mut(2).take(2) {
                scale.copy_from_slice(&f16::ONE.to_le_bytes());
            }
        }
        Quantized::new(format, bytes, size)?
    };
    let decoded = weights.view().decode_rows()?.into_vec();
    let decoded = Matrix::from_fn([DEPTH, COLUMNS], |i, j| {
        f64::from(decoded[j * DEPTH + i]).into()
    });
    Ok((weights.transposed(), decoded))
}
