//! The cell-by-cell relation of an estimate y to the truth x.

use serde::{Deserialize, Serialize};

/// The moments and the joint histogram of the same cells.
#[derive(Clone)]
pub(super) struct Relation {
    pub moments: Moments,
    pub histogram: Histogram,
}

impl Relation {
    /// Starts with no cells, and a histogram that runs from −`limit` to `limit`.
    pub fn new(limit: f64) -> Self {
        Self {
            moments: Moments::default(),
            histogram: Histogram::new(limit),
        }
    }
}

/// Sums over cells of the powers of the truth x and the estimate y.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    cells: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
    yy: f64,
}

impl Moments {
    pub fn add(&mut self, truth: f32, estimate: f32) {
        let x = f64::from(truth);
        let y = f64::from(estimate);
        self.cells += 1.0;
        self.x += x;
        self.y += y;
        self.xx += x * x;
        self.xy += x * y;
        self.yy += y * y;
    }

    /// Joins the sums over several sets of cells.
    pub fn pooled(parts: &[Self]) -> Self {
        let mut total = Self::default();
        for part in parts {
            total.cells += part.cells;
            total.x += part.x;
            total.y += part.y;
            total.xx += part.xx;
            total.xy += part.xy;
            total.yy += part.yy;
        }
        total
    }

    /// Fits the line. Its numbers are not finite if no cell was added.
    pub fn line(&self) -> Line {
        let mean_x = self.x / self.cells;
        let mean_y = self.y / self.cells;
        let variance_x = self.xx / self.cells - mean_x * mean_x;
        let variance_y = self.yy / self.cells - mean_y * mean_y;
        let covariance = self.xy / self.cells - mean_x * mean_y;

        // The covariance matrix has its major axis at this angle, and this smaller eigenvalue.
        let half_difference = (variance_x - variance_y) / 2.0;
        let angle = 0.5 * covariance.atan2(half_difference);
        let minor_variance = (variance_x + variance_y) / 2.0 - covariance.hypot(half_difference);
        let squared_error = (self.xx - 2.0 * self.xy + self.yy) / self.cells;

        // Rounding can leave a variance of zero slightly negative.
        Line {
            slope: angle.tan(),
            scatter: minor_variance.abs().sqrt(),
            rms_error: squared_error.abs().sqrt(),
            truth_sigma: variance_x.sqrt(),
            correlation: covariance / (variance_x * variance_y).sqrt(),
        }
    }
}

/// The major axis of the covariance of truth and estimate, as in the DarkAI paper.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Line {
    pub slope: f64,
    /// The scatter is σ across the axis.
    pub scatter: f64,
    /// This is the root mean square of the estimate less the truth.
    pub rms_error: f64,
    pub truth_sigma: f64,
    pub correlation: f64,
}

impl Line {
    /// Returns the paper's measure of when to stop training: scatter² × |1 − slope|.
    pub fn f_sc(&self) -> f64 {
        self.scatter.powi(2) * (1.0 - self.slope).abs()
    }
}

/// Counts of cells by the truth and by the estimate, both from −`limit` to `limit`.
#[derive(Clone, Debug)]
pub struct Histogram {
    pub limit: f64,
    /// The counts are in C order, `[truth][estimate]`.
    pub counts: Vec<u64>,
}

impl Histogram {
    /// Each axis has this many bins. It is odd, so that one bin is centred on zero.
    pub const BINS: usize = 81;
    /// A field that is zero everywhere still needs bins of some width.
    const SMALLEST_LIMIT: f64 = 1e-12;

    pub fn new(limit: f64) -> Self {
        Self {
            limit: limit.max(Self::SMALLEST_LIMIT),
            counts: vec![0; Self::BINS * Self::BINS],
        }
    }

    /// Counts one cell. The end bins take all that lies beyond them.
    pub fn add(&mut self, truth: f32, estimate: f32) {
        let index = self.bin(truth) * Self::BINS + self.bin(estimate);
        self.counts[index] += 1;
    }

    fn bin(&self, value: f32) -> usize {
        let share_of_range = (f64::from(value) / self.limit + 1.0) / 2.0;
        ((share_of_range * Self::BINS as f64) as usize).min(Self::BINS - 1)
    }

    /// Returns the value at the centre of each bin.
    pub fn centres(&self) -> Vec<f64> {
        (0..Self::BINS)
            .map(|bin| self.limit * ((2 * bin + 1) as f64 / Self::BINS as f64 - 1.0))
            .collect()
    }

    /// Returns the probability densities of the truth and of the estimate.
    pub fn marginals(&self) -> [Vec<f64>; 2] {
        [
            self.density(|truth, _| truth),
            self.density(|_, estimate| estimate),
        ]
    }

    /// Returns the probability density of the estimate less the truth.
    pub fn differences(&self) -> Vec<f64> {
        let zero = Self::BINS / 2;
        self.density(|truth, estimate| (zero + estimate).saturating_sub(truth).min(Self::BINS - 1))
    }

    /// Returns a probability density, to whose bins `project` sends each pair of a truth's bin and
    /// an estimate's.
    fn density(&self, project: impl Fn(usize, usize) -> usize) -> Vec<f64> {
        let cells = self.counts.iter().sum::<u64>() as f64;
        let bin_width = 2.0 * self.limit / Self::BINS as f64;

        let mut density = vec![0.0; Self::BINS];
        for (index, &count) in self.counts.iter().enumerate() {
            let bin = project(index / Self::BINS, index % Self::BINS);
            density[bin] += count as f64 / cells / bin_width;
        }
        density
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The points lie ±5 along the direction (4, 3), and ±1 across it.
    #[test]
    fn the_major_axis_of_a_tilted_cross() {
        let mut moments = Moments::default();
        for (x, y) in [(4.0, 3.0), (-4.0, -3.0), (-0.6, 0.8), (0.6, -0.8)] {
            moments.add(x + 7.0, y);
        }

        let line = moments.line();
        assert!((line.slope - 0.75).abs() < 1e-6);
        assert!((line.scatter.powi(2) - 0.5).abs() < 1e-6);
        assert!((line.f_sc() - 0.125).abs() < 1e-6);
    }
}
