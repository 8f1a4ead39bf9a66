//! The state of a flow that takes its box in tiles. It is held as grids, which a swap can move.

use std::ops::{Add, Mul, Sub};

use crate::grid::Grid;

/// A grid for each of one sample's fields. Sums are stored, so that they let go of their terms.
#[derive(Clone)]
pub(super) struct GridState(pub Vec<Grid>);

impl Add for GridState {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let pairs = self.0.into_iter().zip(other.0);
        Self(pairs.map(|(own, other)| (own + other).stored()).collect())
    }
}

impl Sub for GridState {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other.mul(-1.0))
    }
}

impl Mul<f64> for GridState {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        let scaled = |field: Grid| field * factor as f32;
        Self(self.0.into_iter().map(scaled).collect())
    }
}
