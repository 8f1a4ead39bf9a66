//! How far training has come, and the learning rate that follows from that.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use crate::compute::Precision;
use crate::config::{Config, Schedule, TrainConfig};
use crate::infer::survey::SurveyConfig;
use crate::run::EpochMetrics;

/// A loss counts as converged up to this many times the least.
const CONVERGED: f64 = 1.05;

/// With the optimiser's state, this is all that a restart needs: every random draw is keyed by step.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub step: usize,
    pub seconds: f64,
    /// The training losses since the last validation.
    pub loss_sum: f64,
    pub loss_count: usize,
    pub history: Vec<EpochMetrics>,
    pub plateau: Plateau,
    /// Of the latest steps.
    pub precision: Option<Precision>,
}

impl Position {
    pub fn learning_rate(&self, config: &TrainConfig, step: usize, total_steps: usize) -> f64 {
        let warmup = ((step + 1) as f64 / (config.warmup_steps + 1) as f64).min(1.0);
        let decay = match config.schedule {
            Schedule::Plateau => 0.5_f64.powi(self.plateau.halvings),
            Schedule::Cosine => (1.0 + (PI * step as f64 / total_steps as f64).cos()) / 2.0,
        };
        config.learning_rate * warmup * decay
    }

    /// The epoch whose weights are kept. f_sc vanishes whenever the slope passes 1, however poor the fit, so it only
    /// chooses among epochs whose loss is near the least, as in the paper, where that had converged.
    pub fn best(&self, config: &Config) -> Option<&EpochMetrics> {
        let by_f_sc = config
            .survey
            .as_ref()
            .is_some_and(SurveyConfig::keeps_by_f_sc);
        let mut least = self.history.first()?.validation_loss;
        self.history.iter().reduce(|kept, next| {
            least = least.min(next.validation_loss);
            let measure = |epoch: &EpochMetrics| match epoch.f_sc.filter(|_| by_f_sc) {
                Some(f_sc) => (epoch.validation_loss > CONVERGED * least, f_sc),
                None => (false, epoch.validation_loss),
            };
            if measure(next) < measure(kept) {
                next
            } else {
                kept
            }
        })
    }
}

/// PyTorch's ReduceLROnPlateau, with a factor of ½ and its default threshold.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Plateau {
    best: Option<f64>,
    stale_epochs: usize,
    halvings: i32,
}

impl Plateau {
    pub fn observe(&mut self, loss: f64, patience: usize) {
        if self.best.is_none_or(|best| loss < best * (1.0 - 1e-4)) {
            (self.best, self.stale_epochs) = (Some(loss), 0);
        } else if self.stale_epochs == patience {
            (self.halvings, self.stale_epochs) = (self.halvings + 1, 0);
        } else {
            self.stale_epochs += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f_sc_chooses_only_among_converged_epochs() {
        let (config, _) = crate::config::load("paper/darkai512".as_ref(), &[]).unwrap();
        let mut position = Position::default();
        let kept = [(2.0, 1e-9), (1.0, 0.5), (1.02, 0.3), (0.99, 0.4), (1.5, 0.1), (0.9, 0.6)].map(|(loss, f_sc)| {
            let epoch = format!(r#"{{"epoch":{},"step":0,"train_loss":0,"validation_loss":{loss},"learning_rate":0,"seconds":0,"f_sc":{f_sc}}}"#, position.history.len());
            position.history.push(serde_json::from_str(&epoch).unwrap());
            position.best(&config).unwrap().epoch
        });
        assert_eq!(kept, [0, 1, 2, 2, 2, 5]);
    }

    #[test]
    fn the_rate_halves_once_patience_runs_out() {
        let mut plateau = Plateau::default();
        let halvings = [1.0, 0.9, 0.9, 0.95, 0.9, 0.9, 0.8, 0.8, 0.8, 0.8].map(|loss| {
            plateau.observe(loss, 2);
            plateau.halvings
        });
        assert_eq!(halvings, [0, 0, 0, 0, 1, 1, 1, 1, 1, 2]);
    }
}
