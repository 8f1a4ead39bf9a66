//! How much training a run was to have, and how much it has had.

use super::{RunFolder, TrainingData};
use crate::config::Config;
use crate::train::Plan;

/// Whether a run has had all the epochs that its config names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Finished,
    /// It is still training, or was killed, or has diverged.
    Unfinished {
        epochs_done: usize,
    },
    /// `train.max_steps` cuts it short.
    Trial {
        steps: usize,
    },
}

/// Plans training on splits of these sizes.
pub fn plan(config: &Config, training: usize, validation: usize) -> Plan {
    let (side, margin) = config.example_shape();
    let crops_per_box = config.data.grid.pow(3) / (side - 2 * margin).pow(3);
    Plan::new(&config.train, crops_per_box, training, validation)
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

    pub fn completion(&self) -> Completion {
        let epochs = self.config.train.epochs;
        let plan = self.plan();
        if plan.steps < epochs * plan.steps_per_epoch {
            return Completion::Trial { steps: plan.steps };
        }
        // A model that was shared without its history is taken to be finished.
        let history = self.checkpoints().history().unwrap_or_default();
        match history.last() {
            Some(last) if last.epoch < epochs => Completion::Unfinished {
                epochs_done: last.epoch,
            },
            _ => Completion::Finished,
        }
    }

    /// Says what a user of this model should know of its training, unless that is finished.
    pub fn caveat(&self) -> Option<String> {
        match self.completion() {
            Completion::Finished => None,
            Completion::Unfinished { epochs_done } => Some(format!(
                "this run is unfinished, after {epochs_done} of its {} epochs",
                self.config.train.epochs
            )),
            Completion::Trial { steps } => Some(format!(
                "this run is a trial, which train.max_steps cuts short at step {steps}"
            )),
        }
    }
}
