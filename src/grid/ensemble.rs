//! The running mean and variance of samples, cell by cell, on the samples' own device.

use anyhow::Result;

use super::Grid;

/// Sums samples by Welford's update, which stays accurate when σ is far smaller than the mean.
///
/// Every statistic but the count needs at least one sample, and panics without it.
#[derive(Clone, Default)]
pub struct Ensemble(Option<Sums>);

#[derive(Clone)]
struct Sums {
    count: usize,
    mean: Grid,
    /// Σ (x − mean)² over the samples.
    square_deviations: Grid,
}

impl Ensemble {
    /// Takes up the sums that an ensemble of `count` samples gave earlier.
    pub fn from_sums(count: usize, mean: Grid, square_deviations: Grid) -> Self {
        Self(Some(Sums {
            count,
            mean,
            square_deviations,
        }))
    }

    pub fn add(&mut self, sample: &Grid) {
        let sample = sample.stored();
        let Some(sums) = &mut self.0 else {
            let no_deviations = sample.lattice().constant(0.0);
            *self = Self::from_sums(1, sample, no_deviations);
            return;
        };

        sums.count += 1;
        let deviation = &sample - &sums.mean;
        // The new mean is stored last, so that only one old grid is held beside its successor.
        let mean = &sums.mean + &deviation / sums.count as f32;
        sums.square_deviations = (&sums.square_deviations + deviation * (sample - &mean)).stored();
        sums.mean = mean.stored();
    }

    /// Adds all of another ensemble's samples, by Chan's formula.
    pub fn merge(&mut self, other: Self) {
        let Some(other) = other.0 else {
            return;
        };
        let Some(sums) = &mut self.0 else {
            self.0 = Some(other);
            return;
        };

        let others_share = other.count as f32 / (sums.count + other.count) as f32;
        let offset = other.mean - &sums.mean;
        let between = offset.squared() * (sums.count as f32 * others_share);
        let within = &sums.square_deviations + other.square_deviations;
        sums.square_deviations = (within + between).stored();
        sums.mean = (&sums.mean + offset * others_share).stored();
        sums.count += other.count;
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(0, |sums| sums.count)
    }

    pub fn mean(&self) -> Grid {
        self.sums().mean.clone()
    }

    pub fn square_deviations(&self) -> Grid {
        self.sums().square_deviations.clone()
    }

    /// Gives the unbiased variance, which is undefined for a single sample.
    pub fn variance(&self) -> Grid {
        self.square_deviations() / (self.count() as f32 - 1.0)
    }

    pub fn sigma(&self) -> Grid {
        self.variance().sqrt()
    }

    /// Brings σ to the host. A single sample's is NaN, which not every GPU would make of 0/0.
    pub fn sigma_to_vec(&self) -> Result<Vec<f32>> {
        let sums = self.sums();
        if sums.count == 1 {
            return Ok(vec![f32::NAN; sums.mean.lattice().cells()]);
        }
        self.sigma().into_vec()
    }

    fn sums(&self) -> &Sums {
        self.0.as_ref().expect("the ensemble has a sample")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};

    /// The numbers from 1 to n have a mean of (n + 1)/2 and an unbiased variance of n(n + 1)/12.
    #[test]
    fn adding_and_merging_give_the_moments_of_whole_numbers_far_from_zero() {
        const OFFSET: f32 = 1000.0;
        let lattice = Lattice::on_host(2, BoxSize::QUIJOTE);
        let ensemble_of = |numbers: std::ops::RangeInclusive<u8>| {
            let mut ensemble = Ensemble::default();
            for number in numbers {
                ensemble.add(&lattice.constant(OFFSET + f32::from(number)));
            }
            ensemble
        };
        let mut merged = Ensemble::default();
        merged.merge(ensemble_of(1..=3));
        merged.merge(ensemble_of(4..=11));

        for ensemble in [ensemble_of(1..=11), merged] {
            assert_eq!(ensemble.count(), 11);
            assert!((ensemble.mean().to_vec().unwrap()[0] - OFFSET - 6.0).abs() < 1e-3);
            assert!((ensemble.variance().to_vec().unwrap()[0] - 11.0).abs() < 1e-3);
        }
        assert!(ensemble_of(1..=1).sigma_to_vec().unwrap()[0].is_nan());
    }
}
