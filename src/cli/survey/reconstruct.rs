//! `cosmoflow survey reconstruct`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::mock::resolve_haloes;
use super::options::SurveyArgs;
use crate::cli::options::{DeviceArgs, count_within, number_within};
use crate::io::columns::split_address;
use crate::io::inputs::Inputs;
use crate::jobs::survey::mock::ResolveHaloes;
use crate::jobs::survey::reconstruct::sizes::DEFAULT_MOCKS;
use crate::jobs::survey::reconstruct::{Paths, Reconstruction};
use crate::report::Fact;
use crate::runtime::progress::Progress;
use crate::score::survey::against_mocks::LEAST_MOCKS;

/// Turn a galaxy catalogue into maps of density and velocity, with error bars and a report. Repeat
/// the command to resume a killed job
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cosmoflow survey reconstruct galaxies.fits --out maps")]
#[command(mut_arg("grid", |grid| grid.help(
    "Cells along a side [default: 32 to 96, for cells of about 4.5 Mpc/h]"
)))]
pub struct Args {
    /// The galaxies: a FITS, HDF5, CSV or text table with a sky position and a redshift in each
    /// row. FILE:NAME picks one of several tables
    catalogue: PathBuf,
    /// The folder for the maps (fields.h5), the report (report.html), the mocks and the model
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// Smooth the density and velocity with a Gaussian of this σ, in Mpc/h
    #[arg(long, default_value_t = 0.0, value_parser = number_within(0.0, 1000.0))]
    smoothing: f64,
    /// The galaxies' linear bias [default: measured from their clustering]
    #[arg(long, value_parser = number_within(0.3, 5.0))]
    bias: Option<f64>,
    /// The number of mocks to make, for training and testing the model
    #[arg(long, default_value_t = DEFAULT_MOCKS, value_parser = count_within(LEAST_MOCKS, 10_000))]
    mocks: usize,
    /// Whether to form haloes in the mocks, which takes several times as long. auto does so if
    /// haloes are resolved down to 4e13 M☉/h
    #[arg(
        long,
        alias = "resolve-halos",
        value_name = "WHEN",
        default_value = "never"
    )]
    #[arg(ignore_case = true, value_parser = resolve_haloes())]
    resolve_haloes: ResolveHaloes,
    /// The number of samples to draw. Their scatter is the error bar [default: 16]
    #[arg(long, value_parser = count_within(2, 100_000))]
    samples: Option<usize>,
    /// The random seed. Another seed gives other mocks, another model and other samples [default:
    /// fixed, so a run repeats]
    #[arg(long, value_parser = clap::value_parser!(u64).range(..=u64::from(u32::MAX)))]
    seed: Option<u64>,
    /// Change one key of the model's config. For example, --set train.epochs=0 gives the Wiener
    /// filter alone. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// If the folder holds a reconstruction with another catalogue or other options, delete that
    /// reconstruction
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    survey: SurveyArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let mut addresses = self.survey.addresses();
        addresses.push(&self.catalogue);
        let files = addresses
            .into_iter()
            .map(|address| split_address(address).0);
        let words: Vec<_> = std::env::args_os().skip(1).collect();
        let job = Reconstruction {
            paths: Paths::new(&self.out),
            inputs: Inputs::new(files),
            request: format!("{words:?}"),
            bias: self.bias,
            mocks: self.mocks,
            resolve_haloes: self.resolve_haloes,
            samples: self.samples,
            smoothing: self.smoothing,
            seed: self.seed,
            overrides: self.set,
            overwrite: self.overwrite,
        };
        if let Some(facts) = job.finished_earlier()? {
            progress.note("this reconstruction was finished earlier");
            return Ok(result(&job.paths, &facts));
        }

        ensure!(
            self.survey.like_catalogue().is_none(),
            "--like takes a file from `survey grid` or `survey mock`"
        );
        let compute = self.device.open(progress)?;
        let definition = self.survey.definition(progress)?;
        let catalogues = self.survey.read_catalogues(&self.catalogue, progress)?;
        let facts = job.run(&catalogues, definition, &compute, progress)?;
        Ok(result(&job.paths, &facts))
    }
}

fn result(paths: &Paths, facts: &[Fact]) -> String {
    let mut lines = Vec::new();
    for Fact { subject, text } in facts {
        lines.push(format!("{subject}: {text}"));
    }
    lines.push(format!(
        "\nThe fields are in {}, and the cosmic web in {}.\nOpen {} to see the maps.",
        paths.fields.display(),
        paths.web.display(),
        paths.report.display()
    ));
    lines.join("\n")
}
