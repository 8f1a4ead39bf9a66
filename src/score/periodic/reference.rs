//! What a right sample scores in the predictive check, and how far chance moves that.

use std::f64::consts::FRAC_2_PI;

use anyhow::Result;

use super::{PairScorer, Scores};
use crate::grid::{Grid, SpectrumBins};
use crate::score::Metric;

/// The scores of one observation of a start against another of the same start.
pub struct Reference {
    pub scores: Scores,
    ck_scatter: f64,
    tk_scatter: f64,
}

impl Reference {
    /// Scores two observations that differ only in their fine modes, tracers and noise.
    ///
    /// Over N Gaussian modes whose correlation is C, the measured C has the variance (1 − C²)²/2N,
    /// and T has (1 − C²)/2N. That of |T − 1| is smaller by the factor 1 − 2/π.
    pub fn between(first: &Grid, second: &Grid) -> Result<Self> {
        let mut scorer = PairScorer::new(first)?;
        scorer.add(second)?;
        let scores = Scores::of(&[scorer.finish()?]);
        let modes = SpectrumBins::to_nyquist(first.lattice()).modes;

        let mut ck_variances = 0.0;
        let mut tk_variances = 0.0;
        for (correlation, &count) in scores.curves.correlation.mean.iter().zip(&modes) {
            let unshared = (1.0 - correlation.powi(2)).max(0.0);
            ck_variances += unshared.powi(2) / (2 * count) as f64;
            tk_variances += (1.0 - FRAC_2_PI) * unshared / (2 * count) as f64;
        }

        // A score is a mean over the bins, and both the sample's and this one scatter.
        let scatter = |variances: f64| (2.0 * variances).sqrt() / modes.len() as f64;
        Ok(Self {
            scores,
            ck_scatter: scatter(ck_variances),
            tk_scatter: scatter(tk_variances),
        })
    }

    /// Gives σ of the difference between a right sample's score and the one here. It is NaN for any
    /// metric but those of C(k) and T(k).
    pub fn scatter(&self, metric: Metric) -> f64 {
        match metric {
            Metric::Ck => self.ck_scatter,
            Metric::Tk => self.tk_scatter,
            _ => f64::NAN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};
    use crate::runtime::random::Stream;

    #[test]
    fn the_scatter_is_that_among_noisy_copies_of_white_noise() {
        const TRIALS: u64 = 200;
        let lattice = Lattice::on_host(16, BoxSize::QUIJOTE);
        let measure = |stream: Stream| {
            let signal = lattice.white_noise(stream.named("signal"));
            let observe = |name| &signal + lattice.white_noise(stream.named(name)) * 0.5;
            Reference::between(&observe("first"), &observe("second")).unwrap()
        };

        let mut ck_chi_squared = 0.0;
        let mut tk_chi_squared = 0.0;
        for trial in 0..TRIALS {
            let reference = measure(Stream::new(1).at(trial));
            let sample = measure(Stream::new(2).at(trial)).scores;
            let miss = |metric| sample.get(metric).unwrap() - reference.scores.get(metric).unwrap();
            ck_chi_squared += (miss(Metric::Ck) / reference.ck_scatter).powi(2);
            tk_chi_squared += (miss(Metric::Tk) / reference.tk_scatter).powi(2);
        }
        for chi_squared in [ck_chi_squared, tk_chi_squared] {
            let ratio = (chi_squared / TRIALS as f64).sqrt();
            assert!((ratio - 1.0).abs() < 0.2, "{ratio}");
        }
    }
}
