//! Settings of the operations, with the small formulas that every device must share.

use burn::tensor::Device;
use serde::{Deserialize, Serialize};

use super::fields::{self, Binary, Formula};

/// What a convolution sees beyond the faces of a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Padding {
    Zero,
    Periodic,
}

/// The settings of [`conv`](super::conv).
#[derive(Clone, Copy, Debug)]
pub struct ConvSpec {
    pub padding: Padding,
    /// Multiplies the result, bias and addend included.
    pub scale: f32,
}

impl ConvSpec {
    pub fn unscaled(padding: Padding) -> Self {
        Self {
            padding,
            scale: 1.0,
        }
    }
}

/// The settings of [`norm_silu`](super::norm_silu).
#[derive(Clone, Copy, Debug)]
pub struct NormSpec {
    /// The number of groups, which must divide the channel count. With none, x̂ = x.
    pub groups: usize,
    /// With this, a ReLU takes SiLU's place, and has this slope below zero.
    pub leak: Option<f32>,
    pub dropout: Dropout,
}

impl NormSpec {
    /// This is added to each variance.
    pub const EPSILON: f32 = 1e-6;
    /// The most groups that the kernels take before SiLU.
    pub const MAX_GROUPS: usize = 32;
    /// The most groups that the kernels take before a ReLU.
    pub const MAX_RECTIFIED_GROUPS: usize = 1024;
}

/// The step between the dropout hash's inputs for neighbouring elements.
const STRIDE: u32 = 0x9e37_79b1;

/// A dropout mask that is a hash of the element's index, so the backward pass need not store it.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    pub(super) key: u32,
    /// Elements whose hash is below this are dropped.
    pub(super) threshold: u32,
    /// The elements that are kept are multiplied by this.
    pub(super) gain: f32,
}

impl Dropout {
    pub const NONE: Self = Self {
        key: 0,
        threshold: 0,
        gain: 1.0,
    };

    pub fn new(probability: f64, key: u32) -> Self {
        let threshold = (probability * 2f64.powi(32)) as u32;
        Self {
            key,
            threshold,
            gain: (1.0 / (1.0 - probability)) as f32,
        }
    }

    /// Returns the same mask for a tensor that begins this many elements into the whole batch.
    pub fn skipping(self, elements: usize) -> Self {
        let offset = (elements as u32).wrapping_mul(STRIDE);
        Self {
            key: self.key.wrapping_add(offset),
            ..self
        }
    }

    pub(super) fn is_active(self) -> bool {
        self.threshold > 0
    }

    /// Returns 0 for a dropped element and 1/(1 − p) for a kept one.
    ///
    /// The hash is MurmurHash3's finaliser.
    #[inline(always)]
    pub(super) fn factor(self, index: u32) -> f32 {
        let mut hash = index.wrapping_mul(STRIDE).wrapping_add(self.key);
        hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
        hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
        if hash >= self.threshold {
            self.gain
        } else {
            0.0
        }
    }
}

/// A change of resolution by 2 along each axis, times a factor.
#[derive(Clone, Copy, Debug)]
pub(super) enum Resample {
    SumBlocks(f32),
    Repeat(f32),
    /// Turns one channel into the eight sums and differences of each 2³ block.
    ToBands(HaarScales),
    FromBands(HaarScales),
}

/// The factors that multiply a block's sum, and its seven differences.
#[derive(Clone, Copy, Debug)]
pub struct HaarScales {
    pub lowest: f32,
    pub others: f32,
}

impl Resample {
    /// Returns the transpose, which carries gradients back.
    pub fn adjoint(self) -> Self {
        match self {
            Self::SumBlocks(scale) => Self::Repeat(scale),
            Self::Repeat(scale) => Self::SumBlocks(scale),
            Self::ToBands(scales) => Self::FromBands(scales),
            Self::FromBands(scales) => Self::ToBands(scales),
        }
    }

    pub fn output_dims(self, [batch, x, y, z, channels]: [usize; 5]) -> [usize; 5] {
        match self {
            Self::SumBlocks(_) => [batch, x / 2, y / 2, z / 2, channels],
            Self::Repeat(_) => [batch, x * 2, y * 2, z * 2, channels],
            Self::ToBands(_) => [batch, x / 2, y / 2, z / 2, 8],
            Self::FromBands(_) => [batch, x * 2, y * 2, z * 2, 1],
        }
    }
}

/// Shells of equal width from the fundamental to the Nyquist frequency, for the spectrum loss.
#[derive(Clone, Copy, Debug)]
pub struct SpectrumShells {
    grid: usize,
}

impl SpectrumShells {
    const MAX_COUNT: usize = 15;

    pub fn new(grid: usize) -> Self {
        assert!(grid >= 4 && grid.is_multiple_of(2));
        Self { grid }
    }

    /// The number of shells. A small grid has fewer, since a shell that was thinner than the
    /// fundamental could be empty.
    pub fn count(self) -> usize {
        Self::MAX_COUNT.min(self.grid / 2 - 1)
    }

    /// Finds the shell of a mode with this |n|², if it lies in one.
    pub(super) fn shell_of(self, norm_squared: usize) -> Option<usize> {
        let nyquist = self.grid / 2;
        if !(1..=nyquist * nyquist).contains(&norm_squared) {
            return None;
        }
        let above_fundamental = (norm_squared as f32).sqrt() - 1.0;
        let position = above_fundamental * self.count() as f32 / (nyquist - 1) as f32;
        Some((position as usize).min(self.count() - 1))
    }

    /// Sums a quantity that is even in n over the whole of each shell, from the stored half.
    pub(super) fn sum(self, term: Formula) -> Vec<f32> {
        let weighted = term.binary(Binary::Multiply, fields::multiplicity(self.grid));
        let sums = fields::shell_sums(self.grid, &self.edges(), &[weighted], &Device::flex())
            .expect("the host does not fail");
        sums[0].iter().map(|&sum| sum as f32).collect()
    }

    /// Lists the least |n|² of each shell, and then the least beyond the last.
    fn edges(self) -> Vec<u32> {
        let beyond = (self.grid / 2).pow(2) + 1;
        let mut edges = Vec::new();
        for norm_squared in 1..beyond {
            if self.shell_of(norm_squared) == Some(edges.len()) {
                edges.push(norm_squared as u32);
            }
        }
        edges.push(beyond as u32);
        edges
    }

    /// Counts the modes in each shell.
    pub fn mode_counts(self) -> Vec<f32> {
        self.sum(Formula::number(1.0))
    }
}

/// One update of AdamW (Loshchilov and Hutter) and of the moving average of the weights.
#[derive(Clone, Copy, Debug)]
pub struct AdamWStep {
    /// The step's number, which counts from 1.
    pub number: u64,
    pub learning_rate: f32,
    pub weight_decay: f32,
    /// The gradient is scaled down to this norm, taken over all parameters together.
    pub max_norm: f32,
    pub ema_decay: f32,
}

impl AdamWStep {
    // These are PyTorch's defaults.
    pub(super) const BETAS: [f32; 2] = [0.9, 0.999];
    pub(super) const EPSILON: f32 = 1e-8;

    /// Returns 1/(1 − βⁿ) for each moment, which removes its bias towards its zero start.
    pub(super) fn bias_corrections(self) -> [f32; 2] {
        Self::BETAS.map(|beta| (1.0 / (1.0 - f64::from(beta).powf(self.number as f64))) as f32)
    }
}
