//! The force A = −∇∇⁻²δ between particles, on their own lattice as the mesh. Lengths are in cells.

use std::ops::Range;

use crate::grid::{Grid, Mesh, Modes, Particles, Positions, Scheme};

/// A way to find the force.
#[derive(Clone, Copy, Debug)]
pub enum Force {
    /// Cloud in cell, and differences of the potential. It is cheap, and suits a fine mesh.
    Differenced,
    /// Cubic splines, and the gradient in Fourier space. It is accurate with few particles a cell.
    Spectral,
}

/// The force of some particles, from which its components are made as they are needed.
pub(super) enum ForceField {
    Potential(Grid),
    Density(Modes),
}

impl Force {
    pub(super) fn field_of(self, sets: &[Particles]) -> ForceField {
        let positions: Vec<&Positions> =
            sets.iter().map(|particles| &particles.positions).collect();
        let lattice = positions[0].lattice();
        match self {
            Self::Differenced => {
                let delta = Positions::overdensity(&positions, lattice, Scheme::Cic).modes();
                // Assignment and interpolation each smooth by sinc². Undoing sinc³ matches
                // Quijote's spectra best: all of sinc⁴ would amplify aliases, and sinc² leaves
                // gravity weak.
                let potential = delta * (lattice.inverse_laplacian() * lattice.sinc_power(-3));
                ForceField::Potential(potential.grid())
            }
            Self::Spectral => {
                let delta = Positions::overdensity(&positions, lattice, Scheme::Pcs).modes();
                // Here each smooths by sinc⁴, and undoing all of sinc⁸ would amplify aliases.
                ForceField::Density(delta * lattice.sinc_power(-6))
            }
        }
    }
}

impl ForceField {
    /// Prepares these components to be read at the particles.
    pub fn mesh(&self, axes: Range<usize>) -> Mesh {
        match self {
            Self::Potential(potential) => {
                let components: Vec<Grid> = axes.map(|axis| downhill(potential, axis)).collect();
                Mesh::smoothing(&components, Scheme::Cic)
            }
            Self::Density(delta) => {
                let components: Vec<Grid> =
                    axes.map(|axis| delta.displacement(axis).grid()).collect();
                Mesh::smoothing(&components, Scheme::Pcs)
            }
        }
    }
}

/// Gives −∂ₐφ by a central difference of fourth order.
fn downhill(potential: &Grid, axis: usize) -> Grid {
    let at = |cells: i32| {
        let mut offset = [0; 3];
        offset[axis] = cells;
        potential.neighbour(offset)
    };
    (at(-1) - at(1)) * (2.0 / 3.0) + (at(2) - at(-2)) * (1.0 / 12.0)
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use crate::grid::{BoxSize, Lattice, Vectors};

    /// Until sheets cross, the force on a displaced sheet is its displacement.
    #[test]
    fn a_plane_wave_feels_its_own_displacement() {
        let lattice = Lattice::on_host(32, BoxSize::QUIJOTE);
        for force in [Force::Differenced, Force::Spectral] {
            for axis in 0..3 {
                let mut displacement = [0, 1, 2].map(|_| lattice.constant(0.0));
                displacement[axis] =
                    lattice.along_axis(axis, |q| 0.02 * (TAU * (q as f32 + 0.5) / 32.0).sin());
                let sets = [Particles {
                    positions: Positions::displaced(0.5, displacement.clone()),
                    velocities: Vectors::new(displacement.clone()),
                }];

                let felt = force.field_of(&sets).mesh(0..3).read(&sets[0].positions);
                for (felt, exact) in felt.iter().zip(&displacement) {
                    let errors = (felt - exact).to_vec().unwrap();
                    assert!(errors.iter().all(|error| error.abs() < 2e-4), "{force:?}");
                }
            }
        }
    }
}
