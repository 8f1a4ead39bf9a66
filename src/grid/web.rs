//! The cosmic web: the eigenvalues of the tidal tensor Tᵢⱼ = ∂ᵢ∂ⱼ∇⁻²δ, and how many compress.

use std::f64::consts::TAU;

use anyhow::Result;
use rayon::prelude::*;

use super::{Modes, tabulate};

/// The tidal tensor's eigenvalues in each cell, on the host.
pub struct Web {
    /// The largest comes first. They sum to δ.
    pub eigenvalues: [Vec<f32>; 3],
}

impl Web {
    /// A cell's class is the number of its eigenvalues above the threshold.
    pub const CLASSES: [&str; 4] = ["void", "sheet", "filament", "cluster"];
    /// These are the pairs of axes of the tensor's components, in the order of [`Self::tensor`].
    pub const COMPONENTS: [[usize; 2]; 6] = [[0, 0], [1, 1], [2, 2], [0, 1], [0, 2], [1, 2]];

    pub fn of(delta: &Modes) -> Result<Self> {
        Ok(Self::of_tensor(Self::tensor(delta)?))
    }

    /// Computes the tidal tensor's components on the modes' device, and brings them to the host.
    pub fn tensor(delta: &Modes) -> Result<[Vec<f32>; 6]> {
        let mut tensor: [Vec<f32>; 6] = Default::default();
        for (component, [i, j]) in tensor.iter_mut().zip(Self::COMPONENTS) {
            let modes = if i == j {
                diagonal_component(delta, i)
            } else {
                delta.tidal(i, j)
            };
            *component = modes.grid().into_vec()?;
        }
        Ok(tensor)
    }

    /// Finds the eigenvalues, which take over the memory of the tensor's diagonal.
    pub fn of_tensor([mut xx, mut yy, mut zz, xy, xz, yz]: [Vec<f32>; 6]) -> Self {
        let cells = (&mut xx, &mut yy, &mut zz, xy, xz, yz).into_par_iter();
        cells.for_each(|(xx, yy, zz, xy, xz, yz)| {
            let tensor = [*xx, *yy, *zz, xy, xz, yz].map(f64::from);
            [*xx, *yy, *zz] = eigenvalues(tensor).map(|value| value as f32);
        });
        Self {
            eigenvalues: [xx, yy, zz],
        }
    }

    /// Returns one cell's index in [`Self::CLASSES`].
    pub fn class(&self, cell: usize, threshold: f32) -> usize {
        self.eigenvalues
            .iter()
            .filter(|values| values[cell] > threshold)
            .count()
    }

    /// Returns the class of each of the `grid`³ cells.
    pub fn classes(&self, grid: usize, threshold: f32) -> Vec<u8> {
        tabulate(grid, |cell| self.class(cell, threshold) as u8)
    }
}

/// Unlike [`Modes::tidal`], this keeps the Nyquist planes and shares out the mean, so that the
/// tensor's trace is all of δ.
fn diagonal_component(delta: &Modes, axis: usize) -> Modes {
    let lattice = delta.lattice();
    let norm_squared = lattice.norm_squared();
    let share = lattice.along_frequency(axis, |n| (n * n) as f32) / &norm_squared;
    delta * norm_squared.select(share, 1.0 / 3.0)
}

/// Solves the cubic by trigonometry. The tensor's traceless part B has the eigenvalues 2p cos θ,
/// where p² = tr B²/6 and cos 3θ = det B/2p³.
fn eigenvalues([xx, yy, zz, xy, xz, yz]: [f64; 6]) -> [f64; 3] {
    let mean = (xx + yy + zz) / 3.0;
    let [a, b, c] = [xx, yy, zz].map(|diagonal| diagonal - mean);
    let p = ((a * a + b * b + c * c + 2.0 * (xy * xy + xz * xz + yz * yz)) / 6.0).sqrt();
    let determinant = a * b * c + 2.0 * xy * xz * yz - a * yz * yz - b * xz * xz - c * xy * xy;

    let cosine = determinant / (2.0 * p.powi(3)).max(f64::MIN_POSITIVE);
    let angle = cosine.clamp(-1.0, 1.0).acos() / 3.0;
    let largest = 2.0 * p * angle.cos();
    let smallest = 2.0 * p * (angle + TAU / 3.0).cos();
    let middle = (-largest - smallest).clamp(smallest, largest);
    [largest, middle, smallest].map(|value| value + mean)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grid::{BoxSize, Lattice};
    use crate::runtime::random::Stream;

    /// For δ = cos k·x, Tᵢⱼ = δ kᵢkⱼ/k², whose eigenvalues are δ, 0 and 0.
    #[test]
    fn a_plane_wave_compresses_along_its_own_direction() {
        let side = 12;
        let n = [1.0, -2.0, 3.0];
        let norm_squared = 14.0;
        let delta = tabulate(side, |cell| {
            let place = [cell / side / side, cell / side % side, cell % side];
            let n_dot_place: f32 = (0..3).map(|axis| n[axis] * place[axis] as f32).sum();
            (TAU as f32 * n_dot_place / side as f32).cos()
        });

        let lattice = Lattice::on_host(side, BoxSize::QUIJOTE);
        let tensor = Web::tensor(&lattice.upload(delta.clone()).modes()).unwrap();
        for (component, [i, j]) in tensor.iter().zip(Web::COMPONENTS) {
            for (found, delta) in component.iter().zip(&delta) {
                assert!((found - delta * n[i] * n[j] / norm_squared).abs() < 1e-5);
            }
        }

        let web = Web::of_tensor(tensor);
        let classes = web.classes(side, 0.01);
        for (cell, &delta) in delta.iter().enumerate() {
            let exact = [delta.max(0.0), 0.0, delta.min(0.0)];
            for (found, exact) in web.eigenvalues.iter().zip(exact) {
                assert!((found[cell] - exact).abs() < 1e-5);
            }
            assert_eq!(classes[cell], u8::from(delta > 0.01));
        }
    }

    #[test]
    fn the_eigenvalues_of_any_field_are_in_order_and_sum_to_it() {
        let lattice = Lattice::on_host(8, BoxSize::QUIJOTE);
        let delta = lattice.white_noise(Stream::new(0)) + 0.3;

        let [first, second, third] = Web::of(&delta.modes()).unwrap().eigenvalues;
        for (cell, delta) in delta.into_vec().unwrap().into_iter().enumerate() {
            assert!(first[cell] >= second[cell] && second[cell] >= third[cell]);
            assert!((first[cell] + second[cell] + third[cell] - delta).abs() < 1e-5);
        }
    }
}
