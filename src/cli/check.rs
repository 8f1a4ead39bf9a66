use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{ConfigArgs, DeviceArgs};
use crate::compute::{Compute, Precision};
use crate::io::atomic::Output;
use crate::jobs::check::Trial;
use crate::runtime::progress::Progress;

/// Check a GPU's output, gradients and optimiser step against the CPU's, on random weights
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow check --config lh64.toml --device cuda")]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// Take the weights of this run, whose config.toml is then the --config
    #[arg(long, value_name = "RUN")]
    weights: Option<PathBuf>,
    /// Instead, write the weights, inputs and this device's results, for benches/parity.py
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let ((config, _), compute) = (self.config.load()?, self.device.open(progress)?);
        let trial = Trial::new(&config, self.weights.as_deref())?;
        if let Some(path) = self.dump {
            Output::new(&path, false).check()?;
            trial.dump(&trial.run(&compute)?, &path)?;
            return Ok(path.display().to_string());
        }
        ensure!(
            compute.is_gpu,
            "there is no GPU to compare with the CPU; --device cuda says why"
        );
        // Rounding in TF32 and bf16 is 2⁻¹¹ and 2⁻⁸ an operand, and it adds up through the layers.
        let limit = if compute.precision == Precision::Bf16 {
            0.05
        } else {
            0.005
        };
        let differences = trial.differences(&trial.run(&compute)?, &trial.run(&Compute::cpu())?);
        let table = differences
            .iter()
            .map(|(name, error)| format!("{error:.1e}  {name}"))
            .collect::<Vec<_>>()
            .join("\n");
        ensure!(
            differences.iter().all(|(_, error)| *error < limit),
            "the GPU differs from the CPU by more than {limit}:\n{table}"
        );
        Ok(table)
    }
}
