//! A small network at full resolution that gives each cell's mean and σ from the context alone.
//!
//! What the Gaussian posterior misses is the same at every cell. A network on Haar bands would have
//! to learn it once for each of a block's eight corners.

use burn::module::Module;
use burn::tensor::{FloatDType, Tensor};

use super::builder::{Builder, NEAR_ZERO};
use super::layers::{Conv, NormSilu};
use crate::kernels::{Dropout, Padding};

/// Bounds |ln σ|, so that no observation can make σ overflow.
const LOG_SIGMA_LIMIT: f32 = 2.0;
/// A box of twice this side or more is taken in slabs of about this many planes, to bound its
/// memory.
pub(super) const SLAB: usize = 64;
/// Scales the starting variance of each residual block.
const BLOCK_GAIN: f32 = 0.3;
/// The axis of `[batch, x, y, z, channel]` along which slabs are cut.
const X_AXIS: usize = 1;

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

/// Each cell's mean and ln σ, as cubes `[field × batch, N, N, N]`.
///
/// The flow's target is (x − mean)/σ.
pub struct LocalMoments {
    pub mean: Tensor<4>,
    pub log_sigma: Tensor<4>,
}

impl Stem {
    pub fn new(
        build: &mut Builder,
        context_fields: usize,
        targets: usize,
        width: usize,
        blocks: usize,
    ) -> Self {
        // The first activations have unit variance, so that SiLU is not linear from the start.
        let input_gain = (context_fields + width) as f32 / (2 * context_fields) as f32;
        let input = build.conv(3, context_fields, width, input_gain);
        let blocks = (0..blocks)
            .map(|_| StemBlock {
                norm: build.norm(width),
                conv: build.conv(3, width, width, BLOCK_GAIN),
            })
            .collect();
        Self {
            input,
            blocks,
            output_norm: build.norm(width),
            output: build.conv(1, width, 2 * targets, NEAR_ZERO),
        }
    }

    pub fn forward(&self, context: Tensor<5>) -> LocalMoments {
        // GroupNorm ties each cell to the whole box, and gradients would keep every slab's
        // activations.
        let must_be_whole = self.output_norm.groups > 0 || context.is_autodiff();
        let is_small = context.dims()[X_AXIS] < 2 * SLAB;
        let output = if must_be_whole || is_small {
            self.outputs(context)
        } else {
            self.outputs_by_slab(context, SLAB)
        };

        // The first half of the channels are the means.
        let [batch, x, y, z, channels] = output.dims();
        let cubes = output
            .permute([4, 0, 1, 2, 3])
            .reshape([channels * batch, x, y, z]);
        let half = channels / 2 * batch;
        let mean = cubes.clone().narrow(0, 0, half);
        let unbounded = cubes.narrow(0, half, half);
        let log_sigma = (unbounded / LOG_SIGMA_LIMIT).tanh() * LOG_SIGMA_LIMIT;
        LocalMoments { mean, log_sigma }
    }

    fn outputs(&self, context: Tensor<5>) -> Tensor<5> {
        let mut h = self.input.forward(context);
        for StemBlock { norm, conv } in &self.blocks {
            let activated = norm.forward(h.clone(), Dropout::NONE);
            h = conv.add_to(activated, h, 1.0);
        }
        let activated = self.output_norm.forward(h, Dropout::NONE);
        self.output.forward(activated).cast(FloatDType::F32)
    }

    /// Computes [`Self::outputs`] in slabs of about this `thickness`.
    ///
    /// Each slab brings the planes that its convolutions reach: from round a periodic box, or else
    /// as far as a face.
    fn outputs_by_slab(&self, context: Tensor<5>, thickness: usize) -> Tensor<5> {
        let side = context.dims()[X_AXIS];
        let reach = 1 + self.blocks.len();
        let (padded, margin) = match self.input.padding {
            Padding::Periodic => (wrapped(context, reach), reach),
            Padding::Zero => (context, 0),
        };

        let count = side / thickness;
        let mut slabs = Vec::new();
        for index in 0..count {
            let start = margin + index * side / count;
            let end = margin + (index + 1) * side / count;
            let seen_start = start.saturating_sub(reach);
            let seen_end = (end + reach).min(side + 2 * margin);

            let seen = padded
                .clone()
                .narrow(X_AXIS, seen_start, seen_end - seen_start);
            slabs.push(
                self.outputs(seen)
                    .narrow(X_AXIS, start - seen_start, end - start),
            );
        }
        Tensor::cat(slabs, X_AXIS)
    }
}

/// Extends a periodic volume by this many `planes` at each end of its x axis.
fn wrapped(volume: Tensor<5>, planes: usize) -> Tensor<5> {
    let side = volume.dims()[X_AXIS];
    let last = volume.clone().narrow(X_AXIS, side - planes, planes);
    let first = volume.clone().narrow(X_AXIS, 0, planes);
    Tensor::cat(vec![last, volume, first], X_AXIS)
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::kernels::transfer::{to_device, to_host};
    use crate::runtime::random::{Stream, normal_values};

    #[test]
    fn slabs_give_the_whole_boxs_outputs() {
        let fields = 3;
        let shape = [1, 14, 5, 6, fields];
        let values = normal_values(Stream::new(0), shape.iter().product());
        let context = to_device(values, shape, &Device::flex());

        for padding in [Padding::Periodic, Padding::Zero] {
            let mut build = Builder::new(Stream::new(1), padding, false);
            let stem = Stem::new(&mut build, fields, 1, 6, 2);
            let whole = to_host(stem.outputs(context.clone())).unwrap();
            let by_slab = to_host(stem.outputs_by_slab(context.clone(), 4)).unwrap();

            let largest = whole.iter().map(|value| value.abs()).fold(0.0, f32::max);
            assert_eq!(whole.len(), by_slab.len());
            for (expected, found) in whole.iter().zip(by_slab) {
                assert!((expected - found).abs() < 1e-4 * largest, "{padding:?}");
            }
        }
    }
}
