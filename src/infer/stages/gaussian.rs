//! One observation's Gaussian posterior, which whitens a truth and colours a sample.

use anyhow::Result;

use super::scaling::Scaling;
use crate::grid::{Filter, Grid, Modes};

/// The terms of x(k) = a [(1 + b ν) μ(k) + S(k) r(k)] that all samples share.
pub struct Gaussian {
    /// μ.
    pub(super) mean: Modes,
    /// S, which is zero at k = 0.
    pub(super) sigma: Filter,
    /// Whether b may be other than zero.
    pub(super) is_anisotropic: bool,
}

impl Gaussian {
    /// Gives r, with a and b at their best fit to the truth.
    pub fn whiten(&self, truth: &Grid) -> Result<Grid> {
        let target = truth.modes();
        let scaling = Scaling::best_fit(&target, &self.mean, self.is_anisotropic)?;
        let error = target / scaling.growth() - scaling.straightened(&self.mean);
        let inverse_sigma = self.sigma.select(1.0 / &self.sigma, 0.0);
        Ok((error * inverse_sigma).grid())
    }

    /// Gives x.
    pub(super) fn colour(&self, residual: &Grid, scaling: Scaling) -> Grid {
        let linear = scaling.straightened(&self.mean) + residual.modes() * &self.sigma;
        (linear * scaling.growth()).grid()
    }

    /// Gives the expected |μ + S r|² of each mode.
    pub(super) fn expected_power(&self) -> Filter {
        self.mean.power() + error_power(&self.sigma)
    }
}

/// Gives the expected |S r|² of each mode.
pub(super) fn error_power(sigma: &Filter) -> Filter {
    sigma.squared() * sigma.lattice().cells() as f32
}
