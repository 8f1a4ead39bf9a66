//! Launch shapes for `conv.wgsl`.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::Convolution;
use super::launch::{Program, Source, dense, dims, empty, ints, multiprocessors};
use crate::kernels::{ConvSpec, Padding};

pub(super) fn convolve(conv: &Convolution) {
    let (
        Convolution {
            x,
            weight,
            bias,
            addend,
            out,
            ..
        },
        [batch, nx, ny, nz, outputs],
    ) = (conv, dims(&conv.out));
    let blocks = batch * nx.div_ceil(4) * ny.div_ceil(8) * nz.div_ceil(8) * outputs.div_ceil(32);
    // A buffer that the kernel will not read still needs a binding.
    let read = [
        x,
        weight,
        bias.as_ref().unwrap_or(weight),
        addend.as_ref().unwrap_or(weight),
    ];
    let arguments = arguments(x, outputs, conv.spec, bias.is_none(), conv.addend_kind());
    let program = Program::new(
        Source::DirectConv {
            size: dims::<5>(weight)[0],
        },
        x.dtype,
        &[],
    );
    program.launch("conv", [blocks, 1, 1], 256, [&read, &[out]], &arguments);
}

pub(super) fn weight_gradient(
    x: CubeTensor,
    gradient: CubeTensor,
    size: usize,
    padding: Padding,
) -> CubeTensor {
    let (x, gradient) = (dense(x), dense(gradient));
    let ([batch, nx, ny, nz, inputs], [.., outputs]) = (dims(&x), dims::<5>(&gradient));
    let (input_blocks, output_blocks) = (inputs.div_ceil(8), outputs.div_ceil(32));
    let tiles = batch * nx.div_ceil(4) * ny.div_ceil(4) * nz.div_ceil(8);
    let splits = (4 * multiprocessors(&x) / (input_blocks * output_blocks)).clamp(1, tiles);
    let (shares, length) = (splits * 27 / size.pow(3), size.pow(3) * inputs * outputs);

    let program = Program::new(Source::DirectConv { size }, x.dtype, &[]);
    let (partial, total) = (
        empty(&x, [shares * length], DType::F32),
        [size, size, size, inputs, outputs],
    );
    let (blocks, total) = (
        [input_blocks, output_blocks, splits],
        empty(&x, total, DType::F32),
    );
    let arguments = arguments(
        &x,
        outputs,
        ConvSpec {
            padding,
            scale: 1.0,
        },
        false,
        0,
    );
    program.launch(
        "weight_gradient",
        blocks,
        27 * 8,
        [&[&x, &gradient], &[&partial]],
        &arguments,
    );
    program.launch(
        "add_shares",
        [length.div_ceil(256), 1, 1],
        256,
        [&[&partial], &[&total]],
        &ints([shares, length]),
    );
    total
}

fn arguments(
    x: &CubeTensor,
    outputs: usize,
    spec: ConvSpec,
    adjoint: bool,
    addend_kind: usize,
) -> Vec<u32> {
    let ([batch, nx, ny, nz, inputs], periodic) = (dims(x), spec.padding == Padding::Periodic);
    let sizes = ints([
        batch,
        nx,
        ny,
        nz,
        periodic.into(),
        inputs,
        outputs,
        adjoint.into(),
        addend_kind,
    ]);
    [&sizes[..], &[spec.scale.to_bits()]].concat()
}
