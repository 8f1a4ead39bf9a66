//! The convolution's loads, and the steps that are fused into them.

#![allow(clippy::needless_range_loop, reason = "several lines share each index")]

use std::ops::Range;

use super::panels::View;
use crate::kernels::cpu::activation::{ScaleShift, silu};
use crate::kernels::cpu::simd::{Isa, LINE, Line, Math, prefetch};
use crate::kernels::cpu::volume::{Values, Volume};

/// Marks, in a list of voxels, one that lies outside the volume. It reads as zero, and is not
/// written.
pub(super) const OUTSIDE: usize = usize::MAX;
/// How many voxels have all their chunks moved together, while their memory is at hand.
const RUN: usize = 20;

/// Volumes that are joined along their channels, then activated, then upsampled.
#[derive(Clone, Copy)]
pub(in crate::kernels::cpu) struct Source<'a> {
    pub parts: &'a [Volume<'a>],
    /// The coefficients of SiLU(scale · x + shift), each as `[sample][channel]`.
    pub activation: Option<ScaleShift<&'a [f32]>>,
    pub upsampled: bool,
}

impl<'a> Source<'a> {
    /// Reads one volume as it is.
    pub fn plain(x: &'a Volume<'a>) -> Self {
        Self {
            parts: std::slice::from_ref(x),
            activation: None,
            upsampled: false,
        }
    }

    /// The shape that the convolution sees.
    pub fn dims(&self) -> [usize; 5] {
        let [batch, nx, ny, nz, _] = self.parts[0].dims;
        let zoom = self.zoom();
        [batch, zoom * nx, zoom * ny, zoom * nz, self.channels()]
    }

    pub fn channels(&self) -> usize {
        self.parts.iter().map(Volume::channels).sum()
    }

    /// How many voxels the convolution sees along an axis for each stored one.
    pub fn zoom(&self) -> usize {
        if self.upsampled { 2 } else { 1 }
    }

    /// Copies `channels` of one sample's stored `voxels` to a row each.
    ///
    /// # Safety
    /// `to` must have room for them, for this thread alone.
    pub(super) unsafe fn read(
        &self,
        isa: Isa,
        sample: usize,
        voxels: &[usize],
        channels: Range<usize>,
        to: View,
    ) {
        let chunks: Vec<Chunk> = channels
            .clone()
            .step_by(LINE)
            .map(|first| self.chunk(sample, first..channels.end.min(first + LINE)))
            .collect();
        isa.run(
            #[inline(always)]
            |math| {
                for first in (0..voxels.len()).step_by(RUN) {
                    for (index, chunk) in chunks.iter().enumerate() {
                        let ahead = voxels.get(first + RUN..).unwrap_or_default();
                        let run = &voxels[first..voxels.len().min(first + RUN)];
                        unsafe { chunk.read(math, run, ahead, to.at(index, first).start) }
                    }
                }
            },
        );
    }

    /// Finds where up to a line of `channels` is stored.
    fn chunk(&self, sample: usize, channels: Range<usize>) -> Chunk<'a> {
        let mut pieces = Vec::new();
        let mut part_start = 0;
        for part in self.parts {
            let part_end = part_start + part.channels();
            let shared = channels.start.max(part_start)..channels.end.min(part_end);
            if !shared.is_empty() {
                pieces.push(Piece {
                    values: part.values,
                    stride: part.channels(),
                    offset: shared.start - part_start,
                    lanes: shared.start - channels.start..shared.end - channels.start,
                });
            }
            part_start = part_end;
        }

        let sample_start = sample * self.channels();
        let line = |values: &&[f32]| Line::padded(&values[sample_start..][channels.clone()]);
        Chunk {
            pieces,
            activation: self.activation.map(|coefficients| coefficients.map(line)),
        }
    }
}

/// Where one line of channels comes from.
struct Chunk<'a> {
    pieces: Vec<Piece<'a>>,
    activation: Option<ScaleShift<Line>>,
}

impl Chunk<'_> {
    /// Writes a line for each of the `voxels`, and starts to fetch those that lie `ahead`.
    #[inline(always)]
    unsafe fn read(&self, math: Math, voxels: &[usize], ahead: &[usize], to: *mut Line) {
        let is_written_whole = self.pieces[0].lanes.len() >= LINE;
        if !is_written_whole {
            unsafe { to.write_bytes(0, voxels.len()) };
        }
        for piece in &self.pieces {
            unsafe { piece.read(voxels, ahead, to) };
        }

        if let Some(ScaleShift { scale, shift }) = self.activation {
            for (row, &voxel) in voxels.iter().enumerate() {
                if voxel != OUTSIDE {
                    let line = unsafe { &mut (*to.add(row)).0 };
                    for lane in 0..LINE {
                        let u = math.mul_add(scale.0[lane], line[lane], shift.0[lane]);
                        line[lane] = silu(math, u);
                    }
                }
            }
        }
    }
}

/// The lanes of a chunk that one volume supplies.
struct Piece<'a> {
    values: Values<'a>,
    /// The number of values from one voxel to the next.
    stride: usize,
    /// The volume's channel that goes to the first of the lanes.
    offset: usize,
    lanes: Range<usize>,
}

impl Piece<'_> {
    /// Fills this piece's lanes of a line for each voxel. A line that it only partly fills must
    /// have been written already.
    #[inline(always)]
    unsafe fn read(&self, voxels: &[usize], ahead: &[usize], to: *mut Line) {
        let Self {
            values,
            stride,
            offset,
            ref lanes,
        } = *self;
        for (row, &voxel) in voxels.iter().enumerate() {
            if let Some(later) = ahead.get(row) {
                prefetch(values.address(later.wrapping_mul(stride).wrapping_add(offset)));
            }
            let to = unsafe { to.add(row) };
            if voxel == OUTSIDE {
                unsafe { to.write(Line::ZERO) };
                continue;
            }

            // A copy of constant length is a few vector moves, and any other is a call.
            let start = voxel * stride + offset;
            if lanes.len() == LINE {
                let mut line = Line::ZERO;
                values.copy(start, &mut line.0);
                unsafe { to.write(line) };
                continue;
            }
            let line = unsafe { &mut (*to).0 };
            match lanes.len() {
                8 => values.copy(start, &mut line[lanes.start..][..8]),
                4 => values.copy(start, &mut line[lanes.start..][..4]),
                _ => values.copy(start, &mut line[lanes.clone()]),
            }
        }
    }
}
