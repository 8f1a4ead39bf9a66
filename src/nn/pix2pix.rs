//! The DarkAI paper's U-Net, which is pix2pix's generator in three dimensions.
//!
//! Every layer is a 4³ convolution of stride 2, or its transpose. As in pix2pix, batch norm takes
//! its statistics from the batch at hand, in training and afterwards.

use burn::module::{Module, Param};
use burn::tensor::Tensor;

use super::DropoutMasks;
use super::builder::{identity_affine, parameter};
use super::parameters::Paced;
use crate::compute::on_workers;
use crate::kernels::{Dropout, batch_norm_relu, concat, conv_down, conv_up};
use crate::runtime::random::{Stream, normal_values};

// These three values are pix2pix's own.
const STARTING_SIGMA: f32 = 0.02;
const ENCODER_LEAK: f32 = 0.2;
const MAX_DOUBLINGS: usize = 3;

/// The leaks that make a leaky ReLU a plain one, and no activation at all.
const PLAIN_RELU: f32 = 0.0;
const LINEAR: f32 = 1.0;

const TAPS: usize = 4 * 4 * 4;

/// The network. Both of its halves list the finest layer first.
#[derive(Module, Debug)]
pub struct Pix2Pix {
    encoder: Vec<Layer>,
    decoder: Vec<Layer>,
}

impl Paced for Pix2Pix {}

impl Pix2Pix {
    /// Builds the network with its starting weights.
    pub fn new(shape: Pix2PixShape, stream: Stream) -> Self {
        let encoder_stream = stream.at(0);
        let decoder_stream = stream.at(1);

        let mut encoder = Vec::new();
        let mut decoder = Vec::new();
        for level in 0..shape.levels {
            let down = shape.encoder_layer(level);
            let stream = encoder_stream.at(level as u64);
            encoder.push(Layer {
                weight: down.starting_weights(STARTING_SIGMA, stream),
                affine: identity_affine(down.coarse),
            });

            let up = shape.decoder_layer(level);
            let stream = decoder_stream.at(level as u64);
            let sigma = if level == 0 && shape.starts_silent {
                0.0
            } else {
                STARTING_SIGMA
            };
            decoder.push(Layer {
                weight: up.starting_weights(sigma, stream),
                affine: identity_affine(up.fine),
            });
        }
        Self { encoder, decoder }
    }

    pub fn forward(&self, x: Tensor<5>, masks: &mut DropoutMasks) -> Tensor<5> {
        on_workers(&x.device(), || self.run(x, masks))
    }

    fn run(&self, mut h: Tensor<5>, masks: &mut DropoutMasks) -> Tensor<5> {
        let deepest = self.encoder.len() - 1;

        let mut skips = Vec::new();
        for (level, layer) in self.encoder.iter().enumerate() {
            let normalises = level != 0 && level != deepest;
            let leak = if level == deepest {
                PLAIN_RELU
            } else {
                ENCODER_LEAK
            };
            let coarser = conv_down(h, layer.weight.val());
            h = batch_norm_relu(coarser, layer.affine.val(), normalises, leak, Dropout::NONE);
            if level < deepest {
                skips.push(h.clone());
            }
        }

        for (level, layer) in self.decoder.iter().enumerate().skip(1).rev() {
            let normalises = level != deepest;
            let finer = conv_up(h, layer.weight.val());
            let mask = masks.next(&finer);
            let activated =
                batch_norm_relu(finer, layer.affine.val(), normalises, PLAIN_RELU, mask);
            let skip = skips.pop().expect("the encoder left one for each level");
            h = concat(activated, skip);
        }

        let last = &self.decoder[0];
        let output = conv_up(h, last.weight.val());
        batch_norm_relu(output, last.affine.val(), false, LINEAR, Dropout::NONE)
    }
}

#[derive(Module, Debug)]
struct Layer {
    /// Has the shape `[4, 4, 4, fine, coarse]`.
    weight: Param<Tensor<5>>,
    /// Batch norm's gain and offset. A layer without one keeps them, and the offset is its bias.
    affine: Param<Tensor<2>>,
}

/// The numbers that fix the network's layers.
#[derive(Clone, Copy, Debug)]
pub struct Pix2PixShape {
    pub inputs: usize,
    pub outputs: usize,
    /// The number of channels that the first layer makes.
    pub width: usize,
    pub levels: usize,
    /// Whether the output starts at zero.
    pub starts_silent: bool,
}

impl Pix2PixShape {
    /// Counts the convolutions' weights, which are nearly all of the parameters.
    pub fn parameters(&self) -> f64 {
        let of_level =
            |level| self.encoder_layer(level).weights() + self.decoder_layer(level).weights();
        (0..self.levels).map(of_level).sum::<usize>() as f64
    }

    /// Estimates two counts of values for each cell of the box: those that are alive at once in a
    /// pass, and those that are kept for the gradients.
    pub fn values_per_cell(&self, is_gpu: bool) -> [f64; 2] {
        let inputs = self.inputs as f64;
        let outputs = self.outputs as f64;
        let hidden: f64 = (0..self.levels)
            .map(|level| self.channels(level) as f64 / 8f64.powi(level as i32 + 1))
            .sum();

        let windows = if is_gpu { self.largest_windows() } else { 0.0 };

        let in_pass = inputs + 2.0 * outputs + 3.5 * hidden + windows;
        let in_training = inputs + 6.0 * outputs + 7.0 * hidden + windows;
        [in_pass, in_training]
    }

    /// A GPU stores one layer's windows as a matrix to multiply, which is its largest array. This
    /// counts their values for each cell of the box.
    pub fn largest_windows(&self) -> f64 {
        (8 * self.inputs.max(self.outputs)).max(self.width) as f64
    }

    /// How many channels the encoder makes at a level.
    fn channels(&self, level: usize) -> usize {
        self.width << level.min(MAX_DOUBLINGS)
    }

    fn encoder_layer(&self, level: usize) -> LayerShape {
        LayerShape {
            fine: if level == 0 {
                self.inputs
            } else {
                self.channels(level - 1)
            },
            coarse: self.channels(level),
        }
    }

    fn decoder_layer(&self, level: usize) -> LayerShape {
        // Every layer but the deepest also takes the encoder's features.
        let sources = if level + 1 == self.levels { 1 } else { 2 };
        LayerShape {
            fine: if level == 0 {
                self.outputs
            } else {
                self.channels(level - 1)
            },
            coarse: sources * self.channels(level),
        }
    }
}

/// How many channels a layer has on its finer side and on its coarser side.
#[derive(Clone, Copy)]
struct LayerShape {
    fine: usize,
    coarse: usize,
}

impl LayerShape {
    fn weights(self) -> usize {
        TAPS * self.fine * self.coarse
    }

    fn starting_weights(self, sigma: f32, stream: Stream) -> Param<Tensor<5>> {
        let draws = normal_values(stream, self.weights());
        let weights = draws.into_iter().map(|draw| sigma * draw).collect();
        parameter(weights, [4, 4, 4, self.fine, self.coarse])
    }
}
