//! One thread's block of a mixed product, from the first step along k to the epilogue.

use core::ops::Range;

use tilewise_core::simd::MAX_LANES;
use tilewise_core::{Element, Epilogue};

use super::{Band, Blocks, Schedule, Weights, pieces};
use crate::kernel::quantized::{GROUP, Routines, Span, TALLEST, Tile, VECTORS};
use crate::kernel::{Ahead, FewRows, Finish, Kernels, Output, TileProduct};
use crate::level::loader::{Packer, PanelStage};
use crate::level::matvec::{self, Thin};
use crate::level::{Role, Side, Source, long, matrix};

/// Some rows of a band, times some channels.
pub(super) struct Block<'a> {
    pub(super) schedule: &'a Schedule,
    pub(super) band: Band<'a>,
    pub(super) weights: Weights<'a>,
    pub(super) rows: Range<usize>,
    pub(super) channels: Range<usize>,
}

/// A thread's memory for one pass.
struct Room<'a> {
    /// A row of the schedule's `channels` for each row.
    sums: &'a mut [f32],
    packed: &'a mut [f32],
    span: &'a mut [u8],
}

impl Block<'_> {
    /// Writes `c`. The band starts at the row `top` of the whole output.
    pub(super) fn multiply(
        &self,
        c: Output<'_, f32>,
        (epilogue, top): (&Epilogue<'_, f32>, usize),
        words: &mut [f32],
    ) {
        let (schedule, origin) = (self.schedule, [top + self.rows.start, self.channels.start]);
        match self.weights {
            Weights::F16(side) if schedule.is_thin => return self.thin(c, side, epilogue, origin),
            Weights::Bf16(side) if schedule.is_thin => return self.thin(c, side, epilogue, origin),
            _ => {}
        }
        let [sums, packed, span] = schedule.parts();
        let (all_sums, rest) = words.split_at_mut(sums);
        let (packed, rest) = rest.split_at_mut(packed);
        all_sums.fill(0.0);
        let (sums, totals) = all_sums.split_at_mut(sums >> u8::from(schedule.is_long()));
        let span = bytemuck::cast_slice_mut(&mut rest[..span]);
        let mut room = Room { sums, packed, span };
        for steps in pieces(0..schedule.depth, schedule.pass()) {
            self.pass(steps, &mut room);
            if schedule.is_long() {
                long::carry(schedule.isa, totals, room.sums);
            }
        }
        let sums = if schedule.is_long() {
            totals
        } else {
            room.sums
        };
        let values = matrix(sums, c.size(), schedule.channels);
        c.write(
            schedule.isa,
            Finish {
                values,
                epilogue,
                origin,
            },
        );
    }

    /// The whole block, by the thin kernels of `f16` and `bf16`.
    fn thin<T: Element<Acc = f32>>(
        &self,
        c: Output<'_, f32>,
        side: Side<'_, T>,
        epilogue: &Epilogue<'_, f32>,
        origin: [usize; 2],
    ) {
        let (isa, b) = (
            self.schedule.isa,
            side.columns(self.channels.start, self.channels.len()),
        );
        let by_columns =
            matches!(side.source, Source::Matrix(matrix) if !matrix.has_contiguous_rows());
        let rows = FewRows::Wide(self.band.original.block(self.rows.clone(), 0..usize::MAX));
        let product = Thin { c, rows, b, origin };
        matvec::multiply(product, isa, Kernels::on(isa), by_columns, epilogue);
    }

    fn pass(&self, steps: Range<usize>, room: &mut Room<'_>) {
        let (Schedule { width, .. }, size) = (*self.schedule, steps.len());
        let panel_words = self.schedule.pass() * width;
        match self.weights {
            Weights::F16(side) => self.pack(side, steps.clone(), room.packed),
            Weights::Bf16(side) => self.pack(side, steps.clone(), room.packed),
            Weights::Across(view) => {
                let panels = room.packed.chunks_mut(panel_words);
                for (channels, panel) in pieces(self.channels.clone(), width).zip(panels) {
                    for (step, row) in steps.clone().zip(panel.chunks_mut(width)) {
                        let decoded = view.decode(step, channels.start, &mut row[..channels.len()]);
                        decoded.expect("the sizes have been checked");
                    }
                }
            }
            Weights::Blocks(blocks) => {
                self.decode(&blocks, steps.clone(), room);
                if self.schedule.is_thin || self.schedule.rounds {
                    return;
                }
            }
        }
        let micro = &Kernels::<f32>::on(self.schedule.isa).micro;
        let a = self
            .band
            .chunks(steps.start)
            .block(self.rows.clone(), 0..size);
        let sums = matrix(
            room.sums,
            [a.rows(), self.channels.len()],
            self.schedule.channels,
        );
        let height = micro.largest()[0];
        for (c, a) in sums.row_chunks(height).zip(a.row_chunks(height)) {
            for (c, panel) in c
                .column_chunks(width)
                .zip(room.packed.chunks_mut(panel_words))
            {
                let b = matrix(panel, [size, c.columns()], width);
                micro.multiply(TileProduct {
                    c,
                    a,
                    b: b.view(),
                    alpha: 1.0,
                    beta: 1.0,
                    ahead: Ahead::NOTHING,
                });
            }
        }
    }

    /// Widens dense weights into panels.
    fn pack<T: Element<Acc = f32>>(
        &self,
        side: Side<'_, T>,
        steps: Range<usize>,
        words: &mut [f32],
    ) {
        let (Schedule { isa, width, .. }, pass) = (*self.schedule, self.schedule.pass());
        let packer = Packer {
            kernels: Kernels::on(isa),
            side: side.columns(self.channels.start, self.channels.len()),
            is_stored: false,
            looks_ahead: true,
        };
        let mut stage = PanelStage {
            words,
            stride: pass * width,
            size: [pass, width],
        };
        packer.fill(&mut stage, Role::Rhs, width, steps);
    }

    /// Takes each panel's span in turn. If the micro-kernels are to multiply it, this only packs it.
    fn decode(&self, blocks: &Blocks<'_>, steps: Range<usize>, room: &mut Room<'_>) {
        let (schedule, top) = (self.schedule, self.rows.start);
        let routines = Routines::of(blocks.format, schedule.isa, schedule.extension);
        let mut scales = [0.0; VECTORS * MAX_LANES];
        for channels in pieces(self.channels.clone(), schedule.width) {
            if let Some(own) = blocks.scales.get(channels.clone()) {
                scales[..own.len()].copy_from_slice(own);
            }
            let mut span = Span {
                bytes: blocks.span(routines, channels.start, steps.clone(), room.span),
                scales: &scales,
                groups: steps.len().div_ceil(GROUP),
            };
            let left = channels.start - self.channels.start;
            let place = |row: usize| (row - top) * schedule.channels + left;
            match (schedule.is_thin, schedule.rounds) {
                (false, false) => routines.widen(span, &mut room.packed[left * schedule.pass()..]),
                (true, false) => self.rows.clone().for_each(|row| {
                    let values = self.band.row(row, steps.start);
                    routines.row_product(span, values, &mut room.sums[place(row)..]);
                }),
                (is_thin, true) => {
                    if !is_thin {
                        routines.unpack(span, bytemuck::cast_slice_mut(room.packed));
                        span.bytes = bytemuck::cast_slice(room.packed);
                    }
                    for rows in pieces(self.rows.clone(), TALLEST) {
                        let tile = Tile {
                            chunks: self.band.rounded(rows.start, steps.start),
                            chunk_stride: self.band.original.rows(),
                            rows: rows.len(),
                            sums: &mut room.sums[place(rows.start)..],
                            sum_stride: schedule.channels,
                        };
                        routines.dots(span, !is_thin, tile);
                    }
                }
            }
        }
    }
}
