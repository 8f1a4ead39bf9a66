//! The bands of k in which a trained network's fields are matched to the mocks'.

use super::shell_table::ShellTable;
use crate::grid::{Lattice, Shells};

pub(super) const BANDS: usize = LOW_EDGES.len() + HIGH_EDGES.len();
/// The first bands end at these |n|. A local network is least right on the largest scales, and in a
/// wider band their few modes would not count.
const LOW_EDGES: [f64; 2] = [4.2, 8.4];
/// The others end at these shares of the Nyquist frequency.
const HIGH_EDGES: [f64; 9] = [0.13, 0.2, 0.28, 0.37, 0.48, 0.62, 0.85, 1.2, 2.0];

pub(super) fn bands(lattice: &Lattice) -> Shells {
    Shells::over_nyquist(edges(lattice.side()), lattice)
}

/// Joins a value at the middle of each band, for a grid of this side.
pub(super) fn band_table(side: usize, values: [f64; BANDS]) -> ShellTable {
    let mut points = Vec::new();
    for (ends, value) in edges(side).windows(2).zip(values) {
        if ends[0] < ends[1] {
            points.push((ends[0].midpoint(ends[1]) * (side / 2) as f64, value));
        }
    }
    ShellTable::through(side, &points)
}

/// Lists the edges as shares of the Nyquist frequency. On a small grid, some bands have no width.
fn edges(side: usize) -> Vec<f64> {
    /// A low edge above this share of the first high edge would leave a thin band between them, so
    /// it is moved up to the high edge.
    const NARROWEST: f64 = 0.7;

    let mut edges = vec![0.0];
    for frequency in LOW_EDGES {
        let edge = frequency / (side / 2) as f64;
        let is_apart = edge < NARROWEST * HIGH_EDGES[0];
        edges.push(if is_apart { edge } else { HIGH_EDGES[0] });
    }
    edges.extend(HIGH_EDGES);
    edges
}
