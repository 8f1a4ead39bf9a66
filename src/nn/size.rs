//! A network's size from its config alone, since one that is too large cannot be built to be measured.

use super::ModelConfig;
use super::stem::SLAB;

/// Estimated counts of values.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub parameters: f64,
    /// That one example keeps for its gradients.
    pub training: f64,
    /// Alive at once in one example's pass.
    pub pass: f64,
    /// Alive at once in the stem.
    pub stem: f64,
}

impl Size {
    /// For cubes of this `side`.
    pub fn new(config: &ModelConfig, side: usize, in_wavelets: bool, has_stem: bool) -> Self {
        let (cells, blocks) = ((side as f64).powi(3), config.blocks as f64);
        let widths: Vec<f64> = config
            .multipliers
            .iter()
            .map(|multiplier| (multiplier * config.width) as f64)
            .collect();
        let mut size = Self {
            parameters: 0.0,
            training: 0.0,
            pass: 0.0,
            stem: 0.0,
        };
        for (level, &width) in widths.iter().enumerate() {
            let places = cells / 8f64.powi(level as i32 + i32::from(in_wavelets));
            // An encoder block has 2 square convolutions' weights and keeps 4 volumes. A decoder block has 3 and
            // keeps 7, and there is one more of those. Then come the blocks that change level.
            size.parameters +=
                27.0 * width * width * (5.0 * blocks + if level > 0 { 7.0 } else { 5.0 });
            size.training += places
                * (width * (11.0 * blocks + 10.0) + 4.0 * widths.get(level + 1).unwrap_or(&0.0));
            size.pass += places * width * (blocks + 5.0);
        }
        if has_stem {
            let (width, blocks) = (config.stem_width as f64, config.stem_blocks as f64);
            size.parameters += 27.0 * width * width * blocks;
            size.training += cells * width * (2.0 * blocks + 1.0);
            let slabs = if config.group_norm {
                1
            } else {
                (side / SLAB).max(1)
            };
            size.stem = 2.0 * width * cells / slabs as f64;
        }
        size
    }
}
