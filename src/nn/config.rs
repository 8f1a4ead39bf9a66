//! The settings that shape the flow's network.

use serde::{Deserialize, Serialize};

use crate::kernels::Padding;

/// The `[model]` section of a config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// The number of channels that the first convolution makes.
    pub width: usize,
    /// Each level's channels over `width`, finest first.
    pub multipliers: Vec<usize>,
    /// The number of blocks in each level of the encoder. The decoder has one more.
    pub blocks: usize,
    pub padding: Padding,
    /// Without GroupNorm, a cell's output depends only on the cells near it, whatever the size of
    /// the box.
    pub group_norm: bool,
    /// Whether each level of the encoder is given the observation, pooled to its own resolution.
    pub scale_conditioning: bool,
    /// Whether each level of the decoder is given the encoder's last features at that level.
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
        // A 3³ convolution sees one of its level's cells. A level has two in each of its 2b + 1
        // blocks, and two that lead into it. It has two more on the way up to it, with a cell for
        // rounding, or else the middle block's two.
        let convolutions = 2 * (2 * self.blocks + 1) + 4;
        let levels = self.multipliers.len();

        let mut reach = 0;
        for level in 0..levels {
            let rounding = usize::from(level + 1 < levels);
            let voxels_per_cell = 1 << (level + usize::from(in_wavelets));
            reach += (convolutions + rounding) * voxels_per_cell;
        }
        reach
    }

    /// How many voxels each way the stem sees, if it is local.
    pub fn stem_reach(&self) -> usize {
        1 + self.stem_blocks
    }

    /// Lists each level's channels, finest first.
    pub(super) fn level_widths(&self) -> Vec<usize> {
        self.multipliers
            .iter()
            .map(|multiplier| multiplier * self.width)
            .collect()
    }
}
