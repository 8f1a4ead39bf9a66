//! Launch shapes for resampling and for moving channels, in `layout.cu` and `layout.wgsl`.

use burn::backend::TensorMetadata;
use burn::tensor::Tensor;
use burn_cubecl::{CubeBackend, tensor::CubeTensor};

use super::launch::{Arguments, Launch, Program, Source, dense, dims, empty, int};
use crate::kernels::spec::Resample;

pub(super) const THREADS: usize = 256;

pub(super) fn resample(x: CubeTensor, how: Resample) -> CubeTensor {
    let x = dense(x);
    let out = empty(&x, how.output_dims(dims(&x)), x.dtype);

    // The threads cover the coarser volume. The second scale is for the lowest Haar band.
    let (entry, coarse, scales) = match how {
        Resample::SumBlocks(scale) => ("sum_blocks", &out, [scale; 2]),
        Resample::Repeat(scale) => ("repeat", &x, [scale; 2]),
        Resample::ToBands(scales) => ("to_bands", &out, [scales.others, scales.lowest]),
        Resample::FromBands(scales) => ("from_bands", &x, [scales.others, scales.lowest]),
    };
    let coarse_dims = dims::<5>(coarse);
    let [.., channels] = coarse_dims;
    let program = Program::new(Source::Layout, x.dtype, &[channels]);
    program.launch(Launch {
        entry,
        blocks: blocks_over(coarse, program),
        threads: THREADS,
        read: &[&x],
        written: &[&out],
        arguments: &Arguments::ints(coarse_dims).floats(scales),
    });
    out
}

pub(super) fn join_channels(first: CubeTensor, second: CubeTensor) -> CubeTensor {
    let [batch, nx, ny, nz, first_channels] = dims(&first);
    let [.., second_channels] = dims::<5>(&second);
    let joined = empty(
        &first,
        [batch, nx, ny, nz, first_channels + second_channels],
        first.dtype,
    );
    move_channels(&dense(first), &dense(second), &joined, Direction::Join);
    joined
}

pub(super) fn split_channels(x: CubeTensor, first_channels: usize) -> [CubeTensor; 2] {
    let [batch, nx, ny, nz, channels] = dims(&x);
    let first = empty(&x, [batch, nx, ny, nz, first_channels], x.dtype);
    let second = empty(&x, [batch, nx, ny, nz, channels - first_channels], x.dtype);
    move_channels(&first, &second, &dense(x), Direction::Split);
    [first, second]
}

/// Copies `values` into the very buffer of `slot`, which must be dense.
///
/// # Safety
/// Every tensor that shares the buffer changes with it.
pub(in crate::kernels) unsafe fn overwrite(slot: &Tensor<1>, values: Tensor<1>) {
    assert_eq!(slot.dims(), values.dims());
    assert_eq!(slot.dtype(), values.dtype());
    let primitive = |tensor: Tensor<1>| {
        tensor
            .try_into_primitive::<CubeBackend>()
            .expect("it is on a GPU")
    };
    let slot = primitive(slot.clone());
    let values = dense(primitive(values));

    // This is a join of one voxel, all of whose channels come from the first part.
    let [length] = dims(&slot);
    let program = Program::new(Source::Layout, slot.dtype, &[length]);
    program.launch(Launch {
        entry: "move_channels",
        blocks: blocks_over(&slot, program),
        threads: THREADS,
        read: &[&values, &values],
        written: &[&slot],
        arguments: &Arguments::ints([1, length, 0, Direction::Join as usize]),
    });
}

/// Which way channels move, numbered as the kernel numbers it.
#[derive(Clone, Copy)]
enum Direction {
    Join = 0,
    Split = 1,
}

fn move_channels(
    first: &CubeTensor,
    second: &CubeTensor,
    joined: &CubeTensor,
    direction: Direction,
) {
    let [batch, nx, ny, nz, first_channels] = dims(first);
    let [.., second_channels] = dims::<5>(second);
    let voxels = batch * nx * ny * nz;

    // The buffers' order is fixed, and those that are only read must come first.
    let buffers = [first, second, joined];
    let (read, written) = match direction {
        Direction::Join => buffers.split_at(2),
        Direction::Split => buffers.split_at(0),
    };
    let program = Program::new(
        Source::Layout,
        joined.dtype,
        &[first_channels, second_channels],
    );
    program.launch(Launch {
        entry: "move_channels",
        blocks: blocks_over(joined, program),
        threads: THREADS,
        read,
        written,
        arguments: &Arguments::ints([voxels, first_channels, second_channels, direction as usize]),
    });
}

/// Counts the blocks that cover a tensor.
fn blocks_over(tensor: &CubeTensor, program: Program) -> [usize; 3] {
    // These kernels number their threads with an `int`, so the count must fit in one.
    let threads = int(tensor.shape().num_elements() / program.lanes());
    [(threads as usize).div_ceil(THREADS), 1, 1]
}
