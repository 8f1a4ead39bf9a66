//! Mass assignment on the host, for particles that are read from files.

use super::scheme::Scheme;
use crate::kernels::fields::Counts;

/// Particles being added to a grid, in as many instalments as the caller likes.
pub struct Assignment {
    counts: Counts,
    cells: usize,
    particles: usize,
    mass: f64,
    squared_mass: f64,
}

impl Assignment {
    /// `box_length` is in the unit of the positions.
    pub fn new(grid: usize, scheme: Scheme, box_length: f64, expected_particles: usize) -> Self {
        Self {
            counts: Counts::new(grid, scheme as usize, box_length, expected_particles),
            cells: grid.pow(3),
            particles: 0,
            mass: 0.0,
            squared_mass: 0.0,
        }
    }

    /// Gives the memory that is needed at the peak, which comes as the result is made.
    pub fn bytes(grid: usize, particles: usize) -> f64 {
        Counts::bytes(grid, particles)
    }

    /// Positions must lie from 0 to the box's length, both included. The default mass is 1.
    pub fn add(&mut self, positions: &[[f32; 3]], masses: Option<&[f32]>) {
        self.particles += positions.len();
        if let Some(masses) = masses {
            for &mass in masses {
                self.mass += f64::from(mass);
                self.squared_mass += f64::from(mass).powi(2);
            }
        } else {
            self.mass += positions.len() as f64;
            self.squared_mass += positions.len() as f64;
        }
        self.counts.add(positions, masses);
    }

    /// Returns how many particles have been added.
    pub fn particles(&self) -> usize {
        self.particles
    }

    /// Returns (Σm)²/Σm², which is how many equal particles would have the same shot noise. It is
    /// NaN if there is no mass.
    pub fn effective_particles(&self) -> f64 {
        self.mass.powi(2) / self.squared_mass
    }

    /// Returns δ = ρ/ρ̄ − 1.
    pub fn into_overdensity(self) -> Vec<f32> {
        self.counts.finish(self.cells as f64 / self.mass, -1.0)
    }

    /// Returns the mass at each grid point.
    pub fn into_sums(self) -> Vec<f32> {
        self.counts.finish(1.0, 0.0)
    }
}

/// Gives δ of particles that are all in memory.
pub fn overdensity(
    positions: &[[f32; 3]],
    box_length: f64,
    grid: usize,
    scheme: Scheme,
) -> Vec<f32> {
    let mut assignment = Assignment::new(grid, scheme, box_length, positions.len());
    assignment.add(positions, None);
    assignment.into_overdensity()
}

/// Sums the particles' `weights` by CIC. Positions are in cells.
pub fn weighted_counts(positions: &[[f32; 3]], weights: &[f32], grid: usize) -> Vec<f32> {
    // With no particles expected, the sums are in f32, which halves a large grid's memory.
    let mut assignment = Assignment::new(grid, Scheme::Cic, grid as f64, 0);
    assignment.add(positions, Some(weights));
    assignment.into_sums()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::grid::mean_and_variance;
    use crate::runtime::random::Stream;

    /// Gives the textbook kernel at a distance of `s` cells.
    fn kernel(scheme: Scheme, s: f64) -> f64 {
        match scheme {
            Scheme::Ngp if s < 0.5 => 1.0,
            Scheme::Cic if s < 1.0 => 1.0 - s,
            Scheme::Tsc if s < 0.5 => 0.75 - s * s,
            Scheme::Tsc if s < 1.5 => (1.5 - s).powi(2) / 2.0,
            Scheme::Pcs if s < 1.0 => (4.0 - 6.0 * s * s + 3.0 * s.powi(3)) / 6.0,
            Scheme::Pcs if s < 2.0 => (2.0 - s).powi(3) / 6.0,
            _ => 0.0,
        }
    }

    /// Gives a particle's share at a grid point, from its images too. Cells are three units across.
    fn share(scheme: Scheme, position: &[f32; 3], point: [usize; 3], grid: usize) -> f64 {
        let along = |axis: usize| -> f64 {
            let distance = (f64::from(position[axis]) / 3.0 - point[axis] as f64).abs();
            let images = [0.0, 1.0, -1.0].map(|boxes| (distance + boxes * grid as f64).abs());
            images.iter().map(|&s| kernel(scheme, s)).sum()
        };
        along(0) * along(1) * along(2)
    }

    #[test]
    fn matches_the_textbook_kernels_with_any_thread_count() {
        for (grid, particles) in [(2, 50), (7, 1500), (5, 20_000), (12, 300)] {
            compare_with_the_textbook(grid, particles);
        }
    }

    fn compare_with_the_textbook(grid: usize, particles: usize) {
        let length = 3.0 * grid as f32;
        let mut rng = Stream::new(5).rng();
        let mut positions: Vec<[f32; 3]> = (0..particles)
            .map(|_| rng.random::<[f32; 3]>().map(|u| u * length))
            .collect();
        positions.extend([[0.0; 3], [length; 3]]);

        for scheme in Scheme::ALL {
            let with_threads = |threads| {
                let pool = rayon::ThreadPoolBuilder::new()
                    .num_threads(threads)
                    .build()
                    .unwrap();
                pool.install(|| overdensity(&positions, length.into(), grid, scheme))
            };
            let delta = with_threads(1);
            assert_eq!(delta, with_threads(3));

            for (cell, found) in delta.iter().enumerate() {
                let point = [cell / grid / grid, cell / grid % grid, cell % grid];
                let count: f64 = positions
                    .iter()
                    .map(|position| share(scheme, position, point, grid))
                    .sum();
                let exact = count * grid.pow(3) as f64 / positions.len() as f64 - 1.0;
                assert!(
                    (f64::from(*found) - exact).abs() < 1e-5,
                    "{scheme:?} at {point:?}"
                );
            }
        }
    }

    /// The positions lie a rounding error either side of where a stencil changes, on a grid that
    /// has wide pencils.
    #[test]
    fn mass_is_conserved_at_every_cells_edge() {
        let grid = 130;
        let length = 1e6_f32;
        let mut positions = Vec::new();
        for half_cells in 0..=2 * grid {
            let edge = length * half_cells as f32 / (2 * grid) as f32;
            for x in [edge.next_down(), edge, edge.next_up()] {
                let x = x.clamp(0.0, length);
                positions.extend([[x; 3], [x, length - x, 0.0]]);
            }
        }
        for scheme in Scheme::ALL {
            let delta = overdensity(&positions, length.into(), grid, scheme);
            let (mean, _) = mean_and_variance(&delta);
            assert!(mean.abs() < 1e-6, "{scheme:?}");
        }
    }
}
