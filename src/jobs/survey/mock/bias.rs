//! Chooses the bias of the mocks' galaxies.

use anyhow::Result;

use super::GalaxyModel;
use crate::infer::clustering::Clustering;
use crate::mocks::{BiasModel, BiasStep};
use crate::observe::survey::{CountBin, Observed};
use crate::runtime::progress::Progress;

/// The bias of mocks that are like no catalogue. It is about that of DESI's bright galaxies.
pub(super) const DEFAULT_BIAS: f64 = 1.34;
pub(super) const DEFAULT_SATELLITES: f64 = 0.25;
/// The least σ of the satellites' motions along an axis, in km/s.
pub(super) const DEFAULT_DISPERSION: f64 = 300.0;
/// A bias that was measured follows the survey's depth in this many steps.
const STEPS: usize = 32;
/// It is rounded to this, so that a set can be finished on a processor that rounds otherwise.
const PRECISION: f64 = 0.005;

pub(super) struct ChosenBias {
    pub model: BiasModel,
    /// The relative error of a bias that was measured, and zero for one that was given.
    pub error: f64,
}

impl GalaxyModel {
    /// Takes the first that there is of the user's bias, the one in the `bins` of a table, and the
    /// one that the `real` galaxies' clustering shows.
    pub(super) fn choose_bias(
        &self,
        bins: &[CountBin],
        real: Option<&Observed>,
        progress: &dyn Progress,
    ) -> Result<ChosenBias> {
        let mut chosen = ChosenBias {
            model: BiasModel {
                bias: self.bias.unwrap_or(DEFAULT_BIAS),
                steps: Vec::new(),
                satellites: self.satellites.unwrap_or(DEFAULT_SATELLITES),
                dispersion: self.dispersion.unwrap_or(DEFAULT_DISPERSION),
                virial_scales: Vec::new(),
            },
            error: 0.0,
        };
        if self.bias.is_some() {
            return Ok(chosen);
        }

        chosen.model.steps = bins.iter().filter_map(tabulated_step).collect();
        let Some(real) = real.filter(|_| chosen.model.steps.is_empty()) else {
            return Ok(chosen);
        };
        let clustering = Clustering::measure(real)?;
        if !clustering.is_measured() {
            progress.note(&format!(
                "warning: the catalogue's clustering has {clustering}, so the mocks' is \
                 {DEFAULT_BIAS}"
            ));
            return Ok(chosen);
        }

        let steps = measured_steps(&clustering, real);
        progress.note(&format!(
            "the catalogue's clustering has {clustering}; the mocks' goes from {:.2} nearby to \
             {:.2} at the far edge",
            steps[0].bias,
            steps[STEPS - 1].bias
        ));
        chosen.model.steps = steps;
        chosen.error = rounded(clustering.error);
        Ok(chosen)
    }
}

fn tabulated_step(bin: &CountBin) -> Option<BiasStep> {
    Some(BiasStep {
        up_to: bin.redshifts[1],
        bias: bin.bias?,
    })
}

fn measured_steps(clustering: &Clustering, real: &Observed) -> Vec<BiasStep> {
    let selection = &real.survey.selection;
    let distances = real.survey.distances();
    let [near, far] = selection.reach;
    let thickness = (far - near) / STEPS as f64;

    let step = |index: usize| {
        let end = near + thickness * (index + 1) as f64;
        BiasStep {
            up_to: distances.redshift(end),
            bias: rounded(clustering.bias_at(end - thickness / 2.0, selection)),
        }
    };
    (0..STEPS).map(step).collect()
}

fn rounded(value: f64) -> f64 {
    (value / PRECISION).round() * PRECISION
}
