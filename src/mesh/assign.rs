//! Mass assignment.
//!
//! Particles are sorted into slabs of x planes by where their stencils begin. Every second slab is
//! filled at once, and then the rest. So there are no atomics and no copies of the grid, and the sums
//! do not depend on the thread count.

use std::ops::{AddAssign, Mul};

use rayon::prelude::*;

use super::scheme::Scheme;
use super::stencil::{BATCH, PADDING, Spline, Stencils, wrapped};
use crate::kernels::Isa;

/// Planes in a slab. No stencil reaches past the next slab.
const SLAB: usize = 4;
/// Particles that are sorted together.
const PIECE: usize = 1 << 14;

/// Equal-mass particles being added to a grid, in as many instalments as the caller likes.
pub struct Assignment {
    counts: Counts,
    grid: usize,
    scheme: Scheme,
    box_length: f64,
    particles: usize,
}

/// On the padded grid.
enum Counts {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

impl Assignment {
    /// `box_length` is in the unit of the positions.
    pub fn new(grid: usize, scheme: Scheme, box_length: f64, expected_particles: usize) -> Self {
        // With many particles a cell, f32 rounding would show beside the start's δ of about 0.003.
        // With few, f32 is accurate and halves the memory of what is then a large grid.
        let counts = if expected_particles > 8 * grid.pow(3) {
            Counts::Double(zeros(grid))
        } else {
            Counts::Single(zeros(grid))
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
            Counts::Single(counts) => deposit(counts, spline, positions, |_| 1.0),
            Counts::Double(counts) => deposit(counts, spline, positions, |_| 1.0),
        }
    }

    /// δ = ρ/ρ̄ − 1.
    pub fn into_overdensity(self) -> Vec<f32> {
        let per_mean = self.grid.pow(3) as f64 / self.particles as f64;
        let delta = |count: f64| (count * per_mean - 1.0) as f32;
        match self.counts {
            Counts::Single(counts) => {
                let mut counts = unpadded(counts, self.grid);
                counts.par_iter_mut().for_each(|count| *count = delta((*count).into()));
                counts
            }
            Counts::Double(counts) => unpadded(counts, self.grid).into_par_iter().map(delta).collect(),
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
    let mut counts = zeros(grid);
    deposit(&mut counts, Spline::<2>::new(grid, grid as f64), positions, |particle| weights[particle]);
    unpadded(counts, grid)
}

trait Count: Copy + From<f32> + AddAssign + Mul<Output = Self> + Send {}
impl Count for f32 {}
impl Count for f64 {}

fn zeros<C: Count>(grid: usize) -> Vec<C> {
    rayon::iter::repeat_n(0.0.into(), (grid + PADDING).pow(3)).collect()
}

/// Adds the padding to the points that it stands for, and closes the gaps in place.
fn unpadded<C: Count>(mut counts: Vec<C>, grid: usize) -> Vec<C> {
    let side = grid + PADDING;
    let fold = |values: &mut [C], stride: usize, length: usize| {
        for index in [0].into_iter().chain(grid + 1..side) {
            let (from, to) = (index * stride, (1 + wrapped(index, grid)) * stride);
            let [from, to] = values.get_disjoint_mut([from..from + length, to..to + length]).expect("they differ");
            to.iter_mut().zip(from).for_each(|(sum, count)| *sum += *count);
        }
        (0..grid)
            .for_each(|index| values.copy_within((index + 1) * stride..(index + 1) * stride + length, index * length));
    };
    counts.par_chunks_mut(side * side).for_each(|plane| {
        plane.chunks_mut(side).for_each(|row| fold(row, 1, 1));
        fold(plane, side, grid);
    });
    fold(&mut counts, side * side, grid * grid);
    counts.truncate(grid.pow(3));
    counts
}

/// A piece's particles, by their place in it, in the order of their slabs.
struct Sorted {
    order: Vec<u16>,
    /// Where each slab's particles begin, and where the last one's end.
    starts: Vec<u16>,
}

impl Sorted {
    fn new<const ORDER: usize>(spline: Spline<ORDER>, piece: &[[f32; 3]]) -> Self {
        let mut slabs = vec![0_u16; piece.len()];
        Isa::best().run(
            #[inline(always)]
            |_| {
                for (slab, position) in slabs.iter_mut().zip(piece) {
                    *slab = (spline.locate(position[0]).0 / SLAB as u32) as u16;
                }
            },
        );
        let (mut starts, mut order) = (vec![0_u16; spline.side.div_ceil(SLAB) + 1], vec![0; piece.len()]);
        slabs.iter().for_each(|&slab| starts[usize::from(slab)] += 1);
        (1..starts.len()).for_each(|slab| starts[slab] += starts[slab - 1]);
        for (particle, &slab) in slabs.iter().enumerate().rev() {
            starts[usize::from(slab)] -= 1;
            order[usize::from(starts[usize::from(slab)])] = particle as u16;
        }
        Self { order, starts }
    }

    fn members(&self, slab: usize) -> &[u16] {
        &self.order[self.starts[slab].into()..self.starts[slab + 1].into()]
    }
}

fn deposit<C: Count, const ORDER: usize>(
    counts: &mut [C],
    spline: Spline<ORDER>,
    positions: &[[f32; 3]],
    weight: impl Fn(usize) -> f32 + Sync,
) {
    let pieces: Vec<Sorted> = positions.par_chunks(PIECE).map(|piece| Sorted::new(spline, piece)).collect();
    let slab_cells = SLAB * spline.side * spline.side;
    for parity in 0..2 {
        let pairs = counts[parity * slab_cells..].par_chunks_mut(2 * slab_cells).with_max_len(1);
        pairs.enumerate().for_each(|(pair, counts)| {
            let (slab, mut stencils, mut batch) = (2 * pair + parity, Stencils::new(), Vec::with_capacity(BATCH));
            for (first, piece) in (0..).step_by(PIECE).zip(&pieces) {
                for members in piece.members(slab).chunks(BATCH) {
                    let particle = |index: usize| first + usize::from(members[index]);
                    batch.clear();
                    batch.extend((0..members.len()).map(|index| positions[particle(index)]));
                    Isa::best().run(
                        #[inline(always)]
                        |_| {
                            stencils.find(spline, &batch);
                            scatter(counts, slab * slab_cells, spline, &stencils, batch.len(), |index| {
                                weight(particle(index))
                            });
                        },
                    );
                }
            }
        });
    }
}

/// `counts` begins at cell `offset`.
#[inline(always)]
fn scatter<C: Count, const ORDER: usize>(
    counts: &mut [C],
    offset: usize,
    spline: Spline<ORDER>,
    stencils: &Stencils<ORDER>,
    particles: usize,
    weight: impl Fn(usize) -> f32,
) {
    // Neighbours' rows partly overlap, and a load that partly overlaps a fresh store must wait for it.
    const STRIDE: usize = 16;
    for start in 0..STRIDE {
        for particle in (start..particles).step_by(STRIDE) {
            let along_z = stencils.along(particle, 2).map(|share| C::from(share * weight(particle)));
            let (corner, span) = (stencils.corner(spline, particle), spline.span());
            let (cells, along_y) = (&mut counts[corner - offset..][..span], stencils.along(particle, 1));
            let rows = along_y.map(|along_y| along_z.map(|along_z| C::from(along_y) * along_z));
            for (x, along_x) in stencils.along(particle, 0).into_iter().enumerate() {
                for (y, shares) in rows.iter().enumerate() {
                    let row: &mut [C; ORDER] = cells[spline.row(x, y)..].first_chunk_mut().expect("it is in the span");
                    let mut sums = *row;
                    for (sum, share) in sums.iter_mut().zip(shares) {
                        *sum += C::from(along_x) * *share;
                    }
                    *row = sums;
                }
            }
        }
    }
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
        for (grid, particles) in [(2, 50), (7, 1500), (5, 20_000), (12, 300)] {
            compare_with_the_textbook(grid, particles);
        }
    }

    fn compare_with_the_textbook(grid: usize, particles: usize) {
        let length = 3.0 * grid as f32;
        let mut rng = Stream::new(5).rng();
        let mut positions: Vec<[f32; 3]> =
            (0..particles).map(|_| rng.random::<[f32; 3]>().map(|u| u * length)).collect();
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
                    [0.0, 1.0, -1.0]
                        .map(|boxes| kernel(scheme, (distance + boxes * grid as f64).abs()))
                        .iter()
                        .sum::<f64>()
                };
                let count: f64 = positions.iter().map(|p| along(p, 0) * along(p, 1) * along(p, 2)).sum();
                let exact = count * grid.pow(3) as f64 / positions.len() as f64 - 1.0;
                assert!((f64::from(*found) - exact).abs() < 1e-5, "{scheme:?} at {point:?}");
            }
        }
    }
}
