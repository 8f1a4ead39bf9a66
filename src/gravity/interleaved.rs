//! A quick run of a linear field on its own grid, for the forward models of boxes and surveys.

use super::{Force, Steps};
use crate::grid::{Modes, Particles, Positions, Vectors};
use crate::runtime::memory::MemoryUse;

/// The cells' centres lie this far from the grid points along every axis.
pub const HALF_CELL: f32 = 0.5;

/// Evolves particles from the grid points, and as many from the cells' centres, in that order. One
/// lattice alone would leave its own pattern in the voids.
pub fn evolve_interleaved(linear: &Modes, steps: &Steps, memory_use: MemoryUse) -> [Particles; 2] {
    let start = |offset: f32| {
        let linear = linear.shifted(offset).stored();
        let velocities = Vectors::new([0, 1, 2].map(|axis| linear.displacement(axis).grid()));
        drop(linear);
        let drifted = velocities
            .components()
            .map(|velocity| velocity * steps.first_drift() as f32);
        Particles {
            positions: Positions::displaced(offset, drifted),
            velocities,
        }
    };

    let mut sets = steps.evolve(
        vec![start(0.0), start(HALF_CELL)],
        &Force::Spectral(memory_use),
    );
    let from_centres = sets.remove(1);
    [sets.remove(0), from_centres]
}
