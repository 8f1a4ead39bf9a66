use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::options::{
    DeviceArgs, PartArgs, SamplingArgs, announce, box_size, count_up_to, field_address,
};
use crate::config::Config;
use crate::cosmology::Cosmology;
use crate::datasets::survey::SurveyFile;
use crate::grid::BoxSize;
use crate::io::atomic::{Existing, Output};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role};
use crate::io::tables::parse_cosmology;
use crate::observe::survey::Frame;
use crate::run::{Run, SurveyRun, newest};
use crate::runtime::progress::Progress;

const DEFAULT_NAME: &str = "samples.h5";

/// Draw initial conditions that could have led to an observed field, or the dark matter behind a survey; the same command resumes a killed job
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow sample --obs z0.h5 --samples 16")]
pub struct Args {
    /// The overdensity today: a .npy, .npz or HDF5 file, or file.h5:dataset; add [i] for one field of a stack. Or a file from `survey grid` or `survey mock`
    #[arg(long, value_name = "FIELD", value_parser = field_address)]
    obs: FieldAddress,
    /// A run folder [default: the newest in runs/ that fits the observation's grid, or else its cells]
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
    part: PartArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let output = match (&self.out, self.overwrite) {
            (None, false) => Output {
                path: Path::new(DEFAULT_NAME),
                existing: Existing::Renumber,
            },
            (path, overwrite) => Output::new(
                path.as_deref().unwrap_or(Path::new(DEFAULT_NAME)),
                overwrite,
            ),
        };
        if SurveyFile::is_one(&self.obs.path)
            || self.model.as_deref().is_some_and(SurveyRun::is_one)
        {
            return self.reconstruct(output, progress);
        }
        let run = match &self.model {
            Some(folder) => Run::open(folder)?,
            None => {
                let open = |fallback| {
                    FieldStack::open(
                        &self.obs,
                        Role::Observation.dataset(),
                        BoxRule {
                            stated: self.box_size,
                            fallback,
                        },
                    )
                };
                let (grid, box_size) = (
                    open(Some(BoxSize::QUIJOTE))?.grid,
                    open(None).ok().map(|stack| stack.box_size),
                );
                Run::newest(grid, box_size).with_context(|| self.obs.to_string())?
            }
        };
        output.check()?;
        let (run, compute) = (announce(run, progress), self.device.open(progress)?);
        let posterior = self.sampling.posterior(&run, self.samples, &compute);
        let (out, sampling) = posterior.write_samples(
            &self.obs,
            self.box_size,
            self.cosmology,
            output,
            self.part.part()?,
            progress,
        )?;
        Ok(outcome(
            out,
            &format!("{} samples, by {}", sampling.samples, sampling.describe()),
        ))
    }

    fn reconstruct(&self, output: Output, progress: &dyn Progress) -> Result<String> {
        let file = SurveyFile::open(&self.obs.path)?;
        ensure!(
            self.obs.dataset.is_none()
                && self.obs.index.is_none()
                && self.cosmology.is_none()
                && self.box_size.is_none(),
            "{}: a survey's file is taken whole, with its own box and cosmology; give --obs as its name alone",
            self.obs
        );
        let Frame { grid, box_size, .. } = file.frame;
        let fits = |config: &Config| {
            config.survey.is_some()
                && config.data.grid == grid
                && config.data.box_size.matches(box_size)
        };
        let folder = self.model.clone().map_or_else(
            || {
                newest(
                    &format!(" for a survey on {grid}³ cells in {box_size}"),
                    fits,
                )
            },
            Ok,
        )?;
        let (run, output) = (
            SurveyRun::open(&folder)?,
            output.check()?.apart_from([&file.path])?,
        );
        let compute = self.device.open(progress)?;
        let model = self
            .sampling
            .survey_model(&run, self.samples, &compute, progress)?;
        Ok(outcome(
            model.write(&file, output, self.part.part()?, progress)?,
            &model.describe(),
        ))
    }
}

fn outcome(path: Option<PathBuf>, contents: &str) -> String {
    match path {
        Some(path) => format!("{}: {contents}", path.display()),
        None => "this part is done, and the last to finish writes the file; if none does, run this without --array or --part".into(),
    }
}
