//! A trained model, of periodic boxes or of surveys, ready to sample on a device.
//!
//! [`Model::sample`] takes an array and gives arrays:
//!
//! ```no_run
//! use std::path::Path;
//!
//! use cosmoflow::compute::{Compute, DeviceChoice};
//! use cosmoflow::model::{Model, Options, SampleOptions};
//! use cosmoflow::runtime::progress::Silent;
//!
//! # fn main() -> anyhow::Result<()> {
//! # let delta = ndarray::Array3::<f32>::zeros([128; 3]);
//! let compute = Compute::open(DeviceChoice::Auto, None, &Silent)?;
//! let options = Options { samples: Some(16), seed: Some(1), ..Options::default() };
//! let model = Model::open(Path::new("runs/lh128"), options, &compute)?;
//!
//! // `delta` is the overdensity today, on the model's grid.
//! let drawn = model.sample(delta.view(), &SampleOptions::default())?;
//! println!("{:?} {} {}", drawn.samples.dim(), drawn.mean[[0, 0, 0]], drawn.std[[0, 0, 0]]);
//! # Ok(())
//! # }
//! ```
//!
//! To keep the fields on the device instead, condition the model on an observation and draw from
//! the [`Posterior`].

mod arrays;
mod coarsening;
pub mod footprint;
mod networks;
mod observation;
mod posterior;
mod seed;

use std::path::Path;
use std::sync::{Once, OnceLock};

use anyhow::{Context, Result, ensure};
pub use arrays::{SampleOptions, Samples};
pub use coarsening::Coarsening;
use footprint::{SamplingPlan, SamplingRequest, plan_sampling};
pub use observation::BoxObservation;
pub use posterior::Posterior;
pub use seed::Seed;

use crate::compute::Compute;
use crate::config::Inputs;
use crate::datasets::survey::Adaptability;
use crate::flow::{Recipe, SamplingConfig};
use crate::grid::Grid;
use crate::infer::likeness::Reference;
use crate::infer::wiener::Prior;
use crate::nn::{Pix2Pix, UNet};
use crate::observe::survey::{Observed, Quantity};
use crate::ode::Solver;
use crate::run::{Fit, RunFolder};
use crate::runtime::choice::Choice;

pub struct Model {
    run: RunFolder,
    fit: Fit,
    network: Option<TrainedNetwork>,
    sampling: SamplingConfig,
    options: Options,
    compute: Compute,
    /// These are made when the first observation is checked.
    limits: OnceLock<Reference>,
    after_first_box: Once,
}

/// How to sample. Whatever is `None` is taken from the run's own `[sample]` settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How many samples to draw for each observation.
    pub samples: Option<usize>,
    /// The solver's steps. Zero gives the Gaussian posterior alone.
    pub steps: Option<usize>,
    pub solver: Option<Solver>,
    /// By default each observation has a seed of its own, which follows from its values.
    pub seed: Option<u64>,
    /// How many samples to draw together, which changes only speed and memory. By default it is
    /// enough to occupy the device.
    pub batch: Option<usize>,
    /// The σ in Mpc/h of a Gaussian that smooths a survey's density and velocity.
    pub smoothing: f64,
    /// Whether a survey that is too large for the memory may keep its idle fields on disk. Only a
    /// [`SampleJob`](crate::jobs::sample::SampleJob) does that, and only under our
    /// [`Allocator`](crate::kernels::Allocator).
    pub may_swap: bool,
}

enum TrainedNetwork {
    Flow(Box<UNet>),
    Pix2Pix(Box<Pix2Pix>),
}

impl Model {
    /// Loads the model in a run folder onto a device.
    pub fn open(folder: &Path, options: Options, compute: &Compute) -> Result<Self> {
        Self::new(RunFolder::open(folder)?, options, compute)
    }

    /// Loads a run's fit and its best weights onto a device.
    pub fn new(run: RunFolder, options: Options, compute: &Compute) -> Result<Self> {
        let config = &run.config;
        ensure!(options.samples != Some(0), "at least one sample is needed");
        let can_smooth = run.is_survey() && !config.is_pix2pix();
        ensure!(
            options.smoothing == 0.0
                || (can_smooth && options.smoothing.is_normal() && options.smoothing > 0.0),
            "only a survey's flow can be smoothed, and only by a positive length"
        );
        let sampling = options.sampling_for(&run);
        ensure!(
            sampling.steps > 0 || config.method.recipe == Recipe::Physics,
            "{}: {} 0 asks for the Gaussian posterior, which only method.recipe = \"physics\" has",
            run.folder.display(),
            Choice::Steps
        );
        // A network that is too large must be refused before it is built.
        let request = request(&run, config.data.grid, sampling, options);
        plan_sampling(config, request, compute)?;

        let checkpoints = run.checkpoints();
        let network = if let Some((_, shape)) = config.pix2pix() {
            let network = checkpoints.trained(&config.pix2pix_network(shape), compute)?;
            Some(TrainedNetwork::Pix2Pix(Box::new(network)))
        } else if sampling.steps > 0 {
            let network = checkpoints.trained(&config.network(), compute)?;
            Some(TrainedNetwork::Flow(Box::new(network)))
        } else {
            None
        };

        Ok(Self {
            fit: run.fit(compute.precision)?,
            run,
            network,
            sampling,
            options,
            compute: compute.clone(),
            limits: OnceLock::new(),
            after_first_box: Once::new(),
        })
    }

    pub fn run(&self) -> &RunFolder {
        &self.run
    }

    pub fn compute(&self) -> &Compute {
        &self.compute
    }

    /// Says how this model samples. A run that trains no network takes no steps, and pix2pix draws
    /// no samples, whatever the options ask.
    pub fn sampling(&self) -> SamplingConfig {
        self.sampling
    }

    /// Gives the σ in Mpc/h of the Gaussian that smooths a survey's density and velocity.
    pub fn smoothing(&self) -> f64 {
        self.options.smoothing
    }

    /// Gives the Gaussian prior of a survey's model.
    pub fn survey_prior(&self) -> Option<&Prior> {
        match &self.fit {
            Fit::Surveys(prior) => Some(prior),
            Fit::Boxes(_) => None,
        }
    }

    /// Puts in words what this model makes of an observation.
    pub fn describe(&self) -> String {
        let count = self.sampling.samples;
        let method = self.sampling.describe();
        let Some(survey) = &self.run.config.survey else {
            return format!("{count} samples, by {method}");
        };

        let names: Vec<_> = survey
            .quantities()
            .into_iter()
            .map(Quantity::name)
            .collect();
        let names = names.join(", ");
        if self.run.config.is_pix2pix() {
            format!("pix2pix's estimate of {names}")
        } else {
            format!("the mean and {count} samples of {names}, by {method}")
        }
    }

    /// Chooses how to sample a box of `grid`³ cells, or says why that cannot be done.
    pub fn plan(&self, grid: usize) -> Result<SamplingPlan> {
        let request = request(&self.run, grid, self.sampling, self.options);
        plan_sampling(&self.run.config, request, &self.compute)
    }

    /// Refuses a survey that is unlike the mocks that the model was trained on. With
    /// `skips_clustering`, only its box, depth and density must be like theirs.
    pub fn check_survey(&self, observed: &Observed, skips_clustering: bool) -> Result<()> {
        let config = &self.run.config;
        // Such a network is not shown the mask.
        let is_blind = config.is_pix2pix() && self.run.survey()?.inputs == Inputs::Galaxies;
        let may_be_turned = config.train.augment && !is_blind;
        let adaptability = Adaptability {
            to_footprint: may_be_turned,
            to_grid: config.takes_other_survey_grids(),
            to_weights: self.network.is_none(),
        };
        let mocks = self.run.mocks()?;
        mocks.check(observed, adaptability)?;
        if skips_clustering {
            return Ok(());
        }
        let prior = self.survey_prior().context("this model has no prior")?;
        mocks.check_clustering(observed, prior.mean_bias())
    }

    /// Smooths a survey's fields as the model's config and options say. A box's stay as they are.
    pub fn finished(&self, fields: Vec<Grid>) -> Vec<Grid> {
        let Some(survey) = &self.run.config.survey else {
            return fields;
        };
        let mut fields = fields.into_iter();
        let mut finished = Vec::new();
        for quantity in survey.quantities() {
            for field in fields.by_ref().take(quantity.components()) {
                if quantity.is_smoothed() {
                    finished.push(
                        field
                            .boxcar(survey.smoothing)
                            .smoothed(self.options.smoothing),
                    );
                } else {
                    finished.push(field);
                }
            }
        }
        finished
    }
}

impl Options {
    fn sampling_for(&self, run: &RunFolder) -> SamplingConfig {
        let defaults = run.config.sample;
        let mut sampling = SamplingConfig {
            solver: self.solver.unwrap_or(defaults.solver),
            steps: self.steps.unwrap_or(defaults.steps),
            samples: self.samples.unwrap_or(defaults.samples),
        };
        sampling.steps = run.steps(sampling);
        if run.config.is_pix2pix() {
            sampling.samples = 0;
        }
        sampling
    }
}

fn request(
    run: &RunFolder,
    grid: usize,
    sampling: SamplingConfig,
    options: Options,
) -> SamplingRequest {
    SamplingRequest {
        grid,
        samples: sampling.samples,
        batch: options.batch,
        may_swap: options.may_swap,
        has_network: sampling.steps > 0 || run.config.is_pix2pix(),
    }
}
