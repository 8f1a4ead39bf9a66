//! Crops on a GPU. A thread copies all the channels of one cell. The whole plan is passed by value,
//! so a launch needs no upload.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::cube::{Buffer, Gpu, THREADS, launch};
use crate::kernels::crop::{BatchShape, CropPlan};

pub(in crate::kernels) fn crop(
    sources: Vec<(Tensor<4>, CropPlan)>,
    shape: BatchShape,
) -> Tensor<1> {
    let gpu = Gpu::of(&sources[0].0.device());
    let batch = gpu.empty(shape.length());
    let blocks = shape.side.pow(3).div_ceil(THREADS);
    let cell_stride = shape.offset(0, 0, 1);
    for (example, (cubes, plan)) in sources.into_iter().enumerate() {
        let [_, grid, ..] = cubes.dims();
        let cubes = Buffer::of(cubes);
        // SAFETY: the plan has been checked against the cubes, and the batch has this shape.
        unsafe {
            launch!(
                crop_kernel,
                gpu,
                blocks,
                cubes.arg(),
                batch.arg(),
                walk_arguments(&plan, grid),
                channel_arguments(&plan, grid, example, shape),
                grid,
                shape.side,
                cell_stride,
            );
        }
    }
    gpu.tensor(batch, [shape.length()])
}

fn walk_arguments(plan: &CropPlan, grid: usize) -> SequenceArg<WalkArgument> {
    let mut walks = SequenceArg::new();
    for walk in plan.walks {
        walks.push(WalkArgumentLaunch::new(
            walk.start,
            walk.step(grid),
            walk.stride(grid),
        ));
    }
    walks
}

fn channel_arguments(
    plan: &CropPlan,
    grid: usize,
    example: usize,
    shape: BatchShape,
) -> SequenceArg<ChannelArgument> {
    let mut channels = SequenceArg::new();
    for (channel, source) in plan.channels.iter().enumerate() {
        let from = source.cube * grid.pow(3);
        let to = shape.offset(example, channel, 0);
        channels.push(ChannelArgumentLaunch::new(from, to, source.sign));
    }
    channels
}

#[derive(CubeLaunch, CubeType)]
struct WalkArgument {
    start: usize,
    step: usize,
    stride: usize,
}

#[derive(CubeLaunch, CubeType)]
struct ChannelArgument {
    /// Where the channel's cube begins in the source.
    from: usize,
    /// Where its first cell lies in the batch.
    to: usize,
    sign: f32,
}

#[cube]
fn offset_along(walk: &WalkArgument, place: usize, grid: usize) -> usize {
    (walk.start + place * walk.step) % grid * walk.stride
}

#[cube(launch_unchecked, create_dummy_kernel)]
fn crop_kernel(
    cubes: &[f32],
    batch: &mut [f32],
    walks: Sequence<WalkArgument>,
    channels: Sequence<ChannelArgument>,
    grid: usize,
    side: usize,
    cell_stride: usize,
) {
    let cell = ABSOLUTE_POS;
    if cell >= side * side * side {
        terminate!();
    }
    let source_cell = offset_along(walks.index(0usize), cell / (side * side), grid)
        + offset_along(walks.index(1usize), cell / side % side, grid)
        + offset_along(walks.index(2usize), cell % side, grid);

    #[unroll]
    for number in 0..channels.len() {
        let channel = channels.index(number);
        batch[channel.to + cell * cell_stride] = channel.sign * cubes[channel.from + source_cell];
    }
}
