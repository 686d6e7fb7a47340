//! The one edit that is made to compiled shaders: asking for the float controls that a device has.
//! The GLSL source cannot ask for them, because a device that lacks one would refuse the shader.

const HEADER_WORDS: usize = 5;

const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_FLOAT: u32 = 22;

/// The capability and the execution mode of `DenormPreserve`, and of `SignedZeroInfNanPreserve`.
const KEEP_SUBNORMALS: [u32; 2] = [4464, 4459];
const KEEP_NON_FINITE: [u32; 2] = [4466, 4461];

/// What a device can be told to keep.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FloatControls {
    /// NaN, infinity and the sign of zero, in floats of 16, 32 and 64 bits.
    pub(crate) keeps_non_finite: [bool; 3],
    /// The widths to name so that the subnormals of `f16` are kept, or none if they cannot be.
    pub(crate) subnormal_widths: &'static [u32],
}

impl FloatControls {
    pub(super) fn request(self, mut words: Vec<u32>) -> Vec<u32> {
        let (mut entry_point, mut modes_start, mut used) = (0, 0, Vec::new());
        let mut at = HEADER_WORDS;
        while at < words.len() {
            let next = at + (words[at] >> 16) as usize;
            match words[at] & 0xffff {
                OP_ENTRY_POINT => (entry_point, modes_start) = (words[at + 2], next),
                OP_TYPE_FLOAT => used.push(words[at + 2]),
                _ => {}
            }
            at = next;
        }
        used.retain(|width| self.keeps_non_finite[(width / 16).ilog2() as usize]);

        // A shader unpacks `f16` without declaring the type, so subnormals are always asked for.
        let requests = [
            (KEEP_NON_FINITE, &used[..]),
            (KEEP_SUBNORMALS, self.subnormal_widths),
        ];
        let (mut capabilities, mut modes) = (Vec::new(), Vec::new());
        for ([capability, mode], widths) in requests {
            if !widths.is_empty() {
                capabilities.extend([2 << 16 | OP_CAPABILITY, capability]);
            }
            for &width in widths {
                modes.extend([4 << 16 | OP_EXECUTION_MODE, entry_point, mode, width]);
            }
        }
        words.splice(modes_start..modes_start, modes);
        words.splice(HEADER_WORDS..HEADER_WORDS, capabilities);
        words
    }
}
