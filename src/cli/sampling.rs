//! The options of the commands that draw samples from a model.

use anyhow::Result;

use super::options::{count_up_to, count_within, one_of};
use crate::compute::Compute;
use crate::model::{Model, Options};
use crate::ode::Solver;
use crate::run::RunFolder;
use crate::runtime::progress::Progress;

#[derive(clap::Args)]
pub struct SamplingArgs {
    /// The number of solver steps. 0 skips the flow, and samples the Gaussian posterior alone
    /// [default: sample.steps in the model's config]
    #[arg(long, value_parser = count_within(0, 100_000))]
    steps: Option<usize>,
    /// The method that integrates the flow. The Cosmo3DFlow paper uses euler, whose error bars are
    /// too small with few steps [default: sample.solver in the model's config]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = one_of::<Solver>(&["euler", "lagged", "heun", "rk4"]))]
    solver: Option<Solver>,
    /// The random seed. With a seed, all observations get the same random numbers [default: a seed
    /// that differs between observations, but not between runs]
    #[arg(long)]
    seed: Option<u64>,
    /// The number of samples to draw at once. This changes only speed and memory [default: enough
    /// to keep the device busy]
    #[arg(long, value_parser = count_up_to(256))]
    batch: Option<usize>,
}

impl SamplingArgs {
    /// Loads a run's model, and says which it is and what it was trained on.
    pub fn open_model(
        &self,
        run: RunFolder,
        samples: Option<usize>,
        may_swap: bool,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Model> {
        let folder = run.folder.display();
        progress.note(&format!("model: {folder}, trained on {}", run.origin()));
        if let Some(caveat) = run.caveat() {
            progress.note(&caveat);
        }
        let asks_for_samples = samples.is_some() || self.steps.is_some() || self.solver.is_some();
        if asks_for_samples && run.config.is_pix2pix() {
            progress.note(
                "pix2pix gives one estimate and no samples, \
                 so the options for sampling change nothing",
            );
        }

        let options = Options {
            samples,
            steps: self.steps,
            solver: self.solver,
            seed: self.seed,
            batch: self.batch,
            may_swap,
            ..Options::default()
        };
        Model::new(run, options, compute)
    }
}
