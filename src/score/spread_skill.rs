//! Whether error bars are right: the spread of an ensemble over the error of its mean.
//!
//! The mean of M samples of a right posterior with variance σ² misses the truth by a variance of
//! (1 + 1/M) σ². So the squared spread is the ensemble's variance times that factor.

use std::iter::Sum;

/// The sums behind a ratio of spread to skill, over any number of ensembles.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SpreadSkill {
    squared_spread: f64,
    squared_error: f64,
}

impl SpreadSkill {
    /// Adds an ensemble of this many samples, given its unbiased variance and the squared error of
    /// its mean. The two must be summed or averaged alike, over the same cells or modes.
    pub fn add(&mut self, samples: usize, variance: f64, squared_error: f64) {
        self.squared_spread += error_variance_factor(samples) * variance;
        self.squared_error += squared_error;
    }

    /// Returns spread over skill, which is 1 for right error bars. One sample gives NaN.
    pub fn ratio(&self) -> f64 {
        (self.squared_spread / self.squared_error).sqrt()
    }

    /// Returns the root-mean-square spread, if the sums are over this many values.
    pub fn rms_spread(&self, values: f64) -> f64 {
        (self.squared_spread / values).sqrt()
    }

    /// Returns the root-mean-square error of the mean, if the sums are over this many values.
    pub fn rms_error(&self, values: f64) -> f64 {
        (self.squared_error / values).sqrt()
    }
}

impl Sum for SpreadSkill {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.squared_spread += part.squared_spread;
            total.squared_error += part.squared_error;
        }
        total
    }
}

/// Returns 1 + 1/M, the expected squared error of the mean of M samples over their variance.
pub(super) fn error_variance_factor(samples: usize) -> f64 {
    1.0 + 1.0 / samples as f64
}
