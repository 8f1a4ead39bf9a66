//! The operations as functions of tensors. Shapes are checked here, so the kernels can trust them.

use burn::backend::Dispatch;
use burn::tensor::{DType, Tensor};

use super::extension::{NetworkOps, UntrackedOps};
use super::fields::{Binary, Formula, evaluate};
use super::spec::{AdamWStep, ConvSpec, Dropout, HaarScales, NormSpec, Padding, Resample};

/// Computes `scale · (x ∗ weight + bias + addend)`, at stride 1 and the size of `x`.
///
/// `weight` is `[k, k, k, in, out]`, with k = 1 or 3. `addend` has the result's shape, or one value
/// for each sample and channel: `[batch, 1, 1, 1, out]`.
pub fn conv(
    x: Tensor<5>,
    weight: Tensor<5>,
    bias: Tensor<1>,
    addend: Option<Tensor<5>>,
    spec: ConvSpec,
) -> Tensor<5> {
    check_conv(x.dims(), x.dtype(), &weight, &bias, addend.as_ref());

    let x = x.into_dispatch();
    let weight = weight.into_dispatch();
    let bias = bias.into_dispatch();
    let output = match addend {
        Some(addend) => Dispatch::conv_plus(x, weight, bias, addend.into_dispatch(), spec),
        None => Dispatch::conv(x, weight, bias, spec),
    };
    Tensor::from_dispatch(output)
}

/// Checks that a convolution's operands fit an input of these `dims` and this `dtype`.
pub(super) fn check_conv(
    dims: [usize; 5],
    dtype: DType,
    weight: &Tensor<5>,
    bias: &Tensor<1>,
    addend: Option<&Tensor<5>>,
) {
    let [batch, nx, ny, nz, inputs] = dims;
    let [size, .., outputs] = weight.dims();
    assert!(size == 1 || size == 3);
    assert_eq!(weight.dims(), [size, size, size, inputs, outputs]);
    assert_eq!(bias.dims(), [outputs]);

    if let Some(addend) = addend {
        let is_volume = addend.dims() == [batch, nx, ny, nz, outputs];
        let is_per_sample = addend.dims() == [batch, 1, 1, 1, outputs];
        assert!(is_volume || is_per_sample);
        assert_eq!(addend.dtype(), dtype);
    }
}

/// Computes the input's gradient of a 3³ [`conv`] alone, so that it can be timed.
pub fn conv_input_gradient(gradient: Tensor<5>, weight: Tensor<5>, padding: Padding) -> Tensor<5> {
    let [.., inputs, _] = weight.dims();
    assert_eq!(weight.dims(), [3, 3, 3, inputs, channels(&gradient)]);
    let of_input =
        Dispatch::input_gradient(gradient.into_dispatch(), weight.into_dispatch(), padding);
    Tensor::from_dispatch(of_input)
}

/// Computes the weights' gradient of a 3³ [`conv`] alone, so that it can be timed.
pub fn conv_weight_gradient(x: Tensor<5>, gradient: Tensor<5>, padding: Padding) -> Tensor<5> {
    check_same_voxels(&x, &gradient);
    let of_weight = Dispatch::weight_gradient(x.into_dispatch(), gradient.into_dispatch(), padding);
    Tensor::from_dispatch(of_weight)
}

/// Applies a 4³ convolution of stride 2, with one layer of zeros round the volume.
///
/// `weight` is `[4, 4, 4, fine, coarse]`.
pub fn conv_down(fine: Tensor<5>, weight: Tensor<5>) -> Tensor<5> {
    check_even_sides(&fine);
    assert_eq!(weight.dims()[..4], [4, 4, 4, channels(&fine)]);
    let coarse = Dispatch::conv_down(fine.into_dispatch(), weight.into_dispatch());
    Tensor::from_dispatch(coarse)
}

/// Applies the transpose of [`conv_down`], with weights of the same shape.
pub fn conv_up(coarse: Tensor<5>, weight: Tensor<5>) -> Tensor<5> {
    let [.., fine_channels, _] = weight.dims();
    assert_eq!(weight.dims(), [4, 4, 4, fine_channels, channels(&coarse)]);
    let fine = Dispatch::conv_up(coarse.into_dispatch(), weight.into_dispatch());
    Tensor::from_dispatch(fine)
}

/// Applies batch norm, a ReLU with this `leak`, and dropout, in one pass.
///
/// The norm uses the batch's own statistics, and is left out unless it `normalises`.
pub fn batch_norm_relu(
    x: Tensor<5>,
    affine: Tensor<2>,
    normalises: bool,
    leak: f32,
    dropout: Dropout,
) -> Tensor<5> {
    let dims = x.dims();
    let [batch, nx, ny, nz, channels] = dims;

    // Batch norm is GroupNorm with a group for each channel, of one long sample.
    let one_sample = x.reshape([1, batch * nx, ny, nz, channels]);
    let spec = NormSpec {
        groups: if normalises { channels } else { 0 },
        leak: Some(leak),
        dropout,
    };
    norm_silu(one_sample, affine, spec).reshape(dims)
}

/// Applies GroupNorm, SiLU and dropout in one pass.
///
/// The rows of `affine` are the gain γ and the offset β.
pub fn norm_silu(x: Tensor<5>, affine: Tensor<2>, spec: NormSpec) -> Tensor<5> {
    check_norm(channels(&x), &affine, spec);
    let output = Dispatch::norm_silu(x.into_dispatch(), affine.into_dispatch(), spec);
    Tensor::from_dispatch(output)
}

/// Checks that a norm's parameters and groups fit this many `channels`.
pub(super) fn check_norm(channels: usize, affine: &Tensor<2>, spec: NormSpec) {
    let max_groups = match spec.leak {
        Some(_) => NormSpec::MAX_RECTIFIED_GROUPS,
        None => NormSpec::MAX_GROUPS,
    };
    assert_eq!(affine.dims(), [2, channels]);
    assert!(spec.groups <= max_groups);
    assert!(channels.is_multiple_of(spec.groups.max(1)));
}

/// Adds two volumes of one shape. Burn's own sum takes one thread and two passes.
pub fn add(first: Tensor<5>, second: Tensor<5>) -> Tensor<5> {
    assert_eq!(first.dims(), second.dims());
    assert_eq!(first.dtype(), second.dtype());
    let sum = Dispatch::add_volumes(first.into_dispatch(), second.into_dispatch());
    Tensor::from_dispatch(sum)
}

/// Takes the mean of each 2³ block.
pub fn downsample(x: Tensor<5>) -> Tensor<5> {
    check_even_sides(&x);
    resample(x, Resample::SumBlocks(1.0 / 8.0))
}

/// Repeats each voxel over a 2³ block.
pub fn upsample(x: Tensor<5>) -> Tensor<5> {
    resample(x, Resample::Repeat(1.0))
}

/// Turns each 2³ block of f32 cubes into eight channels.
///
/// Channel 4a + 2b + c is the sum (0) or the difference (1) along x, y and z.
pub fn to_bands(cubes: Tensor<4>, scales: HaarScales) -> Tensor<5> {
    let volume = cubes.unsqueeze_dim(4);
    check_even_sides(&volume);
    assert_eq!(volume.dtype(), DType::F32);
    resample(volume, Resample::ToBands(scales))
}

/// Applies the adjoint of [`to_bands`].
pub fn from_bands(bands: Tensor<5>, scales: HaarScales) -> Tensor<4> {
    assert_eq!(channels(&bands), 8);
    assert_eq!(bands.dtype(), DType::F32);
    resample(bands, Resample::FromBands(scales)).squeeze_dim(4)
}

/// Joins two volumes along their channels.
pub fn concat(first: Tensor<5>, second: Tensor<5>) -> Tensor<5> {
    check_same_voxels(&first, &second);
    let joined = Dispatch::concat(first.into_dispatch(), second.into_dispatch());
    Tensor::from_dispatch(joined)
}

/// Computes Σ |F|²/N³ over each of the [`SpectrumShells`](super::SpectrumShells) of f32 cubes
/// `[batch, N, N, N]`.
///
/// Unit white noise gives the shell's mode count. The transform runs on the tensor's own device.
pub fn shell_power(x: Tensor<4>) -> Tensor<2> {
    let [batch, grid, ..] = x.dims();
    assert_eq!(x.dims(), [batch, grid, grid, grid]);
    Tensor::from_dispatch(Dispatch::shell_power(x.into_dispatch()))
}

/// Computes the mean of x², for an f32 tensor with a multiple of 8 elements.
///
/// Burn's own sum leaves most of a GPU idle.
pub fn mean_square<const D: usize>(x: Tensor<D>) -> Tensor<1> {
    let count = x.shape().num_elements();
    assert!(count.is_multiple_of(8));
    let sum = Dispatch::sum_of_squares(x.reshape([count]).into_dispatch());
    Tensor::<1>::from_dispatch(sum) / count as f32
}

/// Computes the mean of (x − target)² over f32 volumes of one shape, counting zero wherever `mask`
/// is 0 and not 1. Only `x` gets a gradient.
///
/// Burn's own arithmetic would take three passes more, each on one thread.
pub fn masked_square_error(x: Tensor<5>, target: Tensor<5>, mask: Tensor<5>) -> Tensor<1> {
    let count = x.shape().num_elements();
    assert!(count.is_multiple_of(8) && x.dims() == target.dims() && x.dims() == mask.dims());
    let [batch, nx, ny, nz, channels] = x.dims();
    let shape = [batch * nx, ny, nz * channels];
    let read = |volumes: Tensor<5>| {
        let [values] = Formula::read(volumes.inner().reshape([shape[0], shape[1], shape[2], 1]));
        values
    };

    let device = target.device();
    let difference = read(x.clone()).binary(Binary::Subtract, read(target));
    let error = evaluate(
        shape,
        &[difference.binary(Binary::Multiply, read(mask))],
        &device,
    );
    let sum = Dispatch::sum_of_square_errors(
        x.reshape([count]).into_dispatch(),
        error.reshape([count]).into_dispatch(),
    );
    Tensor::<1>::from_dispatch(sum) / count as f32
}

/// Clips `gradient`, takes an AdamW step and updates the moving average, in one pass over memory.
///
/// `state` is four runs of the gradient's length, a multiple of 128: the weights, their moving
/// average, and Adam's first and second moments.
pub fn adamw(state: Tensor<1>, gradient: Tensor<1>, step: AdamWStep) -> Tensor<1> {
    let [length] = gradient.dims();
    assert!(length.is_multiple_of(128));
    assert_eq!(state.dims(), [4 * length]);
    let updated = Dispatch::adamw(state.into_dispatch(), gradient.into_dispatch(), step);
    Tensor::from_dispatch(updated)
}

fn resample(x: Tensor<5>, how: Resample) -> Tensor<5> {
    Tensor::from_dispatch(Dispatch::resample(x.into_dispatch(), how))
}

fn channels(volume: &Tensor<5>) -> usize {
    volume.dims()[4]
}

fn check_even_sides(volume: &Tensor<5>) {
    assert!(
        volume.dims()[1..4]
            .iter()
            .all(|side| side.is_multiple_of(2))
    );
}

/// Checks that two volumes differ at most in their channels.
pub(super) fn check_same_voxels(first: &Tensor<5>, second: &Tensor<5>) {
    assert_eq!(first.dims()[..4], second.dims()[..4]);
    assert_eq!(first.dtype(), second.dtype());
}
