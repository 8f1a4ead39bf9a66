//! Particles from second-order Lagrangian perturbation theory (2LPT) to today.
//!
//! Lengths are in lattice spacings, time is the growth factor D, ′ is d/dD and v = x′.

use rayon::prelude::*;

use crate::cosmology::{Growth, GrowthHistory};
use crate::grid::{displacement, drift, force_mesh, tidal_component};
use crate::kernels::fft::{Fft3, Modes};

/// Until this share of the final growth, 2LPT is more accurate than a mesh force on a nearly undisturbed lattice.
const FIRST_STEP_GROWTH: f64 = 0.2;

/// x = q + D ψ₁ + E ψ₂.
pub(super) struct Lagrangian {
    side: usize,
    first: [Vec<f32>; 3],
    second: [Vec<f32>; 3],
}

impl Lagrangian {
    /// ψ₁ = −∇∇⁻²δ and ψ₂ = ∇∇⁻² Σᵢ<ⱼ (φᵢᵢφⱼⱼ − φᵢⱼ²), where φᵢⱼ = ∂ᵢ∂ⱼ∇⁻²δ.
    pub fn new(fft: &Fft3, delta: Modes) -> Self {
        let [mut source, yy, zz] = [0, 1, 2].map(|axis| tidal_component(fft, &delta, axis, axis));
        // The source is built negated, since `displacement` brings a minus sign.
        (&mut source, yy, zz)
            .into_par_iter()
            .for_each(|(xx, yy, zz)| *xx = -(*xx * (yy + zz) + yy * zz));
        for (i, j) in [(0, 1), (0, 2), (1, 2)] {
            (&mut source, tidal_component(fft, &delta, i, j))
                .into_par_iter()
                .for_each(|(sum, ij)| *sum += ij * ij);
        }
        let vector = |delta: &Modes| [0, 1, 2].map(|axis| displacement(fft, delta, axis));
        Self {
            side: delta.grid(),
            first: vector(&delta),
            second: vector(&fft.forward(&source)),
        }
    }

    /// The lattice lies half a spacing off the grid points, where CIC's kink would add noise at z = 127.
    pub fn positions(&self, growth: Growth) -> Vec<[f32; 3]> {
        let side = self.side;
        let mut positions = self.combine(growth.d, growth.e);
        positions
            .par_chunks_mut(side)
            .enumerate()
            .for_each(|(row, positions)| {
                let (x, y) = (row / side, row % side);
                for (z, position) in positions.iter_mut().enumerate() {
                    *position = drift(
                        [x, y, z].map(|q| q as f32 + 0.5),
                        *position,
                        1.0,
                        side as f32,
                    );
                }
            });
        positions
    }

    fn combine(&self, first: f64, second: f64) -> Vec<[f32; 3]> {
        let particle = |i: usize| {
            std::array::from_fn(|axis| {
                first as f32 * self.first[axis][i] + second as f32 * self.second[axis][i]
            })
        };
        (0..self.side.pow(3))
            .into_par_iter()
            .map(particle)
            .collect()
    }

    /// Positions and velocities at `end`, after equal steps of BullFrog (Rampf, List and Hahn), whose drift, kick and
    /// drift follow 2LPT exactly on large scales:
    ///
    /// ```text
    /// x½ = x + v ΔD/2        v ← α v + (1 − α) A(x½)/D½        x ← x½ + v ΔD/2
    /// ```
    pub fn evolve(
        self,
        fft: &Fft3,
        history: &GrowthHistory,
        steps: usize,
        end: Growth,
    ) -> [Vec<[f32; 3]>; 2] {
        let mut now = history.at_growth(FIRST_STEP_GROWTH * end.d);
        let step = (end.d - now.d) / steps as f64;
        let mut velocities = self.combine(1.0, now.e_prime);
        let mut positions = self.positions(Growth {
            d: now.d + step / 2.0,
            e: now.e + now.e_prime * step / 2.0,
            ..now
        });
        let side = self.side;
        drop(self);

        for index in 0..steps {
            let next = history.at_growth(now.d + step);
            let alpha = bullfrog_alpha(now, next);
            let (keep, kick) = (alpha as f32, ((1.0 - alpha) / (now.d + step / 2.0)) as f32);
            // Each step's last drift is joined to the next one's first.
            let interval = if index + 1 < steps { step } else { step / 2.0 } as f32;
            force_mesh(fft, &positions).push(&mut positions, &mut velocities, |x, v, force| {
                *v = std::array::from_fn(|axis| keep * v[axis] + kick * force[axis]);
                *x = drift(*x, *v, interval, side as f32);
            });
            now = next;
        }
        [positions, velocities]
    }
}

/// α = (E′next − F)/(E′ − F), with F = (E + E′ ΔD/2)/D½ − D½.
fn bullfrog_alpha(now: Growth, next: Growth) -> f64 {
    let middle = (now.d + next.d) / 2.0;
    let f = (now.e + now.e_prime * (middle - now.d)) / middle - middle;
    (next.e_prime - f) / (now.e_prime - f)
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;

    #[test]
    fn alpha_has_its_einstein_de_sitter_values() {
        let at = |d: f64| Growth {
            d,
            e: -3.0 / 7.0 * d * d,
            e_prime: -6.0 / 7.0 * d,
            rate: 1.0,
        };
        assert!((bullfrog_alpha(at(0.0), at(1.0)) + 5.0 / 7.0).abs() < 1e-12);
        assert!((bullfrog_alpha(at(1.0), at(2.0)) - 5.0 / 17.0).abs() < 1e-12);
    }

    /// For δ = cos kx + cos ky, ψ₁ₓ = −sin(kx)/k and ψ₂ₓ = sin(kx) cos(ky)/2k.
    #[test]
    fn crossed_waves_get_their_analytic_displacements() {
        let (side, k) = (8, TAU / 8.0);
        let phases = |i: usize| (k * (i / side / side) as f32, k * (i / side % side) as f32);
        let delta: Vec<f32> = (0..side.pow(3))
            .map(phases)
            .map(|(x, y)| x.cos() + y.cos())
            .collect();
        let fft = Fft3::new(side);
        let lagrangian = Lagrangian::new(&fft, fft.forward(&delta));
        for i in 0..side.pow(3) {
            let (x, y) = phases(i);
            assert!((lagrangian.first[0][i] + x.sin() / k).abs() < 1e-5);
            assert!((lagrangian.second[0][i] - x.sin() * y.cos() / (2.0 * k)).abs() < 1e-5);
        }
    }
}
