//! Matrices of quantised weights.

mod format;
#[cfg(feature = "alloc")]
mod owned;

use core::fmt;

pub use self::format::{BitField, WeightFormat};
#[cfg(feature = "alloc")]
pub use self::owned::Quantized;
use crate::{Error, Result, Shape};

/// A borrowed matrix whose rows are stored in a [`WeightFormat`], or the transpose of one. It stands
/// for the `f32` values that it decodes to.
///
/// Each stored row is one output channel of a layer, so that layer is `x · weights.transposed()`.
///
/// ```
/// use tilewise_core::{QuantizedView, WeightFormat};
///
/// // A scale of one half, and then 32 quants.
/// let mut block = [6; 34];
/// block[..2].copy_from_slice(&tilewise_core::f16::from_f32(0.5).to_le_bytes());
/// let weights = QuantizedView::new(WeightFormat::Q8_0, &block, [1, 32])?;
///
/// let mut row = [0.0; 32];
/// weights.decode(0, 0, &mut row)?;
/// assert_eq!(row, [3.0; 32]);
/// # Ok::<(), tilewise_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq)]
pub struct QuantizedView<'a> {
    format: WeightFormat,
    /// Invariant: exactly the bytes of the stored rows, each of which is whole blocks.
    bytes: &'a [u8],
    /// Invariant: one for each stored row if the format is `PerChannel`, and otherwise none.
    scales: &'a [f32],
    stored_size: [usize; 2],
    is_transposed: bool,
}

impl<'a> QuantizedView<'a> {
    /// The blocks of one row after another. They need no alignment.
    ///
    /// # Errors
    ///
    /// If a row is not whole blocks, the number of bytes is wrong, or the format needs scales.
    pub fn new(format: WeightFormat, bytes: &'a [u8], size: [usize; 2]) -> Result<Self> {
        Self::checked(format, bytes, &[], size)
    }

    /// Row-major `values`, each row of which is multiplied by its element of `scales`.
    ///
    /// # Errors
    ///
    /// If the number of values or of scales is wrong.
    pub fn per_channel(values: &'a [i8], scales: &'a [f32], size: [usize; 2]) -> Result<Self> {
        let bytes = bytemuck::cast_slice(values);
        Self::checked(WeightFormat::PerChannel, bytes, scales, size)
    }

    fn checked(
        format: WeightFormat,
        bytes: &'a [u8],
        scales: &'a [f32],
        size @ [rows, _]: [usize; 2],
    ) -> Result<Self> {
        let (expected, found) = (Self::bytes_for(format, size)?, bytes.len());
        if expected != found {
            return Err(Error::ByteCount {
                format,
                expected,
                found,
            });
        }
        if format == WeightFormat::PerChannel && scales.len() != rows {
            return Err(Error::ChannelCount {
                what: "list of scales",
                axis: "rows",
                expected: rows,
                found: scales.len(),
            });
        }
        Ok(Self {
            format,
            bytes,
            scales,
            stored_size: size,
            is_transposed: false,
        })
    }

    /// The bytes that [`new`](Self::new) takes for this size.
    ///
    /// # Errors
    ///
    /// If a row is not whole blocks, or an address cannot count the decoded matrix.
    pub fn bytes_for(format: WeightFormat, [rows, columns]: [usize; 2]) -> Result<usize> {
        if !columns.is_multiple_of(format.block_weights()) {
            return Err(Error::PartialBlock { format, columns });
        }
        let shape = Shape::matrix(rows, columns);
        match rows.max(1).checked_mul(columns.max(1)) {
            Some(weights) if weights <= isize::MAX as usize / size_of::<f32>() => {
                Ok(rows * columns / format.block_weights() * format.block_bytes())
            }
            _ => Err(Error::Overflow { shape }),
        }
    }

    /// How the weights are stored.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The rows and columns of the matrix that it stands for.
    pub fn size(&self) -> [usize; 2] {
        let [rows, columns] = self.stored_size;
        match self.is_transposed {
            true => [columns, rows],
            false => [rows, columns],
        }
    }

    /// The rows and columns that are stored, whether or not it is transposed.
    pub fn stored_size(&self) -> [usize; 2] {
        self.stored_size
    }

    /// Whether it stands for the transpose of what is stored.
    pub fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// The transpose, over the same bytes.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            ..self
        }
    }

    /// The blocks of the stored rows.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The bytes of one stored row.
    pub fn row_bytes(&self) -> usize {
        self.stored_size[1] / self.format.block_weights() * self.format.block_bytes()
    }

    /// The scale of each stored row. Only `PerChannel` has any.
    pub fn scales(&self) -> &'a [f32] {
        self.scales
    }

    /// Fills `values` with the weights of a stored row, from `column` on.
    ///
    /// # Errors
    ///
    /// If there are no such weights.
    pub fn decode(&self, row: usize, column: usize, mut values: &mut [f32]) -> Result<()> {
        const RUN: usize = WeightFormat::RUN;

        for (axis, (start, len)) in [(row, 1), (column, values.len())].into_iter().enumerate() {
            let size = self.stored_size[axis];
            if start.checked_add(len).is_none_or(|end| end > size) {
                return Err(Error::OutOfRange {
                    axis,
                    start,
                    len,
                    size,
                });
            }
        }
        let (format, bytes) = (self.format, &self.bytes[row * self.row_bytes()..]);
        if let Some(scale) = self.scales.get(row) {
            for (value, &quant) in values.iter_mut().zip(&bytes[column..]) {
                *value = scale * f32::from(quant as i8);
            }
            return Ok(());
        }
        let (weights, mut next) = (format.block_weights(), column);
        while let Some(part) = values.split_off_mut(..values.len().min(RUN - next % RUN))
            && !part.is_empty()
        {
            let block = &bytes[next / weights * format.block_bytes()..];
            let run = format.decode_run(block, next % weights / RUN);
            part.copy_from_slice(&run[next % RUN..][..part.len()]);
            next += part.len();
        }
        Ok(())
    }
}

/// Prints the format and the size, as in `q4_k 16×256`.
impl fmt::Debug for QuantizedView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.size();
        write!(f, "{} {}", self.format, Shape::matrix(rows, columns))
    }
}
