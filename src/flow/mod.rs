//! Wavelet flow matching, and the diffusion baseline that shares its network and its training.
//!
//! Time runs from noise x₀ at t = 0 to the target x₁ at t = 1. An [`Encoding`] makes x₁ and the
//! network's context from a pair of fields, and a [`Path`] joins x₀ to x₁.

mod batch;
mod encoding;
mod loss;
mod masked;
mod path;
mod sampler;
mod tiled;
mod tiles;

pub use crate::infer::{Normalisation, Standardiser};
pub use batch::{Batch, Layout, SyntheticBatch};
pub use encoding::Encoding;
pub use encoding::log_density;
pub use loss::Objective;
pub use masked::MaskedFlow;
pub use path::{Path, Space};
pub use sampler::{Sampler, SamplingConfig};
use serde::{Deserialize, Serialize};
pub use tiled::Tiling;
pub use tiles::Tiles;

use crate::infer::periodic::CONTEXT_FIELDS;
use crate::nn::haar::Lowest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    /// A flow on the whitened residual of a Gaussian posterior.
    Physics,
    /// A flow on the field itself, as published.
    Flow,
    Diffusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MethodConfig {
    pub recipe: Recipe,
    pub wavelets: bool,
}

impl MethodConfig {
    pub fn path(self) -> Path {
        match self.recipe {
            Recipe::Physics => Path::Angle,
            Recipe::Flow => Path::Straight,
            Recipe::Diffusion => Path::Diffusion,
        }
    }

    /// Only the paper's flow rescales a band; the other paths need noise to stay white.
    pub fn space(self) -> Space {
        match (self.wavelets, self.recipe) {
            (false, _) => Space::Voxels,
            (true, Recipe::Flow) => Space::Haar(Lowest::Mean),
            (true, _) => Space::Haar(Lowest::Orthonormal),
        }
    }

    pub fn context_fields(self) -> usize {
        if self.recipe == Recipe::Physics {
            CONTEXT_FIELDS
        } else {
            1
        }
    }
}
