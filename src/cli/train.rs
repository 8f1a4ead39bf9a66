//! `cosmoflow train`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::options::{ConfigArgs, DeviceArgs};
use crate::jobs::train::train;
use crate::run::{Completion, RUNS};
use crate::runtime::progress::Progress;

/// Train a model on simulated pairs or survey mocks. Repeat the command to resume a killed job
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow train --config lh128.toml \
                  --set data.path=Snapshots/latin_hypercube")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Start training from the weights of this ready-made model, such as lh128. The same as setting
    /// train.start_from
    #[arg(long, value_name = "MODEL")]
    from: Option<String>,
    /// The run folder, where the model is written [default: runs/<config name>]
    #[arg(long)]
    out: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let (mut config, name) = self.config.load()?;
        if let Some(model) = self.from {
            config.train.start_from = Some(model.to_lowercase());
        }
        let folder = self.out.unwrap_or_else(|| Path::new(RUNS).join(name));
        let compute = self.device.open(progress)?;
        let trained = train(config, &folder, &compute, progress)?;

        if let Completion::Trial { .. } = trained.run.completion() {
            progress.note(
                "train.max_steps cut this run short, so `sample` and `eval` use it only if --model \
                 names it",
            );
        } else if let Some(caveat) = trained.run.caveat() {
            progress.note(&caveat);
        }

        let outcome = match trained.best {
            Some(best) => format!(
                "kept epoch {}, with a validation loss of {:.5}",
                best.epoch, best.validation_loss
            ),
            None => "fitted, with no network".into(),
        };
        Ok(format!(
            "{}: {outcome}\non {}: {}",
            folder.display(),
            trained.validation.subject(),
            trained.validation.summary()
        ))
    }
}
