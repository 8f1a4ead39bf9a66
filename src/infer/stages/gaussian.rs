//! One observation's Gaussian posterior, which whitens a truth and colours a sample.

use anyhow::Result;

use super::growth;
use crate::grid::{Filter, Grid, Lattice, Modes, Noise};
use crate::infer::Conditioned;
use crate::runtime::random::{Stream, normal_values};

/// The terms of x(k) = a (μ(k) + S(k) r(k)), where ln a ~ N(m, s²).
pub struct Gaussian {
    /// μ.
    pub(super) mean: Modes,
    /// S, which is zero at k = 0.
    pub(super) sigma: Filter,
    /// m.
    pub(super) log_growth: f64,
    /// s.
    pub(super) growth_scatter: f64,
    /// Whether the model had to work out the cosmology.
    pub(super) is_growth_inferred: bool,
}

impl Gaussian {
    /// Gives x, from r and a draw from N(0, 1) for a. Independent modes could not express an error
    /// in a.
    pub(super) fn colour_with(&self, residual: &Grid, growth_draw: f32) -> Grid {
        let growth = (self.log_growth + self.growth_scatter * f64::from(growth_draw)).exp();
        ((&self.mean + residual.modes() * &self.sigma) * growth as f32).grid()
    }
}

impl Conditioned for Gaussian {
    fn lattice(&self) -> &Lattice {
        self.mean.lattice()
    }

    fn noise(&self, noise: &dyn Noise, stream: Stream) -> Result<Vec<Grid>> {
        Ok(vec![noise.white(self.lattice(), stream)])
    }

    /// Gives r, with a at its best fit to the truth.
    fn whiten(&self, truth: &[Grid]) -> Result<Vec<Grid>> {
        let target = truth[0].modes();
        let growth = growth::best_fit(&target, &self.mean)? as f32;
        let inverse_sigma = self.sigma.select(1.0 / &self.sigma, 0.0);
        Ok(vec![
            ((target / growth - &self.mean) * inverse_sigma).grid(),
        ])
    }

    fn colour(&self, residuals: Vec<Grid>, stream: Stream) -> Result<Vec<Grid>> {
        let growth_draw = normal_values(stream.named("growth"), 1)[0];
        Ok(vec![self.colour_with(&residuals[0], growth_draw)])
    }

    fn inferred_growth(&self) -> Option<f64> {
        self.is_growth_inferred.then(|| self.log_growth.exp())
    }
}
