//! Lines of sight, which turn from cell to cell.

use crate::grid::{Grid, Lattice, Positions};
use crate::observe::survey::Frame;

/// A point at the observer counts as this far away, in Mpc/h, so that its direction is zero.
const LEAST_DISTANCE: f32 = 1e-9;

/// The vector from the observer to a point of each cell, in Mpc/h. It takes no memory.
pub(super) struct Offsets {
    pub vector: [Grid; 3],
    pub distance: Grid,
}

impl Offsets {
    /// Takes the points that lie `shift` cells beyond the grid points along every axis.
    pub fn new(frame: &Frame, lattice: &Lattice, shift: f64) -> Self {
        let component = |axis: usize| {
            lattice.along_axis(axis, |index| {
                frame.offset([index as f64 + shift; 3])[axis] as f32
            })
        };
        Self::of_vector([0, 1, 2].map(component))
    }

    /// Takes the points at which a lattice's particles are.
    pub fn of_positions(frame: &Frame, positions: &Positions) -> Self {
        let places = positions.coordinates();
        let component =
            |axis: usize| &places[axis] * frame.cell_size() as f32 - frame.observer[axis] as f32;
        Self::of_vector([0, 1, 2].map(component))
    }

    fn of_vector(vector: [Grid; 3]) -> Self {
        Self {
            distance: dot(&vector, &vector).sqrt().max(LEAST_DISTANCE),
            vector,
        }
    }

    /// Says which of `count` equally thick shells through a survey's depth each point lies in. The
    /// number is not yet rounded down, nor held within them.
    pub fn shell(&self, [near, far]: [f64; 2], count: usize) -> Grid {
        (&self.distance - near as f32) * (count as f64 / (far - near)) as f32
    }

    pub fn directions(&self) -> [Grid; 3] {
        self.vector.each_ref().map(|part| part / &self.distance)
    }
}

/// Takes the scalar product of two vector fields.
pub(super) fn dot(a: &[Grid; 3], b: &[Grid; 3]) -> Grid {
    &a[0] * &b[0] + &a[1] * &b[1] + &a[2] * &b[2]
}
