//! The 3D real Fourier transform of a periodic cube, and the walk over its modes.
//!
//! F(n) = Σⱼ f(j) exp(−2πi n·j/N), with no prefactor; the inverse divides by N³.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};

pub use rustfft::num_complex::Complex32;

/// Plans for cubes of one size, which need not be a power of two.
pub struct Fft3 {
    grid: usize,
    real_forward: Arc<dyn RealToComplex<f32>>,
    real_inverse: Arc<dyn ComplexToReal<f32>>,
    forward: Arc<dyn Fft<f32>>,
    inverse: Arc<dyn Fft<f32>>,
}

impl Fft3 {
    pub fn new(grid: usize) -> Self {
        let (mut real, mut complex) = (RealFftPlanner::new(), FftPlanner::new());
        Self {
            grid,
            real_forward: real.plan_fft_forward(grid),
            real_inverse: real.plan_fft_inverse(grid),
            forward: complex.plan_fft_forward(grid),
            inverse: complex.plan_fft_inverse(grid),
        }
    }

    pub fn grid(&self) -> usize {
        self.grid
    }

    pub fn forward(&self, values: &[f32]) -> Modes {
        assert_eq!(values.len(), self.grid.pow(3));
        self.forward_rows(|start, row| row.copy_from_slice(&values[start..][..row.len()]))
    }

    /// The transform of the cube that has `cell(i)` at index i, which is never stored.
    pub fn forward_of(&self, cell: impl Fn(usize) -> f32 + Sync) -> Modes {
        self.forward_rows(|start, row| {
            row.iter_mut()
                .zip(start..)
                .for_each(|(value, i)| *value = cell(i))
        })
    }

    fn forward_rows(&self, fill: impl Fn(usize, &mut [f32]) + Sync) -> Modes {
        let (n, half) = (self.grid, self.grid / 2 + 1);
        let mut modes = Modes::zeros(n);
        modes
            .values
            .par_chunks_mut(n * half)
            .enumerate()
            .for_each(|(x, plane)| {
                let (mut line, mut scratch) = (vec![0.0; n], self.real_forward.make_scratch_vec());
                for (y, row) in plane.chunks_mut(half).enumerate() {
                    fill((x * n + y) * n, &mut line);
                    self.real_forward
                        .process_with_scratch(&mut line, row, &mut scratch)
                        .expect("the buffers have the plan's lengths");
                }
                transform_columns(&*self.forward, &mut Vec::from_iter(plane.chunks_mut(half)));
            });
        let mut rows_by_y = rows_across(modes.values.chunks_mut(n * half), n);
        rows_by_y
            .par_iter_mut()
            .for_each(|rows| transform_columns(&*self.forward, rows));
        modes
    }

    pub fn inverse(&self, modes: &Modes) -> Vec<f32> {
        self.filtered(modes, |_, mode| mode)
    }

    /// The inverse of [`Modes::map`], with the filter applied on the way.
    pub fn filtered(
        &self,
        modes: &Modes,
        filter: impl Fn(WaveVector, Complex32) -> Complex32 + Sync,
    ) -> Vec<f32> {
        assert_eq!(modes.grid, self.grid);
        self.inverse_rows(|[x, y], row, sheet| {
            sheet.extend(
                modes.values[row]
                    .iter()
                    .enumerate()
                    .map(|(z, mode)| filter([x, y, z as i32], *mode)),
            );
        })
    }

    /// The inverse of the modes that are `mode(i)` at index i.
    pub fn inverse_of(&self, mode: impl Fn(usize) -> Complex32 + Sync) -> Vec<f32> {
        self.inverse_rows(|_, row, sheet| sheet.extend(row.map(&mode)))
    }

    /// `append` makes the row with these indices. Each sheet of one y is transformed along x while it is in cache.
    fn inverse_rows(
        &self,
        append: impl Fn([i32; 2], Range<usize>, &mut Vec<Complex32>) + Sync,
    ) -> Vec<f32> {
        let (n, half) = (self.grid, self.grid / 2 + 1);
        let sheet = |y: usize| {
            let mut sheet = Vec::with_capacity(n * half);
            for x in 0..n {
                let start = (x * n + y) * half;
                append(
                    [frequency(x, n), frequency(y, n)],
                    start..start + half,
                    &mut sheet,
                );
            }
            transform_columns(&*self.inverse, &mut Vec::from_iter(sheet.chunks_mut(half)));
            sheet
        };
        let mut sheets: Vec<_> = (0..n).into_par_iter().map(sheet).collect();
        let mut rows_by_x = rows_across(sheets.iter_mut().map(Vec::as_mut_slice), n);
        let mut values: Vec<f32> = rayon::iter::repeat_n(0.0, n * n * n).collect();
        let scale = 1.0 / values.len() as f32;
        rows_by_x
            .par_iter_mut()
            .zip(values.par_chunks_mut(n * n))
            .for_each(|(rows, real)| {
                let mut scratch = self.real_inverse.make_scratch_vec();
                transform_columns(&*self.inverse, rows);
                for (row, real) in rows.iter_mut().zip(real.chunks_mut(n)) {
                    // A real line has no imaginary part here, and realfft refuses even a rounding error.
                    row[0].im = 0.0;
                    if n.is_multiple_of(2) {
                        row[half - 1].im = 0.0;
                    }
                    self.real_inverse
                        .process_with_scratch(row, real, &mut scratch)
                        .expect("the buffers have the plan's lengths");
                    real.iter_mut().for_each(|value| *value *= scale);
                }
            });
        values
    }
}

/// Entry i holds row i of every sheet.
fn rows_across<'a>(
    sheets: impl Iterator<Item = &'a mut [Complex32]>,
    grid: usize,
) -> Vec<Vec<&'a mut [Complex32]>> {
    let mut across: Vec<Vec<_>> = (0..grid).map(|_| Vec::with_capacity(grid)).collect();
    for sheet in sheets {
        across
            .iter_mut()
            .zip(sheet.chunks_mut(grid / 2 + 1))
            .for_each(|(rows, row)| rows.push(row));
    }
    across
}

/// Transforms down each column, a strip at a time so that the transposed strip stays in L1 cache.
fn transform_columns(fft: &dyn Fft<f32>, rows: &mut [&mut [Complex32]]) {
    const STRIP: usize = 8;
    let (mut strip, width) = (vec![Complex32::ZERO; STRIP * rows.len()], rows[0].len());
    let mut scratch = vec![Complex32::ZERO; fft.get_inplace_scratch_len()];
    // Rows move two at a time, which halves the strip's loads and stores.
    let in_pairs = if rows.len().is_multiple_of(2) {
        width / STRIP * STRIP
    } else {
        0
    };
    for start in (0..in_pairs).step_by(STRIP) {
        transform_strip::<2, STRIP>(fft, rows, start, &mut strip, &mut scratch);
    }
    for start in in_pairs..width {
        transform_strip::<1, 1>(fft, rows, start, &mut strip, &mut scratch);
    }
}

fn transform_strip<const ROWS: usize, const COLUMNS: usize>(
    fft: &dyn Fft<f32>,
    rows: &mut [&mut [Complex32]],
    start: usize,
    strip: &mut [Complex32],
    scratch: &mut [Complex32],
) {
    let (strip, groups) = (
        &mut strip[..COLUMNS * rows.len()],
        rows.as_chunks_mut::<ROWS>().0,
    );
    let (cells, length) = (strip.as_chunks_mut::<ROWS>().0, groups.len());
    for (i, group) in groups.iter().enumerate() {
        let block = group.each_ref().map(|row| {
            *row[start..]
                .first_chunk::<COLUMNS>()
                .expect("the strip fits")
        });
        (0..COLUMNS).for_each(|j| cells[j * length + i] = std::array::from_fn(|row| block[row][j]));
    }
    fft.process_with_scratch(cells.as_flattened_mut(), scratch);
    for (i, group) in groups.iter_mut().enumerate() {
        let block: [_; COLUMNS] = std::array::from_fn(|j| cells[j * length + i]);
        for (index, row) in group.iter_mut().enumerate() {
            *row[start..].first_chunk_mut().expect("the strip fits") =
                std::array::from_fn::<_, COLUMNS, _>(|j| block[j][index]);
        }
    }
}

/// An integer wave vector n; the physical one is k = 2πn/L.
pub type WaveVector = [i32; 3];

pub fn norm_squared([x, y, z]: WaveVector) -> usize {
    (x * x + y * y + z * z) as usize
}

/// The modes of a real cube with n_z ≥ 0, in C order. The Nyquist index counts as positive.
#[derive(Clone)]
pub struct Modes {
    grid: usize,
    values: Vec<Complex32>,
}

impl Modes {
    pub fn zeros(grid: usize) -> Self {
        let count = grid * grid * (grid / 2 + 1);
        let values = rayon::iter::repeat_n(Complex32::ZERO, count).collect();
        Self { grid, values }
    }

    /// Fills each mode from its wave vector and its index in [`Self::values`].
    pub fn from_fn(grid: usize, mode: impl Fn(WaveVector, usize) -> Complex32 + Sync) -> Self {
        let mut modes = Self::zeros(grid);
        modes.update(|n, index, value| *value = mode(n, index));
        modes
    }

    /// Changes each mode in place, given its wave vector and its index.
    pub fn update(&mut self, change: impl Fn(WaveVector, usize, &mut Complex32) + Sync) {
        let (grid, half) = (self.grid, self.grid / 2 + 1);
        self.values
            .par_chunks_mut(half)
            .enumerate()
            .for_each(|(row, values)| {
                let (x, y) = (frequency(row / grid, grid), frequency(row % grid, grid));
                for (z, value) in values.iter_mut().enumerate() {
                    change([x, y, z as i32], row * half + z, value);
                }
            });
    }

    pub fn map(&self, filter: impl Fn(WaveVector, Complex32) -> Complex32 + Sync) -> Self {
        Self::from_fn(self.grid, |n, index| filter(n, self.values[index]))
    }

    pub fn grid(&self) -> usize {
        self.grid
    }

    pub fn values(&self) -> &[Complex32] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [Complex32] {
        &mut self.values
    }

    /// The mode at any wave vector, of which the grid holds an alias or its conjugate.
    pub fn at(&self, n: WaveVector) -> Complex32 {
        let [x, y, z] = n.map(|n| n.rem_euclid(self.grid as i32) as usize);
        if z > self.grid / 2 {
            return self.at(n.map(|n| -n)).conj();
        }
        self.values[(x * self.grid + y) * (self.grid / 2 + 1) + z]
    }
}

/// Πₐ `along_axis`(|nₐ|), from a table.
pub fn separable<F: Fn(usize) -> f32>(
    grid: usize,
    along_axis: F,
) -> impl Fn(WaveVector) -> f32 + Sync + use<F> {
    let table: Vec<f32> = (0..=grid / 2).map(along_axis).collect();
    move |[x, y, z]| {
        table[x.unsigned_abs() as usize]
            * table[y.unsigned_abs() as usize]
            * table[z.unsigned_abs() as usize]
    }
}

/// The signed frequency of an array index.
pub fn frequency(index: usize, grid: usize) -> i32 {
    if index > grid / 2 {
        index as i32 - grid as i32
    } else {
        index as i32
    }
}

/// Sums `term(n, index)` over the stored modes into shells, where `shell_of` maps |n|² to a shell.
/// The order of the sum is fixed, so the result does not depend on the thread count.
pub fn shell_sums<const TERMS: usize>(
    grid: usize,
    shells: usize,
    shell_of: impl Fn(usize) -> Option<usize> + Sync,
    term: impl Fn(WaveVector, usize) -> [f64; TERMS] + Sync,
) -> Vec<[f64; TERMS]> {
    let half = grid / 2 + 1;
    let shell_table: Vec<_> = (0..=3 * (grid / 2).pow(2)).map(shell_of).collect();
    let add = |sums: &mut [f64; TERMS], terms: [f64; TERMS]| {
        sums.iter_mut()
            .zip(terms)
            .for_each(|(sum, term)| *sum += term);
    };
    let plane_sums = |x: usize| {
        let mut sums = vec![[0.0; TERMS]; shells];
        for y in 0..grid {
            for z in 0..half {
                let n = [frequency(x, grid), frequency(y, grid), z as i32];
                if let Some(shell) = shell_table[norm_squared(n)] {
                    add(&mut sums[shell], term(n, (x * grid + y) * half + z));
                }
            }
        }
        sums
    };
    let mut totals = vec![[0.0; TERMS]; shells];
    for sums in (0..grid)
        .into_par_iter()
        .map(plane_sums)
        .collect::<Vec<_>>()
    {
        totals
            .iter_mut()
            .zip(sums)
            .for_each(|(total, sum)| add(total, sum));
    }
    totals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::random::{Stream, normal_values};

    #[test]
    fn matches_the_defining_sum_and_inverts() {
        for grid in [5, 6, 17, 18] {
            let values = normal_values(Stream::new(1), grid * grid * grid);
            let fft = Fft3::new(grid);
            let modes = fft.forward(&values);
            let exact = Modes::from_fn(grid, |n, _| {
                let wave = |(cell, value): (usize, &f32)| {
                    let j = [cell / grid / grid, cell / grid % grid, cell % grid];
                    let turns = (0..3).map(|a| n[a] * j[a] as i32).sum::<i32>() % grid as i32;
                    Complex32::cis(-std::f32::consts::TAU * turns as f32 / grid as f32) * value
                };
                values.iter().enumerate().map(wave).sum()
            });
            for (found, exact) in modes.values().iter().zip(exact.values()) {
                assert!((found - exact).norm() < 2e-3, "{found} against {exact}");
            }
            for (found, original) in fft.inverse(&modes).iter().zip(&values) {
                assert!((found - original).abs() < 1e-5);
            }
        }
    }
}
