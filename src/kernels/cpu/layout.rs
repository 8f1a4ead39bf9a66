//! Resampling, and joining and splitting channels.

use std::ops::Range;

use super::output::collect_pieces;
use super::tile::Volume;
use crate::kernels::spec::Resample;

pub(super) fn resample(x: Volume, how: Resample) -> Vec<f32> {
    let dims @ [_, nx, ny, nz, channels] = how.output_dims(x.dims);
    let row_length = nz * channels;
    collect_pieces(dims.iter().product(), row_length, |range, output| {
        let row = range.start / row_length;
        let (sample, i, j) = (row / (nx * ny), row / ny % nx, row % ny);
        let voxel = |position| &x.values[x.voxel_index(sample, position) * channels..][..channels];
        for (k, output) in output.chunks_mut(channels).enumerate() {
            output.fill(0.0);
            let mut add = |position, scale: f32| {
                output.iter_mut().zip(voxel(position)).for_each(|(sum, value)| *sum += scale * value);
            };
            match how {
                Resample::Repeat(scale) => add([i / 2, j / 2, k / 2], scale),
                Resample::SumBlocks(scale) => {
                    (0..8).for_each(|corner| {
                        add([2 * i + corner / 4, 2 * j + corner / 2 % 2, 2 * k + corner % 2], scale)
                    });
                }
            }
        }
    })
}

/// A volume whose channels are these ranges of these volumes' channels, in order.
pub(super) fn pick_channels(parts: &[(Volume, Range<usize>)]) -> Vec<f32> {
    let channels: usize = parts.iter().map(|(_, range)| range.len()).sum();
    let voxels = parts[0].0.values.len() / parts[0].0.channels();
    collect_pieces(voxels * channels, 32 * channels, |range, output| {
        for (voxel, mut output) in (range.start / channels..).zip(output.chunks_mut(channels)) {
            for (x, picked) in parts {
                let (part, rest) = output.split_at_mut(picked.len());
                part.copy_from_slice(&x.values[voxel * x.channels()..][picked.clone()]);
                output = rest;
            }
        }
    })
}
