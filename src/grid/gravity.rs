//! Poisson's equation on a periodic mesh. Lengths are in cells, so k = 2πn/N.

use std::f32::consts::TAU;

use super::assign::overdensity;
use super::interpolate::SplineMesh;
use super::scheme::Scheme;
use crate::kernels::fft::{Complex32, Fft3, Modes, WaveVector};

/// ∇⁻² in Fourier space, −1/k², with the mean left out.
fn inverse_laplacian([x, y, z]: WaveVector, grid: usize) -> f32 {
    let n2 = (x * x + y * y + z * z) as f32;
    if n2 == 0.0 {
        0.0
    } else {
        -(grid as f32 / TAU).powi(2) / n2
    }
}

/// One component of k for a derivative, which has no real value at the Nyquist frequency.
fn wavenumber([x, y, z]: WaveVector, axis: usize, grid: usize) -> f32 {
    // Selections, as an index would keep a row of modes from vectorising.
    let n = if axis == 0 {
        x
    } else if axis == 1 {
        y
    } else {
        z
    };
    if 2 * n == grid as i32 {
        0.0
    } else {
        n as f32 * (TAU / grid as f32)
    }
}

/// ∂ₐδ.
pub fn derivative(fft: &Fft3, delta: &Modes, axis: usize) -> Vec<f32> {
    let grid = delta.grid();
    fft.filtered(delta, move |n, mode| {
        times_i(mode) * wavenumber(n, axis, grid)
    })
}

/// One component of ψ = −∇∇⁻²δ, in cells.
pub fn displacement(fft: &Fft3, delta: &Modes, axis: usize) -> Vec<f32> {
    let grid = delta.grid();
    fft.filtered(delta, move |n, mode| {
        times_i(mode) * (-wavenumber(n, axis, grid) * inverse_laplacian(n, grid))
    })
}

/// ∂ᵢ∂ⱼ∇⁻²δ.
pub fn tidal_component(fft: &Fft3, delta: &Modes, i: usize, j: usize) -> Vec<f32> {
    let grid = delta.grid();
    fft.filtered(delta, move |n, mode| {
        mode * (-wavenumber(n, i, grid) * wavenumber(n, j, grid) * inverse_laplacian(n, grid))
    })
}

fn times_i(mode: Complex32) -> Complex32 {
    Complex32::new(-mode.im, mode.re)
}

/// x + v × `interval`, wrapped into a box of this `side`.
#[inline(always)]
pub fn drift(x: [f32; 3], v: [f32; 3], interval: f32, side: f32) -> [f32; 3] {
    let wrap = |x: f32| {
        if (0.0..side).contains(&x) {
            x
        } else {
            wrapped(x, side)
        }
    };
    [
        wrap(x[0] + v[0] * interval),
        wrap(x[1] + v[1] * interval),
        wrap(x[2] + v[2] * interval),
    ]
}

/// Out of line, or the compiler divides for every particle to save a branch.
#[cold]
#[inline(never)]
fn wrapped(x: f32, side: f32) -> f32 {
    x.rem_euclid(side)
}

/// A = −∇∇⁻²δ of particles whose positions are in cells. The fourth lane makes a cell one vector register.
pub fn force_mesh(fft: &Fft3, positions: &[[f32; 3]]) -> SplineMesh<4, 2> {
    let grid = fft.grid();
    let delta = fft.forward(&overdensity(positions, grid as f64, grid, Scheme::Cic));
    // Assignment and interpolation each smooth by the CIC window, sinc². Undoing sinc³ matches
    // Quijote's spectra best: all of sinc⁴ would amplify aliases, and sinc² leaves gravity weak.
    let window = Scheme::Tsc.window(grid);
    negative_gradient(
        &fft.filtered(&delta, |n, mode| {
            mode * (inverse_laplacian(n, grid) / window(n))
        }),
        grid,
    )
}

/// −∇φ by fourth-order central differences.
fn negative_gradient(potential: &[f32], grid: usize) -> SplineMesh<4, 2> {
    let neighbours: Vec<[usize; 4]> = (0..grid)
        .map(|i| [grid - 2, grid - 1, 1, 2].map(|step| (i + step) % grid))
        .collect();
    let difference = |[far_back, back, ahead, far_ahead]: [f32; 4]| {
        (back - ahead) * (2.0 / 3.0) + (far_ahead - far_back) * (1.0 / 12.0)
    };
    let row = |x: usize, y: usize| &potential[(x * grid + y) * grid..][..grid];
    SplineMesh::from_rows(grid, |x, y, cells| {
        let (along_x, along_y, own) = (
            neighbours[x].map(|x| row(x, y)),
            neighbours[y].map(|y| row(x, y)),
            row(x, y),
        );
        for (z, cell) in cells.iter_mut().enumerate() {
            let across =
                |rows: [&[f32]; 4]| difference([rows[0][z], rows[1][z], rows[2][z], rows[3][z]]);
            let [a, b, c, d] = neighbours[z];
            *cell = [
                across(along_x),
                across(along_y),
                difference([own[a], own[b], own[c], own[d]]),
                0.0,
            ];
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Until sheets cross, the force on a displaced sheet is its displacement.
    #[test]
    fn a_plane_wave_feels_its_own_displacement() {
        let grid = 32;
        for axis in 0..3 {
            let lattice =
                |i: usize| [i / grid / grid, i / grid % grid, i % grid].map(|q| q as f32 + 0.5);
            let shift = |i: usize| 0.02 * (TAU * lattice(i)[axis] / grid as f32).sin();
            let displaced =
                |i| std::array::from_fn(|a| lattice(i)[a] + if a == axis { shift(i) } else { 0.0 });
            let positions: Vec<[f32; 3]> = (0..grid.pow(3)).map(displaced).collect();
            for (i, force) in force_mesh(&Fft3::new(grid), &positions)
                .read(&positions)
                .iter()
                .enumerate()
            {
                assert!(
                    (force[axis] - shift(i)).abs() < 2e-4 && force[(axis + 1) % 3].abs() < 1e-5
                );
            }
        }
    }
}
