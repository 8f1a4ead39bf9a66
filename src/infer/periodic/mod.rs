//! Physics first: a Gaussian posterior in closed form, which leaves the flow only its residual.
//!
//! With y the observation, x the initial conditions and r a field that is close to white noise,
//!
//! ```text
//! x(k) = a (μ(k; y) + S(k; y) r(k))        ln a ~ N(m(y), s²)
//! ```
//!
//! μ is the linear density at the time of the observation, and a the growth back to the start. Each
//! stage of μ is a filtered sum of features of y, and of the stage before.

mod features;
mod filter;
mod first_guess;
mod fit;
mod growth;
mod pools;
mod refinement;
mod shape;
mod summary;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, ensure};
use features::Scene;
pub use features::Setting;
pub use filter::Table;
pub use first_guess::FirstGuess;
pub use fit::Stages;
use growth::{CosmologyRange, GrowthModel};
use pools::{Nodes, Pools};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use summary::{MODULATORS, Modulation, SummaryModel};

use crate::cosmology::Cosmology;
use crate::grid::Field;
use crate::kernels::fft::{Fft3, Modes};
use crate::runtime::memory::Economy;

/// What the network is told: μ, the pulled-back log density, its mismatch with the forward model, and
/// the log density where it lies today.
pub const CONTEXT_FIELDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PhysicsConfig {
    pub first_guess: FirstGuess,
    pub refinements: usize,
    pub force_steps: usize,
    pub cosmology: Knowledge,
}

/// Whether a model is told each universe's cosmology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Knowledge {
    Unknown,
    Given,
}

pub struct Observation {
    pub field: Field,
    pub cosmology: Option<Cosmology>,
}

/// All that is fitted. Nothing in it depends on the box's size, only on the cell's.
#[derive(Serialize, Deserialize)]
pub struct Physics {
    config: PhysicsConfig,
    setting: Setting,
    nodes: Nodes,
    summary: SummaryModel,
    growth: GrowthModel,
    /// In training, if the model is given the cosmology.
    cosmologies: Option<CosmologyRange>,
    context_scales: [f32; CONTEXT_FIELDS],
    /// Each stage's coefficients of its features.
    filters: Vec<Table>,
    /// ln S, where white noise of unit variance has S = 1.
    log_sigma: Table,
}

/// The posterior of one observation.
pub struct Gaussian {
    fft: Fft3,
    mean: Modes,
    /// S for each mode.
    sigma: Vec<f32>,
    log_growth: f64,
    growth_scatter: f64,
    /// The median of a, if the model had to work out the cosmology.
    pub inferred_growth: Option<f64>,
}

/// μ after the stages so far, and what the last one has to tell the network.
struct Estimate {
    mean: Modes,
    pulled_back: [Vec<f32>; 2],
}

impl Physics {
    /// The posterior, and the network's [`CONTEXT_FIELDS`] end to end.
    pub fn condition(
        &self,
        observation: &Observation,
        economy: Economy,
    ) -> Result<(Gaussian, Vec<f32>)> {
        let scene = Scene::new(&observation.field, self.setting, economy);
        let (spectrum, pools) = (
            self.summary.spectrum(&scene),
            self.nodes.pools(&observation.field),
        );
        let modulation = self.summary.modulation(&spectrum);
        let estimate = self
            .estimate(&scene, &pools, modulation)
            .expect("a fit has a first stage");
        let log_growth =
            self.growth
                .predict(&self.growth_inputs(&spectrum, &estimate, observation)?);

        let mut context = Vec::with_capacity(CONTEXT_FIELDS * observation.field.values().len());
        for (values, scale) in estimate.context(&scene).iter().zip(self.context_scales) {
            context.par_extend(values.par_iter().map(|value| value * scale));
        }
        let by_pool: Vec<f32> = self
            .log_sigma
            .row(0, modulation)
            .into_iter()
            .map(f32::exp)
            .collect();
        let mut sigma: Vec<f32> = pools
            .of_mode
            .par_iter()
            .map(|&pool| by_pool[usize::from(pool)])
            .collect();
        // An overdensity's mean is known to be zero.
        sigma[0] = 0.0;
        let (growth_scatter, inferred_growth) = (
            self.growth.scatter,
            self.infers_cosmology().then(|| log_growth.exp()),
        );
        Ok((
            Gaussian {
                fft: scene.fft,
                mean: estimate.mean,
                sigma,
                log_growth,
                growth_scatter,
                inferred_growth,
            },
            context,
        ))
    }

    /// Whether training spanned many cosmologies, and the model must work out which it is shown.
    fn infers_cosmology(&self) -> bool {
        self.config.cosmology == Knowledge::Unknown && self.summary.modulators() > 1
    }

    /// That a stored fit was made with `config`, and that its tables have the shapes that go with it.
    pub fn check(&self, config: PhysicsConfig) -> Result<()> {
        let refinements = std::iter::repeat_n(refinement::FEATURES, config.refinements);
        let rows = [config.first_guess.feature_count()]
            .into_iter()
            .chain(refinements)
            .chain([1]);
        let shapes = rows.map(|rows| [rows, self.nodes.centres().len(), MODULATORS]);
        ensure!(
            self.config == config && self.tables().map(|(_, table)| table.shape).eq(shapes),
            "this fit was not made with the [physics] settings in the run's config"
        );
        Ok(())
    }

    /// The arrays, by name, which a file holds beside this struct's other fields.
    pub fn tables(&self) -> impl Iterator<Item = (String, &Table)> {
        table_names(self.filters.len()).zip(self.filters.iter().chain([&self.log_sigma]))
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = (String, &mut Table)> {
        table_names(self.filters.len()).zip(self.filters.iter_mut().chain([&mut self.log_sigma]))
    }

    fn growth_inputs(
        &self,
        spectrum: &[f64],
        estimate: &Estimate,
        observation: &Observation,
    ) -> Result<Vec<f64>> {
        Ok(match self.config.cosmology {
            Knowledge::Unknown if self.infers_cosmology() => {
                let k_fundamental = observation.field.box_size().k_fundamental();
                let log_omega_m =
                    shape::log_omega_m(&estimate.mean, self.setting.target_scheme, k_fundamental);
                // Scaled to outweigh the bands, so that the ridge shrinks them first.
                [spectrum, &[8.0 * log_omega_m]].concat()
            }
            Knowledge::Unknown => spectrum.to_vec(),
            Knowledge::Given => {
                let cosmology = observation.cosmology;
                let cosmology = cosmology
                    .context("this model must be given the cosmology; pass --cosmology")?;
                self.cosmologies
                    .iter()
                    .try_for_each(|range| range.check(cosmology))?;
                cosmology.values().to_vec()
            }
        })
    }

    /// Hands `emit` the features of the stage after `previous`.
    fn features(
        &self,
        scene: &Scene,
        previous: Option<Estimate>,
        emit: &mut dyn FnMut(Modes),
    ) -> [Vec<f32>; 2] {
        match (previous.map(|previous| previous.mean), scene.economy) {
            (None, _) => self.config.first_guess.features(scene, emit),
            (Some(mean), Economy::Time) => {
                refinement::features::<4>(scene, mean, self.config.force_steps, emit)
            }
            (Some(mean), Economy::Memory) => {
                refinement::features::<1>(scene, mean, self.config.force_steps, emit)
            }
        }
    }

    fn estimate(&self, scene: &Scene, pools: &Pools, modulation: Modulation) -> Option<Estimate> {
        let stage = |previous, filter: &Table| {
            let (mut mean, mut rows) = (
                Modes::zeros(scene.grid),
                (0..).map(|row| filter.row(row, modulation)),
            );
            let mut add = |feature: Modes| {
                pools.add_filtered(&mut mean, &feature, &rows.next().unwrap_or_default())
            };
            let pulled_back = self.features(scene, previous, &mut add);
            Some(Estimate { mean, pulled_back })
        };
        // Inside the pool, hundreds of short parallel loops need not each wake it.
        rayon::scope(|_| self.filters.iter().fold(None, stage))
    }
}

fn table_names(stages: usize) -> impl Iterator<Item = String> {
    (0..stages)
        .map(|stage| format!("filter.{stage}"))
        .chain(["log_sigma".to_owned()])
}

impl Estimate {
    fn context(&self, scene: &Scene) -> [Vec<f32>; CONTEXT_FIELDS] {
        let [density, mismatch] = self.pulled_back.clone();
        [
            scene.fft.inverse(&self.mean),
            density,
            mismatch,
            scene.fft.inverse(&scene.log()),
        ]
    }
}

impl Gaussian {
    /// r, given the true x and with a at its best fit.
    pub fn whiten(&self, target: &Field) -> Vec<f32> {
        let target = self.fft.forward(target.values());
        let growth = growth::best_fit(&target, &self.mean) as f32;
        let (target, mean) = (target.values(), self.mean.values());
        let residual = |i: usize| {
            (target[i] / growth - mean[i]) * if i == 0 { 0.0 } else { self.sigma[i].recip() }
        };
        self.fft.inverse_of(residual)
    }

    /// x, given r and a draw from N(0, 1) for a. Independent modes could not express an error in a.
    pub fn colour(&self, residual: &[f32], growth_draw: f32) -> Vec<f32> {
        let growth = (self.log_growth + self.growth_scatter * f64::from(growth_draw)).exp() as f32;
        let residual = self.fft.forward(residual);
        let (residual, mean) = (residual.values(), self.mean.values());
        self.fft
            .inverse_of(|i| (mean[i] + residual[i] * self.sigma[i]) * growth)
    }
}
