//! Sets a box's white noise in the middle of a larger box, whose other cells are drawn.
//!
//! White noise is independent from cell to cell, so the result is white too. Its linear field is
//! the small box's, but for the waves that the matter outside adds.

use std::f64::consts::PI;
use std::ops::Range;

use anyhow::Result;
use nalgebra::DMatrix;
use ndarray::{Array2, Array3, ArrayViewMut3, s};

use crate::grid::{Field, Lattice};
use crate::runtime::random::{Stream, normal_values};

/// Two lengths that differ by less than this share of a cell are the same.
const ROUNDING: f64 = 1e-3;

/// Where a small box lies in a large one, whose cells are no finer.
pub struct Embedding {
    small: Lattice,
    large: Lattice,
    /// The large box's cells along each axis that the small box fills.
    filled: Range<usize>,
}

impl Embedding {
    pub fn new(small: Lattice, large: Lattice) -> Self {
        let cells = small.box_size().mpc_per_h() / large.cell_size();
        let count = ((cells + ROUNDING) as usize).min(large.side());
        let first = (large.side() - count) / 2;
        Self {
            small,
            large,
            filled: first..first + count,
        }
    }

    /// Counts the cells along a side that a box needs to keep all the detail of a `small` one, with
    /// cells that are no finer.
    pub fn side_for(small: &Lattice, length: f64) -> usize {
        let pairs_of_cells = (length / small.cell_size() + ROUNDING) / 2.0;
        2 * pairs_of_cells as usize
    }

    /// Gives the place in the large box of the small one's first grid point, in Mpc/h along each
    /// axis.
    pub fn corner(&self) -> f64 {
        self.filled.start as f64 * self.large.cell_size()
    }

    /// Takes the small box's `noise` to the large one. Both have a variance of 1 in each cell.
    pub fn apply(&self, noise: Field, stream: Stream) -> Result<Field> {
        let side = self.small.side();
        let mut cube = Array3::from_shape_vec([side; 3], noise.into_values())?;
        // A periodic box's noise has no mean, but a part of a larger box's does.
        cube += normal_values(stream.named("mean"), 1)[0] / (side as f32).powf(1.5);

        let resampling = self.resampling();
        for _ in 0..3 {
            cube = resampled_along_first_axis(&resampling, &cube)?;
        }

        let mut values = self.large.white_noise(stream.named("outside")).into_vec()?;
        let mut whole = ArrayViewMut3::from_shape([self.large.side(); 3], &mut values)?;
        let filled = self.filled.clone();
        whole
            .slice_mut(s![filled.clone(), filled.clone(), filled])
            .assign(&cube);
        Field::new(values, self.large.side(), self.large.box_size())
    }

    /// Makes the matrix that takes a row of the small box's points to the large box's.
    ///
    /// It is sinc interpolation, which drops the waves that the wider cells cannot hold. Its rows
    /// are then made orthonormal, so that white noise stays white up to the faces.
    fn resampling(&self) -> Array2<f32> {
        let rows = self.filled.len();
        let columns = self.small.side();
        let cell_ratio = self.small.cell_size() / self.large.cell_size();
        let sinc = DMatrix::from_fn(rows, columns, |row, column| {
            let angle = PI * (row as f64 - column as f64 * cell_ratio);
            if angle == 0.0 {
                1.0
            } else {
                angle.sin() / angle
            }
        });
        let factors = sinc.svd(true, true);
        let (left, right) = factors.u.zip(factors.v_t).expect("both were asked for");
        let orthonormal = left * right;
        Array2::from_shape_fn([rows, columns], |place| orthonormal[place] as f32)
    }
}

/// Multiplies the first axis by the `matrix`, and makes it the last.
fn resampled_along_first_axis(matrix: &Array2<f32>, cube: &Array3<f32>) -> Result<Array3<f32>> {
    let (first, second, third) = cube.dim();
    let planes = cube.to_shape([first, second * third])?;
    let product = planes.t().dot(&matrix.t());
    Ok(product.into_shape_clone([second, third, matrix.nrows()])?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, mean_and_variance};

    fn cube(side: usize, length: f64) -> Lattice {
        Lattice::on_host(side, BoxSize::new(length).unwrap())
    }

    #[test]
    fn a_wave_keeps_its_place_among_cells_of_another_size() {
        let small = cube(32, 100.0);
        let large = cube(Embedding::side_for(&small, 170.0), 170.0);
        assert_eq!(large.side(), 54);
        let wave = |x: f64, z: f64| 1e3 * ((0.2 * x).sin() + (0.3 * z).cos()) as f32;
        let along = |axis: usize, value: &dyn Fn(f64) -> f32| {
            small.along_axis(axis, |index| value(index as f64 * small.cell_size()))
        };
        let field = along(0, &|x| wave(x, 0.0)) + along(2, &|z| wave(0.0, z)) - wave(0.0, 0.0);

        let embedding = Embedding::new(small.clone(), large.clone());
        let found = embedding.apply(field.to_field().unwrap(), Stream::new(0));
        let found = Array3::from_shape_vec([54; 3], found.unwrap().into_values()).unwrap();
        let place = |index: usize| index as f64 * large.cell_size() - embedding.corner();
        for (x, z) in [(20, 31), (27, 27), (33, 22)] {
            let error = found[[x, 26, z]] - wave(place(x), place(z));
            assert!(error.abs() < 60.0, "{error} at {x}, {z}");
        }
    }

    #[test]
    fn white_noise_stays_white() {
        let small = cube(32, 100.0);
        let noise = small.white_noise(Stream::new(1)).to_field().unwrap();
        let large = cube(20, 110.0);
        let found = Embedding::new(small, large.clone()).apply(noise, Stream::new(2));
        let found = found.unwrap();

        let (_, variance) = mean_and_variance(found.values());
        assert!((variance - 1.0).abs() < 0.05, "{variance}");
        let grid = large.grid(&found);
        for offset in [[1, 0, 0], [0, 1, 0], [0, 0, 1]] {
            assert!((&grid * grid.neighbour(offset)).mean().unwrap().abs() < 0.04);
        }
    }
}
