//! The DarkAI paper's U-Net, which is pix2pix's generator in three dimensions.
//!
//! Every layer is a 4³ convolution of stride 2, or its transpose. As in pix2pix, batch norm takes its statistics
//! from the batch at hand, in training and afterwards.

use burn::module::{Module, Param};
use burn::tensor::Tensor;

use super::layers::{DropoutMasks, parameter};
use crate::compute::on_workers;
use crate::kernels::{Dropout, batch_norm_relu, concat, conv_down, conv_up};
use crate::runtime::random::{Stream, normal_values};

/// These three are pix2pix's.
const STARTING_SIGMA: f32 = 0.02;
const ENCODER_LEAK: f32 = 0.2;
const MOST_DOUBLINGS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Pix2PixShape {
    pub inputs: usize,
    pub outputs: usize,
    /// The first layer's channels.
    pub width: usize,
    pub levels: usize,
    /// Whether the output starts at zero.
    pub starts_silent: bool,
}

impl Pix2PixShape {
    fn channels(&self, level: usize) -> usize {
        self.width << level.min(MOST_DOUBLINGS)
    }

    /// Each level's fine and coarse channels, in the encoder and in the decoder.
    fn layers(&self, level: usize) -> [[usize; 2]; 2] {
        let finer = |ends| {
            level
                .checked_sub(1)
                .map_or(ends, |finer| self.channels(finer))
        };
        let joined = if level + 1 == self.levels { 1 } else { 2 };
        [
            [finer(self.inputs), self.channels(level)],
            [finer(self.outputs), joined * self.channels(level)],
        ]
    }

    pub fn parameters(&self) -> f64 {
        (0..self.levels)
            .flat_map(|level| self.layers(level))
            .map(|[fine, coarse]| (64 * fine * coarse) as f64)
            .sum()
    }

    /// Values for each cell of the box: alive at once in a pass, and kept for the gradients. A GPU stores one layer's
    /// windows too.
    pub fn values_per_cell(&self, is_gpu: bool) -> [f64; 2] {
        let hidden: f64 = (0..self.levels)
            .map(|level| self.channels(level) as f64 / 8f64.powi(level as i32 + 1))
            .sum();
        let (inputs, outputs) = (self.inputs as f64, self.outputs as f64);
        let windows = if is_gpu {
            (8 * self.inputs.max(self.outputs)).max(self.width) as f64
        } else {
            0.0
        };
        [
            inputs + 2.0 * outputs + 3.5 * hidden,
            inputs + 6.0 * outputs + 7.0 * hidden,
        ]
        .map(|values| values + windows)
    }
}

#[derive(Module, Debug)]
pub struct Pix2Pix {
    /// Both finest first.
    encoder: Vec<Layer>,
    decoder: Vec<Layer>,
}

#[derive(Module, Debug)]
struct Layer {
    /// `[4, 4, 4, fine, coarse]`.
    weight: Param<Tensor<5>>,
    /// Batch norm's gain and offset. A layer without one keeps them, and the offset is its bias.
    affine: Param<Tensor<2>>,
}

impl Pix2Pix {
    pub fn new(shape: Pix2PixShape, stream: Stream) -> Self {
        let layer = |side: usize, level: usize| {
            let channels @ [fine, coarse] = shape.layers(level)[side];
            let sigma = if (side, level, shape.starts_silent) == (1, 0, true) {
                0.0
            } else {
                STARTING_SIGMA
            };
            let weights =
                normal_values(stream.at(side as u64).at(level as u64), 64 * fine * coarse);
            let outputs = channels[1 - side];
            Layer {
                weight: parameter(
                    weights.into_iter().map(|weight| sigma * weight).collect(),
                    [4, 4, 4, fine, coarse],
                ),
                affine: parameter(
                    [vec![1.0; outputs], vec![0.0; outputs]].concat(),
                    [2, outputs],
                ),
            }
        };
        let [encoder, decoder] =
            [0, 1].map(|side| (0..shape.levels).map(|level| layer(side, level)).collect());
        Self { encoder, decoder }
    }

    pub fn forward(&self, x: Tensor<5>, masks: &mut DropoutMasks) -> Tensor<5> {
        on_workers(&x.device(), || {
            let (deepest, mut skips, mut h) = (self.encoder.len() - 1, Vec::new(), x);
            for (level, Layer { weight, affine }) in self.encoder.iter().enumerate() {
                let (normalises, leak) = (
                    level != 0 && level != deepest,
                    if level == deepest { 0.0 } else { ENCODER_LEAK },
                );
                h = batch_norm_relu(
                    conv_down(h, weight.val()),
                    affine.val(),
                    normalises,
                    leak,
                    Dropout::NONE,
                );
                skips.extend((level < deepest).then(|| h.clone()));
            }
            for (level, Layer { weight, affine }) in self.decoder.iter().enumerate().rev() {
                let finer = conv_up(h, weight.val());
                h = match skips.pop() {
                    Some(skip) => {
                        let mask = masks.next(&finer);
                        concat(
                            batch_norm_relu(finer, affine.val(), level != deepest, 0.0, mask),
                            skip,
                        )
                    }
                    None => batch_norm_relu(finer, affine.val(), false, 1.0, Dropout::NONE),
                };
            }
            h
        })
    }
}
