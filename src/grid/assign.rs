//! Mass assignment.

use rayon::prelude::*;

use super::deposit::{deposit, unpadded, zeros};
use super::scheme::Scheme;
use super::stencil::{PADDING, Spline};

/// Particles being added to a grid, in as many instalments as the caller likes.
pub struct Assignment {
    counts: Counts,
    grid: usize,
    scheme: Scheme,
    box_length: f64,
    mass: f64,
}

/// On the padded grid.
enum Counts {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

impl Assignment {
    /// `box_length` is in the unit of the positions.
    pub fn new(grid: usize, scheme: Scheme, box_length: f64, expected_particles: usize) -> Self {
        let counts = match Self::is_double(grid, expected_particles) {
            true => Counts::Double(zeros(grid)),
            false => Counts::Single(zeros(grid)),
        };
        Self {
            counts,
            grid,
            scheme,
            box_length,
            mass: 0.0,
        }
    }

    /// With many particles a cell, f32 rounding would show beside the start's δ of about 0.003.
    /// With few, f32 is accurate and halves the memory of what is then a large grid.
    fn is_double(grid: usize, particles: usize) -> bool {
        particles > 8 * grid.pow(3)
    }

    /// At its peak, which is as the result is made.
    pub fn bytes(grid: usize, particles: usize) -> f64 {
        ((grid + PADDING) as f64).powi(3)
            * if Self::is_double(grid, particles) {
                12.0
            } else {
                4.0
            }
    }

    /// Positions must lie from 0 to the box's length, both included. Without `masses`, each has a mass of 1.
    pub fn add(&mut self, positions: &[[f32; 3]], masses: Option<&[f32]>) {
        let Some(masses) = masses else {
            self.mass += positions.len() as f64;
            return self.add_weighted(positions, |_| 1.0);
        };
        self.mass += masses.iter().map(|&mass| f64::from(mass)).sum::<f64>();
        self.add_weighted(positions, |particle| masses[particle]);
    }

    fn add_weighted(&mut self, positions: &[[f32; 3]], mass: impl Fn(usize) -> f32 + Sync) {
        match self.scheme {
            Scheme::Ngp => self.add_with::<1>(positions, mass),
            Scheme::Cic => self.add_with::<2>(positions, mass),
            Scheme::Tsc => self.add_with::<3>(positions, mass),
            Scheme::Pcs => self.add_with::<4>(positions, mass),
        }
    }

    fn add_with<const ORDER: usize>(
        &mut self,
        positions: &[[f32; 3]],
        mass: impl Fn(usize) -> f32 + Sync,
    ) {
        let spline = Spline::<ORDER>::new(self.grid, self.box_length);
        match &mut self.counts {
            Counts::Single(counts) => deposit(counts, spline, positions, mass),
            Counts::Double(counts) => deposit(counts, spline, positions, mass),
        }
    }

    /// δ = ρ/ρ̄ − 1.
    pub fn into_overdensity(self) -> Vec<f32> {
        let per_mean = self.grid.pow(3) as f64 / self.mass;
        self.finish(|count| (count * per_mean - 1.0) as f32)
    }

    /// The mass at each grid point.
    pub fn into_sums(self) -> Vec<f32> {
        self.finish(|count| count as f32)
    }

    fn finish(self, value: impl Fn(f64) -> f32 + Sync + Send) -> Vec<f32> {
        match self.counts {
            Counts::Single(counts) => {
                let mut counts = unpadded(counts, self.grid);
                counts
                    .par_iter_mut()
                    .for_each(|count| *count = value((*count).into()));
                counts
            }
            Counts::Double(counts) => unpadded(counts, self.grid)
                .into_par_iter()
                .map(value)
                .collect(),
        }
    }
}

/// δ of particles that are all in memory.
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

/// The sums of the particles' `weights` by CIC. Positions are in cells.
pub fn weighted_counts(positions: &[[f32; 3]], weights: &[f32], grid: usize) -> Vec<f32> {
    let mut counts = zeros(grid);
    deposit(
        &mut counts,
        Spline::<2>::new(grid, grid as f64),
        positions,
        |particle| weights[particle],
    );
    unpadded(counts, grid)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::runtime::random::Stream;

    /// The textbook kernels, as functions of the distance in cells.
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

    #[test]
    fn matches_the_textbook_kernels_with_any_thread_count() {
        for (grid, particles) in [(2, 50), (7, 1500), (5, 20_000), (12, 300)] {
            compare_with_the_textbook(grid, particles);
        }
    }

    /// Positions a rounding error either side of where a stencil changes, on a grid with wide pencils.
    #[test]
    fn mass_is_conserved_at_every_cells_edge() {
        let (grid, length) = (130, 1e6_f32);
        let edges = (0..=2 * grid).map(|half| length * half as f32 / (2 * grid) as f32);
        let near = edges
            .flat_map(|edge| [edge.next_down(), edge, edge.next_up()])
            .map(|x| x.clamp(0.0, length));
        let positions: Vec<_> = near.flat_map(|x| [[x; 3], [x, length - x, 0.0]]).collect();
        for scheme in Scheme::ALL {
            let delta = overdensity(&positions, length.into(), grid, scheme);
            assert!(
                crate::grid::mean_and_variance(&delta).0.abs() < 1e-6,
                "{scheme:?}"
            );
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
                let along = |position: &[f32; 3], axis: usize| {
                    let distance = (f64::from(position[axis]) / 3.0 - point[axis] as f64).abs();
                    [0.0, 1.0, -1.0]
                        .map(|boxes| kernel(scheme, (distance + boxes * grid as f64).abs()))
                        .iter()
                        .sum::<f64>()
                };
                let count: f64 = positions
                    .iter()
                    .map(|p| along(p, 0) * along(p, 1) * along(p, 2))
                    .sum();
                let exact = count * grid.pow(3) as f64 / positions.len() as f64 - 1.0;
                assert!(
                    (f64::from(*found) - exact).abs() < 1e-5,
                    "{scheme:?} at {point:?}"
                );
            }
        }
    }
}
