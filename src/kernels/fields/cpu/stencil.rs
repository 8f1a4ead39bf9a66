//! The grid points that particles touch, and their weights, for a B-spline of `ORDER` points a
//! side.
//!
//! Grids here are padded: index j stands for grid point j − 1, wrapped. So a stencil is always a
//! dense block, whose rows are single vector operations.

#![allow(
    clippy::needless_range_loop,
    reason = "several arrays share each index"
)]

/// A padded grid's side exceeds the grid's by this much.
pub(super) const PADDING: usize = 4;
/// The stencils of this many particles are found together, in loops that vectorise.
pub(super) const BATCH: usize = 256;

/// Gives the grid point that a padded index stands for.
pub(super) fn wrapped(index: usize, grid: usize) -> usize {
    (index + grid - 1) % grid
}

/// Lists the padded indices that repeat a point inside the grid.
pub(super) fn padding_indices(grid: usize) -> impl Iterator<Item = usize> {
    std::iter::once(0).chain(grid + 1..grid + PADDING)
}

/// Places positions, from 0 to the box's length and both included, on a padded grid.
#[derive(Clone, Copy)]
pub(super) struct Spline<const ORDER: usize> {
    /// The padded grid's side.
    pub side: usize,
    cells_per_unit: f64,
}

impl<const ORDER: usize> Spline<ORDER> {
    pub fn new(grid: usize, box_length: f64) -> Self {
        Self {
            side: grid + PADDING,
            cells_per_unit: grid as f64 / box_length,
        }
    }

    /// Gives the index at which a row along z begins.
    #[inline(always)]
    pub fn row(self, x: usize, y: usize) -> usize {
        (x * self.side + y) * self.side
    }

    /// Gives the index that [`Self::locate`] would, or the one before it, for far less work.
    #[inline(always)]
    pub fn locate_roughly(self, position: f32) -> u32 {
        const ROUND: f32 = (1 << 23) as f32;
        let place = position * self.cells_per_unit as f32 + (1.49 - ORDER as f32 / 2.0);
        let place = if place > 0.0 { place } else { 0.0 };
        let index = (place + ROUND).to_bits() - ROUND.to_bits();
        index.min((self.side - ORDER) as u32)
    }

    /// Gives a stencil's first padded index along an axis, and how far the position lies through
    /// the range that has this stencil.
    #[inline(always)]
    fn locate(self, position: f32) -> (u32, f32) {
        // Adding 2⁵² rounds to an integer and leaves it in the low bits, with no call that would
        // stop the loop from vectorising.
        const ROUND: f64 = (1_u64 << 52) as f64;
        let place = f64::from(position) * self.cells_per_unit + (2.0 - ORDER as f64 / 2.0);
        let nearest = place + ROUND;
        let floor = if nearest - ROUND > place {
            nearest - 1.0
        } else {
            nearest
        };
        // A NaN stays on the grid, and shows in its weights.
        let first = (floor.to_bits() as u32).min((self.side - ORDER) as u32);
        let fraction = (place - (floor - ROUND)) as f32;
        (first, fraction)
    }
}

/// The stencils of a batch of particles. Each array has an entry for each of their coordinates.
pub(super) struct Stencils<const ORDER: usize> {
    first: [u32; 3 * BATCH],
    weights: [[f32; 3 * BATCH]; ORDER],
}

impl<const ORDER: usize> Stencils<ORDER> {
    pub fn new() -> Self {
        Self {
            first: [0; 3 * BATCH],
            weights: [[0.0; 3 * BATCH]; ORDER],
        }
    }

    #[inline(always)]
    pub fn find(&mut self, spline: Spline<ORDER>, positions: &[[f32; 3]]) {
        let coordinates = positions.as_flattened();
        assert!(coordinates.len() <= 3 * BATCH);
        for i in 0..coordinates.len() {
            let (first, past) = spline.locate(coordinates[i]);
            let ahead = 1.0 - past;
            let inner = |s: f32| 2.0 / 3.0 + s * s * (0.5 * s - 1.0);
            let outer = |s: f32| s * s * s * (1.0 / 6.0);
            let weights = match ORDER {
                1 => [1.0, 0.0, 0.0, 0.0],
                2 => [ahead, past, 0.0, 0.0],
                3 => [
                    0.5 * ahead * ahead,
                    0.5 + past * ahead,
                    0.5 * past * past,
                    0.0,
                ],
                _ => [outer(ahead), inner(past), inner(ahead), outer(past)],
            };
            self.first[i] = first;
            for point in 0..ORDER {
                self.weights[point][i] = weights[point];
            }
        }
    }

    /// Gives the padded indices of a particle's first grid point.
    #[inline(always)]
    pub fn first(&self, particle: usize) -> [usize; 3] {
        let first = &self.first[3 * particle..][..3];
        [first[0] as usize, first[1] as usize, first[2] as usize]
    }

    /// Gives a particle's weights along one axis.
    #[inline(always)]
    pub fn along(&self, particle: usize, axis: usize) -> [f32; ORDER] {
        let mut weights = [0.0; ORDER];
        for point in 0..ORDER {
            weights[point] = self.weights[point][3 * particle + axis];
        }
        weights
    }
}
