//! Poisson's equation on a periodic mesh. Lengths are in cells, so k = 2πn/N.

use std::f32::consts::TAU;

use rayon::prelude::*;

use super::assign::overdensity;
use super::scheme::{Scheme, Spline};
use crate::fft::{Complex32, Fft3, Modes, WaveVector, norm_squared};

/// ∇⁻² in Fourier space, −1/k², with the mean left out.
fn inverse_laplacian(n: WaveVector, grid: usize) -> f32 {
    match norm_squared(n) {
        0 => 0.0,
        n2 => -(grid as f32 / TAU).powi(2) / n2 as f32,
    }
}

/// One component of k for a derivative, which has no real value at the Nyquist frequency.
fn wavenumber(n: i32, grid: usize) -> f32 {
    if 2 * n == grid as i32 { 0.0 } else { n as f32 * (TAU / grid as f32) }
}

/// ∂ₐδ.
pub fn derivative(fft: &Fft3, delta: &Modes, axis: usize) -> Vec<f32> {
    fft.inverse(delta.map(|n, mode| mode * Complex32::new(0.0, wavenumber(n[axis], delta.grid()))))
}

/// One component of ψ = −∇∇⁻²δ, in cells.
pub fn displacement(fft: &Fft3, delta: &Modes, axis: usize) -> Vec<f32> {
    let grid = delta.grid();
    fft.inverse(
        delta.map(|n, mode| mode * Complex32::new(0.0, -wavenumber(n[axis], grid) * inverse_laplacian(n, grid))),
    )
}

/// ∂ᵢ∂ⱼ∇⁻²δ.
pub fn tidal_component(fft: &Fft3, delta: &Modes, i: usize, j: usize) -> Vec<f32> {
    let grid = delta.grid();
    fft.inverse(
        delta.map(|n, mode| mode * (-wavenumber(n[i], grid) * wavenumber(n[j], grid) * inverse_laplacian(n, grid))),
    )
}

/// x + v × `interval`, wrapped into a box of this `side`.
#[inline(always)]
pub fn drift(x: [f32; 3], v: [f32; 3], interval: f32, side: f32) -> [f32; 3] {
    let wrap = |x: f32| if (0.0..side).contains(&x) { x } else { x.rem_euclid(side) };
    [wrap(x[0] + v[0] * interval), wrap(x[1] + v[1] * interval), wrap(x[2] + v[2] * interval)]
}

/// A = −∇∇⁻²δ of a set of particles, ready to be read at any position.
pub struct ForceMesh {
    /// The fourth lane makes each cell one vector register.
    cells: Vec<[f32; 4]>,
    grid: usize,
    spline: Spline<2>,
}

impl ForceMesh {
    /// Positions are in cells, from 0 to `grid`.
    pub fn new(fft: &Fft3, grid: usize, positions: &[[f32; 3]]) -> Self {
        let delta = fft.forward(&overdensity(positions, grid as f64, grid, Scheme::Cic));
        // Assignment and interpolation each smooth by the CIC window, sinc². Undoing sinc³ matches
        // Quijote's spectra best: all of sinc⁴ would amplify aliases, and sinc² leaves gravity weak.
        let window = Scheme::Tsc.window(grid);
        let potential = fft.inverse(delta.map(|n, mode| mode * (inverse_laplacian(n, grid) / window(n))));
        Self { cells: negative_gradient(&potential, grid), grid, spline: Spline::new(grid, grid as f64) }
    }

    #[inline(always)]
    pub fn at(&self, [x, y, z]: [f32; 3]) -> [f32; 3] {
        let ((xs, wx), (ys, wy), (zs, wz)) = (self.spline.at(x), self.spline.at(y), self.spline.at(z));
        let mut force = [0.0; 4];
        for corner in 0..8 {
            let (i, j, k) = (corner / 4, corner / 2 % 2, corner % 2);
            let (cell, weight) = (self.cells[(xs[i] * self.grid + ys[j]) * self.grid + zs[k]], wx[i] * wy[j] * wz[k]);
            force = std::array::from_fn(|lane| force[lane] + weight * cell[lane]);
        }
        [force[0], force[1], force[2]]
    }
}

/// −∇φ by fourth-order central differences.
fn negative_gradient(potential: &[f32], grid: usize) -> Vec<[f32; 4]> {
    let neighbours: Vec<[usize; 4]> =
        (0..grid).map(|i| [grid - 2, grid - 1, 1, 2].map(|step| (i + step) % grid)).collect();
    let difference = |[far_back, back, ahead, far_ahead]: [f32; 4]| {
        (back - ahead) * (2.0 / 3.0) + (far_ahead - far_back) * (1.0 / 12.0)
    };
    let row = |x: usize, y: usize| &potential[(x * grid + y) * grid..][..grid];
    let mut cells: Vec<[f32; 4]> = rayon::iter::repeat_n([0.0; 4], potential.len()).collect();
    cells.par_chunks_mut(grid).enumerate().for_each(|(index, cells)| {
        let (x, y) = (index / grid, index % grid);
        let (along_x, along_y, own) = (neighbours[x].map(|x| row(x, y)), neighbours[y].map(|y| row(x, y)), row(x, y));
        for (z, cell) in cells.iter_mut().enumerate() {
            let across = |rows: [&[f32]; 4]| difference([rows[0][z], rows[1][z], rows[2][z], rows[3][z]]);
            let [a, b, c, d] = neighbours[z];
            *cell = [across(along_x), across(along_y), difference([own[a], own[b], own[c], own[d]]), 0.0];
        }
    });
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Until sheets cross, the force on a displaced sheet is its displacement.
    #[test]
    fn a_plane_wave_feels_its_own_displacement() {
        let grid = 32;
        for axis in 0..3 {
            let lattice = |i: usize| [i / grid / grid, i / grid % grid, i % grid].map(|q| q as f32 + 0.5);
            let shift = |i: usize| 0.02 * (TAU * lattice(i)[axis] / grid as f32).sin();
            let displaced = |i| std::array::from_fn(|a| lattice(i)[a] + if a == axis { shift(i) } else { 0.0 });
            let positions: Vec<[f32; 3]> = (0..grid.pow(3)).map(displaced).collect();
            let mesh = ForceMesh::new(&Fft3::new(grid), grid, &positions);
            for (i, position) in positions.iter().enumerate() {
                let force = mesh.at(*position);
                assert!((force[axis] - shift(i)).abs() < 2e-4 && force[(axis + 1) % 3].abs() < 1e-5);
            }
        }
    }
}
