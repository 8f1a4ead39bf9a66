//! The wavelet U-Net: the Cosmo3DFlow paper's Algorithm 3.

use burn::module::Module;
use burn::tensor::{FloatDType, Tensor};
use serde::{Deserialize, Serialize};

use super::layers::{
    Block, Builder, Conv, DropoutMasks, NEAR_ZERO, NormSilu, Resize, TimeEmbedding,
};
use super::stem::{LocalMoments, Stem};
use crate::compute::on_workers;
use crate::kernels::{self, ConvInput, Dropout, Padding};
use crate::runtime::random::Stream;

/// The U-Net's learning rate over the stem's. What the stem leaves it is nearly all noise.
const PACE_AFTER_STEM: f32 = 0.125;

/// Of the network's inputs. Its output has as many as the state.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    pub state: usize,
    pub context: usize,
    /// The context's fields and the target's, for the recipe that has a stem.
    pub stem: Option<[usize; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub width: usize,
    /// Each level's channels over `width`, finest first.
    pub multipliers: Vec<usize>,
    /// Blocks in each level of the encoder. The decoder has one more.
    pub blocks: usize,
    pub padding: Padding,
    /// Without it, a cell's output depends only on the cells near it, whatever the size of the box.
    pub group_norm: bool,
    pub scale_conditioning: bool,
    pub cross_scale_skips: bool,
    pub stem_width: usize,
    pub stem_blocks: usize,
}

impl ModelConfig {
    /// Whether a cell's output is the same in any box that has the same cells near it.
    pub fn is_local(&self) -> bool {
        !self.group_norm && self.padding == Padding::Periodic
    }

    /// How many voxels each way the U-Net sees, if it is local.
    pub fn reach(&self, in_wavelets: bool) -> usize {
        // A 3³ convolution sees one of its level's cells. A level has two in each of its 2b + 1 blocks, and two that
        // lead into it. It has two more on the way up to it, with a cell for rounding, or else the middle block's two.
        let cells = |level: usize| {
            2 * (2 * self.blocks + 1) + 4 + usize::from(level + 1 < self.multipliers.len())
        };
        (0..self.multipliers.len())
            .map(|level| cells(level) << (level + usize::from(in_wavelets)))
            .sum()
    }

    /// The same for the stem.
    pub fn stem_reach(&self) -> usize {
        1 + self.stem_blocks
    }
}

#[derive(Module, Debug)]
pub struct UNet {
    time: TimeEmbedding,
    input: Conv,
    encoder: Vec<EncoderLevel>,
    middle: Block,
    /// Coarsest first.
    decoder: Vec<DecoderLevel>,
    /// None after a stem, where the noisy loss would push this SiLU to zero for good.
    output_norm: Option<NormSilu>,
    output: Conv,
    stem: Option<Stem>,
    /// From the state straight to the output: most of what a stem leaves is a change of spectrum.
    shortcut: Option<Conv>,
}

#[derive(Module, Debug)]
struct EncoderLevel {
    condition: Option<Conv>,
    blocks: Vec<Block>,
    down: Option<Block>,
}

#[derive(Module, Debug)]
struct DecoderLevel {
    blocks: Vec<Block>,
    cross_scale: Option<Conv>,
    up: Option<Block>,
}

/// What the network derives from the observation alone, and so computes once for all steps.
pub struct Condition {
    /// The observation's share of the first convolution.
    input: Tensor<5>,
    by_level: Vec<Option<Tensor<5>>>,
    dtype: FloatDType,
}

impl Condition {
    /// One observation's, for a batch of its samples.
    pub fn repeated(&self, count: usize) -> Self {
        // The product is dense, where a view would be copied in every pass.
        let repeat = |x: &Tensor<5>| {
            if count == 1 {
                x.clone()
            } else {
                x.clone().repeat_dim(0, count) * 1.0
            }
        };
        let by_level = self
            .by_level
            .iter()
            .map(|features| features.as_ref().map(repeat))
            .collect();
        Self {
            input: repeat(&self.input),
            by_level,
            dtype: self.dtype,
        }
    }
}

impl UNet {
    pub fn new(config: &ModelConfig, inputs: Channels, stream: Stream) -> Self {
        let mut build = Builder::new(stream, config.padding, config.group_norm);
        build.pace = if inputs.stem.is_some() {
            PACE_AFTER_STEM
        } else {
            1.0
        };
        let (width, time_features) = (config.width, 4 * config.width);
        let widths: Vec<usize> = config
            .multipliers
            .iter()
            .map(|multiplier| multiplier * width)
            .collect();
        let (time, input) = (
            build.time_embedding(width),
            build.conv(3, inputs.state + inputs.context, width, 1.0),
        );

        let (mut channels, mut skips, mut encoder) = (width, vec![width], Vec::new());
        for (level, &width) in widths.iter().enumerate() {
            let mut block = |resize| {
                skips.push(width);
                build.block(
                    std::mem::replace(&mut channels, width),
                    width,
                    time_features,
                    resize,
                )
            };
            encoder.push(EncoderLevel {
                blocks: (0..config.blocks).map(|_| block(Resize::Keep)).collect(),
                down: (level + 1 < widths.len()).then(|| block(Resize::Down)),
                condition: config
                    .scale_conditioning
                    .then(|| build.conv(1, inputs.context, width, 1.0)),
            });
        }
        let middle = build.block(channels, channels, time_features, Resize::Keep);

        let mut decoder = Vec::new();
        for (level, &width) in widths.iter().enumerate().rev() {
            let level_skips = skips.drain(skips.len() - config.blocks - 1..).rev();
            let block = |skip: usize| {
                build.block(
                    std::mem::replace(&mut channels, width) + skip,
                    width,
                    time_features,
                    Resize::Keep,
                )
            };
            decoder.push(DecoderLevel {
                blocks: level_skips.map(block).collect(),
                cross_scale: config
                    .cross_scale_skips
                    .then(|| build.conv(1, width, width, 1.0)),
                up: (level > 0).then(|| build.block(width, width, time_features, Resize::Up)),
            });
        }
        let output_norm = inputs.stem.is_none().then(|| build.norm(channels));
        let output = build.conv(3, channels, inputs.state, NEAR_ZERO);
        build.pace = 1.0;
        let shortcut = inputs
            .stem
            .map(|_| build.conv(3, inputs.state, inputs.state, NEAR_ZERO));
        let stem = inputs
            .stem
            .map(|fields| Stem::new(&mut build, fields, config.stem_width, config.stem_blocks));
        Self {
            time,
            input,
            encoder,
            middle,
            decoder,
            output_norm,
            output,
            stem,
            shortcut,
        }
    }

    /// What the parameter of this name is multiplied by before it is used.
    pub fn pace(name: &str, has_stem: bool) -> f32 {
        let is_convolution = name.ends_with(".weight") || name.ends_with(".bias");
        let is_paced = has_stem
            && is_convolution
            && !name.starts_with("stem.")
            && !name.starts_with("shortcut.");
        if is_paced { PACE_AFTER_STEM } else { 1.0 }
    }

    /// The stem's answer, if there is one. `context` makes the fields `[batch, N, N, N, field]`.
    pub fn local_moments(
        &self,
        context: impl FnOnce() -> Tensor<5>,
        dtype: FloatDType,
    ) -> Option<LocalMoments> {
        self.stem
            .as_ref()
            .map(|stem| stem.forward(context().cast(dtype)))
    }

    /// Scale conditioning (Eq. 16) from the observation's bands. Activations will have type `dtype`.
    pub fn condition(&self, bands: Tensor<5>, dtype: FloatDType) -> Condition {
        let bands = bands.cast(dtype);
        // Pooling commutes with a 1³ convolution, so it goes first, on fewer channels.
        let (mut pooled, mut by_level) = (bands.clone(), Vec::new());
        for level in &self.encoder {
            by_level.push(
                level
                    .condition
                    .as_ref()
                    .map(|conv| conv.forward(pooled.clone())),
            );
            if level.down.is_some() {
                pooled = kernels::downsample(pooled);
            }
        }
        Condition {
            input: self.input.of_last_inputs(bands),
            by_level,
            dtype,
        }
    }

    /// The velocity of the bands `state` at times `t`, one for each sample.
    pub fn forward(
        &self,
        state: Tensor<5>,
        t: Tensor<1>,
        condition: &Condition,
        masks: &mut DropoutMasks,
    ) -> Tensor<5> {
        on_workers(&t.device(), || self.velocity(state, t, condition, masks))
    }

    fn velocity(
        &self,
        state: Tensor<5>,
        t: Tensor<1>,
        condition: &Condition,
        masks: &mut DropoutMasks,
    ) -> Tensor<5> {
        let time = self.time.forward(t, condition.dtype);
        let state = state.cast(condition.dtype);
        let mut h = self.input.complete(state.clone(), condition.input.clone());
        let (mut skips, mut level_features) = (vec![h.clone()], Vec::new());
        for (level, scale_features) in self.encoder.iter().zip(&condition.by_level) {
            for block in &level.blocks {
                h = block.forward(h, &time, masks);
                if let Some(scale_features) = scale_features {
                    h = kernels::add(h, scale_features.clone());
                }
                skips.push(h.clone());
            }
            // Kept before downsampling; after it, as printed, only the coarsest level would match.
            level_features.push(h.clone());
            if let Some(down) = &level.down {
                h = down.forward(h, &time, masks);
                skips.push(h.clone());
            }
        }

        h = self.middle.forward(h, &time, masks);

        let mut skips = skips.into_iter().rev();
        for (level, features) in self.decoder.iter().zip(level_features.into_iter().rev()) {
            for (block, skip) in level.blocks.iter().zip(&mut skips) {
                h = block.forward(ConvInput::concat(h, skip), &time, masks);
            }
            if let Some(cross_scale) = &level.cross_scale {
                h = cross_scale.add_to(features, h, 1.0);
            }
            if let Some(up) = &level.up {
                h = up.forward(h, &time, masks);
            }
        }
        let output = match &self.output_norm {
            Some(norm) => self.output.forward(norm.forward(h, Dropout::NONE)),
            None => self.output.forward(h),
        };
        match &self.shortcut {
            Some(shortcut) => shortcut.add_to(state, output, 1.0),
            None => output,
        }
        .cast(FloatDType::F32)
    }
}
