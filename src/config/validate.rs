//! Checks that a config's values are in range and fit together.

use anyhow::{Result, ensure};
use toml::Table;

use super::SurveyConfig;
use super::settings::flatten;
use super::{Config, MAX_PERIODIC_GRID, ranges};
use crate::flow::Recipe;
use crate::infer::stages::Knowledge;

const MIN_CROP: usize = 8;
const MIN_SURVEY_GRID: usize = 16;
const MAX_PIX2PIX_WIDTH: usize = 128;

impl Config {
    /// Fails at the first setting that cannot be used, and names its key.
    pub fn validate(&self) -> Result<()> {
        self.data.effects().check()?;
        for (key, value) in flatten(Table::try_from(self)?) {
            ranges::check(&key, &value)?;
        }
        ensure!(
            self.method.recipe == Recipe::Physics || self.physics.cosmology == Knowledge::Unknown,
            "physics.cosmology is given, but only method.recipe = \"physics\" can use it"
        );

        match &self.survey {
            Some(survey) => self.validate_survey(survey)?,
            None => ensure!(
                self.data.grid <= MAX_PERIODIC_GRID,
                "data.grid is {}, but must be from 8 to {MAX_PERIODIC_GRID}",
                self.data.grid
            ),
        }
        self.validate_data()?;
        self.validate_widths()?;
        if !self.corrector.is_unused() {
            self.validate_corrector_crop()?;
        }
        if !self.is_pix2pix() {
            self.validate_sides()?;
            self.validate_counts()?;
        }
        Ok(())
    }

    fn validate_data(&self) -> Result<()> {
        let data = &self.data;
        let held_out = data.validation + data.test;
        ranges::check("data.validation + data.test", &held_out.into())?;
        ensure!(
            data.full_grid
                .is_none_or(|full| full > data.grid && self.takes_larger_boxes()),
            "data.full_grid must be larger than data.grid, and needs a method that can sample \
             boxes larger than its training boxes; leave it out"
        );
        ensure!(
            data.observation.is_some() || data.target.is_none(),
            "data.target needs data.observation; give both"
        );
        Ok(())
    }

    fn validate_widths(&self) -> Result<()> {
        let model = &self.model;
        let levels = model.multipliers.len() as i64;
        ranges::check("the length of model.multipliers", &levels.into())?;
        ensure!(
            model.width.is_multiple_of(8),
            "model.width is {}, but must be a multiple of 8",
            model.width
        );
        for multiplier in &model.multipliers {
            let channels = (model.width * multiplier) as i64;
            ranges::check("model.width × model.multipliers", &channels.into())?;
        }
        Ok(())
    }

    /// Checks that the flow's U-Net can take the box, or the crops that are cut from it.
    fn validate_sides(&self) -> Result<()> {
        let grid = self.data.grid;
        let levels = self.model.multipliers.len();
        let divisor = self.side_divisor();
        ensure!(
            grid.is_multiple_of(divisor),
            "data.grid is {grid}, but a network of {levels} levels needs a multiple of {divisor}"
        );

        let crop = self.train.crop;
        ensure!(
            crop == 0 || crop >= MIN_CROP,
            "train.crop is {crop}, but must be at least {MIN_CROP}, or 0 for none"
        );

        let (side, margin) = self.example_shape();
        let max_margin = side / 2 - 2;
        ensure!(
            margin.is_multiple_of(2) && margin <= max_margin,
            "train.margin is {margin}, but must be even, from 0 to {max_margin}"
        );
        ensure!(
            side == grid || !self.model.group_norm,
            "train.crop needs model.group_norm = false, since a crop's statistics are not the \
             whole box's"
        );
        Ok(())
    }

    fn validate_corrector_crop(&self) -> Result<()> {
        let crop = self.corrector.crop;
        ensure!(
            crop == 0 || (crop >= MIN_CROP && crop.is_multiple_of(2)),
            "corrector.crop is {crop}, but must be even and at least {MIN_CROP}, or 0 for none"
        );
        let (side, margin) = self.corrector_example_shape();
        let max_margin = side / 2 - 2;
        ensure!(
            margin <= max_margin,
            "corrector.margin is {margin}, but must be from 0 to {max_margin}"
        );
        Ok(())
    }

    /// Only the physics recipe has an answer without its flow: the Gaussian posterior.
    fn validate_counts(&self) -> Result<()> {
        if self.method.recipe == Recipe::Physics {
            return Ok(());
        }
        let counts = [
            ("train.epochs", self.train.epochs),
            ("sample.steps", self.sample.steps),
        ];
        for (key, count) in counts {
            ensure!(
                count > 0,
                "{key} is 0, but must be at least 1 unless method.recipe = \"physics\""
            );
        }
        Ok(())
    }

    fn validate_survey(&self, survey: &SurveyConfig) -> Result<()> {
        let data = &self.data;
        let only_for_boxes = [
            ("method.recipe", self.method.recipe != Recipe::Physics),
            (
                "physics.cosmology",
                self.physics.cosmology != Knowledge::Unknown,
            ),
            ("train.spectrum_weight", self.train.spectrum_weight > 0.0),
            ("data.observation", data.observation.is_some()),
            ("data.params", data.params.is_some()),
            (
                "data.noise, data.tracer_density or data.redshift_space",
                data.effects() != Default::default(),
            ),
        ];
        for (key, is_set) in only_for_boxes {
            ensure!(!is_set, "a survey's model cannot use {key}; leave it out");
        }
        ensure!(
            data.grid >= MIN_SURVEY_GRID,
            "data.grid is {}, but a survey's must be at least {MIN_SURVEY_GRID}",
            data.grid
        );

        if self.is_pix2pix() {
            ensure!(
                self.train.epochs > 0,
                "train.epochs is 0, but pix2pix needs at least 1"
            );
            ensure!(
                self.model.width <= MAX_PIX2PIX_WIDTH,
                "model.width is {}, but pix2pix's must be at most {MAX_PIX2PIX_WIDTH}",
                self.model.width
            );
        }
        survey.validate(data.grid)
    }
}
