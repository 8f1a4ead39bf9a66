//! The map between physical overdensities and what the network sees.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::grid::Field;

/// One mean and σ for a whole training split. Per-field ones would erase the amplitude.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standardiser {
    pub mean: f64,
    pub sigma: f64,
}

impl Standardiser {
    /// From the (mean, variance) of each of several fields of equal size.
    pub fn pooled(moments: &[(f64, f64)]) -> Self {
        let count = moments.len() as f64;
        let mean = moments.iter().map(|(mean, _)| mean).sum::<f64>() / count;
        let variance = moments
            .iter()
            .map(|(own, variance)| variance + (own - mean).powi(2))
            .sum::<f64>()
            / count;
        Self {
            mean,
            sigma: variance.sqrt(),
        }
    }

    fn apply(self, value: f32) -> f32 {
        (value - self.mean as f32) / self.sigma as f32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalisation {
    /// Of [`log_density`] in the observation.
    pub observation: Standardiser,
    /// Of δ in the initial conditions.
    pub target: Standardiser,
}

impl Normalisation {
    pub fn encode_observation(&self, field: &Field) -> Vec<f32> {
        field
            .values()
            .par_iter()
            .map(|&delta| self.observation.apply(log_density(delta)))
            .collect()
    }

    pub fn encode_target(&self, field: &Field) -> Vec<f32> {
        field
            .values()
            .par_iter()
            .map(|&delta| self.target.apply(delta))
            .collect()
    }

    /// An overdensity averages to zero over the box, so the sample's own mean is removed.
    pub fn decode_target(&self, values: &[f32]) -> Vec<f32> {
        let mean = (values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64)
            as f32;
        values
            .iter()
            .map(|value| (value - mean) * self.target.sigma as f32)
            .collect()
    }
}

/// log₁₀(1 + δ + 10⁻⁵); the last term keeps empty cells finite.
pub fn log_density(delta: f32) -> f32 {
    ((1.0 + delta).max(0.0) + 1e-5).log10()
}
