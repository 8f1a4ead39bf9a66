//! The U-Net's building blocks. Equation numbers are those of the Cosmo3DFlow paper.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use burn::module::{Module, Param};
use burn::tensor::activation::silu;
use burn::tensor::{Device, FloatDType, Tensor, TensorData};
use rand::RngExt;

use crate::kernels::{self, ConvInput, ConvSpec, Dropout, NormSpec, Padding};
use crate::runtime::random::{Stream, normal_values};

/// Scales the starting variance of a branch's last convolution, so that the branch starts silent.
pub(super) const NEAR_ZERO: f32 = 1e-10;

/// Makes layers with their starting weights, on the CPU.
pub(super) struct Builder {
    stream: Stream,
    padding: Padding,
    group_norm: bool,
    /// Convolutions are stored divided by this. Adam's steps have one size, so it scales their learning rate.
    pub pace: f32,
}

impl Builder {
    pub fn new(stream: Stream, padding: Padding, group_norm: bool) -> Self {
        Self {
            stream,
            padding,
            group_norm,
            pace: 1.0,
        }
    }

    fn next_stream(&mut self) -> Stream {
        self.stream = self.stream.at(0);
        self.stream.at(1)
    }

    /// Uniform weights of variance `gain`/fan_avg, and zero biases.
    pub fn conv(&mut self, size: usize, inputs: usize, outputs: usize, gain: f32) -> Conv {
        let fan_avg = (size.pow(3) * (inputs + outputs)) as f32 / 2.0;
        let limit = (3.0 * gain / fan_avg).sqrt() / self.pace;
        let mut rng = self.next_stream().rng();
        let weights =
            (0..size.pow(3) * inputs * outputs).map(|_| limit * (2.0 * rng.random::<f32>() - 1.0));
        Conv {
            weight: parameter(weights.collect(), [size, size, size, inputs, outputs]),
            bias: parameter(vec![0.0; outputs], [outputs]),
            padding: self.padding,
            pace: self.pace,
        }
    }

    pub fn norm(&self, channels: usize) -> NormSilu {
        let most = (channels / 4).min(NormSpec::MAX_GROUPS);
        let groups = (1..=most)
            .rfind(|&groups| channels.is_multiple_of(groups))
            .unwrap_or(1);
        let groups = if self.group_norm { groups } else { 0 };
        NormSilu {
            affine: parameter(
                [vec![1.0; channels], vec![0.0; channels]].concat(),
                [2, channels],
            ),
            groups,
        }
    }

    pub fn time_embedding(&mut self, width: usize) -> TimeEmbedding {
        const FREQUENCY_SIGMA: f32 = 16.0;
        let frequencies = normal_values(self.next_stream(), width)
            .iter()
            .map(|f| FREQUENCY_SIGMA * f)
            .collect();
        TimeEmbedding {
            frequencies: parameter(frequencies, [width]),
            first: self.conv(1, 2 * width, 4 * width, 1.0),
            second: self.conv(1, 4 * width, 4 * width, 1.0),
        }
    }

    pub fn block(
        &mut self,
        inputs: usize,
        outputs: usize,
        time_features: usize,
        resize: Resize,
    ) -> Block {
        Block {
            norm1: self.norm(inputs),
            conv1: self.conv(3, inputs, outputs, 1.0),
            time: self.conv(1, time_features, outputs, 1.0),
            norm2: self.norm(outputs),
            conv2: self.conv(3, outputs, outputs, NEAR_ZERO),
            skip: (inputs != outputs || resize != Resize::Keep)
                .then(|| self.conv(1, inputs, outputs, 1.0)),
            resize,
        }
    }
}

pub(super) fn parameter<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Param<Tensor<D>> {
    Param::from_data(TensorData::new(values, shape), &Device::flex())
}

/// A 3³ or 1³ convolution. On a volume of one voxel the latter is a dense layer.
#[derive(Module, Debug)]
pub(super) struct Conv {
    weight: Param<Tensor<5>>,
    bias: Param<Tensor<1>>,
    #[module(skip)]
    padding: Padding,
    #[module(skip)]
    pace: f32,
}

impl Conv {
    pub fn padding(&self) -> Padding {
        self.padding
    }

    pub fn forward(&self, x: impl Into<ConvInput>) -> Tensor<5> {
        self.apply(x.into(), None, 1.0)
    }

    /// scale · (conv(x) + addend), in one kernel.
    pub fn add_to(&self, x: impl Into<ConvInput>, addend: Tensor<5>, scale: f32) -> Tensor<5> {
        self.apply(x.into(), Some(addend), scale)
    }

    /// The share of the result that comes from the last input channels, with the bias.
    pub fn of_last_inputs(&self, x: Tensor<5>) -> Tensor<5> {
        let (weight, channels) = (self.weight.val(), x.dims()[4]);
        let weight = weight
            .clone()
            .narrow(3, weight.dims()[3] - channels, channels);
        self.apply_with(weight, self.bias.val(), x.into(), None, 1.0)
    }

    /// The whole result, given the first input channels and [`Self::of_last_inputs`].
    pub fn complete(&self, x: Tensor<5>, rest: Tensor<5>) -> Tensor<5> {
        let weight = self.weight.val().narrow(3, 0, x.dims()[4]);
        self.apply_with(
            weight,
            self.bias.val().zeros_like(),
            x.into(),
            Some(rest),
            1.0,
        )
    }

    fn apply(&self, x: ConvInput, addend: Option<Tensor<5>>, scale: f32) -> Tensor<5> {
        self.apply_with(self.weight.val(), self.bias.val(), x, addend, scale)
    }

    fn apply_with(
        &self,
        weight: Tensor<5>,
        bias: Tensor<1>,
        x: ConvInput,
        addend: Option<Tensor<5>>,
        scale: f32,
    ) -> Tensor<5> {
        let (weight, bias) = if self.pace == 1.0 {
            (weight, bias)
        } else {
            (weight * self.pace, bias * self.pace)
        };
        x.conv(
            weight,
            bias,
            addend,
            ConvSpec {
                padding: self.padding,
                scale,
            },
        )
    }
}

#[derive(Module, Debug)]
pub(super) struct NormSilu {
    affine: Param<Tensor<2>>,
    groups: usize,
}

impl NormSilu {
    pub fn has_groups(&self) -> bool {
        self.groups > 0
    }

    pub fn forward(&self, x: impl Into<ConvInput>, dropout: Dropout) -> ConvInput {
        x.into().norm_silu(
            self.affine.val(),
            NormSpec {
                groups: self.groups,
                leak: None,
                dropout,
            },
        )
    }
}

/// Gaussian Fourier features with learnable frequencies (Eq. 12), then two dense layers.
#[derive(Module, Debug)]
pub(super) struct TimeEmbedding {
    frequencies: Param<Tensor<1>>,
    first: Conv,
    second: Conv,
}

impl TimeEmbedding {
    /// SiLU(eₜ), which is all that the blocks use, as `[batch, 1, 1, 1, feature]`.
    pub fn forward(&self, t: Tensor<1>, dtype: FloatDType) -> Tensor<5> {
        let [batch] = t.dims();
        let phase = t.reshape([batch, 1]) * (self.frequencies.val() * TAU).unsqueeze();
        let features = Tensor::cat(vec![phase.clone().sin(), phase.cos()], 1).reshape([
            batch as i32,
            1,
            1,
            1,
            -1,
        ]);
        silu(
            self.second
                .forward(silu(self.first.forward(features.cast(dtype)))),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resize {
    Keep,
    Down,
    Up,
}

/// The BigGAN residual block (Eqs. 13 to 15).
#[derive(Module, Debug)]
pub(super) struct Block {
    norm1: NormSilu,
    conv1: Conv,
    time: Conv,
    norm2: NormSilu,
    conv2: Conv,
    skip: Option<Conv>,
    #[module(skip)]
    resize: Resize,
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
        let project = |x: ConvInput| match &self.skip {
            Some(skip) => skip.forward(x),
            None => x.evaluate(),
        };
        let halve = |x: ConvInput| ConvInput::from(kernels::downsample(x.evaluate()));
        // A 1³ convolution commutes with resampling, so it runs at the coarser size.
        let (h, skip) = match self.resize {
            Resize::Keep => (h, project(x)),
            Resize::Down => (halve(h), project(halve(x))),
            Resize::Up => (h.upsample(), kernels::upsample(project(x))),
        };
        let h = self.conv1.add_to(h, self.time.forward(time.clone()), 1.0);
        let mask = masks.next(&h);
        self.conv2
            .add_to(self.norm2.forward(h, mask), skip, FRAC_1_SQRT_2)
    }
}

/// Hands each block of one pass its own dropout mask.
pub struct DropoutMasks {
    probability: f64,
    stream: Stream,
    first_example: usize,
}

impl DropoutMasks {
    pub fn new(probability: f64, stream: Stream) -> Self {
        Self {
            probability,
            stream,
            first_example: 0,
        }
    }

    /// For a piece of a batch, whose examples then get the masks that they would have in the whole.
    pub fn starting_at(self, first_example: usize) -> Self {
        Self {
            first_example,
            ..self
        }
    }

    pub fn none() -> Self {
        Self::new(0.0, Stream::new(0))
    }

    pub(super) fn next(&mut self, masked: &Tensor<5>) -> Dropout {
        self.stream = self.stream.at(0);
        Dropout::new(self.probability, self.stream.key())
            .skipping(self.first_example * masked.dims()[1..].iter().product::<usize>())
    }
}
