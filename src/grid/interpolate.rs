//! Reads several periodic fields at once between their grid points, by B-splines.

#![allow(
    clippy::needless_range_loop,
    reason = "register arrays read best with indices"
)]

use std::f32::consts::TAU;

use rayon::prelude::*;

use super::stencil::{BATCH, Spline, Stencils, wrapped};
use crate::kernels::fft::{Fft3, Modes, separable};
use crate::kernels::{Isa, Math};

/// The fields are interleaved on a padded grid, so that a stencil's row is a few vector registers.
pub struct SplineMesh<const FIELDS: usize, const ORDER: usize> {
    cells: Vec<[f32; FIELDS]>,
    spline: Spline<ORDER>,
}

pub type CubicMesh<const FIELDS: usize> = SplineMesh<FIELDS, 4>;

impl<const FIELDS: usize> CubicMesh<FIELDS> {
    /// Splines that pass through the values of each field. Fields left out are zero.
    pub fn through(fft: &Fft3, fields: impl IntoIterator<Item = Modes>) -> Self {
        let grid = fft.grid();
        let sharpen = separable(grid, |n| 3.0 / (2.0 + (TAU * n as f32 / grid as f32).cos()));
        Self::smoothing(
            grid,
            fields
                .into_iter()
                .map(|modes| fft.filtered(&modes, |n, mode| mode * sharpen(n))),
        )
    }
}

impl<const FIELDS: usize, const ORDER: usize> SplineMesh<FIELDS, ORDER> {
    /// Splines with the values as their weights, which smooths as assignment of this order does.
    pub fn smoothing(grid: usize, fields: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let fields = Vec::from_iter(fields);
        Self::from_rows(grid, |x, y, cells| {
            for (lane, values) in fields.iter().enumerate() {
                cells
                    .iter_mut()
                    .zip(&values[(x * grid + y) * grid..])
                    .for_each(|(cell, value)| cell[lane] = *value);
            }
        })
    }

    /// `fill` supplies the splines' weights along z, at an x and a y.
    pub(super) fn from_rows(
        grid: usize,
        fill: impl Fn(usize, usize, &mut [[f32; FIELDS]]) + Sync,
    ) -> Self {
        let spline @ Spline { side, .. } = Spline::new(grid, grid as f64);
        let mut cells: Vec<_> = rayon::iter::repeat_n([0.0; FIELDS], side.pow(3)).collect();
        cells
            .par_chunks_mut(side)
            .enumerate()
            .for_each(|(row, cells)| {
                fill(
                    wrapped(row / side, grid),
                    wrapped(row % side, grid),
                    &mut cells[1..=grid],
                );
                [0].into_iter()
                    .chain(grid + 1..side)
                    .for_each(|z| cells[z] = cells[1 + wrapped(z, grid)]);
            });
        Self { cells, spline }
    }

    /// Positions are in cells, from 0 to the grid's size.
    pub fn read(&self, positions: &[[f32; 3]]) -> Vec<[f32; FIELDS]> {
        let mut values: Vec<_> = rayon::iter::repeat_n([0.0; FIELDS], positions.len()).collect();
        let batches = (positions.par_chunks(BATCH), values.par_chunks_mut(BATCH)).into_par_iter();
        batches.for_each_init(Stencils::new, |stencils, (positions, values)| {
            self.read_batch(stencils, positions, values)
        });
        values
    }

    /// Lets `advance` change each particle's position and velocity, given the fields where it is.
    pub fn push(
        &self,
        positions: &mut [[f32; 3]],
        velocities: &mut [[f32; 3]],
        advance: impl Fn(&mut [f32; 3], &mut [f32; 3], [f32; FIELDS]) + Sync,
    ) {
        let batches = (
            positions.par_chunks_mut(BATCH),
            velocities.par_chunks_mut(BATCH),
        )
            .into_par_iter();
        let scratch = || (Stencils::new(), [[0.0; FIELDS]; BATCH]);
        batches.for_each_init(scratch, |(stencils, values), (positions, velocities)| {
            self.read_batch(stencils, positions, &mut values[..positions.len()]);
            positions
                .iter_mut()
                .zip(velocities)
                .zip(values)
                .for_each(|((x, v), values)| advance(x, v, *values));
        });
    }

    fn read_batch(
        &self,
        stencils: &mut Stencils<ORDER>,
        positions: &[[f32; 3]],
        values: &mut [[f32; FIELDS]],
    ) {
        let mut columns = [[[0.0; FIELDS]; ORDER]; BATCH];
        Isa::best().run(
            #[inline(always)]
            |math| {
                // Copies, so that the bounds checks can leave the loop.
                let (spline, mesh) = (self.spline, &self.cells[..]);
                stencils.find(spline, positions);
                // The sum along z has its own loop, so that this one works on whole rows.
                let columns = &mut columns[..positions.len()];
                for (particle, column) in columns.iter_mut().enumerate() {
                    let ([x, y, z], along_y) =
                        (stencils.first(particle), stencils.along(particle, 1));
                    let cells =
                        &mesh[spline.row(x, y) + z..][..spline.row(ORDER - 1, ORDER - 1) + ORDER];
                    let mut total = [[0.0; FIELDS]; ORDER];
                    for (x, along_x) in stencils.along(particle, 0).into_iter().enumerate() {
                        let mut plane = [[0.0; FIELDS]; ORDER];
                        for y in 0..ORDER {
                            add_scaled(
                                math,
                                plane.as_flattened_mut(),
                                along_y[y],
                                cells[spline.row(x, y)..][..ORDER].as_flattened(),
                            );
                        }
                        add_scaled(
                            math,
                            total.as_flattened_mut(),
                            along_x,
                            plane.as_flattened(),
                        );
                    }
                    *column = total;
                }
                for (particle, (values, column)) in values.iter_mut().zip(columns).enumerate() {
                    let mut sums = [0.0; FIELDS];
                    for (cell, along_z) in column.iter().zip(stencils.along(particle, 2)) {
                        add_scaled(math, &mut sums, along_z, cell);
                    }
                    *values = sums;
                }
            },
        );
    }
}

#[inline(always)]
fn add_scaled(math: Math, sums: &mut [f32], weight: f32, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = math.mul_add(weight, *value, *sum);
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
        let field = |turns| {
            fft.forward(
                &(0..grid.pow(3))
                    .map(|i| wave(turns, point(i)))
                    .collect::<Vec<_>>(),
            )
        };
        let mesh = CubicMesh::<2>::through(&fft, [field(1.0), field(7.0)]);
        let found = mesh.read(&[[3.0, 16.0, 5.0], [15.7, 0.2, 8.5]]);
        assert!((found[0][1] - wave(7.0, [3.0, 0.0, 5.0])).abs() < 1e-4);
        assert!((found[1][0] - wave(1.0, [15.7, 0.2, 8.5])).abs() < 2e-3);
    }
}
