//! The numbers by which a GGUF file names its tensors' types.

use tilewise_core::{QuantizedView, Shape, WeightFormat};

use crate::io::entries::{flattened, volume};
use crate::io::scalar::Scalar;

const PLAIN: [(u32, &str); 8] = [
    (0, "float32"),
    (1, "float16"),
    (24, "int8"),
    (25, "int16"),
    (26, "int32"),
    (27, "int64"),
    (28, "float64"),
    (30, "bfloat16"),
];

const BLOCKS: [(u32, WeightFormat); 5] = [
    (2, WeightFormat::Q4_0),
    (8, WeightFormat::Q8_0),
    (12, WeightFormat::Q4K),
    (13, WeightFormat::Q5K),
    (14, WeightFormat::Q6K),
];

#[rustfmt::skip]
const OTHERS: [(u32, &str); 21] = [
    (3, "Q4_1"), (6, "Q5_0"), (7, "Q5_1"), (9, "Q8_1"), (10, "Q2_K"), (11, "Q3_K"), (15, "Q8_K"),
    (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"), (20, "IQ4_NL"), (21, "IQ3_S"), (22, "IQ2_S"),
    (23, "IQ4_XS"), (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"), (40, "NVFP4"), (41, "Q1_0"),
];

/// A type that tilewise reads.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Plain(&'static Scalar),
    Blocks(WeightFormat),
}

impl Encoding {
    /// The type with this number, or else its name.
    pub(super) fn of(code: u32) -> Result<Self, String> {
        fn find<T: Copy>(table: &[(u32, T)], code: u32) -> Option<T> {
            table.iter().find(|row| row.0 == code).map(|row| row.1)
        }
        let plain = find(&PLAIN, code).and_then(|name| Scalar::find(|scalar| scalar.name == name));
        let known = plain
            .map(Self::Plain)
            .or(find(&BLOCKS, code).map(Self::Blocks));
        known.ok_or_else(|| {
            find(&OTHERS, code).map_or(format!("the unknown type {code}"), String::from)
        })
    }

    /// The bytes of a tensor of `shape`.
    pub(super) fn bytes(self, shape: &Shape) -> tilewise_core::Result<u64> {
        Ok(match self {
            Self::Plain(scalar) => volume(shape).saturating_mul(scalar.size as u64),
            Self::Blocks(format) => {
                QuantizedView::bytes_for(format, flattened(shape).into())? as u64
            }
        })
    }

    /// Its number, or else its name.
    pub(super) fn code(self) -> Result<u32, &'static str> {
        match self {
            Self::Plain(scalar) => PLAIN
                .iter()
                .find(|row| row.1 == scalar.name)
                .map(|row| row.0)
                .ok_or(scalar.name),
            Self::Blocks(format) => BLOCKS
                .iter()
                .find(|row| row.1 == format)
                .map(|row| row.0)
                .ok_or(format.name()),
        }
    }
}
