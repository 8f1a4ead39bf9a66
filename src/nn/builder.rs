//! Draws the layers' starting weights.

use burn::module::Param;
use burn::tensor::{Device, Tensor};
use rand::RngExt;

use super::layers::{Block, Conv, NormSilu, Resize, TimeEmbedding};
use crate::kernels::transfer::to_device;
use crate::kernels::{NormSpec, Padding};
use crate::runtime::random::{Stream, normal_values};

/// Scales the starting variance of a branch's last convolution, so that the branch starts silent.
pub(super) const NEAR_ZERO: f32 = 1e-10;

/// Makes layers with their starting weights, on the CPU.
///
/// Each layer takes the next random stream, so the order of the calls decides a seed's weights.
pub(super) struct Builder {
    stream: Stream,
    padding: Padding,
    group_norm: bool,
    /// Convolutions are stored divided by this. Adam's steps have one size, so it scales their
    /// learning rate.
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

    /// Makes a convolution with uniform weights of variance `gain`/fan_avg, and zero biases.
    pub fn conv(&mut self, size: usize, inputs: usize, outputs: usize, gain: f32) -> Conv {
        let taps = size.pow(3);
        let fan_avg = (taps * (inputs + outputs)) as f32 / 2.0;
        let limit = (3.0 * gain / fan_avg).sqrt() / self.pace;

        let mut rng = self.next_stream().rng();
        let mut weights = vec![0.0; taps * inputs * outputs];
        weights.fill_with(|| limit * (2.0 * rng.random::<f32>() - 1.0));
        Conv {
            weight: parameter(weights, [size, size, size, inputs, outputs]),
            bias: parameter(vec![0.0; outputs], [outputs]),
            padding: self.padding,
        }
    }

    pub fn norm(&self, channels: usize) -> NormSilu {
        NormSilu {
            affine: identity_affine(channels),
            groups: if self.group_norm {
                group_count(channels)
            } else {
                0
            },
        }
    }

    pub fn time_embedding(&mut self, width: usize) -> TimeEmbedding {
        const FREQUENCY_SIGMA: f32 = 16.0;

        let draws = normal_values(self.next_stream(), width);
        let frequencies = draws.iter().map(|draw| FREQUENCY_SIGMA * draw).collect();
        let features = TimeEmbedding::features(width);
        TimeEmbedding {
            frequencies: parameter(frequencies, [width]),
            first: self.conv(1, 2 * width, features, 1.0),
            second: self.conv(1, features, features, 1.0),
        }
    }

    pub fn block(
        &mut self,
        inputs: usize,
        outputs: usize,
        time_features: usize,
        resize: Resize,
    ) -> Block {
        let changes_shape = inputs != outputs || resize != Resize::Keep;
        Block {
            norm1: self.norm(inputs),
            conv1: self.conv(3, inputs, outputs, 1.0),
            time: self.conv(1, time_features, outputs, 1.0),
            norm2: self.norm(outputs),
            conv2: self.conv(3, outputs, outputs, NEAR_ZERO),
            skip: changes_shape.then(|| self.conv(1, inputs, outputs, 1.0)),
            resize,
        }
    }

    fn next_stream(&mut self) -> Stream {
        self.stream = self.stream.at(0);
        self.stream.at(1)
    }
}

/// Splits channels into as many equal groups as the kernels allow, with at least four in each.
fn group_count(channels: usize) -> usize {
    let most = (channels / 4).min(NormSpec::MAX_GROUPS);
    (1..=most)
        .rfind(|&groups| channels.is_multiple_of(groups))
        .unwrap_or(1)
}

/// Makes a norm's two rows of parameters: gains of one and offsets of zero.
pub(super) fn identity_affine(channels: usize) -> Param<Tensor<2>> {
    let gains = vec![1.0; channels];
    let offsets = vec![0.0; channels];
    parameter([gains, offsets].concat(), [2, channels])
}

pub(super) fn parameter<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Param<Tensor<D>> {
    Param::from_tensor(to_device(values, shape, &Device::flex()))
}
