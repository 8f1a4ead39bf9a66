//! Times each pass of the 3³ convolution, at the training batch's shape in each level of the U-Net.

use anyhow::Result;
use burn::tensor::{Tensor, TensorData};
use serde::Serialize;

use super::measure::median_seconds;
use crate::compute::Compute;
use crate::config::Config;
use crate::kernels::{ConvSpec, conv, conv_input_gradient, conv_weight_gradient};
use crate::runtime::random::{Stream, normal_values};

#[derive(Serialize)]
pub struct ConvTimings {
    pub batch: usize,
    pub side: usize,
    /// Both in and out.
    pub channels: usize,
    pub forward_s: f64,
    pub input_gradient_s: f64,
    pub weight_gradient_s: f64,
}

pub fn time_convolutions(config: &Config, compute: &Compute) -> Result<Vec<ConvTimings>> {
    let (batch, padding) = (config.train.piece(1), config.model.padding);
    let noise = |shape: [usize; 5]| -> Tensor<5> {
        Tensor::from_data(
            TensorData::new(normal_values(Stream::new(0), shape.iter().product()), shape),
            &compute.device,
        )
    };
    let at_level = |(level, multiplier): (usize, &usize)| {
        let side = config.example_shape().0 >> (level + usize::from(config.method.wavelets));
        let channels = multiplier * config.model.width;
        let x = noise([batch, side, side, side, channels]).cast(compute.precision.dtype());
        let (weight, bias) = (
            noise([3, 3, 3, channels, channels]),
            Tensor::zeros([channels], &compute.device),
        );
        let time =
            |pass: &dyn Fn() -> Tensor<5>| median_seconds(compute, || Ok(pass().reshape([-1])));
        Ok(ConvTimings {
            batch,
            side,
            channels,
            forward_s: time(&|| {
                conv(
                    x.clone(),
                    weight.clone(),
                    bias.clone(),
                    None,
                    ConvSpec {
                        padding,
                        scale: 1.0,
                    },
                )
            })?,
            input_gradient_s: time(&|| conv_input_gradient(x.clone(), weight.clone(), padding))?,
            weight_gradient_s: time(&|| conv_weight_gradient(x.clone(), x.clone(), padding))?,
        })
    };
    config
        .model
        .multipliers
        .iter()
        .enumerate()
        .map(at_level)
        .collect()
}
