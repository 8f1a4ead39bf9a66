//! A grid that particles are added to, in as many instalments as the caller likes.

use rayon::prelude::*;

use super::deposit::{Count, ParticleSet, deposit};
use super::stencil::{PADDING, Spline, padding_indices, wrapped};

/// The weight that has been spread to each point of a periodic grid, by a B-spline.
pub struct Counts {
    padded: Padded,
    side: usize,
    order: usize,
    box_length: f64,
}

enum Padded {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

impl Counts {
    /// `order` is the spline's points along an axis, and `box_length` is in the positions' unit.
    pub fn new(side: usize, order: usize, box_length: f64, expected_particles: usize) -> Self {
        let padded = if Self::is_double(side, expected_particles) {
            Padded::Double(zeros(side))
        } else {
            Padded::Single(zeros(side))
        };
        Self {
            padded,
            side,
            order,
            box_length,
        }
    }

    /// With many particles a cell, f32 rounding would show beside the start's δ of about 0.003.
    /// With few, f32 is accurate and halves the memory of what is then a large grid.
    fn is_double(side: usize, particles: usize) -> bool {
        particles > 8 * side.pow(3)
    }

    /// Gives the memory that is needed at the peak, which comes as the result is made.
    pub fn bytes(side: usize, particles: usize) -> f64 {
        let bytes_per_point = if Self::is_double(side, particles) {
            12.0
        } else {
            4.0
        };
        ((side + PADDING) as f64).powi(3) * bytes_per_point
    }

    /// Positions must lie from 0 to the box's length, both included. The default weight is 1.
    pub fn add(&mut self, positions: &[[f32; 3]], weights: Option<&[f32]>) {
        self.add_sets(&[ParticleSet { positions, weights }]);
    }

    pub(super) fn add_sets(&mut self, sets: &[ParticleSet]) {
        match self.order {
            1 => self.add_with::<1>(sets),
            2 => self.add_with::<2>(sets),
            3 => self.add_with::<3>(sets),
            _ => self.add_with::<4>(sets),
        }
    }

    fn add_with<const ORDER: usize>(&mut self, sets: &[ParticleSet]) {
        let spline = Spline::<ORDER>::new(self.side, self.box_length);
        match &mut self.padded {
            Padded::Single(counts) => deposit(counts, spline, sets),
            Padded::Double(counts) => deposit(counts, spline, sets),
        }
    }

    /// Returns `scale` × the weight + `offset` for each grid point.
    pub fn finish(self, scale: f64, offset: f64) -> Vec<f32> {
        let value = |count: f64| (count * scale + offset) as f32;
        match self.padded {
            Padded::Single(counts) => {
                let mut counts = unpadded(counts, self.side);
                counts
                    .par_iter_mut()
                    .for_each(|count| *count = value((*count).into()));
                counts
            }
            Padded::Double(counts) => unpadded(counts, self.side)
                .into_par_iter()
                .map(value)
                .collect(),
        }
    }
}

fn zeros<C: Count>(grid: usize) -> Vec<C> {
    rayon::iter::repeat_n(0.0.into(), (grid + PADDING).pow(3)).collect()
}

/// Adds the padding to the points that it stands for, and closes the gaps in place.
fn unpadded<C: Count>(mut counts: Vec<C>, grid: usize) -> Vec<C> {
    let side = grid + PADDING;
    counts.par_chunks_mut(side * side).for_each(|plane| {
        for row in plane.chunks_mut(side) {
            fold_axis(row, grid, 1, 1);
        }
        fold_axis(plane, grid, side, grid);
    });
    fold_axis(&mut counts, grid, side * side, grid * grid);
    counts.truncate(grid.pow(3));
    counts
}

/// Removes one axis's padding. Its slices lie `stride` apart, and begin with `length` values.
fn fold_axis<C: Count>(values: &mut [C], grid: usize, stride: usize, length: usize) {
    let slice = |index: usize| index * stride..index * stride + length;
    for index in padding_indices(grid) {
        let [padding, inside] = values
            .get_disjoint_mut([slice(index), slice(1 + wrapped(index, grid))])
            .expect("padding lies outside the grid");
        for (sum, count) in inside.iter_mut().zip(padding) {
            *sum += *count;
        }
    }
    for index in 0..grid {
        values.copy_within(slice(index + 1), index * length);
    }
}
