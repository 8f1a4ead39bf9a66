//! Fits the stages in turn, and then the size of what they leave.

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;

use super::filter_fit::FilterFit;
use super::growth::{self, CosmologyRange, GrowthModel};
use super::kept::Estimates;
use super::observed::ObservedBox;
use super::passes::{FirstLook, FitPasses, Pair};
use super::pools::{Nodes, PoolMap};
use super::sigma_fit::{ErrorEnergy, fit_log_sigma};
use super::spill::{Overflow, Spill};
use super::summary::SummaryModel;
use super::{CONTEXT_FIELDS, Knowledge, Observation, Physics, PhysicsConfig, Table};
use crate::compute::on_workers;
use crate::cosmology::Cosmology;
use crate::grid::{Field, Lattice};
use crate::observe::periodic::Setting;
use crate::runtime::memory::MemoryUse;
use crate::runtime::progress::Progress;
use crate::runtime::ranks;

/// The filters need about this many cells, in a few boxes, or in several dozen if the cosmology
/// varies.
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
    /// On the CPU, features that do not fit in that much go here.
    pub overflow: Option<Overflow<'a>>,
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
        let passes = FitPasses {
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
            spill: self.spill(&lattice),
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

    /// A GPU makes features faster than it could send them to a disk.
    fn spill(&self, lattice: &Lattice) -> Option<Spill> {
        let overflow = self.overflow.filter(|_| lattice.is_on_host())?;
        let last_stage = self.config.stage(self.config.refinements);
        Spill::new(overflow, lattice, last_stage.features().len()).ok()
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
            let observed = ObservedBox::new(&observation.field, setting, device, MemoryUse::Ample);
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

    fn fit_next_filter(&self, physics: &Physics, passes: &FitPasses) -> Result<Table> {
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
    fn fit_errors(&self, physics: &mut Physics, passes: &FitPasses) -> Result<()> {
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
