//! A run's settings. `layers` builds them from presets, files and `--set`.

mod layers;

use std::ops::RangeBounds;

use anyhow::{Result, ensure};
pub use layers::load;
use serde::{Deserialize, Serialize};

use crate::data::DataConfig;
use crate::flow::SamplingConfig;
use crate::nn::ModelConfig;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub data: DataConfig,
    pub model: ModelConfig,
    pub train: TrainConfig,
    pub sample: SamplingConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainConfig {
    pub epochs: usize,
    pub max_steps: Option<usize>,
    pub batch: usize,
    pub learning_rate: f64,
    pub schedule: Schedule,
    /// Epochs without a better validation loss that the plateau schedule puts up with.
    pub patience: usize,
    pub warmup_steps: usize,
    pub weight_decay: f64,
    pub max_norm: f64,
    pub ema: f64,
    pub dropout: f64,
    pub spectrum_weight: f64,
    pub augment: bool,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Plateau,
    Cosine,
}

impl Config {
    pub fn validate(&self) -> Result<()> {
        let Self { data, model, train, sample } = self;
        within("data.grid", data.grid, 8..=256)?;
        within("data.redshift", data.redshift, 0.0..9.0)?;
        within("data.validation", data.validation, 0.0..1.0)?;
        within("data.test", data.test, 0.0..1.0)?;
        within("data.validation + data.test", data.validation + data.test, 0.0..1.0)?;
        within("data.memory_gb", data.memory_gb, 0.0..=1e6)?;
        ensure!(
            data.observation.is_some() == data.target.is_some(),
            "data.observation and data.target go together; give both"
        );
        for pattern in [&data.observation, &data.target].into_iter().flatten() {
            ensure!(
                pattern.contains("{id}"),
                "the pattern `{pattern}` needs {{id}} where the simulation's number goes"
            );
        }

        within("the length of model.multipliers", model.multipliers.len(), 1..=6)?;
        within("model.blocks", model.blocks, 1..=8)?;
        ensure!(model.width.is_multiple_of(8), "model.width is {}, but must be a multiple of 8", model.width);
        within("model.width", model.width, 8..=256)?;
        for multiplier in &model.multipliers {
            within("model.width × model.multipliers", model.width.saturating_mul(*multiplier), 8..=1024)?;
        }
        let (levels, divisor) = (model.multipliers.len(), 1 << model.multipliers.len());
        ensure!(
            data.grid.is_multiple_of(divisor),
            "data.grid is {}, but a network of {levels} levels needs a multiple of {divisor}",
            data.grid
        );

        within("train.epochs", train.epochs, 1..=10_000_000)?;
        within("train.max_steps", train.max_steps.unwrap_or(1), 1..)?;
        within("train.batch", train.batch, 1..=4096)?;
        within("train.learning_rate", train.learning_rate, 1e-12..=1.0)?;
        within("train.weight_decay", train.weight_decay, 0.0..=1.0)?;
        within("train.max_norm", train.max_norm, 1e-12..)?;
        within("train.ema", train.ema, 0.0..1.0)?;
        within("train.dropout", train.dropout, 0.0..1.0)?;
        within("train.spectrum_weight", train.spectrum_weight, 0.0..=1e3)?;
        within("sample.steps", sample.steps, 1..=100_000)?;
        within("sample.samples", sample.samples, 1..=100_000)
    }
}

fn within<T: PartialOrd + std::fmt::Debug>(
    key: &str,
    value: T,
    range: impl RangeBounds<T> + std::fmt::Debug,
) -> Result<()> {
    ensure!(range.contains(&value), "{key} is {value:?}, but must be in {range:?}");
    Ok(())
}
