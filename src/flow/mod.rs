//! Wavelet flow matching, and the diffusion baseline that shares its network and its training.
//!
//! Time runs from noise x₀ at t = 0 to the target x₁ at t = 1, along a [`Path`]. An [`Objective`]
//! trains the network on examples of x₁ and its context, and a [`Flow`] carries x₀ to x₁. What x₁
//! and the context mean is the caller's business.

mod batch;
mod grid_state;
mod integrate;
mod loss;
mod passes;
mod path;
mod sampler;
#[cfg(test)]
mod tests;
mod tiles;

pub use batch::{Batch, Layout, SyntheticBatch};
pub use loss::Objective;
pub use path::{Path, Space};
pub use sampler::{Flow, FlowSettings, SamplingConfig, Sources};
use serde::{Deserialize, Serialize};
pub use tiles::{Tiles, Tiling};

use crate::nn::haar::Lowest;

/// The ways to train a model, of which `method.recipe` chooses one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    /// A flow on the whitened residual of a Gaussian posterior.
    Physics,
    /// A flow on the field itself, as published.
    Flow,
    /// The diffusion baseline, on the field itself.
    Diffusion,
}

/// A config's `[method]` section.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MethodConfig {
    pub recipe: Recipe,
    /// Whether the U-Net works on Haar bands, and not on voxels.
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

    /// Gives the space that the U-Net works in. Only the paper's flow rescales a band, since the
    /// other paths need noise to stay white.
    pub fn space(self) -> Space {
        match (self.wavelets, self.recipe) {
            (false, _) => Space::Voxels,
            (true, Recipe::Flow) => Space::Haar(Lowest::Mean),
            (true, _) => Space::Haar(Lowest::Orthonormal),
        }
    }
}
