//! The one edit that is made to compiled shaders.

const HEADER_WORDS: usize = 5;

const OP_ENTRY_POINT: u32 = 15;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_FLOAT: u32 = 22;

const CAPABILITY_PRESERVE: u32 = 4466;
const MODE_PRESERVE: u32 = 4461;

/// Requests `SignedZeroInfNanPreserve` for each of `widths` that the module uses. It is not in
/// the source, because a device that does not offer it would refuse the shader.
pub(super) fn preserve_non_finite(mut words: Vec<u32>, widths: &[u32]) -> Vec<u32> {
    let (mut entry_point, mut modes_start, mut used) = (0, 0, Vec::new());
    let mut at = HEADER_WORDS;
    while at < words.len() {
        let next = at + (words[at] >> 16) as usize;
        match words[at] & 0xffff {
            OP_ENTRY_POINT => (entry_point, modes_start) = (words[at + 2], next),
            OP_TYPE_FLOAT if widths.contains(&words[at + 2]) => used.push(words[at + 2]),
            _ => {}
        }
        at = next;
    }
    if !used.is_empty() {
        let mode = |width| {
            [
                4 << 16 | OP_EXECUTION_MODE,
                entry_point,
                MODE_PRESERVE,
                width,
            ]
        };
        words.splice(modes_start..modes_start, used.into_iter().flat_map(mode));
        let capability = [2 << 16 | OP_CAPABILITY, CAPABILITY_PRESERVE];
        words.splice(HEADER_WORDS..HEADER_WORDS, capability);
    }
    words
}
