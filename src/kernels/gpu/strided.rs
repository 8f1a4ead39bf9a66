//! The 4³ convolution of stride 2, as a 1³ one on each coarse voxel's window of fine ones.

use burn::backend::ops::FloatTensorOps;
use burn_cubecl::{CubeBackend, tensor::CubeTensor};

use super::launch::{Program, Source, dense, dims, empty, ints};
use crate::kernels::{ConvSpec, Kernels, Padding};

pub(super) fn down(fine: CubeTensor, weight: CubeTensor) -> CubeTensor {
    let bias = CubeBackend::float_zeros(
        [dims::<5>(&weight)[4]].into(),
        &weight.device,
        burn::tensor::FloatDType::F32,
    );
    CubeBackend::conv_forward(
        gather(fine),
        pointwise(weight),
        bias,
        None,
        ConvSpec {
            padding: Padding::Zero,
            scale: 1.0,
        },
    )
}

pub(super) fn up(coarse: CubeTensor, weight: CubeTensor) -> CubeTensor {
    let ([batch, nx, ny, nz, _], channels) = (dims(&coarse), dims::<5>(&weight)[3]);
    let windows = CubeBackend::conv_input_gradient(coarse, pointwise(weight), Padding::Zero);
    let fine = empty(
        &windows,
        [batch, 2 * nx, 2 * ny, 2 * nz, channels],
        windows.dtype,
    );
    launch(
        "sum_windows",
        [batch, nx, ny, nz, channels],
        8,
        &windows,
        &fine,
    );
    fine
}

pub(super) fn weight_gradient(fine: CubeTensor, coarse: CubeTensor) -> CubeTensor {
    let shape = [4, 4, 4, dims::<5>(&fine)[4], dims::<5>(&coarse)[4]];
    CubeBackend::float_reshape(
        CubeBackend::conv_weight_gradient(gather(fine), coarse, 1, Padding::Zero),
        shape.into(),
    )
}

fn pointwise(weight: CubeTensor) -> CubeTensor {
    let [.., fine, coarse] = dims::<5>(&weight);
    CubeBackend::float_reshape(weight, [1, 1, 1, 64 * fine, coarse].into())
}

fn gather(fine: CubeTensor) -> CubeTensor {
    let [batch, nx, ny, nz, channels] = dims(&fine);
    let windows = empty(
        &fine,
        [batch, nx / 2, ny / 2, nz / 2, 64 * channels],
        fine.dtype,
    );
    launch(
        "gather_windows",
        [batch, nx / 2, ny / 2, nz / 2, channels],
        16,
        &dense(fine),
        &windows,
    );
    windows
}

/// With `shares` threads for each coarse voxel and run of the fine channels.
fn launch(
    entry: &'static str,
    sizes: [usize; 5],
    shares: usize,
    from: &CubeTensor,
    to: &CubeTensor,
) {
    let program = Program::new(Source::Layout, from.dtype, &sizes[4..]);
    let blocks = (sizes.iter().product::<usize>() * shares / program.lanes()).div_ceil(256);
    program.launch(
        entry,
        [blocks, 1, 1],
        256,
        [&[from], &[to]],
        &[&ints(sizes)[..], &[0; 2]].concat(),
    );
}
