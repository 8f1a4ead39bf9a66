//! Fits the stages in turn, and then the size of what they leave.

use anyhow::{Context, Result};
use burn::tensor::Device;
use serde::{Deserialize, Serialize};

use super::bands::Bands;
use super::calibration::calibrate;
use super::corrector_fit::CorrectorFit;
use super::filter_fit::FilterFit;
use super::growth_rate::{self, RateEstimator};
use super::kept::Estimates;
use super::passes::{FirstLook, FitPasses, Pair};
use super::pools::{Nodes, PoolMap};
use super::regression::Regression;
use super::scaling::growth_on_large_scales;
use super::spill::{Overflow, Spill};
use super::summary::SummaryModel;
use super::{
    CONTEXT_FIELDS, Correcting, Corrector, Knowledge, Observation, Physics, PhysicsConfig, Table,
};
use crate::compute::{Precision, on_workers};
use crate::cosmology::{Cosmology, ParameterRanges};
use crate::grid::{Field, Lattice, Quadrupoles};
use crate::infer::likeness::{Reference, Statistics};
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
    pub correcting: Correcting<'a>,
    /// The correctors' activations have this precision.
    pub precision: Precision,
    pub setting: Setting,
    /// The training pairs' names, for messages.
    pub names: &'a [String],
    /// Validation pairs' names. Their indices follow, and they only help to set the check's limits.
    pub validation_names: &'a [String],
    /// Gives the observation and the target at an index.
    pub read: &'a (dyn Fn(usize) -> Result<(Observation, Field)> + Sync),
    pub device: &'a Device,
    /// This much of the device's memory may hold pairs' results from one pass to the next.
    pub keep_bytes: f64,
    /// On the CPU, features that do not fit in that much go here.
    pub overflow: Option<Overflow<'a>>,
    pub progress: &'a dyn Progress,
}

/// Lets a fit go on from the stages that an earlier attempt finished.
pub struct Stages<'a> {
    pub finished: Finished,
    pub save: &'a SaveStages<'a>,
}

type SaveStages<'a> = dyn Fn(&[Table], &[Corrector]) -> Result<()> + 'a;

/// The last of the filters may still lack its corrector.
#[derive(Default, Serialize, Deserialize)]
pub struct Finished {
    pub filters: Vec<Table>,
    pub correctors: Vec<Corrector>,
}

impl Default for Stages<'_> {
    fn default() -> Self {
        Self {
            finished: Finished::default(),
            save: &|_, _| Ok(()),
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

        let look_at_all = |physics: &Physics| {
            ranks::gather(self.names.len(), |pair| self.first_look(physics, pair))
        };
        let mut first_looks = look_at_all(&physics)?;
        physics.tracers = self.measure_tracers(&physics, &first_looks, &lattice)?;
        if physics.tracers.is_some() {
            physics.setting.counts_tracers = true;
            first_looks = look_at_all(&physics)?;
        }
        let spectra: Vec<&[f64]> = first_looks
            .iter()
            .map(|look| look.spectrum.as_slice())
            .collect();
        let labels: Option<Vec<Cosmology>> =
            first_looks.iter().map(|look| look.cosmology).collect();
        let ranges = labels.as_deref().map(ParameterRanges::of);
        let labels_vary = ranges.map(|ranges| ranges.spectrum_varies());
        physics.summary.learn(&spectra, lattice.side(), labels_vary);
        if self.config.cosmology == Knowledge::Given {
            physics.cosmologies = ranges;
        }
        let cosmology_varies = labels_vary.unwrap_or(physics.summary.cosmology_varies());
        if self.setting.effects.redshift_space && cosmology_varies {
            physics.rate = Some(RateEstimator::learn(&first_looks, &physics));
        }

        let pools = physics.nodes.pools(&lattice).stored();
        let passes = FitPasses {
            fitted_pairs: Physics::fitted_pairs(
                lattice.side(),
                physics.summary.cosmology_varies(),
                self.names.len(),
            ),
            corrector_pairs: self.correcting.pairs,
            first_looks,
            labels,
            pool_map: PoolMap {
                members: pools.members()?,
                centres: physics.nodes.centres(),
            },
            pools,
            kept: Estimates::new(self.keep_bytes, &lattice),
            spill: self.spill(&physics, &lattice),
            bands: Bands::new(
                physics.training_side(),
                &lattice,
                self.setting.target_scheme,
            ),
        };

        self.show_progress(&physics, &passes);
        for stage in 0..self.config.stage_count() {
            if stage == physics.filters.len() {
                let filter = self.fit_next_filter(&physics, &passes)?;
                physics.filters.push(filter);
                (stages.save)(&physics.filters, &physics.correctors)?;
            }
            let shape = self.correcting.config.shape(stage, physics.stage(stage));
            if let Some(shape) = shape
                && physics.corrector(stage).is_none()
            {
                let fit = CorrectorFit {
                    fitting: self,
                    physics: &physics,
                    passes: &passes,
                };
                let corrector = fit.run(shape)?;
                physics.correctors.push(corrector);
                (stages.save)(&physics.filters, &physics.correctors)?;
                self.show_progress(&physics, &passes);
            }
        }
        self.fit_errors(&mut physics, &passes)?;
        Ok((physics, passes.kept))
    }

    fn show_progress(&self, physics: &Physics, passes: &FitPasses) {
        self.progress.begin(
            "fitting the Gaussian posterior",
            physics.filters.len() * passes.fitted_pairs,
            self.config.stage_count() * passes.fitted_pairs
                + self.names.len()
                + self.validation_names.len(),
        );
    }

    /// A GPU makes features faster than it could send them to a disk.
    fn spill(&self, physics: &Physics, lattice: &Lattice) -> Option<Spill> {
        let overflow = self.overflow.filter(|_| lattice.is_on_host())?;
        let last_stage = physics.stage(self.config.refinements);
        Spill::new(overflow, lattice, last_stage.features().len()).ok()
    }

    fn unfitted(&self, lattice: &Lattice, finished: Finished) -> Physics {
        Physics {
            config: self.config,
            setting: self.setting,
            nodes: Nodes::new(lattice, self.setting.effects.redshift_space),
            summary: SummaryModel::new(lattice),
            growth: Regression::default(),
            anisotropy: None,
            rate: None,
            theory: None,
            tracers: None,
            theory_failed: false,
            implied_omega_m: None,
            local_sigma: None,
            displacement_slope: 0.0,
            reference: None,
            cosmologies: None,
            context_scales: [1.0; CONTEXT_FIELDS],
            filters: finished.filters,
            correctors: finished.correctors,
            precision: self.precision,
            log_sigma: Table::default(),
            shape_reader: Default::default(),
            growth_table: Default::default(),
            first_pools: Default::default(),
        }
    }

    /// Reads a pair, brings it to the device, and hands it to `work`.
    pub(super) fn with_pair<R: Send>(
        &self,
        physics: &Physics,
        index: usize,
        work: impl FnOnce(Pair) -> Result<R> + Send,
    ) -> Result<R> {
        let (observation, target) = (self.read)(index)?;
        let device = self.device;
        let result = on_workers(device, move || {
            let observed = physics.observe(&observation, device, MemoryUse::Ample)?;
            let target_modes = observed.lattice().grid(&target).modes();
            drop(target);
            work(Pair {
                index,
                observed,
                target: target_modes,
                cosmology: observation.cosmology,
            })
        });
        let mut names = self.names.iter().chain(self.validation_names);
        result.with_context(|| names.nth(index).cloned().unwrap_or_default())
    }

    fn first_look(&self, physics: &Physics, index: usize) -> Result<FirstLook> {
        self.with_pair(physics, index, |pair| {
            let mut quadrupoles = Quadrupoles::default();
            if physics.setting.effects.redshift_space {
                quadrupoles = growth_rate::quadrupoles(&pair.observed)?;
            }
            Ok(FirstLook {
                spectrum: physics.summary.spectrum(&pair.observed)?,
                large_scale_growth: growth_on_large_scales(&pair.target, &pair.observed)?,
                quadrupoles,
                has_mass_weights: pair.observed.mass_excess.is_some(),
                cosmology: pair.cosmology,
            })
        })
    }

    fn fit_next_filter(&self, physics: &Physics, passes: &FitPasses) -> Result<Table> {
        let mut fit = FilterFit::new(&passes.pool_map, physics.summary.modulators());
        let products =
            |index| self.with_pair(physics, index, |pair| passes.next_products(physics, pair));
        ranks::in_turn(passes.fitted_pairs, products, |index, products| {
            fit.add(products, passes.modulation(physics, index));
            self.progress.advance(1);
            Ok(())
        })?;
        fit.solve(physics.stage(physics.filters.len()).cautious_row())
    }

    /// Fits all that describes the stages' errors, on all the training pairs, and sets the check's
    /// limits.
    fn fit_errors(&self, physics: &mut Physics, passes: &FitPasses) -> Result<()> {
        let mut leftovers = Vec::new();
        let leftover =
            |index| self.with_pair(physics, index, |pair| passes.leftover(physics, pair));
        ranks::in_turn(self.names.len(), leftover, |_, leftover| {
            leftovers.push(leftover);
            self.progress.advance(1);
            Ok(())
        })?;

        on_workers(self.device, || calibrate(physics, passes, &leftovers))?;
        if passes.labels.is_none()
            && let Some(ratio) = physics.unexplained_growth()
        {
            self.progress.note(&format!(
                "the observations have {ratio:.2} times the amplitude that matter would have \
                 grown to in Quijote's fiducial cosmology; unless they are biased tracers, check \
                 data.redshift"
            ));
        }
        if physics.theory_failed {
            self.progress.note(
                "linear theory does not give these boxes' growth, so the model will fit the growth \
                 from the boxes alone; check data.params, and that the targets are matter at their \
                 stated redshift",
            );
        }

        let mut statistics: Vec<Statistics> =
            leftovers.into_iter().map(|one| one.statistics).collect();
        let held_out = |index| {
            let index = self.names.len() + index;
            self.with_pair(physics, index, |pair| {
                passes.held_out_statistics(physics, pair)
            })
        };
        ranks::in_turn(self.validation_names.len(), held_out, |_, measured| {
            statistics.push(measured);
            self.progress.advance(1);
            Ok(())
        })?;
        let boxes: Vec<&Statistics> = statistics.iter().collect();
        let side = physics.training_side();
        physics.reference = Some(Reference::learn(&boxes, side, physics.nodes.cell_size()));
        Ok(())
    }
}
