//! The cell-by-cell relation of an estimate to the truth.

use serde::{Deserialize, Serialize};

/// Sums of 1, x, y, x², xy and y², for the truth x and the estimate y.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moments([f64; 6]);

/// The major axis of their covariance, as in the DarkAI paper.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Line {
    pub slope: f64,
    /// σ across that axis.
    pub scatter: f64,
    /// Of y − x.
    pub rms_error: f64,
    pub truth_sigma: f64,
    pub correlation: f64,
}

impl Moments {
    pub fn add(&mut self, truth: f32, estimate: f32) {
        let (x, y) = (f64::from(truth), f64::from(estimate));
        self.0
            .iter_mut()
            .zip([1.0, x, y, x * x, x * y, y * y])
            .for_each(|(sum, term)| *sum += term);
    }

    pub fn pooled(parts: &[Self]) -> Self {
        Self(std::array::from_fn(|term| {
            parts.iter().map(|part| part.0[term]).sum()
        }))
    }

    /// Not finite without cells.
    pub fn line(&self) -> Line {
        let [_, x, y, xx, xy, yy] = self.0.map(|sum| sum / self.0[0]);
        let (a, b, c) = (xx - x * x, xy - x * y, yy - y * y);
        Line {
            slope: (0.5 * (2.0 * b).atan2(a - c)).tan(),
            scatter: ((a + c) / 2.0 - b.hypot((a - c) / 2.0)).abs().sqrt(),
            rms_error: (xx - 2.0 * xy + yy).abs().sqrt(),
            truth_sigma: a.sqrt(),
            correlation: b / (a * c).sqrt(),
        }
    }
}

impl Line {
    /// The paper's measure of when to stop training.
    pub fn f_sc(&self) -> f64 {
        self.scatter.powi(2) * (1.0 - self.slope).abs()
    }
}

/// Counts of cells by the truth and by the estimate, both from −`limit` to `limit`.
#[derive(Clone, Debug)]
pub struct Histogram {
    pub limit: f64,
    /// `[truth][estimate]`.
    pub counts: Vec<u64>,
}

impl Histogram {
    pub const BINS: usize = 81;

    pub fn new(limit: f64) -> Self {
        Self {
            limit: limit.max(1e-12),
            counts: vec![0; Self::BINS * Self::BINS],
        }
    }

    /// The end bins take all that lies beyond them.
    pub fn add(&mut self, truth: f32, estimate: f32) {
        let bin = |value: f32| {
            (((f64::from(value) / self.limit + 1.0) / 2.0 * Self::BINS as f64) as usize)
                .min(Self::BINS - 1)
        };
        self.counts[bin(truth) * Self::BINS + bin(estimate)] += 1;
    }

    pub fn centres(&self) -> Vec<f64> {
        (0..Self::BINS)
            .map(|bin| self.limit * ((2 * bin + 1) as f64 / Self::BINS as f64 - 1.0))
            .collect()
    }

    /// The probability density over the bin that `of` gives for a truth's and an estimate's.
    fn density(&self, of: impl Fn(usize, usize) -> usize) -> Vec<f64> {
        let (mut density, total) = (
            vec![0.0; Self::BINS],
            self.counts.iter().sum::<u64>() as f64,
        );
        for (index, &count) in self.counts.iter().enumerate() {
            density[of(index / Self::BINS, index % Self::BINS)] +=
                count as f64 / total * Self::BINS as f64 / (2.0 * self.limit);
        }
        density
    }

    /// Of the truth, and of the estimate.
    pub fn marginals(&self) -> [Vec<f64>; 2] {
        [
            self.density(|truth, _| truth),
            self.density(|_, estimate| estimate),
        ]
    }

    /// Of the estimate less the truth.
    pub fn differences(&self) -> Vec<f64> {
        self.density(|truth, estimate| {
            (estimate + Self::BINS / 2)
                .saturating_sub(truth)
                .min(Self::BINS - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Points ±5 along the direction (4, 3) and ±1 across it.
    #[test]
    fn the_major_axis_of_a_tilted_cross() {
        let mut moments = Moments::default();
        [(4.0, 3.0), (-4.0, -3.0), (-0.6, 0.8), (0.6, -0.8)]
            .into_iter()
            .for_each(|(x, y)| moments.add(x + 7.0, y));
        let line = moments.line();
        assert!(
            (line.slope - 0.75).abs() < 1e-6
                && (line.scatter.powi(2) - 0.5).abs() < 1e-6
                && (line.f_sc() - 0.125).abs() < 1e-6
        );
    }
}
