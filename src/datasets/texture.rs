//! The statistics that show an observation to be of another kind than a model was trained on.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::grid::{Field, Lattice, mean_and_variance, mean_of};
use crate::infer::log_density;

// Each statistic may lie outside the range of the training data by this factor.
const SPREAD_MARGIN: f64 = 1.5;
const SKEWNESS_MARGIN: f64 = 2.5;
const ROUGHNESS_MARGIN: f64 = 1.7;
/// It takes this many pairs for their roughness to show that a field has a sharper scheme.
const MIN_PAIRS_FOR_ROUGHNESS: usize = 5;

/// How clumpy and how smooth an observation is.
pub(super) struct Texture {
    /// The mean of [`log_density`].
    pub log_mean: f64,
    /// The variance of [`log_density`].
    pub log_variance: f64,
    /// The mean square step of [`log_density`] between neighbouring cells, over its variance.
    pub roughness: f64,
    /// The skewness of δ itself.
    skewness: f64,
}

impl Texture {
    pub fn of(observation: &Field, training_grid: usize) -> Self {
        let delta = observation.values();
        let lattice = Lattice::on_host(observation.grid(), observation.box_size());
        let logarithm = log_density(&lattice.grid(observation)).into_vec();
        let logarithm = logarithm.expect("the host's values can be read");
        let (log_mean, log_variance) = mean_and_variance(&logarithm);

        let next_plane = &logarithm[observation.grid().pow(2)..];
        let square_steps: f64 = std::iter::zip(&logarithm, next_plane)
            .map(|(here, next)| f64::from(here - next).powi(2))
            .sum();

        let (mean, variance) = mean_and_variance(delta);
        let skewness = mean_of(delta, |delta| (delta - mean).powi(3)) / variance.powf(1.5);
        // A skewness says nothing below five times its chance scatter, which is √(6/cells).
        let least_skewness = 5.0 * (6.0 / training_grid.pow(3) as f64).sqrt();

        Self {
            log_mean,
            log_variance,
            roughness: square_steps / next_plane.len() as f64 / log_variance,
            skewness: skewness.max(least_skewness),
        }
    }

    /// Returns the standard deviation of [`log_density`].
    pub fn spread(&self) -> f64 {
        self.log_variance.sqrt()
    }
}

/// The least and the greatest of each statistic among a data set's observations. It decides only
/// what is refused, so held-out pairs count too.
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
            let values = || textures.iter().map(|texture| statistic(texture));
            let low = values().fold(f64::MAX, f64::min);
            let high = values().fold(0.0, f64::max);
            [low, high]
        };
        Self {
            pairs: textures.len(),
            spread: range(Texture::spread),
            roughness: range(|texture| texture.roughness),
            skewness: range(|texture| texture.skewness),
        }
    }

    /// Returns the greatest roughness to expect, if there are enough pairs to tell.
    pub(super) fn max_roughness(&self) -> Option<f64> {
        if self.pairs < MIN_PAIRS_FOR_ROUGHNESS {
            return None;
        }
        let [_, high] = self.roughness;
        Some(high * self.widening(self.roughness))
    }

    /// Refuses a texture that lies far outside. `scheme` names the training fields' in messages.
    pub(super) fn check(&self, texture: &Texture, scheme: &str) -> Result<()> {
        let spread = self.excess(texture.spread(), self.spread, SPREAD_MARGIN);
        ensure!(
            spread == 1.0,
            "log(1 + δ) varies {spread:.3} times as much as in the nearest training field; is \
             this δ at the model's redshift, in cells of the model's size, gridded with {scheme}?"
        );

        let skewness = self.excess(texture.skewness, self.skewness, SKEWNESS_MARGIN);
        ensure!(
            skewness >= 1.0,
            "it has none of the skewness that gravity gave the training fields; is it a \
             logarithm, or a linear field?"
        );

        let roughness = self.excess(texture.roughness, self.roughness, ROUGHNESS_MARGIN);
        ensure!(
            roughness == 1.0,
            "from cell to cell it is {roughness:.2} times as rough as the nearest training field; \
             was it gridded with {scheme}, and not smoothed or made noisier?"
        );
        Ok(())
    }

    /// Returns a value's ratio to the nearer end of its range, or just 1 if it is within `margin`.
    fn excess(&self, value: f64, range: [f64; 2], margin: f64) -> f64 {
        let [low, high] = range;
        let ratio = value / value.max(low).min(high);
        let margin = margin * self.widening(range);
        if (1.0 / margin..margin).contains(&ratio) {
            1.0
        } else {
            ratio
        }
    }

    /// Returns the factor by which so few pairs may understate a range.
    fn widening(&self, [low, high]: [f64; 2]) -> f64 {
        (high / low).powf(3.0 / self.pairs as f64)
    }
}
