//! What the text formats share: lines in blocks, numbers, parsing on several threads, and writing.

pub(super) mod blocks;
pub(super) mod pipeline;
pub(super) mod token;
mod write;

pub(super) use self::write::{Text, write};
