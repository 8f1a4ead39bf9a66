//! Whether the truth looks like one more sample: ranks, coverage, CRPS and moments, cell by cell.

use std::f64::consts::FRAC_PI_2;

use crate::grid::HostEnsemble;
use crate::grid::mean_and_variance;

/// The shares of a Gaussian within 1σ, and the usual 95%.
const LEVELS: [f64; 2] = [0.6827, 0.95];

/// One truth's samples as they arrive. Its memory does not grow with their number.
pub(super) struct Tally<'a> {
    truth: &'a [f32],
    pub ensemble: HostEnsemble,
    samples_below: Vec<u32>,
    last: Vec<f32>,
    /// Sums over samples of the mean |sample − truth|, and of the mean |sample − the last one|.
    distances: [f64; 2],
}

impl<'a> Tally<'a> {
    pub fn new(truth: &'a [f32]) -> Self {
        let cells = truth.len();
        Self {
            truth,
            ensemble: HostEnsemble::new(cells),
            samples_below: vec![0; cells],
            last: Vec::new(),
            distances: [0.0; 2],
        }
    }

    pub fn add(&mut self, sample: &[f32]) {
        self.ensemble.add(sample);
        for ((below, value), truth) in self.samples_below.iter_mut().zip(sample).zip(self.truth) {
            *below += u32::from(value < truth);
        }
        for (sum, other) in self.distances.iter_mut().zip([self.truth, &self.last]) {
            *sum += sample
                .iter()
                .zip(other)
                .map(|(a, b)| f64::from(a - b).abs())
                .sum::<f64>()
                / sample.len() as f64;
        }
        sample.clone_into(&mut self.last);
    }

    /// The share of cells with 0 to M samples below the truth. A right posterior makes these equal.
    pub fn ranks(&self) -> Vec<f64> {
        let mut counts = vec![0.0; self.ensemble.count() + 1];
        self.samples_below
            .iter()
            .for_each(|&below| counts[below as usize] += 1.0);
        counts
            .into_iter()
            .map(|count| count / self.truth.len() as f64)
            .collect()
    }

    /// E|X − truth| − ½ E|X − X′|, with X′ the sample before X, which is unbiased for any M ≥ 2.
    pub fn crps(&self) -> f64 {
        let (count, [to_truth, to_last]) = (self.ensemble.count() as f64, self.distances);
        to_truth / count - 0.5 * to_last / (count - 1.0)
    }

    /// The share of cells whose truth is within mean ± t σ √(1 + 1/M), at each of the [`LEVELS`].
    /// Student's t allows for the samples being few.
    pub fn coverage(&self) -> [f64; 2] {
        let count = self.ensemble.count();
        LEVELS.map(|level| {
            if count < 2 {
                return f64::NAN;
            }
            let reach =
                (student_quantile(level, count - 1).powi(2) * (1.0 + 1.0 / count as f64)) as f32;
            let cells = self
                .ensemble
                .mean()
                .iter()
                .zip(self.truth)
                .zip(self.ensemble.variance());
            let inside = cells
                .filter(|((mean, truth), variance)| (*mean - *truth).powi(2) <= reach * variance);
            inside.count() as f64 / self.truth.len() as f64
        })
    }
}

/// The t within which a share `level` lies. With t = √ν tan φ, the density in φ is cos^(ν − 1) φ.
fn student_quantile(level: f64, degrees: usize) -> f64 {
    const POINTS: usize = 20_000;
    let nu = degrees as f64;
    let step = FRAC_PI_2.min(10.0 / nu.sqrt()) / POINTS as f64;
    let running = (0..POINTS).scan(0.0, |sum, i| {
        *sum += ((i as f64 + 0.5) * step).cos().powf(nu - 1.0);
        Some(*sum)
    });
    let running: Vec<f64> = running.collect();
    let point = running.partition_point(|sum| *sum < level * running[POINTS - 1]);
    nu.sqrt() * ((point as f64 + 0.5) * step).tan()
}

/// The skewness and the excess kurtosis, both zero for a Gaussian.
pub(super) fn shape(values: &[f32]) -> [f64; 2] {
    let (mean, variance) = mean_and_variance(values);
    let moment = |power| {
        values
            .iter()
            .map(|&value| (f64::from(value) - mean).powi(power))
            .sum::<f64>()
            / values.len() as f64
    };
    [
        moment(3) / variance.powf(1.5),
        moment(4) / variance.powi(2) - 3.0,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::random::{Stream, normal_values};

    #[test]
    fn quantiles_match_students_table() {
        for (degrees, tabulated) in [(1, 12.706), (3, 3.182), (15, 2.131), (99_999, 1.960)] {
            assert!(
                (student_quantile(0.95, degrees) / tabulated - 1.0).abs() < 2e-3,
                "{degrees}"
            );
        }
    }

    #[test]
    fn an_exponential_has_a_skewness_of_2_and_a_kurtosis_of_6() {
        let (a, b) = (
            normal_values(Stream::new(1), 1 << 20),
            normal_values(Stream::new(2), 1 << 20),
        );
        let [skewness, kurtosis] = shape(
            &a.iter()
                .zip(b)
                .map(|(a, b)| a * a + b * b)
                .collect::<Vec<_>>(),
        );
        assert!(
            (skewness - 2.0).abs() < 0.03 && (kurtosis - 6.0).abs() < 0.3,
            "{skewness}, {kurtosis}"
        );
    }
}
