//! The weights of a mixed product, seen as depth × channels.

use core::ops::Range;

use tilewise_core::{QuantizedView, WeightFormat, bf16, f16};

use crate::kernel::quantized::{FileRows, GROUP, Routines, channel_bytes};
use crate::level::Side;

#[derive(Clone, Copy)]
pub(crate) enum Weights<'a> {
    F16(Side<'a, f16>),
    Bf16(Side<'a, bf16>),
    /// Each channel is a row of blocks.
    Blocks(Blocks<'a>),
    /// Each step along k is a row of blocks, so a scale cannot be taken out of a sum.
    Across(QuantizedView<'a>),
}

/// Quantised channels, as the rows of a file or as panels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks<'a> {
    pub(crate) format: WeightFormat,
    pub(crate) channels: usize,
    pub(crate) depth: usize,
    pub(crate) bytes: &'a [u8],
    pub(crate) scales: &'a [f32],
    /// The channels in a panel, if it is in panels.
    pub(crate) width: Option<usize>,
}

impl<'a> Blocks<'a> {
    /// The stored rows of a view.
    pub(crate) fn of(view: QuantizedView<'a>) -> Self {
        let [channels, depth] = view.stored_size();
        Self {
            format: view.format(),
            channels,
            depth,
            bytes: view.bytes(),
            scales: view.scales(),
            width: None,
        }
    }

    /// The bytes of one channel of a panel, up to this step along k.
    pub(crate) fn panel_bytes(&self, step: usize) -> usize {
        channel_bytes(self.format, step.div_ceil(GROUP))
    }

    /// Some steps of the panel that starts at the channel `left`. Rows are interleaved into `room`.
    pub(crate) fn span<'s>(
        &self,
        routines: &Routines,
        left: usize,
        steps: Range<usize>,
        room: &'s mut [u8],
    ) -> &'s [u8]
    where
        'a: 's,
    {
        let (width, skipped) = (routines.width, self.panel_bytes(steps.start));
        let length = (self.panel_bytes(steps.end) - skipped) * width;
        if self.width.is_some() {
            return &self.bytes[left * self.panel_bytes(self.depth) + skipped * width..][..length];
        }
        let in_file = |step| step / self.format.block_weights() * self.format.block_bytes();
        let rows = FileRows {
            bytes: &self.bytes[left * in_file(self.depth) + skipped..],
            count: width.min(self.channels - left),
            stride: in_file(self.depth),
            length: in_file(steps.len()),
        };
        routines.interleave(rows, room);
        &room[..length]
    }
}
