//! Times each pass of the 3³ convolution, at the training batch's shape in each level of the U-Net.

use anyhow::Result;
use burn::tensor::Tensor;
use serde::Serialize;

use super::measure::median_seconds;
use crate::compute::Compute;
use crate::config::Config;
use crate::kernels::transfer::to_device;
use crate::kernels::{ConvSpec, conv, conv_input_gradient, conv_weight_gradient};
use crate::runtime::random::{Stream, normal_values};

#[derive(Serialize)]
pub struct ConvTimings {
    pub batch: usize,
    pub side: usize,
    /// The input and the output both have this many.
    pub channels: usize,
    pub forward_s: f64,
    pub input_gradient_s: f64,
    pub weight_gradient_s: f64,
}

pub fn time_convolutions(config: &Config, compute: &Compute) -> Result<Vec<ConvTimings>> {
    let levels = 0..config.model.multipliers.len();
    levels
        .map(|level| time_level(config, level, compute))
        .collect()
}

fn time_level(config: &Config, level: usize, compute: &Compute) -> Result<ConvTimings> {
    let batch = config.train.piece(1);
    let (example_side, _) = config.example_shape();
    let side = example_side >> (level + usize::from(config.method.wavelets));
    let channels = config.model.multipliers[level] * config.model.width;
    let padding = config.model.padding;

    let noise = |shape: [usize; 5]| {
        let values = normal_values(Stream::new(0), shape.iter().product());
        to_device(values, shape, &compute.device)
    };
    let x = noise([batch, side, side, side, channels]).cast(compute.precision.dtype());
    let weight = noise([3, 3, 3, channels, channels]);
    let bias = Tensor::zeros([channels], &compute.device);
    let spec = ConvSpec {
        padding,
        scale: 1.0,
    };

    let time = |pass: &dyn Fn() -> Tensor<5>| median_seconds(compute, || Ok(pass()));
    Ok(ConvTimings {
        batch,
        side,
        channels,
        forward_s: time(&|| conv(x.clone(), weight.clone(), bias.clone(), None, spec))?,
        input_gradient_s: time(&|| conv_input_gradient(x.clone(), weight.clone(), padding))?,
        weight_gradient_s: time(&|| conv_weight_gradient(x.clone(), x.clone(), padding))?,
    })
}
