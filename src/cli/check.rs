//! The `check` command.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::options::{ConfigArgs, DeviceArgs, one_of};
use crate::io::Format;
use crate::io::atomic::Output;
use crate::jobs::check::{Difference, NetworkTrial, Subject, compare};
use crate::runtime::progress::Progress;

/// Check that a GPU gives the same results as the CPU. Needs no data
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow check --config lh64.toml --device cuda")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The parts to check, separated by commas. `physics` is the Gaussian posterior, or a survey's
    /// Wiener filter [default: every part that the config has]
    #[arg(long, value_name = "PARTS", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = one_of::<Subject>(&["network", "simulator", "physics"]))]
    only: Vec<Subject>,
    /// Use the trained weights in this run folder. Give that folder's config.toml as --config
    #[arg(long, value_name = "RUN")]
    weights: Option<PathBuf>,
    /// Skip the check, and write the network's weights, inputs and outputs to this file, for
    /// benches/parity.py
    #[arg(long, value_name = "FILE", conflicts_with = "only")]
    dump: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let (config, _) = self.config.load()?;
        let compute = self.device.open(progress)?;
        let trained = self.weights.as_deref();

        if let Some(path) = self.dump {
            let trial = NetworkTrial::new(&config, trained)?;
            Output::new(&path, false)
                .holding(&[Format::Safetensors])?
                .check()?;
            trial.dump(&compute, &path)?;
            return Ok(path.display().to_string());
        }

        ensure!(
            compute.is_gpu,
            "there is no GPU to compare with the CPU; run with --device cuda to see why"
        );
        let subjects = if self.only.is_empty() {
            Subject::all_of(&config)
        } else {
            self.only
        };
        let mut differences = Vec::new();
        for subject in subjects {
            differences.extend(compare(subject, &config, trained, &compute, progress)?);
        }

        let lines: Vec<String> = differences.iter().map(describe).collect();
        let table = lines.join("\n");
        if let Some(failed) = differences.iter().find(|own| !own.is_acceptable()) {
            bail!(
                "the GPU differs from the CPU by more than {}:\n{table}",
                failed.limit
            );
        }
        Ok(table)
    }
}

fn describe(difference: &Difference) -> String {
    let line = format!("{:.1e}  {}", difference.error, difference.name);
    if difference.is_acceptable() {
        line
    } else {
        format!("{line}, which is too far")
    }
}
