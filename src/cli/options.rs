//! Options that several commands share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::compute::{Compute, DeviceChoice, Precision};
use crate::config::{self, Config};
use crate::flow::SamplingConfig;
use crate::grid::{BoxSize, Effects};
use crate::io::fields::FieldAddress;
use crate::jobs::sample::Posterior;
use crate::jobs::survey::model::SurveyModel;
use crate::ode::Solver;
use crate::run::{Run, SurveyRun};
use crate::runtime::progress::Progress;
use crate::runtime::ranks::Part;

#[derive(clap::Args)]
pub struct DeviceArgs {
    /// auto, cpu, cuda, cuda:N, wgpu or wgpu:N; a node's MPI ranks take its CUDA devices in turn
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// The type of the network's activations [default: bf16 with CUDA, otherwise f32]
    #[arg(long, ignore_case = true, value_parser = one_of::<Precision>(&["f32", "bf16"]))]
    precision: Option<Precision>,
}

impl DeviceArgs {
    pub fn open(&self, progress: &dyn Progress) -> Result<Compute> {
        Compute::open(self.device, self.precision, progress)
    }
}

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// A TOML file, or a preset such as lh128.toml or paper/lh128.toml
    #[arg(long)]
    config: PathBuf,
    /// Change one setting, as in --set train.epochs=5
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigArgs {
    /// The config and the name of its run.
    pub fn load(&self) -> Result<(Config, String)> {
        config::load(&self.config, &self.set)
    }
}

#[derive(clap::Args, Default)]
pub struct SamplingArgs {
    /// Solver steps; 0 gives the Gaussian posterior alone [default: the model's sample.steps]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(0..=100_000))]
    steps: Option<usize>,
    /// euler is the paper's, whose error bars are too small at few steps [default: the model's sample.solver]
    #[arg(long, ignore_case = true, value_parser = one_of::<Solver>(&["euler", "lagged", "heun", "rk4"]))]
    solver: Option<Solver>,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Samples to draw together, which changes only speed and memory [default: enough to occupy the device]
    #[arg(long, value_parser = count_up_to(256))]
    batch: Option<usize>,
}

impl SamplingArgs {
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

    pub fn survey_model<'a>(
        &self,
        run: &'a SurveyRun,
        samples: Option<usize>,
        compute: &'a Compute,
        progress: &dyn Progress,
    ) -> Result<SurveyModel<'a>> {
        progress.note(&format!(
            "model: {}, trained on {}",
            run.folder.display(),
            run.mocks.origin
        ));
        if run.config.pix2pix().is_some()
            && (samples.or(self.steps).is_some() || self.solver.is_some())
        {
            progress.note("pix2pix gives one estimate and no samples, so the options for sampling change nothing");
        }
        SurveyModel::load(
            run,
            self.sampling(run.config.sample, samples),
            self.seed,
            compute,
        )
    }

    fn sampling(&self, defaults: SamplingConfig, samples: Option<usize>) -> SamplingConfig {
        SamplingConfig {
            solver: self.solver.unwrap_or(defaults.solver),
            steps: self.steps.unwrap_or(defaults.steps),
            samples: samples.unwrap_or(defaults.samples),
        }
    }
}

#[derive(clap::Args)]
pub struct PartArgs {
    /// Do only this task's share of the work, in a Slurm array
    #[arg(long)]
    array: bool,
    /// Do only share I of N, counted from 0
    #[arg(long, value_name = "I/N", conflicts_with = "array")]
    part: Option<Part>,
}

impl PartArgs {
    pub fn part(&self) -> Result<Part> {
        if self.array {
            Part::of_array()
        } else {
            Ok(self.part.unwrap_or(Part::WHOLE))
        }
    }
}

#[derive(clap::Args)]
pub struct EffectArgs {
    /// σ of Gaussian noise to add to the observed δ in each cell
    #[arg(
        long,
        value_name = "SIGMA",
        default_value_t = 0.0,
        hide_default_value = true,
        allow_negative_numbers = true
    )]
    noise: f64,
    /// Observe a random subset of the particles with this density, in (h/Mpc)³
    #[arg(
        long,
        value_name = "DENSITY",
        default_value_t = 0.0,
        hide_default_value = true
    )]
    tracer_density: f64,
    /// Observe in redshift space, with the line of sight along z
    #[arg(long)]
    redshift_space: bool,
}

impl EffectArgs {
    pub fn effects(&self) -> Result<Effects> {
        Effects {
            noise: self.noise,
            tracer_density: self.tracer_density,
            redshift_space: self.redshift_space,
        }
        .check()
    }
}

/// Says which run was chosen, and what it was trained on.
pub fn announce(run: Run, progress: &dyn Progress) -> Run {
    progress.note(&format!(
        "model: {}, trained on {}",
        run.folder.display(),
        run.data.origin
    ));
    run
}

pub fn number_within(low: f64, high: f64) -> impl Fn(&str) -> Result<f64> + Clone {
    move |text| {
        let number = text.parse()?;
        ensure!(
            (low..=high).contains(&number),
            "it must be from {low:?} to {high:?}"
        );
        Ok(number)
    }
}

pub fn count_up_to(limit: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=limit as u64)
}

pub fn box_size(text: &str) -> Result<BoxSize> {
    BoxSize::new(text.parse()?)
}

pub fn field_address(text: &str) -> Result<FieldAddress> {
    Ok(FieldAddress::parse(text))
}

/// An enum by the names that configs use for it, so that the lower layers need not know clap.
pub fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| -> Result<T, value::Error> {
        T::deserialize(name.to_lowercase().into_deserializer())
    })
}
