//! Options that several commands share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::compute::{Compute, DeviceChoice, Precision};
use crate::config::{self, Config};
use crate::cosmology::Parameters;
use crate::grid::{BoxSize, Effects};
use crate::io::fields::FieldAddress;
use crate::runtime::progress::Progress;
use crate::runtime::ranks::Part;

#[derive(clap::Args)]
pub struct DeviceArgs {
    /// Where to compute: auto, cpu, cuda, cuda:N, wgpu or wgpu:N. The MPI ranks on a node take its
    /// CUDA devices in turn
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// The floating-point type of the network's activations [default: bf16 with CUDA, otherwise
    /// f32]
    #[arg(long, ignore_case = true, value_parser = one_of::<Precision>(&["f32", "bf16"]))]
    precision: Option<Precision>,
}

impl DeviceArgs {
    /// Opens the chosen device.
    pub fn open(&self, progress: &dyn Progress) -> Result<Compute> {
        Compute::open(self.device, self.precision, progress)
    }
}

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// The config: a TOML file, or a built-in preset such as lh128.toml or paper/lh128.toml
    #[arg(long)]
    config: PathBuf,
    /// Change one key of the config, as in --set train.epochs=5. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigArgs {
    /// Loads the config, and returns it with the name of its run.
    pub fn load(&self) -> Result<(Config, String)> {
        config::load(&self.config, &self.set)
    }
}

#[derive(clap::Args)]
pub struct PartArgs {
    /// In a Slurm job array, do only this task's share of the work
    #[arg(long)]
    array: bool,
    /// Split the work into N shares and do only share I, counted from 0, as in 0/8
    #[arg(long, value_name = "I/N", conflicts_with = "array")]
    part: Option<Part>,
}

impl PartArgs {
    /// Returns the share of the work that this process is to do.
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
    /// Add Gaussian noise with this σ to the observed δ in each cell [default: no noise]
    #[arg(long, value_name = "SIGMA", allow_negative_numbers = true)]
    #[arg(default_value_t = 0.0, hide_default_value = true)]
    noise: f64,
    /// Observe only a random subset of the particles, with this number density in (h/Mpc)³
    /// [default: all particles]
    #[arg(long, value_name = "DENSITY")]
    #[arg(default_value_t = 0.0, hide_default_value = true)]
    tracer_density: f64,
    /// Observe in redshift space, with the line of sight along z
    #[arg(long)]
    redshift_space: bool,
}

impl EffectArgs {
    /// Returns the effects, if their values make sense.
    pub fn effects(&self) -> Result<Effects> {
        let effects = Effects {
            noise: self.noise,
            tracer_density: self.tracer_density,
            redshift_space: self.redshift_space,
        };
        effects.check()
    }
}

/// Logs the parameters that keep their fiducial values, if there are any.
pub fn note_assumed(assumed: Parameters, progress: &dyn Progress) {
    if !assumed.is_empty() {
        progress.note(&format!(
            "assuming the fiducial {assumed}; --cosmology sets others"
        ));
    }
}

/// Logs the seed of a set of universes, since a second set with the same one repeats the first.
pub fn note_seed(seed: u64, progress: &dyn Progress) {
    progress.note(&format!(
        "seed: {seed}; the same seed gives the same phases in any folder, so a separate test set \
         needs another --seed"
    ));
}

/// Makes a parser of numbers from `low` to `high`.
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

/// Makes a parser of whole numbers from `low` to `high`.
pub fn count_within(low: usize, high: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(low as u64..=high as u64)
}

/// Makes a parser of whole numbers from 1 to `limit`.
pub fn count_up_to(limit: usize) -> RangedU64ValueParser<usize> {
    count_within(1, limit)
}

/// Parses a box's side, in Mpc/h.
pub fn box_size(text: &str) -> Result<BoxSize> {
    BoxSize::new(text.parse()?)
}

/// Parses a file's path, with any dataset and index that follow it.
pub fn field_address(text: &str) -> Result<FieldAddress> {
    Ok(FieldAddress::parse(text))
}

/// Makes a parser of an enum by the names that configs use for it, so that the lower layers need
/// not know clap.
pub fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).try_map(|name| -> Result<T, value::Error> {
        T::deserialize(name.to_lowercase().into_deserializer())
    })
}
