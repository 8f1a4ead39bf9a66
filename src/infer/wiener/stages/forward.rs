//! A survey's forward model: where a linear field's matter lies on the light cone, and where the
//! survey sees its galaxies.

use crate::gravity::{HALF_CELL, Steps, evolve_interleaved};
use crate::grid::{Grid, Modes, Particles, Positions, Scheme};
use crate::infer::wiener::LinearModel;
use crate::infer::wiener::geometry::Geometry;
use crate::infer::wiener::sight::dot;
use crate::runtime::memory::MemoryUse;

const FORCE_STEPS: usize = 2;
/// Where less than this share of the mean density lies, the particles say little of the velocity.
const LEAST_MASS: f32 = 0.05;

/// The matter of one linear field, as two interleaved lattices of particles.
pub struct Evolved<'a> {
    geometry: &'a Geometry,
    /// This has lost half of the window of the grid.
    linear: Modes,
    /// Their positions are on the light cone, and their velocities are dx/dD at the middle depth.
    sets: [Particles; 2],
}

/// The galaxies of an [`Evolved`] field.
pub struct Predicted {
    /// Their overdensity in redshift space, without noise.
    pub contrast: Grid,
    /// Where the particles from the grid points are seen.
    pub seen: Positions,
}

impl<'a> Evolved<'a> {
    /// Evolves to the survey's middle depth. Each particle then drifts to when its light left.
    pub(in crate::infer::wiener) fn new(geometry: &'a Geometry, linear: &Modes) -> Self {
        // Undoing all of the window would also amplify its aliases.
        let linear = (linear * geometry.lattice.sinc_power(-1)).stored();
        let steps = Steps::einstein_de_sitter(FORCE_STEPS);
        let interval = geometry.growth() - 1.0;
        let drifted = |particles: Particles| {
            let [x, y, z] = particles.positions.coordinates();
            let [vx, vy, vz] = particles.velocities.components();
            let moved = [x + vx * &interval, y + vy * &interval, z + vz * &interval];
            Particles {
                positions: Positions::new(moved),
                velocities: particles.velocities,
            }
        };
        Self {
            geometry,
            sets: evolve_interleaved(&linear, &steps, MemoryUse::Ample).map(drifted),
            linear,
        }
    }

    /// Gives where the particles from the grid points are.
    pub fn positions(&self) -> &Positions {
        &self.sets[0].positions
    }

    /// Gives the matter's δ.
    pub fn density(&self) -> Grid {
        let positions = self.sets.each_ref().map(|set| &set.positions);
        let lattice = &self.geometry.lattice;
        as_cloud_in_cell(Positions::overdensity(&positions, lattice, Scheme::Pcs))
    }

    /// Gives the matter's velocity in km/s, as its momentum over its mass.
    pub fn velocity(&self) -> [Grid; 3] {
        let positions = self.sets.each_ref().map(|set| &set.positions);
        let mass = Positions::overdensity(&positions, &self.geometry.lattice, Scheme::Cic) + 1.0;
        [0, 1, 2].map(|axis| {
            let [first, second] = self.sets.each_ref().map(|set| {
                let velocity = &set.velocities.components()[axis];
                set.positions.scatter(velocity, Scheme::Cic)
            });
            let mean = (first + second) / (2.0 * mass.max(LEAST_MASS));
            self.geometry.velocity_of(&mean).stored()
        })
    }

    /// Observes the matter as the survey does.
    ///
    /// Each particle counts for 1 + (b − 1) δ galaxies, with δ the linear density that it started
    /// in. It is seen at r + r̂ (r̂·v)/aH, but a flux limit picks it by its real distance.
    pub fn observe(&self, model: &LinearModel) -> Predicted {
        let geometry = self.geometry;
        let lagrangian_bias = (geometry.by_layer(&model.prior.bias) - 1.0) * geometry.growth();
        let observe_set = |set: &Particles, offset: f32| {
            let seen = self.seen(set);
            let formed = 1.0 + &lagrangian_bias * self.linear.shifted(offset).grid();
            let selected = geometry.selection_at(&set.positions) / geometry.selection_at(&seen);
            let counts = seen.scatter(&(formed * selected), Scheme::Pcs);
            (counts, seen)
        };
        let (from_centres, _) = observe_set(&self.sets[1], HALF_CELL);
        let (from_points, seen) = observe_set(&self.sets[0], 0.0);
        Predicted {
            contrast: as_cloud_in_cell((from_points + from_centres) / 2.0 - 1.0),
            seen,
        }
    }

    /// Moves particles to redshift space, each along its own line of sight.
    fn seen(&self, particles: &Particles) -> Positions {
        let geometry = self.geometry;
        let sight = geometry.offsets_of(&particles.positions).directions();
        let radial_velocity = dot(&sight, &particles.velocities.components());
        // The peculiar velocity over aH is f D dx/dD.
        let shift = (radial_velocity * geometry.growth_rate() * geometry.growth()).stored();
        let coordinates = particles.positions.coordinates();
        Positions::new([0, 1, 2].map(|axis| &coordinates[axis] + &sight[axis] * &shift))
    }
}

/// Gives a field that cubic splines have assigned the window of a survey's own grids. Assigning by
/// cloud in cell would leave the pattern of so few particles in it.
fn as_cloud_in_cell(assigned: Grid) -> Grid {
    let sharpening = assigned.lattice().sinc_power(-2);
    (assigned.modes() * sharpening).grid()
}
