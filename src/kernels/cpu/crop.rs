//! Crops on the CPU.
//!
//! A thread takes one brick of the crop at a time. It copies the brick's rows as they lie in the
//! source into a buffer that stays in cache, and then writes them out in the batch's order. So both
//! run along memory, whichever way the crop is turned.

use std::ops::Range;

use rayon::prelude::*;

use super::output::Output;
use super::volume::Storage;
use super::{Dense, FlexTensor, tensor};
use crate::kernels::crop::{Arrangement, BatchShape, CropPlan, Walk};

/// The values in a cache line.
const LINE: usize = 16;
/// A brick is this long along the source's rows, which are then long enough to be fetched ahead.
const BRICK_LENGTH: usize = 128;
/// The buffer's values for one row. The extra line keeps rows in different cache sets.
const ROW_STRIDE: usize = BRICK_LENGTH + LINE;
/// A brick has this many rows. They lie side by side along z, if the crop's own rows cross them.
const BRICK_ROWS: usize = LINE;
/// The buffer's values for one channel, which again has a line to spare.
const CHANNEL_STRIDE: usize = BRICK_ROWS * ROW_STRIDE + LINE;

pub(in crate::kernels) fn crop(
    sources: Vec<(FlexTensor, CropPlan)>,
    shape: BatchShape,
) -> FlexTensor {
    let output = Output::new(shape.length(), Storage::F32);
    for (example, (cubes, plan)) in sources.into_iter().enumerate() {
        let cubes = Dense::new(cubes);
        let cutter = Cutter::new(cubes.values(), cubes.dims::<4>()[1], &plan, shape);
        let new_buffer = || vec![0.0; shape.channels * CHANNEL_STRIDE];
        cutter.bricks().for_each_init(new_buffer, |buffer, brick| {
            cutter.read(&brick, buffer);
            // SAFETY: no two bricks share a cell.
            unsafe { cutter.write(&brick, buffer, example, &output) };
        });
    }
    // SAFETY: the bricks cover every example.
    tensor(unsafe { output.finish() }, [shape.length()])
}

/// Cuts one example.
struct Cutter<'a> {
    cubes: &'a [f32],
    grid: usize,
    plan: &'a CropPlan,
    shape: BatchShape,
    /// The crop's axis that runs along the source's rows.
    along: usize,
    /// The crop's axis along which a brick's rows lie side by side.
    across: usize,
    /// The remaining axis, along which a brick is one cell thick.
    normal: usize,
}

/// A sheet of the crop's cells, by its places along the [`Cutter`]'s three axes.
struct Brick {
    along: Range<usize>,
    across: Range<usize>,
    normal: usize,
}

impl<'a> Cutter<'a> {
    fn new(cubes: &'a [f32], grid: usize, plan: &'a CropPlan, shape: BatchShape) -> Self {
        let along = plan.walks.iter().position(|walk| walk.axis == 2);
        let along = along.expect("the plan has been checked");
        let across = if along == 2 { 1 } else { 2 };
        Self {
            cubes,
            grid,
            plan,
            shape,
            along,
            across,
            normal: 3 - along - across,
        }
    }

    fn bricks(&self) -> impl ParallelIterator<Item = Brick> {
        let side = self.shape.side;
        let runs = side.div_ceil(BRICK_LENGTH);
        let bands = side.div_ceil(BRICK_ROWS);
        let range =
            move |number: usize, length: usize| number * length..side.min((number + 1) * length);
        (0..side * bands * runs)
            .into_par_iter()
            .map(move |number| Brick {
                along: range(number % runs, BRICK_LENGTH),
                across: range(number / runs % bands, BRICK_ROWS),
                normal: number / runs / bands,
            })
    }

    /// Returns where in the source a place along one of the crop's axes lies.
    fn position(&self, walk: Walk, place: usize) -> usize {
        (walk.start + place * walk.step(self.grid)) % self.grid
    }

    fn offset(&self, axis: usize, place: usize) -> usize {
        let walk = self.plan.walks[axis];
        self.position(walk, place) * walk.stride(self.grid)
    }

    /// Copies a brick to the buffer, with each row running the way that the crop's axis does.
    fn read(&self, brick: &Brick, buffer: &mut [f32]) {
        let walk = self.plan.walks[self.along];
        let length = brick.along.len();
        let lowest_place = if walk.is_backwards {
            brick.along.end - 1
        } else {
            brick.along.start
        };
        let start = self.position(walk, lowest_place);
        let before_face = length.min(self.grid - start);
        let plane = self.offset(self.normal, brick.normal);

        for (row, place) in brick.across.clone().enumerate() {
            let row_start = plane + self.offset(self.across, place);
            for (channel, source) in self.plan.channels.iter().enumerate() {
                let from = &self.cubes[source.cube * self.grid.pow(3) + row_start..];
                let to = &mut buffer[channel * CHANNEL_STRIDE + row * ROW_STRIDE..][..length];
                let (inside, wrapped) = to.split_at_mut(before_face);
                copy_scaled(&from[start..], source.sign, inside);
                copy_scaled(from, source.sign, wrapped);
                if walk.is_backwards {
                    to.reverse();
                }
            }
        }
    }

    /// Writes a brick from the buffer to its place in the batch, one run along z at a time.
    ///
    /// # Safety
    /// No other thread may write this brick of this example.
    unsafe fn write(&self, brick: &Brick, buffer: &[f32], example: usize, output: &Output) {
        let shape = self.shape;
        let cell_stride = |axis: usize| shape.side.pow(2 - axis as u32);
        let corner = brick.normal * cell_stride(self.normal)
            + brick.across.start * cell_stride(self.across)
            + brick.along.start * cell_stride(self.along);
        let along = Direction {
            length: brick.along.len(),
            buffer_stride: 1,
            cell_stride: cell_stride(self.along),
        };
        let across = Direction {
            length: brick.across.len(),
            buffer_stride: ROW_STRIDE,
            cell_stride: cell_stride(self.across),
        };
        let [runs, z] = if self.along == 2 {
            [across, along]
        } else {
            [along, across]
        };

        let mut values = vec![0.0; z.length * shape.channels];
        for run in 0..runs.length {
            let first_cell = corner + run * runs.cell_stride;
            let from =
                |channel: usize| &buffer[channel * CHANNEL_STRIDE + run * runs.buffer_stride..];
            match shape.arrangement {
                Arrangement::Cubes => {
                    for channel in 0..shape.channels {
                        let row = &mut values[..z.length];
                        copy_strided(from(channel), z.buffer_stride, row, 1, z.length);
                        unsafe { output.write(shape.offset(example, channel, first_cell), row) };
                    }
                }
                Arrangement::ChannelsLast => {
                    for channel in 0..shape.channels {
                        let to = &mut values[channel..];
                        copy_strided(from(channel), z.buffer_stride, to, shape.channels, z.length);
                    }
                    unsafe { output.write(shape.offset(example, 0, first_cell), &values) };
                }
            }
        }
    }
}

/// One of the two directions in a brick.
struct Direction {
    length: usize,
    /// The distance between neighbours in the buffer, and among the crop's cells.
    buffer_stride: usize,
    cell_stride: usize,
}

fn copy_scaled(from: &[f32], factor: f32, to: &mut [f32]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = factor * from;
    }
}

#[inline(always)]
fn copy_strided(from: &[f32], from_stride: usize, to: &mut [f32], to_stride: usize, count: usize) {
    assert!((count - 1) * from_stride < from.len() && (count - 1) * to_stride < to.len());
    for index in 0..count {
        // SAFETY: the last places have just been checked. A check of each would double the time.
        unsafe {
            *to.get_unchecked_mut(index * to_stride) = *from.get_unchecked(index * from_stride)
        };
    }
}
