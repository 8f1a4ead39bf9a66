//! Launch shapes for `conv.wgsl`. The constants here repeat that file's.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::conv::{AddendKind, Convolution, tile_count};
use super::launch::{Arguments, Launch, Program, Source, dims, empty, multiprocessors};
use crate::kernels::{ConvSpec, Padding};

const THREADS: usize = 256;
const OUTPUTS_PER_BLOCK: usize = 32;

pub(super) fn convolve(conv: &Convolution) {
    const TILE: [usize; 3] = [4, 8, 8];

    let [size, ..] = dims::<5>(&conv.weight);
    let [.., outputs] = dims::<5>(&conv.out);
    let blocks = tile_count(&conv.out, TILE) * outputs.div_ceil(OUTPUTS_PER_BLOCK);
    let arguments = arguments(
        &conv.x,
        outputs,
        conv.spec,
        conv.is_adjoint(),
        conv.addend_kind(),
    );

    Program::new(Source::DirectConv { size }, conv.x.dtype, &[]).launch(Launch {
        entry: "conv",
        blocks: [blocks, 1, 1],
        threads: THREADS,
        read: &conv.inputs(&conv.weight),
        written: &[&conv.out],
        arguments: &arguments,
    });
}

/// Computes the weights' gradient from dense volumes.
pub(super) fn weight_gradient(
    x: &CubeTensor,
    gradient: &CubeTensor,
    size: usize,
    padding: Padding,
) -> CubeTensor {
    const TILE: [usize; 3] = [4, 4, 8];
    const INPUTS_PER_BLOCK: usize = 8;
    const BLOCKS_PER_MULTIPROCESSOR: usize = 4;
    /// Each team of threads takes a tap or, if there is only one, a share of the voxels.
    const TEAMS: usize = 27;
    const THREADS_PER_TEAM: usize = 8;

    let [.., inputs] = dims::<5>(x);
    let [.., outputs] = dims::<5>(gradient);
    let input_blocks = inputs.div_ceil(INPUTS_PER_BLOCK);
    let output_blocks = outputs.div_ceil(OUTPUTS_PER_BLOCK);

    // The tiles are split among enough blocks to fill the GPU.
    let resident_blocks = BLOCKS_PER_MULTIPROCESSOR * multiprocessors(x);
    let splits = (resident_blocks / (input_blocks * output_blocks)).clamp(1, tile_count(x, TILE));
    let taps = size.pow(3);
    let shares = splits * TEAMS / taps;
    let length = taps * inputs * outputs;
    let by_share = empty(x, [shares * length], DType::F32);
    let total = empty(x, [size, size, size, inputs, outputs], DType::F32);

    let program = Program::new(Source::DirectConv { size }, x.dtype, &[]);
    program.launch(Launch {
        entry: "weight_gradient",
        blocks: [input_blocks, output_blocks, splits],
        threads: TEAMS * THREADS_PER_TEAM,
        read: &[x, gradient],
        written: &[&by_share],
        arguments: &arguments(
            x,
            outputs,
            ConvSpec::unscaled(padding),
            false,
            AddendKind::None,
        ),
    });
    program.launch(Launch {
        entry: "add_shares",
        blocks: [length.div_ceil(THREADS), 1, 1],
        threads: THREADS,
        read: &[&by_share],
        written: &[&total],
        arguments: &Arguments::ints([shares, length]),
    });
    total
}

fn arguments(
    x: &CubeTensor,
    outputs: usize,
    spec: ConvSpec,
    is_adjoint: bool,
    addend: AddendKind,
) -> Arguments {
    let [batch, nx, ny, nz, inputs] = dims(x);
    let is_periodic = spec.padding == Padding::Periodic;
    let ints = [
        batch,
        nx,
        ny,
        nz,
        is_periodic.into(),
        inputs,
        outputs,
        is_adjoint.into(),
        addend as usize,
    ];
    Arguments::ints(ints).floats([spec.scale])
}
