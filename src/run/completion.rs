//! How much training a run was to have, and how much it has had.

use super::{RunFolder, TrainingData};
use crate::config::Config;
use crate::train::Plan;

/// With fewer training boxes than this, most cosmologies lie outside those that were fitted. Five
/// boxes can leave error bars a third of their right size, and ten leave them a tenth too small.
const FEWEST_BOXES_FOR_MANY_COSMOLOGIES: usize = 10;

/// Whether a run has had all the epochs that its config names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Finished,
    /// It is still training, or was killed, or has diverged.
    Unfinished {
        epochs_done: usize,
    },
    /// A survey's flow has had its epochs, but its spread is yet to be matched to its errors.
    Unmatched,
    /// `train.max_steps` cuts it short.
    Trial {
        steps: usize,
    },
}

/// Plans training on splits of these sizes.
pub fn plan(config: &Config, training: usize, validation: usize) -> Plan {
    let crops_per_box = crops_per_box(config, config.example_shape());
    let mut corrector_pairs = 0;
    if !config.corrector.is_unused() {
        let used = config.train.pairs_used(training);
        corrector_pairs = Plan::pairs_for_correctors(config.data.grid, used);
    }
    Plan::new(
        &config.train,
        crops_per_box,
        corrector_pairs,
        training,
        validation,
    )
}

/// Plans the training of each corrector, beside the flow's `plan`, if the run has any.
pub fn corrector_plan(config: &Config, plan: Plan) -> Option<Plan> {
    /// These are the first of the pairs that the correctors do not train on.
    const VALIDATION_PAIRS: usize = 4;

    if plan.corrector_pairs == 0 {
        return None;
    }
    Some(Plan::new(
        &config.corrector_training(),
        crops_per_box(config, config.corrector_example_shape()),
        0,
        plan.corrector_pairs,
        plan.training_pairs.min(VALIDATION_PAIRS),
    ))
}

fn crops_per_box(config: &Config, (side, margin): (usize, usize)) -> usize {
    config.data.grid.pow(3) / (side - 2 * margin).pow(3)
}

impl TrainingData {
    /// Counts the data for training, validation and testing.
    pub fn split_sizes(&self) -> [usize; 3] {
        match self {
            Self::Boxes(pairs) => {
                let splits = &pairs.splits;
                [&splits.train, &splits.validation, &splits.test].map(Vec::len)
            }
            Self::Surveys(mocks) => [&mocks.train, &mocks.validation, &mocks.test].map(Vec::len),
        }
    }
}

impl RunFolder {
    pub fn plan(&self) -> Plan {
        let [training, validation, _] = self.data.split_sizes();
        plan(&self.config, training, validation)
    }

    /// Counts the steps that each of the run's correctors is to take.
    pub fn corrector_steps(&self) -> usize {
        corrector_plan(&self.config, self.plan()).map_or(0, |plan| plan.steps)
    }

    pub fn completion(&self) -> Completion {
        let epochs = self.config.train.epochs;
        let plan = self.plan();
        if plan.steps < epochs * plan.steps_per_epoch {
            return Completion::Trial { steps: plan.steps };
        }
        let corrector_steps = self.corrector_steps();
        if self.config.train.max_steps == Some(corrector_steps)
            && corrector_steps < self.config.corrector.max_steps
        {
            return Completion::Trial {
                steps: corrector_steps,
            };
        }
        // A model that was shared without its history is taken to be finished.
        let history = self.checkpoints().history().unwrap_or_default();
        match history.last() {
            Some(last) if last.epoch < epochs => Completion::Unfinished {
                epochs_done: last.epoch,
            },
            Some(_) if self.lacks_matched_spread() => Completion::Unmatched,
            _ => Completion::Finished,
        }
    }

    fn lacks_matched_spread(&self) -> bool {
        if !self.is_survey() || self.config.is_pix2pix() {
            return false;
        }
        let prior = self.prior();
        prior.is_ok_and(|prior| prior.spread.is_none() && !prior.is_from_0_6())
    }

    /// Tells whether the cosmology varies among too few training boxes to learn its effects.
    pub fn has_too_few_boxes(&self) -> bool {
        let ranges = self
            .pairs()
            .ok()
            .and_then(|pairs| pairs.summary.parameter_ranges());
        let varies = ranges.is_some_and(|ranges| ranges.spectrum_varies());
        varies && self.plan().used_pairs() < FEWEST_BOXES_FOR_MANY_COSMOLOGIES
    }

    /// Says what a user of this model should know of its training, if anything is amiss.
    pub fn caveat(&self) -> Option<String> {
        match self.completion() {
            Completion::Finished if self.has_too_few_boxes() => Some(format!(
                "this run spans many cosmologies with under {FEWEST_BOXES_FOR_MANY_COSMOLOGIES} \
                 training boxes, so its error bars may be far too small"
            )),
            Completion::Finished => None,
            Completion::Unfinished { epochs_done } => Some(format!(
                "this run is unfinished, after {epochs_done} of its {} epochs",
                self.config.train.epochs
            )),
            Completion::Unmatched => Some(
                "this run is unfinished, and its error bars may be a fifth too small until the same \
                 `train` command has matched them to the mocks"
                    .to_owned(),
            ),
            Completion::Trial { steps } => Some(format!(
                "this run is a trial, which train.max_steps cuts short at step {steps}"
            )),
        }
    }
}
