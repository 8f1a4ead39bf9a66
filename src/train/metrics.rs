//! What training records about each epoch.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct EpochMetrics {
    pub epoch: usize,
    pub step: usize,
    pub train_loss: f64,
    pub validation_loss: f64,
    pub learning_rate: f64,
    /// The time spent training so far, over all restarts.
    pub seconds: f64,
    /// This and the next score samples of the validation data, at the few epochs that draw them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vrmse: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread_skill: Option<f64>,
    /// The DarkAI paper's measure, which only its network has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub f_sc: Option<f64>,
}

/// How well the network does on the validation examples.
pub struct Validation {
    pub loss: f64,
    pub f_sc: Option<f64>,
}

/// How well samples from the saved weights match the validation data. A falling loss does not show
/// that the error bars are right.
pub struct Calibration {
    pub vrmse: Option<f64>,
    pub spread_skill: Option<f64>,
    /// Those scores and more, in words.
    pub summary: String,
}
