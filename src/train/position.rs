//! How far training has come, and the learning rate that follows from that.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use super::{EpochMetrics, Schedule, TrainConfig};
use crate::compute::Precision;

/// A loss counts as converged up to this many times the least.
const CONVERGED: f64 = 1.05;
/// A loss must fall by this fraction to end a plateau.
const PLATEAU_THRESHOLD: f64 = 1e-4;

/// With the optimiser's state, this is all that a restart needs, as random draws go by the step.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    pub step: usize,
    pub(super) seconds: f64,
    /// The sum of the training losses since the last validation.
    pub(super) loss_sum: f64,
    pub(super) loss_count: usize,
    pub(super) history: Vec<EpochMetrics>,
    pub(super) plateau: Plateau,
    /// The precision of the latest steps.
    pub precision: Option<Precision>,
    /// The release that took them.
    pub program: Option<String>,
    /// Adding these to the first epochs' validation losses makes them comparable with new ones.
    #[serde(default)]
    loss_offsets: Vec<f64>,
}

impl Position {
    pub(super) fn learning_rate(&self, config: &TrainConfig, step: usize, steps: usize) -> f64 {
        let warmup = ((step + 1) as f64 / (config.warmup_steps + 1) as f64).min(1.0);
        let decay = match config.schedule {
            Schedule::Plateau => 0.5_f64.powi(self.plateau.halvings),
            Schedule::Cosine => (1.0 + (PI * step as f64 / steps as f64).cos()) / 2.0,
        };
        config.learning_rate * warmup * decay
    }

    pub(super) fn mean_loss(&self) -> f64 {
        self.loss_sum / self.loss_count as f64
    }

    /// Takes note that validation now gives a loss higher by `offset` for the same weights.
    pub(super) fn shift_past_losses(&mut self, offset: f64) {
        self.loss_offsets.resize(self.history.len(), 0.0);
        for total in &mut self.loss_offsets {
            *total += offset;
        }
        if let Some(best) = &mut self.plateau.best {
            *best += offset;
        }
    }

    /// Gives the validation loss of an epoch in the history, as it would be measured now.
    pub(super) fn comparable_loss(&self, index: usize) -> f64 {
        let offset = self.loss_offsets.get(index).copied().unwrap_or(0.0);
        self.history[index].validation_loss + offset
    }

    /// Finds the place in the history of the epoch whose weights are kept.
    ///
    /// f_sc vanishes whenever the slope passes 1, however poor the fit. So it only chooses among
    /// epochs whose loss is near the least, as in the paper, where the loss had converged.
    pub(super) fn best(&self, by_f_sc: bool) -> Option<usize> {
        if self.history.is_empty() {
            return None;
        }
        let mut least_loss = f64::INFINITY;
        let mut best = 0;
        for index in 0..self.history.len() {
            least_loss = least_loss.min(self.comparable_loss(index));
            let badness = |index: usize| {
                let loss = self.comparable_loss(index);
                match self.history[index].f_sc {
                    Some(f_sc) if by_f_sc => (loss > CONVERGED * least_loss, f_sc),
                    _ => (false, loss),
                }
            };
            if badness(index) < badness(best) {
                best = index;
            }
        }
        Some(best)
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
        let has_improved = self
            .best
            .is_none_or(|best| loss < best * (1.0 - PLATEAU_THRESHOLD));
        if has_improved {
            self.best = Some(loss);
            self.stale_epochs = 0;
        } else if self.stale_epochs == patience {
            self.halvings += 1;
            self.stale_epochs = 0;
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
        let losses = [2.0, 1.0, 1.02, 0.99, 1.5, 0.9];
        let f_scs = [1e-9, 0.5, 0.3, 0.4, 0.1, 0.6];
        let mut position = Position::default();
        let mut kept = Vec::new();
        for (validation_loss, f_sc) in losses.into_iter().zip(f_scs) {
            position.history.push(EpochMetrics {
                validation_loss,
                f_sc: Some(f_sc),
                ..EpochMetrics::default()
            });
            kept.push(position.best(true).unwrap());
        }
        assert_eq!(kept, [0, 1, 2, 2, 2, 5]);
    }

    #[test]
    fn a_better_epoch_is_kept_though_new_noise_raises_every_loss() {
        let epoch = |validation_loss| EpochMetrics {
            validation_loss,
            ..EpochMetrics::default()
        };
        let mut position = Position {
            history: vec![epoch(2.0), epoch(1.0)],
            ..Position::default()
        };
        position.shift_past_losses(0.5);

        position.history.push(epoch(1.6));
        assert_eq!(position.best(false), Some(1));
        position.history.push(epoch(1.4));
        assert_eq!(position.best(false), Some(3));
    }

    #[test]
    fn the_rate_halves_once_patience_runs_out() {
        let mut plateau = Plateau::default();
        let mut halvings = Vec::new();
        for loss in [1.0, 0.9, 0.9, 0.95, 0.9, 0.9, 0.8, 0.8, 0.8, 0.8] {
            plateau.observe(loss, 2);
            halvings.push(plateau.halvings);
        }
        assert_eq!(halvings, [0, 0, 0, 0, 1, 1, 1, 1, 1, 2]);
    }
}
