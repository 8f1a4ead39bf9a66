//! Least squares of the target on the features, with real coefficients for each pool of modes.

use anyhow::{Result, ensure};
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Table;
use super::pools::PoolMap;
use super::summary::Modulation;
use crate::grid::Modes;
use crate::infer::least_squares::{RIDGE, ridge_solve};
use crate::infer::shrinkage::NormalEquations;
use crate::kernels::fields::pooled_products;

/// With fewer real numbers than this for each coefficient, a pool borrows its neighbours'.
const DATA_PER_COEFFICIENT: usize = 40;

/// Σ Re(a b*) over each pool's modes, for every two of one box's columns.
#[derive(Serialize, Deserialize)]
pub(super) struct Products {
    columns: usize,
    by_pool: Vec<Vec<f64>>,
}

impl Products {
    /// The columns are the box's features, and then its target.
    pub fn of(features: &[Modes], target: &Modes, pools: &PoolMap) -> Result<Self> {
        let columns: Vec<_> = features.iter().chain([target]).map(Modes::tensor).collect();
        Ok(Self {
            columns: columns.len(),
            by_pool: pooled_products(&columns, &pools.members)?,
        })
    }
}

/// How many coefficients each pool has, and how many boxes they are fitted to.
#[derive(Clone, Copy)]
pub(super) struct FitSize {
    pub coefficients: usize,
    pub boxes: usize,
}

impl FitSize {
    /// Lists the pools whose modes one pool's coefficients are fitted to.
    fn neighbourhood(self, pools: &PoolMap, pool: usize) -> Vec<usize> {
        // A mode has two real numbers.
        let modes_wanted = (DATA_PER_COEFFICIENT * self.coefficients).div_ceil(2 * self.boxes);
        pools.neighbourhood(pool, modes_wanted)
    }

    /// Gives a pool's coefficients for each number that they are fitted to. The square error is
    /// smaller by this share in the fitted boxes, and larger by it in others.
    pub fn leverage(self, pools: &PoolMap, pool: usize) -> f64 {
        let neighbours = self.neighbourhood(pools, pool).into_iter();
        let modes: usize = neighbours.map(|other| pools.modes_in(other)).sum();
        (self.coefficients as f64 / (2 * modes * self.boxes) as f64).min(0.5)
    }
}

/// Sums of products over boxes, from which one stage's filter is solved.
pub(super) struct FilterFit<'a> {
    pools: &'a PoolMap,
    modulators: usize,
    /// For each pool. The rows and columns are the features and then the target, for each
    /// modulator.
    sums: Vec<DMatrix<f64>>,
    boxes: usize,
}

impl<'a> FilterFit<'a> {
    pub fn new(pools: &'a PoolMap, modulators: usize) -> Self {
        Self {
            pools,
            modulators,
            sums: Vec::new(),
            boxes: 0,
        }
    }

    pub fn add(&mut self, products: Products, modulation: Modulation) {
        let Products { columns, by_pool } = products;
        let size = self.modulators * columns;
        self.sums
            .resize_with(self.pools.count(), || DMatrix::zeros(size, size));

        let weights = &modulation[..self.modulators];
        (&mut self.sums, by_pool)
            .into_par_iter()
            .for_each(|(sums, own)| {
                add_kronecker(sums.as_mut_slice(), weights, &own, columns);
            });
        self.boxes += 1;
    }

    /// With the row of the `last_mean`, each pool keeps only the share of its step away from that
    /// mean which chance does not explain.
    pub fn solve(self, last_mean: Option<usize>) -> Result<Table> {
        let columns = self.sums[0].nrows() / self.modulators;
        let features = columns - 1;
        let target = features;
        let unknowns: Vec<usize> = (0..self.modulators * columns)
            .filter(|index| index % columns != target)
            .collect();
        let size = FitSize {
            coefficients: unknowns.len(),
            boxes: self.boxes,
        };

        let solve_pool = |pool: usize| {
            let mut sums = self.sums[pool].scale(0.0);
            let mut modes = 0;
            for other in size.neighbourhood(self.pools, pool) {
                sums += &self.sums[other];
                modes += self.pools.modes_in(other) * self.boxes;
            }
            let rows = sums.select_rows(&unknowns);
            let equations = NormalEquations {
                normal: rows.select_columns(&unknowns),
                right: rows.column(target).into_owned(),
                target_energy: sums[(target, target)],
                data: 2 * modes,
            };
            match last_mean {
                Some(row) => equations.solve_near(row),
                None => ridge_solve(equations.normal, &equations.right, RIDGE),
            }
        };
        let solutions: Vec<DVector<f64>> = (0..self.pools.count())
            .into_par_iter()
            .map(solve_pool)
            .collect();

        let filter = Table::from_fn(features, self.pools.count(), |feature, pool, modulator| {
            // A modulator that the training set does not vary gets no weight.
            solutions[pool]
                .get(modulator * features + feature)
                .copied()
                .unwrap_or_default()
        });
        ensure!(
            filter.values.iter().all(|value| value.is_finite()),
            "the Gaussian posterior cannot be fitted to these pairs"
        );
        Ok(filter)
    }
}

/// Adds the Kronecker product (w wᵀ) ⊗ `block` to a square matrix, without forming it.
fn add_kronecker(sums: &mut [f64], weights: &[f64], block: &[f64], size: usize) {
    let mut pieces = sums.chunks_exact_mut(size);
    for outer in weights {
        for line in block.chunks_exact(size) {
            for (inner, piece) in weights.iter().zip(&mut pieces) {
                for (sum, value) in piece.iter_mut().zip(line) {
                    *sum += outer * inner * value;
                }
            }
        }
    }
}
