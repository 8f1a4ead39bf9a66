//! The 4³ convolution of stride 2, as a 1³ one on each coarse voxel's window of fine ones.

use burn::backend::ops::FloatTensorOps;
use burn::tensor::FloatDType;
use burn_cubecl::{CubeBackend, tensor::CubeTensor};

use super::conv;
use super::launch::{Arguments, Launch, Program, Source, dense, dims, empty};
use super::layout::THREADS;
use crate::kernels::{ConvSpec, Padding};

const TAPS: usize = 4 * 4 * 4;

pub(super) fn down(fine: CubeTensor, weight: CubeTensor) -> CubeTensor {
    let [.., coarse_channels] = dims::<5>(&weight);
    let no_bias =
        CubeBackend::float_zeros([coarse_channels].into(), &weight.device, FloatDType::F32);
    let spec = ConvSpec::unscaled(Padding::Zero);
    conv::forward(gather_windows(fine), pointwise(weight), no_bias, None, spec)
}

pub(super) fn up(coarse: CubeTensor, weight: CubeTensor) -> CubeTensor {
    let windows = conv::input_gradient(coarse, pointwise(weight), Padding::Zero);
    sum_windows(&windows)
}

pub(super) fn weight_gradient(fine: CubeTensor, coarse: CubeTensor) -> CubeTensor {
    let [.., fine_channels] = dims::<5>(&fine);
    let [.., coarse_channels] = dims::<5>(&coarse);
    let of_pointwise = conv::weight_gradient(gather_windows(fine), coarse, 1, Padding::Zero);
    CubeBackend::float_reshape(
        of_pointwise,
        [4, 4, 4, fine_channels, coarse_channels].into(),
    )
}

/// Views the weights as those of a 1³ convolution on windows.
fn pointwise(weight: CubeTensor) -> CubeTensor {
    let [.., fine, coarse] = dims::<5>(&weight);
    CubeBackend::float_reshape(weight, [1, 1, 1, TAPS * fine, coarse].into())
}

/// Makes a coarse volume whose channels are each voxel's whole window.
fn gather_windows(fine: CubeTensor) -> CubeTensor {
    // A thread gathers four taps along z.
    const THREADS_PER_VOXEL: usize = TAPS / 4;

    let [batch, nx, ny, nz, channels] = dims(&fine);
    let windows = empty(
        &fine,
        [batch, nx / 2, ny / 2, nz / 2, TAPS * channels],
        fine.dtype,
    );
    let sizes = [batch, nx / 2, ny / 2, nz / 2, channels];
    launch(
        "gather_windows",
        sizes,
        THREADS_PER_VOXEL,
        &dense(fine),
        &windows,
    );
    windows
}

/// Applies the adjoint of [`gather_windows`].
fn sum_windows(windows: &CubeTensor) -> CubeTensor {
    // A thread makes one of the fine voxels under a coarse one.
    const THREADS_PER_VOXEL: usize = 8;

    let [batch, nx, ny, nz, window_length] = dims(windows);
    let channels = window_length / TAPS;
    let fine = empty(
        windows,
        [batch, 2 * nx, 2 * ny, 2 * nz, channels],
        windows.dtype,
    );
    let sizes = [batch, nx, ny, nz, channels];
    launch("sum_windows", sizes, THREADS_PER_VOXEL, windows, &fine);
    fine
}

/// Launches `threads_per_voxel` threads for each coarse voxel and each run of the fine channels.
///
/// `sizes` is the coarse volume's shape, with the fine one's channels.
fn launch(
    entry: &'static str,
    sizes: [usize; 5],
    threads_per_voxel: usize,
    from: &CubeTensor,
    to: &CubeTensor,
) {
    let [.., channels] = sizes;
    let program = Program::new(Source::Layout, from.dtype, &[channels]);
    let threads = sizes.iter().product::<usize>() * threads_per_voxel / program.lanes();
    let unused_scales = [0.0; 2];
    program.launch(Launch {
        entry,
        blocks: [threads.div_ceil(THREADS), 1, 1],
        threads: THREADS,
        read: &[from],
        written: &[to],
        arguments: &Arguments::ints(sizes).floats(unused_scales),
    });
}
