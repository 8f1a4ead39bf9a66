//! A small network at full resolution that gives each cell's mean and σ from the context alone.
//!
//! What the Gaussian posterior misses is the same at every cell. A network on Haar bands would have
//! to learn it once for each of a block's eight corners.

use burn::module::Module;
use burn::tensor::{FloatDType, Tensor};

use super::layers::{Builder, Conv, NEAR_ZERO, NormSilu};
use crate::kernels::Dropout;

/// Bounds |ln σ|, so that no observation can make σ overflow.
const LOG_SIGMA_LIMIT: f32 = 2.0;

#[derive(Module, Debug)]
pub(super) struct Stem {
    input: Conv,
    blocks: Vec<StemBlock>,
    output_norm: NormSilu,
    output: Conv,
}

#[derive(Module, Debug)]
struct StemBlock {
    norm: NormSilu,
    conv: Conv,
}

/// Cubes `[batch, N, N, N]`. The flow's target is (x − mean)/σ.
pub struct LocalMoments {
    pub mean: Tensor<4>,
    pub log_sigma: Tensor<4>,
}

impl Stem {
    pub fn new(build: &mut Builder, fields: usize, width: usize, blocks: usize) -> Self {
        // The first activations have unit variance, so that SiLU is not linear from the start.
        let input = build.conv(3, fields, width, (fields + width) as f32 / (2 * fields) as f32);
        let block = |_| StemBlock { norm: build.norm(width), conv: build.conv(3, width, width, 0.3) };
        let blocks = (0..blocks).map(block).collect();
        Self { input, blocks, output_norm: build.norm(width), output: build.conv(1, width, 2, NEAR_ZERO) }
    }

    pub fn forward(&self, context: Tensor<5>) -> LocalMoments {
        let mut h = self.input.forward(context);
        for StemBlock { norm, conv } in &self.blocks {
            h = conv.add_to(norm.forward(h.clone(), Dropout::NONE), h, 1.0);
        }
        let output = self.output.forward(self.output_norm.forward(h, Dropout::NONE)).cast(FloatDType::F32);
        let [mean, raw] = [0, 1].map(|channel| output.clone().narrow(4, channel, 1).squeeze_dim(4));
        LocalMoments { mean, log_sigma: (raw / LOG_SIGMA_LIMIT).tanh() * LOG_SIGMA_LIMIT }
    }
}
