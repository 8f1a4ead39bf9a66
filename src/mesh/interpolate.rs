//! Reads several periodic fields at once between their grid points, by cubic B-splines.

use std::f32::consts::TAU;

use rayon::prelude::*;

use super::scheme::Spline;
use crate::fft::{Fft3, Modes, separable};

/// The fields are interleaved, so that each cell is one or two vector registers.
pub struct CubicMesh<const FIELDS: usize> {
    cells: Vec<[f32; FIELDS]>,
    grid: usize,
    spline: Spline<4>,
}

impl<const FIELDS: usize> CubicMesh<FIELDS> {
    /// Splines that pass through the values of each field. Fields left out are zero.
    pub fn through(fft: &Fft3, fields: impl IntoIterator<Item = Modes>) -> Self {
        let grid = fft.grid();
        let sharpen = separable(grid, |n| 3.0 / (2.0 + (TAU * n as f32 / grid as f32).cos()));
        Self::smoothing(grid, fields.into_iter().map(|modes| fft.inverse(modes.map(|n, mode| mode * sharpen(n)))))
    }

    /// Splines with the values as their weights, which smooths as PCS assignment does.
    pub fn smoothing(grid: usize, fields: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let mut cells: Vec<_> = rayon::iter::repeat_n([0.0; FIELDS], grid.pow(3)).collect();
        for (lane, values) in fields.into_iter().enumerate() {
            (&mut cells, values).into_par_iter().for_each(|(cell, value)| cell[lane] = value);
        }
        Self { cells, grid, spline: Spline::new(grid, grid as f64) }
    }

    /// A position is in cells, from 0 to the grid's size.
    #[inline(always)]
    pub fn at(&self, [x, y, z]: [f32; 3]) -> [f32; FIELDS] {
        let ((xs, wx), (ys, wy), (zs, wz)) = (self.spline.at(x), self.spline.at(y), self.spline.at(z));
        let mut sums = [0.0; FIELDS];
        for (x, wx) in xs.into_iter().zip(wx) {
            for (y, wy) in ys.into_iter().zip(wy) {
                let row = &self.cells[(x * self.grid + y) * self.grid..][..self.grid];
                let (a, b, c, d) = (row[zs[0]], row[zs[1]], row[zs[2]], row[zs[3]]);
                for (lane, sum) in sums.iter_mut().enumerate() {
                    *sum += wx * wy * ((wz[0] * a[lane] + wz[1] * b[lane]) + (wz[2] * c[lane] + wz[3] * d[lane]));
                }
            }
        }
        sums
    }

    pub fn read(&self, positions: &[[f32; 3]]) -> Vec<[f32; FIELDS]> {
        positions.par_iter().map(|position| self.at(*position)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_are_exact_on_the_grid_and_close_between() {
        let (grid, fft) = (16, Fft3::new(16));
        let wave = |turns: f32, [x, y, z]: [f32; 3]| (TAU / 16.0 * (turns * x + y - 2.0 * z)).sin();
        let point = |i: usize| [i / grid / grid, i / grid % grid, i % grid].map(|q| q as f32);
        let field = |turns| fft.forward(&(0..grid.pow(3)).map(|i| wave(turns, point(i))).collect::<Vec<_>>());
        let mesh = CubicMesh::<2>::through(&fft, [field(1.0), field(7.0)]);
        assert!((mesh.at([3.0, 16.0, 5.0])[1] - wave(7.0, [3.0, 0.0, 5.0])).abs() < 1e-4);
        assert!((mesh.at([15.7, 0.2, 8.5])[0] - wave(1.0, [15.7, 0.2, 8.5])).abs() < 2e-3);
    }
}
