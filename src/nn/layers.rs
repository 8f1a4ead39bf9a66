//! The U-Net's building blocks. Equation numbers are those of the Cosmo3DFlow paper.
//!
//! The fields' names and order are those of a checkpoint's parameters, so they must not change.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use burn::module::{Module, Param};
use burn::tensor::activation::silu;
use burn::tensor::{FloatDType, Tensor};

use super::DropoutMasks;
use crate::kernels::{self, ConvInput, ConvSpec, Dropout, NormSpec, Padding};

/// The BigGAN residual block (Eqs. 13 to 15).
#[derive(Module, Debug)]
pub(super) struct Block {
    pub norm1: NormSilu,
    pub conv1: Conv,
    pub time: Conv,
    pub norm2: NormSilu,
    pub conv2: Conv,
    /// Projects the input for the skip connection, in a block that changes its shape.
    pub skip: Option<Conv>,
    #[module(skip)]
    pub resize: Resize,
}

/// What a block does to the resolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resize {
    Keep,
    Down,
    Up,
}

impl Block {
    pub fn forward(
        &self,
        x: impl Into<ConvInput>,
        time: &Tensor<5>,
        masks: &mut DropoutMasks,
    ) -> Tensor<5> {
        let x = x.into();
        let h = self.norm1.forward(x.clone(), Dropout::NONE);
        let h = match self.resize {
            Resize::Keep => h,
            Resize::Down => downsampled(h),
            Resize::Up => h.upsample(),
        };
        // A 1³ convolution commutes with resampling, so it runs at the coarser size.
        let skip = match self.resize {
            Resize::Keep => self.project(x),
            Resize::Down => self.project(downsampled(x)),
            Resize::Up => kernels::upsample(self.project(x)),
        };

        let h = self.conv1.add_to(h, self.time.forward(time.clone()), 1.0);
        let mask = masks.next(&h);
        let h = self.norm2.forward(h, mask);
        self.conv2.add_to(h, skip, FRAC_1_SQRT_2)
    }

    fn project(&self, x: ConvInput) -> Tensor<5> {
        match &self.skip {
            Some(skip) => skip.forward(x),
            None => x.evaluate(),
        }
    }
}

fn downsampled(x: ConvInput) -> ConvInput {
    kernels::downsample(x.evaluate()).into()
}

/// A 3³ or 1³ convolution. On a volume of one voxel the latter is a dense layer.
#[derive(Module, Debug)]
pub(super) struct Conv {
    /// Has the shape `[size, size, size, input, output]`.
    pub weight: Param<Tensor<5>>,
    pub bias: Param<Tensor<1>>,
    #[module(skip)]
    pub padding: Padding,
}

impl Conv {
    const INPUT_AXIS: usize = 3;

    pub fn forward(&self, x: impl Into<ConvInput>) -> Tensor<5> {
        self.apply(self.weight.val(), self.bias.val(), x.into(), None, 1.0)
    }

    /// Computes scale · (conv(x) + addend), in one kernel.
    pub fn add_to(&self, x: impl Into<ConvInput>, addend: Tensor<5>, scale: f32) -> Tensor<5> {
        self.apply(
            self.weight.val(),
            self.bias.val(),
            x.into(),
            Some(addend),
            scale,
        )
    }

    /// Computes the share of the result that comes from the last input channels, with the bias.
    pub fn of_last_inputs(&self, x: Tensor<5>) -> Tensor<5> {
        let [.., channels] = x.dims();
        let weight = self.weight.val();
        let first = weight.dims()[Self::INPUT_AXIS] - channels;
        let weight = weight.narrow(Self::INPUT_AXIS, first, channels);
        self.apply(weight, self.bias.val(), x.into(), None, 1.0)
    }

    /// Computes the whole result from the first input channels and [`Self::of_last_inputs`].
    pub fn complete(&self, x: Tensor<5>, of_last_inputs: Tensor<5>) -> Tensor<5> {
        let [.., channels] = x.dims();
        let weight = self.weight.val().narrow(Self::INPUT_AXIS, 0, channels);
        let no_bias = self.bias.val().zeros_like();
        self.apply(weight, no_bias, x.into(), Some(of_last_inputs), 1.0)
    }

    fn apply(
        &self,
        weight: Tensor<5>,
        bias: Tensor<1>,
        x: ConvInput,
        addend: Option<Tensor<5>>,
        scale: f32,
    ) -> Tensor<5> {
        let spec = ConvSpec {
            padding: self.padding,
            scale,
        };
        x.conv(weight, bias, addend, spec)
    }
}

/// GroupNorm, then SiLU, then dropout.
#[derive(Module, Debug)]
pub(super) struct NormSilu {
    /// Holds a row of gains and a row of offsets.
    pub affine: Param<Tensor<2>>,
    /// With no groups, the gains and offsets apply to the input as it is.
    pub groups: usize,
}

impl NormSilu {
    pub fn forward(&self, x: impl Into<ConvInput>, dropout: Dropout) -> ConvInput {
        let spec = NormSpec {
            groups: self.groups,
            leak: None,
            dropout,
        };
        x.into().norm_silu(self.affine.val(), spec)
    }
}

/// Gaussian Fourier features with learnable frequencies (Eq. 12), then two dense layers.
#[derive(Module, Debug)]
pub(super) struct TimeEmbedding {
    pub frequencies: Param<Tensor<1>>,
    pub first: Conv,
    pub second: Conv,
}

impl TimeEmbedding {
    /// How many features the embedding has in a network of this `width`.
    pub fn features(width: usize) -> usize {
        4 * width
    }

    /// Computes SiLU(eₜ), which is all that the blocks use, as `[batch, 1, 1, 1, feature]`.
    pub fn forward(&self, t: Tensor<1>, dtype: FloatDType) -> Tensor<5> {
        let [batch] = t.dims();
        let phases = t.reshape([batch, 1]) * (self.frequencies.val() * TAU).unsqueeze();
        let waves = Tensor::cat(vec![phases.clone().sin(), phases.cos()], 1);
        let waves = waves.reshape([batch as i32, 1, 1, 1, -1]).cast(dtype);

        let hidden = silu(self.first.forward(waves));
        silu(self.second.forward(hidden))
    }
}
