//! How much work a config asks for.

use super::TrainConfig;

/// An epoch covers each box about once with crops, unless that would take more than this.
const MAX_CROPS_PER_EPOCH: usize = 1024;

/// A pair is one box of the data set, or one mock survey.
#[derive(Clone, Copy)]
pub struct Plan {
    pub training_pairs: usize,
    pub validation_pairs: usize,
    pub examples_per_epoch: usize,
    pub steps_per_epoch: usize,
    pub steps: usize,
}

impl Plan {
    /// Plans for splits of these sizes, which `train.max_pairs` cuts in proportion. It takes
    /// `crops_per_box` to cover a box.
    pub fn new(
        config: &TrainConfig,
        crops_per_box: usize,
        training: usize,
        validation: usize,
    ) -> Self {
        let training_pairs = config.pairs_used(training);
        let crops_per_pair = crops_per_box.min(MAX_CROPS_PER_EPOCH.div_ceil(training_pairs));
        let examples_per_epoch = training_pairs * crops_per_pair;
        let steps_per_epoch = examples_per_epoch.div_ceil(config.batch);
        let max_steps = config.max_steps.unwrap_or(usize::MAX);
        Self {
            training_pairs,
            validation_pairs: (validation * training_pairs).div_ceil(training),
            examples_per_epoch,
            steps_per_epoch,
            steps: (config.epochs * steps_per_epoch).min(max_steps),
        }
    }

    /// Counts the examples that are made for the network, which is none if it takes no steps.
    pub fn examples(self) -> usize {
        if self.steps > 0 {
            self.training_pairs + self.validation_pairs
        } else {
            0
        }
    }
}
