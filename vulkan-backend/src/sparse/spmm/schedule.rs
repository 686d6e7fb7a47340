//! Dealing the rows of a CSR matrix out to teams of lanes. Long rows are cut into segments, whose
//! partial sums a second launch adds up.

use std::cmp::Reverse;
use std::ops::Range;

use crate::chain::longest_chain;
use crate::sparse::NONE;
use crate::{Device, DeviceBuffer, Result};

/// The most lanes that share a segment of a matrix-vector product.
const MAX_LANES: usize = 32;
/// Entries that each of those lanes should have, which is how many it keeps in flight.
pub(super) const ENTRIES_PER_LANE: usize = 4;
/// For SpMM, segments are sorted by length only within groups of this many, so that neighbouring
/// segments still share rows of B.
const SORTED_TOGETHER: usize = 1024;
/// The most segments in a row. One invocation adds them up, 16 in each iteration, and lavapipe ends
/// loops after 65,535 iterations.
const MOST_SEGMENTS: usize = 1 << 19;

/// The lanes for a row of `entries` in a matrix-vector product.
pub(super) fn lanes_for(entries: usize) -> usize {
    entries
        .div_ceil(ENTRIES_PER_LANE)
        .next_power_of_two()
        .min(MAX_LANES)
}

/// Lists of segments, in the form of `segment.glsl`.
pub(super) struct Schedule {
    pub(super) segments: DeviceBuffer<[u32; 4]>,
    /// Runs of the segments, each with the lanes that it gets in a matrix-vector product.
    pub(super) bins: Vec<(Range<usize>, usize)>,
    /// A row, and the range of its partial sums.
    pub(super) long_rows: DeviceBuffer<[u32; 4]>,
    pub(super) partial_sums: usize,
    pub(super) entries: usize,
}

impl Schedule {
    /// Lists `rows` in segments of `longest` entries as a rule, for a dense factor of `columns`.
    pub(super) fn new(
        device: &Device,
        offsets: &[u32],
        rows: &mut dyn Iterator<Item = usize>,
        longest: usize,
        columns: usize,
    ) -> Result<Self> {
        let (mut segments, mut long_rows, mut partial_sums) = (Vec::new(), Vec::new(), 0);
        for row in rows {
            let (start, end) = (offsets[row], offsets[row + 1]);
            let entries = (end - start) as usize;
            // In a matrix-vector product, the lanes share a segment and each adds up only its part.
            let chain = longest_chain(entries) * if columns == 1 { MAX_LANES } else { 1 };
            let longest = longest.min(chain).max(entries / MOST_SEGMENTS);
            let pieces = (end - start).div_ceil(longest as u32);
            if pieces <= 1 {
                segments.push([row as u32, start, end, NONE]);
                continue;
            }
            let cuts = (start..end).step_by(longest).zip(partial_sums..);
            segments.extend(
                cuts.map(|(cut, partial)| {
                    [row as u32, cut, end.min(cut + longest as u32), partial]
                }),
            );
            long_rows.push([row as u32, partial_sums, partial_sums + pieces, 0]);
            partial_sums += pieces;
        }

        let length = |&[_, start, end, _]: &[u32; 4]| (end - start) as usize;
        let lanes = |segment: &[u32; 4]| {
            if columns == 1 {
                lanes_for(length(segment))
            } else {
                0
            }
        };
        if columns == 1 {
            segments.sort_by_key(|segment| Reverse(lanes(segment)));
        } else {
            segments
                .chunks_mut(SORTED_TOGETHER)
                .for_each(|near| near.sort_by_key(|segment| Reverse(length(segment))));
        }
        let mut end = 0;
        let bins = segments
            .chunk_by(|one, other| lanes(one) == lanes(other))
            .map(|bin| {
                end += bin.len();
                (end - bin.len()..end, lanes(&bin[0]))
            });
        Ok(Self {
            bins: bins.collect(),
            entries: segments.iter().map(length).sum(),
            segments: DeviceBuffer::from_slice(device, &segments)?,
            long_rows: DeviceBuffer::from_slice(device, &long_rows)?,
            partial_sums: partial_sums as usize,
        })
    }
}
