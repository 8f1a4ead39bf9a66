//! Fits the stages in turn, and then the size of what they leave.

use anyhow::{Context, Result, ensure};
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::features::Scene;
use super::filter::{Products, Regression, nearest, ridge_solve};
use super::growth::{self, CosmologyRange, GrowthModel};
use super::pools::{Nodes, Pools};
use super::summary::{Modulation, SummaryModel};
use super::{CONTEXT_FIELDS, Knowledge, Observation, Physics, PhysicsConfig, Setting, Table};
use crate::grid::{Field, mean_and_variance};
use crate::runtime::memory::Economy;
use crate::runtime::progress::Progress;
use crate::runtime::ranks;

/// The filters need about this many cells, in a few boxes, or in several dozen if the cosmology varies.
const FILTER_CELLS: usize = 1 << 23;
/// S depends on the cosmology in this many shells of |k|.
const SHELLS: usize = 12;

/// What the stages leave unexplained in one box.
#[derive(Serialize, Deserialize)]
struct Leftover {
    modulation: Modulation,
    growth_inputs: Vec<f64>,
    log_growth: f64,
    /// Σ |x/a − μ|²/N³ in each pool.
    energy: Vec<f64>,
    context_variances: [f64; CONTEXT_FIELDS],
}

/// Lets a fit go on from the stages that an earlier attempt finished.
pub struct Stages<'a> {
    pub finished: Vec<Table>,
    pub save: &'a dyn Fn(&[Table]) -> Result<()>,
}

impl Default for Stages<'_> {
    fn default() -> Self {
        Self {
            finished: Vec::new(),
            save: &|_| Ok(()),
        }
    }
}

impl Physics {
    /// How many of the training pairs the filters are fitted to.
    pub fn fitted_pairs(grid: usize, cosmology_varies: bool, pairs: usize) -> usize {
        (FILTER_CELLS / grid.pow(3))
            .max(if cosmology_varies { 48 } else { 8 })
            .min(pairs)
    }

    /// `pairs` names the training pairs, and `read` gives the observation and the target at an index.
    pub fn fit(
        config: PhysicsConfig,
        setting: Setting,
        pairs: &[String],
        read: impl Fn(usize) -> Result<(Observation, Field)>,
        stages: Stages,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (_, first) = read(0)?;
        let mut physics = Self {
            config,
            setting,
            nodes: Nodes::new(&first, setting.effects.redshift_space),
            summary: SummaryModel::new(&first),
            growth: GrowthModel::default(),
            cosmologies: None,
            context_scales: [1.0; CONTEXT_FIELDS],
            filters: stages.finished,
            log_sigma: Table::default(),
        };
        let (pools, centres) = (physics.nodes.pools(&first), physics.nodes.centres());
        let members = pools.members();

        let survey = |index: usize| {
            let (observation, target) = read(index)?;
            let scene = Scene::new(&observation.field, setting, Economy::Time);
            let growth = growth::on_large_scales(&scene.fft.forward(target.values()), &scene);
            Ok((
                physics.summary.spectrum(&scene),
                growth.with_context(|| pairs[index].clone())?,
                observation.cosmology,
            ))
        };
        let (spectra, first_growths, cosmologies): (Vec<_>, Vec<_>, Vec<_>) =
            ranks::gather(pairs.len(), survey)?.into_iter().collect();
        if config.cosmology == Knowledge::Given {
            physics.cosmologies = Some(CosmologyRange::of(&Vec::from_iter(
                cosmologies.into_iter().flatten(),
            ))?);
        }
        physics.summary.learn(&spectra);
        let modulators = physics.summary.modulators();
        let fitted = Self::fitted_pairs(first.grid(), modulators > 1, pairs.len());

        let finished = physics.filters.len();
        progress.begin(
            "fitting the Gaussian posterior",
            finished * fitted,
            (1 + config.refinements) * fitted + pairs.len(),
        );
        for _ in finished..=config.refinements {
            let mut regression = Regression::new(&members, modulators);
            let products = |index: usize| {
                let ((observation, target), modulation) =
                    (read(index)?, physics.summary.modulation(&spectra[index]));
                let scene = Scene::new(&observation.field, setting, Economy::Time);
                let (target, previous) = (
                    scene.fft.forward(target.values()),
                    physics.estimate(&scene, &pools, modulation),
                );
                let growth = previous.as_ref().map_or(first_growths[index], |last| {
                    growth::best_fit(&target, &last.mean)
                });
                let mut columns = Vec::new();
                physics.features(&scene, previous, &mut |feature| columns.push(feature));
                columns.push(target.map(|_, mode| mode / growth as f32));
                Ok(Products::of(&columns, &members))
            };
            ranks::in_turn(fitted, products, |index, products| {
                regression.add(products, physics.summary.modulation(&spectra[index]));
                progress.advance(1);
                Ok(())
            })?;
            let filter = regression.solve(&centres);
            ensure!(
                filter.values.iter().all(|value| value.is_finite()),
                "the Gaussian posterior cannot be fitted to these pairs"
            );
            physics.filters.push(filter);
            (stages.save)(&physics.filters)?;
        }

        let mut leftovers = Vec::new();
        let leftover = |index: usize| {
            physics
                .leftover(read(index)?, &spectra[index], &pools, &members)
                .with_context(|| pairs[index].clone())
        };
        ranks::in_turn(pairs.len(), leftover, |_, leftover| {
            leftovers.push(leftover);
            progress.advance(1);
            Ok(())
        })?;
        let (inputs, log_growths): (Vec<_>, Vec<_>) = leftovers
            .iter()
            .map(|leftover| (leftover.growth_inputs.clone(), leftover.log_growth))
            .unzip();
        physics.growth = GrowthModel::fit(
            &inputs,
            &log_growths,
            config.cosmology == Knowledge::Unknown,
        );
        physics.log_sigma = fit_log_sigma(&leftovers, &members, &centres);
        physics.context_scales = std::array::from_fn(|field| {
            let total: f64 = leftovers
                .iter()
                .map(|leftover| leftover.context_variances[field])
                .sum();
            (total / leftovers.len() as f64).max(1e-12).sqrt().recip() as f32
        });
        Ok(physics)
    }

    fn leftover(
        &self,
        (observation, target): (Observation, Field),
        spectrum: &[f64],
        pools: &Pools,
        members: &[Vec<usize>],
    ) -> Result<Leftover> {
        let (scene, modulation) = (
            Scene::new(&observation.field, self.setting, Economy::Time),
            self.summary.modulation(spectrum),
        );
        let estimate = self
            .estimate(&scene, pools, modulation)
            .expect("a fit has a first stage");
        let target = scene.fft.forward(target.values());
        let growth = growth::best_fit(&target, &estimate.mean);
        ensure!(
            growth > 0.0,
            "its initial conditions are unlike those that its observation suggests"
        );
        let square_error = |&mode: &usize| {
            f64::from(
                (target.values()[mode] / growth as f32 - estimate.mean.values()[mode]).norm_sqr(),
            )
        };
        let energy = |modes: &Vec<usize>| {
            modes.iter().map(square_error).sum::<f64>() / scene.grid.pow(3) as f64
        };
        Ok(Leftover {
            modulation,
            growth_inputs: self.growth_inputs(spectrum, &estimate, &observation)?,
            log_growth: growth.ln(),
            energy: members.par_iter().map(energy).collect(),
            context_variances: estimate
                .context(&scene)
                .map(|values| mean_and_variance(&values).1),
        })
    }
}

/// ln S is a level for each pool, plus slopes in the modulators that the pools of a shell share.
fn fit_log_sigma(leftovers: &[Leftover], members: &[Vec<usize>], centres: &[[f64; 3]]) -> Table {
    let shell_of = |pool: usize| {
        let radius = centres[pool].iter().map(|k| k * k).sum::<f64>().sqrt();
        ((radius / 1.5 * SHELLS as f64) as usize).min(SHELLS - 1)
    };
    let mean_energy = |pool: usize| {
        leftovers.iter().map(|one| one.energy[pool]).sum::<f64>() / leftovers.len() as f64
    };
    let mean_energies: Vec<f64> = (0..centres.len()).map(mean_energy).collect();

    let design = DMatrix::from_fn(leftovers.len(), leftovers[0].modulation.len(), |i, j| {
        leftovers[i].modulation[j]
    });
    let slopes_in = |shell: usize| {
        let pools: Vec<usize> = (0..centres.len())
            .filter(|&p| shell_of(p) == shell && mean_energies[p] > 0.0)
            .collect();
        let log_excess = |one: &Leftover| {
            let weighted = pools
                .iter()
                .map(|&pool| members[pool].len() as f64 * one.energy[pool] / mean_energies[pool]);
            (weighted.sum::<f64>() + 1e-30).ln()
        };
        let log_excesses =
            DVector::from_iterator(leftovers.len(), leftovers.iter().map(log_excess));
        let mut slopes = ridge_solve(design.tr_mul(&design), &design.tr_mul(&log_excesses));
        slopes[0] = 0.0;
        slopes
    };
    let slopes: Vec<DVector<f64>> = (0..SHELLS).map(slopes_in).collect();

    let log_variance = |pool: usize| {
        let expected = (&design * &slopes[shell_of(pool)]).map(f64::exp);
        let (mut energy, mut modes) = (0.0, 0);
        // Thirty modes give S to a tenth.
        for other in nearest(pool, centres, members, 30_usize.div_ceil(leftovers.len())) {
            energy += leftovers
                .iter()
                .zip(&expected)
                .map(|(one, expected)| one.energy[other] / expected)
                .sum::<f64>();
            modes += members[other].len() * leftovers.len();
        }
        (energy / modes as f64).max(1e-20).ln()
    };
    Table::from_fn(1, centres.len(), |_, pool, modulator| match modulator {
        0 => log_variance(pool) / 2.0,
        _ => slopes[shell_of(pool)][modulator] / 2.0,
    })
}
