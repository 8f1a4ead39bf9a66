//! Crops on the CPU.
//!
//! A thread takes one brick of the crop at a time. It reads the brick in the source's order into a
//! buffer that stays in cache, and then writes it in the batch's order. So both run along memory,
//! whichever way the crop is turned.

use std::ops::Range;

use rayon::prelude::*;

use super::output::Output;
use super::volume::Storage;
use super::{Dense, FlexTensor, tensor};
use crate::kernels::crop::{Arrangement, BatchShape, CropPlan};

/// A brick's side, which is one cache line of f32.
const BRICK: usize = 16;
/// The distances between neighbours in the buffer, along the crop's axes.
const BUFFER_STRIDES: [usize; 3] = [BRICK * BRICK, BRICK, 1];
/// The buffer's values for each channel. The extra line keeps channels in different cache sets.
const CHANNEL_STRIDE: usize = BRICK.pow(3) + BRICK;

pub(in crate::kernels) fn crop(
    sources: Vec<(FlexTensor, CropPlan)>,
    shape: BatchShape,
) -> FlexTensor {
    let output = Output::new(shape.length(), Storage::F32);
    for (example, (cubes, plan)) in sources.into_iter().enumerate() {
        let cubes = Dense::new(cubes);
        let source = Source::new(&cubes, &plan, shape.side);
        bricks(shape.side).for_each_init(
            || vec![0.0; shape.channels * CHANNEL_STRIDE],
            |buffer, brick| {
                source.read(&brick, buffer);
                // SAFETY: no two bricks share a cell.
                unsafe { write(buffer, &brick, example, shape, &output) };
            },
        );
    }
    // SAFETY: the bricks cover every example.
    tensor(unsafe { output.finish() }, [shape.length()])
}

/// A block of the crop's cells, as a range along each of its axes.
type Brick = [Range<usize>; 3];

fn bricks(side: usize) -> impl ParallelIterator<Item = Brick> {
    let along_axis = side.div_ceil(BRICK);
    let range = move |number: usize| {
        let start = number % along_axis * BRICK;
        start..side.min(start + BRICK)
    };
    (0..along_axis.pow(3))
        .into_par_iter()
        .map(move |brick| [brick / along_axis.pow(2), brick / along_axis, brick].map(range))
}

struct Source<'a> {
    values: &'a [f32],
    plan: &'a CropPlan,
    /// The cells in one of the source's cubes.
    cells: usize,
    /// For each of the crop's axes, the offset in a cube of each place along it.
    offsets: [Vec<usize>; 3],
    /// The crop's axes, from the one that is slowest in the source to the one that is fastest.
    read_order: [usize; 3],
}

impl<'a> Source<'a> {
    fn new(cubes: &'a Dense, plan: &'a CropPlan, side: usize) -> Self {
        let [_, grid, ..] = cubes.dims::<4>();
        let offsets = plan.walks.map(|walk| {
            (0..side)
                .map(|place| (walk.start + place * walk.step(grid)) % grid * walk.stride(grid))
                .collect()
        });
        let mut read_order = [0, 1, 2];
        read_order.sort_by_key(|&axis| plan.walks[axis].axis);
        Self {
            values: cubes.values(),
            plan,
            cells: grid.pow(3),
            offsets,
            read_order,
        }
    }

    fn read(&self, brick: &Brick, buffer: &mut [f32]) {
        let [planes, rows, columns] = self
            .read_order
            .map(|axis| &self.offsets[axis][brick[axis].clone()]);
        let [plane_stride, row_stride, column_stride] =
            self.read_order.map(|axis| BUFFER_STRIDES[axis]);

        let buffers = buffer.chunks_mut(CHANNEL_STRIDE);
        for (channel, buffer) in self.plan.channels.iter().zip(buffers) {
            let cube = &self.values[channel.cube * self.cells..];
            for (i, plane) in planes.iter().enumerate() {
                for (j, row) in rows.iter().enumerate() {
                    let from = &cube[plane + row..];
                    let to = &mut buffer[i * plane_stride + j * row_stride..];
                    for (k, &column) in columns.iter().enumerate() {
                        to[k * column_stride] = channel.sign * from[column];
                    }
                }
            }
        }
    }
}

/// Writes a brick from the buffer to its place in the batch.
///
/// # Safety
/// No other thread may write this brick of this example.
unsafe fn write(buffer: &[f32], brick: &Brick, example: usize, shape: BatchShape, output: &Output) {
    let [xs, ys, zs] = brick.clone();
    let mut interleaved = vec![0.0; zs.len() * shape.channels];
    for (i, x) in xs.enumerate() {
        for (j, y) in ys.clone().enumerate() {
            let first_cell = (x * shape.side + y) * shape.side + zs.start;
            let rows = buffer
                .chunks(CHANNEL_STRIDE)
                .map(|channel| &channel[(i * BRICK + j) * BRICK..][..zs.len()]);
            match shape.arrangement {
                Arrangement::Cubes => {
                    for (channel, row) in rows.enumerate() {
                        unsafe { output.write(shape.offset(example, channel, first_cell), row) };
                    }
                }
                Arrangement::ChannelsLast => {
                    for (channel, row) in rows.enumerate() {
                        for (k, &value) in row.iter().enumerate() {
                            interleaved[k * shape.channels + channel] = value;
                        }
                    }
                    unsafe { output.write(shape.offset(example, 0, first_cell), &interleaved) };
                }
            }
        }
    }
}
