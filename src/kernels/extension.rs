//! Registers the operations with Burn, which sends each call to its tensors' own backend.

use burn::backend::{Backend, backend_extension, tensor::FloatTensor};

use super::Kernels;
use super::spec::{AdamWStep, ConvSpec, NormSpec, Padding, Resample};

/// The operations that have gradients. `autodiff` implements them for tensors that record those.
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

    /// Each value of `error` must be zero, or else that of `x` less a constant.
    fn sum_of_square_errors(x: FloatTensor<Self>, error: FloatTensor<Self>) -> FloatTensor<Self>;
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
        let [output, _statistics] = B::norm_silu_forward(x, affine, spec);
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

    fn sum_of_square_errors(_x: FloatTensor<B>, error: FloatTensor<B>) -> FloatTensor<B> {
        B::square_sum(error)
    }
}

/// The operations that are never differentiated.
#[backend_extension(Flex, Cube: cfg(feature = "gpu"))]
pub(super) trait UntrackedOps: Backend {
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
