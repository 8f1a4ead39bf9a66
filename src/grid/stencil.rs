//! The grid points that particles touch, and their weights, for a B-spline of `ORDER` points a side.
//!
//! Grids here are padded: index j stands for grid point j − 1, wrapped. So a stencil is always a dense
//! block, whose rows are single vector operations.

#![allow(
    clippy::needless_range_loop,
    reason = "several arrays share each index"
)]

/// A padded grid's side, less the grid's.
pub(super) const PADDING: usize = 4;
/// Particles whose stencils are found together, in loops that vectorise.
pub(super) const BATCH: usize = 256;

/// The grid point that a padded index stands for.
pub(super) fn wrapped(index: usize, grid: usize) -> usize {
    (index + grid - 1) % grid
}

/// For positions from 0 to the box's length, both included.
#[derive(Clone, Copy)]
pub(super) struct Spline<const ORDER: usize> {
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

    /// Where a row along z begins.
    #[inline(always)]
    pub fn row(self, x: usize, y: usize) -> usize {
        (x * self.side + y) * self.side
    }

    /// The index that [`Self::locate`] gives, or the one before it, for far less work.
    #[inline(always)]
    pub fn locate_roughly(self, position: f32) -> u32 {
        const ROUND: f32 = (1 << 23) as f32;
        let place = position * self.cells_per_unit as f32 + (1.49 - ORDER as f32 / 2.0);
        let place = if place > 0.0 { place } else { 0.0 };
        ((place + ROUND).to_bits() - ROUND.to_bits()).min((self.side - ORDER) as u32)
    }

    /// A stencil's first padded index along an axis, and how far the position lies through its range.
    #[inline(always)]
    pub fn locate(self, position: f32) -> (u32, f32) {
        // Adding 2⁵² rounds to an integer and leaves it in the low bits, with no call to stop vectorising.
        const ROUND: f64 = (1_u64 << 52) as f64;
        let place = f64::from(position) * self.cells_per_unit + (2.0 - ORDER as f64 / 2.0);
        let nearest = place + ROUND;
        let floor = if nearest - ROUND > place {
            nearest - 1.0
        } else {
            nearest
        };
        // A NaN stays on the grid, and shows in its weights.
        (
            (floor.to_bits() as u32).min((self.side - ORDER) as u32),
            (place - (floor - ROUND)) as f32,
        )
    }
}

/// Three entries for each particle.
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
            let (first, f) = spline.locate(coordinates[i]);
            let g = 1.0 - f;
            let cubic = |s: f32| 2.0 / 3.0 + s * s * (0.5 * s - 1.0);
            let weights = match ORDER {
                1 => [1.0, 0.0, 0.0, 0.0],
                2 => [g, f, 0.0, 0.0],
                3 => [0.5 * g * g, 0.5 + f * g, 0.5 * f * f, 0.0],
                _ => [
                    g * g * g * (1.0 / 6.0),
                    cubic(f),
                    cubic(g),
                    f * f * f * (1.0 / 6.0),
                ],
            };
            self.first[i] = first;
            for point in 0..ORDER {
                self.weights[point][i] = weights[point];
            }
        }
    }

    /// A particle's first cell.
    #[inline(always)]
    pub fn first(&self, particle: usize) -> [usize; 3] {
        let first = &self.first[3 * particle..][..3];
        [first[0] as usize, first[1] as usize, first[2] as usize]
    }

    #[inline(always)]
    pub fn along(&self, particle: usize, axis: usize) -> [f32; ORDER] {
        let mut weights = [0.0; ORDER];
        for point in 0..ORDER {
            weights[point] = self.weights[point][3 * particle + axis];
        }
        weights
    }
}
