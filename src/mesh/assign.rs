//! Mass assignment.
//!
//! Each thread owns a slab of x planes and visits, in order, the particles that touch it. So there
//! are no atomics and no copies of the grid, and the sums do not depend on the thread count.

use std::ops::AddAssign;

use rayon::prelude::*;

use super::scheme::{Scheme, Spline};

/// Particles that a slab can skip at once.
const BLOCK: usize = 512;

/// Equal-mass particles being added to a grid, in as many instalments as the caller likes.
pub struct Assignment {
    counts: Counts,
    grid: usize,
    scheme: Scheme,
    box_length: f64,
    particles: usize,
}

enum Counts {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

impl Assignment {
    /// `box_length` is in the unit of the positions.
    pub fn new(grid: usize, scheme: Scheme, box_length: f64, expected_particles: usize) -> Self {
        // With many particles a cell, f32 rounding would show beside the start's δ of about 0.003.
        // With few, f32 is accurate and halves the memory of what is then a large grid.
        let cells = grid.pow(3);
        let counts = if expected_particles > 8 * cells {
            Counts::Double(vec![0.0; cells])
        } else {
            Counts::Single(vec![0.0; cells])
        };
        Self { counts, grid, scheme, box_length, particles: 0 }
    }

    /// Positions must lie from 0 to the box's length, both included.
    pub fn add(&mut self, positions: &[[f32; 3]]) {
        match self.scheme {
            Scheme::Ngp => self.add_with::<1>(positions),
            Scheme::Cic => self.add_with::<2>(positions),
            Scheme::Tsc => self.add_with::<3>(positions),
            Scheme::Pcs => self.add_with::<4>(positions),
        }
        self.particles += positions.len();
    }

    fn add_with<const ORDER: usize>(&mut self, positions: &[[f32; 3]]) {
        let spline = Spline::<ORDER>::new(self.grid, self.box_length);
        match &mut self.counts {
            Counts::Single(counts) => deposit(counts, self.grid, &spline, positions, |_| 1.0),
            Counts::Double(counts) => deposit(counts, self.grid, &spline, positions, |_| 1.0),
        }
    }

    /// δ = ρ/ρ̄ − 1.
    pub fn into_overdensity(self) -> Vec<f32> {
        let per_mean = self.grid.pow(3) as f64 / self.particles as f64;
        let delta = |count: f64| (count * per_mean - 1.0) as f32;
        match self.counts {
            Counts::Single(mut counts) => {
                counts.par_iter_mut().for_each(|count| *count = delta((*count).into()));
                counts
            }
            Counts::Double(counts) => counts.into_par_iter().map(delta).collect(),
        }
    }
}

/// δ of particles that are all in memory.
pub fn overdensity(positions: &[[f32; 3]], box_length: f64, grid: usize, scheme: Scheme) -> Vec<f32> {
    let mut assignment = Assignment::new(grid, scheme, box_length, positions.len());
    assignment.add(positions);
    assignment.into_overdensity()
}

/// The sums of the particles' `weights` by CIC. Positions are in cells.
pub fn weighted_counts(positions: &[[f32; 3]], weights: &[f32], grid: usize) -> Vec<f32> {
    let mut counts = vec![0.0; grid.pow(3)];
    deposit(&mut counts, grid, &Spline::<2>::new(grid, grid as f64), positions, |particle| weights[particle]);
    counts
}

fn deposit<Count, const ORDER: usize>(
    counts: &mut [Count],
    grid: usize,
    spline: &Spline<ORDER>,
    positions: &[[f32; 3]],
    weight: impl Fn(usize) -> f32 + Sync,
) where
    Count: From<f32> + AddAssign + Send,
{
    let planes = grid.div_ceil(rayon::current_num_threads().min(u64::BITS as usize));
    let slab_bits = |points: &[usize; ORDER]| points.iter().fold(0_u64, |bits, x| bits | 1 << (x / planes));
    let slabs_by_stencil: Vec<u64> = spline.stencils().iter().map(slab_bits).collect();
    let slabs_of = |position: &[f32; 3]| slabs_by_stencil[spline.locate(position[0]).0];
    let block_slabs = |block: &[[f32; 3]]| block.iter().fold(0, |bits, position| bits | slabs_of(position));
    let slabs_by_block: Vec<u64> = positions.par_chunks(BLOCK).map(block_slabs).collect();

    counts.par_chunks_mut(planes * grid * grid).enumerate().for_each(|(slab, counts)| {
        let blocks = positions.chunks(BLOCK).enumerate().filter(|(index, _)| slabs_by_block[*index] >> slab & 1 == 1);
        for (index, block) in blocks {
            for (particle, position) in (index * BLOCK..).zip(block).filter(|(_, x)| slabs_of(x) >> slab & 1 == 1) {
                let ((xs, wx), (ys, wy), (zs, wz)) =
                    (spline.at(position[0]), spline.at(position[1]), spline.at(position[2]));
                for (x, wx) in xs.into_iter().zip(wx.map(|wx| wx * weight(particle))) {
                    let plane = x.wrapping_sub(slab * planes);
                    if plane >= planes {
                        continue;
                    }
                    for (y, wy) in ys.into_iter().zip(wy) {
                        let row = &mut counts[(plane * grid + y) * grid..][..grid];
                        for (z, wz) in zs.into_iter().zip(wz) {
                            row[z] += (wx * wy * wz).into();
                        }
                    }
                }
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::random::Stream;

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
        let (grid, length) = (7, 21.0_f32);
        let mut rng = Stream::new(5).rng();
        let mut positions: Vec<[f32; 3]> = (0..1500).map(|_| rng.random::<[f32; 3]>().map(|u| u * length)).collect();
        positions.extend([[0.0; 3], [length; 3]]);
        for scheme in Scheme::ALL {
            let with_threads = |threads| {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                pool.install(|| overdensity(&positions, length.into(), grid, scheme))
            };
            let delta = with_threads(1);
            assert_eq!(delta, with_threads(3));
            for (cell, found) in delta.iter().enumerate() {
                let point = [cell / grid / grid, cell / grid % grid, cell % grid];
                let along = |position: &[f32; 3], axis: usize| {
                    let distance = (f64::from(position[axis]) / 3.0 - point[axis] as f64).abs();
                    kernel(scheme, distance.min(grid as f64 - distance))
                };
                let count: f64 = positions.iter().map(|p| along(p, 0) * along(p, 1) * along(p, 2)).sum();
                let exact = count * 343.0 / positions.len() as f64 - 1.0;
                assert!((f64::from(*found) - exact).abs() < 1e-5, "{scheme:?} at {point:?}");
            }
        }
    }
}
