//! Quantised weights for these tests, and for those of the Vulkan backend.

use tilewise_core::{Quantized, QuantizedView, Tensor, WeightFormat};

/// Random blocks with scales of a usual size, and the rows that they decode to.
pub(crate) fn weights(
    format: WeightFormat,
    size @ [rows, columns]: [usize; 2],
) -> (Quantized, Tensor<f32>) {
    let mut random = fastrand::Rng::with_seed((rows + columns) as u64);
    let mut bytes = vec![0; QuantizedView::bytes_for(format, size).unwrap()];
    random.fill(&mut bytes);
    let weights = if format == WeightFormat::PerChannel {
        let scales = (0..rows).map(|_| random.f32() - 0.5).collect();
        Quantized::per_channel(
            bytes.into_iter().map(u8::cast_signed).collect(),
            scales,
            size,
        )
    } else {
        for block in bytes.chunks_mut(format.block_bytes()) {
            // With one bit of its exponent clear, an `f16` is finite. Some are subnormal.
            block[format.scale_offset()..]
                .iter_mut()
                .skip(1)
                .step_by(2)
                .take(2)
                .for_each(|byte| *byte &= 0x9F);
        }
        Quantized::new(format, bytes, size)
    };
    let weights = weights.unwrap();
    let decoded = weights.view().decode_rows().unwrap();
    (weights, decoded)
}
