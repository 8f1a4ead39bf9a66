//! Functions of k that depend on the box's cosmology, as a fit stores them.

use serde::{Deserialize, Serialize};

use super::summary::{MODULATORS, Modulation};

/// Functions with a value for each pool, each of which is linear in a box's [`Modulation`].
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    /// The numbers of functions, pools and modulators.
    pub shape: [usize; 3],
    #[serde(skip)]
    pub values: Vec<f32>,
}

impl Table {
    /// `value` takes a function's row, a pool and a modulator.
    pub(super) fn from_fn(
        rows: usize,
        pools: usize,
        value: impl Fn(usize, usize, usize) -> f64,
    ) -> Self {
        let mut values = Vec::with_capacity(rows * pools * MODULATORS);
        for row in 0..rows {
            for pool in 0..pools {
                values.extend((0..MODULATORS).map(|modulator| value(row, pool, modulator) as f32));
            }
        }
        Self {
            shape: [rows, pools, MODULATORS],
            values,
        }
    }

    /// Gives one function's value in each pool.
    pub(super) fn row(&self, row: usize, modulation: Modulation) -> Vec<f32> {
        let length = self.shape[1] * MODULATORS;
        let modulated = |terms: &[f32]| {
            terms
                .iter()
                .zip(modulation)
                .map(|(term, weight)| term * weight as f32)
                .sum()
        };
        self.values[row * length..][..length]
            .chunks(MODULATORS)
            .map(modulated)
            .collect()
    }
}
