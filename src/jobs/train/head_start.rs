//! Starts a run's networks from those of a ready-made model. The filters are always fitted afresh.

use anyhow::{Context, Result, ensure};
use burn::module::Module;

use crate::compute::Precision;
use crate::config::Config;
use crate::infer::Encoding;
use crate::infer::stages::Lesson;
use crate::nn::Network;
use crate::run::{Fit, RunFolder};
use crate::runtime::choice::Choice;

/// The model that `train.start_from` names, whose networks have the shapes of the run's.
pub(super) struct HeadStart(RunFolder);

impl HeadStart {
    pub fn of(config: &Config) -> Result<Option<Self>> {
        let Some(name) = &config.train.start_from else {
            return Ok(None);
        };
        let source = RunFolder::ready_made(name)?;
        let own = &source.config;
        let has_same_networks = config.survey.is_none()
            && config.method == own.method
            && config.model == own.model
            && config.physics.first_guess == own.physics.first_guess
            && config.corrector.blocks == own.corrector.blocks
            && config.corrector.width == own.corrector.width;
        ensure!(
            has_same_networks,
            "{}: this config's networks differ from this ready-made model's; use {} lh{}, with its \
             [model] and [corrector] sizes as they are, and at least one epoch",
            source.folder.display(),
            Choice::Config,
            own.data.full_grid.unwrap_or(own.data.grid)
        );
        Ok(Some(Self(source)))
    }

    pub fn flow_weights(&self, network: &Network<impl Module>) -> Result<Vec<f32>> {
        self.0.checkpoints().weights(network)
    }

    pub fn corrector_weights(&self, lesson: &Lesson) -> Result<Vec<f32>> {
        let mut weights = None;
        if let Fit::Boxes(Encoding::Whitened(physics)) = self.0.fit(Precision::F32)? {
            let mut correctors = physics.correctors().iter();
            let same =
                correctors.find(|one| (one.stage, one.shape) == (lesson.stage, lesson.shape));
            weights = same.map(|corrector| corrector.weights.clone());
        }
        weights.with_context(|| {
            format!(
                "{}: that model is for matter, and haloes or galaxies give a network other inputs; \
                 train from scratch, without train.start_from",
                self.0.folder.display()
            )
        })
    }
}
