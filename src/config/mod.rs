//! A run's settings. `layers` builds them from presets, files and `--set`.

mod layers;
mod ranges;
mod upgrade;

use anyhow::{Result, ensure};
pub use layers::{DEFAULT_CACHE, load};
use serde::{Deserialize, Serialize};

use crate::compute::Compute;
use crate::datasets::DataConfig;
use crate::flow::{Layout, MethodConfig, Objective, Recipe, SamplingConfig, Tiles, Tiling};
use crate::infer::periodic::{Knowledge, PhysicsConfig};
use crate::infer::survey::pix2pix::Regression;
use crate::infer::survey::{self, Architecture, SurveyConfig};
use crate::nn::{Channels, ModelConfig, Network, Pix2Pix, Pix2PixShape, UNet};
use crate::runtime::random::Stream;

/// The most that training takes, and that the network is given at once.
pub const MAX_PERIODIC_GRID: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub data: DataConfig,
    pub method: MethodConfig,
    pub physics: PhysicsConfig,
    pub model: ModelConfig,
    pub train: TrainConfig,
    pub sample: SamplingConfig,
    /// With this, the data are mock surveys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub survey: Option<SurveyConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainConfig {
    /// With none, a run is its Gaussian posterior alone.
    pub epochs: usize,
    pub max_steps: Option<usize>,
    /// Training uses the first pairs of its split, up to this many. Zero takes them all.
    pub max_pairs: usize,
    /// Over all ranks.
    pub batch: usize,
    /// The most examples that go through the network at once. Their gradients add up to the batch's.
    pub micro_batch: Option<usize>,
    /// The side of the cubes that are cut from a box to train on. Zero takes it whole.
    pub crop: usize,
    /// Cells at each face of a crop that the loss leaves out.
    pub margin: usize,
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
    #[serde(default = "two_minutes")]
    pub checkpoint_seconds: f64,
}

fn two_minutes() -> f64 {
    120.0
}

impl TrainConfig {
    /// Examples that go through the network at once on each of this many `ranks`.
    pub fn piece(&self, ranks: usize) -> usize {
        self.batch
            .div_ceil(ranks)
            .min(self.micro_batch.unwrap_or(usize::MAX))
    }

    /// How many of the training split's pairs `max_pairs` allows.
    pub fn pairs_used(&self, available: usize) -> usize {
        if self.max_pairs > 0 {
            available.min(self.max_pairs)
        } else {
            available
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Plateau,
    Cosine,
}

impl Config {
    /// From the text of a run's `config.toml`, of any format version.
    pub fn from_stored(text: &str) -> Result<Self> {
        let config: Self = upgrade::upgrade(text.parse()?).try_into()?;
        config.validate()?;
        Ok(config)
    }

    /// The flow's.
    pub fn network(&self) -> Network {
        let (
            bands,
            Layout {
                targets, context, ..
            },
        ) = (self.method.space().channels(), self.layout());
        let stem = self.has_stem().then_some([context, targets]);
        let inputs = Channels {
            state: bands * targets,
            context: bands * context,
            stem,
        };
        Network::new(UNet::new(&self.model, inputs, self.weight_stream()))
    }

    pub fn has_stem(&self) -> bool {
        self.method.recipe == Recipe::Physics
    }

    /// How a box of this `grid` is cut up for the network.
    pub fn tiling(&self, grid: usize) -> Tiling {
        Tiling {
            stem: Tiles::new(grid, self.model.stem_reach(), 1),
            flow: Tiles::new(
                grid,
                self.model.reach(self.method.wavelets),
                self.side_divisor(),
            ),
        }
    }

    pub fn layout(&self) -> Layout {
        self.survey.as_ref().map_or(
            Layout::of_one_field(self.method.context_fields()),
            survey::flow::layout,
        )
    }

    /// If the network is that and not the flow's.
    pub fn pix2pix(&self) -> Option<(Regression<'_>, Pix2PixShape)> {
        let regression = Regression(
            self.survey
                .as_ref()
                .filter(|survey| survey.network == Architecture::Pix2pix)?,
        );
        let shape = regression.shape(self.data.grid, self.model.width);
        Some((regression, shape))
    }

    pub fn pix2pix_network(&self, shape: Pix2PixShape) -> Network<Pix2Pix> {
        Network::new(Pix2Pix::new(shape, self.weight_stream()))
    }

    fn weight_stream(&self) -> Stream {
        Stream::new(self.train.seed).named("weights")
    }

    pub fn objective(&self, compute: &Compute) -> Objective {
        let (side, margin) = self.example_shape();
        Objective::new(
            self.method,
            self.layout(),
            side,
            margin,
            self.train.spectrum_weight,
            compute,
        )
    }

    /// The side of a training example, and its margin. A whole box has none.
    pub fn example_shape(&self) -> (usize, usize) {
        let TrainConfig { crop, margin, .. } = self.train;
        let side = crop
            .min(self.data.grid)
            .next_multiple_of(self.side_divisor());
        if (1..self.data.grid).contains(&side) && self.pix2pix().is_none() {
            (side, margin)
        } else {
            (self.data.grid, 0)
        }
    }

    /// The wavelet transform and each level after the first halve a side.
    pub fn side_divisor(&self) -> usize {
        (1 << (self.model.multipliers.len() - usize::from(!self.method.wavelets))).max(2)
    }

    pub fn validate(&self) -> Result<()> {
        let Self {
            data,
            method,
            physics,
            model,
            train,
            sample,
            survey,
        } = self;
        let is_physics = method.recipe == Recipe::Physics;
        data.effects().check()?;
        layers::flatten(toml::Table::try_from(self)?)
            .iter()
            .try_for_each(|(key, value)| ranges::check(key, value))?;
        ensure!(
            is_physics || physics.cosmology == Knowledge::Unknown,
            "physics.cosmology is given, but only method.recipe = \"physics\" can use it"
        );
        match survey {
            Some(survey) => self.validate_survey(survey)?,
            None => ensure!(
                data.grid <= MAX_PERIODIC_GRID,
                "data.grid is {}, but must be from 8 to {MAX_PERIODIC_GRID}",
                data.grid
            ),
        }
        ranges::check(
            "data.validation + data.test",
            &(data.validation + data.test).into(),
        )?;
        ensure!(
            data.observation.is_some() == data.target.is_some(),
            "data.observation and data.target go together; give both"
        );

        ranges::check(
            "the length of model.multipliers",
            &(model.multipliers.len() as i64).into(),
        )?;
        ensure!(
            model.width.is_multiple_of(8),
            "model.width is {}, but must be a multiple of 8",
            model.width
        );
        for multiplier in &model.multipliers {
            ranges::check(
                "model.width × model.multipliers",
                &((model.width * multiplier) as i64).into(),
            )?;
        }
        if self.pix2pix().is_some() {
            return Ok(());
        }
        let (levels, divisor, (side, margin)) = (
            model.multipliers.len(),
            self.side_divisor(),
            self.example_shape(),
        );
        ensure!(
            data.grid.is_multiple_of(divisor),
            "data.grid is {}, but a network of {levels} levels needs a multiple of {divisor}",
            data.grid
        );
        ensure!(
            !(1..8).contains(&train.crop),
            "train.crop is {}, but must be at least 8, or 0 for none",
            train.crop
        );
        let most = side / 2 - 2;
        ensure!(
            margin.is_multiple_of(2) && margin <= most,
            "train.margin is {margin}, but must be even, from 0 to {most}"
        );
        ensure!(
            side == data.grid || !model.group_norm,
            "train.crop needs model.group_norm = false, since a crop's statistics are not the whole box's"
        );
        for (key, count) in [
            ("train.epochs", train.epochs),
            ("sample.steps", sample.steps),
        ] {
            ensure!(
                is_physics || count > 0,
                "{key} is 0, but must be at least 1 unless method.recipe = \"physics\""
            );
        }
        Ok(())
    }

    fn validate_survey(&self, survey: &SurveyConfig) -> Result<()> {
        let Self {
            data,
            method,
            physics,
            model,
            train,
            ..
        } = self;
        let for_periodic_boxes = [
            ("method.recipe", method.recipe != Recipe::Physics),
            ("physics.cosmology", physics.cosmology != Knowledge::Unknown),
            ("train.spectrum_weight", train.spectrum_weight > 0.0),
            ("data.observation", data.observation.is_some()),
            ("data.params", data.params.is_some()),
            (
                "data.noise, data.tracer_density or data.redshift_space",
                data.effects() != Default::default(),
            ),
        ];
        if let Some((key, _)) = for_periodic_boxes.iter().find(|(_, is_set)| *is_set) {
            anyhow::bail!("a survey's model cannot use {key}; leave it out");
        }
        ensure!(
            data.grid >= 16,
            "data.grid is {}, but a survey's must be at least 16",
            data.grid
        );
        ensure!(
            self.pix2pix().is_none() || train.epochs > 0,
            "train.epochs is 0, but pix2pix needs at least 1"
        );
        ensure!(
            self.pix2pix().is_none() || model.width <= 128,
            "model.width is {}, but pix2pix's must be at most 128",
            model.width
        );
        survey.validate(data.grid)
    }
}
