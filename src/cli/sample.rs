use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::options::{DeviceArgs, SamplingArgs, announce, box_size, count_up_to, field_address};
use crate::cosmology::Cosmology;
use crate::field::BoxSize;
use crate::io::atomic::{Existing, Output};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role};
use crate::io::tables::parse_cosmology;
use crate::progress::Progress;
use crate::run::Run;

const DEFAULT_NAME: &str = "samples.h5";

/// Draw initial conditions that could have led to an observed field; the same command resumes a killed job
#[derive(clap::Args)]
pub struct Args {
    /// The overdensity today: a .npy, .npz or HDF5 file, or file.h5:dataset; add [i] for one field of a stack
    #[arg(long, value_name = "FIELD", value_parser = field_address)]
    obs: FieldAddress,
    /// A run folder [default: the newest in runs/ that fits the observation's grid]
    #[arg(long, value_name = "RUN")]
    model: Option<PathBuf>,
    /// How many to draw [default: the model's sample.samples]
    #[arg(long, value_parser = count_up_to(100_000))]
    samples: Option<usize>,
    #[command(flatten)]
    sampling: SamplingArgs,
    /// In Mpc/h, for a file that does not record it [default: the model's]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// As Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834, for a model that is given it
    /// [default: the one that the observation's file records]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology)]
    cosmology: Option<Cosmology>,
    /// [default: samples.h5, or samples-2.h5 and so on if that is taken]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let run = match &self.model {
            Some(folder) => Run::open(folder)?,
            None => {
                let grid =
                    FieldStack::open(&self.obs, Role::Observation.dataset(), BoxRule::or(BoxSize::QUIJOTE))?.grid;
                Run::newest(Some(grid)).with_context(|| self.obs.to_string())?
            }
        };
        let output = match (&self.out, self.overwrite) {
            (None, false) => Output { path: Path::new(DEFAULT_NAME), existing: Existing::Renumber },
            (path, overwrite) => Output::new(path.as_deref().unwrap_or(Path::new(DEFAULT_NAME)), overwrite),
        };
        output.check()?;
        let (run, compute) = (announce(run, progress), self.device.open(progress)?);
        let posterior = self.sampling.posterior(&run, self.samples, &compute);
        let (out, sampling) = posterior.write_samples(&self.obs, self.box_size, self.cosmology, output, progress)?;
        Ok(format!("{}: {} samples, by {}", out.display(), sampling.samples, sampling.describe()))
    }
}
