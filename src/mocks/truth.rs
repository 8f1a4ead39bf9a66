//! The dark matter's density and velocity by cloud in cell, in real space and throughout the box.
//!
//! Mass assignment wraps round, but a survey's box is not periodic. So the particles go on a padded
//! grid, which has one more point at each face.

use super::light_cone::Image;
use crate::grid::{Assignment, Scheme, boxcar, tabulate};
use crate::observe::survey::{Frame, Matter, Quantity};

/// A cell that no particle reaches moves with the cube of this width round it.
const NEIGHBOURHOOD: usize = 3;

/// The sums from which a mock's true fields are made.
pub(super) struct Truth {
    /// The mass, in units of a cell's mean.
    mass: Assignment,
    /// That mass times the velocity along each axis.
    momentum: [Assignment; 3],
    grid: usize,
    cell_size: f64,
}

/// A particle that adds to some cell of the survey's box.
#[derive(Clone, Copy)]
pub(super) struct PlacedParticle {
    /// The place on the padded grid, in cells.
    place: [f32; 3],
    /// The velocity, in km/s.
    velocity: [f32; 3],
}

impl PlacedParticle {
    /// Places a particle's image, unless it is too far from the box to add to any cell.
    pub fn new(frame: &Frame, image: Image) -> Option<Self> {
        let place = frame.place(image.offset).map(|x| (x + 1.0) as f32);
        let padded_grid = 0.0..(frame.grid + 1) as f32;
        if !place.iter().all(|x| padded_grid.contains(x)) {
            return None;
        }
        Some(Self {
            place,
            velocity: image.velocity.cast().into(),
        })
    }
}

impl Truth {
    pub fn new(frame: &Frame) -> Self {
        let padded_side = frame.grid + 2;
        let empty = || Assignment::new(padded_side, Scheme::Cic, padded_side as f64, 0);
        Self {
            mass: empty(),
            momentum: [empty(), empty(), empty()],
            grid: frame.grid,
            cell_size: frame.cell_size(),
        }
    }

    /// Adds particles that each have the mass of `volume` (Mpc/h)³ at the mean density.
    pub fn add(&mut self, particles: &[PlacedParticle], volume: f64) {
        let places: Vec<_> = particles.iter().map(|particle| particle.place).collect();
        let mass = (volume / self.cell_size.powi(3)) as f32;
        self.mass.add(&places, Some(&vec![mass; places.len()]));

        for (axis, sums) in self.momentum.iter_mut().enumerate() {
            let momenta: Vec<f32> = particles
                .iter()
                .map(|particle| mass * particle.velocity[axis])
                .collect();
            sums.add(&places, Some(&momenta));
        }
    }

    /// Turns the sums into the overdensity and the mass-weighted velocity.
    pub fn finish(self) -> Matter {
        let grid = self.grid;
        let density = unpadded(self.mass, grid);
        let momentum = self.momentum.map(|sums| unpadded(sums, grid));

        let density_nearby = boxcar(&density, grid, NEIGHBOURHOOD);
        let [vx, vy, vz] = momentum.map(|momentum| {
            let momentum_nearby = boxcar(&momentum, grid, NEIGHBOURHOOD);
            tabulate(grid, |cell| {
                if density[cell] > 0.0 {
                    momentum[cell] / density[cell]
                } else {
                    momentum_nearby[cell] / density_nearby[cell].max(f32::MIN_POSITIVE)
                }
            })
        });

        let delta = tabulate(grid, |cell| density[cell] - 1.0);
        Matter::from_cubes(
            &[Quantity::Density, Quantity::Velocity],
            [delta, vx, vy, vz],
        )
    }
}

/// Returns the sums at the survey's own grid points.
fn unpadded(sums: Assignment, grid: usize) -> Vec<f32> {
    let padded = sums.into_sums();
    let padded_side = grid + 2;
    tabulate(grid, |cell| {
        let x = cell / grid / grid + 1;
        let y = cell / grid % grid + 1;
        let z = cell % grid + 1;
        padded[(x * padded_side + y) * padded_side + z]
    })
}
