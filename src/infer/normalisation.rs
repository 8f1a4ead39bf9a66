//! The published recipe's map between overdensities and what the network sees.

use std::f32::consts::LOG10_E;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Conditioned;
use crate::grid::{Grid, Lattice, Noise};
use crate::runtime::random::Stream;

/// This much is added to a density, over the mean, to keep an empty cell's logarithm finite.
const EMPTY_CELL: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalisation {
    /// The moments of [`log_density`] in the observations.
    pub observation: Standardiser,
    /// The moments of δ in the initial conditions.
    pub target: Standardiser,
}

/// One mean and σ for a whole training split. A field's own would erase its amplitude.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standardiser {
    pub mean: f64,
    pub sigma: f64,
}

/// Gives log₁₀(1 + δ + 10⁻⁵).
pub fn log_density(delta: &Grid) -> Grid {
    ((delta + 1.0).max(0.0) + EMPTY_CELL).ln() * LOG10_E
}

impl Standardiser {
    /// Pools the (mean, variance) of each of several fields of equal size.
    pub fn pooled(moments: &[(f64, f64)]) -> Self {
        let count = moments.len() as f64;
        let mean = moments.iter().map(|(mean, _)| mean).sum::<f64>() / count;
        let squares: f64 = moments
            .iter()
            .map(|(own_mean, variance)| variance + (own_mean - mean).powi(2))
            .sum();
        Self {
            mean,
            sigma: (squares / count).sqrt(),
        }
    }

    pub(super) fn apply(self, values: &Grid) -> Grid {
        (values - self.mean as f32) / self.sigma as f32
    }
}

/// Initial conditions that are only standardised, which leaves the flow all the work.
pub(super) struct Standardised {
    pub target: Standardiser,
    pub lattice: Lattice,
}

impl Conditioned for Standardised {
    fn lattice(&self) -> &Lattice {
        &self.lattice
    }

    fn noise(&self, noise: &dyn Noise, stream: Stream) -> Result<Vec<Grid>> {
        Ok(vec![noise.white(&self.lattice, stream)])
    }

    fn whiten(&self, truth: &[Grid]) -> Result<Vec<Grid>> {
        Ok(vec![self.target.apply(&truth[0]).stored()])
    }

    /// An overdensity averages to zero over the box, so the sample's own mean is removed.
    fn colour(&self, residuals: Vec<Grid>, _: Stream) -> Result<Vec<Grid>> {
        let residual = residuals[0].stored();
        let mean = residual.mean()? as f32;
        Ok(vec![
            ((residual - mean) * self.target.sigma as f32).stored(),
        ])
    }
}
