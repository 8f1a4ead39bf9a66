//! Launch shapes for `conv.cu` and `conv_weight.cu`.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::Convolution;
use super::launch::{Program, Source, dense, dims, empty, ints, multiprocessors};
use crate::kernels::Padding;

pub(super) fn convolve(conv: &Convolution) {
    let Convolution {
        x,
        weight,
        bias,
        addend,
        out,
        spec,
    } = conv;
    let ([batch, nx, ny, nz, inputs], [size, ..], [.., outputs]) =
        (dims(x), dims::<5>(weight), dims::<5>(out));
    let adjoint = bias.is_none();
    let (taps, slices, output_blocks) = (
        size.pow(3),
        (inputs * x.dtype.size()).div_ceil(32),
        outputs.div_ceil(32),
    );
    let program = |planes| Program::new(Source::Conv { size, planes }, x.dtype, &[inputs, outputs]);

    let packed = empty(x, [output_blocks * slices * taps * 256], DType::F32);
    let arguments = ints([inputs, outputs, adjoint.into()]);
    program(1).launch(
        "pack_weights",
        [taps, slices, output_blocks],
        64,
        [&[weight], &[&packed]],
        &arguments,
    );

    // Thick tiles reuse more of what they load, but a small volume needs thin ones to fill the GPU.
    let blocks = |planes: usize| {
        batch * nx.div_ceil(planes) * ny.div_ceil(8) * nz.div_ceil(8) * output_blocks
    };
    let planes = if nx > 1 && blocks(4) >= multiprocessors(x) * 3 / 4 {
        4
    } else {
        1
    };
    let periodic = spec.padding == Padding::Periodic;
    let arguments = ints([
        nx,
        ny,
        nz,
        periodic.into(),
        inputs,
        outputs,
        (!adjoint).into(),
        conv.addend_kind(),
    ]);
    // A buffer that the kernel will not read still needs a binding.
    let read = [
        x,
        &packed,
        bias.as_ref().unwrap_or(&packed),
        addend.as_ref().unwrap_or(&packed),
    ];
    program(planes).launch(
        "conv",
        [blocks(planes), 1, 1],
        128,
        [&read, &[out]],
        &[&arguments[..], &[spec.scale.to_bits()]].concat(),
    );
}

pub(super) fn weight_gradient(
    x: CubeTensor,
    gradient: CubeTensor,
    size: usize,
    padding: Padding,
) -> CubeTensor {
    let (x, gradient) = (dense(x), dense(gradient));
    let [batch, nx, ny, nz, inputs] = dims(&x);
    let [.., outputs] = dims::<5>(&gradient);
    let program = Program::new(Source::ConvWeight { size }, x.dtype, &[inputs, outputs]);

    // As many blocks as the GPU holds at once, each looping over its share of the tiles.
    let (warps, blocks_per_multiprocessor, shares_per_block) =
        if size == 1 { (4, 8, 4) } else { (9, 2, 1) };
    let (input_blocks, output_blocks) = (inputs.div_ceil(16), outputs.div_ceil(32));
    let tiles = batch * nx.div_ceil(4) * ny.div_ceil(4) * nz.div_ceil(8);
    let splits = (blocks_per_multiprocessor * multiprocessors(&x) / (input_blocks * output_blocks))
        .clamp(1, tiles);
    let (shares, length) = (splits * shares_per_block, size.pow(3) * inputs * outputs);

    let total = empty(&x, [size, size, size, inputs, outputs], DType::F32);
    let partial = if shares == 1 {
        total.clone()
    } else {
        empty(&x, [shares * length], DType::F32)
    };
    let arguments = ints([
        nx,
        ny,
        nz,
        (padding == Padding::Periodic).into(),
        inputs,
        outputs,
        tiles,
    ]);
    program.launch(
        "weight_gradient",
        [input_blocks, output_blocks, splits],
        32 * warps,
        [&[&x, &gradient], &[&partial]],
        &arguments,
    );
    if shares > 1 {
        let warps_per_column = shares.div_ceil(16).next_power_of_two().min(32);
        let blocks = [(length.div_ceil(32) * warps_per_column).div_ceil(32), 1, 1];
        program.launch(
            "add_shares",
            blocks,
            1024,
            [&[&partial], &[&total]],
            &ints([shares, length, warps_per_column]),
        );
    }
    total
}
