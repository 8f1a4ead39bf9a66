//! The operations as functions of tensors. Shapes are checked here, so the kernels can trust them.

use burn::backend::{Backend, Dispatch, backend_extension, tensor::FloatTensor};
use burn::tensor::{DType, Tensor};

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, Dropout, HaarScales, NormSpec, Padding, Resample};

/// `scale · (x ∗ weight + bias + addend)`, at stride 1 and the size of `x`.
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
    let (x, weight, bias) = (
        x.into_dispatch(),
        weight.into_dispatch(),
        bias.into_dispatch(),
    );
    Tensor::from_dispatch(match addend {
        Some(addend) => Dispatch::conv_plus(x, weight, bias, addend.into_dispatch(), spec),
        None => Dispatch::conv(x, weight, bias, spec),
    })
}

pub(super) fn check_conv(
    [batch, nx, ny, nz, inputs]: [usize; 5],
    dtype: DType,
    weight: &Tensor<5>,
    bias: &Tensor<1>,
    addend: Option<&Tensor<5>>,
) {
    let [size, .., outputs] = weight.dims();
    assert!(size == 1 || size == 3);
    assert_eq!(weight.dims(), [size, size, size, inputs, outputs]);
    assert_eq!(bias.dims(), [outputs]);
    if let Some(addend) = addend {
        assert!([[batch, nx, ny, nz, outputs], [batch, 1, 1, 1, outputs]].contains(&addend.dims()));
        assert_eq!(addend.dtype(), dtype);
    }
}

/// One of [`conv`]'s backward passes alone, to be timed.
pub fn conv_input_gradient(gradient: Tensor<5>, weight: Tensor<5>, padding: Padding) -> Tensor<5> {
    let [.., inputs, _] = weight.dims();
    assert_eq!(weight.dims(), [3, 3, 3, inputs, gradient.dims()[4]]);
    Tensor::from_dispatch(Dispatch::input_gradient(
        gradient.into_dispatch(),
        weight.into_dispatch(),
        padding,
    ))
}

/// The other, for a 3³ kernel.
pub fn conv_weight_gradient(x: Tensor<5>, gradient: Tensor<5>, padding: Padding) -> Tensor<5> {
    assert_eq!(
        (&x.dims()[..4], x.dtype()),
        (&gradient.dims()[..4], gradient.dtype())
    );
    Tensor::from_dispatch(Dispatch::weight_gradient(
        x.into_dispatch(),
        gradient.into_dispatch(),
        padding,
    ))
}

/// A 4³ convolution of stride 2, with one layer of zeros round the volume. `weight` is `[4, 4, 4, fine, coarse]`.
pub fn conv_down(fine: Tensor<5>, weight: Tensor<5>) -> Tensor<5> {
    assert!(fine.dims()[1..4].iter().all(|side| side.is_multiple_of(2)));
    assert_eq!(weight.dims()[..4], [4, 4, 4, fine.dims()[4]]);
    Tensor::from_dispatch(Dispatch::conv_down(
        fine.into_dispatch(),
        weight.into_dispatch(),
    ))
}

/// Its transpose, with weights of the same shape.
pub fn conv_up(coarse: Tensor<5>, weight: Tensor<5>) -> Tensor<5> {
    assert_eq!(weight.dims(), [4, 4, 4, weight.dims()[3], coarse.dims()[4]]);
    Tensor::from_dispatch(Dispatch::conv_up(
        coarse.into_dispatch(),
        weight.into_dispatch(),
    ))
}

/// Batch norm by the batch's own statistics if it `normalises`, a ReLU with this `leak`, and dropout, in one.
pub fn batch_norm_relu(
    x: Tensor<5>,
    affine: Tensor<2>,
    normalises: bool,
    leak: f32,
    dropout: Dropout,
) -> Tensor<5> {
    // A group for each channel of one long sample.
    let dims @ [batch, nx, ny, nz, channels] = x.dims();
    let spec = NormSpec {
        groups: if normalises { channels } else { 0 },
        leak: Some(leak),
        dropout,
    };
    norm_silu(x.reshape([1, batch * nx, ny, nz, channels]), affine, spec).reshape(dims)
}

/// GroupNorm, SiLU and dropout in one. The rows of `affine` are the gain γ and the offset β.
pub fn norm_silu(x: Tensor<5>, affine: Tensor<2>, spec: NormSpec) -> Tensor<5> {
    check_norm(x.dims()[4], &affine, spec);
    Tensor::from_dispatch(Dispatch::norm_silu(
        x.into_dispatch(),
        affine.into_dispatch(),
        spec,
    ))
}

pub(super) fn check_norm(channels: usize, affine: &Tensor<2>, spec: NormSpec) {
    assert_eq!(affine.dims(), [2, channels]);
    let most = if spec.leak.is_some() {
        NormSpec::MAX_RECTIFIED_GROUPS
    } else {
        NormSpec::MAX_GROUPS
    };
    assert!(spec.groups <= most && channels.is_multiple_of(spec.groups.max(1)));
}

/// The sum of two volumes of one shape. Burn's own takes one thread and two passes.
pub fn add(first: Tensor<5>, second: Tensor<5>) -> Tensor<5> {
    assert_eq!(
        (first.dims(), first.dtype()),
        (second.dims(), second.dtype())
    );
    Tensor::from_dispatch(Dispatch::add_volumes(
        first.into_dispatch(),
        second.into_dispatch(),
    ))
}

/// The mean of each 2³ block.
pub fn downsample(x: Tensor<5>) -> Tensor<5> {
    assert!(x.dims()[1..4].iter().all(|side| side.is_multiple_of(2)));
    Tensor::from_dispatch(Dispatch::resample(
        x.into_dispatch(),
        Resample::SumBlocks(0.125),
    ))
}

/// Each voxel repeated over a 2³ block.
pub fn upsample(x: Tensor<5>) -> Tensor<5> {
    Tensor::from_dispatch(Dispatch::resample(x.into_dispatch(), Resample::Repeat(1.0)))
}

/// Each 2³ block of f32 cubes as eight channels. Channel 4a + 2b + c is the sum (0) or the
/// difference (1) along x, y and z.
pub fn to_bands(cubes: Tensor<4>, scales: HaarScales) -> Tensor<5> {
    assert!(
        cubes.dims()[1..].iter().all(|side| side.is_multiple_of(2)) && cubes.dtype() == DType::F32
    );
    Tensor::from_dispatch(Dispatch::resample(
        cubes.unsqueeze_dim::<5>(4).into_dispatch(),
        Resample::ToBands(scales),
    ))
}

/// The adjoint of [`to_bands`].
pub fn from_bands(bands: Tensor<5>, scales: HaarScales) -> Tensor<4> {
    assert_eq!((bands.dims()[4], bands.dtype()), (8, DType::F32));
    Tensor::<5>::from_dispatch(Dispatch::resample(
        bands.into_dispatch(),
        Resample::FromBands(scales),
    ))
    .squeeze_dim(4)
}

/// Joins two volumes along their channels.
pub fn concat(first: Tensor<5>, second: Tensor<5>) -> Tensor<5> {
    assert_eq!(first.dims()[..4], second.dims()[..4]);
    assert_eq!(first.dtype(), second.dtype());
    Tensor::from_dispatch(Dispatch::concat(
        first.into_dispatch(),
        second.into_dispatch(),
    ))
}

/// Σ |F|²/N³ over each of the [`SpectrumShells`](super::SpectrumShells) of f32 cubes `[batch, N, N, N]`.
/// Unit white noise gives the shell's mode count. The transform runs on the tensor's own device.
pub fn shell_power(x: Tensor<4>) -> Tensor<2> {
    let [batch, grid, ..] = x.dims();
    assert_eq!(x.dims(), [batch, grid, grid, grid]);
    Tensor::from_dispatch(Dispatch::shell_power(x.into_dispatch()))
}

/// The mean of x², for an f32 tensor with a multiple of 8 elements. Burn's own sum leaves most of a
/// GPU idle.
pub fn mean_square<const D: usize>(x: Tensor<D>) -> Tensor<1> {
    let count = x.shape().num_elements();
    assert!(count.is_multiple_of(8));
    Tensor::<1>::from_dispatch(Dispatch::sum_of_squares(x.reshape([count]).into_dispatch()))
        / count as f32
}

/// Clips `gradient`, takes an AdamW step and updates the moving average, in one pass over memory.
///
/// `state` is four runs of the gradient's length, a multiple of 128: the weights, their moving
/// average, and Adam's first and second moments.
pub fn adamw(state: Tensor<1>, gradient: Tensor<1>, step: AdamWStep) -> Tensor<1> {
    let [length] = gradient.dims();
    assert!(length.is_multiple_of(128) && state.dims() == [4 * length]);
    Tensor::from_dispatch(Dispatch::adamw(
        state.into_dispatch(),
        gradient.into_dispatch(),
        step,
    ))
}

#[backend_extension(Flex, Autodiff, Cube: cfg(feature = "gpu"))]
pub(super) trait NetworkOps: Backend {
    fn conv(
        x: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        spec: ConvSpec,
    ) -> FloatTensor<Self>;
    fn conv_plus(
        x: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        addend: FloatTensor<Self>,
        spec: ConvSpec,
    ) -> FloatTensor<Self>;
    fn conv_down(fine: FloatTensor<Self>, weight: FloatTensor<Self>) -> FloatTensor<Self>;
    fn conv_up(coarse: FloatTensor<Self>, weight: FloatTensor<Self>) -> FloatTensor<Self>;
    fn norm_silu(
        x: FloatTensor<Self>,
        affine: FloatTensor<Self>,
        spec: NormSpec,
    ) -> FloatTensor<Self>;
    fn resample(x: FloatTensor<Self>, how: Resample) -> FloatTensor<Self>;
    fn concat(first: FloatTensor<Self>, second: FloatTensor<Self>) -> FloatTensor<Self>;
    fn add_volumes(first: FloatTensor<Self>, second: FloatTensor<Self>) -> FloatTensor<Self>;
    fn shell_power(x: FloatTensor<Self>) -> FloatTensor<Self>;
    fn sum_of_squares(x: FloatTensor<Self>) -> FloatTensor<Self>;
}

impl<B: Kernels> NetworkOps for B {
    fn conv(
        x: FloatTensor<B>,
        weight: FloatTensor<B>,
        bias: FloatTensor<B>,
        spec: ConvSpec,
    ) -> FloatTensor<B> {
        B::conv_forward(x, weight, bias, None, spec)
    }

    fn conv_plus(
        x: FloatTensor<B>,
        weight: FloatTensor<B>,
        bias: FloatTensor<B>,
        addend: FloatTensor<B>,
        spec: ConvSpec,
    ) -> FloatTensor<B> {
        B::conv_forward(x, weight, bias, Some(addend), spec)
    }

    fn conv_down(fine: FloatTensor<B>, weight: FloatTensor<B>) -> FloatTensor<B> {
        B::strided_down(fine, weight)
    }

    fn conv_up(coarse: FloatTensor<B>, weight: FloatTensor<B>) -> FloatTensor<B> {
        B::strided_up(coarse, weight)
    }

    fn norm_silu(x: FloatTensor<B>, affine: FloatTensor<B>, spec: NormSpec) -> FloatTensor<B> {
        let [output, _] = B::norm_silu_forward(x, affine, spec);
        output
    }

    fn resample(x: FloatTensor<B>, how: Resample) -> FloatTensor<B> {
        B::resample_forward(x, how)
    }

    fn concat(first: FloatTensor<B>, second: FloatTensor<B>) -> FloatTensor<B> {
        B::join_channels(first, second)
    }

    fn add_volumes(first: FloatTensor<B>, second: FloatTensor<B>) -> FloatTensor<B> {
        B::scaled_sum(vec![first, second], 1.0)
    }

    fn shell_power(x: FloatTensor<B>) -> FloatTensor<B> {
        B::shell_energy(x)
    }

    fn sum_of_squares(x: FloatTensor<B>) -> FloatTensor<B> {
        B::square_sum(x)
    }
}

#[backend_extension(Flex, Cube: cfg(feature = "gpu"))]
trait UntrackedOps: Backend {
    fn adamw(
        state: FloatTensor<Self>,
        gradient: FloatTensor<Self>,
        step: AdamWStep,
    ) -> FloatTensor<Self>;
    fn input_gradient(
        gradient: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        padding: Padding,
    ) -> FloatTensor<Self>;
    fn weight_gradient(
        x: FloatTensor<Self>,
        gradient: FloatTensor<Self>,
        padding: Padding,
    ) -> FloatTensor<Self>;
}

impl<B: Kernels> UntrackedOps for B {
    fn adamw(state: FloatTensor<B>, gradient: FloatTensor<B>, step: AdamWStep) -> FloatTensor<B> {
        B::adamw_update(state, gradient, step)
    }

    fn input_gradient(
        gradient: FloatTensor<B>,
        weight: FloatTensor<B>,
        padding: Padding,
    ) -> FloatTensor<B> {
        B::conv_input_gradient(gradient, weight, padding)
    }

    fn weight_gradient(
        x: FloatTensor<B>,
        gradient: FloatTensor<B>,
        padding: Padding,
    ) -> FloatTensor<B> {
        B::conv_weight_gradient(x, gradient, 3, padding)
    }
}
