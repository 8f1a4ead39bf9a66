//! The running mean and variance of samples, cell by cell, by Welford's update.

use rayon::prelude::*;

#[derive(Clone)]
pub struct HostEnsemble {
    count: usize,
    mean: Vec<f32>,
    square_deviations: Vec<f32>,
}

impl HostEnsemble {
    pub fn new(cells: usize) -> Self {
        Self {
            count: 0,
            mean: vec![0.0; cells],
            square_deviations: vec![0.0; cells],
        }
    }

    pub fn add(&mut self, sample: &[f32]) {
        self.count += 1;
        let cells = (sample, &mut self.mean, &mut self.square_deviations)
            .into_par_iter()
            .with_min_len(1 << 16);
        let count = self.count as f32;
        cells.for_each(|(value, mean, squares)| {
            let deviation = value - *mean;
            *mean += deviation / count;
            *squares += deviation * (value - *mean);
        });
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn mean(&self) -> &[f32] {
        &self.mean
    }

    /// The unbiased variance. A single sample has none, and gives NaN.
    pub fn variance(&self) -> impl Iterator<Item = f32> {
        self.square_deviations
            .iter()
            .map(|squares| squares / (self.count as f32 - 1.0))
    }
}
