//! The statistics by which an observation is told to be of another kind than a model was trained on.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::flow::log_density;
use crate::grid::{Field, mean_and_variance, mean_of};

pub(super) struct Texture {
    /// The mean and the variance of [`log_density`].
    pub moments: (f64, f64),
    /// Its mean square step between neighbouring cells, over that variance.
    pub roughness: f64,
    /// Of δ itself.
    skewness: f64,
}

impl Texture {
    /// `trained` is the training fields' grid.
    pub fn of(observation: &Field, trained: usize) -> Self {
        let logarithm: Vec<f32> = observation
            .values()
            .iter()
            .map(|&delta| log_density(delta))
            .collect();
        let moments = mean_and_variance(&logarithm);
        let next_plane = &logarithm[observation.grid().pow(2)..];
        let steps: f64 = logarithm
            .iter()
            .zip(next_plane)
            .map(|(a, b)| f64::from(a - b).powi(2))
            .sum();
        let (mean, variance) = mean_and_variance(observation.values());
        let skewness =
            mean_of(observation.values(), |delta| (delta - mean).powi(3)) / variance.powf(1.5);
        // Below five times its chance scatter, √(6/cells), it says nothing.
        let skewness = skewness.max(5.0 * (6.0 / trained.pow(3) as f64).sqrt());
        Self {
            moments,
            roughness: steps / next_plane.len() as f64 / moments.1,
            skewness,
        }
    }
}

/// The range of a data set's observations. It decides only what is refused, so held-out pairs count too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pairs: usize,
    spread: [f64; 2],
    roughness: [f64; 2],
    skewness: [f64; 2],
}

impl Envelope {
    pub(super) fn of(textures: &[&Texture]) -> Self {
        let range = |statistic: fn(&Texture) -> f64| {
            let values = textures.iter().map(|texture| statistic(texture));
            values.fold([f64::MAX, 0.0], |[low, high], value| {
                [low.min(value), high.max(value)]
            })
        };
        Self {
            pairs: textures.len(),
            spread: range(|texture| texture.moments.1.sqrt()),
            roughness: range(|texture| texture.roughness),
            skewness: range(|texture| texture.skewness),
        }
    }

    /// If there are enough pairs to tell a sharper scheme by it.
    pub(super) fn max_roughness(&self) -> Option<f64> {
        (self.pairs >= 5).then(|| self.roughness[1] * self.widening(self.roughness))
    }

    /// A few pairs understate a range.
    fn widening(&self, [low, high]: [f64; 2]) -> f64 {
        (high / low).powf(3.0 / self.pairs as f64)
    }

    pub(super) fn check(&self, texture: &Texture, scheme: &str) -> Result<()> {
        // How far outside its range a value lies, as a factor, if that is past `margin`.
        let excess = |value: f64, range @ [low, high]: [f64; 2], margin: f64| {
            let (margin, factor) = (
                margin * self.widening(range),
                value / value.max(low).min(high),
            );
            if (1.0 / margin..margin).contains(&factor) {
                1.0
            } else {
                factor
            }
        };
        let spread = excess(texture.moments.1.sqrt(), self.spread, 1.5);
        ensure!(
            spread == 1.0,
            "log(1 + δ) varies {spread:.3} times as much as in the nearest training field; is this δ at the model's \
             redshift, in cells of the model's size, gridded with {scheme}?"
        );
        ensure!(
            excess(texture.skewness, self.skewness, 2.5) >= 1.0,
            "it has none of the skewness that gravity gave the training fields; is it a logarithm, or a linear field?"
        );
        let roughness = excess(texture.roughness, self.roughness, 1.7);
        ensure!(
            roughness == 1.0,
            "from cell to cell it is {roughness:.2} times as rough as the nearest training field; was it gridded with \
             {scheme}, and not smoothed or made noisier?"
        );
        Ok(())
    }
}
