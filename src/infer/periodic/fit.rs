//! Fits the stages in turn, and then the size of what they leave.

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use serde::{Deserialize, Serialize};

use super::filter_fit::{FilterFit, Products};
use super::growth::{self, CosmologyRange, GrowthModel};
use super::kept::{Estimates, Kept};
use super::observed::ObservedBox;
use super::physics::unscaled_context;
use super::pools::{Nodes, PoolMap, Pools};
use super::sigma_fit::{ErrorEnergy, fit_log_sigma};
use super::stage::{Estimate, FilteredSum};
use super::summary::{Modulation, SummaryModel};
use super::{CONTEXT_FIELDS, Knowledge, Observation, Physics, PhysicsConfig, Table};
use crate::compute::on_workers;
use crate::cosmology::Cosmology;
use crate::grid::{Field, Lattice, Modes};
use crate::kernels::fields::pooled_products;
use crate::observe::periodic::Setting;
use crate::runtime::memory::Economy;
use crate::runtime::progress::Progress;
use crate::runtime::ranks;

/// The filters need about this many cells, in a few boxes, or in several dozen if the cosmology varies.
const FILTER_CELLS: usize = 1 << 23;
const BOXES_OF_ONE_COSMOLOGY: usize = 8;
const BOXES_OF_MANY_COSMOLOGIES: usize = 48;

/// A fit that is about to be made.
pub struct Fitting<'a> {
    pub config: PhysicsConfig,
    pub setting: Setting,
    /// The training pairs' names, for messages.
    pub names: &'a [String],
    /// Gives the observation and the target at an index.
    pub read: &'a dyn Fn(usize) -> Result<(Observation, Field)>,
    pub device: &'a Device,
    /// This much of the device's memory may hold pairs' results from one pass to the next.
    pub keep_bytes: f64,
    pub progress: &'a dyn Progress,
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

/// What is measured of a pair before any stage is fitted.
#[derive(Serialize, Deserialize)]
struct FirstLook {
    spectrum: Vec<f64>,
    large_scale_growth: f64,
    cosmology: Option<Cosmology>,
}

/// What the stages leave unexplained in one pair.
#[derive(Serialize, Deserialize)]
struct Leftover {
    error: ErrorEnergy,
    growth_inputs: Vec<f64>,
    log_growth: f64,
    context_variances: [f64; CONTEXT_FIELDS],
}

impl Physics {
    /// Gives how many of the training pairs the filters are fitted to.
    pub fn fitted_pairs(grid: usize, cosmology_varies: bool, pairs: usize) -> usize {
        let boxes = if cosmology_varies {
            BOXES_OF_MANY_COSMOLOGIES
        } else {
            BOXES_OF_ONE_COSMOLOGY
        };
        (FILTER_CELLS / grid.pow(3)).max(boxes).min(pairs)
    }

    pub fn fit(
        config: PhysicsConfig,
        setting: Setting,
        names: &[String],
        read: impl Fn(usize) -> Result<(Observation, Field)>,
        stages: Stages,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let fitting = Fitting {
            config,
            setting,
            names,
            read: &read,
            device: &Device::flex(),
            keep_bytes: 1e9,
            progress,
        };
        Ok(fitting.run(stages)?.0)
    }
}

impl Fitting<'_> {
    /// Returns the fit, and those of this rank's pairs' estimates that there was room to keep.
    pub fn run(&self, stages: Stages) -> Result<(Physics, Estimates)> {
        let (_, first_target) = (self.read)(0)?;
        let lattice = Lattice::of(&first_target, self.device);
        drop(first_target);
        let mut physics = self.unfitted(&lattice, stages.finished);

        let first_looks = ranks::gather(self.names.len(), |pair| self.first_look(&physics, pair))?;
        let spectra: Vec<&[f64]> = first_looks
            .iter()
            .map(|look| look.spectrum.as_slice())
            .collect();
        physics.summary.learn(&spectra);
        if self.config.cosmology == Knowledge::Given {
            let cosmologies: Vec<Cosmology> = first_looks
                .iter()
                .filter_map(|look| look.cosmology)
                .collect();
            physics.cosmologies = Some(CosmologyRange::of(&cosmologies)?);
        }

        let pools = physics.nodes.pools(&lattice).stored();
        let passes = Passes {
            fitted_pairs: Physics::fitted_pairs(
                lattice.side(),
                physics.summary.cosmology_varies(),
                self.names.len(),
            ),
            first_looks,
            pool_map: PoolMap {
                members: pools.members()?,
                centres: physics.nodes.centres(),
            },
            pools,
            kept: Estimates::new(self.keep_bytes, &lattice),
        };
        self.progress.begin(
            "fitting the Gaussian posterior",
            physics.filters.len() * passes.fitted_pairs,
            self.config.stage_count() * passes.fitted_pairs + self.names.len(),
        );

        while physics.filters.len() < self.config.stage_count() {
            let filter = self.fit_next_filter(&physics, &passes)?;
            physics.filters.push(filter);
            (stages.save)(&physics.filters)?;
        }
        self.fit_errors(&mut physics, &passes)?;
        Ok((physics, passes.kept))
    }

    fn unfitted(&self, lattice: &Lattice, filters: Vec<Table>) -> Physics {
        Physics {
            config: self.config,
            setting: self.setting,
            nodes: Nodes::new(lattice, self.setting.effects.redshift_space),
            summary: SummaryModel::new(lattice),
            growth: GrowthModel::default(),
            cosmologies: None,
            context_scales: [1.0; CONTEXT_FIELDS],
            filters,
            log_sigma: Table::default(),
            shape_reader: Default::default(),
        }
    }

    /// Reads a pair, brings it to the device, and hands it to `work`.
    fn with_pair<R: Send>(
        &self,
        index: usize,
        work: impl FnOnce(Pair) -> Result<R> + Send,
    ) -> Result<R> {
        let (observation, target) = (self.read)(index)?;
        let setting = self.setting;
        let device = self.device;
        let result = on_workers(device, move || {
            let observed = ObservedBox::new(&observation.field, setting, device, Economy::Time);
            let target_modes = observed.lattice().grid(&target).modes();
            drop(target);
            work(Pair {
                index,
                observed,
                target: target_modes,
                cosmology: observation.cosmology,
            })
        });
        result.with_context(|| self.names[index].clone())
    }

    fn first_look(&self, physics: &Physics, index: usize) -> Result<FirstLook> {
        self.with_pair(index, |pair| {
            Ok(FirstLook {
                spectrum: physics.summary.spectrum(&pair.observed)?,
                large_scale_growth: growth::on_large_scales(&pair.target, &pair.observed)?,
                cosmology: pair.cosmology,
            })
        })
    }

    fn fit_next_filter(&self, physics: &Physics, passes: &Passes) -> Result<Table> {
        let mut fit = FilterFit::new(&passes.pool_map, physics.summary.modulators());
        let products = |index| self.with_pair(index, |pair| passes.next_products(physics, pair));
        ranks::in_turn(passes.fitted_pairs, products, |index, products| {
            fit.add(products, passes.modulation(physics, index));
            self.progress.advance(1);
            Ok(())
        })?;

        let filter = fit.solve();
        ensure!(
            filter.values.iter().all(|value| value.is_finite()),
            "the Gaussian posterior cannot be fitted to these pairs"
        );
        Ok(filter)
    }

    /// Fits the growth, S and the context's scales, on all the training pairs.
    fn fit_errors(&self, physics: &mut Physics, passes: &Passes) -> Result<()> {
        let mut leftovers = Vec::new();
        let leftover = |index| self.with_pair(index, |pair| passes.leftover(physics, pair));
        ranks::in_turn(self.names.len(), leftover, |_, leftover| {
            leftovers.push(leftover);
            self.progress.advance(1);
            Ok(())
        })?;

        let inputs: Vec<&[f64]> = leftovers
            .iter()
            .map(|one| one.growth_inputs.as_slice())
            .collect();
        let log_growths: Vec<f64> = leftovers.iter().map(|one| one.log_growth).collect();
        let inputs_share_a_unit = self.config.cosmology == Knowledge::Unknown;
        physics.growth = GrowthModel::fit(&inputs, &log_growths, inputs_share_a_unit);

        let errors: Vec<&ErrorEnergy> = leftovers.iter().map(|one| &one.error).collect();
        physics.log_sigma = fit_log_sigma(&errors, &passes.pool_map);

        for (field, scale) in physics.context_scales.iter_mut().enumerate() {
            let total: f64 = leftovers
                .iter()
                .map(|one| one.context_variances[field])
                .sum();
            *scale = (total / leftovers.len() as f64).max(1e-12).sqrt().recip() as f32;
        }
        Ok(())
    }
}

/// A training pair on the device.
struct Pair {
    index: usize,
    observed: ObservedBox,
    target: Modes,
    cosmology: Option<Cosmology>,
}

/// What all the passes over the pairs share.
struct Passes {
    /// The filters are fitted to this many of the first pairs.
    fitted_pairs: usize,
    first_looks: Vec<FirstLook>,
    pools: Pools,
    pool_map: PoolMap,
    kept: Estimates,
}

impl Passes {
    fn modulation(&self, physics: &Physics, pair: usize) -> Modulation {
        physics.summary.modulation(&self.first_looks[pair].spectrum)
    }

    /// Takes a pair through the stages that are fitted so far, from wherever it had reached.
    fn estimate(&self, physics: &Physics, pair: &Pair) -> Estimate {
        let modulation = self.modulation(physics, pair.index);
        match self.kept.take_progress(pair.index) {
            None => physics.estimate(&pair.observed, &self.pools, modulation, 0, None),
            Some(Kept::LastMean { stage, mean }) => {
                physics.estimate(&pair.observed, &self.pools, modulation, stage, Some(mean))
            }
            Some(Kept::Features { features, hints }) => {
                let last = physics.filters.len() - 1;
                let mut sum = FilteredSum::new(
                    physics.config.stage(last),
                    &physics.filters[last],
                    &self.pools,
                    modulation,
                );
                for (feature, modes) in features {
                    sum.add(feature, &modes);
                }
                Estimate {
                    mean: sum.finish(),
                    hints,
                }
            }
            Some(Kept::Estimate(estimate)) => estimate,
        }
    }

    /// Makes a pair's features for the next stage, and sums their products.
    fn next_products(&self, physics: &Physics, pair: Pair) -> Result<Products> {
        let index = physics.filters.len();
        let stage = physics.config.stage(index);
        let last_mean = if index == 0 {
            None
        } else {
            Some(self.estimate(physics, &pair).mean)
        };
        let growth = match &last_mean {
            Some(mean) => growth::best_fit(&pair.target, mean)?,
            None => self.first_looks[pair.index].large_scale_growth,
        };

        let mut features = Vec::new();
        let hints =
            stage.make_features(&pair.observed, last_mean.clone(), &mut |feature, modes| {
                features.push((feature, modes.stored()));
            });
        let mut rows = features.clone();
        rows.sort_by_key(|(feature, _)| stage.row_of(*feature));
        let columns: Vec<Modes> = rows.into_iter().map(|(_, modes)| modes).collect();
        let products = Products::of(&columns, &(pair.target / growth as f32), &self.pool_map)?;

        // A mean saves far more time for its size than the features do, so there is room for all means first.
        let room_for_means = self.fitted_pairs.div_ceil(ranks::count());
        let has_kept_features = self.kept.offer(
            pair.index,
            Kept::Features { features, hints },
            room_for_means,
        );
        if !has_kept_features && let Some(mean) = last_mean {
            self.kept
                .offer(pair.index, Kept::LastMean { stage: index, mean }, 0);
        }
        Ok(products)
    }

    fn leftover(&self, physics: &Physics, pair: Pair) -> Result<Leftover> {
        let estimate = self.estimate(physics, &pair);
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
}
