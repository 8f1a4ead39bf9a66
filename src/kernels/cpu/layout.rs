//! Resampling, joining and splitting channels, and other single passes over memory.

use std::ops::Range;

use super::output::{Buffer, collect_pieces};
use super::volume::{Values, Volume};
use crate::kernels::spec::{HaarScales, Resample};

pub(super) fn resample(x: Volume, how: Resample) -> Buffer {
    let dims @ [_, _, ny, nz, channels] = how.output_dims(x.dims);
    let (row_length, input_row_length) = (nz * channels, x.dims[3] * x.channels());
    collect_pieces(
        dims.iter().product(),
        row_length,
        x.values.storage(),
        |range, output| {
            // A plane's number counts through the whole batch.
            let (plane, y) = (range.start / row_length / ny, range.start / row_length % ny);
            let row = |plane: usize, y: usize| {
                let start = (plane * x.dims[2] + y) * input_row_length;
                x.values.slice(start..start + input_row_length)
            };
            let finer_rows =
                || [0, 1, 2, 3].map(|corner| row(2 * plane + corner / 2, 2 * y + corner % 2));
            match how {
                Resample::Repeat(scale) => {
                    for (pair, voxel) in output
                        .chunks_mut(2 * channels)
                        .zip(row(plane / 2, y / 2).chunks(channels))
                    {
                        let (first, second) = pair.split_at_mut(channels);
                        (first.iter_mut().zip(second).zip(voxel))
                            .for_each(|((a, b), x)| (*a, *b) = (scale * x, scale * x));
                    }
                }
                Resample::SumBlocks(scale) => {
                    output.fill(0.0);
                    for row in finer_rows() {
                        for (sums, pair) in
                            output.chunks_mut(channels).zip(row.chunks(2 * channels))
                        {
                            let (first, second) = pair.split_at(channels);
                            (sums.iter_mut().zip(first).zip(second))
                                .for_each(|((sum, a), b)| *sum += scale * (a + b));
                        }
                    }
                }
                Resample::ToBands(scales) => {
                    let rows = finer_rows();
                    for (z, bands) in output.as_chunks_mut().0.iter_mut().enumerate() {
                        *bands = scaled(
                            hadamard(std::array::from_fn(|i| rows[i / 2][2 * z + i % 2])),
                            scales,
                        );
                    }
                }
                Resample::FromBands(scales) => {
                    let (blocks, corner) = (row(plane / 2, y / 2), plane % 2 * 4 + y % 2 * 2);
                    for (pair, bands) in output
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .zip(blocks.as_chunks().0)
                    {
                        let corners = hadamard(scaled(*bands, scales));
                        *pair = [corners[corner], corners[corner + 1]];
                    }
                }
            }
        },
    )
}

/// (a, b) → (a + b, a − b) along each axis of a 2³ block.
#[inline(always)]
fn hadamard(mut block: [f32; 8]) -> [f32; 8] {
    for axis in [4, 2, 1] {
        block = std::array::from_fn(|i| {
            if i & axis == 0 {
                block[i] + block[i | axis]
            } else {
                block[i ^ axis] - block[i]
            }
        });
    }
    block
}

#[inline(always)]
fn scaled(bands: [f32; 8], HaarScales { lowest, others }: HaarScales) -> [f32; 8] {
    std::array::from_fn(|band| bands[band] * if band == 0 { lowest } else { others })
}

/// A volume whose channels are these ranges of these volumes' channels, in order.
pub(super) fn pick_channels(parts: &[(Volume, Range<usize>)]) -> Buffer {
    let (first, channels) = (
        parts[0].0,
        parts.iter().map(|(_, range)| range.len()).sum::<usize>(),
    );
    collect_pieces(
        first.voxels() * channels,
        32 * channels,
        first.values.storage(),
        |range, output| {
            let mut start = 0;
            for (x, picked) in parts {
                for (voxel, output) in (range.start / channels..).zip(output.chunks_mut(channels)) {
                    x.values.copy(
                        voxel * x.channels() + picked.start,
                        &mut output[start..][..picked.len()],
                    );
                }
                start += picked.len();
            }
        },
    )
}

/// scale · Σ terms.
pub(super) fn scaled_sum(terms: &[Values], length: usize, scale: f32) -> Buffer {
    collect_pieces(length, 1024, terms[0].storage(), |range, sums| {
        terms[0].copy(range.start, sums);
        for term in &terms[1..] {
            sums.iter_mut()
                .zip(&*term.slice(range.clone()))
                .for_each(|(sum, term)| *sum += term);
        }
        sums.iter_mut().for_each(|sum| *sum *= scale);
    })
}
