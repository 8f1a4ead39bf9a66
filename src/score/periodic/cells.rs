//! Whether the truth looks like one more sample, cell by cell: errors, ranks, coverage and moments.

use std::f64::consts::FRAC_PI_2;

use anyhow::{Result, ensure};

use crate::grid::{Ensemble, Grid};
use crate::score::spread_skill::error_variance_factor;

/// This share of a Gaussian lies within 1σ of its mean.
const ONE_SIGMA: f64 = 0.6827;
/// The paper's Eq. 19 for VRMSE adds this to the variance of the standardised truth.
const VRMSE_EPSILON: f64 = 1e-6;
/// One pass over the cells counts this many ranks.
const RANKS_IN_A_PASS: usize = 8;

/// Sums over the cells of one truth's samples, as they arrive.
pub(super) struct CellTally {
    truth: Grid,
    true_moments: CentralMoments,
    /// This counts the samples that lie below the truth in each cell.
    samples_below: Grid,
    previous_sample: Option<Grid>,
    samples: Vec<SampleScores>,
    /// This is the sum over samples of the mean |sample − truth|.
    distance_to_truth: f64,
    /// This is the sum over samples, but the first, of the mean |sample − the one before it|.
    distance_to_previous: f64,
}

/// What the cells of one sample show.
pub(super) struct SampleScores {
    pub vrmse: f64,
    pub moments: CentralMoments,
}

/// What the cells of all of one truth's samples show. With one sample, some scores are NaN.
pub(super) struct CellScores {
    pub samples: Vec<SampleScores>,
    pub true_moments: CentralMoments,
    /// The CRPS is in units of the truth's σ.
    pub crps: f64,
    pub coverage_68: f64,
    pub coverage_95: f64,
    /// This is the share of cells with 0 to M samples below the truth. A right posterior makes the
    /// shares equal.
    pub rank_histogram: Vec<f64>,
    /// This is the ensemble's variance, averaged over the cells.
    pub variance: f64,
    /// This is the squared error of the ensemble's mean, averaged over the cells.
    pub squared_error: f64,
}

impl CellTally {
    pub fn new(truth: &Grid) -> Result<Self> {
        let true_moments = CentralMoments::about(truth.mean()?, truth)?;
        ensure!(
            true_moments.variance > 0.0,
            "the truth is constant, so no score is defined"
        );
        Ok(Self {
            truth: truth.clone(),
            true_moments,
            samples_below: truth.lattice().constant(0.0),
            previous_sample: None,
            samples: Vec::new(),
            distance_to_truth: 0.0,
            distance_to_previous: 0.0,
        })
    }

    pub fn true_variance(&self) -> f64 {
        self.true_moments.variance
    }

    pub fn add(&mut self, sample: &Grid) -> Result<()> {
        let error = sample - &self.truth;
        let change = sample - self.previous_sample.as_ref().unwrap_or(sample);
        let [mean, squared_error, to_truth, to_previous] =
            means([sample.clone(), error.squared(), error.abs(), change.abs()])?;

        // The previous sample's memory is free once no formula reads it.
        drop(change);
        self.previous_sample = Some(sample.clone());

        self.distance_to_truth += to_truth;
        self.distance_to_previous += to_previous;
        self.samples.push(SampleScores {
            vrmse: (squared_error / self.true_variance() / (1.0 + VRMSE_EPSILON)).sqrt(),
            moments: CentralMoments::about(mean, sample)?,
        });

        self.samples_below = (&self.samples_below + sample.less_than(&self.truth)).stored();
        Ok(())
    }

    /// Takes the ensemble of the same samples.
    pub fn finish(self, ensemble: &Ensemble) -> Result<CellScores> {
        let [variance, squared_error] =
            means([ensemble.variance(), self.squared_error_of_mean(ensemble)])?;
        Ok(CellScores {
            crps: self.crps() / self.true_variance().sqrt(),
            coverage_68: self.coverage(ensemble, ONE_SIGMA)?,
            coverage_95: self.coverage(ensemble, 0.95)?,
            rank_histogram: self.rank_histogram()?,
            variance,
            squared_error,
            true_moments: self.true_moments,
            samples: self.samples,
        })
    }

    fn squared_error_of_mean(&self, ensemble: &Ensemble) -> Grid {
        (ensemble.mean() - &self.truth).squared()
    }

    /// Estimates E|X − truth| − ½ E|X − X′|. With X′ the sample before X, it is unbiased for any
    /// number of samples from two up.
    fn crps(&self) -> f64 {
        let count = self.samples.len() as f64;
        self.distance_to_truth / count - 0.5 * self.distance_to_previous / (count - 1.0)
    }

    /// Finds the share of cells whose truth is within mean ± t σ √(1 + 1/M), which should be
    /// `level`. Student's t allows for the samples being few.
    fn coverage(&self, ensemble: &Ensemble, level: f64) -> Result<f64> {
        let count = ensemble.count();
        if count < 2 {
            return Ok(f64::NAN);
        }

        let t = student_quantile(level, count - 1);
        let squared_reach = ensemble.variance() * (t * t * error_variance_factor(count)) as f32;
        let is_outside = self
            .squared_error_of_mean(ensemble)
            .greater_than(squared_reach);
        (1.0 - is_outside).mean()
    }

    fn rank_histogram(&self) -> Result<Vec<f64>> {
        let ranks = self.samples.len() + 1;
        let has_rank = |rank: usize| (&self.samples_below - rank as f32).abs().less_than(0.5);

        let mut shares = Vec::new();
        for first in (0..ranks).step_by(RANKS_IN_A_PASS) {
            let indicators: [Grid; RANKS_IN_A_PASS] = std::array::from_fn(|i| has_rank(first + i));
            shares.extend(means(indicators)?);
        }
        shares.truncate(ranks);
        Ok(shares)
    }
}

/// The distribution of a field's values over its cells.
#[derive(Clone, Copy)]
pub(super) struct CentralMoments {
    variance: f64,
    pub skewness: f64,
    /// This is the excess kurtosis, which like the skewness is zero for a Gaussian.
    pub kurtosis: f64,
}

impl CentralMoments {
    fn about(mean: f64, field: &Grid) -> Result<Self> {
        let deviation = field - mean as f32;
        let square = deviation.squared();
        let [variance, third, fourth] =
            means([square.clone(), &square * &deviation, square.squared()])?;
        Ok(Self {
            variance,
            skewness: third / variance.powf(1.5),
            kurtosis: fourth / variance.powi(2) - 3.0,
        })
    }
}

/// Averages several terms over the cells, in one pass.
fn means<const TERMS: usize>(terms: [Grid; TERMS]) -> Result<[f64; TERMS]> {
    let cells = terms[0].lattice().cells() as f64;
    Ok(Grid::sums(terms.each_ref())?.map(|sum| sum / cells))
}

/// Finds the t for which ±t holds the share `level` of Student's distribution.
///
/// With t = √ν tan φ, the density in φ is cos^(ν − 1) φ, which is summed by the midpoint rule.
fn student_quantile(level: f64, degrees_of_freedom: usize) -> f64 {
    const POINTS: usize = 20_000;
    /// With many degrees of freedom the density is a Gaussian, and nothing lies beyond this many σ.
    const SIGMAS: f64 = 10.0;

    let nu = degrees_of_freedom as f64;
    let step = FRAC_PI_2.min(SIGMAS / nu.sqrt()) / POINTS as f64;
    let angle = |point: usize| (point as f64 + 0.5) * step;

    let mut total = 0.0;
    let mut cumulative = Vec::with_capacity(POINTS);
    for point in 0..POINTS {
        total += angle(point).cos().powf(nu - 1.0);
        cumulative.push(total);
    }

    let point = cumulative.partition_point(|&sum| sum < level * total);
    nu.sqrt() * angle(point).tan()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};
    use crate::runtime::random::Stream;

    #[test]
    fn quantiles_match_students_table() {
        for (degrees, tabulated) in [(1, 12.706), (3, 3.182), (15, 2.131), (99_999, 1.960)] {
            let found = student_quantile(0.95, degrees);
            assert!((found / tabulated - 1.0).abs() < 2e-3, "{degrees}: {found}");
        }
    }

    #[test]
    fn an_exponential_has_a_skewness_of_2_and_a_kurtosis_of_6() {
        let lattice = Lattice::on_host(96, BoxSize::QUIJOTE);
        let [a, b] = [1, 2].map(|seed| lattice.white_noise(Stream::new(seed)));
        let exponential = (a.squared() + b.squared()).stored();

        let moments = CentralMoments::about(exponential.mean().unwrap(), &exponential).unwrap();
        assert!(
            (moments.skewness - 2.0).abs() < 0.03,
            "{}",
            moments.skewness
        );
        assert!((moments.kurtosis - 6.0).abs() < 0.3, "{}", moments.kurtosis);
    }

    /// The truth is a cell's index along x, so each slab has one more of the samples below it.
    #[test]
    fn ranks_are_counted_past_one_pass() {
        let lattice = Lattice::on_host(12, BoxSize::QUIJOTE);
        let mut tally = CellTally::new(&lattice.along_axis(0, |x| x as f32)).unwrap();
        for sample in 0..9 {
            tally.add(&lattice.constant(sample as f32 + 0.5)).unwrap();
        }

        let mut exact = vec![1.0 / 12.0; 9];
        exact.push(3.0 / 12.0);
        assert_eq!(tally.rank_histogram().unwrap(), exact);
    }
}
