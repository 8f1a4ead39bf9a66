//! Least squares of the target on the features, with real coefficients for each pool of modes.

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::summary::{MODULATORS, Modulation};
use crate::kernels::fft::Modes;

/// With fewer real numbers than this for each coefficient, a pool borrows its neighbours'.
const DATA_PER_COEFFICIENT: usize = 40;

/// Functions of k, each of which is linear in a box's [`Modulation`].
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    /// Functions, pools and modulators.
    pub shape: [usize; 3],
    #[serde(skip)]
    pub values: Vec<f32>,
}

impl Table {
    pub(super) fn from_fn(
        rows: usize,
        pools: usize,
        value: impl Fn(usize, usize, usize) -> f64,
    ) -> Self {
        let entry = |i: usize| {
            value(
                i / MODULATORS / pools,
                i / MODULATORS % pools,
                i % MODULATORS,
            ) as f32
        };
        Self {
            shape: [rows, pools, MODULATORS],
            values: (0..rows * pools * MODULATORS).map(entry).collect(),
        }
    }

    /// One function's value in each pool.
    pub(super) fn row(&self, row: usize, modulation: Modulation) -> Vec<f32> {
        let length = self.shape[1] * MODULATORS;
        let value = |terms: &[f32]| {
            terms
                .iter()
                .zip(modulation)
                .map(|(term, weight)| term * weight as f32)
                .sum()
        };
        self.values[row * length..][..length]
            .chunks(MODULATORS)
            .map(value)
            .collect()
    }
}

/// Σ Re(a b*) over each pool's modes, for every two of one box's columns.
#[derive(Serialize, Deserialize)]
pub(super) struct Products {
    columns: usize,
    by_pool: Vec<Vec<f64>>,
}

impl Products {
    /// `columns` are the box's features and then its target.
    pub fn of(columns: &[Modes], members: &[Vec<usize>]) -> Self {
        let of_pool = |members: &Vec<usize>| {
            let parts = columns.iter().flat_map(|column| {
                members.iter().flat_map(|&mode| {
                    [column.values()[mode].re, column.values()[mode].im].map(f64::from)
                })
            });
            let data = DMatrix::from_iterator(2 * members.len(), columns.len(), parts);
            (data.transpose() * data).data.into()
        };
        Self {
            columns: columns.len(),
            by_pool: members.par_iter().map(of_pool).collect(),
        }
    }
}

/// Sums of products over boxes. The columns are the features, then the target, for each modulator.
pub(super) struct Regression<'a> {
    members: &'a [Vec<usize>],
    modulators: usize,
    products: Vec<DMatrix<f64>>,
    boxes: usize,
}

impl<'a> Regression<'a> {
    pub fn new(members: &'a [Vec<usize>], modulators: usize) -> Self {
        Self {
            members,
            modulators,
            products: Vec::new(),
            boxes: 0,
        }
    }

    pub fn add(&mut self, Products { columns, by_pool }: Products, modulation: Modulation) {
        let weights = DVector::from_column_slice(&modulation[..self.modulators]);
        let (weights, size) = (&weights * weights.transpose(), self.modulators * columns);
        self.products
            .resize_with(self.members.len(), || DMatrix::zeros(size, size));
        (&mut self.products, by_pool)
            .into_par_iter()
            .for_each(|(sums, own)| {
                *sums += weights.kronecker(&DMatrix::from_vec(columns, columns, own));
            });
        self.boxes += 1;
    }

    /// `centres` places the pools.
    pub fn solve(self, centres: &[[f64; 3]]) -> Table {
        let columns = self.products[0].nrows() / self.modulators;
        let features = columns - 1;
        let unknowns: Vec<usize> = (0..self.modulators * columns)
            .filter(|i| i % columns != features)
            .collect();
        let solve = |pool: usize| {
            let mut products = self.products[pool].scale(0.0);
            let wanted = (DATA_PER_COEFFICIENT * unknowns.len()).div_ceil(2 * self.boxes);
            nearest(pool, centres, self.members, wanted)
                .for_each(|other| products += &self.products[other]);
            let rows = products.select_rows(&unknowns);
            ridge_solve(
                rows.select_columns(&unknowns),
                &rows.column(features).into_owned(),
            )
        };
        let solutions: Vec<DVector<f64>> = (0..centres.len()).into_par_iter().map(solve).collect();
        let coefficient = |feature: usize, pool: usize, modulator: usize| {
            solutions[pool]
                .get(modulator * features + feature)
                .copied()
                .unwrap_or_default()
        };
        Table::from_fn(features, centres.len(), coefficient)
    }
}

/// `pool` and, if it has fewer than `wanted` modes, the closest others that make up the number.
pub(super) fn nearest(
    pool: usize,
    centres: &[[f64; 3]],
    members: &[Vec<usize>],
    wanted: usize,
) -> impl Iterator<Item = usize> {
    let mut order = vec![pool];
    if members[pool].len() < wanted {
        let distance = |other: &usize| {
            (0..3)
                .map(|a| (centres[*other][a] - centres[pool][a]).powi(2))
                .sum::<f64>()
        };
        order = (0..centres.len()).collect();
        order.sort_by_cached_key(|other| distance(other).to_bits());
    }
    let mut found = 0;
    order.into_iter().take_while(move |other| {
        found += members[*other].len();
        found - members[*other].len() < wanted
    })
}

/// Features are nearly collinear at low k, and some vanish on the Nyquist planes, hence the slight ridge.
pub(super) fn ridge_solve(mut normal: DMatrix<f64>, right: &DVector<f64>) -> DVector<f64> {
    let floor = 1e-14 * normal.diagonal().max() + f64::MIN_POSITIVE;
    normal.set_diagonal(&normal.diagonal().map(|entry| entry * (1.0 + 1e-7) + floor));
    normal
        .cholesky()
        .map_or_else(|| right.scale(f64::NAN), |factor| factor.solve(right))
}
