//! The Gaussian model of a survey, which `fit` measures on training mocks.
//!
//! ```text
//! galaxies   y = b T_b δ + K T_K δ + radial modes + Poisson noise + what else is left
//! velocity   v = aHfD ψ[T_v δ/D] + the pull from outside the box + e_v
//! initial    x = T_x δ/D + e_x
//! ```
//!
//! Each T is a filter in |k|, K is Kaiser's term, and each e is called a remainder. The radial
//! modes are there because the mean density, and perhaps the selection, are taken from the survey
//! itself. A model that has [stages](super::stages) takes its x from those instead.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::SpreadGain;
use super::geometry::LAYERS;
use super::network::DerivedSpread;
use super::shell_table::ShellTable;
use super::stages::Stages;
use crate::grid::mean_of;

/// Stands for f μ², averaged over directions.
const TYPICAL_KAISER_BOOST: f32 = 0.25;

/// The numbers that define the model. Stored runs hold them under these names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prior {
    /// The bias b on large scales, for each layer of depth.
    pub(super) bias: Vec<f32>,
    pub(super) response: Response,
    /// The spectrum of δ.
    pub(super) density: ShellTable,
    /// The spectrum of the noise in y beyond Poisson's.
    pub(super) extra_noise: ShellTable,
    /// Its `noise` is the spectrum of e_v along k.
    pub(super) velocity: Derived,
    /// The spectrum of e_v in each direction across k.
    pub(super) vorticity: ShellTable,
    pub(super) initial: Derived,
    /// A run from 0.6.0 has a random bulk flow in place of the pull from outside, and this is its
    /// σ along an axis in km/s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) bulk_flow: Option<f32>,
    /// The relative error of the mocks' bias as that of the real galaxies.
    #[serde(default)]
    pub bias_error: f32,
    /// The corrections to a network's densities, which are measured after the training.
    #[serde(default)]
    pub spread: Option<SpreadGain>,
    /// The same for the initial conditions and the velocity of a model that has stages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) derived_spread: Option<DerivedSpread>,
    /// The stages that a network starts from. Without them it starts from the Wiener filter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stages: Option<Stages>,
    /// The σ of δ in the mask.
    pub(super) density_sigma: f32,
    /// The σ of a component of ψ in the mask, in cells.
    pub(super) displacement_sigma: f32,
}

impl Prior {
    /// Checks that the model is whole, and that it is for a grid of this side.
    pub fn check(&self, grid: usize) -> Result<()> {
        let is_complete = |table: &&mut ShellTable| table.is_complete(grid);
        ensure!(
            self.bias.len() == LAYERS
                && self.stages.iter().all(Stages::is_whole)
                && self.clone().tables_mut().iter().all(is_complete),
            "the linear model is not finite, or not for this grid"
        );

        let sigmas = [
            self.density_sigma,
            self.displacement_sigma,
            self.velocity.sigma,
        ];
        let is_positive = |value: &f32| value.is_normal() && *value > 0.0;
        ensure!(
            self.bias.iter().all(is_positive) && sigmas.iter().all(is_positive),
            "the mocks' galaxies do not trace their density, or their fields are constant"
        );
        Ok(())
    }

    /// Lists everything that is a function of |n|.
    pub(super) fn tables_mut(&mut self) -> Vec<&mut ShellTable> {
        let mut tables = vec![
            &mut self.response.bias,
            &mut self.response.kaiser,
            &mut self.density,
            &mut self.extra_noise,
            &mut self.velocity.gain,
            &mut self.velocity.noise,
            &mut self.vorticity,
            &mut self.initial.gain,
            &mut self.initial.noise,
        ];
        tables.extend(self.spread.iter_mut().flat_map(SpreadGain::tables_mut));
        let derived = self.derived_spread.iter_mut();
        tables.extend(derived.flat_map(DerivedSpread::tables_mut));
        tables.extend(self.stages.iter_mut().flat_map(Stages::tables_mut));
        tables
    }

    /// Says whether this is a run from 0.6.0, whose network was trained on galaxies that are
    /// normalised to their total, and has its density clipped at −1.
    pub fn is_from_0_6(&self) -> bool {
        self.bulk_flow.is_some()
    }

    pub fn has_stages(&self) -> bool {
        self.stages.is_some()
    }

    /// Averages the bias over depth.
    pub fn mean_bias(&self) -> f64 {
        mean_of(&self.bias, |bias| bias)
    }

    /// Gives a typical (b + f μ²)², by which the galaxies' power exceeds the matter's.
    pub(super) fn power_boost(&self) -> f32 {
        (self.mean_bias() as f32 + TYPICAL_KAISER_BOOST).powi(2)
    }
}

/// The two filters through which the galaxies see δ. They are stored as a list of two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[ShellTable; 2]", into = "[ShellTable; 2]")]
pub(super) struct Response {
    /// T_b.
    pub bias: ShellTable,
    /// T_K.
    pub kaiser: ShellTable,
}

impl From<[ShellTable; 2]> for Response {
    fn from([bias, kaiser]: [ShellTable; 2]) -> Self {
        Self { bias, kaiser }
    }
}

impl From<Response> for [ShellTable; 2] {
    fn from(response: Response) -> Self {
        [response.bias, response.kaiser]
    }
}

/// The model of a field that is mostly a filter of δ.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Derived {
    /// The filter T.
    pub gain: ShellTable,
    /// The spectrum of the remainder e.
    pub noise: ShellTable,
    /// The σ of one component of the remainder, in the mask.
    pub sigma: f32,
}
