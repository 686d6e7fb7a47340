//! Quantised weights on the heap, and the quantising of `f32`.

use alloc::vec::Vec;
use core::fmt;

use super::{QuantizedView, WeightFormat};
use crate::{Error, MatrixView, Result, Tensor, f16, zeroed_vec};

/// An owned [`QuantizedView`].
///
/// ```
/// use tilewise_core::{Quantized, Tensor, WeightFormat};
///
/// let weights = Tensor::from_fn([4, 64], |[i, j]| (i + j) as f32)?;
/// let quantized = Quantized::from_matrix(WeightFormat::Q4_0, weights.matrix()?)?;
/// assert_eq!(quantized.view().bytes().len(), 4 * 2 * 18);
/// # Ok::<(), tilewise_core::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Quantized {
    /// All but the memory.
    outline: QuantizedView<'static>,
    bytes: Vec<u8>,
    scales: Vec<f32>,
}

impl Quantized {
    /// Takes over the blocks of one row after another.
    ///
    /// # Errors
    ///
    /// As for [`QuantizedView::new`].
    pub fn new(format: WeightFormat, bytes: Vec<u8>, size: [usize; 2]) -> Result<Self> {
        Self::checked(format, bytes, Vec::new(), size)
    }

    /// Takes over row-major `values`, and the scale of each row.
    ///
    /// # Errors
    ///
    /// As for [`QuantizedView::per_channel`].
    pub fn per_channel(values: Vec<i8>, scales: Vec<f32>, size: [usize; 2]) -> Result<Self> {
        let bytes = values.into_iter().map(i8::cast_unsigned).collect();
        Self::checked(WeightFormat::PerChannel, bytes, scales, size)
    }

    fn checked(
        format: WeightFormat,
        bytes: Vec<u8>,
        scales: Vec<f32>,
        size: [usize; 2],
    ) -> Result<Self> {
        let outline = QuantizedView {
            bytes: &[],
            scales: &[],
            ..QuantizedView::checked(format, &bytes, &scales, size)?
        };
        Ok(Self {
            outline,
            bytes,
            scales,
        })
    }

    /// A copy of a view.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn from_view(view: QuantizedView<'_>) -> Result<Self> {
        let (mut bytes, mut scales) = (
            zeroed_vec(view.bytes.len())?,
            zeroed_vec(view.scales.len())?,
        );
        bytes.copy_from_slice(view.bytes);
        scales.copy_from_slice(view.scales);
        let mut copy = Self::checked(view.format, bytes, scales, view.stored_size)?;
        copy.outline.is_transposed = view.is_transposed;
        Ok(copy)
    }

    /// Rounds each row of a matrix to `Q8_0`, `Q4_0` or `PerChannel`. The first two give the bytes
    /// that ggml's reference does.
    ///
    /// # Errors
    ///
    /// For any other format, if a row is not whole blocks, if a value is not finite or is too large
    /// for an `f16` scale, or if memory runs out.
    pub fn from_matrix(format: WeightFormat, matrix: MatrixView<'_, f32>) -> Result<Self> {
        let size @ [rows, columns] = matrix.size();
        let (encode, weights, block_bytes): (Encode, _, _) = match format {
            WeightFormat::Q8_0 => (to_bytes, format.block_weights(), format.block_bytes()),
            WeightFormat::Q4_0 => (to_nibbles, format.block_weights(), format.block_bytes()),
            WeightFormat::PerChannel => (to_bytes, columns, columns),
            _ => return Err(Error::NoQuantizer { format }),
        };
        let has_scales = format == WeightFormat::PerChannel;
        let mut bytes = zeroed_vec(QuantizedView::bytes_for(format, size)?)?;
        let mut scales = zeroed_vec(if has_scales { rows } else { 0 })?;
        let mut values = zeroed_vec(weights)?;
        for (nth, block) in bytes.chunks_mut(block_bytes.max(1)).enumerate() {
            let (row, left) = (nth * weights / columns, nth * weights % columns);
            for (column, value) in (left..).zip(&mut values) {
                *value = matrix.get(row, column).unwrap_or_default();
            }
            let (header, quants) = block.split_at_mut(if has_scales { 0 } else { 2 });
            let mut scale = encode(&values, quants);
            if has_scales {
                scales[row] = scale;
            } else {
                header.copy_from_slice(&f16::from_f32(scale).to_le_bytes());
                scale = f16::from_f32(scale).to_f32();
            }
            if !(scale.is_finite() && values.iter().all(|value| value.is_finite())) {
                return Err(Error::Unquantizable { format, row });
            }
        }
        Self::checked(format, bytes, scales, size)
    }

    /// Borrows it.
    pub fn view(&self) -> QuantizedView<'_> {
        QuantizedView {
            bytes: &self.bytes,
            scales: &self.scales,
            ..self.outline
        }
    }

    /// The transpose, over the same bytes.
    #[must_use]
    pub fn transposed(mut self) -> Self {
        self.outline = self.outline.transposed();
        self
    }
}

/// Writes the quants of some values, and returns their scale.
type Encode = fn(&[f32], &mut [u8]) -> f32;

/// The first of the values of greatest magnitude.
fn peak(values: &[f32]) -> f32 {
    let greater = |peak: f32, value: f32| {
        if value.abs() > peak.abs() {
            value
        } else {
            peak
        }
    };
    values.iter().copied().reduce(greater).unwrap_or_default()
}

fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// The peak becomes ±127.
fn to_bytes(values: &[f32], quants: &mut [u8]) -> f32 {
    let scale = peak(values).abs() / 127.0;
    for (quant, value) in quants.iter_mut().zip(values) {
        *quant = (libm::roundf(value * reciprocal(scale)) as i8).cast_unsigned();
    }
    scale
}

/// The peak becomes −8, whatever its sign, since the quants reach further below zero than above.
fn to_nibbles(values: &[f32], quants: &mut [u8]) -> f32 {
    let scale = peak(values) / -8.0;
    let nibble = |value: f32| ((value * reciprocal(scale) + 8.5) as u8).min(15);
    let (low, high) = values.split_at(quants.len());
    for ((quant, &low), &high) in quants.iter_mut().zip(low).zip(high) {
        *quant = nibble(low) | nibble(high) << 4;
    }
    scale
}

impl fmt::Debug for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl QuantizedView<'_> {
    /// The stored rows, decoded.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn decode_rows(&self) -> Result<Tensor<f32>> {
        let mut decoded = Tensor::zeros(self.stored_size())?;
        let rows = decoded
            .as_mut_slice()
            .chunks_mut(self.stored_size()[1].max(1));
        (0..)
            .zip(rows)
            .try_for_each(|(row, values)| self.decode(row, 0, values))?;
        Ok(decoded)
    }
}
