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
    /// Solver steps; 0 gives the Gaussian posterior alone [default: the model's sample.steps]
    #[arg(long, value_parser = count_within(0, 100_000))]
    steps: Option<usize>,
    /// euler is the paper's, whose error bars are too small at few steps [default: the model's
    /// sample.solver]
    #[arg(long, ignore_case = true)]
    #[arg(value_parser = one_of::<Solver>(&["euler", "lagged", "heun", "rk4"]))]
    solver: Option<Solver>,
    /// The same seed gives the same samples, and gives all observations the same noise [default:
    /// one that differs from one observation to the next, and is the same each time]
    #[arg(long)]
    seed: Option<u64>,
    /// Samples to draw together, which changes only speed and memory [default: enough to occupy the
    /// device]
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
