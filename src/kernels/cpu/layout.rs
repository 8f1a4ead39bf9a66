//! Resampling, joining and splitting channels, and other single passes over memory.

use std::array::from_fn;
use std::borrow::Cow;
use std::ops::Range;

use super::output::{Buffer, collect_pieces};
use super::volume::{Values, Volume};
use crate::kernels::spec::{HaarScales, Resample};

/// Changes a volume's resolution, one row along z at a time.
pub(super) fn resample(x: Volume, how: Resample) -> Buffer {
    let dims = how.output_dims(x.dims);
    let [_, _, ny, nz, channels] = dims;
    let row_length = nz * channels;

    collect_pieces(
        dims.iter().product(),
        row_length,
        x.values.storage(),
        |range, output| {
            let number = range.start / row_length;
            let row = Row {
                plane: number / ny,
                y: number % ny,
            };
            match how {
                Resample::Repeat(scale) => repeat(&row.coarser().of(x), channels, scale, output),
                Resample::SumBlocks(scale) => {
                    sum_blocks(&row.finer_rows(x), channels, scale, output)
                }
                Resample::ToBands(scales) => to_bands(&row.finer_rows(x), scales, output),
                Resample::FromBands(scales) => {
                    from_bands(&row.coarser().of(x), row.first_corner(), scales, output);
                }
            }
        },
    )
}

/// The place of a row of voxels along z.
#[derive(Clone, Copy)]
struct Row {
    /// The position along x, counted through the whole batch.
    plane: usize,
    y: usize,
}

impl Row {
    #[inline(always)]
    fn of(self, x: Volume<'_>) -> Cow<'_, [f32]> {
        let [_, _, ny, nz, channels] = x.dims;
        let length = nz * channels;
        let start = (self.plane * ny + self.y) * length;
        x.values.slice(start..start + length)
    }

    /// The row that covers this one at half the resolution.
    fn coarser(self) -> Self {
        Self {
            plane: self.plane / 2,
            y: self.y / 2,
        }
    }

    /// The four rows of `x`, which has twice the resolution, that this one covers.
    fn finer_rows(self, x: Volume<'_>) -> [Cow<'_, [f32]>; 4] {
        from_fn(|corner| {
            Self {
                plane: 2 * self.plane + corner / 2,
                y: 2 * self.y + corner % 2,
            }
            .of(x)
        })
    }

    /// The first of the two corners of each 2³ block that lie in this row.
    fn first_corner(self) -> usize {
        self.plane % 2 * 4 + self.y % 2 * 2
    }
}

fn repeat(coarse: &[f32], channels: usize, scale: f32, output: &mut [f32]) {
    for (pair, voxel) in output.chunks_mut(2 * channels).zip(coarse.chunks(channels)) {
        let (first, second) = pair.split_at_mut(channels);
        for ((first, second), value) in first.iter_mut().zip(second).zip(voxel) {
            *first = scale * value;
            *second = scale * value;
        }
    }
}

fn sum_blocks(fine_rows: &[Cow<[f32]>; 4], channels: usize, scale: f32, output: &mut [f32]) {
    output.fill(0.0);
    for row in fine_rows {
        for (sums, pair) in output.chunks_mut(channels).zip(row.chunks(2 * channels)) {
            let (first, second) = pair.split_at(channels);
            for ((sum, first), second) in sums.iter_mut().zip(first).zip(second) {
                *sum += scale * (first + second);
            }
        }
    }
}

fn to_bands(fine_rows: &[Cow<[f32]>; 4], scales: HaarScales, output: &mut [f32]) {
    let (blocks, _) = output.as_chunks_mut();
    for (z, bands) in blocks.iter_mut().enumerate() {
        let corners = from_fn(|corner| fine_rows[corner / 2][2 * z + corner % 2]);
        *bands = scaled(hadamard(corners), scales);
    }
}

fn from_bands(coarse: &[f32], first_corner: usize, scales: HaarScales, output: &mut [f32]) {
    let (blocks, _) = coarse.as_chunks();
    let (pairs, _) = output.as_chunks_mut();
    for (pair, bands) in pairs.iter_mut().zip(blocks) {
        let corners = hadamard(scaled(*bands, scales));
        *pair = [corners[first_corner], corners[first_corner + 1]];
    }
}

/// Takes (a, b) to (a + b, a − b) along each axis of a 2³ block.
#[inline(always)]
fn hadamard(mut block: [f32; 8]) -> [f32; 8] {
    for stride in [4, 2, 1] {
        block = from_fn(|i| {
            if i & stride == 0 {
                block[i] + block[i | stride]
            } else {
                block[i ^ stride] - block[i]
            }
        });
    }
    block
}

#[inline(always)]
fn scaled(bands: [f32; 8], scales: HaarScales) -> [f32; 8] {
    from_fn(|band| {
        let scale = if band == 0 {
            scales.lowest
        } else {
            scales.others
        };
        bands[band] * scale
    })
}

/// Makes a volume whose channels are these ranges of these volumes' channels, in order.
pub(super) fn pick_channels(parts: &[(Volume, Range<usize>)]) -> Buffer {
    const VOXELS_PER_PIECE: usize = 32;

    let (first_part, _) = parts[0];
    let channels: usize = parts.iter().map(|(_, picked)| picked.len()).sum();
    let length = first_part.voxels() * channels;
    let storage = first_part.values.storage();

    collect_pieces(
        length,
        VOXELS_PER_PIECE * channels,
        storage,
        |range, output| {
            let first_voxel = range.start / channels;
            let mut first_channel = 0;
            for (x, picked) in parts {
                for (voxel, output) in (first_voxel..).zip(output.chunks_mut(channels)) {
                    let to = &mut output[first_channel..][..picked.len()];
                    x.values.copy(voxel * x.channels() + picked.start, to);
                }
                first_channel += picked.len();
            }
        },
    )
}

/// Computes scale · Σ terms.
pub(super) fn scaled_sum(terms: &[Values], length: usize, scale: f32) -> Buffer {
    const PIECE: usize = 1024;

    collect_pieces(length, PIECE, terms[0].storage(), |range, sums| {
        terms[0].copy(range.start, sums);
        for term in &terms[1..] {
            let values = term.slice(range.clone());
            for (sum, value) in sums.iter_mut().zip(values.iter()) {
                *sum += value;
            }
        }
        for sum in sums {
            *sum *= scale;
        }
    })
}
