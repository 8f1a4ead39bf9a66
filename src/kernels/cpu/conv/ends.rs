//! The convolution's loads and stores, and all that is fused into them.

#![allow(clippy::needless_range_loop, reason = "several lines share each index")]

use std::ops::Range;

use super::panels::View;
use crate::kernels::cpu::activation::silu;
use crate::kernels::cpu::output::Output;
use crate::kernels::cpu::simd::{Isa, LINE, Line, Math, prefetch};
use crate::kernels::cpu::volume::{Values, Volume};

/// In a list of voxels, one that lies outside the volume: it reads as zero, and is not written.
pub(super) const OUTSIDE: usize = usize::MAX;
/// Voxels whose chunks are moved together, while their memory is at hand.
const RUN: usize = 20;

/// Volumes joined along their channels, then activated, then upsampled.
#[derive(Clone, Copy)]
pub(in crate::kernels::cpu) struct Source<'a> {
    pub parts: &'a [Volume<'a>],
    /// SiLU(scale · x + shift), with the two as `[sample][channel]`.
    pub activation: Option<[&'a [f32]; 2]>,
    pub upsampled: bool,
}

impl<'a> Source<'a> {
    pub fn plain(x: &'a Volume<'a>) -> Self {
        Self {
            parts: std::slice::from_ref(x),
            activation: None,
            upsampled: false,
        }
    }

    pub fn dims(&self) -> [usize; 5] {
        let ([batch, x, y, z, _], zoom) = (self.parts[0].dims, 1 + usize::from(self.upsampled));
        [
            batch,
            zoom * x,
            zoom * y,
            zoom * z,
            self.parts.iter().map(Volume::channels).sum(),
        ]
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
        let chunks = channels
            .clone()
            .step_by(LINE)
            .map(|first| self.chunk(sample, first..channels.end.min(first + LINE)));
        let chunks: Vec<Chunk> = chunks.collect();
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

    fn chunk(&self, sample: usize, channels: Range<usize>) -> Chunk<'a> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for part in self.parts {
            let shared = channels.start.max(start)..channels.end.min(start + part.channels());
            if !shared.is_empty() {
                let lanes = shared.start - channels.start..shared.end - channels.start;
                pieces.push(Piece {
                    values: part.values,
                    stride: part.channels(),
                    offset: shared.start - start,
                    lanes,
                });
            }
            start += part.channels();
        }
        let line = |values: &[f32]| padded(&values[sample * start..][channels.clone()]);
        Chunk {
            pieces,
            activation: self.activation.map(|coefficients| coefficients.map(line)),
        }
    }
}

/// Where one line of channels comes from.
struct Chunk<'a> {
    pieces: Vec<Piece<'a>>,
    activation: Option<[Line; 2]>,
}

struct Piece<'a> {
    values: Values<'a>,
    stride: usize,
    offset: usize,
    lanes: Range<usize>,
}

impl Chunk<'_> {
    #[inline(always)]
    unsafe fn read(&self, math: Math, voxels: &[usize], ahead: &[usize], to: *mut Line) {
        if self.pieces[0].lanes.len() < LINE {
            unsafe { to.write_bytes(0, voxels.len()) };
        }
        for &Piece {
            values,
            stride,
            offset,
            ref lanes,
        } in &self.pieces
        {
            for (row, &voxel) in voxels.iter().enumerate() {
                if let Some(voxel) = ahead.get(row) {
                    prefetch(values.address(voxel.wrapping_mul(stride).wrapping_add(offset)));
                }
                if voxel == OUTSIDE {
                    unsafe { to.add(row).write(Line([0.0; LINE])) };
                    continue;
                }
                let start = voxel * stride + offset;
                // A constant length is a few vector moves, and any other is a call.
                match lanes.len() {
                    LINE => {
                        let mut line = Line([0.0; LINE]);
                        values.copy(start, &mut line.0);
                        unsafe { to.add(row).write(line) };
                    }
                    8 => values.copy(start, unsafe {
                        &mut (&mut (*to.add(row)).0)[lanes.start..][..8]
                    }),
                    4 => values.copy(start, unsafe {
                        &mut (&mut (*to.add(row)).0)[lanes.start..][..4]
                    }),
                    _ => values.copy(start, unsafe {
                        &mut (&mut (*to.add(row)).0)[lanes.clone()]
                    }),
                }
            }
        }
        if let Some([scale, shift]) = self.activation {
            for (row, &voxel) in voxels.iter().enumerate() {
                if voxel != OUTSIDE {
                    let line = unsafe { &mut (*to.add(row)).0 };
                    for lane in 0..LINE {
                        line[lane] =
                            silu(math, math.mul_add(scale.0[lane], line[lane], shift.0[lane]));
                    }
                }
            }
        }
    }
}

/// Makes scale · (sums + bias + addend).
pub(super) struct Sink<'a> {
    pub output: Output,
    /// One for each channel.
    pub bias: &'a [f32],
    /// The result's shape, or one voxel for each sample.
    pub addend: Option<Volume<'a>>,
    pub scale: f32,
}

impl Sink<'_> {
    /// Starts to fetch the memory that [`Self::write`] will touch.
    pub fn prepare(&self, voxels: &[usize], channels: Range<usize>) {
        let addend = self.addend.filter(|addend| addend.voxels_per_sample() > 1);
        for &voxel in voxels.iter().filter(|voxel| **voxel != OUTSIDE) {
            for channel in channels.clone().step_by(LINE) {
                prefetch(self.output.address(voxel * self.bias.len() + channel));
                addend.inspect(|addend| {
                    prefetch(addend.values.address(voxel * self.bias.len() + channel))
                });
            }
        }
    }

    /// Writes `channels` of one sample's `voxels` from a row each.
    ///
    /// # Safety
    /// `sums` must have been written, and no other thread may be given these voxels and channels.
    pub unsafe fn write(
        &self,
        isa: Isa,
        sample: usize,
        voxels: &[usize],
        channels: Range<usize>,
        sums: View,
    ) {
        isa.run(
            #[inline(always)]
            |_| {
                for (index, first) in channels.clone().step_by(LINE).enumerate() {
                    let sums = sums.at(index, 0).start;
                    // A constant length unrolls.
                    match channels.end - first {
                        LINE.. => unsafe { self.write_chunk(sample, voxels, first, LINE, sums) },
                        8 => unsafe { self.write_chunk(sample, voxels, first, 8, sums) },
                        count => unsafe { self.write_chunk(sample, voxels, first, count, sums) },
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn write_chunk(
        &self,
        sample: usize,
        voxels: &[usize],
        first: usize,
        count: usize,
        sums: *const Line,
    ) {
        let (channels, bias, mut added) = (
            self.bias.len(),
            padded(&self.bias[first..][..count]),
            [0.0; LINE],
        );
        let addend = self
            .addend
            .map(|addend| (addend.values, addend.voxels_per_sample() == 1));
        for (row, &voxel) in voxels.iter().enumerate() {
            if voxel == OUTSIDE {
                continue;
            }
            if let Some((values, per_sample)) = addend {
                values.copy(
                    if per_sample { sample } else { voxel } * channels + first,
                    &mut added[..count],
                );
            }
            let mut line = unsafe { sums.add(row).read().0 };
            for lane in 0..LINE {
                line[lane] = (line[lane] + added[lane] + bias.0[lane]) * self.scale;
            }
            unsafe { self.output.write(voxel * channels + first, &line[..count]) };
        }
    }
}

#[inline(always)]
pub(super) fn padded(values: &[f32]) -> Line {
    Line(
        values.try_into().unwrap_or_else(|_| {
            std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0))
        }),
    )
}
