//! The bands of k in which a trained network's fields are matched to the mocks'.

use super::shell_table::ShellTable;
use crate::grid::{Lattice, Shells};

pub(super) const BANDS: usize = 9;
/// Their edges are these shares of the Nyquist frequency.
const EDGES: [f64; BANDS + 1] = [0.0, 0.13, 0.2, 0.28, 0.37, 0.48, 0.62, 0.85, 1.2, 2.0];

pub(super) fn bands(lattice: &Lattice) -> Shells {
    Shells::over_nyquist(EDGES, lattice)
}

/// Joins a value at the middle of each band, for a grid of this side.
pub(super) fn band_table(side: usize, values: [f64; BANDS]) -> ShellTable {
    let mut points = Vec::new();
    for (band, value) in values.into_iter().enumerate() {
        let middle = EDGES[band].midpoint(EDGES[band + 1]) * (side / 2) as f64;
        points.push((middle, value));
    }
    ShellTable::through(side, &points)
}
