//! One observation under the Gaussian [`Prior`]: its noise, its errors and the linear baseline.

use std::sync::Arc;

use anyhow::Result;
use burn::tensor::Device;

use super::Prior;
use super::filter::{Weights, WienerFilter};
use super::geometry::Geometry;
use super::outside::Outside;
use super::radial::RadialModes;
use super::shell_table::{ShellTable, cloud_noise};
use super::upload::Galaxies;
use crate::grid::{Grid, Lattice, Modes, Noise, mean_of};
use crate::observe::survey::{NONLINEAR_POWER, Observed, Quantity};
use crate::runtime::random::Stream;

/// The steps that the linear baseline takes.
const KAISER_ITERATIONS: usize = 8;
/// The noise of an almost empty cell at the survey's edge, over the variance of the signal in y.
const EDGE_NOISE: f32 = 5.0;

/// An observed survey on the device, with the prior that explains it. Clones share their grids.
#[derive(Clone)]
pub struct LinearModel {
    pub(super) prior: Arc<Prior>,
    pub(super) geometry: Geometry,
    pub(super) galaxies: Galaxies,
    pub(super) outside: Outside,
    /// Each cell's inverse noise, which takes the noise beyond Poisson's to be white.
    pub(super) weights: Weights,
    /// The variance of that white noise.
    white_extra_noise: f32,
    /// About the σ of the Wiener filter's error in each cell.
    pub(super) error_scale: Grid,
    /// The broad radial modes of the mask, with each of its cells counted alike.
    broad_modes: RadialModes,
}

impl LinearModel {
    /// Uploads the observation. It does not yet run the Wiener filter.
    pub fn new(prior: &Prior, observed: &Observed, device: &Device) -> Result<Self> {
        let survey = &observed.survey;
        let geometry = Geometry::new(survey, device);
        let normalisation = if prior.is_from_0_6() {
            1.0
        } else {
            observed.best_normalisation() as f32
        };
        let galaxies = Galaxies::upload(observed.clone(), normalisation, &geometry.lattice);

        let to_half_nyquist = 1..=geometry.lattice.side() / 4;
        let white_extra_noise =
            mean_of(&prior.extra_noise.0[to_half_nyquist], |noise| noise) as f32;
        let beyond_poisson = edge_noise(prior, &galaxies) + white_extra_noise;
        let inverse_noise = &galaxies.expected / (1.0 + beyond_poisson * &galaxies.expected);
        let weights = Weights::new(&inverse_noise, &galaxies.mask, &survey.selection, &geometry)?;

        Ok(Self {
            prior: Arc::new(prior.clone()),
            error_scale: local_sigma(prior, &weights.values, |_, error| error)?,
            broad_modes: RadialModes::new(
                &survey.selection.smooth_modes(),
                &geometry,
                &galaxies.mask,
            )?,
            outside: Outside::new(survey.cosmology, &geometry)?,
            geometry,
            galaxies,
            weights,
            white_extra_noise,
        })
    }

    pub fn lattice(&self) -> &Lattice {
        &self.geometry.lattice
    }

    /// Gives 1 inside the survey, and 0 outside.
    pub fn mask(&self) -> &Grid {
        &self.galaxies.mask
    }

    /// Gives the linear baseline's density and velocity, or whichever of them is asked for.
    ///
    /// Its δ solves b δ + K δ = y in the mask and is zero outside, and its v is linear theory's.
    pub fn kaiser_baseline(&self, quantities: &[Quantity]) -> Result<Vec<Grid>> {
        let geometry = &self.geometry;
        let bias = geometry.by_layer(&self.prior.bias);
        let kaiser = geometry.kaiser.without_selection();
        // K's eigenvalues lie from 0 to f < 1, so steps of this size converge.
        let step = self.mask() / (&bias + 0.5);

        let mut density = (&step * &self.galaxies.contrast).stored();
        for _ in 1..KAISER_ITERATIONS {
            let signal = &bias * &density + kaiser.apply(&density.modes());
            density = (&density + &step * (&self.galaxies.contrast - signal)).stored();
        }

        let mut fields = Vec::new();
        if quantities.contains(&Quantity::Density) {
            fields.push(density.clone());
        }
        if quantities.contains(&Quantity::Velocity) {
            let ungrown = geometry.ungrown(&density);
            fields.extend([0, 1, 2].map(|axis| geometry.velocity(&ungrown, axis)));
        }
        Ok(fields)
    }

    /// Runs the Wiener filter on the observed galaxies, and returns its δ.
    pub(super) fn filtered_density(&self) -> Result<Grid> {
        Ok(self.filtered(&self.galaxies.contrast)?.grid())
    }

    /// Runs the Wiener filter on any overdensity of galaxies.
    pub(super) fn filtered(&self, contrast: &Grid) -> Result<Modes> {
        self.filter(&self.weights.values * contrast)
    }

    /// Gives about the σ in each cell of a field whose `power` in each shell follows from that of
    /// the Wiener filter's error.
    pub(super) fn local_sigma(&self, power: impl Fn(usize, f32) -> f32) -> Result<Grid> {
        local_sigma(&self.prior, &self.weights.values, power)
    }

    /// Gives the galaxies' power over their shot noise, on the scales at which gravity stops being
    /// linear.
    pub(super) fn signal_to_noise(&self) -> Grid {
        let cell_volume = self.lattice().cell_size().powi(3);
        &self.galaxies.expected * (NONLINEAR_POWER / cell_volume) as f32
    }

    /// Gives the share of their whole power there that is signal.
    pub(super) fn signal_share(&self) -> Grid {
        let ratio = self.signal_to_noise();
        &ratio / (1.0 + &ratio)
    }

    /// Takes out of a field what ten smooth functions of distance explain of it inside the mask.
    pub(super) fn without_radial_modes(&self, field: &Grid) -> Result<Grid> {
        let field = field.stored();
        let inside = (self.mask() * &field).stored();
        Ok((field - self.mask() * self.broad_modes.fitted_to(&inside)?).stored())
    }

    /// Draws the true δ less the Wiener filter's. The filter's error on a simulated δ is a draw of
    /// its error on the real one (Hoffman and Ribak 1991).
    pub(super) fn draw_error(&self, noise: &dyn Noise, stream: Stream) -> Result<Modes> {
        let spectrum = &self.prior.density;
        let simulated = spectrum.draw(self.lattice(), noise, stream.named("density"));
        let found = self.filter(self.simulate_galaxies(&simulated, noise, stream))?;
        Ok((simulated - found).stored())
    }

    /// Draws the weighted overdensity w y that this δ would give.
    fn simulate_galaxies(&self, density: &Modes, noise: &dyn Noise, stream: Stream) -> Grid {
        let lattice = self.lattice();
        let weights = &self.weights.values;
        let signal = self.prior.galaxy_signal(&self.geometry, density);
        let extra_spectrum = &self.prior.extra_noise;
        let extra = extra_spectrum.draw(lattice, noise, stream.named("extra"));
        let extra = extra.grid() + self.weights.radial.draw(stream.named("selection"));

        // Poisson's noise and the edge's make up all of the variance 1/w that is not extra.
        let poisson = cloud_noise(lattice, noise, stream.named("poisson")).grid();
        let weighted_variance = weights * (1.0 - weights * self.white_extra_noise);
        weights * (signal + extra) + poisson * weighted_variance.max(0.0).sqrt()
    }

    fn filter(&self, weighted: Grid) -> Result<Modes> {
        WienerFilter::new(&self.prior, &self.geometry, &self.weights).solve(weighted)
    }
}

/// Gives the noise of cells that the survey only partly fills, and which so see the δ of one side.
///
/// On mocks it goes as the cube of the cell's empty share. In its units, Poisson's noise is one
/// over the expected count.
fn edge_noise(prior: &Prior, galaxies: &Galaxies) -> Grid {
    let expected = &galaxies.expected;
    let is_interior = galaxies.interior();
    let empty_share = expected.select(1.0 - expected / expected.largest_nearby(3), 0.0);
    let signal_variance = prior.power_boost() * prior.density_sigma.powi(2);
    is_interior.select(0.0, EDGE_NOISE * signal_variance * empty_share.cubed())
}

/// Gives the σ that a field would have if the whole box had each cell's weight. `power` gives the
/// field's power in a shell, from that of the filter's error.
fn local_sigma(prior: &Prior, weights: &Grid, power: impl Fn(usize, f32) -> f32) -> Result<Grid> {
    // The σ is tabulated in even steps of ln w.
    const STEPS: usize = 256;
    const STEPS_PER_E_FOLD: f32 = 8.0;
    const LEAST_LOG_WEIGHT: f32 = -8.0;

    let shares = ShellTable::variance_shares(weights.lattice())?;
    let boost = prior.power_boost();
    let sigma = |step: usize| {
        let weight = (LEAST_LOG_WEIGHT + step as f32 / STEPS_PER_E_FOLD).exp();
        let mut variance = 0.0;
        for (shell, (share, signal)) in shares.0.iter().zip(&prior.density.0).enumerate() {
            variance += share * power(shell, signal / (1.0 + boost * weight * signal));
        }
        variance.sqrt()
    };
    let table: Vec<f32> = (0..STEPS).map(sigma).collect();

    let log_weight = weights.max(LEAST_LOG_WEIGHT.exp()).ln();
    let nearest_step = (log_weight - LEAST_LOG_WEIGHT) * STEPS_PER_E_FOLD + 0.5;
    Ok(nearest_step.look_up(table))
}
