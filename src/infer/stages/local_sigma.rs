//! How the size of the error changes from cell to cell, for samples that are drawn with no network.
//!
//! Matter that has collapsed remembers less of its start than matter in a void. So the variance of
//! r is fitted as a quadratic in two log densities: where a cell's matter is today, and in the cell
//! itself.

use anyhow::Result;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use crate::grid::Grid;
use crate::infer::least_squares::ridge_solve;

const TERMS: usize = 5;
/// A quadratic may dip in the rarest cells, so the variance is kept above this share of its mean.
const LEAST_VARIANCE: f32 = 0.2;

/// The densities that a cell's error depends on.
#[derive(Clone)]
pub(super) struct Densities {
    pub pulled_back: Grid,
    pub in_place: Grid,
}

/// The weights of the terms in the variance of r.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LocalSigma([f64; TERMS]);

/// One box's sums of each term times every term, and then times r².
#[derive(Serialize, Deserialize)]
pub(super) struct LocalSums([[f64; TERMS + 1]; TERMS]);

impl Densities {
    fn terms(&self) -> [Grid; TERMS] {
        [
            self.in_place.lattice().constant(1.0),
            self.pulled_back.clone(),
            self.pulled_back.squared(),
            self.in_place.clone(),
            self.in_place.squared(),
        ]
    }
}

impl LocalSums {
    pub fn of(residual: &Grid, densities: &Densities) -> Result<Self> {
        let terms = densities.terms();
        let mut sums = [[0.0; TERMS + 1]; TERMS];
        for (row, term) in sums.iter_mut().zip(&terms) {
            let products: [Grid; TERMS + 1] =
                std::array::from_fn(|column| match terms.get(column) {
                    Some(other) => term * other,
                    None => term * residual.squared(),
                });
            *row = Grid::sums(products.each_ref())?;
        }
        Ok(Self(sums))
    }
}

impl LocalSigma {
    pub fn fit<'a>(boxes: impl IntoIterator<Item = &'a LocalSums>) -> Self {
        let mut normal = DMatrix::zeros(TERMS, TERMS);
        let mut right = DVector::zeros(TERMS);
        for LocalSums(sums) in boxes {
            normal += DMatrix::from_fn(TERMS, TERMS, |row, column| sums[row][column]);
            right += DVector::from_fn(TERMS, |row, _| sums[row][TERMS]);
        }
        let weights = ridge_solve(normal, &right, 1e-6);
        Self(std::array::from_fn(|term| weights[term]))
    }

    /// Gives each cell's σ. Its mean square is 1, so that S keeps its meaning.
    pub fn of(&self, densities: &Densities) -> Result<Grid> {
        let mut variance = densities.in_place.lattice().constant(0.0);
        for (term, weight) in densities.terms().into_iter().zip(self.0) {
            variance = variance + term * weight as f32;
        }
        let variance = variance.max(LEAST_VARIANCE);
        let mean = variance.mean()? as f32;
        Ok((variance / mean).sqrt().stored())
    }
}
