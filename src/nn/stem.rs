//! A small network at full resolution that gives each cell's mean and σ from the context alone.
//!
//! What the Gaussian posterior misses is the same at every cell. A network on Haar bands would have
//! to learn it once for each of a block's eight corners.

use burn::module::Module;
use burn::tensor::{FloatDType, Tensor};

use super::layers::{Builder, Conv, NEAR_ZERO, NormSilu};
use crate::kernels::{Dropout, Padding};

/// Bounds |ln σ|, so that no observation can make σ overflow.
const LOG_SIGMA_LIMIT: f32 = 2.0;
/// A box of twice this side or more is taken in slabs of about this many planes, to bound its memory.
pub(super) const SLAB: usize = 64;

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

/// Cubes `[field × batch, N, N, N]`. The flow's target is (x − mean)/σ.
pub struct LocalMoments {
    pub mean: Tensor<4>,
    pub log_sigma: Tensor<4>,
}

impl Stem {
    pub fn new(
        build: &mut Builder,
        [fields, targets]: [usize; 2],
        width: usize,
        blocks: usize,
    ) -> Self {
        // The first activations have unit variance, so that SiLU is not linear from the start.
        let input = build.conv(
            3,
            fields,
            width,
            (fields + width) as f32 / (2 * fields) as f32,
        );
        let block = |_| StemBlock {
            norm: build.norm(width),
            conv: build.conv(3, width, width, 0.3),
        };
        let blocks = (0..blocks).map(block).collect();
        Self {
            input,
            blocks,
            output_norm: build.norm(width),
            output: build.conv(1, width, 2 * targets, NEAR_ZERO),
        }
    }

    pub fn forward(&self, context: Tensor<5>) -> LocalMoments {
        // GroupNorm ties each cell to the whole box, and gradients would keep every slab's activations.
        let is_whole =
            context.is_autodiff() || self.output_norm.has_groups() || context.dims()[1] < 2 * SLAB;
        let output = if is_whole {
            self.outputs(context)
        } else {
            self.outputs_by_slab(context, SLAB)
        };
        let [batch, x, y, z, channels] = output.dims();
        let cubes = output
            .permute([4, 0, 1, 2, 3])
            .reshape([channels * batch, x, y, z]);
        let [mean, raw] = [0, 1].map(|half| {
            cubes
                .clone()
                .narrow(0, half * channels / 2 * batch, channels / 2 * batch)
        });
        LocalMoments {
            mean,
            log_sigma: (raw / LOG_SIGMA_LIMIT).tanh() * LOG_SIGMA_LIMIT,
        }
    }

    fn outputs(&self, context: Tensor<5>) -> Tensor<5> {
        let mut h = self.input.forward(context);
        for StemBlock { norm, conv } in &self.blocks {
            h = conv.add_to(norm.forward(h.clone(), Dropout::NONE), h, 1.0);
        }
        self.output
            .forward(self.output_norm.forward(h, Dropout::NONE))
            .cast(FloatDType::F32)
    }

    /// Each slab brings the planes that its convolutions reach: from round the box, or as far as a face.
    fn outputs_by_slab(&self, context: Tensor<5>, thickness: usize) -> Tensor<5> {
        let (side, reach) = (context.dims()[1], 1 + self.blocks.len());
        let (slabs, planes) = (side / thickness, |start, count| {
            context.clone().narrow(1, start, count)
        });
        let (padded, margin) = match self.input.padding() {
            Padding::Periodic => (
                Tensor::cat(
                    vec![
                        planes(side - reach, reach),
                        context.clone(),
                        planes(0, reach),
                    ],
                    1,
                ),
                reach,
            ),
            Padding::Zero => (context.clone(), 0),
        };
        let slab = |index: usize| {
            let [start, end] = [index, index + 1].map(|edge| margin + edge * side / slabs);
            let (first, last) = (
                start.saturating_sub(reach),
                (end + reach).min(side + 2 * margin),
            );
            self.outputs(padded.clone().narrow(1, first, last - first))
                .narrow(1, start - first, end - start)
        };
        Tensor::cat((0..slabs).map(slab).collect(), 1)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, TensorData};

    use super::*;
    use crate::compute::to_host;
    use crate::runtime::random::{Stream, normal_values};

    #[test]
    fn slabs_give_the_whole_boxs_outputs() {
        let values = TensorData::new(
            normal_values(Stream::new(0), 14 * 5 * 6 * 3),
            [1, 14, 5, 6, 3],
        );
        let context = Tensor::from_data(values, &Device::flex());
        for padding in [Padding::Periodic, Padding::Zero] {
            let stem = Stem::new(
                &mut Builder::new(Stream::new(1), padding, false),
                [3, 1],
                6,
                2,
            );
            let [whole, by_slab] = [
                stem.outputs(context.clone()),
                stem.outputs_by_slab(context.clone(), 4),
            ]
            .map(|x| to_host(x).unwrap());
            let largest = whole
                .iter()
                .fold(0.0, |largest, value| value.abs().max(largest));
            assert!(
                whole.len() == by_slab.len()
                    && whole
                        .iter()
                        .zip(by_slab)
                        .all(|(a, b)| (a - b).abs() < 1e-4 * largest)
            );
        }
    }
}
