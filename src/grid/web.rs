//! The cosmic web: the eigenvalues of the tidal tensor Tᵢⱼ = ∂ᵢ∂ⱼ∇⁻²δ, and how many of them compress.

use std::f64::consts::TAU;

use rayon::prelude::*;

use super::{tabulate, tidal_component};
use crate::kernels::fft::{Fft3, Modes, norm_squared};

/// Largest first. They sum to δ.
pub struct Web(pub [Vec<f32>; 3]);

impl Web {
    /// By the number of eigenvalues above the threshold.
    pub const CLASSES: [&str; 4] = ["void", "sheet", "filament", "cluster"];
    /// The pairs of axes of [`Self::tensor`].
    pub const COMPONENTS: [[usize; 2]; 6] = [[0, 0], [1, 1], [2, 2], [0, 1], [0, 2], [1, 2]];

    pub fn tensor(fft: &Fft3, delta: &Modes) -> [Vec<f32>; 6] {
        // The diagonal keeps the Nyquist planes, and shares out the mean, so that the trace is all of δ.
        let share = |n: [i32; 3], axis: usize| {
            if n == [0; 3] {
                1.0 / 3.0
            } else {
                n[axis].pow(2) as f32 / norm_squared(n) as f32
            }
        };
        Self::COMPONENTS.map(|[i, j]| match i == j {
            true => fft.filtered(delta, |n, mode| mode * share(n, i)),
            false => tidal_component(fft, delta, i, j),
        })
    }

    pub fn of_tensor([mut xx, mut yy, mut zz, xy, xz, yz]: [Vec<f32>; 6]) -> Self {
        (&mut xx, &mut yy, &mut zz, xy, xz, yz)
            .into_par_iter()
            .for_each(|(xx, yy, zz, xy, xz, yz)| {
                [*xx, *yy, *zz] = eigenvalues([*xx, *yy, *zz, xy, xz, yz].map(f64::from))
                    .map(|value| value as f32);
            });
        Self([xx, yy, zz])
    }

    pub fn classes(&self, grid: usize, threshold: f32) -> Vec<u8> {
        tabulate(grid, |cell| {
            self.0
                .iter()
                .filter(|values| values[cell] > threshold)
                .count() as u8
        })
    }
}

/// By the trigonometric solution of the cubic: for the traceless part B, λ = 2p cos θ with cos 3θ = det B/2p³.
fn eigenvalues([xx, yy, zz, xy, xz, yz]: [f64; 6]) -> [f64; 3] {
    let mean = (xx + yy + zz) / 3.0;
    let [a, b, c] = [xx, yy, zz].map(|diagonal| diagonal - mean);
    let p = ((a * a + b * b + c * c + 2.0 * (xy * xy + xz * xz + yz * yz)) / 6.0).sqrt();
    let determinant = a * b * c + 2.0 * xy * xz * yz - a * yz * yz - b * xz * xz - c * xy * xy;
    let angle = (determinant / (2.0 * p.powi(3)).max(f64::MIN_POSITIVE))
        .clamp(-1.0, 1.0)
        .acos()
        / 3.0;
    let [largest, smallest] = [angle, angle + TAU / 3.0].map(|angle| 2.0 * p * angle.cos());
    [
        largest,
        (-largest - smallest).clamp(smallest, largest),
        smallest,
    ]
    .map(|value| value + mean)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::random::{Stream, normal_values};

    /// For δ = cos k·x, Tᵢⱼ = δ kᵢkⱼ/k², whose eigenvalues are δ, 0 and 0.
    #[test]
    fn a_plane_wave_compresses_along_its_own_direction() {
        let (grid, n, fft) = (12, [1.0, -2.0, 3.0], Fft3::new(12));
        let phase = |cell: usize| {
            n[0] * (cell / 144) as f32 + n[1] * (cell / 12 % 12) as f32 + n[2] * (cell % 12) as f32
        };
        let delta = tabulate(grid, |cell| (TAU as f32 * phase(cell) / 12.0).cos());
        let tensor = Web::tensor(&fft, &fft.forward(&delta));
        for (component, [i, j]) in tensor.iter().zip(Web::COMPONENTS) {
            assert!(
                component
                    .iter()
                    .zip(&delta)
                    .all(|(found, delta)| (found - delta * n[i] * n[j] / 14.0).abs() < 1e-5)
            );
        }
        let web = Web::of_tensor(tensor);
        for (cell, (delta, class)) in delta.iter().zip(web.classes(grid, 0.01)).enumerate() {
            let exact = [delta.max(0.0), 0.0, delta.min(0.0)];
            assert!(
                (0..3).all(|i| (web.0[i][cell] - exact[i]).abs() < 1e-5)
                    && class == u8::from(*delta > 0.01)
            );
        }
    }

    #[test]
    fn the_eigenvalues_of_any_field_are_in_order_and_sum_to_it() {
        let (delta, fft): (Vec<f32>, _) = (
            normal_values(Stream::new(0), 512)
                .iter()
                .map(|x| x + 0.3)
                .collect(),
            Fft3::new(8),
        );
        let Web([first, second, third]) = Web::of_tensor(Web::tensor(&fft, &fft.forward(&delta)));
        for i in 0..512 {
            assert!(
                first[i] >= second[i]
                    && second[i] >= third[i]
                    && (first[i] + second[i] + third[i] - delta[i]).abs() < 1e-5
            );
        }
    }
}
