//! How much work a config asks for.

use crate::config::Config;

const MIN_VALIDATION_DRAWS: usize = 8;
const CROPS_PER_EPOCH: usize = 1024;

#[derive(Clone, Copy)]
pub struct Plan {
    pub training_pairs: usize,
    pub validation_pairs: usize,
    pub examples_per_epoch: usize,
    pub steps_per_epoch: usize,
    pub steps: usize,
}

impl Plan {
    /// Given the sizes of the two splits, which `train.max_pairs` cuts in proportion.
    pub fn new(config: &Config, training: usize, validation: usize) -> Self {
        let training_pairs = config.train.pairs_used(training);
        // An epoch covers each box about once with crops, unless that would take too many.
        let (side, margin) = config.example_shape();
        let crops = (config.data.grid.pow(3) / (side - 2 * margin).pow(3))
            .min(CROPS_PER_EPOCH.div_ceil(training_pairs));
        let steps_per_epoch = (training_pairs * crops).div_ceil(config.train.batch);
        Self {
            training_pairs,
            validation_pairs: (validation * training_pairs).div_ceil(training),
            examples_per_epoch: training_pairs * crops,
            steps_per_epoch,
            steps: (config.train.epochs * steps_per_epoch)
                .min(config.train.max_steps.unwrap_or(usize::MAX)),
        }
    }

    /// Examples in each epoch's validation.
    pub fn validation_draws(self) -> usize {
        MIN_VALIDATION_DRAWS.next_multiple_of(self.validation_pairs)
    }
}
