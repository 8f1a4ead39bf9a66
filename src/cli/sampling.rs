//! The options of the commands that draw samples from a model.

use std::path::Path;

use anyhow::Result;

use super::options::{count_up_to, count_within, one_of};
use crate::compute::Compute;
use crate::flow::SamplingConfig;
use crate::jobs::sample::Posterior;
use crate::jobs::survey::model::SurveyModel;
use crate::ode::Solver;
use crate::run::{Run, SurveyRun};
use crate::runtime::progress::Progress;

#[derive(clap::Args, Default)]
pub struct SamplingArgs {
    /// Solver steps; 0 gives the Gaussian posterior alone [default: the model's sample.steps]
    #[arg(long, value_parser = count_within(0, 100_000))]
    steps: Option<usize>,
    /// euler is the paper's, whose error bars are too small at few steps [default: the model's
    /// sample.solver]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = one_of::<Solver>(&["euler", "lagged", "heun", "rk4"]))]
    solver: Option<Solver>,
    /// The same seed gives the same samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Samples to draw together, which changes only speed and memory [default: enough to occupy the
    /// device]
    #[arg(long, value_parser = count_up_to(256))]
    batch: Option<usize>,
}

impl SamplingArgs {
    /// Sets up the posterior of a periodic box's run.
    pub fn posterior<'a>(
        &self,
        run: &'a Run,
        samples: Option<usize>,
        compute: &'a Compute,
    ) -> Posterior<'a> {
        Posterior {
            run,
            sampling: self.sampling(run.config.sample, samples),
            seed: self.seed,
            batch: self.batch,
            compute,
        }
    }

    /// Loads the model of a survey's run, and says which it is.
    pub fn survey_model<'a>(
        &self,
        run: &'a SurveyRun,
        samples: Option<usize>,
        compute: &'a Compute,
        progress: &dyn Progress,
    ) -> Result<SurveyModel<'a>> {
        note_model(&run.folder, &run.mocks.origin, progress);
        let asks_for_samples = samples.is_some() || self.steps.is_some() || self.solver.is_some();
        if asks_for_samples && run.config.pix2pix().is_some() {
            progress.note(
                "pix2pix gives one estimate and no samples, \
                 so the options for sampling change nothing",
            );
        }
        let sampling = self.sampling(run.config.sample, samples);
        SurveyModel::load(run, sampling, self.seed, compute)
    }

    /// Fills in what the options leave open from the model's `defaults`.
    fn sampling(&self, defaults: SamplingConfig, samples: Option<usize>) -> SamplingConfig {
        SamplingConfig {
            solver: self.solver.unwrap_or(defaults.solver),
            steps: self.steps.unwrap_or(defaults.steps),
            samples: samples.unwrap_or(defaults.samples),
        }
    }
}

/// Says which run was chosen, and what it was trained on.
pub fn announce(run: Run, progress: &dyn Progress) -> Run {
    note_model(&run.folder, &run.data.origin, progress);
    run
}

fn note_model(folder: &Path, origin: &str, progress: &dyn Progress) {
    progress.note(&format!("model: {}, trained on {origin}", folder.display()));
}
