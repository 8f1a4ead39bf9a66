//! Particles by second-order Lagrangian perturbation theory (2LPT). Lengths are in cells.

use super::Steps;
use crate::cosmology::Growth;
use crate::grid::{Grid, Modes, Particles, Positions, Vectors};

/// Particles start this far off the grid points, where CIC's kink would add noise at z = 127.
pub(super) const LATTICE_OFFSET: f32 = 0.5;

/// The displacements in x = q + D ψ₁ + E ψ₂.
pub(super) struct Lagrangian {
    first_order: [Grid; 3],
    second_order: [Grid; 3],
}

impl Lagrangian {
    /// Finds ψ₁ = −∇∇⁻²δ and ψ₂ = ∇∇⁻² Σᵢ<ⱼ (φᵢᵢφⱼⱼ − φᵢⱼ²), where φᵢⱼ = ∂ᵢ∂ⱼ∇⁻²δ.
    pub fn new(delta: Modes) -> Self {
        // The source is built negated, since a displacement brings a minus sign.
        let [xx, yy, zz] = [0, 1, 2].map(|axis| delta.tidal(axis, axis).grid());
        let mut source = (-(xx * (&yy + &zz) + yy * zz)).stored();
        for (i, j) in [(0, 1), (0, 2), (1, 2)] {
            source = (source + delta.tidal(i, j).grid().squared()).stored();
        }
        let source = source.modes();

        Self {
            first_order: [0, 1, 2].map(|axis| delta.displacement(axis).grid()),
            second_order: [0, 1, 2].map(|axis| source.displacement(axis).grid()),
        }
    }

    pub fn positions(&self, growth: Growth) -> Positions {
        Positions::displaced(LATTICE_OFFSET, self.combined(growth.d, growth.e))
    }

    /// Makes the particles that these steps begin with.
    pub fn into_particles(self, steps: &Steps) -> Particles {
        let start = steps.start();
        let drifted = Growth {
            d: start.d + steps.first_drift(),
            e: start.e + start.e_prime * steps.first_drift(),
            ..start
        };
        Particles {
            positions: self.positions(drifted),
            velocities: Vectors::new(self.combined(1.0, start.e_prime)),
        }
    }

    fn combined(&self, first: f64, second: f64) -> [Grid; 3] {
        [0, 1, 2].map(|axis| {
            &self.first_order[axis] * first as f32 + &self.second_order[axis] * second as f32
        })
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::grid::{BoxSize, Lattice};

    /// For δ = cos kx + cos ky, ψ₁ₓ = −sin(kx)/k and ψ₂ₓ = sin(kx) cos(ky)/2k.
    #[test]
    fn crossed_waves_get_their_analytic_displacements() {
        let lattice = Lattice::on_host(8, BoxSize::QUIJOTE);
        let k = TAU / 8.0;
        let cos = |axis| lattice.along_axis(axis, |q| (k * q as f32).cos());
        let sin_x = lattice.along_axis(0, |q| (k * q as f32).sin());

        let lagrangian = Lagrangian::new((cos(0) + cos(1)).modes());
        let first_error = &lagrangian.first_order[0] + &sin_x / k;
        let second_error = &lagrangian.second_order[0] - sin_x * cos(1) / (2.0 * k);
        for error in [first_error, second_error] {
            assert!(
                error
                    .to_vec()
                    .unwrap()
                    .iter()
                    .all(|error| error.abs() < 1e-5)
            );
        }
    }
}
