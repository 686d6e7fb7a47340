//! The compiled shaders, and what a launch hands them.

mod arguments;
#[cfg(feature = "glsl")]
pub(crate) mod glsl;
pub(crate) mod interface;
mod spirv;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) use arguments::{Address, Arguments};
pub(crate) use spirv::FloatControls;
use tilewise_core::DType;

use crate::{Error, Result};

include!(concat!(env!("OUT_DIR"), "/shaders.rs"));

/// The number of that specialisation constant in `memory.glsl`.
const KEEPS_F16_SUBNORMALS: u32 = 1000;

/// A shader that the build has compiled.
#[derive(Debug)]
pub(crate) struct Shader {
    name: &'static str,
    /// Of the source and its includes.
    hash: u64,
    variants: &'static [(Variant, &'static [u8])],
}

/// The macros that a shader was compiled with, as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Variant(u8);

impl Variant {
    const REAL_IS_F64: u8 = 1;
    const HAS_SHUFFLES: u8 = 2;
    const REAL_IS_I32: u8 = 4;
    const HAS_DOT_PRODUCTS: u8 = 8;
    const FACTORS_ARE_BF16: u8 = 16;
    const IN_REGISTER_ORDER: u8 = 32;
    const HAS_BLOCKS: u8 = 64;
}

impl Shader {
    /// This shader computing in `f32`, with workgroups of `invocations` as its constant 0.
    pub(crate) fn kernel(&'static self, invocations: usize) -> Kernel {
        Kernel {
            code: Code::BuiltIn(self, Variant(0)),
            constants: vec![invocations as u32],
            full_subgroups: false,
        }
    }
}

impl PartialEq for Shader {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Shader {}

impl Hash for Shader {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Code {
    BuiltIn(&'static Shader, Variant),
    User(Arc<[u32]>),
}

/// Everything that a pipeline is built from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    code: Code,
    /// Specialisation constants, numbered from 0.
    constants: Vec<u32>,
    pub(crate) full_subgroups: bool,
}

impl Kernel {
    pub(crate) fn from_spirv(words: &[u32]) -> Self {
        Self {
            code: Code::User(words.into()),
            constants: Vec::new(),
            full_subgroups: false,
        }
    }

    /// Computes in the type that `dtype` is summed in.
    pub(crate) fn summing(self, dtype: DType) -> Self {
        self.with_macro(
            Variant::REAL_IS_F64,
            matches!(dtype, DType::F64 | DType::C64),
        )
        .with_macro(Variant::REAL_IS_I32, dtype.is_integer())
    }

    /// Multiplies four bytes at a time by one instruction, or else one by one.
    pub(crate) fn with_dot_products(self, dot_products: bool) -> Self {
        self.with_macro(Variant::HAS_DOT_PRODUCTS, dot_products)
    }

    /// Gives the matrix cores factors of this type.
    pub(crate) fn multiplying(self, dtype: DType) -> Self {
        self.with_full_subgroups()
            .summing(dtype)
            .with_macro(Variant::FACTORS_ARE_BF16, dtype == DType::BF16)
    }

    /// Packs fragments of this type as invocations hold them.
    pub(crate) fn in_register_order(self, dtype: DType) -> Self {
        self.multiplying(dtype)
            .with_macro(Variant::IN_REGISTER_ORDER, true)
    }

    /// Can read quantised weights, or else only plain elements.
    pub(crate) fn decoding(self, has_blocks: bool) -> Self {
        self.with_macro(Variant::HAS_BLOCKS, has_blocks)
    }

    /// Exchanges values between lanes by subgroup shuffles, or else through shared memory.
    pub(crate) fn shuffling(mut self, shuffles: bool) -> Self {
        self.full_subgroups |= shuffles;
        self.with_macro(Variant::HAS_SHUFFLES, shuffles)
    }

    pub(crate) fn with_full_subgroups(mut self) -> Self {
        self.full_subgroups = true;
        self
    }

    /// Appends specialisation constants.
    pub(crate) fn with(mut self, constants: impl IntoIterator<Item = usize>) -> Self {
        self.constants
            .extend(constants.into_iter().map(|value| value as u32));
        self
    }

    /// Leaves out the constants before the one with this `number`.
    pub(crate) fn skipping_to(mut self, number: usize) -> Self {
        self.constants.resize(number, 0);
        self
    }

    fn with_macro(mut self, bit: u8, defined: bool) -> Self {
        if let (Code::BuiltIn(_, Variant(bits)), true) = (&mut self.code, defined) {
            *bits |= bit;
        }
        self
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.code {
            Code::BuiltIn(shader, _) => shader.name,
            Code::User(_) => "custom",
        }
    }

    /// The number and the value of each specialisation constant, on a device with these `controls`.
    pub(crate) fn constants(&self, controls: FloatControls) -> Vec<[u32; 2]> {
        let own = (0..).zip(self.constants.iter().copied()).map(Into::into);
        let keeps_subnormals =
            matches!(self.code, Code::BuiltIn(..)) && !controls.subnormal_widths.is_empty();
        own.chain(keeps_subnormals.then_some([KEEPS_F16_SUBNORMALS, 1]))
            .collect()
    }

    /// The SPIR-V. A built-in shader is edited to ask for the float `controls`.
    pub(crate) fn words(&self, controls: FloatControls) -> Vec<u32> {
        match &self.code {
            Code::User(words) => words.to_vec(),
            Code::BuiltIn(shader, wanted) => {
                // A shader that has no variants defines its macros itself.
                let mut variants = shader.variants.iter();
                let variant =
                    variants.find(|(variant, _)| variant == wanted || shader.variants.len() == 1);
                let (_, bytes) = variant.expect("the shader's pragma lists each variant in use");
                let words = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                controls.request(words.collect())
            }
        }
    }
}

/// The number by which shaders know an element type that they can compute with.
pub(crate) fn type_code(dtype: DType) -> Result<usize> {
    use DType::{BF16, C32, C64, F16, F32, F64, I8, I32};
    let known = [F16, BF16, F32, F64, I8, I32, C32, C64];
    let code = known.iter().position(|&known| known == dtype);
    code.ok_or(Error::UnsupportedType { dtype })
}
