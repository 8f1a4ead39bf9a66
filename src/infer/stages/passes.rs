//! What a fit does with one pair in each of its passes over the training set.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::features::Feature;
use super::filter_fit::Products;
use super::kept::{Estimates, Kept};
use super::observed::ObservedBox;
use super::physics::unscaled_context;
use super::pools::{PoolMap, Pools};
use super::sigma_fit::ErrorEnergy;
use super::spill::Spill;
use super::stage::{Estimate, FilteredSum};
use super::summary::Modulation;
use super::{CONTEXT_FIELDS, Physics, growth};
use crate::cosmology::Cosmology;
use crate::grid::Modes;
use crate::kernels::fields::pooled_products;
use crate::runtime::ranks;

/// What all the passes share.
pub(super) struct FitPasses {
    /// The filters are fitted to this many of the first pairs.
    pub fitted_pairs: usize,
    pub first_looks: Vec<FirstLook>,
    pub pools: Pools,
    pub pool_map: PoolMap,
    pub kept: Estimates,
    pub spill: Option<Spill>,
}

/// A training pair on the device.
pub(super) struct Pair {
    pub index: usize,
    pub observed: ObservedBox,
    pub target: Modes,
    pub cosmology: Option<Cosmology>,
}

/// What is measured of a pair before any stage is fitted.
#[derive(Serialize, Deserialize)]
pub(super) struct FirstLook {
    pub spectrum: Vec<f64>,
    pub large_scale_growth: f64,
    pub cosmology: Option<Cosmology>,
}

/// What the stages leave unexplained in one pair.
#[derive(Serialize, Deserialize)]
pub(super) struct Leftover {
    pub error: ErrorEnergy,
    pub growth_inputs: Vec<f64>,
    pub log_growth: f64,
    pub context_variances: [f64; CONTEXT_FIELDS],
}

impl FitPasses {
    pub fn modulation(&self, physics: &Physics, pair: usize) -> Modulation {
        physics.summary.modulation(&self.first_looks[pair].spectrum)
    }

    /// Makes a pair's features for the next stage, and sums their products.
    pub fn next_products(&self, physics: &Physics, pair: Pair) -> Result<Products> {
        let index = physics.filters.len();
        let stage = physics.config.stage(index);
        let last_mean = if index == 0 {
            None
        } else {
            Some(self.estimate(physics, &pair)?.mean)
        };
        let growth = match &last_mean {
            Some(mean) => growth::best_fit(&pair.target, mean)?,
            None => self.first_looks[pair.index].large_scale_growth,
        };
        let target = (pair.target / growth as f32).stored();

        let start = Instant::now();
        let mut features: Vec<(Feature, Modes)> = Vec::new();
        let hints =
            stage.make_features(&pair.observed, last_mean.clone(), &mut |feature, modes| {
                features.push((feature, modes.stored()));
            });
        let making = start.elapsed();

        let mut rows = features.clone();
        rows.sort_by_key(|(feature, _)| stage.row_of(*feature));
        let columns: Vec<Modes> = rows.into_iter().map(|(_, modes)| modes).collect();
        let products = Products::of(&columns, &target, &self.pool_map)?;

        // A mean saves far more time for its size than the features do, so all means get room
        // first.
        let room_for_means = self.fitted_pairs.div_ceil(ranks::count());
        let in_memory = Kept::Features {
            features: features.clone(),
            hints: hints.clone(),
        };
        let is_kept = self.kept.offer(pair.index, in_memory, room_for_means)
            || self
                .spill
                .as_ref()
                .is_some_and(|spill| spill.offer(pair.index, &features, &hints, making));
        if !is_kept && let Some(mean) = last_mean {
            self.kept
                .offer(pair.index, Kept::LastMean { stage: index, mean }, 0);
        }
        Ok(products)
    }

    /// Measures what all the stages leave unexplained in a pair.
    pub fn leftover(&self, physics: &Physics, pair: Pair) -> Result<Leftover> {
        let estimate = self.estimate(physics, &pair)?;
        let growth = growth::best_fit(&pair.target, &estimate.mean)?;
        ensure!(
            growth > 0.0,
            "its initial conditions are unlike those that its observation suggests"
        );

        let error = &pair.target / growth as f32 - &estimate.mean;
        let cells = pair.observed.lattice().cells() as f64;
        let energies = pooled_products(&[error.tensor()], &self.pool_map.members)?;

        let mut context_variances = [0.0; CONTEXT_FIELDS];
        for (variance, field) in context_variances
            .iter_mut()
            .zip(unscaled_context(&estimate, &pair.observed))
        {
            *variance = field.variance()?;
        }

        let spectrum = &self.first_looks[pair.index].spectrum;
        let leftover = Leftover {
            error: ErrorEnergy {
                modulation: self.modulation(physics, pair.index),
                by_pool: energies.iter().map(|energy| energy[0] / cells).collect(),
            },
            growth_inputs: physics.growth_inputs(spectrum, &estimate.mean, pair.cosmology)?,
            log_growth: growth.ln(),
            context_variances,
        };
        self.kept.offer(pair.index, Kept::Estimate(estimate), 0);
        Ok(leftover)
    }

    /// Takes a pair through the stages that are fitted so far, from wherever it had reached.
    fn estimate(&self, physics: &Physics, pair: &Pair) -> Result<Estimate> {
        let modulation = self.modulation(physics, pair.index);
        let last = physics.filters.len() - 1;
        let mut sum = FilteredSum::new(
            physics.config.stage(last),
            &physics.filters[last],
            &self.pools,
            modulation,
        );
        if let Some(spill) = &self.spill
            && let Some(hints) =
                spill.take(pair.index, |feature, modes| sum.add(feature, &modes))?
        {
            return Ok(Estimate {
                mean: sum.finish(),
                hints,
            });
        }

        let run_stages = |first, last_mean| {
            physics.estimate(&pair.observed, &self.pools, modulation, first, last_mean)
        };
        Ok(match self.kept.take_progress(pair.index) {
            None => run_stages(0, None),
            Some(Kept::LastMean { stage, mean }) => run_stages(stage, Some(mean)),
            Some(Kept::Features { features, hints }) => {
                for (feature, modes) in features {
                    sum.add(feature, &modes);
                }
                Estimate {
                    mean: sum.finish(),
                    hints,
                }
            }
            Some(Kept::Estimate(estimate)) => estimate,
        })
    }
}
